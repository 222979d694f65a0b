//===- Storage.cuh - The shared memory of decode ---------------*- CUDA -*-===//

#ifndef SPARSEATTN_LIB_RUNTIME_CUDA_DECODE_STORAGE_CUH
#define SPARSEATTN_LIB_RUNTIME_CUDA_DECODE_STORAGE_CUH

#include "CUDA/Tile.cuh"

namespace sparse_attn::gpu::decode {

inline constexpr int kWarps = 4, kThreads = kWarps * kWarpSize;
inline constexpr int kWarpRows = kDecodeWarpRows;
static_assert(kWarpRows == 2 * mma::kColumns && kDecodeTileKeys == mma::kRows);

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

/// Where a run of keys starts.
struct alignas(16) RunRows {
  const char *k, *v;
};

template <typename ElementType, int HeadSize>
struct Storage {
  using Element = ElementType;
  static constexpr int kHeadSize = HeadSize;
  static constexpr int kRowBytes = HeadSize * sizeof(Element);
  /// The keys and then the values of one tile.
  using Tile = SharedTile<2 * kDecodeTileKeys, kRowBytes>;
  /// More bytes in flight would only lengthen the queues of the memory.
  static constexpr int kStages =
      std::min(512 / kRowBytes, kIsE4M3<Element> ? 4 : 2);

  /// The batches of a warp's runs of keys that its ring can span.
  struct Runs {
    static constexpr int kCount = std::max(kStages, 2) * kWarpSize;
    RunRows rows[kCount];
    int keys[kCount];
    /// These two are for keys that each have a scale.
    int pages[kIsE4M3<Element> ? kCount : 1];
    float scales[kStages][kDecodeTileKeys];
  };

  union {
    Tile ring[kStages];
    WarpResult<HeadSize> result;
  } warps[kWarps];
  Runs runs[kWarps];
  ListSurvey survey;
};

} // namespace sparse_attn::gpu::decode

#endif // SPARSEATTN_LIB_RUNTIME_CUDA_DECODE_STORAGE_CUH
