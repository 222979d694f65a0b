//===- MapSlots.cu - Indices to slots, where no top-k does it -------------===//

#include "CUDA/Device.cuh"

using namespace sparse_attn;
using namespace sparse_attn::gpu;

static constexpr int kThreads = 512;

static __global__ __launch_bounds__(kThreads) void mapSlotsKernel(
    const __grid_constant__ MapSlotsProblem problem) {
  awaitInputs();
  problem.mapRow(int(blockIdx.x), int(threadIdx.x), kThreads,
                 [&](const Fault &fault) { record(problem.plan, fault); });
}

Fault gpu::run(Verdict &verdict, const SparseAttnContext &context,
               const MapSlotsProblem &problem) {
  Launcher launcher(verdict, context);
  launcher.clearFault(problem.plan);
  launcher.launch<mapSlotsKernel>({problem.slots.size[0], kThreads}, problem);
  return launcher.finish(problem.plan);
}
