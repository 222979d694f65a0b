//===- Epilogue.cuh - Writing attention's results --------------*- CUDA -*-===//

#ifndef SPARSEATTN_LIB_RUNTIME_CUDA_PREFILL_EPILOGUE_CUH
#define SPARSEATTN_LIB_RUNTIME_CUDA_PREFILL_EPILOGUE_CUH

#include "CUDA/Prefill/Logits.cuh"
#include "CUDA/Prefill/Softmax.cuh"
#include "CUDA/Tile.cuh"

namespace sparse_attn::gpu::prefill {

template <typename Element, int HeadSize>
SPARSE_ATTN_DEVICE void
storeSlice(const PrefillProblem &problem, const Task &task, int index,
           const RowSums<HeadSize> &sums, Staging &staging) {
  const Slice &slice = task.slices[index];
  int queries = slice.queries;
  float factors[2];
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    float weight = mma::acrossRow(sums.weight[half], cuda::std::plus<>());
    Mixture<1> row = {
        fmaf(sums.reference[half], 1 / kLog2E,
             -slice.slope * float(omittedDistance(problem, slice, half))),
        task.poisoned ? NAN : weight,
        {task.valueScale}};
    row.addSink(slice.sink);
    factors[half] = row.output(0);
    if (problem.lse.data && mma::member() == 0 && mma::laneRow(half) < queries)
      *problem.lse.at(slice.firstToken + mma::laneRow(half), slice.head) =
          row.lse();
  }

  storeRows<Element>(sums.mixed, factors,
                     problem.out.at(slice.firstToken, slice.head),
                     problem.out.stride[0], queries, staging);
}

/// Writes the rows that belong to no request. One warp of each block calls it.
SPARSE_ATTN_DEVICE void fillPadding(const PrefillProblem &problem,
                                    const PlanHeader &header) {
  // All ones is a NaN in both 16-bit types.
  uint32_t word = header.spoiled ? ~0u : 0;
  int first = header.firstToken, used = header.endToken - first;
  for (int64_t i = blockIdx.x; i < problem.batch.tokens() - used;
       i += gridDim.x) {
    int token = int(i < first ? i : i + used);
    for (int head = laneId() / 8; head < problem.batch.heads();
         head += kWarpSize / 8) {
      fillRow(reinterpret_cast<uint4 *>(problem.out.at(token, head)), 0,
              problem.batch.headSize() / kVectorHalves,
              {word, word, word, word}, laneId() % 8, 8);
      if (problem.lse.data && laneId() % 8 == 0)
        *problem.lse.at(token, head) = word ? NAN : -INFINITY;
    }
  }
}

} // namespace sparse_attn::gpu::prefill

#endif // SPARSEATTN_LIB_RUNTIME_CUDA_PREFILL_EPILOGUE_CUH
