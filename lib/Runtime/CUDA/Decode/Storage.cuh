//===- Storage.cuh - The shared memory of decode ---------------*- CUDA -*-===//

#ifndef SPARSEATTN_LIB_RUNTIME_CUDA_DECODE_STORAGE_CUH
#define SPARSEATTN_LIB_RUNTIME_CUDA_DECODE_STORAGE_CUH

#include "CUDA/Mma.cuh"

namespace sparse_attn::gpu::decode {

inline constexpr int kWarps = 4, kThreads = kWarps * kWarpSize;
inline constexpr int kBlocksPerMultiprocessor = 2;
/// More would only lengthen the queues of the memory.
inline constexpr int kStages = 2;
/// The most rows that one warp holds. A row is one head of one query.
inline constexpr int kWarpRows = 2 * mma::kColumns;
static_assert(kDecodeTileKeys == mma::kRows);

/// The keys and then the values of one tile, swizzled.
template <int HeadSize>
struct KeyTile {
  uint4 rows[2 * kDecodeTileKeys][HeadSize / kVectorHalves];

  /// The vector in the first 128 bytes of a row. Later ones lie the same way.
  SPARSE_ATTN_DEVICE uint4 *at(unsigned row, unsigned vector) {
    return &rows[row][vector ^ (row % 8)];
  }
};

/// What a warp has gathered for its rows, as in a Mixture.
template <int HeadSize>
struct WarpResult {
  /// The padding keeps the rows that a warp writes together in different banks.
  alignas(16) float values[kWarpRows][HeadSize + 4];
  float2 totals[kWarpRows];
};

/// What one look at a whole list of blocks shows.
struct ListSurvey {
  static constexpr int kWords = 1024;
  /// A bit for each block, modulo their number.
  alignas(16) uint32_t seen[kWords], seenAgain[kWords];
  int lastKey;
};

/// Two batches of a warp's runs of keys: where each starts, and its position.
struct Runs {
  static constexpr int kCount = 2 * kWarpSize;
  struct alignas(16) Rows {
    const char *k, *v;
  } rows[kCount];
  int keys[kCount];
};

template <int HeadSize>
struct Storage {
  union alignas(128) {
    KeyTile<HeadSize> ring[kStages];
    WarpResult<HeadSize> result;
  } warps[kWarps];
  Runs runs[kWarps];
  ListSurvey survey;
};

} // namespace sparse_attn::gpu::decode

#endif // SPARSEATTN_LIB_RUNTIME_CUDA_DECODE_STORAGE_CUH
