//===- PackedTile.cuh - Packed slots in shared memory ----------*- CUDA -*-===//
//
// Every other slot starts in the middle of a 32-byte sector, and a copy that
// splits sectors runs at two thirds of the speed. So sectors stay whole. A row
// has an odd number of them, and four of each eight rows swap their halves,
// which spreads a column over the banks.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSEATTN_LIB_RUNTIME_CUDA_MLA_PACKEDTILE_CUH
#define SPARSEATTN_LIB_RUNTIME_CUDA_MLA_PACKEDTILE_CUH

#include "CUDA/Device.cuh"

namespace sparse_attn::gpu::mla {

inline constexpr int kPackedScaleVector = kLatentChannels / kVectorBytes;

template <int Rows>
class PackedTile {
public:
  /// Finds the vectors of one slot.
  struct Row {
    const uint4 *even, *odd;

    SPARSE_ATTN_DEVICE Row from(int first) const {
      return first % 2 ? Row{odd + first, even + first}
                       : Row{even + first, odd + first};
    }
    SPARSE_ATTN_DEVICE const uint4 *at(int vector) const {
      return (vector % 2 ? odd : even) + vector;
    }
  };

  SPARSE_ATTN_DEVICE Row row(int index) const {
    int swapped = index / 4 % 2;
    return {vectors[index] + swapped,
            vectors[index] + 2 * leads[index] - swapped};
  }

  /// Starts a warp's copy of `Count` slots. Lane i has the address of slot i,
  /// or null for zeros.
  template <int Count>
  SPARSE_ATTN_DEVICE void copy(int firstRow, const char *own) {
    constexpr int kLineVectors = 8;
    if (laneId() < Count)
      leads[firstRow + laneId()] =
          reinterpret_cast<uintptr_t>(own) / kVectorBytes % 2;
#pragma unroll
    for (int first = 0; first < Count; first += kWarpSize / kLineVectors) {
      int index = first + laneId() / kLineVectors;
      uint64_t from =
          __shfl_sync(kAllLanes, reinterpret_cast<uint64_t>(own), index);
      // Eight lanes take one line of the cache at a time.
      int start = int(from / kVectorBytes % kLineVectors), lead = start % 2;
      int vector = laneId() % kLineVectors - start;
      uint4 *to =
          vectors[firstRow + index] + ((vector + lead) ^ lead ^ first / 4 % 2);
#pragma unroll
      for (int i = 0; i < kVectors; i += kLineVectors)
        if ((i > 0 || vector >= 0) &&
            (i + kLineVectors <= kVectors || vector + i < kVectors))
          copyVectorOrZero(sharedAddress(to) + i * kVectorBytes,
                           from + vector * kVectorBytes + i * kVectorBytes,
                           !from);
    }
  }

private:
  static constexpr int kVectors = kPackedSlotBytes / kVectorBytes;

  alignas(32) uint4 vectors[Rows][kVectors + 1];
  /// The vectors of its first sector that come before a slot.
  uint8_t leads[Rows];
};

} // namespace sparse_attn::gpu::mla

#endif // SPARSEATTN_LIB_RUNTIME_CUDA_MLA_PACKEDTILE_CUH
