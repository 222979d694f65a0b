//===- Schedule.cuh - The warp that hands out tasks ------------*- CUDA -*-===//

#ifndef SPARSEATTN_LIB_RUNTIME_CUDA_PREFILL_HOPPER_SCHEDULE_CUH
#define SPARSEATTN_LIB_RUNTIME_CUDA_PREFILL_HOPPER_SCHEDULE_CUH

#include "CUDA/Prefill/Hopper/Storage.cuh"

namespace sparse_attn::gpu::prefill {

/// The number of this block's task at its try number `attempt`.
SPARSE_ATTN_DEVICE int claimTask(const Params &params, unsigned attempt) {
  if (attempt == 0)
    return int(blockIdx.x);
  // The longest task is followed by the shortest.
  if (params.standsAlone)
    return attempt == 1 ? int(2 * gridDim.x - 1 - blockIdx.x) : INT32_MAX;
  int claimed = 0;
  if (laneId() == 0)
    claimed = atomicAdd(&params.problem.plan.header->tilesClaimed, 1);
  return int(gridDim.x) + __shfl_sync(kAllLanes, claimed, 0);
}

/// The compute warps ask for them only once their last task is done.
SPARSE_ATTN_DEVICE void prefetchQueries(const Batch &batch, const Task &task) {
  const Slice &slice = task.slices[laneId() % kSlices];
#pragma unroll 1
  for (int row = laneId() / kSlices; row < slice.queries;
       row += kWarpSize / kSlices)
    prefetchRow(batch.q.at(slice.firstToken + row, slice.head),
                batch.headSize() * bytesOf(batch.queryType));
}

/// `describe(number, task)` is as `describeTask`.
template <typename Storage, typename Describe>
SPARSE_ATTN_DEVICE void handOutTasks(const Params &params, Storage &storage,
                                     Describe describe) {
  for (unsigned step = 0, attempt = 0;; ++step) {
    if (step > 0 && !params.standsAlone)
      storage.demand.awaitFull(step - 1);
    storage.taskPipe.awaitEmpty(step);
    Task &task = storage.tasks[storage.taskPipe.stage(step)];
    while (!describe(claimTask(params, attempt++), task)) {
    }
    storage.taskPipe.publish(step);
    __syncwarp();
    if (task.tiles < 0)
      return;
    if (step > 0 && task.tiles > 0)
      prefetchQueries(params.problem.batch, task);
  }
}

template <typename Storage>
SPARSE_ATTN_DEVICE void schedule(const Params &params, Storage &storage) {
  auto handOut = [&](auto describe) {
    handOutTasks(params, storage, describe);
  };
  if constexpr (!Storage::kIsFp8)
    if (params.isQuick && planInLanes<Storage::kKeys>(params.problem, handOut))
      return;
  if (params.standsAlone)
    storage.demand.awaitFull(0);
  Plan plan = params.planOr(storage.ownPlan);
  handOut([&](int number, Task &task) {
    return describeTask<Storage::kKeys, 2 * Storage::kRowBytes>(
        params.problem, plan, number, task);
  });
}

/// Makes the block's own plan if it needs one, and writes the padding.
template <typename Storage>
SPARSE_ATTN_DEVICE void planAndPad(const Params &params, Storage &storage) {
  Plan plan = params.planOr(storage.ownPlan);
  if (params.standsAlone) {
    storage.ownPlan.make(params.problem);
    storage.demand.publish(0);
  }
  fillPadding(params.problem, *plan.header);
}

} // namespace sparse_attn::gpu::prefill

#endif // SPARSEATTN_LIB_RUNTIME_CUDA_PREFILL_HOPPER_SCHEDULE_CUH
