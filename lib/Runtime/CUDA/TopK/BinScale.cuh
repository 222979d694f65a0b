//===- BinScale.cuh - From values to bins ----------------------*- CUDA -*-===//

#ifndef SPARSEATTN_LIB_RUNTIME_CUDA_TOPK_BINSCALE_CUH
#define SPARSEATTN_LIB_RUNTIME_CUDA_TOPK_BINSCALE_CUH

#include "CUDA/Elements.cuh"
#include "CUDA/TopK/Histogram.cuh"

namespace sparse_attn::gpu::top_k {

/// Bins are equal steps of value over the range that a sample shows, so they
/// suit crowded scores as well as spread ones. The map never reverses two
/// values, so a bad sample costs time and nothing else.
struct alignas(8) BinScale {
  /// Bin 0 is left for places outside the row.
  static constexpr uint32_t kBinZero = std::bit_cast<uint32_t>(0x1p23f);

  float least, factor;

  /// The last warp of a block takes the sample.
  SPARSE_ATTN_DEVICE static bool takesSample() {
    return threadIdx.x >= kThreads - kWarpSize;
  }

  /// From a few values in each lane of a warp.
  template <typename Element, int N>
  SPARSE_ATTN_DEVICE static BinScale fit(const Element (&sample)[N]) {
    // Larger magnitudes are most likely masks, which would swamp the range.
    constexpr float kLargest = std::is_same_v<Element, __half> ? 6e4f : 5e8f;
    float low = kLargest, high = -kLargest;
#pragma unroll
    for (Element element : sample)
      if (auto value = float(element); fabsf(value) < kLargest)
        low = fminf(low, value), high = fmaxf(high, value);
    low = fromRankKey(__reduce_min_sync(kAllLanes, rankKey(low)));
    high = fromRankKey(__reduce_max_sync(kAllLanes, rankKey(high)));
    // The top third is for the tail that the sample missed.
    return {low, __fdividef(2.f / 3, fmaxf(high - low, 1e-30f))};
  }

  /// The bin plus `kBinZero`: adding 2^23 leaves an integer in a float's low
  /// bits. NaN saturates to the bottom.
  SPARSE_ATTN_DEVICE uint32_t offsetBin(float value) const {
    constexpr float kSteps = kBins - 2;
    float share = __saturatef(fmaf(value - least, factor, 1 / kSteps));
    return __float_as_uint(fmaf(share, kSteps, 0x1p23f + 1));
  }
};

} // namespace sparse_attn::gpu::top_k

#endif // SPARSEATTN_LIB_RUNTIME_CUDA_TOPK_BINSCALE_CUH
