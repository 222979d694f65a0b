//===- RuntimeEmitter.h - Calls of the C ABI as IR --------------*- C++ -*-===//

#ifndef SPARSEATTN_LIB_TRANSFORMS_RUNTIMEEMITTER_H
#define SPARSEATTN_LIB_TRANSFORMS_RUNTIMEEMITTER_H

#include "StructEmitter.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace sparse_attn {

/// The declarations and constants that a module's functions share.
struct ModuleSymbols {
  explicit ModuleSymbols(mlir::ModuleOp module)
      : table(module), converter(module.getContext()) {}

  mlir::SymbolTable table;
  mlir::LLVMTypeConverter converter;
  llvm::DenseMap<mlir::Attribute, mlir::StringAttr> constants;
};

/// Builds code in one function that returns a status.
class RuntimeEmitter : public StructEmitter {
public:
  RuntimeEmitter(ModuleSymbols &symbols, mlir::func::FuncOp function);

  mlir::Value constantString(llvm::StringRef text);
  mlir::Value constantSizes(llvm::ArrayRef<int64_t> sizes);
  mlir::Value constantWords(llvm::ArrayRef<int32_t> words);

  /// Calls a function of the runtime, and returns its status.
  mlir::Value callRuntime(llvm::StringRef name, mlir::ValueRange arguments);
  /// Leaves the function with `status` if that is a failure.
  void returnOnFailure(mlir::Value status);

private:
  mlir::Value constant(llvm::StringRef name, mlir::Type type,
                       mlir::Attribute value);

  ModuleSymbols &symbols;
  mlir::func::FuncOp function;
  mlir::Block *failureBlock = nullptr;
};

} // namespace sparse_attn

#endif // SPARSEATTN_LIB_TRANSFORMS_RUNTIMEEMITTER_H
