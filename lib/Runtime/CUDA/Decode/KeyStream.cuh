//===- KeyStream.cuh - One warp's tiles on their way in --------*- CUDA -*-===//

#ifndef SPARSEATTN_LIB_RUNTIME_CUDA_DECODE_KEYSTREAM_CUH
#define SPARSEATTN_LIB_RUNTIME_CUDA_DECODE_KEYSTREAM_CUH

#include "CUDA/Decode/Storage.cuh"

namespace sparse_attn::gpu::decode {

/// Tiles `first`, `first + step` and so on, below `end`.
struct TileRange {
  int first, step, end;
};

__device__ __noinline__ inline void
recordBadPage(const DecodeProblem &problem, int index, int kvHead, int key) {
  for (bool isValues : {false, true})
    problem.slotOf(index, kvHead, key, isValues,
                   [&](const Fault &fault) { record(problem.plan, fault); });
}

/// Finds the rows of many tiles at once: each lane takes one run of keys, which
/// is a whole tile unless pages or blocks are small. That needs a load from the
/// list and then one from the table. Loads return in order, so each is made a
/// batch ahead of its use, and before that step's copies.
template <typename Storage>
class KeyStream {
  using Tile = typename Storage::Tile;
  using Runs = typename Storage::Runs;

public:
  static constexpr int kStages = Storage::kStages;

  SPARSE_ATTN_DEVICE KeyStream(const DecodeProblem &problem,
                               const DecodeTask &task, TileRange tiles,
                               Storage &storage, int warp)
      : problem(problem), task(task), ring(storage.warps[warp].ring),
        runs(storage.runs[warp]), runBits(problem.runBits),
        batchStep(tiles.step * kWarpSize << runBits),
        end(std::min(tiles.end * kDecodeTileKeys, task.places)) {
    int row = laneId() << runBits;
    place =
        (tiles.first + row / kDecodeTileKeys * tiles.step) * kDecodeTileKeys +
        row % kDecodeTileKeys;
    block = loadBlock();
    loadPages();
  }

  /// Starts the copy of the warp's tile number `turn`.
  SPARSE_ATTN_DEVICE void fill(int turn) {
    if (runOf(turn, 0, runBits) % kWarpSize == 0)
      publishBatch(runOf(turn, 0, runBits));
    // With the usual size as a constant, this takes a third fewer instructions.
    if (runBits == kTileBits) [[likely]]
      copyTile(turn, kTileBits);
    else
      copyTile(turn, runBits);
    if (hasScales() && laneId() < kDecodeTileKeys) {
      int key = keyOf(turn, laneId());
      copyFloatOrZero(scales(turn) + laneId(),
                      problem.batch.kScale.at(
                          runs.pages[runOf(turn, laneId(), runBits)],
                          task.kvHead, problem.pageSize.divide(key).remainder),
                      key >= task.request.keys);
    }
  }

  /// Ends a step, with or without a `fill`, and waits for the oldest tile.
  SPARSE_ATTN_DEVICE static void advance() {
    asm volatile(
        "cp.async.commit_group; cp.async.wait_group %0;" ::"n"(kStages - 1)
        : "memory");
    __syncwarp();
  }

  SPARSE_ATTN_DEVICE Tile &tile(int turn) const {
    return ring[unsigned(turn) % kStages];
  }
  SPARSE_ATTN_DEVICE bool hasScales() const {
    return kIsE4M3<typename Storage::Element> &&
           problem.batch.kScale.isPerToken;
  }
  SPARSE_ATTN_DEVICE float *scales(int turn) const {
    return runs.scales[unsigned(turn) % kStages];
  }
  /// Is past the request's keys for a row that holds none.
  SPARSE_ATTN_DEVICE int keyOf(int turn, int row) const {
    return runs.keys[runOf(turn, row, runBits)] + inRun(row, runBits);
  }
  SPARSE_ATTN_DEVICE bool metBadPage() const {
    return __any_sync(kAllLanes, isPoisoned);
  }

private:
  static constexpr int kTileBits = std::countr_zero(unsigned(kDecodeTileKeys));

  SPARSE_ATTN_DEVICE static unsigned runOf(int turn, unsigned row, int bits) {
    return ((unsigned(turn) << (kTileBits - bits)) + (row >> bits)) %
           Runs::kCount;
  }
  SPARSE_ATTN_DEVICE static int inRun(int row, int bits) {
    return row & ((1 << bits) - 1);
  }

  /// Up to eight lanes copy neighbouring vectors of a row.
  SPARSE_ATTN_DEVICE void copyTile(int turn, int bits) {
    Tile &to = tile(turn);
    uint64_t policy = streamingPolicy();
    constexpr int kLanes = std::min(Tile::kRowVectors, 8);
    RunRows run;
    int keysLeft;
#pragma unroll
    for (int first = 0; first < kDecodeTileKeys; first += kWarpSize / kLanes) {
      int row = first + laneId() / kLanes;
      if (first == 0 || bits < kTileBits) {
        run = runs.rows[runOf(turn, row, bits)];
        keysLeft = task.request.keys - runs.keys[runOf(turn, row, bits)];
      }
      auto copy = [&](int line, const char *from, int64_t stride) {
        from += unsigned(inRun(row, bits)) * uint64_t(stride) +
                laneId() % kLanes * sizeof(uint4);
#pragma unroll
        for (int i = 0; i < Tile::kRowVectors; i += kLanes)
          copyOrZero(to.at(line, laneId() % kLanes, i),
                     from + i * sizeof(uint4), inRun(row, bits) >= keysLeft,
                     policy);
      };
      copy(row, run.k, problem.batch.k.stride[2]);
      copy(kDecodeTileKeys + row, run.v, problem.batch.v.stride[2]);
    }
  }

  /// A row that holds no key becomes zeros, since a weight of 0 would not
  /// cancel a NaN.
  SPARSE_ATTN_DEVICE static void copyOrZero(char *to, const char *from,
                                            bool isEmpty, uint64_t policy) {
    asm volatile("{.reg .pred isEmpty; setp.ne.u32 isEmpty, %2, 0;"
                 "cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, "
                 "isEmpty, %3;}" ::"r"(sharedAddress(to)),
                 "l"(from), "r"(int(isEmpty)), "l"(policy));
  }

  SPARSE_ATTN_DEVICE IndexCell::Loaded loadBlock() const {
    return problem.lists.ids
        .cell(task.list + problem.blockSize.divide(place).quotient, place < end)
        .load();
  }

  /// Asks for the pages of the run at `place`, and moves on.
  SPARSE_ATTN_DEVICE void loadPages() {
    key = problem.lists.isPresent
              ? problem.keyInBlock(task, block.get(),
                                   problem.blockSize.divide(place).remainder)
          : place < end ? DecodeProblem::keyInRanges(task, place)
                        : kNoKey;
    int64_t entry =
        problem.tableOf(task.index, task.kvHead, /*isValues=*/false) +
        problem.pageSize.divide(key).quotient;
    const IndexView &tables = problem.batch.blockTables;
    keyPage = tables.cell(entry, key != kNoKey, /*absent=*/0).load();
    valuePage =
        tables
            .cell(entry + problem.tableValueStride, key != kNoKey, /*absent=*/0)
            .load();
    place += batchStep;
    block = loadBlock();
  }

  SPARSE_ATTN_DEVICE void publishBatch(unsigned firstRun) {
    const Batch &batch = problem.batch;
    uint32_t k = keyPage.get(), v = valuePage.get();
    if (std::max(k, v) >= uint32_t(batch.pages()) && key != kNoKey)
        [[unlikely]] {
      recordBadPage(problem, task.index, task.kvHead, key);
      isPoisoned = true;
      key = kNoKey;
    }
    auto offset = unsigned(problem.pageSize.divide(key).remainder);
    runs.rows[firstRun + laneId()] = {batch.k.at(k, task.kvHead, offset),
                                      batch.v.at(v, task.kvHead, offset)};
    if (hasScales())
      runs.pages[firstRun + laneId()] = int(k);
    runs.keys[firstRun + laneId()] = key;
    // Only a warp that has another batch takes the time.
    if (__any_sync(kAllLanes, place < end))
      loadPages();
    __syncwarp();
  }

  const DecodeProblem &problem;
  const DecodeTask &task;
  Tile *ring;
  Runs &runs;
  const int runBits, batchStep, end;
  /// This lane's run in the next batch.
  int key;
  IndexCell::Loaded keyPage, valuePage;
  /// And in the one after.
  int place;
  IndexCell::Loaded block;
  bool isPoisoned = false;
};

} // namespace sparse_attn::gpu::decode

#endif // SPARSEATTN_LIB_RUNTIME_CUDA_DECODE_KEYSTREAM_CUH
