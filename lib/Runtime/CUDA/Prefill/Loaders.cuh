//===- Loaders.cuh - The warps that feed attention -------------*- CUDA -*-===//

#ifndef SPARSEATTN_LIB_RUNTIME_CUDA_PREFILL_LOADERS_CUH
#define SPARSEATTN_LIB_RUNTIME_CUDA_PREFILL_LOADERS_CUH

#include "CUDA/Prefill/Scheduler.cuh"

namespace sparse_attn::gpu::prefill {

/// A tile's rows wherever they lie, each lane holding the addresses of four.
template <int HeadSize>
class GatheredRows {
public:
  /// Row i is at `rowAddress(i)`, or is zeros if that is null.
  template <typename RowAddress>
  SPARSE_ATTN_DEVICE explicit GatheredRows(RowAddress rowAddress) {
#pragma unroll
    for (int i = 0; i < kEach; ++i)
      addresses[i] =
          reinterpret_cast<uint64_t>(rowAddress(i * kWarpSize + laneId()));
  }

  /// Returns once the tensor cores can read the tile.
  SPARSE_ATTN_DEVICE void copyTo(SharedTile<HeadSize> &tile) const {
    constexpr int kRowVectors = SharedTile<HeadSize>::kRowVectors;
    int vector = laneId() % kRowVectors;
#pragma unroll 1
    for (int row = laneId() / kRowVectors; row < kWarpSize;
         row += kWarpSize / kRowVectors) {
      uint32_t to = sharedAddress(tile.at(row, vector));
#pragma unroll
      for (int i = 0; i < kEach; ++i) {
        uint64_t from = __shfl_sync(kAllLanes, addresses[i], row);
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(
                         to + i * kWarpSize * HeadSize * int(sizeof(Half))),
                     "l"(from + vector * 16), "r"(from ? 16 : 0)
                     : "memory");
      }
    }
    asm volatile("cp.async.wait_all;" ::: "memory");
    ptx::fence_proxy_async(ptx::space_shared);
  }

private:
  static constexpr int kEach = kTileRows / kWarpSize;
  uint64_t addresses[kEach];
};

/// Streams the blocks of one cache, K or V, into its ring of tiles.
template <int HeadSize>
class CacheLoader {
public:
  SPARSE_ATTN_DEVICE CacheLoader(const Params &params,
                                 Storage<HeadSize> &storage, bool isKeys)
      : params(params), storage(storage), isKeys(isKeys) {}

  SPARSE_ATTN_DEVICE void load(Task &task) {
    forEachBlock(task, [&](int block) {
      // Slots past the last key can hold NaN, which a weight of 0 would not
      // cancel, so a block that has some is gathered with zeros there.
      if (params.boxRows && (block + 1) * kBlockSize <= task.keys)
        copyBoxes(task, block);
      else
        gather(task, block);
      ++step;
    });
  }

private:
  using Tile = SharedTile<HeadSize>;

  SPARSE_ATTN_DEVICE auto &pipe() {
    return isKeys ? storage.kPipe : storage.vPipe;
  }

  SPARSE_ATTN_DEVICE Tile &acquire(int block) {
    int stage = pipe().stage(step);
    pipe().awaitEmpty(step);
    if (isKeys && laneId() == 0)
      storage.blockOf[stage] = block;
    return (isKeys ? storage.k : storage.v)[stage];
  }

  SPARSE_ATTN_DEVICE Batch::Slot locate(Task &task, int key) {
    return params.problem.batch.locate(task.request, key,
                                       [&](const Fault &fault) {
                                         atomicOr(&task.poisoned, 1);
                                         record(params.problem.plan, fault);
                                       });
  }

  /// Each lane copies one box. TMA fills those of a bad page with zeros.
  SPARSE_ATTN_DEVICE void copyBoxes(Task &task, int block) {
    int row = laneId() * params.boxRows;
    Batch::Slot slot = {};
    if (row < kTileRows)
      slot = locate(task, block * kBlockSize + row);
    Tile &tile = acquire(block);
    uint64_t *barrier = pipe().publishAfter(step, sizeof(Tile));
    if (row < kTileRows) {
      const CacheMap &cache = isKeys ? params.k : params.v;
      int start = slot.page < 0 ? -1
                                : slot.page * cache.pageStep +
                                      task.kvHead * cache.headStep;
      const int32_t box[] = {0, 0, 0, slot.offset / kPanelRows, start};
      ptx::cp_async_bulk_tensor(ptx::space_cluster, ptx::space_global,
                                tile.band(row), &cache.map, box, barrier);
    }
  }

  SPARSE_ATTN_DEVICE void gather(Task &task, int block) {
    const Batch &batch = params.problem.batch;
    GatheredRows<HeadSize> rows([&](int row) -> const Half * {
      int key = block * kBlockSize + row;
      if (key >= task.keys)
        return nullptr;
      auto [page, offset] = locate(task, key);
      if (page < 0)
        return nullptr;
      return (isKeys ? batch.k : batch.v).at(page, task.kvHead, offset);
    });
    rows.copyTo(acquire(block));
    pipe().publish(step);
  }

  const Params &params;
  Storage<HeadSize> &storage;
  const bool isKeys;
  unsigned step = 0;
};

/// The warp that loads K also schedules. It runs out of blocks shortly before
/// the others do, which is the latest that a task can be claimed in time.
template <int HeadSize>
SPARSE_ATTN_DEVICE void scheduleAndLoadKeys(const Params &params,
                                            Storage<HeadSize> &storage) {
  CacheLoader loader(params, storage, /*isKeys=*/true);
  for (unsigned step = 0;; ++step) {
    storage.taskPipe.awaitEmpty(step);
    Task &task = storage.tasks[storage.taskPipe.stage(step)];
    describeTask(params.problem, claimTask(params, step), task);
    storage.taskPipe.publish(step);
    __syncwarp();
    if (task.blocks < 0)
      return;
    loader.load(task);
  }
}

template <int HeadSize>
SPARSE_ATTN_DEVICE void loadValues(const Params &params,
                                   Storage<HeadSize> &storage) {
  CacheLoader loader(params, storage, /*isKeys=*/false);
  storage.forEachTask([&](Task &task) { loader.load(task); });
}

template <int HeadSize>
SPARSE_ATTN_DEVICE void loadQueries(const Params &params,
                                    Storage<HeadSize> &storage) {
  unsigned step = 0;
  storage.forEachTask([&](const Task &task) {
    if (task.blocks == 0)
      return;
    GatheredRows<HeadSize> rows([&](int row) {
      return row < task.queries
                 ? params.problem.batch.q.at(task.firstToken + row, task.head)
                 : nullptr;
    });
    storage.qPipe.awaitEmpty(step);
    rows.copyTo(storage.q);
    storage.qPipe.publish(step++);
  });
}

} // namespace sparse_attn::gpu::prefill

#endif // SPARSEATTN_LIB_RUNTIME_CUDA_PREFILL_LOADERS_CUH
