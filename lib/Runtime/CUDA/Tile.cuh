//===- Tile.cuh - Rows of tokens in shared memory --------------*- CUDA -*-===//

#ifndef SPARSEATTN_LIB_RUNTIME_CUDA_TILE_CUH
#define SPARSEATTN_LIB_RUNTIME_CUDA_TILE_CUH

#include "CUDA/Mma.cuh"

namespace sparse_attn::gpu {

/// Rows as TMA writes them and the tensor cores read them: cut into swizzled
/// panels, with those of each band of rows side by side.
template <int Rows, int RowBytes>
struct alignas(kPanelRows *kPanelRowBytes) SharedTile {
  static constexpr int kRows = Rows, kRowBytes = RowBytes;
  static constexpr int kSpan = std::min(RowBytes, kPanelRowBytes);
  static constexpr int kRowVectors = RowBytes / kVectorBytes;

  char bands[Rows / kPanelRows][RowBytes / kSpan][kPanelRows][kSpan];

  /// Where the band of `row` starts.
  SPARSE_ATTN_DEVICE char *band(unsigned row) {
    return bands[row / kPanelRows][0][0];
  }

  /// The address of the 16 bytes at position `vector + later` of a row. The two
  /// must have no bit in common; a constant `later` costs at most one
  /// instruction.
  SPARSE_ATTN_DEVICE char *at(unsigned row, unsigned vector,
                              unsigned later = 0) {
    constexpr unsigned kVectors = kSpan / kVectorBytes;
    unsigned offset = row / kPanelRows * sizeof(bands[0]) +
                      vector / kVectors * sizeof(bands[0][0]) +
                      row % kPanelRows * kSpan +
                      (vector ^ row * kVectors / 8) % kVectors * kVectorBytes;
    return bands[0][later / kVectors][0] +
           (offset ^ later % kVectors * kVectorBytes);
  }

  /// What this lane gives `ldmatrix` for 16 rows as an operand of step `step`.
  SPARSE_ATTN_DEVICE char *leftOperand(unsigned firstRow, unsigned step) {
    return at(laneId() % 16, laneId() / 16, 2 * step) + firstRow * RowBytes;
  }
  SPARSE_ATTN_DEVICE char *rightOperand(unsigned firstRow, unsigned step) {
    return at(laneId() % 8 + laneId() / 16 * 8, laneId() / 8 % 2, 2 * step) +
           firstRow * RowBytes;
  }
};

/// Adds the products of `Slices` times 16 rows of `left` with all the rows of
/// `right`, with one warp.
template <typename Element, int Slices, typename Left, typename Right>
SPARSE_ATTN_DEVICE void multiplyRows(float (*sums)[Right::kRows / 2],
                                     Left &left, int firstRow, Right &right) {
#pragma unroll
  for (int step = 0; step < Left::kRowVectors / 2; ++step) {
    uint32_t rows[Slices][4];
#pragma unroll
    for (int s = 0; s < Slices; ++s)
      mma::load<false>(rows[s],
                       left.leftOperand(firstRow + s * mma::kRows, step));
#pragma unroll
    for (int first = 0; first < Right::kRows; first += 16) {
      uint32_t columns[4];
      mma::load<false>(columns, right.rightOperand(first, step));
#pragma unroll
      for (int s = 0; s < Slices; ++s) {
        mma::multiplyAdd<Element>(sums[s] + first / 2, rows[s],
                                  {columns[0], columns[1]});
        mma::multiplyAdd<Element>(sums[s] + first / 2 + 4, rows[s],
                                  {columns[2], columns[3]});
      }
    }
  }
}

SPARSE_ATTN_DEVICE void awaitCopies() {
  asm volatile("cp.async.wait_all;" ::: "memory");
  __syncwarp();
}

/// Starts a warp's copy of `Count` rows of `Bytes`, from `firstRow` on. Lane i
/// has the address of row i, or null for zeros. Rows half as long as the tile's
/// land in every other vector, for `finishRows`.
template <int Count, int Bytes, typename Tile>
SPARSE_ATTN_DEVICE void copyRows(Tile &tile, int firstRow, const char *own) {
  constexpr int kVectors = Bytes / kVectorBytes, kLanes = std::min(kVectors, 8);
  constexpr int kSpread = Tile::kRowBytes / Bytes;
  int vector = laneId() % kLanes;
#pragma unroll
  for (int first = 0; first < Count; first += kWarpSize / kLanes) {
    uint64_t from = __shfl_sync(kAllLanes, reinterpret_cast<uint64_t>(own),
                                first + laneId() / kLanes);
    uint32_t to =
        sharedAddress(
            tile.at(first % kPanelRows + laneId() / kLanes, vector * kSpread)) +
        (firstRow + first / kPanelRows * kPanelRows) * Tile::kRowBytes;
#pragma unroll
    for (int i = 0; i < kVectors / kLanes; ++i)
      copyVectorOrZero(to + i * kSpread * int(sizeof(tile.bands[0][0])),
                       from + vector * kVectorBytes + i * kLanes * kVectorBytes,
                       !from);
  }
}

/// The same for a tile of `Element`, from rows of that type or of e4m3.
template <typename Element, int Count, typename Tile>
SPARSE_ATTN_DEVICE void copyRows(Tile &tile, int firstRow, const char *own,
                                 FloatType source) {
  if constexpr (!kIsE4M3<Element>)
    if (source == FloatType::E4M3)
      return copyRows<Count, Tile::kRowBytes / 2>(tile, firstRow, own);
  copyRows<Count, Tile::kRowBytes>(tile, firstRow, own);
}

/// Waits for the warp's copies, and widens `count` rows if they were of e4m3.
template <typename Element, typename Tile>
SPARSE_ATTN_DEVICE void finishRows(Tile &tile, int firstRow, int count,
                                   FloatType source) {
  awaitCopies();
  if constexpr (!kIsE4M3<Element>) {
    if (source != FloatType::E4M3)
      return;
    auto widen = [](uint32_t low, uint32_t high) {
      return uint4{widenPair<Element>(low), widenPair<Element>(low >> 16),
                   widenPair<Element>(high), widenPair<Element>(high >> 16)};
    };
#pragma unroll 1
    for (int row = firstRow + laneId() % 8; row < firstRow + count; row += 8) {
#pragma unroll
      for (int later = 0; later < Tile::kRowVectors; later += 8) {
        auto *low =
            reinterpret_cast<uint4 *>(tile.at(row, laneId() / 8 * 2, later));
        auto *high = reinterpret_cast<uint4 *>(
            tile.at(row, laneId() / 8 * 2 + 1, later));
        uint4 codes = *low;
        *low = widen(codes.x, codes.y);
        *high = widen(codes.z, codes.w);
      }
    }
    __syncwarp();
  }
}

/// Results pass through this, 64 channels at a time, so that they leave in
/// whole vectors.
using Staging = SharedTile<mma::kRows, kPanelRowBytes>;

/// Writes the first `rows` of a warp's `sums`, each times its factor.
template <typename Element, int N>
SPARSE_ATTN_DEVICE void storeRows(const float (&sums)[N],
                                  const float (&factors)[2], Half *out,
                                  int64_t stride, int rows, Staging &staging) {
  constexpr int kVectors = Staging::kRowVectors,
                kRowsAtOnce = kWarpSize / kVectors;
  int firstRow = laneId() / kVectors, vector = laneId() % kVectors;
  out += firstRow * stride + vector * kVectorHalves;
#pragma unroll
  for (int first = 0; first < 2 * N; first += kVectors * kVectorHalves) {
#pragma unroll
    for (int i = 0; i < 4 * kVectors; i += 2) {
      float factor = factors[mma::rowHalf(i)];
      const float *pair = sums + first / 2 + i;
      // Keys that a row does not see can still make its sums NaN.
      reinterpret_cast<uint32_t *>(
          staging.at(mma::laneRow(mma::rowHalf(i)), i / 4))[mma::member()] =
          factor == 0 ? 0
                      : packPair<Element>(pair[0] * factor, pair[1] * factor);
    }
    __syncwarp();
#pragma unroll
    for (int row = 0; row < mma::kRows; row += kRowsAtOnce)
      if (firstRow + row < rows)
        *reinterpret_cast<uint4 *>(out + row * stride + first) =
            *reinterpret_cast<const uint4 *>(
                staging.at(firstRow + row, vector));
    __syncwarp();
  }
}

/// FP8 products cannot transpose, so e4m3 values become a row for each channel.
/// Of each 16 keys, those that a lane has the logits of lie together. A warp
/// does 32 keys.
template <typename From, typename To>
SPARSE_ATTN_DEVICE void transposeRows(From &from, int firstKey, To &to) {
  // Matrices 0 and 1 are the even and odd channels of the first 16 keys.
  char *target =
      to.at(laneId() % 8 * 2 + laneId() / 8 % 2, firstKey / 16 + laneId() / 16);
  uint32_t loaded[2][4];
  mma::load<true>(loaded[0], from.at(firstKey + laneId(), 0));
#pragma unroll
  for (int vector = 0; vector < From::kRowVectors; ++vector) {
    if (vector + 1 < From::kRowVectors)
      mma::load<true>(loaded[1 - vector % 2],
                      from.at(firstKey + laneId(), 0, vector + 1));
    const uint32_t *in = loaded[vector % 2];
    mma::store(
        target + vector * 16 * To::kRowBytes,
        {__byte_perm(in[0], in[1], 0x6420), __byte_perm(in[0], in[1], 0x7531),
         __byte_perm(in[2], in[3], 0x6420), __byte_perm(in[2], in[3], 0x7531)});
  }
}

} // namespace sparse_attn::gpu

#endif // SPARSEATTN_LIB_RUNTIME_CUDA_TILE_CUH
