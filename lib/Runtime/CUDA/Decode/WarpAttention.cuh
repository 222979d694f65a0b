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
template <typename Element, int HeadSize, int Bands>
class WarpAttention {
public:
  SPARSE_ATTN_DEVICE WarpAttention(const DecodeProblem &problem,
                                   const DecodeTask &task, int firstRow)
      : scale(problem.scale * kLog2E) {
    int group = problem.groupSize.value, firstHead = task.kvHead * group;
    // Rows past the last repeat it, and are never stored.
    auto rowAt = [&](int row) {
      return problem.groupSize.divide(
          std::min(firstRow + row, task.request.queries * group - 1));
    };
#pragma unroll
    for (int band = 0; band < Bands; ++band) {
      auto [query, head] = rowAt(band * mma::kColumns + mma::group());
      const auto *pairs = reinterpret_cast<const uint32_t *>(problem.batch.q.at(
          task.request.firstQuery + query, firstHead + head));
#pragma unroll
      for (int i = 0; i < 2 * kSteps; ++i)
        queries[band][i / 2][i % 2] = pairs[4 * i + mma::member()];
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        auto [own, ownHead] =
            rowAt(band * mma::kColumns + 2 * mma::member() + i);
        rows[band][i] = {
            task.firstPosition() + own,
            problem.alibiSlopes ? problem.alibiSlopes[firstHead + ownHead] : 0};
      }
    }
  }

  /// `key` is the position of row `laneId() % 16`. ALiBi is measured from
  /// `origin`, near which f32 is precise.
  SPARSE_ATTN_DEVICE void attend(KeyTile<HeadSize> &tile, int key, int origin) {
    const int keys[] = {__shfl_sync(kAllLanes, key, mma::group()),
                        __shfl_sync(kAllLanes, key, mma::group() + 8)};
    // Two sums for each logit halve the chain of products.
    float products[Bands][2][4] = {};
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      uint32_t part[4];
      mma::load<false>(part,
                       tile.at(laneId() % 16, step % 4 * 2 + laneId() / 16) +
                           step / 4 * 8);
#pragma unroll
      for (int band = 0; band < Bands; ++band)
        mma::multiplyAdd<Element>(products[band][step % 2], part,
                                  queries[band][step]);
    }

    uint32_t weights[Bands][2];
    float shrink[Bands][2];
#pragma unroll
    for (int band = 0; band < Bands; ++band) {
      float logits[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const Row &row = rows[band][i % 2];
        logits[i] =
            keys[i / 2] > row.position
                ? -INFINITY
                : fmaf(products[band][0][i] + products[band][1][i], scale,
                       row.slope * (kLog2E * float(keys[i / 2] - origin)));
      }
#pragma unroll
      for (int i = 0; i < 2; ++i)
        shrink[band][i] = rows[band][i].weigh(logits[i], logits[i + 2]);
#pragma unroll
      for (int i = 0; i < 2; ++i)
        weights[band][i] =
            mma::transpose(packPair<Element>(logits[2 * i], logits[2 * i + 1]));
    }

#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      uint32_t part[4];
      mma::load<true>(
          part, tile.at(kDecodeTileKeys + laneId() % 8 + laneId() / 16 * 8,
                        step % 4 * 2 + laneId() / 8 % 2) +
                    step / 4 * 8);
#pragma unroll
      for (int band = 0; band < Bands; ++band) {
        // Tensor cores truncate as they add, so the long sums stay out of them.
        float added[4] = {};
        mma::multiplyAdd<Element>(added, part, weights[band]);
#pragma unroll
        for (int i = 0; i < 4; ++i)
          mixed[band][step][i] =
              fmaf(mixed[band][step][i], shrink[band][i % 2], added[i]);
      }
    }
  }

  SPARSE_ATTN_DEVICE void store(WarpResult<HeadSize> &result,
                                bool isPoisoned) const {
#pragma unroll
    for (int band = 0; band < Bands; ++band) {
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        int row = band * mma::kColumns + 2 * mma::member() + i;
        float sum = acrossKeys(rows[band][i].sum,
                               [](float a, float b) { return a + b; });
        if (mma::group() == 0)
          result.totals[row] = {rows[band][i].top * (1 / kLog2E),
                                isPoisoned ? NAN : sum};
#pragma unroll
        for (int step = 0; step < 2 * kSteps; ++step)
          result.values[row][8 * step + mma::group()] =
              mixed[band][step / 2][step % 2 * 2 + i];
      }
    }
  }

private:
  static constexpr int kSteps = HeadSize / mma::kDepth;
  /// f16 has little range, so there the maximum weighs 2^kLift, which keeps
  /// small weights from vanishing.
  static constexpr float kLift = kIsBF16<Element> ? 0 : 10;

  template <typename Combine>
  SPARSE_ATTN_DEVICE static float acrossKeys(float value, Combine combine) {
#pragma unroll
    for (int lanes = 4; lanes < kWarpSize; lanes *= 2)
      value = combine(value, __shfl_xor_sync(kAllLanes, value, lanes));
    return value;
  }

  struct Row {
    int position;
    float slope;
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

  const float scale;
  uint32_t queries[Bands][kSteps][2];
  Row rows[Bands][2];
  float mixed[Bands][kSteps][4] = {};
};

} // namespace sparse_attn::gpu::decode

#endif // SPARSEATTN_LIB_RUNTIME_CUDA_DECODE_WARPATTENTION_CUH
