//===- Pipeline.cuh - Tiles in flight through shared memory ----*- CUDA -*-===//

#ifndef SPARSEATTN_LIB_RUNTIME_CUDA_PIPELINE_CUH
#define SPARSEATTN_LIB_RUNTIME_CUDA_PIPELINE_CUH

#include "CUDA/Device.cuh"

#include <cuda/ptx>

namespace sparse_attn::gpu {

namespace ptx = cuda::ptx;

inline constexpr int kTileRows = 128;
inline constexpr int kPanelRowBytes = kPanelColumns * sizeof(Half);
inline constexpr int kPanelBytes = kPanelRows * kPanelRowBytes;

/// 128 rows of 16-bit values as TMA writes them and WGMMA reads them: cut into
/// swizzled panels, with those of each band of rows side by side.
template <int Columns>
struct alignas(kPanelBytes) SharedTile {
  static constexpr int kPanels = Columns / kPanelColumns;
  static constexpr int kBandBytes = kPanels * kPanelBytes;
  static constexpr int kRowVectors = Columns / kVectorHalves;

  char bands[kTileRows / kPanelRows][kPanels][kPanelRows][kPanelRowBytes];

  /// Where the band of `row` starts.
  SPARSE_ATTN_DEVICE void *band(unsigned row) {
    return bands[row / kPanelRows];
  }

  /// The address of the 16 bytes at position `vector` of a row.
  SPARSE_ATTN_DEVICE char *at(unsigned row, unsigned vector) {
    return &bands[row / kPanelRows][vector / 8][row % kPanelRows]
                 [(vector ^ row) % 8 * 16];
  }
};

/// The barriers of a ring of buffers that one warp fills and others read. Both
/// sides count their steps from 0. Whole warps call every method.
template <int Stages>
class Pipeline {
public:
  SPARSE_ATTN_DEVICE static int stage(unsigned step) { return step % Stages; }

  /// One thread calls this.
  SPARSE_ATTN_DEVICE void init(uint32_t readerWarps) {
    for (int i = 0; i < Stages; ++i) {
      ptx::mbarrier_init(&full[i], 1);
      ptx::mbarrier_init(&empty[i], readerWarps);
    }
  }

  SPARSE_ATTN_DEVICE void awaitEmpty(unsigned step) {
    await(empty[stage(step)], (step / Stages + 1) % 2);
  }
  /// Hands over a buffer that this warp has written.
  SPARSE_ATTN_DEVICE void publish(unsigned step) { arrive(full[stage(step)]); }
  /// Hands over a buffer once TMA has brought `bytes`. Returns the barrier for
  /// those copies.
  SPARSE_ATTN_DEVICE uint64_t *publishAfter(unsigned step, uint32_t bytes) {
    uint64_t *barrier = &full[stage(step)];
    __syncwarp();
    if (laneId() == 0)
      ptx::mbarrier_arrive_expect_tx(ptx::sem_release, ptx::scope_cta,
                                     ptx::space_shared, barrier, bytes);
    __syncwarp();
    return barrier;
  }

  SPARSE_ATTN_DEVICE void awaitFull(unsigned step) {
    await(full[stage(step)], step / Stages % 2);
  }
  SPARSE_ATTN_DEVICE void release(unsigned step) { arrive(empty[stage(step)]); }

private:
  SPARSE_ATTN_DEVICE static void await(uint64_t &barrier, uint32_t parity) {
    while (!ptx::mbarrier_try_wait_parity(&barrier, parity)) {
    }
  }
  SPARSE_ATTN_DEVICE static void arrive(uint64_t &barrier) {
    __syncwarp();
    if (laneId() == 0)
      (void)ptx::mbarrier_arrive(&barrier);
  }

  uint64_t full[Stages], empty[Stages];
};

/// Makes freshly initialised barriers usable by the block and by TMA.
SPARSE_ATTN_DEVICE void shareBarriers() {
  ptx::fence_proxy_async(ptx::space_shared);
  __syncthreads();
}

} // namespace sparse_attn::gpu

#endif // SPARSEATTN_LIB_RUNTIME_CUDA_PIPELINE_CUH
