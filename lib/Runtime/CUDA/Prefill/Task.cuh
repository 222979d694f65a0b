//===- Task.cuh - What one block attends with ------------------*- CUDA -*-===//

#ifndef SPARSEATTN_LIB_RUNTIME_CUDA_PREFILL_TASK_CUH
#define SPARSEATTN_LIB_RUNTIME_CUDA_PREFILL_TASK_CUH

#include "CUDA/Tile.cuh"

namespace sparse_attn::gpu::prefill {

inline constexpr int kSlices = 8, kTaskRows = kSlices * mma::kRows;

/// Up to 16 queries of one head: the rows of one tensor-core product.
struct Slice {
  int head, firstToken, queries;
  /// Of its first query.
  int position;
  /// What ALiBi leaves out of each distance.
  int nearest;
  float slope, sink;
  RowSelection selection;
};

/// 128 queries of one head, or fewer of several heads of a group. It visits the
/// tiles of keys that any of its slices has selected.
struct Task {
  /// Negative when no task is left.
  int tiles;
  int request, kvHead, keys, firstGathered;
  /// The first key of the last tile that any query sees, and of the last that
  /// all see whole.
  int lastTile, lastWholeTile;
  /// The slices are in 2^`partBits` parts, each with one selection.
  int partBits;
  int poisoned;
  /// Logits are not simply products times a positive number for each row.
  bool isShaped;
  bool hasBadPage;
  float valueScale;
  Slice slices[kSlices];
  /// From each row's products to its logits.
  float scales[kTaskRows];
};

/// One tile of a task, with a bit for each slice.
struct alignas(8) Visit {
  int firstKey;
  /// The slice selected it; it sees all of it too; and its products are logits
  /// but for their row's scale.
  uint8_t kept, whole, finished;
  /// It is whole, and only causal ALiBi keeps it from being finished.
  uint8_t sloped;
};

/// Finds a key in two steps, so that the load can be made early.
class PageLookup {
public:
  PageLookup() = default;
  SPARSE_ATTN_DEVICE PageLookup(const PrefillProblem &problem, const Task &task,
                                int key, bool isWanted = true)
      : key(isWanted && key < task.keys ? key : -1) {
    const IndexView &tables = problem.batch.blockTables;
    page = tables
               .cell(task.request * tables.rowStride +
                         problem.pageSize.divide(key).quotient,
                     this->key >= 0)
               .load();
  }

  /// Has no page if there is no such key. A bad page also poisons the task.
  SPARSE_ATTN_DEVICE Batch::Slot get(const PrefillProblem &problem,
                                     Task &task) const {
    if (page.get() < uint32_t(problem.batch.pages())) [[likely]]
      return {int(page.low), problem.pageSize.divide(key).remainder};
    if (key >= 0)
      problem.batch.locate(task.request, key, [&](const Fault &fault) {
        atomicOr(&task.poisoned, 1);
        record(problem.plan, fault);
      });
    return {-1, 0};
  }

private:
  int key;
  IndexCell::Loaded page;
};

/// Gives null for a row that must be zeros. Slots past the last key can hold
/// NaN, which a weight of 0 would not cancel.
SPARSE_ATTN_DEVICE const char *rowAt(const View<const char, 4> &cache,
                                     Batch::Slot slot, int kvHead) {
  return slot.page < 0 ? nullptr : cache.at(slot.page, kvHead, slot.offset);
}

/// Starts one warp's copy of the queries of `Slices` slices.
template <typename Element, int Slices, typename Tile>
SPARSE_ATTN_DEVICE void copyQueries(Tile &tile, const Batch &batch,
                                    const Task &task, int firstSlice) {
  const Slice &slice = task.slices[firstSlice + laneId() / mma::kRows % Slices];
  int row = laneId() % mma::kRows;
  copyRows<Element, Slices * mma::kRows>(
      tile, firstSlice * mma::kRows,
      row < slice.queries ? batch.q.at(slice.firstToken + row, slice.head)
                          : nullptr,
      batch.queryType);
}

/// Starts the copy of a key's scale to shared memory.
SPARSE_ATTN_DEVICE void copyKeyScale(float *to, const Batch &batch,
                                     Batch::Slot slot, int kvHead) {
  copyFloatOrZero(to, batch.kScale.at(slot.page, kvHead, slot.offset),
                  slot.page < 0);
}

} // namespace sparse_attn::gpu::prefill

#endif // SPARSEATTN_LIB_RUNTIME_CUDA_PREFILL_TASK_CUH
