//===- Dispatch.h - Which variant of a kernel runs --------------*- C++ -*-===//
//
// The dispatch pass and direct calls use the same rule.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSEATTN_RUNTIME_DISPATCH_H
#define SPARSEATTN_RUNTIME_DISPATCH_H

#include "SparseAttn/Runtime/Checks.h"
#include "SparseAttn/Runtime/Rules.h"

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

/// Whether Hopper multiplies in e4m3. Other calls are widened to 16 bits.
inline bool multipliesInFp8(const SparseAttnBatch &batch) {
  return sameType(batch.q->dtype, kE4M3) && batch.q->shape[2] <= 128 &&
         batch.block_size == kBlockSize;
}

struct PrefillChoice {
  /// Auto if the choice must wait for sizes that are dynamic.
  SparseAttnPrefillVariant variant;
  const char *reason;
};

/// Whether the copy engine can read the pages in place. Tiles then save only a
/// little, mostly in power.
inline bool suitsCopyEngine(const SparseAttnBatch &batch) {
  return !sameType(batch.k_cache->dtype, kE4M3) &&
         batch.k_cache->shape[2] % 8 == 0;
}

/// The queries of a request from which its tiles repay their making.
inline double queriesWorthGathering(const SparseAttnPagedPrefillArgs &args) {
  const SparseAttnBatch &batch = args.batch;
  const int64_t *cache = batch.k_cache->shape;
  double keys =
      std::min(double(batch.block_tables->shape[1]) * double(cache[2]),
               double(batch.max_seqlen_k));
  // A selection that only the device knows counts as a quarter.
  double share = 1;
  if (args.mask || (args.has_policy && needsScores(args.policy)))
    share = 0.25;
  else if (args.has_policy)
    share = std::min(1.0, double(usualKept(args.policy, batch.block_size)) *
                              batch.block_size / keys);
  double reads = suitsCopyEngine(batch) ? 128 : 4;
  return reads * kBlockSize * double(cache[1]) / double(batch.q->shape[1]) /
         share;
}

/// `args` must have passed their checks.
inline PrefillChoice
choosePrefillVariant(const SparseAttnPagedPrefillArgs &args) {
  const SparseAttnBatch &batch = args.batch;
  const int64_t *q = batch.q->shape, *cache = batch.k_cache->shape;
  const int64_t *tables = batch.block_tables->shape;
  if (std::min({q[0], q[1], cache[1], cache[2], tables[0], tables[1]}) ==
      kDynamic)
    return {SparseAttnPrefillAuto, "the sizes are dynamic"};
  if (double(std::min(q[0] - tables[0] + 1, batch.max_seqlen_q)) >
      queriesWorthGathering(args))
    return {SparseAttnPrefillGathered, "many queries read each key"};
  return {SparseAttnPrefillInPlace, "too few queries read each key"};
}

/// The blocks of decode that share a multiprocessor.
inline constexpr int kDecodeBlocksPerMultiprocessor = 2;
/// The most rows that one warp of decode holds. A row is one head of one query.
inline constexpr int kDecodeWarpRows = 16;
/// The reads of keys that take a block about as long as a merge would, and as
/// long as adaptive takes to share a batch out and merge it.
inline constexpr int64_t kReadsOfAMerge = 512, kReadsOfSharingOut = 1024;
/// The reads that one pass may leave to blocks that keep the memory busy.
inline constexpr int64_t kMostOnePassReads = 2048;

/// The largest cluster for each of `tasks` that fits the GPU with `sharing`
/// blocks on a multiprocessor.
inline int fillingClusterSize(int64_t tasks, const Target &target,
                              int sharing = kDecodeBlocksPerMultiprocessor) {
  int64_t blocks = target.multiprocessors * sharing;
  int64_t each = blocks / std::max<int64_t>(tasks, 1);
  // Large clusters do not tile the GPU's groups of multiprocessors.
  if (each >= 4)
    each = blocks * 7 / 8 / std::max<int64_t>(tasks, 1);
  return int(std::bit_floor(
      uint64_t(std::clamp<int64_t>(each, 1, target.maxClusterSize))));
}

/// The blocks that split gives to each of `tasks`, which must be positive.
inline int64_t fillingParts(int64_t tasks, int64_t reads,
                            const Target &target) {
  int64_t alone = target.multiprocessors / tasks;
  if (reads <= alone * kReadsOfAMerge)
    return std::max<int64_t>(alone, 1);
  return std::max<int64_t>(
      target.multiprocessors * kDecodeBlocksPerMultiprocessor / tasks, 1);
}

/// What the shapes and options of a call of decode show.
struct DecodeSizes {
  /// These two may be `kDynamic`.
  int64_t requests, kvHeads;
  /// No head of a request attends to more than `mostKeys`, and few to more than
  /// `usualKeys`.
  int64_t mostKeys, usualKeys;
  /// Dynamic sizes may yet lower the bounds on keys.
  bool mayShrink;
  /// The rows of an average task. They differ only where sizes are dynamic.
  int64_t fewestRows, mostRows;

  /// Each warp that the rows need reads all keys.
  int64_t readsFor(int64_t rows) const {
    return usualKeys *
           int64_t(std::bit_ceil(uint64_t(ceilDiv(rows, kDecodeWarpRows))));
  }

  /// `args` must have passed their checks.
  static DecodeSizes get(const SparseAttnPagedDecodeArgs &args) {
    auto last = [](const DLTensor *tensor) {
      return tensor->shape[tensor->ndim - 1];
    };
    auto times = [](int64_t count, int64_t size) {
      constexpr int64_t kMost = kMaxDecodeKeys;
      return count == kDynamic || size == kDynamic
                 ? kMost
                 : std::min(std::min(count, kMost) * std::min(size, kMost),
                            kMost);
    };
    const SparseAttnBatch &batch = args.batch;
    int64_t requests = last(batch.seq_lens);
    int64_t most = std::min(batch.max_seqlen_k, times(last(batch.block_tables),
                                                      batch.k_cache->shape[2]));
    int64_t usualBlocks = args.usual_blocks;
    if (args.has_policy)
      most = std::min(most, times(mostKept(args.policy, batch.block_size),
                                  batch.block_size));
    if (args.blocks)
      most = times(last(args.blocks), batch.block_size);
    if (args.block_offsets && requests > 0 && last(args.blocks) != kDynamic)
      usualBlocks =
          std::min(usualBlocks, (last(args.blocks) - 1) / requests + 1);
    int64_t kvHeads = batch.k_cache->shape[1];
    // Bounds on a quotient of sizes, rounded up.
    auto bound = [](int64_t whole, int64_t parts, int64_t limit) {
      if (whole == kDynamic || parts == kDynamic || parts == 0)
        return std::pair<int64_t, int64_t>(1, limit);
      int64_t each = std::min((whole - 1) / parts + 1, limit);
      return std::pair(each, each);
    };
    auto queries =
        bound(batch.q->shape[0], requests,
              std::min<int64_t>(batch.max_seqlen_q, kMaxDecodeQueries));
    auto group = bound(batch.q->shape[1], kvHeads, INT32_MAX);
    return {requests,
            kvHeads,
            most,
            std::min(most, times(usualBlocks, batch.block_size)),
            args.blocks ? last(args.blocks) == kDynamic
                        : std::min(last(batch.block_tables),
                                   batch.k_cache->shape[2]) == kDynamic,
            queries.first * group.first,
            queries.second * group.second};
  }
};

struct DecodeChoice {
  /// Auto if the choice must wait for sizes that are dynamic.
  SparseAttnDecodeVariant variant;
  const char *reason;
};

/// As the `reads` of a task grow, one pass gives way to split, and that to
/// adaptive.
inline DecodeChoice chooseDecodeVariant(int64_t requests, int64_t tasks,
                                        int64_t reads, const Target &target) {
  int size = fillingClusterSize(tasks, target);
  bool keepsMemoryBusy = 4 * tasks * size >= 3 * target.multiprocessors;
  if (reads <= size * kReadsOfAMerge ||
      (keepsMemoryBusy &&
       reads <= fillingClusterSize(tasks, target, /*sharing=*/1) *
                    kMostOnePassReads))
    return {SparseAttnDecodeOnePass,
            "keys are few enough for the blocks of one cluster"};
  if (requests == 1)
    return {SparseAttnDecodeSplit, "the one request may be long"};
  if (reads <= fillingParts(tasks, reads, target) * kReadsOfSharingOut)
    return {SparseAttnDecodeSplit,
            "keys are too few to repay sharing them out"};
  return {SparseAttnDecodeAdaptive,
          "requests may be long, and only the device knows which"};
}

inline DecodeChoice chooseDecodeVariant(const DecodeSizes &sizes, int splitSize,
                                        const Target &target) {
  if (splitSize)
    return {SparseAttnDecodeSplit, "split_size fixes the parts"};
  if (sizes.usualKeys <= kReadsOfAMerge)
    return {SparseAttnDecodeOnePass, "there are too few keys to split"};
  if (sizes.requests == kDynamic || sizes.kvHeads == kDynamic)
    return {SparseAttnDecodeAuto, "the size of the batch is dynamic"};
  // More tasks than the GPU holds at once change nothing.
  auto tasks = int64_t(std::clamp<double>(
      double(sizes.requests) * double(sizes.kvHeads), 1,
      double(target.multiprocessors * kDecodeBlocksPerMultiprocessor)));
  auto choose = [&](int64_t rows) {
    return chooseDecodeVariant(sizes.requests, tasks, sizes.readsFor(rows),
                               target);
  };
  DecodeChoice choice = choose(sizes.mostRows);
  if (sizes.mayShrink && choice.variant != SparseAttnDecodeOnePass)
    return {SparseAttnDecodeAuto, "the room for keys is dynamic"};
  if (choose(sizes.fewestRows).variant != choice.variant)
    return {SparseAttnDecodeAuto, "the number of queries or heads is dynamic"};
  return choice;
}

/// The heads that one block of each kernel of MLA serves.
inline constexpr int kNarrowHeads = 16, kWideHeads = 64;
/// Lists are cut at multiples of this.
inline constexpr int kMlaTileSlots = 64;

/// The tiles in a part of a list. Few tokens need many parts to fill the GPU.
inline int chooseMlaPartTiles(int64_t tokens, int heads, int tiles,
                              const Target &target) {
  // In units of the time of a tile: what starting a task and a merge cost.
  constexpr int kTaskCost = 3, kMergeCost = 3, kMostParts = 32;
  int64_t tasks = tokens * ceilDiv(heads, kWideHeads);
  // Blocks of the narrow kernel share a multiprocessor.
  auto atOnce = int(target.multiprocessors) * (heads > kNarrowHeads ? 1 : 2);
  auto cost = [&](int each) {
    int parts = ceilDiv(tiles, each);
    return ceilDiv(tasks * parts, atOnce) * (each + kTaskCost) +
           (parts > 1 ? kMergeCost + tasks * parts / atOnce : 0);
  };
  int best = tiles;
  for (int parts = 2; parts <= kMostParts && tasks < 4 * int64_t(atOnce);
       ++parts)
    if (cost(ceilDiv(tiles, parts)) < cost(best))
      best = ceilDiv(tiles, parts);
  return best;
}

} // namespace sparse_attn

#endif // SPARSEATTN_RUNTIME_DISPATCH_H
