//===- CodedSoftmax.cuh - Weights in e4m3, with no exponential -*- CUDA -*-===//
//
// The bits of an e4m3 number are nearly 8 times its logarithm, so one multiply
// and add turns a logit into its weight. Each row of each tile is measured from
// its own maximum, so no tile is too faint for e4m3's range. The maximum gets
// code 126, which is 448: there the bits miss the logarithm by their mean
// error, so the largest weight is exact and the others are unbiased.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSEATTN_LIB_RUNTIME_CUDA_PREFILL_CODEDSOFTMAX_CUH
#define SPARSEATTN_LIB_RUNTIME_CUDA_PREFILL_CODEDSOFTMAX_CUH

#include "CUDA/Prefill/Softmax.cuh"

namespace sparse_attn::gpu::prefill {

template <int HeadSize>
class CodedSoftmax {
public:
  static constexpr int kLogits = kBlockSize / 2;
  using Logits = float[kLogits];
  using Weights = uint32_t[kLogits / 4];
  /// A tile's weighted values, and in the last four the sums of its weights.
  using Products = float[HeadSize / 2 + 4];

  /// Logits are multiplied by `scales`, which must be positive.
  SPARSE_ATTN_DEVICE explicit CodedSoftmax(float2 scales)
      : step{scales.x * kCodesPerOctave, scales.y * kCodesPerOctave} {}

  /// Replaces logits by their codes. Returns the code of a logit of 0.
  SPARSE_ATTN_DEVICE float2 encode(Logits &logits) const {
    float tops[2];
    findTops(logits, tops);
    float offsets[2];
#pragma unroll
    for (int half = 0; half < 2; ++half)
      // Rounding up could give code 127, which is NaN.
      offsets[half] = __fmaf_rd(tops[half], -step[half], kTopCode);
#pragma unroll
    for (int i = 0; i < kLogits; ++i)
      logits[i] =
          fmaf(logits[i], step[mma::rowHalf(i)], offsets[mma::rowHalf(i)]);
    return {offsets[0], offsets[1]};
  }

  /// In the order of keys that `transposeRows` gives the values. The code of a
  /// hidden key is -inf or NaN, and becomes 0.
  SPARSE_ATTN_DEVICE static void pack(const Logits &codes, Weights &weights) {
#pragma unroll
    for (int i = 0; i < kLogits / 4; ++i) {
      const float *own = codes + i / 2 * 8 + i % 2 * 2;
      asm("{.reg .s32 a, b, c, d; .reg .b32 high;"
          "cvt.rni.s32.f32 c, %3; cvt.rni.s32.f32 d, %4;"
          "cvt.pack.sat.u8.s32.b32 high, d, c, 0;"
          "cvt.rni.s32.f32 a, %1; cvt.rni.s32.f32 b, %2;"
          "cvt.pack.sat.u8.s32.b32 %0, b, a, high;}"
          : "=r"(weights[i])
          : "f"(own[0]), "f"(own[1]), "f"(own[4]), "f"(own[5]));
    }
  }

  /// Adds a tile in true f32: the tensor cores' own FP8 sums lose too much.
  SPARSE_ATTN_DEVICE static void add(const Products &products, float2 offsets,
                                     RowSums<HeadSize> &sums) {
    float2 factors = factorsFor(offsets, sums);
    sums.weight[0] += products[HeadSize / 2] * factors.x;
    sums.weight[1] += products[HeadSize / 2 + 2] * factors.y;
#pragma unroll
    for (int i = 0; i < HeadSize / 2; ++i)
      sums.mixed[i] += products[i] * (mma::rowHalf(i) ? factors.y : factors.x);
  }

private:
  static constexpr float kCodesPerOctave = 8, kTopCode = 126;
  static constexpr float kLog2Largest = 8.80735492f;
  static constexpr float kMostExponent = 24;

  /// From a tile's weights to the scale of `sums`, which it raises if need be.
  SPARSE_ATTN_DEVICE static float2 factorsFor(float2 offsets,
                                              RowSums<HeadSize> &sums) {
    // The logarithm of the unit of the tile's weights.
    constexpr float kUnit = kTopCode / kCodesPerOctave - kLog2Largest;
    const float units[] = {fmaf(offsets.x, -1 / kCodesPerOctave, kUnit),
                           fmaf(offsets.y, -1 / kCodesPerOctave, kUnit)};
    auto isTooLarge = [&](int half) {
      return units[half] - sums.reference[half] > kMostExponent;
    };
    if (__any_sync(kAllLanes, isTooLarge(0) || isTooLarge(1))) [[unlikely]]
      sums.raise({isTooLarge(0) ? units[0] : sums.reference[0],
                  isTooLarge(1) ? units[1] : sums.reference[1]});
    return {fastExp2(units[0] - sums.reference[0]),
            fastExp2(units[1] - sums.reference[1])};
  }

  /// Integers have a maximum of three, at the cost of a float's of two. As
  /// integers, negative floats are in reverse order, so a row that has no other
  /// takes a second pass.
  SPARSE_ATTN_DEVICE static void findTops(const Logits &logits,
                                          float (&tops)[2]) {
    int most[2];
#pragma unroll
    for (int half = 0; half < 2; ++half)
      most[half] = mma::bestOfRow<int>(logits, half,
                                       [](int a, int b) { return max(a, b); });
    if (__any_sync(kAllLanes, (most[0] | most[1]) < 0)) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        unsigned least = mma::bestOfRow<unsigned>(
            logits, half, [](unsigned a, unsigned b) { return min(a, b); });
        most[half] = most[half] < 0 ? int(least) : most[half];
      }
    }
    tops[0] = __int_as_float(most[0]);
    tops[1] = __int_as_float(most[1]);
  }

  const float step[2];
};

} // namespace sparse_attn::gpu::prefill

#endif // SPARSEATTN_LIB_RUNTIME_CUDA_PREFILL_CODEDSOFTMAX_CUH
