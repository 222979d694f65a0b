//===- Kernels.cuh - The variants of top-k per row -------------*- CUDA -*-===//
//
// They differ only in who takes a row, so each is right for any length.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSEATTN_LIB_RUNTIME_CUDA_TOPK_KERNELS_CUH
#define SPARSEATTN_LIB_RUNTIME_CUDA_TOPK_KERNELS_CUH

#include "CUDA/TopK/Ranker.cuh"
#include "CUDA/TopK/TinyRow.cuh"

namespace sparse_attn::gpu::top_k {

inline constexpr int kShortTiles = kShortRowLength / (kWarps * kTileValues);
template <typename Element>
using ShortStorage = Storage<Element, kShortTiles, kShortTiles>;
template <typename Element>
using LongStorage =
    Storage<Element, 2, kStashedLength / (kWarps * kTileValues)>;

template <typename Storage>
SPARSE_ATTN_DEVICE Storage &getStorage() {
  extern __shared__ __align__(16) char shared[];
  return *reinterpret_cast<Storage *>(shared);
}

template <typename Team, typename Storage>
SPARSE_ATTN_DEVICE void rankRow(const TopKProblem &problem,
                                const TopKRow &row) {
  using Tiny = TinyRow<typename Storage::Element>;
  if constexpr (Team::kMaxSize == 1)
    if (row.length() <= Tiny::kMaxLength)
      return Ranker<Team, Storage, Tiny>(problem, getStorage<Storage>(), row)
          .run();
  Ranker<Team, Storage>(problem, getStorage<Storage>(), row).run();
}

template <typename Storage>
__global__
__launch_bounds__(kThreads, kTopKBlocksPerMultiprocessor) void blockKernel(
    const __grid_constant__ TopKProblem problem) {
  rankRow<SoloTeam, Storage>(problem, problem.read(int(blockIdx.x)));
}

/// What sharing a row costs a cluster, as a length that one block would read in
/// that time.
inline constexpr int kSharingCost = 12 << 10;

/// Each cluster has one row, which it leaves to its first block if it is short.
template <typename Storage>
__global__
__launch_bounds__(kThreads, kTopKBlocksPerMultiprocessor) void clusterKernel(
    const __grid_constant__ TopKProblem problem) {
#if SPARSE_ATTN_HOPPER
  TopKRow row = problem.read(ClusterTeam::index());
  if (row.length() > kSharingCost)
    rankRow<ClusterTeam, Storage>(problem, row);
  else if (ClusterTeam::rank() == 0)
    rankRow<SoloTeam, Storage>(problem, row);
#endif
}

/// Each cluster has up to one row for each of its blocks. It shares those that
/// are long beside the others, and leaves the rest to their blocks. With
/// `inPairs` two clusters have the same rows, and each does one of these jobs,
/// so that the short rows do not wait for the long.
template <typename Storage>
__global__
__launch_bounds__(kThreads, kTopKBlocksPerMultiprocessor) void adaptiveKernel(
    const __grid_constant__ TopKProblem problem, bool inPairs) {
#if SPARSE_ATTN_HOPPER
  int size = ClusterTeam::size(), sizeBits = __ffs(size) - 1;
  int cluster = int(blockIdx.x >> sizeBits);
  int groups = int(gridDim.x >> sizeBits) >> int(inPairs);
  bool isSecond = cluster >= groups;
  // Neighbouring rows tend to be alike, so they go to different clusters.
  auto rowOf = [&](int rank) { return cluster + (rank - isSecond) * groups; };
  int own = rowOf(ClusterTeam::rank());
  // With no branch around them, the two loads overlap.
  auto read = [&](int index) {
    return problem.read(std::min(index, problem.rows() - 1));
  };
  int other = rowOf(std::min(laneId(), size - 1));
  int length = read(other).length();
  TopKRow row = read(own);
  if (laneId() >= size || other >= problem.rows())
    length = 0;

  // Beside other rows, sharing also holds up blocks that have work of their
  // own.
  constexpr int kCostPerRow = 2 * kSharingCost;
  uint32_t shared = 0;
  if (__any_sync(kAllLanes, length > kCostPerRow)) {
    int alike = 0;
#pragma unroll
    for (int lane = 0; lane < kMaxClusterSize; ++lane)
      alike += __shfl_sync(kAllLanes, length, lane) > length / 2;
    shared = __ballot_sync(kAllLanes,
                           length > int64_t(alike) *
                                        ((length >> sizeBits) + kCostPerRow));
  }
  // Shared rows go first, since they need every block.
  if (shared && isSecond == inPairs) [[unlikely]] {
    uint32_t left = shared;
    auto shareNext = [&]() __attribute__((always_inline)) {
      rankRow<ClusterTeam, Storage>(problem,
                                    problem.read(rowOf(__ffs(int(left)) - 1)));
      __syncthreads();
      left &= left - 1;
    };
    // Mostly there is one, which is spared the registers that the loop spills.
    shareNext();
    while (left)
      shareNext();
    row = read(own);
  }
  if (!isSecond && own < problem.rows() && !(shared >> ClusterTeam::rank() & 1))
    rankRow<SoloTeam, Storage>(problem, row);
#endif
}

template <typename Element>
void launch(Launcher &launcher, const TopKProblem &problem) {
  if (problem.k() == 0)
    return;
  using Long = LongStorage<Element>;
  using Short = ShortStorage<Element>;
  // Waiting for the stream lets these kernels read through the read-only cache.
  Grid grid = {problem.rows(), kThreads, sizeof(Long), /*clusterSize=*/0,
               /*overlaps=*/false};
  Target target = {launcher.getMultiprocessors(), kMaxClusterSize};
  target.maxClusterSize = launcher.maxClusterSize<adaptiveKernel<Long>>(
      grid, std::min(problem.maxClusterSize, kMaxClusterSize));
  SparseAttnTopKVariant variant = problem.variant;
  if (variant == SparseAttnTopKAuto)
    variant = chooseTopKVariant(problem.rows(), problem.width(),
                                problem.maxSeqlen, target)
                  .variant;

  int64_t resident = target.multiprocessors * kTopKBlocksPerMultiprocessor;
  // The clusters that run at once. Large ones leave gaps.
  auto wave = [&](int size) {
    return std::max<int64_t>(resident / size * (size > 2 ? 7 : 8) / 8, 1);
  };
  int size = int(target.maxClusterSize);
  static_assert(sizeof(Short) <= kPortableSharedBytes);
  if (variant == SparseAttnTopKShort ||
      (!launcher.isHopper() && grid.sharedBytes > launcher.getSharedLimit())) {
    grid.sharedBytes = sizeof(Short);
    launcher.launch<blockKernel<Short>>(grid, problem);
  } else if (variant == SparseAttnTopKLong || size < 2) {
    launcher.launch<blockKernel<Long>>(grid, problem);
  } else if (variant == SparseAttnTopKCluster || grid.blocks <= wave(size)) {
    while (size > 2 && grid.blocks > wave(size))
      size /= 2;
    grid.blocks *= grid.clusterSize = size;
    launcher.launch<clusterKernel<Long>>(grid, problem);
  } else {
    // A last wave that is nearly empty would cost more than smaller clusters
    // do.
    while (size > 2 && grid.blocks <= resident &&
           ceilDiv(grid.blocks, size) > wave(size))
      size /= 2;
    // Few enough that blocks with a row of their own share no multiprocessor.
    grid.blocks = std::max(ceilDiv(grid.blocks, size),
                           wave(size) / kTopKBlocksPerMultiprocessor);
    bool inPairs = 2 * grid.blocks <= wave(size);
    grid.blocks *= (inPairs ? 2 : 1) * (grid.clusterSize = size);
    launcher.launch<adaptiveKernel<Long>>(grid, problem, inPairs);
  }
}

} // namespace sparse_attn::gpu::top_k

#endif // SPARSEATTN_LIB_RUNTIME_CUDA_TOPK_KERNELS_CUH
