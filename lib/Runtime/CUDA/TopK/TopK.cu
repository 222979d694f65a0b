//===- TopK.cu - Top-k per row on Hopper ----------------------------------===//

#include "CUDA/TopK/Kernels.cuh"

using namespace sparse_attn;

Fault gpu::run(Verdict &verdict, const SparseAttnContext &context,
               const TopKProblem &problem) {
  Launcher launcher(verdict, context);
  launcher.clearFault(problem.plan);
  if (problem.type == FloatType::F32)
    top_k::launch<float>(launcher, problem);
  else if (problem.type == FloatType::BF16)
    top_k::launch<__nv_bfloat16>(launcher, problem);
  else
    top_k::launch<__half>(launcher, problem);
  return launcher.finish(problem.plan);
}
