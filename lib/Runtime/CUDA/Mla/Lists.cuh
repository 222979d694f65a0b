//===- Lists.cuh - Tasks, and the slots that they list ---------*- CUDA -*-===//

#ifndef SPARSEATTN_LIB_RUNTIME_CUDA_MLA_LISTS_CUH
#define SPARSEATTN_LIB_RUNTIME_CUDA_MLA_LISTS_CUH

#include "CUDA/Pipeline.cuh"
#include "SparseAttn/Runtime/Dispatch.h"

namespace sparse_attn::gpu::mla {

/// In both kernels, some warps score and some mix.
inline constexpr int kScoreBarrier = 1, kMixBarrier = 2;

/// The tasks of one part of a list are neighbours, so that they run together
/// and the L2 serves them at once.
struct Task {
  int token, part, group;

  SPARSE_ATTN_DEVICE static Task get(const MlaProblem &problem, int number) {
    auto [list, group] = problem.groups.divide(number);
    auto [token, part] = problem.parts.divide(list);
    return {token, part, group};
  }
};

SPARSE_ATTN_SHARED int countTasks(const MlaProblem &problem) {
  return problem.tokens() * problem.parts.value * problem.groups.value;
}

/// What is left of a task's indices.
struct List {
  const int32_t *next = nullptr;
  int left = 0;

  List() = default;
  /// Leaves out the padding at the end. A whole warp calls this.
  SPARSE_ATTN_DEVICE List(const MlaProblem &problem, const Task &task) {
    int begin = task.part * problem.partLength;
    next = problem.indices.at(task.token, begin);
    constexpr int kLoads = 4;
#pragma unroll 1
    for (int end = std::min(problem.listLength() - begin, +problem.partLength);
         end > 0 && left == 0; end -= kLoads * kWarpSize) {
#pragma unroll
      for (int i = kLoads; i > 0; --i)
        if (int at = end - i * kWarpSize + laneId(); at >= 0 && next[at] >= 0)
          left = at + 1;
      left = __reduce_max_sync(kAllLanes, left);
    }
  }

  SPARSE_ATTN_DEVICE int at(int offset) const {
    return offset < left ? next[offset] : -1;
  }
  SPARSE_ATTN_DEVICE void skip(int count) {
    next += count;
    left -= count;
  }
};

/// What an index adds to its logits: 0, -inf for padding, or NaN if it is bad.
SPARSE_ATTN_DEVICE float biasOf(const MlaProblem &problem, int task,
                                int index) {
  if (index >= problem.pool.size[0]) [[unlikely]] {
    record(problem.plan, problem.check(Task::get(problem, task).token, index));
    return NAN;
  }
  return index < 0 ? -INFINITY : 0;
}

} // namespace sparse_attn::gpu::mla

#endif // SPARSEATTN_LIB_RUNTIME_CUDA_MLA_LISTS_CUH
