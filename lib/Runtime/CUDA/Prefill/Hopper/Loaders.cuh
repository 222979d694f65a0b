//===- Loaders.cuh - The warps that feed attention -------------*- CUDA -*-===//

#ifndef SPARSEATTN_LIB_RUNTIME_CUDA_PREFILL_HOPPER_LOADERS_CUH
#define SPARSEATTN_LIB_RUNTIME_CUDA_PREFILL_HOPPER_LOADERS_CUH

#include "CUDA/Prefill/Cursor.cuh"
#include "CUDA/Prefill/Hopper/Storage.cuh"

namespace sparse_attn::gpu::prefill {

/// Streams the tiles of K, or of V, into their ring.
template <typename Storage, bool IsKeys>
class CacheLoader {
public:
  SPARSE_ATTN_DEVICE CacheLoader(const Params &params, Storage &storage)
      : params(params), problem(params.problem), storage(storage) {}

  SPARSE_ATTN_DEVICE void run() {
    storage.forEachTask([&](Task &task) {
      if (task.tiles <= kDemandLead)
        demandTask();
      if (task.tiles > 0)
        task.firstGathered >= 0 ? loadGathered(task) : loadInPlace(task);
    });
  }

private:
  using Element = typename Storage::Element;
  using Tile = typename Storage::KeyTile;
  static constexpr int kKeys = Storage::kKeys;
  /// The next task is claimed this many tiles early. Sooner would spoil the
  /// balance, and later would leave the tensor cores waiting.
  static constexpr int kDemandLead = (128 << 10) / sizeof(Tile);
  static constexpr bool kIsTransposed = Storage::kIsFp8 && !IsKeys;

  SPARSE_ATTN_DEVICE void demandTask() {
    if (IsKeys && !params.standsAlone)
      storage.demand.publish(0);
  }

  SPARSE_ATTN_DEVICE bool hasScales() const {
    return IsKeys && problem.batch.kScale.isPerToken;
  }

  /// Waits for room, and tells the compute warps what the tile is.
  template <typename Pipe>
  SPARSE_ATTN_DEVICE int acquire(Pipe &pipe, unsigned at, Visit visit,
                                 int tilesLeft) {
    pipe.awaitEmpty(at);
    if (IsKeys && laneId() == 0)
      storage.visits[pipe.stage(at)] = visit;
    if (tilesLeft == kDemandLead + 1)
      demandTask();
    return pipe.stage(at);
  }

  SPARSE_ATTN_DEVICE static auto &pick(auto &ofKeys, auto &ofValues) {
    if constexpr (IsKeys)
      return ofKeys;
    else
      return ofValues;
  }

  SPARSE_ATTN_DEVICE void loadGathered(Task &task) {
    const GatheredTiles &tiles = problem.tiles;
    auto &pipe = pick(storage.kPipe, storage.vPipe);
    TileCursor<kKeys> cursor(problem, task);
    for (int left = task.tiles; left > 0; --left, ++step) {
      Visit visit = cursor.next();
      auto [block, offset] = problem.blockSize.divide(visit.firstKey);
      block += task.firstGathered;
      int stage = acquire(pipe, step, visit, left);
      uint64_t *barrier = pipe.expect(
          step,
          sizeof(Tile) + (hasScales() ? sizeof(storage.keyScales[0]) : 0));
      if (laneId() == 0) {
        ptx::cp_async_bulk(ptx::space_shared, ptx::space_global,
                           &pick(storage.k, storage.v)[stage],
                           tiles.blocks.at(task.kvHead, block, int(!IsKeys),
                                           offset * Storage::kRowBytes),
                           sizeof(Tile), barrier);
        if (hasScales())
          ptx::cp_async_bulk(ptx::space_shared, ptx::space_global,
                             storage.keyScales[stage],
                             tiles.keyScales.at(task.kvHead, block, offset),
                             sizeof(storage.keyScales[0]), barrier);
      }
      if (IsKeys && task.hasBadPage) [[unlikely]] {
#pragma unroll 1
        for (int row = laneId(); row < kKeys; row += kWarpSize)
          PageLookup(problem, task, visit.firstKey + row).get(problem, task);
      }
      pipe.publish(step);
    }
  }

  SPARSE_ATTN_DEVICE void loadInPlace(Task &task) {
    auto &pipe = [&]() -> auto & {
      if constexpr (kIsTransposed)
        return storage.rawPipe;
      else
        return pick(storage.kPipe, storage.vPipe);
    }();
    TileCursor<kKeys> cursor(problem, task);
    // Each lane has one box, whose page is asked for a tile ahead.
    int boxRow = laneId() * params.boxRows;
    bool hasBox = params.boxRows && boxRow < kKeys;
    Visit coming = cursor.next();
    PageLookup next(problem, task, coming.firstKey + boxRow, hasBox);
    for (int left = task.tiles; left > 0; --left, ++step, ++rawStep) {
      unsigned at = kIsTransposed ? rawStep : step;
      Visit visit = coming;
      Batch::Slot slot = next.get(problem, task);
      if (left > 1) {
        coming = cursor.next();
        next = {problem, task, coming.firstKey + boxRow, hasBox};
      }
      int stage = acquire(pipe, at, visit, left);
      Tile &tile = [&]() -> Tile & {
        if constexpr (kIsTransposed)
          return storage.raw[stage];
        else
          return pick(storage.k, storage.v)[stage];
      }();
      bool byBoxes = params.boxRows && visit.firstKey + kKeys <= task.keys;
      if (byBoxes) {
        uint64_t *barrier = pipe.expect(at, sizeof(Tile));
        if (hasBox)
          copyBox(task, slot, tile.band(boxRow), barrier);
      }
      if (!byBoxes || hasScales())
        copyKeys(task, visit.firstKey, byBoxes ? nullptr : &tile, stage);
      pipe.publish(at);
    }
  }

  /// TMA fills the box of a bad page with zeros.
  SPARSE_ATTN_DEVICE void copyBox(const Task &task, Batch::Slot slot, void *to,
                                  uint64_t *barrier) {
    const CacheMap &cache = pick(params.k, params.v);
    int start = slot.page < 0
                    ? -1
                    : slot.page * cache.pageStep + task.kvHead * cache.headStep;
    const int32_t box[] = {0, 0, 0, slot.offset / kPanelRows, start};
    ptx::cp_async_bulk_tensor(ptx::space_shared, ptx::space_global, to,
                              &cache.map, box, barrier);
  }

  /// Copies each key's scale, and its row unless `tile` is null.
  SPARSE_ATTN_DEVICE void copyKeys(Task &task, int firstKey, Tile *tile,
                                   int stage) {
    const Batch &batch = problem.batch;
    PageLookup next(problem, task, firstKey + laneId());
#pragma unroll 1
    for (int first = 0; first < kKeys; first += kWarpSize) {
      Batch::Slot slot = next.get(problem, task);
      next = {problem, task, firstKey + first + kWarpSize + laneId(),
              first + kWarpSize < kKeys};
      if (hasScales())
        copyKeyScale(&storage.keyScales[stage][first + laneId()], batch, slot,
                     task.kvHead);
      if (tile)
        copyRows<Element, kWarpSize>(
            *tile, first, rowAt(pick(batch.k, batch.v), slot, task.kvHead),
            batch.cacheType);
    }
    if (tile)
      finishRows<Element>(*tile, 0, kKeys, batch.cacheType);
    awaitCopies();
    fenceAsync();
  }

  const Params &params;
  const PrefillProblem &problem;
  Storage &storage;
  /// The second counts only the tiles that are read in place.
  unsigned step = 0, rawStep = 0;
};

/// Transposes the e4m3 values that are read in place.
template <typename Storage>
SPARSE_ATTN_DEVICE void transposeValues(Storage &storage) {
  unsigned step = 0, rawStep = 0;
  storage.forEachTask([&](const Task &task) {
    if constexpr (Storage::kIsFp8) {
      if (task.firstGathered >= 0) {
        step += task.tiles;
        return;
      }
      for (int left = task.tiles; left > 0; --left, ++step, ++rawStep) {
        storage.rawPipe.awaitFull(rawStep);
        storage.vPipe.awaitEmpty(step);
#pragma unroll 1
        for (int first = 0; first < Storage::kKeys; first += kWarpSize)
          transposeRows(storage.raw[storage.rawPipe.stage(rawStep)], first,
                        storage.v[storage.vPipe.stage(step)]);
        fenceAsync();
        storage.rawPipe.release(rawStep);
        storage.vPipe.publish(step);
      }
    }
  });
}

} // namespace sparse_attn::gpu::prefill

#endif // SPARSEATTN_LIB_RUNTIME_CUDA_PREFILL_HOPPER_LOADERS_CUH
