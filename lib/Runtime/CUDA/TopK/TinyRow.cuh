//===- TinyRow.cuh - A row that fits a block's registers -------*- CUDA -*-===//

#ifndef SPARSEATTN_LIB_RUNTIME_CUDA_TOPK_TINYROW_CUH
#define SPARSEATTN_LIB_RUNTIME_CUDA_TOPK_TINYROW_CUH

#include "CUDA/TopK/BinScale.cuh"

namespace sparse_attn::gpu::top_k {

/// As BinnedRow, with one tile of four values a lane. The time of so short a
/// row is that of one chain of instructions, and this has no loops and no
/// reloads.
template <typename Element>
class TinyRow {
public:
  static constexpr int kGroup = 1, kLaneValues = 4;
  static constexpr int kMaxLength = kLaneValues * kThreads;

  template <typename Stash>
  SPARSE_ATTN_DEVICE TinyRow(const Element *logits, int begin, int end, int,
                             int, Stash &stash)
      : row(logits + begin), begin(begin), length(end - begin),
        sharedScale(stash.scale) {}

  template <typename Team>
  SPARSE_ATTN_DEVICE Boundary findBoundary(Histogram &histogram, int rank) {
    auto load = [&](int place) {
      return __ldg(row + std::min(place, length - 1));
    };
    Element sample[2];
    if (BinScale::takesSample())
#pragma unroll
      for (int i = 0; i < 2; ++i)
        sample[i] = load(length * laneId() / kWarpSize + i);
#pragma unroll
    for (int i = 0; i < kLaneValues; ++i)
      values[i] = load(firstPlace() + i);
    histogram.clear();
    if (BinScale::takesSample())
      sharedScale = BinScale::fit(sample);
    __syncthreads();
    BinScale scale = sharedScale;
#pragma unroll
    for (int i = 0; i < kLaneValues; ++i) {
      bins[i] =
          firstPlace() + i < length
              ? int(scale.offsetBin(float(values[i])) - BinScale::kBinZero)
              : 0;
      histogram.addAndSum(bins[i]);
    }
    return histogram.findSummed(rank);
  }

  template <typename Body>
  SPARSE_ATTN_DEVICE void classify(int bin, Body body) const {
    uint32_t above = 0, inside = 0;
#pragma unroll
    for (int i = 0; i < kLaneValues; ++i) {
      above |= uint32_t(bins[i] > bin) << i;
      inside |= uint32_t(bins[i] == bin) << i;
    }
    body(0, above, inside);
  }

  template <typename Body>
  SPARSE_ATTN_DEVICE void forEachKey(int, uint32_t marks, Body body) const {
#pragma unroll
    for (int i = 0; i < kLaneValues; ++i)
      if (marks >> i & 1)
        body(1u << i, rankKey(float(values[i])));
  }

  SPARSE_ATTN_DEVICE Element value(int, int bit) const {
    return bit < 2 ? (bit ? values[1] : values[0])
                   : (bit == 2 ? values[2] : values[3]);
  }
  SPARSE_ATTN_DEVICE int column(int, int bit) const {
    return int(unsigned(begin) + firstPlace() + bit);
  }
  SPARSE_ATTN_DEVICE int64_t startColumn() const {
    return int64_t(begin) + firstPlace() - laneId() * kLaneValues;
  }

private:
  SPARSE_ATTN_DEVICE static int firstPlace() {
    return int(threadIdx.x) * kLaneValues;
  }

  const Element *row;
  int begin, length;
  BinScale &sharedScale;
  Element values[kLaneValues];
  int bins[kLaneValues];
};

} // namespace sparse_attn::gpu::top_k

#endif // SPARSEATTN_LIB_RUNTIME_CUDA_TOPK_TINYROW_CUH
