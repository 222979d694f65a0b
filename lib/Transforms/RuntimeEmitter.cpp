//===- RuntimeEmitter.cpp - Calls of the C ABI as IR ----------------------===//

#include "RuntimeEmitter.h"
#include "mlir/Conversion/LLVMCommon/MemRefBuilder.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

using namespace mlir;
using namespace sparse_attn;

/// Two pointers and an offset, ahead of the sizes and the strides.
static constexpr size_t kDescriptorHeaderBytes = 3 * sizeof(int64_t);

RuntimeEmitter::RuntimeEmitter(ModuleSymbols &symbols, func::FuncOp function)
    : ImplicitLocOpBuilder(function.getLoc(), function.getContext()),
      symbols(symbols), function(function) {
  setInsertionPointToStart(&function.front());
}

Type RuntimeEmitter::getPointerType() {
  return getType<LLVM::LLVMPointerType>();
}

Value RuntimeEmitter::integer(int64_t value, unsigned bits) {
  return LLVM::ConstantOp::create(*this, getIntegerType(bits), value);
}

Value RuntimeEmitter::null() {
  return LLVM::ZeroOp::create(*this, getPointerType());
}

Value RuntimeEmitter::constant(StringRef name, Type type, Attribute value) {
  StringAttr &symbol = symbols.constants[value];
  if (!symbol) {
    OpBuilder detached(getContext());
    symbol = symbols.table.insert(LLVM::GlobalOp::create(
        detached, getLoc(), type, /*isConstant=*/true, LLVM::Linkage::Private,
        (name + "." + Twine(symbols.constants.size())).str(), value,
        alignof(int64_t)));
  }
  return LLVM::AddressOfOp::create(*this, getPointerType(), symbol);
}

Value RuntimeEmitter::constantString(StringRef text) {
  return constant("text",
                  LLVM::LLVMArrayType::get(getI8Type(), text.size() + 1),
                  getStringAttr(text.str() + '\0'));
}

Value RuntimeEmitter::constantSizes(ArrayRef<int64_t> sizes) {
  if (sizes.empty())
    return null();
  return constant("sizes", LLVM::LLVMArrayType::get(getI64Type(), sizes.size()),
                  getI64TensorAttr(sizes));
}

Value RuntimeEmitter::constantWords(ArrayRef<int32_t> words) {
  return constant("args", LLVM::LLVMArrayType::get(getI32Type(), words.size()),
                  getI32TensorAttr(words));
}

Value RuntimeEmitter::allocate(size_t bytes) {
  InsertionGuard guard(*this);
  setInsertionPointToStart(&function.front());
  return LLVM::AllocaOp::create(*this, getPointerType(), getI8Type(),
                                integer(int64_t(bytes)), alignof(int64_t));
}

Value RuntimeEmitter::allocateCopy(Value from, size_t bytes) {
  Value copy = allocate(bytes);
  LLVM::MemcpyOp::create(*this, copy, from, integer(int64_t(bytes)),
                         /*isVolatile=*/false);
  return copy;
}

Value RuntimeEmitter::at(Value base, size_t offset) {
  if (offset == 0)
    return base;
  return LLVM::GEPOp::create(*this, getPointerType(), getI8Type(), base,
                             ArrayRef<LLVM::GEPArg>{int32_t(offset)});
}

Value RuntimeEmitter::load(Type type, Value base, size_t offset) {
  return LLVM::LoadOp::create(*this, type, at(base, offset));
}

void RuntimeEmitter::store(Value value, Value base, size_t offset) {
  LLVM::StoreOp::create(*this, value, at(base, offset));
}

Value RuntimeEmitter::toLLVM(Value value) {
  return fromLLVM(value, symbols.converter.convertType(value.getType()));
}

Value RuntimeEmitter::fromLLVM(Value value, Type type) {
  return UnrealizedConversionCastOp::create(*this, type, value).getResult(0);
}

Type RuntimeEmitter::getDescriptorType(MemRefType type) {
  return symbols.converter.convertType(type);
}

size_t RuntimeEmitter::getDescriptorBytes(MemRefType type) {
  return kDescriptorHeaderBytes + 2 * type.getRank() * sizeof(int64_t);
}

Value RuntimeEmitter::describeType(MemRefType type, Value shape,
                                   Value strides) {
  Value tensor = allocate(sizeof(DLTensor));
  DLDataType element = toDataType(type.getElementType()).value_or(DLDataType());
  store(integer(type.getRank(), 32), tensor, offsetof(DLTensor, ndim));
  store(integer(llvm::bit_cast<int32_t>(element), 32), tensor,
        offsetof(DLTensor, dtype));
  store(shape, tensor, offsetof(DLTensor, shape));
  store(strides, tensor, offsetof(DLTensor, strides));
  return tensor;
}

Value RuntimeEmitter::describeBuffer(Value buffer, Value context) {
  auto type = cast<MemRefType>(buffer.getType());
  MemRefDescriptor descriptor(toLLVM(buffer));
  Value spilled = allocate(getDescriptorBytes(type));
  store(descriptor, spilled);
  Value tensor = describeType(
      type, at(spilled, kDescriptorHeaderBytes),
      at(spilled, kDescriptorHeaderBytes + type.getRank() * sizeof(int64_t)));

  store(descriptor.alignedPtr(*this, getLoc()), tensor,
        offsetof(DLTensor, data));
  store(LLVM::MulOp::create(*this, descriptor.offset(*this, getLoc()),
                            integer(type.getElementTypeBitWidth() / 8)),
        tensor, offsetof(DLTensor, byte_offset));
  static_assert(sizeof(DLDevice) == sizeof(int64_t));
  store(load(getI64Type(), context, offsetof(SparseAttnContext, device)),
        tensor, offsetof(DLTensor, device));
  return tensor;
}

Value RuntimeEmitter::callRuntime(StringRef name, ValueRange arguments) {
  auto callee = symbols.table.lookup<LLVM::LLVMFuncOp>(name);
  if (!callee) {
    OpBuilder detached(getContext());
    callee = LLVM::LLVMFuncOp::create(
        detached, getLoc(), name,
        LLVM::LLVMFunctionType::get(getI32Type(),
                                    llvm::to_vector(arguments.getTypes())));
    // C passes a bool zero-extended.
    for (auto [index, argument] : llvm::enumerate(arguments))
      if (argument.getType().isInteger(1))
        callee.setArgAttr(index, LLVM::LLVMDialect::getZExtAttrName(),
                          getUnitAttr());
    symbols.table.insert(callee);
  }
  return LLVM::CallOp::create(*this, callee, arguments).getResult();
}

void RuntimeEmitter::returnOnFailure(Value status) {
  if (!failureBlock) {
    InsertionGuard guard(*this);
    failureBlock = createBlock(&function.getBody(), function.end(),
                               getI32Type(), getLoc());
    func::ReturnOp::create(*this, failureBlock->getArguments());
  }
  Value isFailure = LLVM::ICmpOp::create(*this, LLVM::ICmpPredicate::ne, status,
                                         integer(SparseAttnSuccess, 32));
  Block *block = getInsertionBlock();
  Block *rest = block->splitBlock(getInsertionPoint());
  setInsertionPointToEnd(block);
  cf::CondBranchOp::create(*this, isFailure, failureBlock, status, rest,
                           ValueRange());
  setInsertionPointToStart(rest);
}
