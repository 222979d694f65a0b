//===- Product.cuh - Pooled queries times pooled keys ----------*- CUDA -*-===//

#ifndef SPARSEATTN_LIB_RUNTIME_CUDA_SCORES_PRODUCT_CUH
#define SPARSEATTN_LIB_RUNTIME_CUDA_SCORES_PRODUCT_CUH

#include "CUDA/Wgmma.cuh"

namespace sparse_attn::gpu::scores {

static_assert(ScoresProblem::kTile == kTileRows);

struct ProductParams {
  CUtensorMap queryMap, keyMap;
  ScoresProblem problem;
  int columnTiles;
};

/// Sized so that two blocks share a multiprocessor.
struct ProductStorage {
  static constexpr int kStages = 3;
  SharedTile<kPanelColumns> queries[kStages], keys[kStages];
  Pipeline<kStages> pipe;
};

/// Two warpgroups compute, and one more warp loads.
inline constexpr int kProductWarps = 2 * wgmma::kWarps;
inline constexpr int kProductThreads = (kProductWarps + 1) * kWarpSize;

/// One block for each KV head, strip and tile of columns. It writes the scores
/// that are finite. Rows and columns past its request's hold anything, and
/// reach only outputs that are dropped.
static __global__ __launch_bounds__(kProductThreads, 2) void productKernel(
    const __grid_constant__ ProductParams params) {
  extern __shared__ __align__(1024) char shared[];
  auto &storage = *reinterpret_cast<ProductStorage *>(shared);
  auto &pipe = storage.pipe;
  const ScoresProblem &problem = params.problem;
  if (threadIdx.x == 0)
    pipe.init(kProductWarps);
  shareBarriers();
  awaitInputs();

  int strips = problem.stripCapacity();
  int firstColumn = int(blockIdx.x) % params.columnTiles * kTileRows;
  int number = int(blockIdx.x) / params.columnTiles;
  int kvHead = number / strips;
  auto [index, firstEntry, entries] = problem.strip(number % strips);
  if (entries == 0)
    return;
  const Request request = problem.plan.requests[index];
  if (firstColumn >= problem.scoredBlocks(request, firstEntry + entries - 1))
    return;

  unsigned steps = problem.depth() / kPanelColumns;
  int warp = warpId();
  if (warp == kProductWarps) {
    bool isKeys = laneId() == 1;
    int row = isKeys
                  ? request.firstKeyBlock + firstColumn
                  : request.firstRow * problem.batch.groupSize() + firstEntry;
    for (unsigned step = 0; step < steps; ++step) {
      pipe.awaitEmpty(step);
      uint64_t *barrier = pipe.publishAfter(step, 2 * sizeof(storage.keys[0]));
      const int32_t box[] = {int(step) * kPanelColumns, row, kvHead};
      if (laneId() < 2)
        ptx::cp_async_bulk_tensor(
            ptx::space_cluster, ptx::space_global,
            &(isKeys ? storage.keys : storage.queries)[pipe.stage(step)],
            isKeys ? &params.keyMap : &params.queryMap, box, barrier);
    }
    return;
  }

  float products[kTileRows / 2] = {};
  for (unsigned step = 0; step < steps; ++step) {
    int stage = pipe.stage(step);
    wgmma::Descriptor queries(storage.queries[stage],
                              warp / wgmma::kWarps * wgmma::kRows);
    wgmma::Descriptor keys(storage.keys[stage]);
    pipe.awaitFull(step);
    wgmma::fence();
#pragma unroll
    for (int i = 0; i < kPanelColumns / wgmma::kDepth; ++i)
      wgmma::multiplyShared(products, queries.alongRow(i), keys.alongRow(i));
    wgmma::commit();
    wgmma::wait<0>(products);
    pipe.release(step);
  }

  int laneColumn = firstColumn + wgmma::laneColumn();
  const float *biases =
      problem.biases.at(kvHead, request.firstKeyBlock + laneColumn);
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    int entry = warp * wgmma::kWarpRows + wgmma::accumulatorRow(half);
    if (entry >= entries)
      continue;
    int scored = problem.scoredBlocks(request, firstEntry + entry) - laneColumn;
    Half *row = problem.scoreRow(index, request, kvHead, firstEntry + entry) +
                laneColumn;
    bool pairsAlign = reinterpret_cast<uintptr_t>(row) % sizeof(uint32_t) == 0;
#pragma unroll
    for (int i = 2 * half; i < kTileRows / 2; i += 4) {
      int column = wgmma::columnOffset(i);
      if (column >= scored)
        continue;
      bool hasSecond = column + 1 < scored;
      uint32_t pair = packPair<__nv_bfloat16>(
          products[i] + __ldg(biases + column),
          products[i + 1] + __ldg(biases + column + hasSecond));
      if (hasSecond && pairsAlign) {
        *reinterpret_cast<uint32_t *>(row + column) = pair;
        continue;
      }
      row[column] = Half(pair);
      if (hasSecond)
        row[column + 1] = Half(pair >> 16);
    }
  }
}

} // namespace sparse_attn::gpu::scores

#endif // SPARSEATTN_LIB_RUNTIME_CUDA_SCORES_PRODUCT_CUH
