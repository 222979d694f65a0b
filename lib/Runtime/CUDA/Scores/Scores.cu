//===- Scores.cu - Stem block scores on Hopper ----------------------------===//

#include "CUDA/Scores/Pool.cuh"
#include "CUDA/Scores/Product.cuh"

using namespace sparse_attn;
using namespace sparse_attn::gpu;
using namespace sparse_attn::gpu::scores;

static constexpr int kFillWarps = 8;

/// Writes the scores that the product does not, one row to a warp.
static __global__ __launch_bounds__(kFillWarps *kWarpSize) void fillKernel(
    const __grid_constant__ ScoresProblem problem) {
  awaitInputs();
  const RowTable &table = problem.scores;
  int number = int(blockIdx.x) * kFillWarps + warpId();
  if (number >= TableRow::count(table, problem.lengths.requests))
    return;
  TableRow row = problem.tableRow(number);
  bool poisoned = row.request.bad || problem.plan.header->spoiled;
  int first = 0;
  if (!poisoned && row.row >= 0)
    first = problem.lengths.geometry(row.request, row.row).visibleBlocks();
  fillRow(row.in<Half>(table), first, table.columns,
          poisoned ? kPoisonedScore : kBF16MinusInfinity, laneId(), kWarpSize);
}

template <typename Element, int HeadSize>
static void launchPool(Launcher &launcher, const ScoresProblem &problem) {
  // Capacity can be far above the true lengths, so blocks loop.
  constexpr int kBlocksPerMultiprocessor = 64;
  const Plan &plan = problem.plan;
  int64_t items = int64_t(plan.rowCapacity) * problem.batch.heads() +
                  int64_t(plan.keyBlockCapacity) * problem.batch.kvHeads();
  launcher.launch<poolKernel<Element, HeadSize>>(
      {std::min<int64_t>(items, int64_t(launcher.getMultiprocessors()) *
                                    kBlocksPerMultiprocessor),
       Pooler<Element, HeadSize>::kThreads},
      problem);
}

template <typename Element>
static void launchPool(Launcher &launcher, const ScoresProblem &problem) {
  if (problem.batch.headSize() == 64)
    launchPool<Element, 64>(launcher, problem);
  else
    launchPool<Element, 128>(launcher, problem);
}

static void launchProduct(Verdict &verdict, Launcher &launcher,
                          const ScoresProblem &problem) {
  if (problem.plan.rowCapacity == 0 || problem.plan.keyBlockCapacity == 0)
    return;
  ProductParams params = {};
  params.problem = problem;
  params.columnTiles = problem.columnTiles();
  auto describe = [](CUtensorMap &map, const View<Half, 3> &pooled) {
    return describeToTma(map, pooled.data,
                         {{pooled.size[2], 1, kPanelColumns},
                          {pooled.size[1], pooled.stride[1], kTileRows},
                          {pooled.size[0], pooled.stride[0], 1}});
  };
  if (!describe(params.queryMap, problem.pooledQueries) ||
      !describe(params.keyMap, problem.pooledKeys))
    verdict.fail(SparseAttnDeviceError,
                 "the CUDA driver refused a tensor map of the workspace");
  launcher.launch<productKernel>(
      {int64_t(problem.batch.kvHeads()) * problem.stripCapacity() *
           params.columnTiles,
       kProductThreads, sizeof(ProductStorage)},
      params);
}

Fault gpu::run(Verdict &verdict, const SparseAttnContext &context,
               const ScoresProblem &problem) {
  Launcher launcher(verdict, context);
  int requests = problem.lengths.requests;
  launcher.makePlan(problem.lengths, problem.plan);
  if (problem.batch.isBF16)
    launchPool<__nv_bfloat16>(launcher, problem);
  else
    launchPool<__half>(launcher, problem);
  launcher.launch<biasKernel>(
      {int64_t(requests) * problem.batch.kvHeads(), kBiasThreads}, problem);
  launchProduct(verdict, launcher, problem);
  launcher.launch<fillKernel>(
      {ceilDiv(TableRow::count(problem.scores, requests), kFillWarps),
       kFillWarps * kWarpSize},
      problem);
  return launcher.finish(problem.plan);
}
