//===- Product.cuh - Pooled queries times pooled keys ----------*- CUDA -*-===//

#ifndef SPARSEATTN_LIB_RUNTIME_CUDA_SCORES_PRODUCT_CUH
#define SPARSEATTN_LIB_RUNTIME_CUDA_SCORES_PRODUCT_CUH

#include "CUDA/Wgmma.cuh"

namespace sparse_attn::gpu::scores {

inline constexpr int kTileRows = ScoresProblem::kTile;
/// The depth of one stage.
inline constexpr int kStageValues = kPanelRowBytes / sizeof(Half);

struct ProductParams {
  CUtensorMap queryMap, keyMap;
  ScoresProblem problem;
  int columnTiles;
};

/// For a tile that is `Panes` squares wide. A second one saves a quarter of the
/// traffic, if there are tiles enough.
template <int Panes, int Stages>
struct ProductStorage {
  static constexpr int kPanes = Panes, kColumns = Panes * kTileRows;
  using Tile = SharedTile<kTileRows, kPanelRowBytes>;

  Tile queries[Stages], keys[Stages][Panes];
  float biases[kColumns];
  Pipeline<Stages> pipe;
};
using PortableStorage = ProductStorage<1, 2>;
using NarrowStorage = ProductStorage<1, 6>;
using WideStorage = ProductStorage<2, 4>;
static_assert(sizeof(PortableStorage) <= kPortableSharedBytes);

/// Two warpgroups compute, and one more warp loads.
inline constexpr int kProductWarps = 2 * wgmma::kWarps;
inline constexpr int kProductThreads = (kProductWarps + 1) * kWarpSize;

/// The first pooled query and key of a tile, and the panes that have a score.
struct Corner {
  int kvHead, query, key, panes;
};

/// Gives each warp that computes its 16 rows.
template <typename Storage>
SPARSE_ATTN_DEVICE void multiplyTile(const ProductParams &params,
                                     Storage &storage, Corner corner,
                                     float (&products)[Storage::kColumns / 2]) {
  // A head takes 2^`headBits` steps.
  int headBits = __ffs(params.problem.batch.headSize() / kStageValues) - 1;
  unsigned steps = kStemStride << headBits;
  auto channelOf = [&](unsigned step) {
    return int(step & ((1 << headBits) - 1)) * kStageValues;
  };
  int warp = warpId();
#if SPARSE_ATTN_HOPPER
  auto &pipe = storage.pipe;
  if (threadIdx.x == 0)
    pipe.init(kProductWarps);
  shareBarriers();
  if (warp == kProductWarps) {
    // The first lane loads the queries, and each of the next a pane.
    int pane = laneId() - 1;
    for (unsigned step = 0; step < steps; ++step) {
      int stage = pipe.stage(step);
      pipe.awaitEmpty(step);
      uint64_t *barrier =
          pipe.expect(step, (1 + corner.panes) * sizeof(storage.queries[0]));
      const int32_t box[] = {
          channelOf(step) * int(sizeof(Half)),
          pane < 0 ? corner.query : corner.key + pane * kTileRows,
          corner.kvHead * kStemStride + int(step >> headBits)};
      if (pane < corner.panes)
        ptx::cp_async_bulk_tensor(
            ptx::space_shared, ptx::space_global,
            pane < 0 ? &storage.queries[stage] : &storage.keys[stage][pane],
            pane < 0 ? &params.queryMap : &params.keyMap, box, barrier);
      pipe.publish(step);
    }
    return;
  }
  auto multiply = [&](auto columns) {
    for (unsigned step = 0; step < steps; ++step) {
      int stage = pipe.stage(step);
      wgmma::Descriptor queries(storage.queries[stage],
                                warp / wgmma::kWarps * wgmma::kRows);
      wgmma::Descriptor keys(storage.keys[stage][0]);
      pipe.awaitFull(step);
      wgmma::fence();
#pragma unroll
      for (int i = 0; i < kStageValues / mma::kDepth; ++i)
        wgmma::multiply<__nv_bfloat16, columns>(products, queries.alongRow(i),
                                                keys.alongRow(i),
                                                /*accumulate=*/true);
      wgmma::commit();
      wgmma::wait<0>(products);
      pipe.release(step);
    }
  };
  if (__shfl_sync(kAllLanes, corner.panes, 0) == Storage::kPanes)
    multiply(std::integral_constant<int, Storage::kColumns>());
  else
    multiply(std::integral_constant<int, kTileRows>());
#else
  int firstRow = warp * mma::kRows;
  auto load = [&](auto &tile, const View<Half, 4> &pooled, int first,
                  int step) {
    int row = first + firstRow + laneId();
    const Half *from =
        pooled.at(corner.kvHead, step >> headBits, row, channelOf(step));
    copyRows<mma::kRows, kPanelRowBytes>(
        tile, firstRow,
        row < pooled.size[2] ? reinterpret_cast<const char *>(from) : nullptr);
  };
  for (unsigned step = 0; step <= steps; ++step) {
    if (step < steps && warp < kProductWarps) {
      load(storage.queries[step % 2], params.problem.pooledQueries,
           corner.query, step);
      load(storage.keys[step % 2][0], params.problem.pooledKeys, corner.key,
           step);
    }
    if constexpr (std::is_same_v<Storage, PortableStorage>)
      if (step > 0 && warp < kProductWarps)
        multiplyRows<__nv_bfloat16, 1>(&products, storage.queries[1 - step % 2],
                                       firstRow, storage.keys[1 - step % 2][0]);
    awaitCopies();
    __syncthreads();
  }
#endif
}

/// One block for each KV head, strip and tile of columns. It writes the scores
/// that are finite. Rows and columns past its request's hold anything, and
/// reach only outputs that are dropped.
template <typename Storage>
__global__ __launch_bounds__(kProductThreads) void productKernel(
    const __grid_constant__ ProductParams params) {
  extern __shared__ __align__(1024) char shared[];
  constexpr int kColumns = Storage::kColumns;
  auto &storage = *reinterpret_cast<Storage *>(shared);
  const ScoresProblem &problem = params.problem;
  // Only the biases come from the kernel ahead.
  startBesidePrevious();
  if (blockIdx.x == gridDim.x - 1)
    awaitInputs();

  int strips = problem.stripCapacity();
  int firstColumn = int(blockIdx.x) % params.columnTiles * kColumns;
  int number = int(blockIdx.x) / params.columnTiles;
  int kvHead = number / strips;
  auto [index, firstEntry, entries] = problem.strip(number % strips);
  if (entries == 0)
    return;
  const Request request = problem.plan.requests[index];
  int columns =
      problem.scoredBlocks(request, firstEntry + entries - 1) - firstColumn;
  if (columns <= 0)
    return;

  float products[kColumns / 2] = {};
  multiplyTile(params, storage,
               {kvHead,
                request.firstRow * problem.batch.groupSize() + firstEntry,
                request.firstKeyBlock + firstColumn,
                std::min(ceilDiv(columns, kTileRows), +Storage::kPanes)},
               products);

  awaitInputs();
  if (int column = firstColumn + int(threadIdx.x); threadIdx.x < kColumns)
    storage.biases[threadIdx.x] =
        column < problem.lengths.keyBlocksOf(request)
            ? *problem.biases.at(kvHead, request.firstKeyBlock + column)
            : 0;
  __syncthreads();
  uint32_t pairs[kColumns / 4];
#pragma unroll
  for (int i = 0; i < kColumns / 2; i += 2) {
    const float *biases =
        storage.biases + mma::laneColumn() + mma::columnOffset(i);
    pairs[i / 2] = packPair<__nv_bfloat16>(products[i] + biases[0],
                                           products[i + 1] + biases[1]);
  }

  int laneColumn = firstColumn + mma::laneColumn();
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    int entry = int(threadIdx.x / kWarpSize) * mma::kRows + mma::laneRow(half);
    if (entry >= entries)
      continue;
    int scored = problem.scoredBlocks(request, firstEntry + entry) - laneColumn;
    Half *row = problem.scoreRow(index, request, kvHead, firstEntry + entry) +
                laneColumn;
    bool pairsAlign = reinterpret_cast<uintptr_t>(row) % sizeof(uint32_t) == 0;
    if (pairsAlign && scored >= kColumns - mma::laneColumn()) {
#pragma unroll
      for (int i = 2 * half; i < kColumns / 2; i += 4)
        *reinterpret_cast<uint32_t *>(row + mma::columnOffset(i)) =
            pairs[i / 2];
      continue;
    }
#pragma unroll
    for (int i = 2 * half; i < kColumns / 2; i += 4)
#pragma unroll
      for (int j = 0; j < 2; ++j)
        if (mma::columnOffset(i + j) < scored)
          row[mma::columnOffset(i + j)] = Half(pairs[i / 2] >> 16 * j);
  }
}

} // namespace sparse_attn::gpu::scores

#endif // SPARSEATTN_LIB_RUNTIME_CUDA_SCORES_PRODUCT_CUH
