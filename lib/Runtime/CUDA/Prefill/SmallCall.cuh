//===- SmallCall.cuh - Calls that need no launch to plan -------*- CUDA -*-===//

#ifndef SPARSEATTN_LIB_RUNTIME_CUDA_PREFILL_SMALLCALL_CUH
#define SPARSEATTN_LIB_RUNTIME_CUDA_PREFILL_SMALLCALL_CUH

#include "CUDA/Plan.cuh"
#include "CUDA/Prefill/Kernels.h"
#include "CUDA/Prefill/Scheduler.cuh"

namespace sparse_attn::gpu::prefill {

/// A small call needs no counter, and each block plans for itself.
struct OwnPlan {
  static constexpr int kRows = 288, kRequests = kWarpSize;

  PlanHeader header;
  Request requests[kRequests];
  int rowOwners[kRows];

  /// Also asks for at most `tasks` tasks. Its faults are not recorded.
  static bool suits(const PrefillProblem &problem, bool validate, int tasks) {
    return !validate && !problem.tiles.isPresent && !problem.isPrepared &&
           mostTasks(problem) <= std::min(tasks, +kRows) &&
           problem.lengths.requests <= kRequests;
  }

  SPARSE_ATTN_DEVICE Plan get(const PrefillProblem &problem) {
    return {&header, requests, rowOwners, nullptr, problem.plan.rowCapacity};
  }

  /// One warp calls this.
  SPARSE_ATTN_DEVICE void make(const PrefillProblem &problem) {
    planWith<kWarpSize>(problem.lengths, get(problem), [](const Fault &) {});
  }
};

/// A short call spends much of its time on the instructions before its first
/// tile, which are all cache misses. So a plain one keeps a request in each
/// lane of a warp, and waits for no plan. This passes `use` a function like
/// `describeTask`. It returns false, with nothing done, if a request is bad.
template <int Keys, typename Use>
SPARSE_ATTN_DEVICE bool planInLanes(const PrefillProblem &plain, Use use) {
  const PrefillProblem problem = plain.knownToBePlain();
  Request own;
  if (laneId() < problem.lengths.requests)
    own = problem.lengths.load(laneId());
  if (__any_sync(kAllLanes, own.bad))
    return false;
  int ownRows = ceilDiv(own.queries, kBlockSize), rows = warpSum(ownRows);
  own.firstRow = warpSumBefore(ownRows);
  use([&](int number, Task &task) {
    if (number >= rows * problem.batch.heads())
      return describeEnd(task);
    TaskPlace place = TaskPlace::inOneSection(problem, rows, number);
    int index = __popc(
        __ballot_sync(kAllLanes, own.firstRow + ownRows <= place.packedRow));
    Request request;
    for (int Request::*field :
         {&Request::firstQuery, &Request::queries, &Request::keys,
          &Request::position, &Request::firstRow})
      request.*field = __shfl_sync(kAllLanes, own.*field, index);
    return describeTask<Keys>(problem, index, request, place, task);
  });
  return true;
}

} // namespace sparse_attn::gpu::prefill

#endif // SPARSEATTN_LIB_RUNTIME_CUDA_PREFILL_SMALLCALL_CUH
