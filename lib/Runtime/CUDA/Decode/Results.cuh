//===- Results.cuh - Merging and writing the rows of decode ----*- CUDA -*-===//

#ifndef SPARSEATTN_LIB_RUNTIME_CUDA_DECODE_RESULTS_CUH
#define SPARSEATTN_LIB_RUNTIME_CUDA_DECODE_RESULTS_CUH

#include "CUDA/Decode/Storage.cuh"

namespace sparse_attn::gpu::decode {

/// One thread merges this many channels of a row.
inline constexpr int kItemChannels = 4;
using Item = Mixture<kItemChannels>;

SPARSE_ATTN_DEVICE Item loadItem(const float *totals, const float *values) {
  auto [top, sum] = *reinterpret_cast<const float2 *>(totals);
  auto [x, y, z, w] = *reinterpret_cast<const float4 *>(values);
  return {top, sum, {x, y, z, w}};
}

/// Gives each of `Lanes` neighbours the sum of their items.
template <int Lanes>
SPARSE_ATTN_DEVICE void mergeLanes(Item &item) {
  float top = item.top;
#pragma unroll
  for (int distance = 1; distance < Lanes; distance *= 2)
    top = fmaxf(top, __shfl_xor_sync(kAllLanes, top, distance));
  item.raise(top);
#pragma unroll
  for (int distance = 1; distance < Lanes; distance *= 2) {
    item.sum += __shfl_xor_sync(kAllLanes, item.sum, distance);
    for (float &value : item.values)
      value += __shfl_xor_sync(kAllLanes, value, distance);
  }
}

/// `Element` is the type of the cache.
template <typename Element, int Channels>
SPARSE_ATTN_DEVICE void storeItem(const DecodeProblem &problem, int token,
                                  int head, int channel,
                                  const Mixture<Channels> &item) {
  auto store = [&]<typename Out>(Out) {
    struct alignas(Channels * sizeof(Out)) Vector {
      Out at[Channels];
    } vector;
#pragma unroll
    for (int i = 0; i < Channels; ++i)
      vector.at[i] = Out(item.output(i));
    *reinterpret_cast<Vector *>(problem.out.at(token, head, channel)) = vector;
  };
  if constexpr (kIsE4M3<Element>)
    withHalfType(problem.outType, store);
  else
    store(Element());
  if (problem.lse.data && channel == 0)
    *problem.lse.at(token, head) = item.lse();
}

template <typename Element, int Channels>
SPARSE_ATTN_DEVICE void storeRow(const DecodeProblem &problem,
                                 const DecodeParts::Merge &task, int row,
                                 int channel, Mixture<Channels> item) {
  auto [query, inGroup] = problem.groupSize.divide(row);
  int head = task.kvHead * problem.groupSize.value + inGroup;
  item.top -= problem.slopeOf(head) * float(task.nearest);
  item.addSink(problem.sinkOf(head));
  storeItem<Element>(problem, task.firstQuery + query, head, channel, item);
}

/// Gives `heads` heads of a token the result of no keys, or poison, with a
/// whole block.
template <typename Element, int HeadSize>
__device__ __noinline__ void fillToken(const DecodeProblem &problem, int token,
                                       int firstHead, int heads,
                                       bool isPoisoned) {
  constexpr int kRowItems = HeadSize / kItemChannels;
  Item item;
  item.sum = isPoisoned ? NAN : 0;
  for (int i = int(threadIdx.x); i < heads * kRowItems; i += kThreads)
    storeItem<Element>(problem, token, firstHead + i / kRowItems,
                       i % kRowItems * kItemChannels, item);
}

/// How the parts of tasks lie in the workspace: those of merge m from slot
/// m * `step`, but for the first, which is `firstOffset` further.
struct SlotLayout {
  int step, firstOffset;

  SPARSE_ATTN_SHARED int slot(int merge, int part) const {
    return merge * step + (part ? part : firstOffset);
  }
};

inline constexpr int kMergeThreads = 256, kMergeLanes = 8;
inline constexpr int kBlocksPerMerge = 4;

template <typename Element, int HeadSize>
__global__ __launch_bounds__(kMergeThreads) void mergeKernel(
    const __grid_constant__ DecodeProblem problem, SlotLayout layout) {
  constexpr int kRowItems = HeadSize / kItemChannels;
  constexpr int kAtOnce = kMergeThreads / kMergeLanes;
  awaitInputs();
  const DecodeParts &parts = problem.parts;
  int number = int(blockIdx.x / kBlocksPerMerge);
  DecodeParts::Merge merge = parts.merges[number];
  if (merge.parts < 2)
    return;
  int items = merge.queries * problem.groupSize.value * kRowItems;
  for (int i = int(blockIdx.x % kBlocksPerMerge * kAtOnce +
                   threadIdx.x / kMergeLanes);
       i < items; i += kBlocksPerMerge * kAtOnce) {
    int row = i / kRowItems, channel = i % kRowItems * kItemChannels;
    Item item;
    // Batches of loads, with no branch between them.
    constexpr int kBatch = 5;
    for (int first = laneId() % kMergeLanes; first < merge.parts;
         first += kBatch * kMergeLanes) {
      Item batch[kBatch];
#pragma unroll
      for (int j = 0; j < kBatch; ++j)
        if (int part = first + j * kMergeLanes; part < merge.parts)
          batch[j] = loadItem(
              parts.totals.at(layout.slot(number, part), row),
              parts.values.at(layout.slot(number, part), row, channel));
      item.add(Item::sumOf(kBatch, [&](int j) { return batch[j]; }));
    }
    mergeLanes<kMergeLanes>(item);
    if (laneId() % kMergeLanes == 0)
      storeRow<Element>(problem, merge, row, channel, item);
  }
}

} // namespace sparse_attn::gpu::decode

#endif // SPARSEATTN_LIB_RUNTIME_CUDA_DECODE_RESULTS_CUH
