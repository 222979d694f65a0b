//===- Softmax.cuh - A running softmax over tiles of keys ------*- CUDA -*-===//

#ifndef SPARSEATTN_LIB_RUNTIME_CUDA_PREFILL_SOFTMAX_CUH
#define SPARSEATTN_LIB_RUNTIME_CUDA_PREFILL_SOFTMAX_CUH

#include "CUDA/Mma.cuh"

namespace sparse_attn::gpu::prefill {

/// What a lane has gathered of its two rows, relative to 2^`reference`.
template <int HeadSize>
struct RowSums {
  float mixed[HeadSize / 2] = {};
  /// Always finite, also for a row that sees no key.
  float reference[2] = {-FLT_MAX, -FLT_MAX};
  /// The four lanes of a row add up to its weight.
  float weight[2] = {};

  /// Measures the sums from `raised` instead.
  SPARSE_ATTN_DEVICE void raise(const float (&raised)[2]) {
    float shrink[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      shrink[half] = fastExp2(reference[half] - raised[half]);
      reference[half] = raised[half];
      weight[half] *= shrink[half];
    }
    mma::scaleRows(mixed, shrink);
  }
};

/// Turns N logits of a lane into 16-bit weights, in base 2.
///
/// Softmax needs no true maximum, only a reference that keeps the weights in
/// range. So this takes the first tile's maximum, and looks for a new one only
/// if a tile's weights add up to too much. The common case is spared a pass.
template <typename Element, int N>
class Softmax {
public:
  using Logits = float[N];
  using Weights = uint32_t[N / 2];

  /// Logits are multiplied by `scales`, which must be positive.
  SPARSE_ATTN_DEVICE explicit Softmax(float2 scales)
      : scale{scales.x, scales.y} {}

  template <typename Sums>
  SPARSE_ATTN_DEVICE void start(const Logits &logits, Weights &weights,
                                Sums &sums) const {
#pragma unroll
    for (int half = 0; half < 2; ++half)
      sums.reference[half] = referenceFor(logits, half);
    weigh(logits, sums.reference, weights, sums.weight);
  }

  /// Weighs a further tile. It calls `await` before it touches `weights` or
  /// `sums`, but only once it has the first `Early` words of weights in spare
  /// registers.
  template <int Early, typename Sums, typename Await>
  SPARSE_ATTN_DEVICE void advance(const Logits &logits, Weights &weights,
                                  Sums &sums, Await await) const {
    float added[2];
    Weights spare;
    weigh<0, Early>(logits, sums.reference, spare, added);
#pragma unroll
    for (int i = 0; i < Early; ++i)
      asm volatile("" : "+r"(spare[i]));
    await();
#pragma unroll
    for (int i = 0; i < Early; ++i)
      asm volatile("mov.b32 %0, %1;" : "=r"(weights[i]) : "r"(spare[i]));
    weigh<Early>(logits, sums.reference, weights, added);
    if (__any_sync(kAllLanes, fmaxf(added[0], added[1]) > kMostWeight))
        [[unlikely]] {
      float raised[2];
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        // Each row decides alone, so that its bits depend on no other.
        raised[half] = referenceFor(logits, half);
        if (!(mma::acrossRow(added[half], fmaxf) > kMostWeight))
          raised[half] = sums.reference[half];
      }
      sums.raise(raised);
      weigh(logits, raised, weights, added);
    }
    sums.weight[0] += added[0];
    sums.weight[1] += added[1];
  }

private:
  /// f16 has little range, so there the maximum weighs 2^kLift, which keeps
  /// small weights from vanishing.
  static constexpr float kLift = kIsBF16<Element> ? 0 : 6;
  static constexpr float kMostWeight = kIsBF16<Element> ? 0x1p24f : 65504;

  SPARSE_ATTN_DEVICE float referenceFor(const Logits &logits, int half) const {
    return fmaxf(mma::bestOfRow<float>(logits, half, fmaxf) * scale[half] -
                     kLift,
                 -FLT_MAX);
  }

  /// For words [Begin, End) of the weights.
  template <int Begin = 0, int End = N / 2>
  SPARSE_ATTN_DEVICE void weigh(const Logits &logits,
                                const float (&reference)[2], Weights &weights,
                                float (&added)[2]) const {
#pragma unroll
    for (int i = 2 * Begin; i < 2 * End; i += 2) {
      int half = mma::rowHalf(i);
      float low = fastExp2(fmaf(logits[i], scale[half], -reference[half]));
      float high = fastExp2(fmaf(logits[i + 1], scale[half], -reference[half]));
      added[half] = i < 4 ? low + high : added[half] + (low + high);
      weights[i / 2] = packPair<Element>(low, high);
    }
  }

  float scale[2];
};

} // namespace sparse_attn::gpu::prefill

#endif // SPARSEATTN_LIB_RUNTIME_CUDA_PREFILL_SOFTMAX_CUH
