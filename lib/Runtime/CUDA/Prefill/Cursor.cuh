//===- Cursor.cuh - The tiles that a task has selected ---------*- CUDA -*-===//

#ifndef SPARSEATTN_LIB_RUNTIME_CUDA_PREFILL_CURSOR_CUH
#define SPARSEATTN_LIB_RUNTIME_CUDA_PREFILL_CURSOR_CUH

#include "CUDA/Prefill/Task.cuh"

namespace sparse_attn::gpu::prefill {

/// A warp reads a window of a task's selections at once: each lane one word of
/// one part.
struct SelectionWindow {
  int partBits;

  SPARSE_ATTN_DEVICE int words() const { return kWarpSize >> partBits; }
  SPARSE_ATTN_DEVICE int ownWord() const { return laneId() >> partBits; }
  /// The first slice of the lane's part.
  SPARSE_ATTN_DEVICE int ownSlice() const {
    return (laneId() * kSlices >> partBits) % kSlices;
  }
  SPARSE_ATTN_DEVICE int partOf(int slice) const {
    return (slice << partBits) / kSlices;
  }
  SPARSE_ATTN_DEVICE uint32_t unite(uint32_t word) const {
#pragma unroll 1
    for (int distance = 1; distance < 1 << partBits; distance *= 2)
      word |= __shfl_xor_sync(kAllLanes, word, distance);
    return word;
  }
};

/// Counts the tiles of a task whose slices are set, and finds their ALiBi
/// distances.
template <int Keys>
SPARSE_ATTN_DEVICE void surveyTask(const PrefillProblem &problem, Task &task) {
  SelectionWindow window = {task.partBits};
  Slice &slice = task.slices[window.ownSlice()];
  int blockSize = problem.blockSize.value, blocks = 0, last = -1;
  int lastVisible = problem.blockSize.divide(task.lastTile).quotient;
  for (int first = 0; first <= lastVisible / kWordBits;
       first += window.words()) {
    int word = first + window.ownWord();
    uint32_t bits = problem.attended(slice.selection, word);
    blocks += __popc(window.unite(bits));
    if (bits)
      last = word * kWordBits + kWordBits - 1 - __clz(int(bits));
  }
  int tiles = (warpSum(blocks) >> window.partBits) * (blockSize / Keys);
  if (__any_sync(kAllLanes, last == lastVisible))
    tiles -= ((lastVisible + 1) * blockSize - task.lastTile) / Keys - 1;
  if (laneId() == 0)
    task.tiles = tiles;
  if (!problem.alibiSlopes)
    return;
  for (int distance = 1 << window.partBits; distance < kWarpSize; distance *= 2)
    last = std::max(last, __shfl_xor_sync(kAllLanes, last, distance));
  Slice &own = task.slices[laneId() % kSlices];
  last = __shfl_sync(kAllLanes, last, window.partOf(laneId() % kSlices));
  if (laneId() < kSlices)
    own.nearest = problem.nearestDistance(own.position, (last + 1) * blockSize);
}

/// Gives one warp a task's tiles, from the last to the first. It finds them 32
/// blocks at a time, one to a lane.
template <int Keys>
class TileCursor {
public:
  SPARSE_ATTN_DEVICE TileCursor(const PrefillProblem &problem, const Task &task)
      : problem(problem), task(task),
        firstKey(problem.isDense ? task.lastTile + Keys
                                 : (task.lastTile | (blockSize() - 1)) + 1) {}

  /// There must be another tile.
  SPARSE_ATTN_DEVICE Visit next() {
    if (problem.isDense ||
        (Keys < kBlockSize && firstKey & (blockSize() - 1))) {
      firstKey -= Keys;
    } else {
      if (__shfl_sync(kAllLanes, listed, 0) == 0) [[unlikely]]
        list();
      uint32_t entry = __shfl_sync(kAllLanes, listed, 0);
      listed = __shfl_down_sync(kAllLanes, listed, 1);
      if (laneId() == kWarpSize - 1)
        listed = 0;
      kept = uint8_t(entry);
      firstKey =
          std::min(int(entry >> kSlices) * blockSize() + blockSize() - Keys,
                   +task.lastTile);
    }
    auto whole = uint8_t(firstKey <= task.lastWholeTile ? kept : 0);
    bool needsOnlyScale = !task.isShaped && !problem.batch.kScale.isPerToken;
    bool isSloped = problem.alibiSlopes && problem.causal &&
                    problem.softcap == 0 && !problem.batch.kScale.isPerToken;
    return {firstKey, kept, whole, uint8_t(needsOnlyScale ? whole : 0),
            uint8_t(isSloped ? whole : 0)};
  }

private:
  SPARSE_ATTN_DEVICE int blockSize() const {
    return Keys == kBlockSize ? Keys : problem.blockSize.value;
  }

  /// Lists the next blocks, all from one window.
  SPARSE_ATTN_DEVICE void list() {
    SelectionWindow window = {task.partBits};
    int end = problem.blockSize.divide(firstKey).quotient;
    int word = (end - 1) / kWordBits - window.ownWord();
    uint32_t own;
    for (;; word -= window.words()) {
      own = word < 0 ? 0
                     : problem.attended(
                           task.slices[window.ownSlice()].selection, word) &
                           bitsBelow(end, word);
      if (__any_sync(kAllLanes, own))
        break;
    }
    // The first lane of each word stands for it.
    uint32_t united = window.unite(own);
    if (window.ownSlice() > 0)
      united = 0;
    int before = warpSumBefore(__popc(united)), source = 0, bit = 0;
#pragma unroll
    for (int step = kWarpSize / 2; step > 0; step /= 2)
      source +=
          __shfl_sync(kAllLanes, before, source + step) <= laneId() ? step : 0;
    int rank = laneId() - __shfl_sync(kAllLanes, before, source);
    united = __shfl_sync(kAllLanes, united, source);
#pragma unroll
    for (int step = kWordBits / 2; step > 0; step /= 2)
      bit += __popc(united >> (bit + step)) > rank ? step : 0;

    int each = kSlices >> window.partBits;
    listed = (__shfl_sync(kAllLanes, word, source) * kWordBits + bit)
             << kSlices;
#pragma unroll 1
    for (int slice = 0; slice < kSlices; slice += each)
      if (__shfl_sync(kAllLanes, own, source++) >> bit & 1)
        listed |= ((1 << each) - 1) << slice;
    if (rank >= __popc(united))
      listed = 0;
  }

  const PrefillProblem &problem;
  const Task &task;
  int firstKey;
  uint8_t kept = (1 << kSlices) - 1;
  /// A block, and a bit for each slice that selected it; 0 for none.
  uint32_t listed = 0;
};

} // namespace sparse_attn::gpu::prefill

#endif // SPARSEATTN_LIB_RUNTIME_CUDA_PREFILL_CURSOR_CUH
