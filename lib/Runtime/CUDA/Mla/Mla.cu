//===- Mla.cu - The kernels of sparse MLA ---------------------------------===//

#include "CUDA/Mla/Kernels.h"
#include "CUDA/Mla/NarrowMixer.cuh"
#include "CUDA/Mla/NarrowScorer.cuh"

using namespace sparse_attn;
using namespace sparse_attn::gpu;
using namespace sparse_attn::gpu::mla;

static constexpr int kScoreRegisters = 168,
                     kMixRegisters = 256 - kScoreRegisters;

/// With `IsSplit`, scoring and mixing have warps of their own, which hides
/// their latencies. That needs Hopper, which can give each role its registers.
template <typename Storage, bool IsSplit>
static __global__ __launch_bounds__(
    (1 + IsSplit) * Storage::kWarps * kWarpSize,
    2) void narrowKernel(const __grid_constant__ MlaProblem problem) {
  if constexpr (SPARSE_ATTN_HOPPER || !IsSplit) {
    extern __shared__ __align__(1024) char shared[];
    auto &storage = *reinterpret_cast<Storage *>(shared);
    constexpr int kWarps = Storage::kWarps;
    if (threadIdx.x == 0)
      storage.pipe.init(kWarps, kWarps);
    __syncthreads();
    awaitInputs();
    List list(problem, Task::get(problem, int(blockIdx.x)));
    int warp = warpId(), tiles = uniform(ceilDiv(list.left, Storage::kSlots));

    auto run = [&](auto scores, auto mixes) {
      NarrowMixer<Storage> mixer(problem, storage, list, warp % kWarps);
      NarrowScorer<Storage> scorer(problem, storage, warp % kWarps);
      if constexpr (mixes)
        mixer.loadFirstTiles();
      if constexpr (scores)
        scorer.loadQueries();
      for (int step = 0; step < tiles; ++step) {
        if constexpr (scores)
          scorer.weigh(step);
        if constexpr (mixes)
          mixer.mix(step);
      }
      if constexpr (scores)
        scorer.finish();
      syncWarps<(1 + IsSplit) * kWarps>(0);
      if constexpr (mixes)
        mixer.store();
    };
    if constexpr (!IsSplit) {
      run(std::true_type(), std::true_type());
    } else if (warp < kWarps) {
      growRegisters<kScoreRegisters>();
      run(std::true_type(), std::false_type());
    } else {
      shrinkRegisters<kMixRegisters>();
      run(std::false_type(), std::true_type());
    }
  }
}

template <bool IsPacked, bool IsSplit>
static void launchWith(Launcher &launcher, const MlaProblem &problem) {
  using Storage = NarrowStorage<IsPacked, !IsSplit ? 2 : IsPacked ? 4 : 3>;
  static_assert(sizeof(Storage) <=
                (IsSplit ? 113 << 10 : kPortableSharedBytes));
  launcher.launch<narrowKernel<Storage, IsSplit>>(
      {countTasks(problem), (1 + IsSplit) * Storage::kWarps * kWarpSize,
       sizeof(Storage)},
      problem);
}

template <bool IsPacked>
static void launchNarrow(Launcher &launcher, const MlaProblem &problem) {
  launcher.isHopper()
      ? launchWith<IsPacked, /*IsSplit=*/true>(launcher, problem)
      : launchWith<IsPacked, /*IsSplit=*/false>(launcher, problem);
}

Fault gpu::run(Verdict &verdict, const SparseAttnContext &context,
               const MlaProblem &whole) {
  Launcher launcher(verdict, context);
  launcher.clearFault(whole.plan);
  bool isWide = launcher.isHopper() && whole.heads() > kNarrowHeads;
  MlaProblem problem = whole;
  problem.groups =
      Divisor::of(ceilDiv(whole.heads(), isWide ? kWideHeads : kNarrowHeads));
  if (isWide)
    launchWide(launcher, problem);
  else if (problem.isPacked)
    launchNarrow</*IsPacked=*/true>(launcher, problem);
  else
    launchNarrow</*IsPacked=*/false>(launcher, problem);
  if (problem.parts.value > 1)
    run(verdict, context, problem.merge);
  return launcher.finish(problem.plan);
}
