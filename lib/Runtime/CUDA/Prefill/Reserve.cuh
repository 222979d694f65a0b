//===- Reserve.cuh - Keeping long sums precise -----------------*- CUDA -*-===//

#ifndef SPARSEATTN_LIB_RUNTIME_CUDA_PREFILL_RESERVE_CUH
#define SPARSEATTN_LIB_RUNTIME_CUDA_PREFILL_RESERVE_CUH

#include "CUDA/Prefill/Softmax.cuh"
#include "CUDA/Prefill/Task.cuh"

namespace sparse_attn::gpu::prefill {

/// Tensor cores truncate as they add, which loses 6e-7 of an accumulator for
/// every 128 keys, always towards zero. So every `kPeriodKeys` the leading bits
/// of the sums move here, and the accumulators go on with what is left.
///
/// It lives in the slice's rows of the output, which are idle until the end.
template <int HeadSize>
class Reserve {
public:
  static constexpr int kPeriodKeys = 16384;

  /// `references` is shared memory with a float for each row of the task.
  SPARSE_ATTN_DEVICE Reserve(const PrefillProblem &problem, const Task &task,
                             int index, float *references)
      : problem(problem), slice(task.slices[index]),
        references(references + index * mma::kRows) {}

  SPARSE_ATTN_DEVICE void deposit(RowSums<HeadSize> &sums) const {
    forEachVector([&](int half, int first, uint4 &vector) {
      uint32_t pairs[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        float *pair = sums.mixed + first + 4 * i;
        pairs[i] = packPair<__nv_bfloat16>(pair[0], pair[1]);
        // An infinite sum stays whole in the accumulator.
        pairs[i] &= ~__vcmpeq2(pairs[i] & 0x7f807f80, 0x7f807f80);
        float2 leading = unpackPair<__nv_bfloat16>(pairs[i]);
        pair[0] -= leading.x;
        pair[1] -= leading.y;
      }
      vector = {pairs[0], pairs[1], pairs[2], pairs[3]};
    });
    if (mma::member() == 0) {
      references[mma::laneRow(0)] = sums.reference[0];
      references[mma::laneRow(1)] = sums.reference[1];
    }
    __syncwarp();
  }

  SPARSE_ATTN_DEVICE void withdraw(RowSums<HeadSize> &sums) const {
    forEachVector([&](int half, int first, uint4 vector) {
      float shrink =
          fastExp2(references[mma::laneRow(half)] - sums.reference[half]);
      const uint32_t pairs[] = {vector.x, vector.y, vector.z, vector.w};
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        float2 leading = unpackPair<__nv_bfloat16>(pairs[i]);
        sums.mixed[first + 4 * i] += leading.x * shrink;
        sums.mixed[first + 4 * i + 1] += leading.y * shrink;
      }
    });
  }

  /// Takes a count of tiles of `Keys`, from 1. `close` takes the count after
  /// the last.
  template <int Keys>
  SPARSE_ATTN_DEVICE void maintain(RowSums<HeadSize> &sums,
                                   unsigned done) const {
    if (done % (kPeriodKeys / Keys) != 0) [[likely]]
      return;
    if (done > kPeriodKeys / Keys)
      withdraw(sums);
    deposit(sums);
  }
  template <int Keys>
  SPARSE_ATTN_DEVICE void close(RowSums<HeadSize> &sums, int tiles) const {
    if (tiles > kPeriodKeys / Keys)
      withdraw(sums);
  }

private:
  /// Gives `body` the place of four pairs of one row, from sum `first` on.
  template <typename Body>
  SPARSE_ATTN_DEVICE void forEachVector(Body body) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      if (mma::laneRow(half) >= slice.queries)
        continue;
      auto *row = reinterpret_cast<uint4 *>(
          problem.out.at(slice.firstToken + mma::laneRow(half), slice.head));
#pragma unroll
      for (int i = 0; i < HeadSize / 32; ++i)
        body(half, 16 * i + 2 * half, row[4 * i + mma::member()]);
    }
    __syncwarp();
  }

  const PrefillProblem &problem;
  const Slice &slice;
  float *references;
};

} // namespace sparse_attn::gpu::prefill

#endif // SPARSEATTN_LIB_RUNTIME_CUDA_PREFILL_RESERVE_CUH
