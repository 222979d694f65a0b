//===- Scoring.cuh - The indexer's products --------------------*- CUDA -*-===//
//
// Keys are the rows of each product, so that a lane adds up the heads of a
// token nearly alone.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSEATTN_LIB_RUNTIME_CUDA_INDEXER_SCORING_CUH
#define SPARSEATTN_LIB_RUNTIME_CUDA_INDEXER_SCORING_CUH

#include "CUDA/Indexer/Storage.cuh"

namespace sparse_attn::gpu::indexer {

using Products = float[kGroupHeads / 2];

/// Multiplies a tile by the heads from `firstHead` on. `warp` is within its
/// group.
template <typename Keys, typename Queries>
SPARSE_ATTN_DEVICE void multiply(Products &products, Keys &keys,
                                 Queries &queries, int firstHead,
                                 [[maybe_unused]] int warp) {
  constexpr int kSteps = kIndexerHeadSize / wgmma::kDepthBytes;
#if SPARSE_ATTN_HOPPER
  wgmma::Descriptor rows(keys);
  wgmma::Descriptor columns(queries, firstHead);
  wgmma::fence();
#pragma unroll
  for (int step = 0; step < kSteps; ++step)
    wgmma::multiply<E4M3, kGroupHeads>(products, rows.alongRow(step),
                                       columns.alongRow(step),
                                       /*accumulate=*/step > 0);
  wgmma::commit();
  wgmma::wait<0>(products);
#else
  for (float &product : products)
    product = 0;
#pragma unroll 1
  for (int step = 0; step < kSteps; ++step) {
    uint32_t rows[4];
    mma::load<false>(rows, keys.leftOperand(warp * mma::kRows, step));
#pragma unroll
    for (int first = 0; first < kGroupHeads; first += 16) {
      uint32_t columns[4];
      mma::load<false>(columns, queries.rightOperand(firstHead + first, step));
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        // Both sides have their channels in the same new order.
        uint2 upper = widenQuad(rows[i % 2 * 2]),
              lower = widenQuad(rows[i % 2 * 2 + 1]);
        uint2 head = widenQuad(columns[i]);
        mma::multiplyAdd<__half>(products + first / 2 + i / 2 * 4,
                                 {upper.x, lower.x, upper.y, lower.y},
                                 {head.x, head.y});
      }
    }
  }
#endif
}

/// For each two tokens, gives the sum over the heads of token `member / 2` for
/// the lane's row `member % 2`.
template <int Heads>
SPARSE_ATTN_DEVICE void addHeads(const Products &products,
                                 const float (&weights)[kGroupHeads / 4],
                                 float (&totals)[kGroupHeads / Heads / 2]) {
  float sums[kGroupHeads / Heads][2] = {};
#pragma unroll
  for (int i = 0; i < kGroupHeads / 2; ++i) {
    float positive;
    asm("max.NaN.f32 %0, %1, 0f00000000;" : "=f"(positive) : "f"(products[i]));
    float &sum = sums[i / (Heads / 2)][mma::rowHalf(i)];
    sum = fmaf(positive, weights[i / 4 * 2 + i % 2], sum);
  }
  // A lane keeps one of two sums, and its partner the other.
  auto trade = [](float first, float second, int distance) {
    bool keepsSecond = laneId() & distance;
    return (keepsSecond ? second : first) +
           __shfl_xor_sync(kAllLanes, keepsSecond ? first : second, distance);
  };
#pragma unroll
  for (int i = 0; i < kGroupHeads / Heads; i += 2)
    totals[i / 2] = trade(trade(sums[i][0], sums[i][1], 1),
                          trade(sums[i + 1][0], sums[i + 1][1], 1), 2);
}

template <typename Storage>
SPARSE_ATTN_DEVICE void score(const IndexerProblem &problem, Storage &storage,
                              int warp) {
  constexpr int kTokens = kGroupHeads / Storage::kHeads;
  int group = warp / wgmma::kWarps;
  int row = warp % wgmma::kWarps * mma::kRows + mma::laneRow(mma::member() % 2);
  unsigned step = 0;
  storage.forEachTask([&](const Task &task, unsigned taskStep) {
    int tokens = uniform(task.run.tokens), end = uniform(task.end);
    bool sharesKeys = tokens <= kTokens;
    int firstToken = sharesKeys ? 0 : group * kTokens,
        firstHead = firstToken * Storage::kHeads;
    int taskStage = storage.taskPipe.stage(taskStep),
        token = firstToken + mma::member() / 2;
    float *scores = problem.scores.at(task.token + token, row);
    int seen = task.run.keys - (tokens - 1 - token) - row;
    storage.queryPipe.awaitFull(taskStep);
    float weights[kGroupHeads / 4];
#pragma unroll
    for (int i = 0; i < kGroupHeads / 4; ++i)
      weights[i] =
          storage
              .weights[taskStage][firstHead + mma::column(i / 2 * 4 + i % 2)];

    for (int first = uniform(task.begin); first < end; ++step) {
      int stage = storage.keyPipe.stage(step);
      storage.keyPipe.awaitFull(step);
      fenceAsync();
#pragma unroll
      for (int tile = 0; tile < Storage::kStageTiles;
           ++tile, first += kTileKeys) {
        int turn = Storage::kStageTiles == kGroups
                       ? tile
                       : first / kTileKeys % kGroups;
        if (sharesKeys ? turn != group : firstToken >= tokens)
          continue;
        Products products;
        float scale = storage.scales[stage][tile][row], totals[kTokens / 2];
        multiply(products, storage.k[stage][tile], storage.q[taskStage],
                 firstHead, warp % wgmma::kWarps);
        addHeads<Storage::kHeads>(products, weights, totals);
#pragma unroll
        for (int i = 0; i < kTokens; i += 2)
          if (token + i < tokens && first < seen + i)
            scores[i * problem.scores.stride[0] + first] =
                totals[i / 2] * scale;
      }
      storage.keyPipe.release(step);
    }
  });
}

} // namespace sparse_attn::gpu::indexer

#endif // SPARSEATTN_LIB_RUNTIME_CUDA_INDEXER_SCORING_CUH
