//===- Scheduler.cuh - The order of attention's tasks ----------*- CUDA -*-===//

#ifndef SPARSEATTN_LIB_RUNTIME_CUDA_PREFILL_SCHEDULER_CUH
#define SPARSEATTN_LIB_RUNTIME_CUDA_PREFILL_SCHEDULER_CUH

#include "CUDA/Prefill/Storage.cuh"

namespace sparse_attn::gpu::prefill {

/// The K and V that tasks running together should stay within, to keep to the
/// L2.
inline constexpr int kSectionBytes = 16 << 20;

/// The number of this block's task at `step`. One warp calls it.
SPARSE_ATTN_DEVICE int claimTask(const Params &params, unsigned step) {
  if (step == 0)
    return int(blockIdx.x);
  // The longest task is followed by the shortest.
  if (params.standsAlone)
    return step == 1 ? int(2 * gridDim.x - 1 - blockIdx.x) : INT32_MAX;
  int claimed = 0;
  if (laneId() == 0)
    claimed = atomicAdd(&params.problem.plan.header->tilesClaimed, 1);
  return int(gridDim.x) + __shfl_sync(kAllLanes, claimed, 0);
}

/// Describes task `number`. Tasks go through sections of as many KV heads as
/// suit the L2, and through each from its last row, which is the longest, so
/// that the short ones even out the end. One warp calls this.
SPARSE_ATTN_DEVICE void describeTask(const PrefillProblem &problem, int number,
                                     Task &task) {
  const Batch &batch = problem.batch;
  const Plan &plan = problem.plan;
  unsigned rows = plan.header->rows, heads = batch.heads();
  if (unsigned(number) >= rows * heads) {
    if (laneId() == 0)
      task.blocks = -1;
    return;
  }
  unsigned sectionKeys = kSectionBytes / (2 * sizeof(Half)) / batch.headSize();
  unsigned sectionKvHeads = std::clamp<unsigned>(
      sectionKeys / std::max(plan.header->longestKeys, 1), 1, batch.kvHeads());
  unsigned sectionHeads = sectionKvHeads * batch.groupSize();
  unsigned firstHead = number / (sectionHeads * rows) * sectionHeads;
  unsigned within = number - firstHead * rows;
  unsigned width = std::min(sectionHeads, heads - firstHead);
  int head = int(firstHead + within % width);
  int packedRow = int(rows - 1 - within / width);

  int index = plan.rowOwners[packedRow];
  const Request &request = plan.requests[index];
  int row = packedRow - request.firstRow;
  RowSelection selection = problem.select(index, request, head, row);
  bool poisoned = request.bad;
  if (!poisoned && problem.isPoisoned(selection)) {
    poisoned = true;
    record(plan, {Fault::Poisoned, index});
  }
  int words =
      poisoned ? 0 : ceilDiv(selection.geometry.visibleBlocks(), kWordBits);
  if (laneId() == 0) {
    task.request = index;
    task.head = head;
    task.kvHead = head / batch.groupSize();
    task.firstToken = request.firstQuery + row * kBlockSize;
    task.queries = std::min(request.queries - row * kBlockSize, +kBlockSize);
    task.position = request.keys - request.queries + row * kBlockSize;
    task.keys = request.keys;
    task.poisoned = poisoned;
    task.words = words;
  }
  int blocks = 0;
  for (int word = laneId(); word < words; word += kWarpSize)
    blocks += __popc(task.attended[word] = problem.attended(selection, word));
  blocks = __reduce_add_sync(kAllLanes, blocks);
  if (laneId() == 0)
    task.blocks = blocks;
}

/// Visits a task's blocks from the nearest to the first.
template <typename Body>
SPARSE_ATTN_DEVICE void forEachBlock(const Task &task, Body body) {
  for (int word = task.words - 1; word >= 0; --word) {
    for (uint32_t bits = task.attended[word]; bits;) {
      int bit = kWordBits - 1 - __clz(int(bits));
      bits ^= 1u << bit;
      body(word * kWordBits + bit);
    }
  }
}

} // namespace sparse_attn::gpu::prefill

#endif // SPARSEATTN_LIB_RUNTIME_CUDA_PREFILL_SCHEDULER_CUH
