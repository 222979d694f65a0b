//===- Dispatch.h - Which variant of a kernel runs --------------*- C++ -*-===//
//
// The dispatch pass and direct calls use the same rule.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSEATTN_RUNTIME_DISPATCH_H
#define SPARSEATTN_RUNTIME_DISPATCH_H

#include "SparseAttn/Runtime/Checks.h"

#include <algorithm>
#include <bit>

namespace sparse_attn {

/// The largest cluster that every GPU with clusters can launch.
inline constexpr int kMaxClusterSize = 8;
/// The top-k blocks that share a multiprocessor.
inline constexpr int kTopKBlocksPerMultiprocessor = 2;
/// The longest row that the short variant of top-k is tuned for.
inline constexpr int kShortRowLength = 8192;
/// The longest row that one block ranks from one read: what fits in its share
/// of shared memory.
inline constexpr int kStashedLength = 48 << 10;

/// The defaults are those of the H100 and H200.
struct Target {
  int64_t multiprocessors = 132;
  int64_t maxClusterSize = kMaxClusterSize;
};

struct TopKChoice {
  SparseAttnTopKVariant variant;
  const char *reason;
};

/// `rows` and `width` may be `kDynamic`. Buffers are padded, so a width can
/// show that rows are short, but never that they are long.
inline TopKChoice chooseTopKVariant(int64_t rows, int64_t width,
                                    int64_t maxSeqlen, const Target &target) {
  if (width != kDynamic && width <= kShortRowLength)
    return {SparseAttnTopKShort, "no row fits more than a short one"};
  if (maxSeqlen <= kShortRowLength)
    return {SparseAttnTopKShort, "max_seqlen says that rows are short"};
  if (target.maxClusterSize < 2)
    return {SparseAttnTopKLong, "the target has no clusters"};
  if (maxSeqlen == SPARSE_ATTN_NO_BOUND)
    return {SparseAttnTopKAdaptive,
            "with no max_seqlen, only the device knows how long rows are"};
  if (rows == kDynamic)
    return {SparseAttnTopKAdaptive, "rows may be long, and may be few or many"};
  if (rows <= target.multiprocessors * kTopKBlocksPerMultiprocessor / 2)
    return {SparseAttnTopKCluster,
            "rows are long, and too few to fill the GPU"};
  if (maxSeqlen > kStashedLength)
    return {SparseAttnTopKCluster,
            "rows are too long for one block to read once"};
  return {SparseAttnTopKLong, "rows are long, and enough to fill the GPU"};
}

/// Hopper's largest cluster, which decode uses where it can be launched.
inline constexpr int kMaxDecodeClusterSize = 16;
/// The most keys that one pass leaves to a block, which reads them in 20 us if
/// it is the only one with work.
inline constexpr int kOnePassKeys = 2048;

/// The largest cluster that gives each block of `tasks` a multiprocessor.
inline int fillingClusterSize(int64_t tasks, const Target &target) {
  return int(std::bit_floor(uint64_t(
      std::clamp<int64_t>(target.multiprocessors / std::max<int64_t>(tasks, 1),
                          1, target.maxClusterSize))));
}

struct DecodeChoice {
  /// Auto if the choice must wait for the size of the batch.
  SparseAttnDecodeVariant variant;
  const char *reason;
};

/// `keys` bounds those that one head of one request attends to. It, `requests`
/// and `kvHeads` may be `kDynamic`.
inline DecodeChoice chooseDecodeVariant(int64_t requests, int64_t kvHeads,
                                        int64_t keys, int splitSize,
                                        const Target &target) {
  if (splitSize)
    return {SparseAttnDecodeSplit, "split_size fixes the parts"};
  if (keys != kDynamic && keys <= kOnePassKeys * target.maxClusterSize) {
    if (keys <= kOnePassKeys / 8)
      return {SparseAttnDecodeOnePass, "there are too few keys to split"};
    if (requests == kDynamic || kvHeads == kDynamic)
      return {SparseAttnDecodeAuto,
              "keys are few, so it depends on the size of the batch"};
    if (keys <= int64_t(kOnePassKeys) *
                    fillingClusterSize(requests * kvHeads, target))
      return {SparseAttnDecodeOnePass,
              "keys are few enough for the blocks of one cluster"};
  }
  if (requests == 1)
    return {SparseAttnDecodeSplit, "the one request may be long"};
  return {SparseAttnDecodeAdaptive,
          "requests may be long, and only the device knows which"};
}

} // namespace sparse_attn

#endif // SPARSEATTN_RUNTIME_DISPATCH_H
