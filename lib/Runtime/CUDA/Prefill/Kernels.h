//===- Kernels.h - The launches of prefill ----------------------*- C++ -*-===//

#ifndef SPARSEATTN_LIB_RUNTIME_CUDA_PREFILL_KERNELS_H
#define SPARSEATTN_LIB_RUNTIME_CUDA_PREFILL_KERNELS_H

#include "CUDA/Launch.h"

namespace sparse_attn::gpu::prefill {

inline int64_t mostTasks(const PrefillProblem &problem) {
  return int64_t(problem.plan.rowCapacity) * problem.batch.heads();
}

/// These two also make the plan, unless it is prepared.
void launchHopper(Launcher &launcher, const PrefillProblem &problem,
                  bool validate);
void launchPortable(Launcher &launcher, const PrefillProblem &problem,
                    bool validate);

void launchGather(Launcher &launcher, const PrefillProblem &problem);

} // namespace sparse_attn::gpu::prefill

#endif // SPARSEATTN_LIB_RUNTIME_CUDA_PREFILL_KERNELS_H
