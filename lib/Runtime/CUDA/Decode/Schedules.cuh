//===- Schedules.cuh - Which block takes which tiles -----------*- CUDA -*-===//
//
// Each schedule calls `attend(task, segment, parts)` for each segment of
// this block. `parts` is the number that the task is cut into if the segment is
// its first, and otherwise 0. That block writes the task's entry among the
// merges, which `mergeOf` finds.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSEATTN_LIB_RUNTIME_CUDA_DECODE_SCHEDULES_CUH
#define SPARSEATTN_LIB_RUNTIME_CUDA_DECODE_SCHEDULES_CUH

#include "CUDA/Decode/HeadStart.cuh"
#include "CUDA/Decode/Segment.cuh"

#include <cub/block/block_scan.cuh>

namespace sparse_attn::gpu::decode {

/// Reads the one task of a block. It finds the numbers before `start` waits for
/// them.
template <int RowBytes, typename Start>
SPARSE_ATTN_DEVICE DecodeTask startTask(const DecodeProblem &problem,
                                        int number, int firstTile,
                                        Start start) {
  DecodeProblem::Cells cells = problem.locate(number);
  HeadStart headStart(problem, cells, firstTile);
  pin(cells.lengths.begin.address, cells.lengths.end.address,
      cells.listBegin.address, cells.listEnd.address);
  start();
  DecodeProblem::Loaded loaded = cells.load();
  headStart.run<RowBytes>();
  return problem.interpret(cells, loaded);
}

/// A cluster for each task.
struct OnePassSchedule {
  template <typename Element, int HeadSize>
  using Outlet = ClusterOutlet<Element, HeadSize>;

  template <int RowBytes, typename Start, typename Attend>
  SPARSE_ATTN_DEVICE void run(const DecodeProblem &problem, Start start,
                              Attend attend) const {
    DecodeTask task = startTask<RowBytes>(problem, ClusterTeam::index(),
                                          ClusterTeam::rank() * kWarps, start);
    attend(task,
           Segment{0, task.tiles(), ClusterTeam::rank(), ClusterTeam::size()},
           int(ClusterTeam::rank() == 0));
  }
  SPARSE_ATTN_DEVICE static DecodeParts::Merge *mergeOf(const DecodeProblem &,
                                                        const DecodeTask &) {
    return nullptr;
  }
};

/// `parts` blocks for each task. Parts have `partTiles` tiles, or with 0, take
/// turns at the tiles.
struct SplitSchedule {
  template <typename Element, int HeadSize>
  using Outlet = BlockOutlet<Element, HeadSize>;
  int parts, partTiles;

  template <int RowBytes, typename Start, typename Attend>
  SPARSE_ATTN_DEVICE void run(const DecodeProblem &problem, Start start,
                              Attend attend) const {
    if (problem.tasks() == 0)
      return start();
    // The first parts come first, since the last may all be empty.
    int part = int(blockIdx.x) / problem.tasks();
    int number = int(blockIdx.x) % problem.tasks();
    DecodeTask task = startTask<RowBytes>(
        problem, number, part * (partTiles ? partTiles : kWarps), start);
    int tiles = task.tiles();
    int used = std::max(partTiles ? ceilDiv(tiles, partTiles)
                                  : std::min(ceilDiv(tiles, kWarps), parts),
                        1);
    int begin = part * partTiles;
    Segment segment = {0, tiles, part, used};
    if (partTiles)
      segment = {begin, begin + std::min(partTiles, tiles - begin)};
    if (used > 1)
      segment.slot = number * parts + part;
    if (part < used)
      attend(task, segment, part == 0 ? used : 0);
  }
  SPARSE_ATTN_DEVICE DecodeParts::Merge *mergeOf(const DecodeProblem &problem,
                                                 const DecodeTask &task) const {
    return parts > 1 ? &problem.parts.merges[problem.numberOf(task)] : nullptr;
  }
};

/// Lays all tasks end to end, and gives each block an equal stretch. So a block
/// continues at most one task and leaves at most one unfinished. Every block
/// adds up the lengths itself, which saves a launch.
struct AdaptiveSchedule {
  template <typename Element, int HeadSize>
  using Outlet = BlockOutlet<Element, HeadSize>;

  /// From a block's slot for the task that it starts to that for the task that
  /// it continues.
  static constexpr int kSlotGap = DecodeParts::kMostBlocks;
  /// There is a merge for each task, or if those are more, for each block.
  bool mergesByBlock;

  template <int RowBytes, typename Start, typename Attend>
  SPARSE_ATTN_DEVICE void run(const DecodeProblem &problem, Start start,
                              Attend attend) const {
    start();
    if (mergesByBlock && threadIdx.x == 0)
      problem.parts.merges[blockIdx.x].parts = 0;
    auto [number, before, share] = findStretch(problem);
    int64_t begin = blockIdx.x * share, stop = begin + share;
    for (; number < problem.tasks() && before < stop; ++number) {
      DecodeTask task = problem.load(number);
      int64_t after = before + costOf(task);
      auto tileAt = [&](int64_t cost) {
        return int(clamp<int64_t>(cost - before - kTaskCost, 0, task.tiles()));
      };
      Segment segment = {tileAt(begin), tileAt(stop)};
      int parts = 1;
      if (before < begin) {
        parts = 0;
        segment.slot = int(blockIdx.x) + kSlotGap;
      } else if (after > stop) {
        parts = int((after - begin + share - 1) / share);
        segment.slot = int(blockIdx.x);
      }
      attend(task, segment, parts);
      before = after;
    }
  }
  SPARSE_ATTN_DEVICE DecodeParts::Merge *mergeOf(const DecodeProblem &problem,
                                                 const DecodeTask &task) const {
    return &problem.parts.merges[mergesByBlock ? int(blockIdx.x)
                                               : problem.numberOf(task)];
  }

private:
  /// Starting and ending a task, in tiles.
  static constexpr int kTaskCost = 4;
  /// A smaller stretch costs more to merge than it saves.
  static constexpr int kLeastTiles = 2 * kWarps;

  /// A task with no tiles is never cut.
  SPARSE_ATTN_DEVICE static int costOf(const DecodeTask &task) {
    return task.places ? kTaskCost + task.tiles() : 1;
  }

  /// The block's first task, the cost of those before it, and its stretch.
  struct Stretch {
    int number;
    int64_t before, share;
  };

  SPARSE_ATTN_DEVICE static Stretch findStretch(const DecodeProblem &problem) {
    using Scan = cub::BlockScan<int64_t, kThreads, cub::BLOCK_SCAN_WARP_SCANS>;
    __shared__ typename Scan::TempStorage scanStorage;
    __shared__ Stretch found;
    auto cost = [&](int number) { return costOf(problem.load(number)); };
    int each = (problem.tasks() + kThreads - 1) / kThreads;
    int number = std::min(int(threadIdx.x) * each, problem.tasks());
    int end = std::min(number + each, problem.tasks());
    int64_t own = 0, before = 0, total = 0;
    for (int i = number; i < end; ++i)
      own += cost(i);
    Scan(scanStorage).ExclusiveSum(own, before, total);

    int64_t share = std::max<int64_t>((total + gridDim.x - 1) / gridDim.x,
                                      kTaskCost + kLeastTiles);
    int64_t start = blockIdx.x * share;
    if (start >= total)
      return {problem.tasks(), 0, share};
    if (start >= before && start < before + own) {
      for (int next;
           number + 1 < end && before + (next = cost(number)) <= start;
           ++number)
        before += next;
      found = {number, before, share};
    }
    __syncthreads();
    return found;
  }
};

} // namespace sparse_attn::gpu::decode

#endif // SPARSEATTN_LIB_RUNTIME_CUDA_DECODE_SCHEDULES_CUH
