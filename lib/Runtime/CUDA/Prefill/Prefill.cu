//===- Prefill.cu - The variants of prefill -------------------------------===//

#include "CUDA/Prefill/Gather.cuh"
#include "CUDA/Prefill/Kernels.h"

using namespace sparse_attn;
using namespace sparse_attn::gpu;
using namespace sparse_attn::gpu::prefill;

static constexpr int kGatherThreads = kBlockSize;

template <int HeadSize>
static __global__ __launch_bounds__(kGatherThreads) void gatherKernel(
    const __grid_constant__ PrefillProblem problem) {
  extern __shared__ __align__(1024) char shared[];
  awaitInputs();
  unsigned kvHeads = problem.batch.kvHeads();
  for (unsigned item = blockIdx.x;
       item < problem.plan.header->keyBlocks * kvHeads; item += gridDim.x)
    gatherBlock<HeadSize>(problem, int(item / kvHeads), int(item % kvHeads),
                          shared);
}

void prefill::launchGather(Launcher &launcher, const PrefillProblem &problem) {
  withHeadSize(problem.batch.headSize(), [&](auto size) {
    launcher.launch<gatherKernel<size>>(
        {launcher.blocksToLoopOver(int64_t(problem.plan.keyBlockCapacity) *
                                   problem.batch.kvHeads()),
         kGatherThreads, kGatherBytes<size>},
        problem);
  });
}

Fault gpu::run(Verdict &verdict, const SparseAttnContext &context,
               const PrefillProblem &problem) {
  Launcher launcher(verdict, context);
  if (launcher.isHopper() && problem.variant != SparseAttnPrefillPortable)
    launchHopper(launcher, problem, context.validate);
  else
    launchPortable(launcher, problem, context.validate);
  return launcher.finish(problem.plan);
}
