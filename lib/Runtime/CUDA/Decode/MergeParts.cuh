//===- MergeParts.cuh - Merging the parts of decode's tasks ----*- CUDA -*-===//

#ifndef SPARSEATTN_LIB_RUNTIME_CUDA_DECODE_MERGEPARTS_CUH
#define SPARSEATTN_LIB_RUNTIME_CUDA_DECODE_MERGEPARTS_CUH

#include "CUDA/Decode/Results.cuh"

namespace sparse_attn::gpu::decode {

inline constexpr int kMergeThreads = 256, kMergeBlocksPerMultiprocessor = 8;
/// One long request among many must not be left to a single block.
inline constexpr int kFewestMergeBlocks = 4;
/// The parts that a lane loads with no branch between them.
inline constexpr int kMergeBatch = 5;

/// 2 to this power lanes share an item. Only the number of parts may decide, so
/// that a request's bits do not depend on the others.
SPARSE_ATTN_SHARED int mergeLaneBits(int parts) {
  int bits = 0;
  while (kMergeBatch << bits < parts && 1 << bits < kWarpSize)
    ++bits;
  return bits;
}

/// Gives each of `lanes` neighbours the sum of their items.
SPARSE_ATTN_DEVICE void mergeLanes(Item &item, int lanes) {
  float top = item.top;
  for (int distance = 1; distance < lanes; distance *= 2)
    top = fmaxf(top, __shfl_xor_sync(kAllLanes, top, distance));
  item.raise(top);
  for (int distance = 1; distance < lanes; distance *= 2) {
    item.sum += __shfl_xor_sync(kAllLanes, item.sum, distance);
    for (float &value : item.values)
      value += __shfl_xor_sync(kAllLanes, value, distance);
  }
}

/// `blocks` blocks share each merge. The parts of a task lie in consecutive
/// slots, but for a `gap` after the first.
template <typename Element, int HeadSize>
__global__ __launch_bounds__(kMergeThreads) void mergeKernel(
    const __grid_constant__ DecodeProblem problem, Divisor blocks, int gap) {
  constexpr int kRowItems = HeadSize / kItemChannels;
  const DecodeParts &parts = problem.parts;
  auto [number, rank] = blocks.divide(int(blockIdx.x));
  awaitInputs();
  DecodeParts::Merge merge = parts.merges[number];
  if (merge.parts < 2)
    return;
  int laneBits = mergeLaneBits(merge.parts), lanes = 1 << laneBits;
  int lane = laneId() & (lanes - 1);
  int items = merge.queries * problem.groupSize.value * kRowItems;
  for (int i = (rank * kMergeThreads + int(threadIdx.x)) >> laneBits; i < items;
       i += blocks.value * kMergeThreads >> laneBits) {
    int row = i / kRowItems, channel = i % kRowItems * kItemChannels;
    Item item;
    for (int first = lane; first < merge.parts; first += kMergeBatch * lanes) {
      Item batch[kMergeBatch];
#pragma unroll
      for (int j = 0; j < kMergeBatch; ++j)
        if (int part = first + j * lanes; part < merge.parts) {
          int slot = merge.slot + (part ? part + gap : 0);
          batch[j] = loadItem(parts.totals.at(slot, row),
                              parts.values.at(slot, row, channel));
        }
      item.add(Item::sumOf(kMergeBatch, [&](int j) { return batch[j]; }));
    }
    mergeLanes(item, lanes);
    if (lane == 0)
      storeRow<Element>(problem, merge, row, channel, item);
  }
}

} // namespace sparse_attn::gpu::decode

#endif // SPARSEATTN_LIB_RUNTIME_CUDA_DECODE_MERGEPARTS_CUH
