//===- Storage.cuh - What the warps of the indexer share -------*- CUDA -*-===//
//
// A persistent kernel. The queries of a run stay in shared memory, and its keys
// stream past.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSEATTN_LIB_RUNTIME_CUDA_INDEXER_STORAGE_CUH
#define SPARSEATTN_LIB_RUNTIME_CUDA_INDEXER_STORAGE_CUH

#include "CUDA/Wgmma.cuh"

namespace sparse_attn::gpu::indexer {

/// Each of these warpgroups has 128 heads of the run. If one would have all,
/// each takes its own tiles of keys instead. One more warpgroup loads.
inline constexpr int kGroups = 3, kGroupHeads = kRunHeads / kGroups;
inline constexpr int kComputeWarps = kGroups * wgmma::kWarps;
inline constexpr int kThreads = (kGroups + 1) * wgmma::kThreads;
inline constexpr int kComputeRegisters = 144,
                     kLoadRegisters = 512 - kGroups * kComputeRegisters;
inline constexpr int kTileKeys = wgmma::kRows;
/// A run is cut into parts at multiples of this.
inline constexpr int kPartKeys = kGroups * kTileKeys;

/// Some of the keys of one run.
struct Task {
  int token;
  /// Has no tokens when no task is left.
  Run run;
  int begin, end;
};

template <int HeadCount, bool ForHopper>
struct Storage {
  static constexpr int kHeads = HeadCount;
  static constexpr bool kIsForHopper = ForHopper;
  static constexpr int kStageTiles = ForHopper ? kGroups : 1;
  static constexpr int kKeyStages = 5, kTaskStages = ForHopper ? 2 : 1;

  SharedTile<kRunHeads, kIndexerHeadSize> q[kTaskStages];
  SharedTile<kTileKeys, kIndexerHeadSize> k[kKeyStages][kStageTiles];
  float scales[kKeyStages][kStageTiles][kTileKeys];
  alignas(8) float weights[kTaskStages][kRunHeads];
  Task tasks[kTaskStages];
  Pipeline<kKeyStages> keyPipe;
  /// These two hand over the same stage: its task at once, and its queries
  /// later.
  Pipeline<kTaskStages> taskPipe, queryPipe;

  SPARSE_ATTN_DEVICE void init() {
    keyPipe.init(kComputeWarps, kStageTiles);
    taskPipe.init(kComputeWarps + kStageTiles);
    queryPipe.init(1);
  }

  /// Runs `body(task, step)` on each task that is handed out.
  template <typename Body>
  SPARSE_ATTN_DEVICE void forEachTask(Body body) {
    for (unsigned step = 0;; ++step) {
      taskPipe.awaitFull(step);
      const Task &task = tasks[taskPipe.stage(step)];
      if (uniform(task.run.tokens) == 0)
        return;
      body(task, step);
      taskPipe.release(step);
    }
  }
};

} // namespace sparse_attn::gpu::indexer

#endif // SPARSEATTN_LIB_RUNTIME_CUDA_INDEXER_STORAGE_CUH
