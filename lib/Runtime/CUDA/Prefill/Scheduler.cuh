//===- Scheduler.cuh - The order of tasks, and what each holds -*- CUDA -*-===//

#ifndef SPARSEATTN_LIB_RUNTIME_CUDA_PREFILL_SCHEDULER_CUH
#define SPARSEATTN_LIB_RUNTIME_CUDA_PREFILL_SCHEDULER_CUH

#include "CUDA/Prefill/Cursor.cuh"

namespace sparse_attn::gpu::prefill {

/// The K and V that tasks running together should stay within, to keep to the
/// L2.
inline constexpr int kSectionBytes = 16 << 20;

/// Where task `number` is. Tasks go through sections of as many KV heads as
/// suit the L2, and through each from its last row, which is the longest, so
/// that the short ones even out the end.
///
/// If one head is too much for the L2, the long rows of all heads come first.
/// Those take about equally long, so the blocks sweep the keys in step.
struct TaskPlace {
  int head, packedRow;

  SPARSE_ATTN_DEVICE static TaskPlace
  inOneSection(const PrefillProblem &problem, int rows, int number) {
    auto [fromLast, head] = problem.heads.divide(number);
    return {head, rows - 1 - fromLast};
  }

  SPARSE_ATTN_DEVICE static TaskPlace get(const PrefillProblem &problem,
                                          const PlanHeader &plan,
                                          unsigned number, unsigned keyBytes) {
    unsigned rows = plan.rows, heads = problem.batch.heads(), firstRow = 0;
    unsigned sectionKeys = kSectionBytes / keyBytes;
    if (uint64_t(plan.longestKeys) * problem.batch.kvHeads() <= sectionKeys)
      return inOneSection(problem, int(rows), int(number));
    unsigned fitting = sectionKeys / plan.longestKeys;
    if (fitting == 0) {
      unsigned shortRows = std::min<unsigned>(
          rows, problem.blockSize.divide(sectionKeys).quotient);
      bool isLong = number < (rows - shortRows) * heads;
      number -= isLong ? 0 : (rows - shortRows) * heads;
      firstRow = isLong ? shortRows : 0;
      rows = isLong ? rows - shortRows : shortRows;
    }
    unsigned sectionHeads = problem.groupSize.value * std::max(fitting, 1u);
    unsigned firstHead = number / (sectionHeads * rows) * sectionHeads;
    unsigned within = number - firstHead * rows;
    unsigned width = std::min(sectionHeads, heads - firstHead);
    return {int(firstHead + within % width),
            int(firstRow + rows - 1 - within / width)};
  }
};

SPARSE_ATTN_DEVICE bool describeEnd(Task &task) {
  if (laneId() == 0)
    task.tiles = -1;
  return true;
}

/// Describes the task of one head of one row of request `index`, with tiles of
/// `Keys` keys. Returns false if an earlier task has taken its queries along.
/// One warp calls this.
template <int Keys>
SPARSE_ATTN_DEVICE bool describeTask(const PrefillProblem &problem, int index,
                                     const Request &request, TaskPlace place,
                                     Task &task) {
  auto [firstHead, packedRow] = place;
  int first = (packedRow - request.firstRow) * problem.blockSize.value;
  int count = std::min(request.queries - first, +kTaskRows);
  auto [kvHead, inGroup] = problem.groupSize.divide(firstHead);
  // A head takes 2^`headBits` slices.
  auto ceilLog2 = [](int value) { return kWordBits - __clz(value - 1); };
  constexpr int kSliceBits = std::countr_zero(unsigned(kSlices));
  int headBits = std::max(ceilLog2(ceilDiv(count, mma::kRows)),
                          kSliceBits - ceilLog2(problem.groupSize.value));
  if (first % kTaskRows || inGroup & ((kSlices >> headBits) - 1))
    return false;

  // Slices that have no queries repeat the last that has.
  int own = laneId() % kSlices, offset = own % (1 << headBits) * mma::kRows;
  int headsLeft = problem.groupSize.value - inGroup;
  Slice slice;
  slice.queries =
      own >> headBits < headsLeft ? std::min(count - offset, +mma::kRows) : 0;
  first += std::min(offset, (count - 1) & -mma::kRows);
  slice.head = firstHead + std::min(own >> headBits, headsLeft - 1);
  slice.firstToken = request.firstQuery + first;
  slice.position = problem.positionOf(request, first);
  slice.nearest = 0;
  slice.slope = problem.slopeOf(slice.head);
  slice.sink = problem.sinkOf(slice.head);
  slice.selection = problem.select(index, request, slice.head,
                                   problem.blockSize.divide(first).quotient);
  bool poisoned = request.bad;
  if (!poisoned && __any_sync(kAllLanes, problem.isPoisoned(slice.selection))) {
    poisoned = true;
    record(problem.plan, {Fault::Poisoned, index});
  }
  int lastKey = __reduce_max_sync(
      kAllLanes,
      problem.lastVisible(slice.position + std::max(slice.queries, 1) - 1,
                          request.keys));
  int lastShared = __reduce_min_sync(
      kAllLanes, problem.lastVisible(slice.position, request.keys));
  if (laneId() < kSlices)
    task.slices[own] = slice;
  if (laneId() == 0) {
    task.tiles = poisoned || lastKey < 0 ? 0 : lastKey / Keys + 1;
    task.request = index;
    task.kvHead = kvHead;
    task.keys = request.keys;
    task.firstGathered = request.firstGathered;
    task.lastTile = lastKey & -Keys;
    task.lastWholeTile = lastShared + 1 - Keys;
    task.partBits =
        kSliceBits -
        std::min(headBits, ceilLog2(problem.blockSize.value / mma::kRows));
    task.poisoned = poisoned;
    task.hasBadPage = request.hasBadPage;
  }
  __syncwarp();

  bool isShaped = problem.shapesLogits();
  // A lane has four rows of its slice.
  constexpr int kOwnRows = kTaskRows / kWarpSize;
  int firstRow = laneId() / kSlices * kOwnRows;
  float scales[kOwnRows] = {problem.scale, problem.scale, problem.scale,
                            problem.scale};
  float valueScale = 1;
  if (problem.batch.cacheType == FloatType::E4M3) {
    valueScale = problem.batch.vScale.ofHead(kvHead);
#pragma unroll
    for (int i = 0; i < kOwnRows; ++i)
      scales[i] = problem.scaleOf(
          slice.firstToken + (firstRow + i < slice.queries ? firstRow + i : 0),
          slice.head, kvHead);
  }
#pragma unroll
  for (int i = 0; i < kOwnRows; ++i) {
    task.scales[own * mma::kRows + firstRow + i] = scales[i];
    isShaped |= !(scales[i] > 0);
  }
  isShaped = __any_sync(kAllLanes, isShaped);
  if (laneId() == 0) {
    task.valueScale = valueScale;
    task.isShaped = isShaped;
  }
  if (!poisoned && lastKey >= 0 && (!problem.isDense || problem.alibiSlopes))
    surveyTask<Keys>(problem, task);
  return true;
}

/// The same for task `number` of a plan, which has one for each head of each
/// row. A key and its value take `KeyBytes`.
template <int Keys, int KeyBytes>
SPARSE_ATTN_DEVICE bool describeTask(const PrefillProblem &problem,
                                     const Plan &plan, int number, Task &task) {
  if (number >= plan.header->rows * problem.batch.heads())
    return describeEnd(task);
  TaskPlace place = TaskPlace::get(problem, *plan.header, number, KeyBytes);
  int index = plan.rowOwners[place.packedRow];
  return describeTask<Keys>(problem, index, Request(plan.requests[index]),
                            place, task);
}

} // namespace sparse_attn::gpu::prefill

#endif // SPARSEATTN_LIB_RUNTIME_CUDA_PREFILL_SCHEDULER_CUH
