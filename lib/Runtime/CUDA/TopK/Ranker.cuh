//===- Ranker.cuh - The exact top-k of one row -----------------*- CUDA -*-===//
//
// One pass counts the row into bins. Values above the boundary bin win, and
// those in it are ranked exactly: against one another if they are few, and
// otherwise by narrowing the range of their keys.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSEATTN_LIB_RUNTIME_CUDA_TOPK_RANKER_CUH
#define SPARSEATTN_LIB_RUNTIME_CUDA_TOPK_RANKER_CUH

#include "CUDA/TopK/BinnedRow.cuh"

namespace sparse_attn::gpu::top_k {

template <typename ElementType, int Group, int StashTiles>
struct Storage {
  using Element = ElementType;
  using Row = BinnedRow<Element, Group, StashTiles>;

  /// Of the values in the boundary bin, against a range of keys.
  struct alignas(16) Survey {
    /// With those above the bin.
    int above, inside;
    uint32_t least, most;
  };

  typename Row::Stash stash;
  Histogram histogram;
  /// This block's values in the boundary bin, each as its key and then its
  /// inverted column, and where they belong among the team's.
  uint64_t ownContenders[Histogram::kSpareWords];
  int firstOwn;
  Survey surveys[kWarps];
  int aboveCounts[kWarps];
  int listed, written;
  uint32_t cutoff;
};

template <typename Team, typename Storage, typename Row = typename Storage::Row>
class Ranker {
public:
  using Element = typename Storage::Element;

  SPARSE_ATTN_DEVICE Ranker(const TopKProblem &problem, Storage &storage,
                            TopKRow row)
      : problem(problem), storage(storage), row(row),
        values(problem.logitsOf<Element>(row.index), row.begin, row.end,
               Team::rank() * kWarps + warp, Team::size() * kWarps,
               storage.stash) {}

  SPARSE_ATTN_DEVICE void run() {
    int member = Team::rank() * kThreads + int(threadIdx.x);
    if (row.length() > problem.k()) [[likely]]
      writeBest();
    else
      problem.writeWhole(row, member, Team::size() * kThreads);
    if (problem.needsLookups()) [[unlikely]] {
      Team::syncGlobal();
      problem.lookUp<Element>(
          row, member, Team::size() * kThreads,
          [&](const Fault &fault) { record(problem.plan, fault); });
    }
  }

private:
  SPARSE_ATTN_DEVICE void writeBest() {
    if (threadIdx.x == 0)
      storage.listed = storage.written = 0;
    boundary =
        values.template findBoundary<Team>(storage.histogram, problem.k());

    Share share;
    if (boundary.inside > Histogram::kSpareWords) [[unlikely]] {
      share = narrowDown();
    } else {
      listContenders();
      rankContenders();
      if (problem.anyOrder)
        return;
      share = shareFromContenders();
    }
    writeInOrder(share);
  }

  using Survey = typename Storage::Survey;

  /// A warp's winners: those with keys above `cutoff`, and its first `ties`
  /// that equal it. They go to the result from `position`.
  struct Share {
    uint32_t cutoff;
    int ties, position;
  };

  static constexpr bool kAlone = Team::kMaxSize == 1;

  /// The whole team's, once they are listed.
  SPARSE_ATTN_DEVICE uint64_t *contenders() const {
    return kAlone ? storage.ownContenders : storage.histogram.spare();
  }

  /// Byte i counts the bits of byte i.
  SPARSE_ATTN_DEVICE static uint32_t countBytes(uint32_t bits) {
    bits -= bits >> 1 & 0x55555555;
    bits = (bits & 0x33333333) + (bits >> 2 & 0x33333333);
    return (bits + (bits >> 4)) & 0x0f0f0f0f;
  }

  /// Calls `body(i, before, marks)` for each tile of a group, with the number
  /// of the warp's marks that precede this lane's in order of column.
  template <typename Body>
  SPARSE_ATTN_DEVICE static void inColumnOrder(uint32_t marks, Body body) {
    // One scan serves all tiles, since no lane has more than 248 before it.
    uint32_t counts = countBytes(marks), before = warpSumBefore(counts);
    uint32_t lastBefore = __shfl_sync(kAllLanes, before, kWarpSize - 1);
    uint32_t lastCounts = __shfl_sync(kAllLanes, counts, kWarpSize - 1);
    int earlier = 0;
#pragma unroll
    for (int i = 0; i < Row::kGroup; ++i) {
      auto byte = [&](uint32_t word) { return int(word >> 8 * i & 0xff); };
      body(i, earlier + byte(before), uint32_t(byte(marks)));
      earlier += byte(lastBefore) + byte(lastCounts);
    }
  }

  /// Writes this lane's `marks` in order, from `position`.
  SPARSE_ATTN_DEVICE void writeMarked(int tile, uint32_t marks,
                                      int position) const {
    int32_t *to = problem.indices.at(row.index) + position + __popc(marks);
    while (marks) {
      int bit = kWordBits - 1 - __clz(int(marks));
      marks ^= 1u << bit;
      *--to = values.column(tile, bit) - row.origin;
    }
  }

  /// Writes a group's `marks` wherever the block has room.
  SPARSE_ATTN_DEVICE void writeAnywhere(int tile, uint32_t marks, int count) {
    int position = 0;
    if (laneId() == 0)
      position = atomicAdd(&storage.written, count);
    // A scan by votes, which unlike shuffles do not wait for one another.
    int before = boundary.aboveEarlier, own = __popc(marks);
#pragma unroll
    for (int weight = 1; weight <= Row::kGroup * Row::kLaneValues; weight *= 2)
      before += weight * __popc(__ballot_sync(kAllLanes, own & weight) &
                                ((1u << laneId()) - 1));
    writeMarked(tile, marks, before + __shfl_sync(kAllLanes, position, 0));
  }

  /// Gives every block the whole boundary bin. In any order, the values above
  /// it leave at once.
  SPARSE_ATTN_DEVICE void listContenders() {
    // A lane's latest contender waits here, so that its load holds nothing up.
    int column = -1;
    Element value = {};
    auto flush = [&] {
      if (column >= 0)
        storage.ownContenders[atomicAdd(&storage.listed, 1)] =
            uint64_t(rankKey(float(value))) << 32 | ~uint32_t(column);
    };
    int aboveCount = 0;
    values.classify(boundary.bin,
                    [&](int tile, uint32_t above, uint32_t inside) {
                      for (; inside; inside &= inside - 1) {
                        flush();
                        column = values.column(tile, __ffs(int(inside)) - 1);
                        value = values.value(tile, __ffs(int(inside)) - 1);
                      }
                      int count = warpSum(__popc(above));
                      aboveCount += count;
                      if (problem.anyOrder && count)
                        writeAnywhere(tile, above, count);
                      return true;
                    });
    flush();
    if (laneId() == 0)
      storage.aboveCounts[warp] = aboveCount;
    if constexpr (!kAlone) {
      if (threadIdx.x == 0)
        storage.firstOwn = boundary.insideEarlier;
      Team::sync();
      if (warp < Team::size() && (!problem.anyOrder || Team::rank() == 0)) {
        Storage &other = Team::in(warp, storage);
        for (int i = laneId(), count = other.listed, first = other.firstOwn;
             i < count; i += kWarpSize)
          contenders()[first + i] = other.ownContenders[i];
      }
    }
    Team::sync();
  }

  /// A few lanes count the contenders that beat each one.
  SPARSE_ATTN_DEVICE void rankContenders() {
    constexpr int kLanes = 4, kAtOnce = kThreads / kLanes;
    int count = boundary.inside, places = problem.k() - boundary.above;
    if (problem.anyOrder && Team::rank() != 0)
      return;
    for (int first = 0; first + warp * (kWarpSize / kLanes) < count;
         first += kAtOnce) {
      int index = first + int(threadIdx.x) / kLanes;
      uint64_t mine = contenders()[std::min(index, count - 1)];
      int rank = 0;
#pragma unroll 1
      for (int other = laneId() % kLanes; other < count;)
#pragma unroll
        for (int i = 0; i < 4; ++i, other += kLanes)
          rank += (other < count ? contenders()[other] : 0) > mine;
#pragma unroll
      for (int lanes = 1; lanes < kLanes; lanes *= 2)
        rank += __shfl_xor_sync(kAllLanes, rank, lanes);
      if (index >= count || laneId() % kLanes != 0)
        continue;
      if (problem.anyOrder && rank < places)
        *problem.indices.at(row.index, boundary.above + rank) =
            int(~uint32_t(mine)) - row.origin;
      if (rank == places - 1)
        storage.cutoff = uint32_t(mine >> 32);
    }
  }

  /// From how many values beat the cutoff, in all and before this warp, and how
  /// many before it equal the cutoff.
  SPARSE_ATTN_DEVICE Share makeShare(uint32_t cutoff, int above,
                                     int aboveBefore, int tiesBefore) const {
    int ties = problem.k() - above;
    return {cutoff, ties - tiesBefore,
            aboveBefore + std::min(tiesBefore, ties)};
  }

  SPARSE_ATTN_DEVICE Share shareFromContenders() const {
    __syncthreads();
    uint32_t cutoff = storage.cutoff;
    int above = 0, tiesBefore = 0;
    int aboveBefore = laneId() < warp ? storage.aboveCounts[laneId()] : 0;
    for (int i = laneId(); i < boundary.inside; i += kWarpSize) {
      uint64_t contender = contenders()[i];
      auto key = uint32_t(contender >> 32);
      bool isBefore = int(~uint32_t(contender)) < values.startColumn();
      above += key > cutoff;
      aboveBefore += key > cutoff && isBefore;
      tiesBefore += key == cutoff && isBefore;
    }
    return makeShare(cutoff, boundary.above + warpSum(above),
                     boundary.aboveEarlier + warpSum(aboveBefore),
                     warpSum(tiesBefore));
  }

  /// Surveys the boundary bin against the keys [low, high]. Returns the sums
  /// over the team, and those over the warps before this one in `before`.
  SPARSE_ATTN_DEVICE Survey survey(uint32_t low, uint32_t high,
                                   Survey &before) {
    auto overWarp = [](const Survey &part) {
      return Survey{warpSum(part.above), warpSum(part.inside),
                    __reduce_min_sync(kAllLanes, part.least),
                    __reduce_max_sync(kAllLanes, part.most)};
    };
    const Survey none = {0, 0, ~0u, 0};
    Survey mine = none, all = none;
    values.classify(
        boundary.bin, [&](int tile, uint32_t above, uint32_t inside) {
          mine.above += __popc(above);
          values.forEachKey(tile, inside, [&](uint32_t, uint32_t key) {
            mine.above += key > high;
            if (key >= low && key <= high) {
              ++mine.inside;
              mine.least = std::min(mine.least, key);
              mine.most = std::max(mine.most, key);
            }
          });
          return true;
        });
    if (mine = overWarp(mine); laneId() == 0)
      storage.surveys[warp] = mine;
    Team::sync();

    before = none;
    for (int i = laneId(); i < Team::size() * kWarps; i += kWarpSize) {
      Survey part = Team::in(i / kWarps, storage.surveys[i % kWarps]);
      all = {all.above + part.above, all.inside + part.inside,
             std::min(all.least, part.least), std::max(all.most, part.most)};
      if (i < Team::rank() * kWarps + warp)
        before.above += part.above, before.inside += part.inside;
    }
    before = overWarp(before);
    all = overWarp(all);
    Team::sync();
    return all;
  }

  /// Each round takes 11 bits off the range of keys, until one key is left.
  SPARSE_ATTN_DEVICE Share narrowDown() {
    for (uint32_t low = 0, high = ~0u;;) {
      Survey before, all = survey(low, high, before);
      if (all.least == all.most)
        return makeShare(all.least, all.above, before.above, before.inside);
      uint32_t span = all.most - all.least;
      int shift = std::max(32 - __clz(int(span)) - kBinBits, 0);
      storage.histogram.clear();
      __syncthreads();
      values.classify(boundary.bin, [&](int tile, uint32_t, uint32_t inside) {
        values.forEachKey(tile, inside, [&](uint32_t, uint32_t key) {
          if (key - all.least <= span)
            storage.histogram.add((key - all.least) >> shift);
        });
        return true;
      });
      uint32_t bin =
          storage.histogram.template find<Team>(problem.k() - all.above).bin;
      low = all.least + (bin << shift);
      high = low + std::min((1u << shift) - 1, all.most - low);
    }
  }

  SPARSE_ATTN_DEVICE void writeInOrder(Share share) const {
    if (share.position >= problem.k())
      return;
    values.classify(boundary.bin, [&](int tile, uint32_t won, uint32_t inside) {
      uint32_t tied = 0;
      values.forEachKey(tile, inside, [&](uint32_t bit, uint32_t key) {
        won |= key > share.cutoff ? bit : 0;
        tied |= key == share.cutoff ? bit : 0;
      });
      if (share.ties > 0 && __any_sync(kAllLanes, tied != 0)) {
        inColumnOrder(tied, [&](int i, int before, uint32_t bits) {
          won |= lowestBits(bits, share.ties - before) << 8 * i;
        });
        share.ties -= warpSum(__popc(tied));
      }
      if (int count = warpSum(__popc(won))) {
        inColumnOrder(won, [&](int i, int before, uint32_t bits) {
          writeMarked(tile + i, bits, share.position + before);
        });
        share.position += count;
      }
      return share.position < problem.k();
    });
  }

  const TopKProblem &problem;
  Storage &storage;
  TopKRow row;
  const int warp = warpId();
  Row values;
  Boundary boundary = {};
};

} // namespace sparse_attn::gpu::top_k

#endif // SPARSEATTN_LIB_RUNTIME_CUDA_TOPK_RANKER_CUH
