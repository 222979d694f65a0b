//===- Gather.cuh - From pages to tiles ------------------------*- CUDA -*-===//

#ifndef SPARSEATTN_LIB_RUNTIME_CUDA_PREFILL_GATHER_CUH
#define SPARSEATTN_LIB_RUNTIME_CUDA_PREFILL_GATHER_CUH

#include "CUDA/Prefill/Task.cuh"
#include "CUDA/Tile.cuh"

namespace sparse_attn::gpu::prefill {

/// In e4m3, the second half of the rows takes the transposed values.
template <int HeadSize>
inline constexpr int kGatherBytes = kBlockSize * HeadSize * sizeof(Half);

/// Copies one KV head of one of the plan's key blocks, if its request is
/// gathered, with a whole block of threads. `shared` has `kGatherBytes`.
template <typename Element, int HeadSize>
SPARSE_ATTN_DEVICE void gatherBlock(const Batch &batch, const Plan &plan,
                                    const GatheredTiles &tiles, int blockSize,
                                    int block, int kvHead, char *shared) {
  using Tile = SharedTile<kBlockSize, HeadSize * sizeof(Element)>;
  auto &tile = *reinterpret_cast<Tile *>(shared);
  int index = plan.keyBlockOwners[block];
  Request &request = plan.requests[index];
  if (request.firstGathered < 0)
    return;
  int firstKey = (block - request.firstKeyBlock) * blockSize;
  block += request.firstGathered - request.firstKeyBlock;
  int warps = int(blockDim.x / kWarpSize);
  for (int isValues = 0; isValues < 2; ++isValues) {
    for (int first = warpId() * kWarpSize; first < blockSize;
         first += warps * kWarpSize) {
      int row = first + laneId();
      Batch::Slot slot = {-1, 0};
      if (firstKey + row < request.keys)
        slot = batch.locate(index, firstKey + row,
                            [&](const Fault &) { request.hasBadPage = true; });
      copyRows<Element, kWarpSize>(
          tile, first, rowAt(isValues ? batch.v : batch.k, slot, kvHead),
          batch.cacheType);
      if (!isValues && batch.kScale.isPerToken)
        *tiles.keyScales.at(kvHead, block, row) =
            slot.page < 0 ? 0
                          : batch.kScale.get(slot.page, kvHead, slot.offset);
      finishRows<Element>(tile, first, kWarpSize, batch.cacheType);
      if constexpr (kIsE4M3<Element>)
        if (isValues)
          transposeRows(
              tile, first,
              *reinterpret_cast<SharedTile<HeadSize, kBlockSize> *>(&tile + 1));
    }
    __syncthreads();
    const auto *from =
        reinterpret_cast<const uint4 *>(&tile + (kIsE4M3<Element> && isValues));
    auto *to =
        reinterpret_cast<uint4 *>(tiles.blocks.at(kvHead, block, isValues));
#pragma unroll 4
    for (int i = int(threadIdx.x); i < blockSize * Tile::kRowVectors;
         i += int(blockDim.x))
      to[i] = from[i];
    __syncthreads();
  }
}

/// The same for a `Problem` with tiles of any type.
template <int HeadSize, typename Problem>
SPARSE_ATTN_DEVICE void gatherBlock(const Problem &problem, int block,
                                    int kvHead, char *shared) {
#if SPARSE_ATTN_HOPPER
  withType(problem.tiles.type, [&](auto element) {
    using Element = decltype(element);
    if constexpr (HeadSize < 256 || !kIsE4M3<Element>)
      gatherBlock<Element, HeadSize>(problem.batch, problem.plan, problem.tiles,
                                     problem.lengths.blockSize, block, kvHead,
                                     shared);
  });
#endif
}

} // namespace sparse_attn::gpu::prefill

#endif // SPARSEATTN_LIB_RUNTIME_CUDA_PREFILL_GATHER_CUH
