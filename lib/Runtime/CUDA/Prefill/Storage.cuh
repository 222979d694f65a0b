//===- Storage.cuh - What the warps of attention share ---------*- CUDA -*-===//

#ifndef SPARSEATTN_LIB_RUNTIME_CUDA_PREFILL_STORAGE_CUH
#define SPARSEATTN_LIB_RUNTIME_CUDA_PREFILL_STORAGE_CUH

#include "CUDA/Wgmma.cuh"

namespace sparse_attn::gpu::prefill {

static_assert(kBlockSize == kTileRows);

/// Two warpgroups compute, on 64 queries each, and a third loads.
inline constexpr int kComputeWarps = 2 * wgmma::kWarps;
inline constexpr int kThreads = 3 * wgmma::kThreads;
inline constexpr int kComputeRegisters = 232, kLoadRegisters = 40;

/// A cache as TMA sees it. One box brings whole rows of a page, which takes
/// four of TMA's five dimensions, so pages and heads share the last.
struct CacheMap {
  CUtensorMap map;
  int pageStep, headStep;
};

struct Params {
  CacheMap k, v;
  PrefillProblem problem;
  /// The rows that one TMA copy brings. With 0, rows are gathered one by one.
  int boxRows;
  /// With at most two tasks a block there is nothing to balance, so the kernel
  /// needs no counter and plans for itself. That saves a small call a launch.
  bool standsAlone;
};

/// One head of one block of queries.
struct Task {
  /// How many key blocks it attends to; negative when no task is left.
  int blocks;
  int request, head, kvHead;
  int firstToken, queries;
  /// Of its first query.
  int position;
  int keys;
  int poisoned;
  /// The words of `attended` that are in use.
  int words;
  uint32_t attended[kMaxKeyBlocks / kWordBits];
};

template <int HeadSize>
struct Storage {
  static constexpr int kStages = HeadSize == 128 ? 2 : 4;
  using Tile = SharedTile<HeadSize>;

  Tile k[kStages], v[kStages], q, out;
  Task tasks[2];
  float2 reserveReferences[kComputeWarps * kWarpSize];
  /// The block that each stage of `k` holds.
  int blockOf[kStages];
  Pipeline<kStages> kPipe, vPipe;
  Pipeline<1> qPipe;
  Pipeline<2> taskPipe;

  SPARSE_ATTN_DEVICE void init() {
    kPipe.init(kComputeWarps);
    vPipe.init(kComputeWarps);
    qPipe.init(kComputeWarps);
    // The warps that load V and Q read tasks too.
    taskPipe.init(kComputeWarps + 2);
  }

  /// Runs `body` on each task that the scheduler hands out.
  template <typename Body>
  SPARSE_ATTN_DEVICE void forEachTask(Body body) {
    for (unsigned step = 0;; ++step) {
      taskPipe.awaitFull(step);
      Task &task = tasks[taskPipe.stage(step)];
      if (task.blocks < 0)
        return;
      body(task);
      taskPipe.release(step);
    }
  }
};

} // namespace sparse_attn::gpu::prefill

#endif // SPARSEATTN_LIB_RUNTIME_CUDA_PREFILL_STORAGE_CUH
