//===- Mla.cu - The kernels of sparse MLA ---------------------------------===//

#ifndef SLOTS
#define SLOTS 64
#endif
#include "CUDA/Mla/Kernels.h"
#include "CUDA/Mla/Narrow.cuh"

using namespace sparse_attn;
using namespace sparse_attn::gpu;
using namespace sparse_attn::gpu::mla;

template <typename Attention>
static __global__ __launch_bounds__(Attention::kThreads) void narrowKernel(
    const __grid_constant__ MlaProblem problem) {
  extern __shared__ __align__(1024) char shared[];
  auto &storage = *reinterpret_cast<typename Attention::Storage *>(shared);
  awaitInputs();
  Attention(problem, storage).run();
}

template <typename Attention>
static void launchNarrow(Launcher &launcher, const MlaProblem &problem) {
  static_assert(sizeof(typename Attention::Storage) <= kPortableSharedBytes);
  launcher.launch<narrowKernel<Attention>>(
      {countTasks(problem), Attention::kThreads, sizeof(typename Attention::Storage)}, problem);
}

Fault gpu::run(Verdict &verdict, const SparseAttnContext &context,
               const MlaProblem &whole) {
  Launcher launcher(verdict, context);
  launcher.clearFault(whole.plan);
  bool isWide = launcher.isHopper() && whole.heads() > kNarrowHeads;
  MlaProblem problem = whole;
  problem.groups = Divisor::of(ceilDiv(whole.heads(), isWide ? kWideHeads : kNarrowHeads));
  if (isWide)
    launchWide(launcher, problem);
  else if (problem.isPacked)
    launchNarrow<NarrowAttention<true>>(launcher, problem);
  else
    launchNarrow<NarrowAttention<false>>(launcher, problem);
  if (problem.parts.value > 1)
    run(verdict, context, problem.merge);
  return launcher.finish(problem.plan);
}
