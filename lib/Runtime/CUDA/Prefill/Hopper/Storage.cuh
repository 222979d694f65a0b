//===- Storage.cuh - What the warps of attention share ---------*- CUDA -*-===//

#ifndef SPARSEATTN_LIB_RUNTIME_CUDA_PREFILL_HOPPER_STORAGE_CUH
#define SPARSEATTN_LIB_RUNTIME_CUDA_PREFILL_HOPPER_STORAGE_CUH

#include "CUDA/Prefill/Epilogue.cuh"
#include "CUDA/Prefill/SmallCall.cuh"
#include "CUDA/Wgmma.cuh"

namespace sparse_attn::gpu::prefill {

/// Two warpgroups compute, with a slice to a warp, and a third loads.
inline constexpr int kComputeWarps = kSlices;
inline constexpr int kThreads = 3 * wgmma::kThreads;

/// A cache as TMA sees it. One box brings whole rows of a page, which takes
/// four of TMA's five dimensions, so pages and heads share the last.
struct CacheMap {
  CUtensorMap map;
  int pageStep, headStep;
};

struct Params {
  CacheMap k, v;
  PrefillProblem problem;
  /// The rows that one TMA copy brings. With 0, rows are copied one by one.
  int boxRows;
  /// There are at most two tasks a block, and they fit an `OwnPlan`.
  bool standsAlone;
  /// The problem is plain too.
  bool isQuick;

  SPARSE_ATTN_DEVICE Plan planOr(OwnPlan &own) const {
    return standsAlone ? own.get(problem) : problem.plan;
  }
};

/// For products of `Element` with tiles of `Keys` keys.
template <typename ElementType, int HeadSize, int Keys>
struct Storage {
  using Element = ElementType;
  static constexpr int kHeadSize = HeadSize, kKeys = Keys;
  static constexpr bool kIsFp8 = kIsE4M3<Element>;
  static constexpr int kRowBytes = HeadSize * sizeof(Element);
  /// Otherwise they move on to registers, which halves the first product's
  /// shared traffic.
  static constexpr bool kHoldsQueries = kIsFp8 || HeadSize == 256;
  static constexpr int kComputeRegisters = kIsFp8 ? 240 : 232;
  static constexpr int kLoadRegisters = 504 - 2 * kComputeRegisters;

  using KeyTile = SharedTile<Keys, kRowBytes>;
  /// In e4m3 it is transposed, with a constant band to add up the weights.
  using ValueTile =
      std::conditional_t<kIsFp8, SharedTile<HeadSize + kPanelRows, Keys>,
                         KeyTile>;
  static constexpr int kValueStages = sizeof(KeyTile) > 16384 ? 2 : 4;
  static constexpr int kKeyStages =
      std::max(kValueStages, HeadSize == 256 ? 2 : 3);
  static constexpr int kRawStages = 3;

  KeyTile k[kKeyStages];
  ValueTile v[kValueStages];
  SharedTile<kTaskRows, kRowBytes> q;
  Staging staging[kComputeWarps];
  /// Values from e4m3 pages, before they are transposed.
  std::conditional_t<kIsFp8, KeyTile, char> raw[kRawStages];
  alignas(16) float keyScales[kKeyStages][Keys];
  Visit visits[kKeyStages];
  float reserveReferences[kTaskRows];
  Task tasks[2];
  OwnPlan ownPlan;
  Pipeline<kKeyStages> kPipe;
  Pipeline<kValueStages> vPipe;
  Pipeline<kRawStages> rawPipe;
  Pipeline<2> taskPipe;
  /// Has no buffer: it lets the scheduler go on. The warp that loads K asks
  /// for the next task by it, or the one that plans says that it has.
  Pipeline<1> demand;

  /// The whole block calls this, and a barrier must follow.
  SPARSE_ATTN_DEVICE void init() {
    if constexpr (kIsFp8) {
      // A quarter each, since the four lanes of a row add theirs up.
      constexpr uint32_t kQuarters = 0x28282828;
      for (ValueTile &tile : v)
        fillRow(reinterpret_cast<uint32_t *>(tile.band(HeadSize)), 0,
                kPanelRows * Keys / 4, kQuarters, int(threadIdx.x), kThreads);
    }
    if (threadIdx.x != 0)
      return;
    kPipe.init(kComputeWarps);
    vPipe.init(kComputeWarps);
    rawPipe.init(1);
    // All warps but the one that schedules.
    taskPipe.init(kThreads / kWarpSize - 1);
    demand.init(1);
  }

  SPARSE_ATTN_DEVICE Task &awaitTask(unsigned step) {
    taskPipe.awaitFull(step);
    return tasks[taskPipe.stage(step)];
  }

  /// Runs `body` on each task that the scheduler hands out.
  template <typename Body>
  SPARSE_ATTN_DEVICE void forEachTask(Body body) {
    for (unsigned step = 0;; ++step) {
      Task &task = awaitTask(step);
      if (task.tiles < 0)
        return;
      body(task);
      taskPipe.release(step);
    }
  }
};

} // namespace sparse_attn::gpu::prefill

#endif // SPARSEATTN_LIB_RUNTIME_CUDA_PREFILL_HOPPER_STORAGE_CUH
