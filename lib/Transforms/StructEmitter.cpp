//===- StructEmitter.cpp - The structs of the C ABI as IR -----------------===//

#include "StructEmitter.h"
#include "SparseAttn/Runtime/Entry.h"
#include "mlir/Conversion/LLVMCommon/MemRefBuilder.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

using namespace mlir;
using namespace sparse_attn;

Type StructEmitter::getPointerType() {
  return getType<LLVM::LLVMPointerType>();
}

Value StructEmitter::integer(int64_t value, unsigned bits) {
  return LLVM::ConstantOp::create(*this, getIntegerType(bits), value);
}

Value StructEmitter::null() {
  return LLVM::ZeroOp::create(*this, getPointerType());
}

Value StructEmitter::allocate(size_t bytes) {
  InsertionGuard guard(*this);
  if (frame)
    setInsertionPointToStart(frame);
  return LLVM::AllocaOp::create(*this, getPointerType(), getI8Type(),
                                integer(int64_t(bytes)), alignof(int64_t));
}

void StructEmitter::copy(Value to, Value from, size_t bytes) {
  LLVM::MemcpyOp::create(*this, to, from, integer(int64_t(bytes)),
                         /*isVolatile=*/false);
}

Value StructEmitter::at(Value base, size_t offset) {
  if (offset == 0)
    return base;
  return LLVM::GEPOp::create(*this, getPointerType(), getI8Type(), base,
                             ArrayRef<LLVM::GEPArg>{int32_t(offset)});
}

Value StructEmitter::load(Type type, Value base, size_t offset) {
  return LLVM::LoadOp::create(*this, type, at(base, offset));
}

void StructEmitter::store(Value value, Value base, size_t offset) {
  LLVM::StoreOp::create(*this, value, at(base, offset));
}

Value StructEmitter::toLLVM(Value value) {
  return fromLLVM(value, converter.convertType(value.getType()));
}

Value StructEmitter::fromLLVM(Value value, Type type) {
  if (value.getType() == type)
    return value;
  return UnrealizedConversionCastOp::create(*this, type, value).getResult(0);
}

Type StructEmitter::convertType(Type type) {
  return converter.convertType(type);
}

size_t StructEmitter::getDescriptorBytes(MemRefType type) {
  return kDescriptorHeaderBytes + 2 * type.getRank() * sizeof(int64_t);
}

Value StructEmitter::describeType(MemRefType type, Value shape, Value strides) {
  Value tensor = allocate(sizeof(DLTensor));
  DLDataType element = toDataType(type.getElementType()).value_or(DLDataType());
  store(integer(type.getRank(), 32), tensor, offsetof(DLTensor, ndim));
  store(integer(llvm::bit_cast<int32_t>(element), 32), tensor,
        offsetof(DLTensor, dtype));
  store(shape, tensor, offsetof(DLTensor, shape));
  store(strides, tensor, offsetof(DLTensor, strides));
  return tensor;
}

Value StructEmitter::describeBuffer(Value buffer) {
  auto type = cast<MemRefType>(buffer.getType());
  MemRefDescriptor descriptor(toLLVM(buffer));
  Value spilled = allocate(getDescriptorBytes(type));
  store(descriptor, spilled);
  Value tensor = describeType(
      type, at(spilled, kDescriptorHeaderBytes),
      at(spilled, kDescriptorHeaderBytes + type.getRank() * sizeof(int64_t)));

  locate(tensor, descriptor.alignedPtr(*this, getLoc()),
         LLVM::MulOp::create(*this, descriptor.offset(*this, getLoc()),
                             integer(type.getElementTypeBitWidth() / 8)));
  return tensor;
}

void StructEmitter::locate(Value tensor, Value data, Value byteOffset) {
  store(data, tensor, offsetof(DLTensor, data));
  store(byteOffset, tensor, offsetof(DLTensor, byte_offset));
  store(integer(llvm::bit_cast<int64_t>(DLDevice SPARSE_ATTN_CONTEXT_DEVICE)),
        tensor, offsetof(DLTensor, device));
}

Value StructEmitter::storeSizes(ValueRange sizes) {
  Value array = allocate(sizes.size() * sizeof(int64_t));
  for (auto [i, size] : llvm::enumerate(sizes))
    store(toLLVM(size), array, i * sizeof(int64_t));
  return array;
}

LogicalResult StructEmitter::verifyCallable(RuntimeOp op) {
  if (converter.getIndexTypeBitwidth() != 64)
    return op.emitOpError("needs an index of 64 bits, as DLPack has");
  for (Value operand : op->getOperands()) {
    if (isa<PolicyType>(operand.getType()) && !resolvePolicy(operand))
      return op.emitOpError("must have a policy made of policy ops, but part "
                            "of it is known only at run time");
    if (auto type = dyn_cast<MemRefType>(operand.getType());
        type && !convertType(type))
      return op.emitOpError("must have strided memrefs, but has ") << type;
  }
  return success();
}
