//===- WarpAttention.cuh - A few rows against tiles of keys ----*- CUDA -*-===//
//
// The products are transposed: keys and channels take the tensor cores' side of
// 16, and the few rows of queries that of 8.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSEATTN_LIB_RUNTIME_CUDA_DECODE_WARPATTENTION_CUH
#define SPARSEATTN_LIB_RUNTIME_CUDA_DECODE_WARPATTENTION_CUH

#include "CUDA/Decode/Storage.cuh"

namespace sparse_attn::gpu::decode {

/// Holds `Bands` bands of 8 rows. A lane's logits and sums are those of two
/// rows in each. The softmax is in base 2.
///
/// An e4m3 cache is widened to f16. Its channels then come in another order,
/// which the queries and the results follow.
template <typename Storage, int Bands>
class WarpAttention {
  static constexpr bool kWidens = kIsE4M3<typename Storage::Element>;
  using Element =
      std::conditional_t<kWidens, __half, typename Storage::Element>;
  using Tile = typename Storage::Tile;

public:
  SPARSE_ATTN_DEVICE WarpAttention(const DecodeProblem &problem,
                                   const DecodeTask &task, int firstRow)
      : problem(problem),
        valueScale(kWidens ? problem.batch.vScale.ofHead(task.kvHead) : 1) {
    const Request &request = task.request;
    int group = problem.groupSize.value, firstHead = task.kvHead * group;
    // Rows past the last repeat it, and are never stored.
    auto rowAt = [&](int row) {
      return problem.groupSize.divide(
          std::min(firstRow + row, request.queries * group - 1));
    };
#pragma unroll
    for (int band = 0; band < Bands; ++band) {
      auto [query, head] = rowAt(band * mma::kColumns + mma::group());
      float scale = loadQuery(queries[band], request.firstQuery + query,
                              firstHead + head, task.kvHead);
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        int column = mma::laneColumn() + i;
        auto [own, ownHead] = rowAt(band * mma::kColumns + column);
        rows[band][i] = {
            request.position + own,
            problem.lastVisible(request.position + own, request.keys),
            kWidens ? __shfl_sync(kAllLanes, scale, 4 * column) : scale,
            problem.slopeOf(firstHead + ownHead)};
      }
    }
  }

  /// `key` is the position of row `laneId() % 16`. `keyScales` may be null.
  SPARSE_ATTN_DEVICE void attend(Tile &tile, int key, int nearest,
                                 const float *keyScales) {
    const int keys[] = {__shfl_sync(kAllLanes, key, mma::group()),
                        __shfl_sync(kAllLanes, key, mma::group() + 8)};
    // Two sums for each logit halve the chain of products.
    float products[Bands][2][4] = {};
    forEachStep</*IsValues=*/false>(
        tile, [&](int step, const uint32_t (&part)[4]) {
#pragma unroll
          for (int band = 0; band < Bands; ++band)
            mma::multiplyAdd<Element>(products[band][step % 2], part,
                                      queries[band][step]);
        });

    uint32_t weights[Bands][2];
    float shrink[Bands][2];
#pragma unroll
    for (int band = 0; band < Bands; ++band) {
      float logits[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        logits[i] = (products[band][0][i] + products[band][1][i]) *
                    rows[band][i % 2].scale;
        if (keyScales)
          logits[i] *= keyScales[mma::laneRow(i / 2)];
      }
      if (problem.softcap > 0) [[unlikely]] {
#pragma unroll
        for (float &logit : logits)
          logit = problem.softcap * tanhf(__fdividef(logit, problem.softcap));
      }
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const Row &row = rows[band][i % 2];
        auto distance = int(__sad(keys[i / 2], row.position, -nearest));
        logits[i] = keys[i / 2] > row.last
                        ? -INFINITY
                        : fmaf(-row.slope, float(distance), logits[i]) * kLog2E;
      }
#pragma unroll
      for (int i = 0; i < 2; ++i)
        shrink[band][i] = rows[band][i].weigh(logits[i], logits[i + 2]);
#pragma unroll
      for (int i = 0; i < 2; ++i)
        weights[band][i] =
            mma::transpose(packPair<Element>(logits[2 * i], logits[2 * i + 1]));
    }

    forEachStep</*IsValues=*/true>(
        tile, [&](int step, const uint32_t (&part)[4]) {
#pragma unroll
          for (int band = 0; band < Bands; ++band) {
            // Tensor cores truncate as they add, so the long sums stay out of
            // them.
            float added[4] = {};
            mma::multiplyAdd<Element>(added, part, weights[band]);
#pragma unroll
            for (int i = 0; i < 4; ++i)
              mixed[band][step][i] =
                  fmaf(mixed[band][step][i], shrink[band][i % 2], added[i]);
          }
        });
  }

  SPARSE_ATTN_DEVICE void store(WarpResult<Storage::kHeadSize> &result,
                                bool isPoisoned) const {
#pragma unroll
    for (int band = 0; band < Bands; ++band) {
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        int row = band * mma::kColumns + mma::laneColumn() + i;
        float sum = acrossKeys(rows[band][i].sum, cuda::std::plus<>());
        if (mma::group() == 0)
          result.totals[row] = {rows[band][i].top * (1 / kLog2E),
                                isPoisoned ? NAN : sum};
#pragma unroll
        for (int step = 0; step < kSteps; ++step)
#pragma unroll
          for (int half = 0; half < 2; ++half)
            result.values[row]
                         [mma::kRows * step + (kWidens ? 2 * mma::group() + half
                                                       : mma::laneRow(half))] =
                mixed[band][step][2 * half + i] * valueScale;
      }
    }
  }

private:
  static constexpr int kSteps = Storage::kHeadSize / mma::kDepth;
  /// f16 has little range, so there the maximum weighs 2^kLift, which keeps
  /// small weights from vanishing.
  static constexpr float kLift = kIsBF16<Element> ? 0 : 10;

  /// Returns the factor from the query's products to its logits.
  SPARSE_ATTN_DEVICE float loadQuery(uint32_t (&to)[kSteps][2], int token,
                                     int head, int kvHead) const
    requires(!kWidens)
  {
    const auto *pairs =
        reinterpret_cast<const uint32_t *>(problem.batch.q.at(token, head));
#pragma unroll
    for (int i = 0; i < 2 * kSteps; ++i)
      to[i / 2][i % 2] = pairs[4 * i + mma::member()];
    return problem.scale;
  }

  SPARSE_ATTN_DEVICE float loadQuery(uint32_t (&to)[kSteps][2], int token,
                                     int head, int kvHead) const
    requires(kWidens)
  {
    const char *row = problem.batch.q.at(token, head);
    float scale = problem.scaleOf(token, head, kvHead), values[kSteps][4],
          top = 0;
    withType(problem.batch.queryType, [&]<typename Query>(Query) {
#pragma unroll
      for (int step = 0; step < kSteps; ++step)
        loadValues<Query, 4>(
            row + 4 * (4 * step + mma::member()) * sizeof(Query), values[step]);
    });
#pragma unroll
    for (int i = 0; i < 4 * kSteps; ++i)
      top = fmaxf(top, fabsf(values[i / 4][i % 4]));
    // A power of two brings the row to the top of f16's range, where bf16 fits.
    constexpr int kExponentBits = 0x7f800000;
    float unit =
        0x1p-14f *
        fmaxf(__int_as_float(__float_as_int(mma::acrossRow(top, fmaxf)) &
                             kExponentBits),
              0x1p-100f);
    float inverse =
        __int_as_float(__float_as_int(0x1p127f) - __float_as_int(unit));
#pragma unroll
    for (int i = 0; i < 2 * kSteps; ++i)
      to[i / 2][i % 2] =
          packPair<Element>(values[i / 2][i % 2 * 2] * inverse,
                            values[i / 2][i % 2 * 2 + 1] * inverse);
    return scale * unit;
  }

  /// Gives `body` each left operand: 16 keys by 16 channels, or for the values
  /// its transpose.
  template <bool IsValues, typename Body>
  SPARSE_ATTN_DEVICE static void forEachStep(Tile &tile, Body body) {
#pragma unroll
    for (int i = 0; i < Tile::kRowVectors / 2; ++i) {
      uint32_t part[4];
      mma::load<IsValues>(
          part, IsValues && !kWidens
                    ? tile.rightOperand(kDecodeTileKeys, i)
                    : tile.leftOperand(IsValues * kDecodeTileKeys, i));
      if constexpr (!kWidens) {
        body(i, part);
      } else {
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          // A word of values has two channels of two keys.
          uint32_t first =
              __byte_perm(part[2 * half], 0, IsValues ? 0x3120 : 0x3210);
          uint32_t second =
              __byte_perm(part[2 * half + 1], 0, IsValues ? 0x3120 : 0x3210);
          const uint32_t pairs[] = {widenPair<Element>(first),
                                    widenPair<Element>(second),
                                    widenPair<Element>(first >> 16),
                                    widenPair<Element>(second >> 16)};
          body(2 * i + half,
               {pairs[0], pairs[1 + IsValues], pairs[2 - IsValues], pairs[3]});
        }
      }
    }
  }

  template <typename Combine>
  SPARSE_ATTN_DEVICE static float acrossKeys(float value, Combine combine) {
#pragma unroll
    for (int lanes = 4; lanes < kWarpSize; lanes *= 2)
      value = combine(value, __shfl_xor_sync(kAllLanes, value, lanes));
    return value;
  }

  struct Row {
    /// Its own, and that of the last key that it sees.
    int position, last;
    float scale, slope;
    /// `sum` is this lane's part.
    float top = -FLT_MAX, sum = 0;

    /// Turns two logits into weights. Returns the factor for earlier sums.
    SPARSE_ATTN_DEVICE float weigh(float &low, float &high) {
      float raised = fmaxf(top, acrossKeys(fmaxf(low, high), fmaxf) - kLift);
      float shrink = fastExp2(top - raised);
      top = raised;
      low = fastExp2(low - top);
      high = fastExp2(high - top);
      sum = fmaf(sum, shrink, low + high);
      return shrink;
    }
  };

  const DecodeProblem &problem;
  const float valueScale;
  uint32_t queries[Bands][kSteps][2];
  Row rows[Bands][2];
  float mixed[Bands][kSteps][4] = {};
};

} // namespace sparse_attn::gpu::decode

#endif // SPARSEATTN_LIB_RUNTIME_CUDA_DECODE_WARPATTENTION_CUH
