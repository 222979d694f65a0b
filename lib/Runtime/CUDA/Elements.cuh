//===- Elements.cuh - The types of Q, K and V ------------------*- CUDA -*-===//

#ifndef SPARSEATTN_LIB_RUNTIME_CUDA_ELEMENTS_CUH
#define SPARSEATTN_LIB_RUNTIME_CUDA_ELEMENTS_CUH

#include "CUDA/Device.cuh"

#include <array>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

namespace sparse_attn::gpu {

using E4M3 = __nv_fp8_e4m3;

template <typename Element>
inline constexpr bool kIsBF16 = std::is_same_v<Element, __nv_bfloat16>;
template <typename Element>
inline constexpr bool kIsE4M3 = std::is_same_v<Element, E4M3>;

template <typename Element>
SPARSE_ATTN_DEVICE uint32_t packPair(float low, float high) {
  if constexpr (kIsBF16<Element>)
    return std::bit_cast<uint32_t>(
        __nv_bfloat162_raw(__floats2bfloat162_rn(low, high)));
  else
    return std::bit_cast<uint32_t>(__half2_raw(__floats2half2_rn(low, high)));
}

template <typename Element>
SPARSE_ATTN_DEVICE float2 unpackPair(uint32_t pair) {
  if constexpr (kIsBF16<Element>)
    return {__uint_as_float(pair << 16), __uint_as_float(pair & 0xffff0000)};
  else
    return __half22float2(std::bit_cast<__half2_raw>(pair));
}

/// Widens the two e4m3 values in the low half of `codes`, which is exact.
template <typename Element>
SPARSE_ATTN_DEVICE uint32_t widenPair(uint32_t codes) {
  uint32_t pair;
#if SPARSE_ATTN_HOPPER
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"(uint16_t(codes)));
#else
  // Read as f16, the bits are 2^-8 of the value. Only NaN carries when 1 is
  // added to them, and that fills its exponent.
  uint32_t spread = __byte_perm(codes, 0, 0x1404);
  uint32_t bits = spread >> 1 & 0x3f803f80;
  bits |= (spread & 0x80008000) | ((bits + 0x00800080) & 0x40004000);
  asm("mul.f16x2 %0, %1, %2;" : "=r"(pair) : "r"(bits), "r"(0x5c005c00));
#endif
  if constexpr (!kIsBF16<Element>)
    return pair;
  float2 values = unpackPair<__half>(pair);
  return packPair<Element>(values.x, values.y);
}

/// Widens four e4m3 values to f16.
SPARSE_ATTN_DEVICE uint2 widenQuad(uint32_t codes) {
  uint16_t low, high;
  // Unlike a shift, this becomes part of the conversion.
  asm("mov.b32 {%0, %1}, %2;" : "=h"(low), "=h"(high) : "r"(codes));
  return {widenPair<__half>(low), widenPair<__half>(high)};
}

/// The values in one word.
template <typename Element>
SPARSE_ATTN_DEVICE void unpackWord(uint32_t word, float *values) {
  if constexpr (kIsE4M3<Element>) {
    unpackWord<__half>(widenPair<__half>(word), values);
    unpackWord<__half>(widenPair<__half>(word >> 16), values + 2);
  } else {
    float2 pair = unpackPair<Element>(word);
    values[0] = pair.x;
    values[1] = pair.y;
  }
}

/// The values in a vector of words, such as a `uint4`.
template <typename Element, typename Vector>
SPARSE_ATTN_DEVICE void unpackVector(Vector vector, float *values) {
  constexpr int kWords = sizeof(Vector) / sizeof(uint32_t);
  auto words = std::bit_cast<std::array<uint32_t, kWords>>(vector);
#pragma unroll
  for (int i = 0; i < kWords; ++i)
    unpackWord<Element>(words[i],
                        values + i * sizeof(uint32_t) / sizeof(Element));
}

/// Reads `Count` values, from an address that is aligned to all of them.
template <typename Element, int Count>
SPARSE_ATTN_DEVICE void loadValues(const char *from, float *values) {
  constexpr int kBytes = Count * sizeof(Element);
  using Vector =
      std::conditional_t<kBytes == 4, uint32_t,
                         std::conditional_t<kBytes == 8, uint2, uint4>>;
  static_assert(sizeof(Vector) == kBytes);
  unpackVector<Element>(*reinterpret_cast<const Vector *>(from), values);
}

/// The least and the greatest of each half of two pairs. NaN loses to a number.
template <typename Element>
SPARSE_ATTN_DEVICE uint32_t pairMin(uint32_t a, uint32_t b) {
  if constexpr (kIsBF16<Element>)
    asm("min.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  else
    asm("min.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
}
template <typename Element>
SPARSE_ATTN_DEVICE uint32_t pairMax(uint32_t a, uint32_t b) {
  if constexpr (kIsBF16<Element>)
    asm("max.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  else
    asm("max.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
}

/// These call `body` with a type, or with a head size as a type.
#pragma nv_exec_check_disable
template <typename Body>
SPARSE_ATTN_SHARED void withHalfType(FloatType type, Body body) {
  type == FloatType::BF16 ? body(__nv_bfloat16()) : body(__half());
}
#pragma nv_exec_check_disable
template <typename Body>
SPARSE_ATTN_SHARED void withType(FloatType type, Body body) {
  type == FloatType::E4M3 ? body(E4M3()) : withHalfType(type, body);
}
template <typename Body>
void withHeadSize(int size, Body body) {
  size == 64    ? body(std::integral_constant<int, 64>())
  : size == 128 ? body(std::integral_constant<int, 128>())
                : body(std::integral_constant<int, 256>());
}
template <typename Body>
void withTypeAndHeadSize(FloatType type, int headSize, Body body) {
  withType(type, [&](auto element) {
    withHeadSize(headSize, [&](auto size) { body(element, size); });
  });
}

} // namespace sparse_attn::gpu

#endif // SPARSEATTN_LIB_RUNTIME_CUDA_ELEMENTS_CUH
