//===- Plan.cu - The kernel that plans for those after it -----------------===//

#include "CUDA/Plan.cuh"

using namespace sparse_attn;
using namespace sparse_attn::gpu;

static constexpr int kThreads = 256;

static __global__ __launch_bounds__(kThreads) void planKernel(
    const __grid_constant__ Lengths lengths,
    const __grid_constant__ Plan plan) {
  awaitInputs();
  if (threadIdx.x == 0)
    *plan.header = {};
  __syncthreads();
  planWith<kThreads>(lengths, plan,
                     [&](const Fault &fault) { record(plan, fault); });
}

const void *Launcher::anyKernel() {
  return reinterpret_cast<const void *>(planKernel);
}

void Launcher::makePlan(const Lengths &lengths, const Plan &plan) {
  launch<planKernel>({1, kThreads}, lengths, plan);
}
