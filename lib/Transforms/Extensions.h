//===- Extensions.h - How our ops meet other dialects' passes ---*- C++ -*-===//

#ifndef SPARSEATTN_LIB_TRANSFORMS_EXTENSIONS_H
#define SPARSEATTN_LIB_TRANSFORMS_EXTENSIONS_H

#include "mlir/IR/DialectRegistry.h"

namespace sparse_attn {

void registerBufferizationModels(mlir::DialectRegistry &registry);
void registerConvertToLLVMInterface(mlir::DialectRegistry &registry);
void registerAsyncModel(mlir::DialectRegistry &registry);

} // namespace sparse_attn

#endif // SPARSEATTN_LIB_TRANSFORMS_EXTENSIONS_H
