//===- Results.cuh - Writing the rows of decode ----------------*- CUDA -*-===//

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

} // namespace sparse_attn::gpu::decode

#endif // SPARSEATTN_LIB_RUNTIME_CUDA_DECODE_RESULTS_CUH
