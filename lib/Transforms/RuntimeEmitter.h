//===- RuntimeEmitter.h - Calls of the C ABI as IR --------------*- C++ -*-===//
//
// Structs are laid out by `sizeof` and `offsetof` on the runtime's own headers,
// so generated code targets the machine that the compiler was built for.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSEATTN_LIB_TRANSFORMS_RUNTIMEEMITTER_H
#define SPARSEATTN_LIB_TRANSFORMS_RUNTIMEEMITTER_H

#include "SparseAttn/Dialect/Dialect.h"
#include "mlir/Conversion/LLVMCommon/TypeConverter.h"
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
class RuntimeEmitter : public mlir::ImplicitLocOpBuilder {
public:
  RuntimeEmitter(ModuleSymbols &symbols, mlir::func::FuncOp function);

  mlir::Type getPointerType();
  mlir::Value integer(int64_t value, unsigned bits = 64);
  mlir::Value null();

  mlir::Value constantString(llvm::StringRef text);
  mlir::Value constantSizes(llvm::ArrayRef<int64_t> sizes);
  mlir::Value constantWords(llvm::ArrayRef<int32_t> words);

  /// Stack memory for the whole function.
  mlir::Value allocate(size_t bytes);
  mlir::Value allocateCopy(mlir::Value from, size_t bytes);
  mlir::Value at(mlir::Value base, size_t offset);
  mlir::Value load(mlir::Type type, mlir::Value base, size_t offset = 0);
  void store(mlir::Value value, mlir::Value base, size_t offset = 0);

  /// Casts between memrefs or indices and what they lower to.
  mlir::Value toLLVM(mlir::Value value);
  mlir::Value fromLLVM(mlir::Value value, mlir::Type type);
  /// The descriptor that a memref lowers to.
  mlir::Type getDescriptorType(mlir::MemRefType type);
  static size_t getDescriptorBytes(mlir::MemRefType type);

  /// A DLTensor with a type and the given arrays, and nothing else set.
  mlir::Value describeType(mlir::MemRefType type, mlir::Value shape,
                           mlir::Value strides);
  /// A whole DLTensor for `buffer`, on the device of `context`.
  mlir::Value describeBuffer(mlir::Value buffer, mlir::Value context);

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

/// Adds the C entry of the function `name`. `body` has been lowered, and
/// `shapes` is its companion. `written` marks the arguments that it writes.
mlir::LogicalResult emitEntry(ModuleSymbols &symbols, llvm::StringRef name,
                              mlir::func::FuncOp body,
                              mlir::func::FuncOp shapes,
                              const llvm::BitVector &written);

} // namespace sparse_attn

#endif // SPARSEATTN_LIB_TRANSFORMS_RUNTIMEEMITTER_H
