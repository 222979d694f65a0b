//===- RuntimeCall.cpp - An op as a call of the C ABI ---------------------===//

#include "SparseAttn/Dialect/RuntimeCall.h"
#include "SparseAttn/Runtime/Entry.h"
#include "mlir/IR/BuiltinTypes.h"

using namespace mlir;
using namespace sparse_attn;

static_assert(kDynamic == ShapedType::kDynamic);

std::optional<DLDataType> sparse_attn::toDataType(Type element) {
  if (element.isBF16())
    return kBF16;
  if (isa<Float8E4M3FNType>(element))
    return kE4M3;
  if (!element.isIntOrFloat())
    return std::nullopt;
  unsigned width = element.getIntOrFloatBitWidth();
  auto sized = [&](DLDataTypeCode code) {
    return DLDataType{uint8_t(code), uint8_t(width), 1};
  };
  if (element.isF16() || element.isF32() || element.isF64())
    return sized(kDLFloat);
  if (element.isInteger() && llvm::is_contained({8u, 16u, 32u, 64u}, width))
    return sized(element.isUnsignedInteger() ? kDLUInt : kDLInt);
  return std::nullopt;
}

void RuntimeCall::describe(
    function_ref<void(const void *)> body,
    function_ref<ArrayRef<int64_t>(Value)> shapeOf) const {
  // Unlike a vector of words, this is aligned for any struct.
  auto filled = std::make_unique<std::byte[]>(words.size_in_bytes());
  std::memcpy(filled.get(), words.data(), words.size_in_bytes());
  SmallVector<DLTensor> described(tensors.size());
  for (auto [tensor, dlTensor] : llvm::zip_equal(tensors, described)) {
    auto type = cast<ShapedType>(tensor.value.getType());
    dlTensor.ndim = int(type.getRank());
    dlTensor.dtype = toDataType(type.getElementType()).value_or(DLDataType());
    dlTensor.shape = const_cast<int64_t *>(
        (shapeOf ? shapeOf(tensor.value) : type.getShape()).data());
    dlTensor.device = SPARSE_ATTN_CONTEXT_DEVICE;
    auto address = reinterpret_cast<uintptr_t>(&dlTensor);
    std::memcpy(&filled[tensor.offset], &address, sizeof(address));
  }
  body(filled.get());
}

Verdict RuntimeCall::verify() const {
  Verdict verdict;
  describe([&](const void *args) { checkWords(verdict, args); });
  return verdict;
}
