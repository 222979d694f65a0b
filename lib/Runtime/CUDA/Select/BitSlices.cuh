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
  /// The planes that one step of the search decides.
  static constexpr int kDigitBits = 1;
  static constexpr bool kHasFewTies = false;
  uint32_t planes[kPlanes];

  SPARSE_ATTN_DEVICE static uint32_t inOrder(uint32_t word) { return word; }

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
    transpose();
  }

  /// Makes planes of words that each hold keys i and i + 16.
  SPARSE_ATTN_DEVICE void transpose() {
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

/// The same for f32 scores. So that loads are whole lines, a warp reads the
/// scores of its lanes' words together: a lane gets every 32nd run of four.
template <int Words>
struct FloatSlices {
  static constexpr int kPlanes = 32;
  static constexpr int kDigitBits = 3;
  static constexpr bool kHasFewTies = true;
  uint32_t planes[kPlanes];

  /// Reads word `word` of each lane, where the warp's start at `scores` and the
  /// row has `count` left.
  SPARSE_ATTN_DEVICE void load(const float *scores, int count, int word) {
    const auto *bits = reinterpret_cast<const uint32_t *>(scores);
    if (reinterpret_cast<uintptr_t>(scores) % 16 == 0 && count % 4 == 0)
        [[likely]] {
#pragma unroll
      for (int i = 0; i < kWordBits; i += 4) {
        uint4 run = {};
        if (columnOf(i, word) < count)
          run = *reinterpret_cast<const uint4 *>(bits + columnOf(i, word));
        planes[i] = run.x, planes[i + 1] = run.y;
        planes[i + 2] = run.z, planes[i + 3] = run.w;
      }
      return;
    }
#pragma unroll
    for (int i = 0; i < kWordBits; ++i)
      planes[i] = columnOf(i, word) < count ? bits[columnOf(i, word)] : 0;
  }

  /// This lane's scores that are among the warp's first `count`.
  SPARSE_ATTN_DEVICE static uint32_t below(int count, int word) {
    constexpr int kRunStep = 4 * Words * kWordBits;
    int left = std::max(count - columnOf(0, word), 0);
    return bitsBelow(left / kRunStep * 4 + std::min(left % kRunStep, 4), 0);
  }

  /// Those that have exactly these bits, once they are sliced.
  SPARSE_ATTN_DEVICE uint32_t matches(uint32_t bits) const {
    uint32_t key = bits >> 31 ? ~bits : bits | 1u << 31, all = ~0u;
#pragma unroll
    for (int i = 0; i < kPlanes; ++i)
      all &= key >> i & 1 ? planes[i] : ~planes[i];
    return all;
  }

  /// Turns the loaded scores into planes, and returns those that are finite.
  SPARSE_ATTN_DEVICE uint32_t slice() {
    BitSlices low, high;
#pragma unroll
    for (int i = 0; i < kHalf; ++i) {
      low.planes[i] = __byte_perm(planes[i], planes[i + kHalf], 0x5410);
      high.planes[i] = __byte_perm(planes[i], planes[i + kHalf], 0x7632);
    }
    low.transpose();
    high.transpose();
    // As `rankKey`, on all 32 at once.
    uint32_t negative = high.planes[kHalf - 1];
#pragma unroll
    for (int i = 0; i < kHalf; ++i) {
      high.planes[i] ^= i + 1 < kHalf ? negative : ~0u;
      planes[i] = low.planes[i] ^ negative;
      planes[i + kHalf] = high.planes[i];
    }
    return high.finite();
  }

  /// Gives each lane the bits of its own word.
  SPARSE_ATTN_DEVICE static uint32_t inOrder(uint32_t word) {
    uint32_t own = 0;
#pragma unroll
    for (int run = 0; run < 8; ++run)
      own |= (__shfl_sync(kAllLanes, word, laneId() % 4 * 8 + run) >>
                  laneId() / 4 * 4 &
              0xf)
             << 4 * run;
    return own;
  }

private:
  static constexpr int kHalf = kPlanes / 2;

  SPARSE_ATTN_DEVICE static int columnOf(int i, int word) {
    return ((i / 4 * 4 + laneId() / 8) * Words + word) * kWordBits +
           laneId() % 8 * 4 + i % 4;
  }
};

} // namespace sparse_attn::gpu::select

#endif // SPARSEATTN_LIB_RUNTIME_CUDA_SELECT_BITSLICES_CUH
