//===- StructEmitter.h - The structs of the C ABI as IR ---------*- C++ -*-===//
//
// Structs are laid out by `sizeof` and `offsetof` on the runtime's own headers,
// so generated code targets the machine that the compiler was built for.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSEATTN_LIB_TRANSFORMS_STRUCTEMITTER_H
#define SPARSEATTN_LIB_TRANSFORMS_STRUCTEMITTER_H

#include "SparseAttn/Dialect/Dialect.h"
#include "mlir/Conversion/LLVMCommon/TypeConverter.h"

namespace sparse_attn {

class StructEmitter : public mlir::ImplicitLocOpBuilder {
public:
  /// Stack memory is taken at the start of `frame`, or with none, in place.
  StructEmitter(mlir::Location loc, const mlir::OpBuilder &builder,
                const mlir::LLVMTypeConverter &converter,
                mlir::Block *frame = nullptr)
      : ImplicitLocOpBuilder(loc, builder), converter(converter), frame(frame) {
  }

  mlir::Type getPointerType();
  mlir::Value integer(int64_t value, unsigned bits = 64);
  mlir::Value null();

  mlir::Value allocate(size_t bytes);
  void copy(mlir::Value to, mlir::Value from, size_t bytes);
  mlir::Value at(mlir::Value base, size_t offset);
  mlir::Value load(mlir::Type type, mlir::Value base, size_t offset = 0);
  void store(mlir::Value value, mlir::Value base, size_t offset = 0);

  /// Casts between memrefs or indices and what they lower to.
  mlir::Value toLLVM(mlir::Value value);
  mlir::Value fromLLVM(mlir::Value value, mlir::Type type);
  mlir::Type convertType(mlir::Type type);
  /// Two pointers and an offset, ahead of a descriptor's sizes and strides.
  static constexpr size_t kDescriptorHeaderBytes = 3 * sizeof(int64_t);
  static size_t getDescriptorBytes(mlir::MemRefType type);

  mlir::Value storeSizes(mlir::ValueRange sizes);
  /// A DLTensor with a type and the given arrays, and nothing else set.
  mlir::Value describeType(mlir::MemRefType type, mlir::Value shape,
                           mlir::Value strides);
  /// Sets the rest, on the device of the call's context.
  void locate(mlir::Value tensor, mlir::Value data, mlir::Value byteOffset);
  /// Both steps, for any strided memref.
  mlir::Value describeBuffer(mlir::Value buffer);

  /// Fails, with an error at `op`, unless its arguments can be emitted.
  mlir::LogicalResult verifyCallable(RuntimeOp op);

private:
  const mlir::LLVMTypeConverter &converter;
  mlir::Block *frame;
};

} // namespace sparse_attn

#endif // SPARSEATTN_LIB_TRANSFORMS_STRUCTEMITTER_H
