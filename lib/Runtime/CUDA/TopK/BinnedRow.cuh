//===- BinnedRow.cuh - One warp's share of a row, as bins ------*- CUDA -*-===//

#ifndef SPARSEATTN_LIB_RUNTIME_CUDA_TOPK_BINNEDROW_CUH
#define SPARSEATTN_LIB_RUNTIME_CUDA_TOPK_BINNEDROW_CUH

#include "CUDA/TopK/BinScale.cuh"

namespace sparse_attn::gpu::top_k {

/// A lane takes 8 neighbouring values at a time, and a warp a tile of 256.
inline constexpr int kTileValues = 8 * kWarpSize;

/// A lane's bins for one tile, 16 bits each. Bin 0 is outside the row.
using Bins = uint4;

/// Bit i says whether bin i is at least `least`.
SPARSE_ATTN_DEVICE uint32_t atLeast(Bins bins, int least) {
  uint32_t lift = (0x8000 - least) * 0x10001;
  auto topBits = [&](uint32_t a, uint32_t b) {
    return __byte_perm(a + lift, b + lift, 0x7531) & 0x80808080;
  };
  // The product gathers the marks of the four bytes in the top one.
  return ((topBits(bins.x, bins.y) >> 4) | topBits(bins.z, bins.w)) / 8 *
             0x01020408 >>
         24;
}

/// Warps take equal runs of tiles in order, and work on `Group` at a time. The
/// bins of a warp's first `StashTiles` stay in shared memory, so that later
/// passes need not read the row again.
template <typename Element, int Group, int StashTiles>
class BinnedRow {
public:
  static_assert(StashTiles % Group == 0 && Group <= 4);
  static constexpr int kGroup = Group, kLaneValues = kTileValues / kWarpSize;
  struct Stash {
    Bins bins[StashTiles][kThreads];
    BinScale scale;
  };

  /// This is warp `warp` of `warps`, a power of two.
  SPARSE_ATTN_DEVICE BinnedRow(const Element *logits, int begin, int end,
                               int warp, int warps, Stash &stash)
      : stash(stash) {
    // Places are counted from the 16-byte boundary at or before the start.
    first = reinterpret_cast<uintptr_t>(logits + begin) % 16 / sizeof(Element);
    last = first + unsigned(end - begin);
    origin = logits + begin - first;
    firstColumn = begin - int(first);
    int allTiles = int((last + kTileValues - 1) / kTileValues);
    int each = (allTiles + warps - 1) >> (__ffs(warps) - 1);
    start = unsigned(warp * each) * kTileValues;
    tiles = std::clamp(allTiles - warp * each, 0, each);
  }

  /// The first pass, which counts the bins. Clears the histogram while its
  /// first loads are in flight.
  template <typename Team>
  SPARSE_ATTN_DEVICE Boundary findBoundary(Histogram &histogram, int rank) {
    // Every block of the team reads the same sample, and so gets the same bins.
    bool samples = BinScale::takesSample();
    Values sample, values[Group];
    if (samples)
      sample =
          load(unsigned(last / kLaneValues * uint64_t(laneId()) / kWarpSize) *
               kLaneValues);
    loadGroup(values, 0);
    histogram.clear();
    if (samples)
      stash.scale = BinScale::fit(sample.at);
    __syncthreads();
    scale = stash.scale;

    for (int tile = 0; tile < tiles;) {
#pragma unroll
      for (int i = 0; i < Group; ++i) {
        if (tile + i >= tiles)
          break;
        Bins bins = toBins(values[i], placeOf(tile + i),
                           [&](unsigned bin) { histogram.add(bin); });
        if (tile < StashTiles)
          stash.bins[tile + i][threadIdx.x] = bins;
      }
      tile += Group;
      loadGroup(values, tile);
    }
    return histogram.find<Team>(rank);
  }

  /// Calls `body(tile, above, inside)` for each group while it returns true.
  /// Byte i of the two masks marks the lane's values of tile `tile + i` that
  /// are above bin `bin`, and in it.
  template <typename Body>
  SPARSE_ATTN_DEVICE void classify(int bin, Body body) const {
    for (int tile = 0; tile < tiles; tile += Group) {
      uint32_t above = 0, notBelow = 0;
      auto mark = [&](auto binsAt) {
#pragma unroll
        for (int i = 0; i < Group; ++i) {
          if (tile + i >= tiles)
            break;
          Bins bins = binsAt(i);
          above |= atLeast(bins, bin + 1) << 8 * i;
          notBelow |= atLeast(bins, bin) << 8 * i;
        }
      };
      if (tile < StashTiles) [[likely]] {
        mark([&](int i) { return stash.bins[tile + i][threadIdx.x]; });
      } else {
        Values values[Group];
        loadGroup(values, tile);
        mark([&](int i) {
          return toBins(values[i], placeOf(tile + i), [](unsigned) {});
        });
      }
      if (!body(tile, above, notBelow ^ above))
        return;
    }
  }

  /// Calls `body(bit, key)` for each value that `marks` marks.
  template <typename Body>
  SPARSE_ATTN_DEVICE void forEachKey(int tile, uint32_t marks,
                                     Body body) const {
#pragma unroll 1
    for (int i = 0; marks; ++i, marks >>= 8) {
      if (!(marks & 0xff))
        continue;
      Values values = load(placeOf(tile + i));
#pragma unroll
      for (int j = 0; j < kLaneValues; ++j)
        if (marks >> j & 1)
          body(1u << (8 * i + j), rankKey(float(values.at[j])));
    }
  }

  /// The value and the column that a bit of a group's mask stands for.
  SPARSE_ATTN_DEVICE Element value(int tile, int bit) const {
    return __ldg(origin + (placeOf(tile + bit / 8) + bit % 8));
  }
  SPARSE_ATTN_DEVICE int column(int tile, int bit) const {
    return int(firstColumn + placeOf(tile + bit / 8) + bit % 8);
  }
  /// Columns before this belong to earlier warps.
  SPARSE_ATTN_DEVICE int64_t startColumn() const {
    return int64_t(firstColumn) + start;
  }

private:
  struct alignas(16) Values {
    Element at[kLaneValues];
  };

  SPARSE_ATTN_DEVICE unsigned placeOf(int tile) const {
    return start + tile * kTileValues + laneId() * kLaneValues;
  }
  SPARSE_ATTN_DEVICE bool isWhole(unsigned place) const {
    return place >= first && place + kLaneValues <= last;
  }
  SPARSE_ATTN_DEVICE bool isInside(unsigned place) const {
    return place >= first && place < last;
  }

  /// Places outside the row read as NaN. Only a row's two ends come here.
  __device__ __noinline__ static Values loadEdge(const Element *origin,
                                                 unsigned place, unsigned first,
                                                 unsigned last) {
    Values values;
#pragma unroll
    for (int i = 0; i < kLaneValues; ++i, ++place)
      values.at[i] =
          place >= first && place < last ? __ldg(origin + place) : Element(NAN);
    return values;
  }

  SPARSE_ATTN_DEVICE Values load(unsigned place) const {
    if (!isWhole(place)) [[unlikely]]
      return loadEdge(origin, place, first, last);
    uint4 vectors[sizeof(Values) / sizeof(uint4)];
#pragma unroll
    for (size_t i = 0; i < std::size(vectors); ++i)
      vectors[i] = __ldg(reinterpret_cast<const uint4 *>(origin + place) + i);
    Values values;
    memcpy(&values, vectors, sizeof(values));
    return values;
  }

  SPARSE_ATTN_DEVICE void loadGroup(Values (&values)[Group], int tile) const {
#pragma unroll
    for (int i = 0; i < Group; ++i)
      if (tile + i < tiles)
        values[i] = load(placeOf(tile + i));
  }

  template <typename Visit>
  SPARSE_ATTN_DEVICE Bins toBins(const Values &values, unsigned place,
                                 Visit visit) const {
    uint32_t bins[kLaneValues];
#pragma unroll
    for (int i = 0; i < kLaneValues; ++i)
      bins[i] = scale.offsetBin(float(values.at[i]));
    if (!isWhole(place)) [[unlikely]] {
#pragma unroll
      for (int i = 0; i < kLaneValues; ++i)
        bins[i] = isInside(place + i) ? bins[i] : BinScale::kBinZero;
    }
#pragma unroll
    for (uint32_t bin : bins)
      visit(bin - BinScale::kBinZero);
    auto pair = [&](int i) {
      return __byte_perm(bins[i], bins[i + 1], 0x5410);
    };
    return {pair(0), pair(2), pair(4), pair(6)};
  }

  Stash &stash;
  const Element *origin;
  /// The row is at places [first, last), and this warp's tiles from `start`.
  unsigned first, last, start;
  int firstColumn, tiles;
  BinScale scale = {};
};

} // namespace sparse_attn::gpu::top_k

#endif // SPARSEATTN_LIB_RUNTIME_CUDA_TOPK_BINNEDROW_CUH
