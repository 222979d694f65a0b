//===- Softmax.cuh - The weights of 16 heads -------------------*- CUDA -*-===//
//
// Products with a packed pool are in f16, which is as precise as the bounds
// need but has little range. So queries and slots are each divided by a power
// of two. A slot's goes back into its weight, and so into the softmax's
// reference.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSEATTN_LIB_RUNTIME_CUDA_MLA_SOFTMAX_CUH
#define SPARSEATTN_LIB_RUNTIME_CUDA_MLA_SOFTMAX_CUH

#include "CUDA/Mla/Lists.cuh"
#include "CUDA/Mma.cuh"

namespace sparse_attn::gpu::mla {

template <bool IsPacked>
using Latent = std::conditional_t<IsPacked, __half, __nv_bfloat16>;

/// The power of two at or below a magnitude, within limits that leave f32 room.
struct Power {
  float value;

  SPARSE_ATTN_DEVICE static Power below(float magnitude) {
    float within = fminf(fmaxf(magnitude, 0x1p-40f), 0x1p80f);
    return {__uint_as_float(__float_as_uint(within) & 0x7f800000)};
  }
  SPARSE_ATTN_DEVICE float exponent() const {
    return float((__float_as_int(value) >> 23) - 127);
  }
  SPARSE_ATTN_DEVICE float inverse() const {
    return __uint_as_float(0x7f000000 - __float_as_uint(value));
  }
};

/// Turns queries from bf16 into f16, and gives what each of the lane's rows was
/// divided by.
template <int Steps>
SPARSE_ATTN_DEVICE void normalize(uint32_t (&queries)[Steps][4],
                                  Power (&powers)[2]) {
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    uint32_t most = 0;
#pragma unroll
    for (int i = half; i < 4 * Steps; i += 2)
      most = pairMax<__nv_bfloat16>(most, queries[i / 4][i % 4] & 0x7fff7fff);
    float2 pair = unpackPair<__nv_bfloat16>(most);
    // The greatest lands near the top of the range.
    powers[half] = {
        Power::below(mma::acrossRow(fmaxf(pair.x, pair.y), fmaxf)).value *
        0x1p-12f};
    float factor = powers[half].inverse();
#pragma unroll
    for (int i = half; i < 4 * Steps; i += 2) {
      pair = unpackPair<__nv_bfloat16>(queries[i / 4][i % 4]);
      queries[i / 4][i % 4] =
          packPair<__half>(pair.x * factor, pair.y * factor);
    }
  }
}

/// What a slot adds to its logits in base 2.
template <bool IsPacked>
struct Column {
  float bias;
};
/// With what its values were divided by.
template <>
struct alignas(8) Column<true> {
  float bias;
  Power power;

  SPARSE_ATTN_DEVICE static Column get(float bias, Power power) {
    return {bias + power.exponent(), power};
  }
};

/// For a lane's two rows. Weights are relative to a reference that trails the
/// greatest logit, so that the sums seldom have to shrink.
template <bool IsPacked>
class Softmax {
public:
  /// `columns[mma::columnOffset(i)]` is the column of value `i`.
  template <int N>
  SPARSE_ATTN_DEVICE static void finishLogits(float (&products)[N],
                                              const float (&scales)[2],
                                              const Column<IsPacked> *columns) {
#pragma unroll
    for (int i = 0; i < N; ++i)
      products[i] = fmaf(products[i], scales[mma::rowHalf(i)],
                         columns[mma::columnOffset(i)].bias);
  }

  SPARSE_ATTN_DEVICE bool isTooHigh(float logit, int half) const {
    return logit > reference[half] + (kLift + kSlack);
  }

  /// Makes room for each row's `best` logit. Sums so far must `shrink`.
  SPARSE_ATTN_DEVICE void raise(const float (&best)[2], float (&shrink)[2]) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float raised =
          isTooHigh(best[half], half) ? best[half] - kLift : reference[half];
      shrink[half] = fastExp2(reference[half] - raised);
      reference[half] = raised;
      weight[half] *= shrink[half];
    }
  }

  /// Turns logits into weights.
  template <int N>
  SPARSE_ATTN_DEVICE void weigh(float (&values)[N],
                                const Column<IsPacked> *columns) {
#pragma unroll
    for (int i = 0; i < N; ++i) {
      int half = mma::rowHalf(i);
      values[i] = fastExp2(values[i] - reference[half]);
      if constexpr (IsPacked)
        weight[half] +=
            values[i] * columns[mma::columnOffset(i)].power.inverse();
      else
        weight[half] += values[i];
    }
  }

  /// Gives the factors of the sums, and writes the LSE from `firstHead` on.
  /// `addUp(values)` makes two of a lane's values those of their whole rows.
  template <typename AddUp>
  SPARSE_ATTN_DEVICE void finish(const MlaProblem &problem, const Task &task,
                                 int firstHead, bool writesLse,
                                 float (&factors)[2], AddUp addUp) {
    addUp(weight);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      Mixture<1> row = {reference[half] * (1 / kLog2E), weight[half], {1}};
      factors[half] = row.output(0);
      int head = firstHead + mma::laneRow(half);
      if (writesLse && problem.lse.data && mma::member() == 0 &&
          head < problem.heads())
        *problem.lse.at(task.part, task.token, head) = row.lse();
    }
  }

private:
  /// The greatest weight stays within 2^kLift and 2^(kLift + kSlack).
  static constexpr float kLift = IsPacked ? 6 : 0, kSlack = 8;

  float reference[2] = {-FLT_MAX, -FLT_MAX}, weight[2] = {};
};

} // namespace sparse_attn::gpu::mla

#endif // SPARSEATTN_LIB_RUNTIME_CUDA_MLA_SOFTMAX_CUH
