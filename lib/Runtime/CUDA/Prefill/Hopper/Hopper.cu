//===- Hopper.cu - Block-sparse attention on Hopper -----------------------===//
//
// A persistent, warp-specialised kernel. Each block takes one task at a time,
// and streams the selected tiles of K and V past it.
//
//===----------------------------------------------------------------------===//

#include "CUDA/Prefill/Hopper/Loaders.cuh"
#include "CUDA/Prefill/Hopper/Mainloop.cuh"
#include "CUDA/Prefill/Hopper/Schedule.cuh"
#include "CUDA/Prefill/Kernels.h"

#include <numeric>

using namespace sparse_attn;
using namespace sparse_attn::gpu;
using namespace sparse_attn::gpu::prefill;

template <typename Storage>
static __global__
__launch_bounds__(kThreads,
                  1) void hopperKernel(const __grid_constant__ Params params) {
  extern __shared__ __align__(1024) char shared[];
  auto &storage = *reinterpret_cast<Storage *>(shared);
  const PrefillProblem &problem = params.problem;
  storage.init();
  if (params.boxRows && threadIdx.x / 2 == kWarpSize)
    asm volatile("prefetch.tensormap [%0];" ::"l"(
        threadIdx.x % 2 ? &params.k.map : &params.v.map));
  shareBarriers();
  awaitInputs();

  int warp = warpId();
  if (warp < kComputeWarps) {
    growRegisters<Storage::kComputeRegisters>();
    compute(problem, storage, warp);
  } else {
    shrinkRegisters<Storage::kLoadRegisters>();
    if (warp == kComputeWarps) {
      schedule(params, storage);
    } else if (warp == kComputeWarps + 1) {
      CacheLoader<Storage, /*IsKeys=*/true>(params, storage).run();
    } else if (warp == kComputeWarps + 2) {
      CacheLoader<Storage, /*IsKeys=*/false>(params, storage).run();
    } else {
      planAndPad(params, storage);
      transposeValues(storage);
    }
  }
}

static bool describeCache(CacheMap &result, const View<const char, 4> &cache,
                          int boxRows) {
  auto [pages, heads, pageSize, headSize] = cache.size;
  // The stride of a dimension of one means nothing, and can be anything.
  int64_t pageStride = pages > 1 ? cache.stride[0] : 0;
  int64_t headStride = heads > 1 ? cache.stride[1] : 0;
  if (pages == 0 || pageStride < 0 || headStride < 0)
    return false;
  int64_t unit =
      std::max<int64_t>(std::gcd(pageStride, headStride), kVectorBytes);
  result.pageStep = int(pageStride / unit);
  result.headStep = int(headStride / unit);
  int rowBytes = int(headSize * cache.stride[3]);
  int span = std::min(rowBytes, kPanelRowBytes), panels = rowBytes / span;
  return describeToTma(
      result.map, cache.data,
      {{span, 1, span},
       {kPanelRows, cache.stride[2], kPanelRows},
       {panels, span, panels},
       {pageSize / kPanelRows, cache.stride[2] * kPanelRows,
        boxRows / kPanelRows},
       {((pages - 1) * pageStride + (heads - 1) * headStride) / unit + 1, unit,
        1}});
}

/// Returns the rows in a box, or 0 if the caches do not suit TMA.
static int describeCaches(Params &params, int tileKeys) {
  const PrefillProblem &problem = params.problem;
  const Batch &batch = problem.batch;
  // A box lies in one page and one tile, and covers whole panels.
  int boxRows = std::gcd(batch.pageSize(), tileKeys);
  bool suits = batch.cacheType == problem.tiles.type && boxRows >= kPanelRows &&
               describeCache(params.k, batch.k, boxRows) &&
               describeCache(params.v, batch.v, boxRows);
  return suits ? boxRows : 0;
}

template <typename Storage>
static void launchWith(Launcher &launcher, Params &params) {
  // One more KiB is static.
  static_assert(sizeof(Storage) <= 226 << 10);
  params.boxRows = describeCaches(params, Storage::kKeys);
  // Padding needs a block even if there is no room for a task.
  launcher.launch<hopperKernel<Storage>>(
      {std::clamp<int64_t>(mostTasks(params.problem), 1,
                           launcher.getMultiprocessors()),
       kThreads, sizeof(Storage)},
      params);
}

void prefill::launchHopper(Launcher &launcher, const PrefillProblem &problem,
                           bool validate) {
  Params params = {};
  params.problem = problem;
  params.standsAlone =
      OwnPlan::suits(problem, validate, 2 * launcher.getMultiprocessors());
  params.isQuick = params.standsAlone && problem.isPlain();
  if (!params.standsAlone && !problem.isPrepared)
    launcher.makePlan(problem.lengths, problem.plan);
  if (problem.tiles.isPresent && !problem.isPrepared)
    launchGather(launcher, problem);
  withTypeAndHeadSize(
      problem.tiles.type, problem.batch.headSize(),
      [&](auto element, auto size) {
        using Element = decltype(element);
        if constexpr (size < 256)
          if (problem.blockSize.value == kBlockSize)
            return launchWith<Storage<Element, size, kBlockSize>>(launcher,
                                                                  params);
        if constexpr (!kIsE4M3<Element>)
          launchWith<Storage<Element, size, kSmallBlockSize>>(launcher, params);
      });
}
