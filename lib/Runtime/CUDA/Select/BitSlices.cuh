//===- BitSlices.cuh - Ranking 32 scores at a time -------------*- CUDA -*-===//

#ifndef SPARSEATTN_LIB_RUNTIME_CUDA_SELECT_BITSLICES_CUH
#define SPARSEATTN_LIB_RUNTIME_CUDA_SELECT_BITSLICES_CUH

#include "CUDA/Device.cuh"

namespace sparse_attn::gpu::select {

/// The rank keys of 32 scores, transposed: bit i of `planes[b]` is bit b of key
/// i. One step of a radix search over all 32 then takes a few instructions, and
/// its outcome is already a word of the mask.
struct BitSlices {
  static constexpr int kPlanes = 16;
  uint32_t planes[kPlanes];

  /// Reads the first `count` scores at `scores`. The other bits hold anything.
  SPARSE_ATTN_DEVICE void load(const Half *scores, int count) {
    uint32_t pairs[kPlanes] = {};
    if (count >= kWordBits && reinterpret_cast<uintptr_t>(scores) % 16 == 0) {
#pragma unroll
      for (int i = 0; i < kPlanes; i += 4) {
        uint4 vector = reinterpret_cast<const uint4 *>(scores)[i / 4];
        pairs[i] = vector.x, pairs[i + 1] = vector.y;
        pairs[i + 2] = vector.z, pairs[i + 3] = vector.w;
      }
    } else if (count > 0) {
#pragma unroll
      for (int i = 0; i < kWordBits; ++i)
        if (i < count)
          pairs[i / 2] |= uint32_t(scores[i]) << i % 2 * 16;
    }

    // Word i takes scores i and i + 16, which makes two 16 x 16 bit matrices.
#pragma unroll
    for (int i = 0; i < kPlanes; ++i)
      planes[i] = rankKeys(__byte_perm(pairs[i / 2], pairs[i / 2 + kPlanes / 2],
                                       i % 2 ? 0x7632 : 0x5410));
    swapBlocks<8>(0x00ff00ff);
    swapBlocks<4>(0x0f0f0f0f);
    swapBlocks<2>(0x33333333);
    swapBlocks<1>(0x55555555);
  }

  /// A score is not finite if its exponent is all ones, and so if the exponent
  /// bits of its key all equal the key's top bit.
  SPARSE_ATTN_DEVICE uint32_t finite() const {
    constexpr int kMantissaBits = 7;
    uint32_t differs = 0;
#pragma unroll
    for (int bit = kMantissaBits; bit < kPlanes - 1; ++bit)
      differs |= planes[bit] ^ planes[kPlanes - 1];
    return differs;
  }

private:
  /// One level of a transposition: swaps the off-diagonal `Side` x `Side`
  /// blocks.
  template <int Side>
  SPARSE_ATTN_DEVICE void swapBlocks(uint32_t lowBits) {
#pragma unroll
    for (int i = 0; i < kPlanes; ++i) {
      if (i & Side)
        continue;
      uint32_t upper = planes[i], lower = planes[i + Side];
      if constexpr (Side == 8) {
        planes[i] = __byte_perm(upper, lower, 0x6240);
        planes[i + Side] = __byte_perm(upper, lower, 0x7351);
      } else {
        planes[i] = blend(lowBits, upper, lower << Side);
        planes[i + Side] = blend(lowBits, upper >> Side, lower);
      }
    }
  }

  /// (mask & a) | (~mask & b), which the compiler would spend two steps on.
  SPARSE_ATTN_DEVICE static uint32_t blend(uint32_t mask, uint32_t a,
                                           uint32_t b) {
    uint32_t result;
    asm("lop3.b32 %0, %1, %2, %3, 0xca;"
        : "=r"(result)
        : "r"(mask), "r"(a), "r"(b));
    return result;
  }
};

} // namespace sparse_attn::gpu::select

#endif // SPARSEATTN_LIB_RUNTIME_CUDA_SELECT_BITSLICES_CUH
