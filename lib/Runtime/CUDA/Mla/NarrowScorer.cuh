//===- NarrowScorer.cuh - From a tile to its weights -----------*- CUDA -*-===//

#ifndef SPARSEATTN_LIB_RUNTIME_CUDA_MLA_NARROWSCORER_CUH
#define SPARSEATTN_LIB_RUNTIME_CUDA_MLA_NARROWSCORER_CUH

#include "CUDA/Mla/Narrow.cuh"

namespace sparse_attn::gpu::mla {

template <typename Storage>
class NarrowScorer {
public:
  SPARSE_ATTN_DEVICE NarrowScorer(const MlaProblem &problem, Storage &storage,
                                  int warp)
      : problem(problem), storage(storage), warp(warp) {}

  SPARSE_ATTN_DEVICE void loadQueries() {
    uint32_t rope[4];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      int head = std::min(task.group * kNarrowHeads + mma::laneRow(half),
                          problem.heads() - 1);
      const auto *pairs =
          reinterpret_cast<const uint32_t *>(problem.q.at(task.token, head));
      // A lane has four neighbours of an e4m3 key, and so needs those of a
      // query.
#pragma unroll
      for (int step = 0; step < kScaleGroups * kGroupSteps; ++step) {
        const uint32_t *own = pairs + step * 8;
        uint2 words = kIsPacked
                          ? reinterpret_cast<const uint2 *>(own)[mma::member()]
                          : uint2{own[mma::member()], own[mma::member() + 4]};
        queries[step][half] = words.x;
        queries[step][half + 2] = words.y;
      }
      pairs += (kLatentChannels + warp * mma::kDepth) / 2 + mma::member();
      rope[half] = pairs[0];
      rope[half + 2] = pairs[4];
    }
    storage.ropeQueries[warp][laneId()] = {rope[0], rope[1], rope[2], rope[3]};
    if constexpr (kIsPacked)
      normalize(queries, queryPowers);
    syncWarps<kWarps>(kScoreBarrier);
  }

  SPARSE_ATTN_DEVICE void weigh(unsigned step) {
    int stage = storage.pipe.stage(step);
    storage.pipe.awaitFull(step);
    Slots slots = describe(stage);
    float logits[4], shrink[] = {1, 1};
    score(stage, slots, logits);
    float best[] = {fmaxf(logits[0], logits[1]), fmaxf(logits[2], logits[3])};
    if (anyInWarps<kWarps>(kScoreBarrier, softmax.isTooHigh(best[0], 0) ||
                                              softmax.isTooHigh(best[1], 1)))
        [[unlikely]] {
      acrossWarps(best, fmaxf);
      softmax.raise(best, shrink);
    }
    if (warp == 0 && mma::member() == 0)
      storage.shrinks[stage][mma::group()] = {shrink[0], shrink[1]};
    softmax.weigh(logits, slots.columns);
#pragma unroll
    for (int g = 0; g < (kIsPacked ? kScaleGroups : 1); ++g) {
      auto weight = [&](int i) {
        if constexpr (kIsPacked)
          return logits[i] * slots.columns[i % 2].power.inverse() *
                 slots.scales[i % 2][g];
        else
          return logits[i];
      };
      storage.weightsOf(stage, g, warp) = {
          packPair<Latent<kIsPacked>>(weight(0), weight(1)),
          packPair<Latent<kIsPacked>>(weight(2), weight(3))};
    }
    storage.pipe.release(step);
  }

  /// Leaves the factors of the results.
  SPARSE_ATTN_DEVICE void finish() {
    float factors[2];
    // Some warps may still be reading what the last tile exchanged.
    syncWarps<kWarps>(kScoreBarrier);
    softmax.finish(problem, task, task.group * kNarrowHeads,
                   /*writesLse=*/warp == 0, factors, [&](float (&weights)[2]) {
                     acrossWarps(weights, cuda::std::plus<>());
                   });
    if (warp == 0 && mma::member() == 0)
      storage.factors[mma::group()] = {factors[0], factors[1]};
  }

private:
  static constexpr bool kIsPacked = Storage::kIsPacked;
  static constexpr int kWarps = Storage::kWarps,
                       kGroupSteps = Storage::kGroupSteps,
                       kGroupVectors = Storage::kGroupVectors;
  static constexpr int kRopeVector =
      (kIsPacked ? kPackedRopeOffset : kLatentChannels * sizeof(Half)) /
      kVectorBytes;

  /// The two that a lane has the logits of.
  struct Slots {
    Column<kIsPacked> columns[2];
    std::array<float, kScaleGroups> scales[2];
  };

  SPARSE_ATTN_DEVICE Slots describe(int stage) const {
    Slots slots;
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      int slot = warp * mma::kColumns + mma::column(i);
      slots.columns[i].bias = storage.biases[stage][slot];
      slots.scales[i] = {1, 1, 1, 1};
      if constexpr (kIsPacked) {
        auto &own = slots.scales[i] =
            std::bit_cast<std::array<float, kScaleGroups>>(
                uint4(*storage.tiles[stage].row(slot).at(kPackedScaleVector)));
        float most = fmaxf(fmaxf(fabsf(own[0]), fabsf(own[1])),
                           fmaxf(fabsf(own[2]), fabsf(own[3])));
        slots.columns[i] =
            Column<true>::get(slots.columns[i].bias, Power::below(most));
      }
    }
    return slots;
  }

  /// Adds the products with four vectors of each of eight slots.
  template <typename Type>
  SPARSE_ATTN_DEVICE static void
  multiply(float *sums, const uint32_t (*rows)[4], const void *vector) {
    uint32_t keys[4];
    mma::load<false>(keys, vector);
#pragma unroll
    for (int i = 0; i < (kIsE4M3<Type> ? 4 : 2); ++i) {
      if constexpr (kIsE4M3<Type>) {
        uint2 wide = widenQuad(keys[i]);
        mma::multiplyAdd<__half>(sums, rows[i], {wide.x, wide.y});
      } else {
        mma::multiplyAdd<Type>(sums, rows[i], {keys[2 * i], keys[2 * i + 1]});
      }
    }
  }

  SPARSE_ATTN_DEVICE void score(int stage, const Slots &slots,
                                float (&logits)[4]) const {
    auto vectors = storage.vectorsOf(stage, warp * mma::kColumns + laneId() % 8,
                                     laneId() / 8);
    float products[kScaleGroups][4] = {}, rope[4] = {};
    // Two chains at a time are all that registers have room for.
#pragma unroll
    for (int first = 0; first < kScaleGroups; first += 2) {
#pragma unroll
      for (int vector = 0; vector < kGroupVectors; vector += 4) {
#pragma unroll
        for (int g = first; g < first + 2; ++g)
          multiply<std::conditional_t<kIsPacked, E4M3, __nv_bfloat16>>(
              products[g],
              queries + g * kGroupSteps + vector * kGroupSteps / kGroupVectors,
              vectors(g * kGroupVectors + vector));
      }
    }
#pragma unroll
    for (int step = 0; step < kRopeChannels / mma::kDepth; step += 2) {
      uint32_t rows[2][4];
#pragma unroll
      for (int i = 0; i < 2; ++i)
        *reinterpret_cast<uint4 *>(rows[i]) =
            storage.ropeQueries[step + i][laneId()];
      multiply<__nv_bfloat16>(rope, rows, vectors(kRopeVector + 2 * step));
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      float latent = products[0][i] * slots.scales[i % 2][0];
#pragma unroll
      for (int g = 1; g < kScaleGroups; ++g)
        latent = fmaf(products[g][i], slots.scales[i % 2][g], latent);
      logits[i] = fmaf(latent, queryPowers[mma::rowHalf(i)].value, rope[i]);
    }
    float scale = problem.scale * kLog2E;
    softmax.finishLogits(logits, {scale, scale}, slots.columns);
  }

  /// Combines two values over the rows that they are of, in all warps.
  template <typename Combine>
  SPARSE_ATTN_DEVICE void acrossWarps(float (&values)[2], Combine combine) {
    float2 own = {mma::acrossRow(values[0], combine),
                  mma::acrossRow(values[1], combine)};
    if (mma::member() == 0)
      storage.exchange[warp][mma::group()] = own;
    syncWarps<kWarps>(kScoreBarrier);
#pragma unroll
    for (int i = 0; i < kWarps; ++i) {
      float2 other = storage.exchange[i][mma::group()];
      values[0] = i ? combine(values[0], other.x) : other.x;
      values[1] = i ? combine(values[1], other.y) : other.y;
    }
  }

  const MlaProblem &problem;
  Storage &storage;
  const Task task = Task::get(problem, int(blockIdx.x));
  const int warp;
  uint32_t queries[kScaleGroups * kGroupSteps][4];
  Power queryPowers[2] = {{1}, {1}};
  Softmax<kIsPacked> softmax;
};

} // namespace sparse_attn::gpu::mla

#endif // SPARSEATTN_LIB_RUNTIME_CUDA_MLA_NARROWSCORER_CUH
