//===- Histogram.cuh - Finding the bin that holds a rank -------*- CUDA -*-===//

#ifndef SPARSEATTN_LIB_RUNTIME_CUDA_TOPK_HISTOGRAM_CUH
#define SPARSEATTN_LIB_RUNTIME_CUDA_TOPK_HISTOGRAM_CUH

#include "CUDA/Team.cuh"

namespace sparse_attn::gpu::top_k {

inline constexpr int kThreads = 512, kWarps = kThreads / kWarpSize;
inline constexpr int kBinBits = 11, kBins = 1 << kBinBits;

/// Calls `body(rank, value)` with each block's copy of `shared`. It loads them
/// all first, with no branch, so that the loads overlap.
template <typename Team, typename T, typename Body>
SPARSE_ATTN_DEVICE void forEachCopy(T &shared, Body body) {
  T copies[Team::kMaxSize];
#pragma unroll
  for (int rank = 0; rank < Team::kMaxSize; ++rank)
    copies[rank] = Team::in(rank & (Team::size() - 1), shared);
#pragma unroll
  for (int rank = 0; rank < Team::kMaxSize; ++rank)
    body(rank, rank < Team::size() ? copies[rank] : T());
}

/// A bin, and how many values are above it and in it: over the team, and over
/// the blocks before this one.
struct Boundary {
  int bin;
  int above, inside;
  int aboveEarlier, insideEarlier;
};

/// Lives in shared memory. Each block counts its own values, and a search reads
/// only two short lines of each block's counts.
class Histogram {
public:
  /// The counts' memory, for other use once the team has synced after a search.
  static constexpr int kSpareWords = kBins / 2;
  SPARSE_ATTN_DEVICE uint64_t *spare() {
    return reinterpret_cast<uint64_t *>(counts);
  }

  /// A barrier must follow.
  SPARSE_ATTN_DEVICE void clear() {
    static_assert(kBins == 4 * kThreads);
    reinterpret_cast<int4 *>(counts)[threadIdx.x] = {};
    if (threadIdx.x < kWarpSize)
      lineSums[threadIdx.x] = 0;
  }
  SPARSE_ATTN_DEVICE void add(unsigned bin) { atomicAdd(&counts[bin], 1); }

  /// With few values, summing the lines as they come is quicker than `find`.
  SPARSE_ATTN_DEVICE void addAndSum(unsigned bin) {
    add(bin);
    atomicAdd(&lineSums[bin / kLineBins], 1);
  }
  SPARSE_ATTN_DEVICE Boundary findSummed(int rank) {
    __syncthreads();
    return search<SoloTeam>(rank);
  }

  /// Finds the bin of the value with rank `rank`, counted from 1 at the top.
  /// The team must sync again before a block clears its counts or exits.
  template <typename Team>
  SPARSE_ATTN_DEVICE Boundary find(int rank) {
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kWarpSize; i += kWarps) {
      int line = i + int(threadIdx.x) / kWarpSize;
      int2 pair = pairAt(line, laneId());
      int sum = warpSum(pair.x + pair.y);
      if (laneId() == 0)
        lineSums[line] = sum;
    }
    Team::sync();
    // Alone, every warp searching is quicker than a barrier.
    if constexpr (Team::kMaxSize == 1)
      return search<Team>(rank);
    if (threadIdx.x < kWarpSize)
      if (Boundary boundary = search<Team>(rank); laneId() == 0)
        found = boundary;
    __syncthreads();
    return found;
  }

private:
  static constexpr int kLineBins = kBins / kWarpSize;

  SPARSE_ATTN_DEVICE int2 &pairAt(int line, int pair) {
    return reinterpret_cast<int2 *>(counts)[line * kWarpSize + pair];
  }

  /// Lanes go from the top down, over the lines and then over pairs of bins.
  template <typename Team>
  SPARSE_ATTN_DEVICE Boundary search(int rank) {
    int mine = kWarpSize - 1 - laneId();
    int sum = 0, earlier = 0;
    forEachCopy<Team>(lineSums[mine], [&](int block, int count) {
      sum += count;
      earlier += block < Team::rank() ? count : 0;
    });
    bool isAbove = warpSumBefore(sum) + sum < rank;
    int line = kWarpSize - 1 - __popc(__ballot_sync(kAllLanes, isAbove));
    int above = warpSum(isAbove ? sum : 0);
    int aboveEarlier = isAbove ? earlier : 0;

    int2 pair = {}, pairEarlier = {};
    forEachCopy<Team>(pairAt(line, mine), [&](int block, int2 count) {
      pair.x += count.x, pair.y += count.y;
      if (block < Team::rank())
        pairEarlier.x += count.x, pairEarlier.y += count.y;
    });
    int start = above + warpSumBefore(pair.x + pair.y);
    bool upperIsAbove = start + pair.y < rank;
    bool lowerIsAbove = start + pair.y + pair.x < rank;
    int lane = __popc(__ballot_sync(kAllLanes, lowerIsAbove));
    auto pick = [&](int ifLower, int ifUpper) {
      return __shfl_sync(kAllLanes, upperIsAbove ? ifLower : ifUpper, lane);
    };
    Boundary boundary = {line * kLineBins + pick(2 * mine, 2 * mine + 1),
                         pick(start + pair.y, start), pick(pair.x, pair.y), 0,
                         0};
    if constexpr (Team::kMaxSize > 1) {
      boundary.aboveEarlier =
          warpSum(aboveEarlier + (upperIsAbove ? pairEarlier.y : 0) +
                  (lowerIsAbove ? pairEarlier.x : 0));
      boundary.insideEarlier = pick(pairEarlier.x, pairEarlier.y);
    }
    return boundary;
  }

  alignas(16) int counts[kBins];
  int lineSums[kWarpSize];
  Boundary found;
};

} // namespace sparse_attn::gpu::top_k

#endif // SPARSEATTN_LIB_RUNTIME_CUDA_TOPK_HISTOGRAM_CUH
