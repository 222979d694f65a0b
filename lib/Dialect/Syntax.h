//===- Syntax.h - Syntax that ops and attributes share ----------*- C++ -*-===//

#ifndef SPARSEATTN_LIB_DIALECT_SYNTAX_H
#define SPARSEATTN_LIB_DIALECT_SYNTAX_H

#include "mlir/IR/OpImplementation.h"

namespace sparse_attn {

/// A budget is a bare integer or a schedule.
inline mlir::ParseResult parseBudget(mlir::AsmParser &parser,
                                     mlir::Attribute &budget) {
  return parser.parseAttribute(budget);
}

inline void printBudget(mlir::AsmPrinter &printer, mlir::Attribute budget) {
  if (mlir::isa<mlir::IntegerAttr>(budget))
    printer.printAttributeWithoutType(budget);
  else
    printer << budget;
}

inline void printBudget(mlir::AsmPrinter &printer, mlir::Operation *,
                        mlir::Attribute budget) {
  printBudget(printer, budget);
}

} // namespace sparse_attn

#endif // SPARSEATTN_LIB_DIALECT_SYNTAX_H
