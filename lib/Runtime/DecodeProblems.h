//===- DecodeProblems.h - Decode, its scores and its merges -----*- C++ -*-===//

#ifndef SPARSEATTN_LIB_RUNTIME_DECODEPROBLEMS_H
#define SPARSEATTN_LIB_RUNTIME_DECODEPROBLEMS_H

#include "AttentionProblem.h"
#include "SparseAttn/Runtime/Dispatch.h"

#include <cstring>

namespace sparse_attn {

/// A position far after every query, but short of overflow.
inline constexpr int kNoKey = kMaxDecodeKeys + (kMaxDecodeKeys >> 1);

/// The blocks that each request and KV head attends to.
struct BlockLists {
  /// With no `begins`, lists start at 0; with no `ends`, they are whole rows.
  IndexView ids, begins, ends;
  int64_t requestStride = 0, headStride = 0, endsHeadStride = 0;
  /// The last dimension of `ids`.
  int width = 0;
  bool isPresent = false;
};

/// One KV head of one request. The blocks that it attends to lie end to end in
/// a row of places, each of which holds one key or none.
struct DecodeTask {
  int index = 0, kvHead = 0;
  Request request;
  int places = 0;
  /// With no list, `gap` keys are skipped after the first `firstKeys`.
  int firstKeys = 0, gap = 0;
  /// Its entries of the lists.
  int64_t list = 0;
  int entries = 0;

  SPARSE_ATTN_SHARED int tiles() const {
    return (places + kDecodeTileKeys - 1) / kDecodeTileKeys;
  }
};

/// Where the GPU keeps the parts of tasks that it splits.
struct DecodeParts {
  /// The most blocks that share a batch, unless the parts have a fixed size.
  static constexpr int kMostBlocks = 264;

  /// A task whose parts must be merged.
  struct Merge {
    /// `slot` is that of the first part.
    int parts, slot, kvHead, firstQuery, queries;
    /// What ALiBi left out of each distance.
    int nearest;
  };

  Merge *merges = nullptr;
  /// [slots, rows, D], and each row's top and sum as [slots, rows, 2].
  View<float, 3> values, totals;
};

/// Of its plan, only the fault is used.
struct DecodeProblem : AttentionProblem {
  Divisor kvHeads;
  /// From a request's row of the tables to that of a head, and from K's to V's.
  int64_t tableHeadStride = 0, tableValueStride = 0;
  bool hasLengthsPerHead = false;
  BlockLists lists;
  /// Otherwise the policy selects, in place of the lists.
  bool keepsAll = true;

  SparseAttnDecodeVariant variant = SparseAttnDecodeAuto;
  DecodeSizes sizes = {};
  int splitSize = 0, maxClusterSize = 0;
  /// Aligned runs of 2^`runBits` places lie in one block and one page.
  int runBits = 0;
  DecodeParts parts;

  SPARSE_ATTN_SHARED int tasks() const {
    return lengths.requests * kvHeads.value;
  }
  SPARSE_ATTN_SHARED int numberOf(const DecodeTask &task) const {
    return task.index * kvHeads.value + task.kvHead;
  }
  /// The most rows that a task has: one for each query and head of its group.
  int mostRows() const { return int(lengths.queries.value) * groupSize.value; }

  struct Loaded {
    Lengths::Cells::Loaded lengths;
    IndexCell::Loaded listBegin, listEnd;
  };
  /// Where the numbers of a task are.
  struct Cells {
    int index, kvHead;
    Lengths::Cells lengths;
    IndexCell listBegin, listEnd;
    int64_t list;

    SPARSE_ATTN_SHARED Loaded load() const {
      return {lengths.load(), listBegin.load(), listEnd.load()};
    }
  };
  SPARSE_ATTN_SHARED Cells locate(int number) const {
    auto [index, kvHead] = kvHeads.divide(number);
    return {
        index,
        kvHead,
        lengths.locate(index, hasLengthsPerHead ? kvHead : 0),
        lists.begins.cell(index, /*exists=*/true, /*absent=*/0),
        lists.ends.cell(listEndOf(index, kvHead), /*exists=*/true, lists.width),
        index * lists.requestStride + kvHead * lists.headStride};
  }

  /// A bad task has no queries and no places.
  SPARSE_ATTN_SHARED DecodeTask interpret(const Cells &cells,
                                          const Loaded &loaded) const {
    DecodeTask task = {cells.index, cells.kvHead,
                       lengths.interpret(loaded.lengths)};
    Request &request = task.request;
    uint32_t begin = loaded.listBegin.get(), end = loaded.listEnd.get();
    if (lengths.readPosition(cells.index, request.position) ||
        (request.queries && ((begin > end) | (end > uint32_t(lists.width))))) {
      request.bad = true;
      request.queries = 0;
    }
    task.list = cells.list + begin;
    task.entries = request.queries ? int(end - begin) : 0;
    task.places = lists.isPresent   ? task.entries * blockSize.value
                  : request.queries ? request.keys
                                    : 0;
    if (!keepsAll && task.places)
      skipUnkept(task);
    return task;
  }
  SPARSE_ATTN_SHARED DecodeTask load(int number) const {
    Cells cells = locate(number);
    return interpret(cells, cells.load());
  }

  /// Says what is bad about a task.
  SPARSE_ATTN_SHARED Fault explain(int index, int kvHead) const {
    Request request;
    if (Fault fault =
            lengths.read(index, request, hasLengthsPerHead ? kvHead : 0))
      return fault;
    return checkRange(lists.begins.data ? Fault::ListOffset : Fault::ListCount,
                      index, lists.begins.data ? lists.begins[index] : 0,
                      lists.ends[listEndOf(index, kvHead)], lists.width);
  }

  /// The key at `offset` in a listed block, or `kNoKey`.
  SPARSE_ATTN_SHARED int keyInBlock(const DecodeTask &task, uint32_t block,
                                    int offset) const {
    uint64_t key =
        uint64_t(block) * uint32_t(blockSize.value) + uint32_t(offset);
    return key < uint32_t(task.request.keys) ? int(key) : kNoKey;
  }
  /// The key at a place of a task that has no list.
  SPARSE_ATTN_SHARED static int keyInRanges(const DecodeTask &task, int place) {
    return place < task.firstKeys ? place : place + task.gap;
  }

  /// Where the task's table for K or for V starts.
  SPARSE_ATTN_SHARED int64_t tableOf(int index, int kvHead,
                                     bool isValues) const {
    return index * batch.blockTables.rowStride + kvHead * tableHeadStride +
           (isValues ? tableValueStride : 0);
  }

  /// Finds a key in K or in V, and passes any fault to `report`.
  template <typename Report>
  SPARSE_ATTN_SHARED Batch::Slot slotOf(int index, int kvHead, int key,
                                        bool isValues, Report report) const {
    auto [entry, offset] = pageSize.divide(key);
    return {
        checkPage(batch.blockTables[tableOf(index, kvHead, isValues) + entry],
                  batch.pages(), index, entry, report),
        offset};
  }

private:
  SPARSE_ATTN_SHARED int64_t listEndOf(int index, int kvHead) const {
    return index * lists.ends.rowStride + kvHead * lists.endsHeadStride;
  }

  SPARSE_ATTN_SHARED void skipUnkept(DecodeTask &task) const {
    int keys = task.request.keys;
    auto [firstEnd, recentBegin, recentEnd] =
        KeptRanges::get(policy, decodeGeometry(task.request, blockSize));
    auto keysBefore = [&](int block) {
      return int(std::min<int64_t>(int64_t(block) * blockSize.value, keys));
    };
    task.firstKeys = keysBefore(firstEnd);
    task.gap = keysBefore(std::max(recentBegin, firstEnd)) - task.firstKeys;
    task.places -= task.gap;
  }
};

/// With q split into its negative and positive channels, a page's bound is the
/// product of those with its minima and maxima.
struct QuestProblem {
  /// Its caches have only their shape.
  Batch batch;
  Lengths lengths;
  Plan plan;
  Divisor pageSize, groupSize;
  int tablePages = 0;
  View<const Half, 4> summaries;
  View<float, 3> scores;

  /// The columns that have a score; all others are -inf.
  SPARSE_ATTN_SHARED int pagesOf(const Request &request) const {
    return request.queries ? pageSize.divideUp(request.keys) : 0;
  }
};

struct MergeProblem {
  /// What one thread merges.
  static constexpr int kChannels = 8;

  struct Stack {
    View<const char, 4> out;
    View<const float, 3> lse;
  };
  Stack stacks[SPARSE_ATTN_MAX_MERGED];
  int count = 0;
  const float *sinks = nullptr;
  View<char, 3> out;
  View<float, 2> lse;
  FloatType type = FloatType::F32;

  SPARSE_ATTN_SHARED int items() const {
    return out.size[0] * out.size[1] * (out.size[2] / kChannels);
  }

  /// The loads of `AtOnce` parts of a stack overlap, which takes registers.
  template <typename Element, int AtOnce = 1>
  SPARSE_ATTN_SHARED void merge(int item) const {
    int vectors = out.size[2] / kChannels, row = item / vectors;
    int token = row / out.size[1], head = row % out.size[1];
    int channel = item % vectors * kChannels;
    Element elements[kChannels];
    Mixture<kChannels> whole;
    for (int s = 0; s < count; ++s) {
      const Stack &stack = stacks[s];
      auto part = [&](int i) {
        Mixture<kChannels> one = {*stack.lse.at(i, token, head), 1};
        memcpy(elements, aligned(stack.out.at(i, token, head, channel)),
               sizeof(elements));
        for (int c = 0; c < kChannels; ++c)
          one.values[c] = float(elements[c]);
        return one;
      };
      int i = 0;
      for (; AtOnce > 1 && i + AtOnce <= stack.out.size[0]; i += AtOnce) {
#pragma unroll
        for (int next = 0; next < AtOnce; ++next) {
          Mixture<kChannels> one = part(i + next);
          whole.add(std::isinf(one.top) ? Mixture<kChannels>() : one);
        }
      }
      for (; i < stack.out.size[0]; ++i)
        if (Mixture<kChannels> one = part(i); !std::isinf(one.top))
          whole.add(one);
    }
    if (sinks)
      whole.addSink(sinks[head]);
    for (int c = 0; c < kChannels; ++c)
      elements[c] = Element(whole.output(c));
    memcpy(aligned(out.at(token, head, channel)), elements, sizeof(elements));
    if (lse.data && channel == 0)
      *lse.at(token, head) = whole.lse();
  }

private:
  template <typename Bytes>
  SPARSE_ATTN_SHARED static Bytes *aligned(Bytes *row) {
#ifdef __CUDA_ARCH__
    row = static_cast<Bytes *>(__builtin_assume_aligned(row, 16));
#endif
    return row;
  }
};

} // namespace sparse_attn

#endif // SPARSEATTN_LIB_RUNTIME_DECODEPROBLEMS_H
