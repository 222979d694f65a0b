//===- MergeStates.cu - Merging attention over disjoint keys --------------===//

#include "CUDA/Elements.cuh"

using namespace sparse_attn;
using namespace sparse_attn::gpu;

static constexpr int kThreads = 128, kManyParts = 8;

template <typename Element, int AtOnce>
static __global__ __launch_bounds__(kThreads) void mergeStatesKernel(
    const __grid_constant__ MergeProblem problem) {
  awaitInputs();
  if (int item = int(blockIdx.x * kThreads + threadIdx.x);
      item < problem.items())
    problem.merge<Element, AtOnce>(item);
}

Fault gpu::run(Verdict &verdict, const SparseAttnContext &context,
               const MergeProblem &problem) {
  Launcher launcher(verdict, context);
  Grid grid = {ceilDiv(problem.items(), kThreads), kThreads};
  auto launch = [&]<typename Element>(Element) {
    if (problem.stacks[0].out.size[0] >= kManyParts)
      launcher.launch<mergeStatesKernel<Element, kManyParts>>(grid, problem);
    else
      launcher.launch<mergeStatesKernel<Element, 1>>(grid, problem);
  };
  problem.type == FloatType::F32 ? launch(0.0f)
                                 : withHalfType(problem.type, launch);
  return {};
}
