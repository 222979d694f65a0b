//===- Epilogue.cuh - Writing attention's results --------------*- CUDA -*-===//

#ifndef SPARSEATTN_LIB_RUNTIME_CUDA_PREFILL_EPILOGUE_CUH
#define SPARSEATTN_LIB_RUNTIME_CUDA_PREFILL_EPILOGUE_CUH

#include "CUDA/Prefill/Softmax.cuh"
#include "CUDA/Prefill/Storage.cuh"

namespace sparse_attn::gpu::prefill {

/// The row whose address this lane gives to `ldmatrix` and `stmatrix`, for the
/// 16 x 16 values at `firstRow` and step `step` along the row.
template <int HeadSize>
SPARSE_ATTN_DEVICE uint32_t fragmentAddress(SharedTile<HeadSize> &tile,
                                            int firstRow, int step) {
  return sharedAddress(
      tile.at(firstRow + laneId() % 16, 2 * step + laneId() / 16));
}

/// Writes one warp's 16 rows. They pass through shared memory, so that they
/// leave in whole vectors. The softmax measured ALiBi from key `origin`.
template <typename Element, int HeadSize>
SPARSE_ATTN_DEVICE void
storeRows(const PrefillProblem &problem, const Task &task, int firstRow,
          SharedTile<HeadSize> &staging, const float (&mixed)[HeadSize / 2],
          const Softmax<Element> &softmax, float slope, int origin) {
  float factor[2];
  bool isEmpty[2];
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    auto [weight, log2Sum] = softmax.total(half);
    isEmpty[half] = weight == 0 && !task.poisoned;
    factor[half] = task.poisoned ? NAN : __fdividef(1, weight);
    int row = firstRow + wgmma::accumulatorRow(half);
    if (problem.lse.data && wgmma::laneColumn() == 0 && row < task.queries)
      *problem.lse.at(task.firstToken + row, task.head) =
          task.poisoned
              ? NAN
              : log2Sum / kLog2E + slope * float(origin - task.position - row);
  }

#pragma unroll
  for (int step = 0; step < HeadSize / wgmma::kDepth; ++step) {
    uint32_t pairs[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float *pair = mixed + 8 * step + 2 * i;
      pairs[i] = isEmpty[i % 2] ? 0
                                : packPair<Element>(pair[0] * factor[i % 2],
                                                    pair[1] * factor[i % 2]);
    }
    asm volatile(
        "stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1,%2,%3,%4};" ::"r"(
            fragmentAddress(staging, firstRow, step)),
        "r"(pairs[0]), "r"(pairs[1]), "r"(pairs[2]), "r"(pairs[3])
        : "memory");
  }
  __syncwarp();

  constexpr int kRowVectors = SharedTile<HeadSize>::kRowVectors;
  int vector = laneId() % kRowVectors;
  int queries = task.queries;
  Half *out =
      problem.out.at(task.firstToken, task.head, 0) + vector * kVectorHalves;
#pragma unroll
  for (int i = 0; i < wgmma::kWarpRows; i += kWarpSize / kRowVectors) {
    int row = firstRow + i + laneId() / kRowVectors;
    if (row < queries)
      *reinterpret_cast<uint4 *>(out + row * problem.out.stride[0]) =
          *reinterpret_cast<const uint4 *>(staging.at(row, vector));
  }
  __syncwarp();
}

/// Writes the rows that belong to no request. One warp of each block calls it.
template <int HeadSize>
SPARSE_ATTN_DEVICE void fillPadding(const PrefillProblem &problem) {
  constexpr int kRowVectors = SharedTile<HeadSize>::kRowVectors;
  const PlanHeader &header = *problem.plan.header;
  // All ones is a NaN in both 16-bit types.
  uint32_t word = header.spoiled ? ~0u : 0;
  int first = header.firstToken, used = header.endToken - first;
  for (int64_t i = blockIdx.x; i < problem.batch.tokens() - used;
       i += gridDim.x) {
    int token = int(i < first ? i : i + used);
    for (int head = laneId() / kRowVectors; head < problem.batch.heads();
         head += kWarpSize / kRowVectors) {
      int vector = laneId() % kRowVectors;
      reinterpret_cast<uint4 *>(problem.out.at(token, head))[vector] = {
          word, word, word, word};
      if (problem.lse.data && vector == 0)
        *problem.lse.at(token, head) = word ? NAN : -INFINITY;
    }
  }
}

} // namespace sparse_attn::gpu::prefill

#endif // SPARSEATTN_LIB_RUNTIME_CUDA_PREFILL_EPILOGUE_CUH
