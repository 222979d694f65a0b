//===- Prefill.cu - Block-sparse attention on Hopper ----------------------===//
//
// A persistent, warp-specialised kernel. Each block takes one head of 128
// queries at a time, and streams the selected blocks of K and V past it.
//
//===----------------------------------------------------------------------===//

#include "CUDA/Plan.cuh"
#include "CUDA/Prefill/Loaders.cuh"
#include "CUDA/Prefill/Mainloop.cuh"

#include <numeric>

using namespace sparse_attn;
using namespace sparse_attn::gpu;
using namespace sparse_attn::gpu::prefill;

template <typename Element, int HeadSize, bool Biased>
static __global__
__launch_bounds__(kThreads,
                  1) void prefillKernel(const __grid_constant__ Params params) {
  extern __shared__ __align__(1024) char shared[];
  auto &storage = *reinterpret_cast<Storage<HeadSize> *>(shared);
  if (threadIdx.x == 0)
    storage.init();
  awaitInputs();
  if (params.standsAlone)
    planInBlock<kThreads>(params.problem.lengths, params.problem.plan);
  shareBarriers();

  int warp = warpId();
  if (warp < kComputeWarps) {
    asm volatile(
        "setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kComputeRegisters));
    Mainloop<Element, HeadSize, Biased>(params.problem, storage, warp).run();
  } else {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kLoadRegisters));
    if (warp == kComputeWarps)
      scheduleAndLoadKeys(params, storage);
    else if (warp == kComputeWarps + 1)
      loadValues(params, storage);
    else if (warp == kComputeWarps + 2)
      loadQueries(params, storage);
    else
      fillPadding<HeadSize>(params.problem);
  }
}

static int64_t mostTasks(const PrefillProblem &problem) {
  return int64_t(problem.plan.rowCapacity) * problem.batch.heads();
}

template <typename Element, int HeadSize>
static void launchPrefill(Launcher &launcher, const Params &params) {
  const PrefillProblem &problem = params.problem;
  // Padding needs a block even if there is no room for a task.
  Grid grid = {
      std::clamp<int64_t>(mostTasks(problem), 1, launcher.getMultiprocessors()),
      kThreads, sizeof(Storage<HeadSize>)};
  if (problem.alibiSlopes || problem.scale <= 0)
    launcher.launch<prefillKernel<Element, HeadSize, true>>(grid, params);
  else
    launcher.launch<prefillKernel<Element, HeadSize, false>>(grid, params);
}

static bool describeCache(CacheMap &result, const View<const Half, 4> &cache,
                          int boxRows) {
  auto [pages, heads, pageSize, headSize] = cache.size;
  // The stride of a dimension of one means nothing, and can be anything.
  int64_t pageStride = pages > 1 ? cache.stride[0] : 0;
  int64_t headStride = heads > 1 ? cache.stride[1] : 0;
  if (pages == 0 || pageStride < 0 || headStride < 0)
    return false;
  int64_t unit =
      std::max<int64_t>(std::gcd(pageStride, headStride), kVectorHalves);
  result.pageStep = int(pageStride / unit);
  result.headStep = int(headStride / unit);
  int panels = headSize / kPanelColumns;
  return describeToTma(
      result.map, cache.data,
      {{kPanelColumns, 1, kPanelColumns},
       {kPanelRows, cache.stride[2], kPanelRows},
       {panels, kPanelColumns, panels},
       {pageSize / kPanelRows, cache.stride[2] * kPanelRows,
        boxRows / kPanelRows},
       {((pages - 1) * pageStride + (heads - 1) * headStride) / unit + 1, unit,
        1}});
}

/// Returns the rows in a box, or 0 if the caches do not suit TMA.
static int describeCaches(Params &params) {
  const Batch &batch = params.problem.batch;
  // A box lies in one page and one block, and covers whole panels.
  int boxRows = std::gcd(batch.pageSize(), kBlockSize);
  bool suits = boxRows >= kPanelRows &&
               describeCache(params.k, batch.k, boxRows) &&
               describeCache(params.v, batch.v, boxRows);
  return suits ? boxRows : 0;
}

Fault gpu::run(Verdict &verdict, const SparseAttnContext &context,
               const PrefillProblem &problem) {
  Launcher launcher(verdict, context);
  Params params = {};
  params.problem = problem;
  params.boxRows = describeCaches(params);
  params.standsAlone = !context.validate &&
                       mostTasks(problem) <= 2 * launcher.getMultiprocessors();
  if (!params.standsAlone)
    launcher.makePlan(problem.lengths, problem.plan);
  withTypeAndHeadSize(problem.batch.isBF16, problem.batch.headSize(),
                      [&](auto element, auto size) {
                        launchPrefill<decltype(element), size>(launcher,
                                                               params);
                      });
  return launcher.finish(problem.plan);
}
