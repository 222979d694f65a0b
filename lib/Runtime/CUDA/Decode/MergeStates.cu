//===- MergeStates.cu - Merging attention over disjoint keys --------------===//

#include "CUDA/Elements.cuh"

using namespace sparse_attn;
using namespace sparse_attn::gpu;

static constexpr int kThreads = 128;

template <typename Element>
static __global__ __launch_bounds__(kThreads) void mergeStatesKernel(
    const __grid_constant__ MergeProblem problem) {
  awaitInputs();
  if (int item = int(blockIdx.x * kThreads + threadIdx.x);
      item < problem.items())
    problem.merge<Element>(item);
}

Fault gpu::run(Verdict &verdict, const SparseAttnContext &context,
               const MergeProblem &problem) {
  Launcher launcher(verdict, context);
  Grid grid = {ceilDiv(problem.items(), kThreads), kThreads};
  if (problem.type == FloatType::F32)
    launcher.launch<mergeStatesKernel<float>>(grid, problem);
  else if (problem.type == FloatType::BF16)
    launcher.launch<mergeStatesKernel<__nv_bfloat16>>(grid, problem);
  else
    launcher.launch<mergeStatesKernel<__half>>(grid, problem);
  return {};
}
