//===- Reserve.cuh - Keeping long sums precise -----------------*- CUDA -*-===//

#ifndef SPARSEATTN_LIB_RUNTIME_CUDA_PREFILL_RESERVE_CUH
#define SPARSEATTN_LIB_RUNTIME_CUDA_PREFILL_RESERVE_CUH

#include "CUDA/Prefill/Softmax.cuh"
#include "CUDA/Prefill/Storage.cuh"

namespace sparse_attn::gpu::prefill {

/// Tensor cores truncate as they add, which loses 6e-7 of an accumulator for
/// each block, always towards zero. So every `kPeriod` blocks the leading bits
/// of the sums move here, and the accumulators go on with what is left.
///
/// It lives in the warp's rows of the output tile, which are idle until then.
template <int HeadSize>
class Reserve {
public:
  static constexpr int kPeriod = 128;

  SPARSE_ATTN_DEVICE Reserve(Storage<HeadSize> &storage, int firstRow)
      : storage(storage), firstRow(firstRow) {}

  /// `mixed` is relative to the softmax's `references`.
  SPARSE_ATTN_DEVICE void deposit(float (&mixed)[HeadSize / 2],
                                  float2 references) {
    storage.reserveReferences[threadIdx.x] = references;
#pragma unroll
    for (int i = 0; i < HeadSize / 2; i += 2) {
      uint32_t pair = packPair<__nv_bfloat16>(mixed[i], mixed[i + 1]);
      // An infinite sum stays whole in the accumulator.
      pair &= ~__vcmpeq2(pair & 0x7f807f80, 0x7f807f80);
      float2 leading = unpackPair<__nv_bfloat16>(word(i) = pair);
      mixed[i] -= leading.x;
      mixed[i + 1] -= leading.y;
    }
  }

  SPARSE_ATTN_DEVICE void withdraw(float (&mixed)[HeadSize / 2],
                                   float2 references) {
    float2 then = storage.reserveReferences[threadIdx.x];
    const float shrink[] = {fastExp2(then.x - references.x),
                            fastExp2(then.y - references.y)};
#pragma unroll
    for (int i = 0; i < HeadSize / 2; i += 2) {
      float2 leading = unpackPair<__nv_bfloat16>(word(i));
      mixed[i] += leading.x * shrink[wgmma::rowHalf(i)];
      mixed[i + 1] += leading.y * shrink[wgmma::rowHalf(i)];
    }
    __syncwarp();
  }

private:
  SPARSE_ATTN_DEVICE uint32_t &word(int i) {
    return static_cast<uint32_t *>(
        storage.out.band(firstRow))[i / 2 * kWarpSize + laneId()];
  }

  Storage<HeadSize> &storage;
  const int firstRow;
};

} // namespace sparse_attn::gpu::prefill

#endif // SPARSEATTN_LIB_RUNTIME_CUDA_PREFILL_RESERVE_CUH
