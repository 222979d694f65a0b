//===- Softmax.cuh - A running softmax over key blocks ---------*- CUDA -*-===//

#ifndef SPARSEATTN_LIB_RUNTIME_CUDA_PREFILL_SOFTMAX_CUH
#define SPARSEATTN_LIB_RUNTIME_CUDA_PREFILL_SOFTMAX_CUH

#include "CUDA/Wgmma.cuh"

#include <cfloat>

namespace sparse_attn::gpu::prefill {

/// One lane's share of a block's logits, and of its weights in pairs.
using Logits = float[kBlockSize / 2];
using Weights = uint32_t[kBlockSize / 4];

/// Combines a value over the four lanes that hold one row.
template <typename Combine>
SPARSE_ATTN_DEVICE float acrossRow(float value, Combine combine) {
  value = combine(value, __shfl_xor_sync(kAllLanes, value, 1));
  return combine(value, __shfl_xor_sync(kAllLanes, value, 2));
}

/// Hides the keys that come after their query. `lead` is the position of the
/// warp's first query less that of the block's first key.
SPARSE_ATTN_DEVICE void maskFuture(Logits &logits, int lead) {
  int last = lead + wgmma::accumulatorRow(0) - wgmma::laneColumn();
#pragma unroll
  for (int i = 0; i < kBlockSize / 2; ++i)
    if (wgmma::columnOffset(i) - 8 * wgmma::rowHalf(i) > last)
      logits[i] = -INFINITY;
}

/// Scales the logits and adds `slope` times each key's distance from an origin,
/// which is `start` for the block's first key.
SPARSE_ATTN_DEVICE void addAlibi(Logits &logits, float scale, float slope,
                                 int start) {
  float base = slope * float(start + wgmma::laneColumn());
#pragma unroll
  for (int i = 0; i < kBlockSize / 2; ++i)
    logits[i] = fmaf(logits[i], scale,
                     fmaf(slope, float(wgmma::columnOffset(i)), base));
}

/// The softmax of a lane's two rows, in base 2.
///
/// Softmax needs no true maximum, only a reference that keeps the weights in
/// range. So this takes the first block's maximum, and looks for a new one only
/// if a block's weights add up to too much. The common case is spared a pass.
template <typename Element>
class Softmax {
public:
  /// Logits are multiplied by `scale`, which must be positive.
  SPARSE_ATTN_DEVICE explicit Softmax(float scale) : scale(scale) {}

  SPARSE_ATTN_DEVICE void start(const Logits &logits, Weights &weights) {
#pragma unroll
    for (int half = 0; half < 2; ++half)
      reference[half] = referenceFor(logits, half);
    weigh(logits, weights, sum);
  }

  /// Weighs a further block. `mixed` holds the weighted values so far.
  template <int N>
  SPARSE_ATTN_DEVICE void advance(const Logits &logits, Weights &weights,
                                  float (&mixed)[N]) {
    float added[2];
    weigh(logits, weights, added);
    if (__any_sync(kAllLanes, fmaxf(added[0], added[1]) > kMostWeight))
        [[unlikely]] {
      float shrink[2];
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        // Each row decides alone, so that its bits depend on no other.
        float raised = referenceFor(logits, half);
        if (!(acrossRow(added[half], fmaxf) > kMostWeight))
          raised = reference[half];
        shrink[half] = fastExp2(reference[half] - raised);
        reference[half] = raised;
        sum[half] *= shrink[half];
      }
#pragma unroll
      for (int i = 0; i < N; ++i)
        mixed[i] *= shrink[wgmma::rowHalf(i)];
      weigh(logits, weights, added);
    }
    sum[0] += added[0];
    sum[1] += added[1];
  }

  SPARSE_ATTN_DEVICE float2 references() const {
    return {reference[0], reference[1]};
  }

  struct Total {
    float weight, log2Sum;
  };
  SPARSE_ATTN_DEVICE Total total(int half) const {
    float weight = acrossRow(sum[half], [](float a, float b) { return a + b; });
    return {weight, reference[half] + __log2f(weight)};
  }

private:
  /// f16 has little range, so there the maximum weighs 2^kLift, which keeps
  /// small weights from vanishing.
  static constexpr float kLift = kIsBF16<Element> ? 0 : 6;
  static constexpr float kMostWeight = kIsBF16<Element> ? 0x1p24f : 65504;

  /// Finite, also for a row that sees no key.
  SPARSE_ATTN_DEVICE float referenceFor(const Logits &logits, int half) const {
    float even = logits[2 * half], odd = logits[2 * half + 1];
#pragma unroll
    for (int i = 4 + 2 * half; i < kBlockSize / 2; i += 4) {
      even = fmaxf(even, logits[i]);
      odd = fmaxf(odd, logits[i + 1]);
    }
    return fmaxf(acrossRow(fmaxf(even, odd), fmaxf) * scale - kLift, -FLT_MAX);
  }

  SPARSE_ATTN_DEVICE void weigh(const Logits &logits, Weights &weights,
                                float (&added)[2]) const {
#pragma unroll
    for (int i = 0; i < kBlockSize / 2; i += 2) {
      int half = wgmma::rowHalf(i);
      float low = fastExp2(fmaf(logits[i], scale, -reference[half]));
      float high = fastExp2(fmaf(logits[i + 1], scale, -reference[half]));
      added[half] = i < 4 ? low + high : added[half] + (low + high);
      weights[i / 2] = packPair<Element>(low, high);
    }
  }

  const float scale;
  float reference[2] = {};
  /// This lane's part of each row's sum.
  float sum[2] = {};
};

} // namespace sparse_attn::gpu::prefill

#endif // SPARSEATTN_LIB_RUNTIME_CUDA_PREFILL_SOFTMAX_CUH
