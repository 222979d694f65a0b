//===- Entry.h - The C entry of a function ----------------------*- C++ -*-===//

#ifndef SPARSEATTN_LIB_TRANSFORMS_ENTRY_H
#define SPARSEATTN_LIB_TRANSFORMS_ENTRY_H

#include "RuntimeEmitter.h"

namespace sparse_attn {

/// An argument or a result of a planned function.
struct Parameter {
  std::string name;
  /// A memref, an integer or an index.
  mlir::Type type;
  bool isResult, isWritten;
  /// Among the arguments, or among the results.
  size_t index;
  /// Of its descriptor or value in the table that the entry fills. Passing each
  /// by value would make the time to compile quadratic.
  size_t offset;
};

/// Those of `body`, which takes its `arguments`, its results and the arena.
mlir::FailureOr<llvm::SmallVector<Parameter>>
getParameters(mlir::func::FuncOp body, unsigned arguments);

/// Makes `function` read its first arguments from `table`, and erases them.
void readFromTable(RuntimeEmitter &emit, mlir::func::FuncOp function,
                   llvm::ArrayRef<Parameter> parameters, mlir::Value table);

/// Adds the C entry of the function `name`. `body` takes what an entry does,
/// and then the table. `shapes` is its companion, as planning left it.
void emitEntry(ModuleSymbols &symbols, llvm::StringRef name,
               llvm::ArrayRef<Parameter> parameters, mlir::func::FuncOp body,
               mlir::func::FuncOp shapes);

} // namespace sparse_attn

#endif // SPARSEATTN_LIB_TRANSFORMS_ENTRY_H
