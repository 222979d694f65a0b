//===- IndexerProblems.h - Scores and ranges of tokens ----------*- C++ -*-===//

#ifndef SPARSEATTN_LIB_RUNTIME_INDEXERPROBLEMS_H
#define SPARSEATTN_LIB_RUNTIME_INDEXERPROBLEMS_H

#include "Batch.h"
#include "SlotMap.h"

namespace sparse_attn {

/// The heads of all tokens that go past the keys together.
inline constexpr int kRunHeads = 384;

/// Tokens of one request that are scored together, as seen from their first.
struct alignas(16) Run {
  int request, tokens;
  /// What the last one sees. With 0 there is nothing to do.
  int keys;
};

struct RangesProblem {
  Lengths lengths;
  /// Only its fault is used.
  Plan plan;
  /// One for each token. `starts` is optional.
  int32_t *starts = nullptr, *ends = nullptr, *requestIds = nullptr;

  /// The rest is for the indexer.
  Run *runs = nullptr;
  uint32_t *marks = nullptr;
  int runTokens = 1;
  /// No run crosses a multiple of this.
  int sliceTokens = 1;
  /// A run that sees no more keys is skipped.
  int skippedKeys = 0;

  SPARSE_ATTN_SHARED int tokens() const { return int(lengths.tokens.value); }

  /// If `spoiled`, some offset is bad, so that no token has a request.
  SPARSE_ATTN_SHARED void place(int token, bool spoiled) const {
    int index = 0, end = 0;
    Run run = {};
    Request request;
    if (!spoiled && lengths.requests > 0) {
      index = Plan::findOwner(lengths.requests, token,
                              [&](int i) { return lengths.offset(i); });
      lengths.read(index, request);
    }
    int query = token - request.firstQuery;
    bool isOwned = query >= 0 && query < request.queries;
    bool isBad = spoiled || (isOwned && request.bad);
    if (isOwned && !isBad) {
      end = std::max(request.position + query + 1, 0);
      int inSlice = token % sliceTokens;
      int count =
          std::min({runTokens, request.queries - query, sliceTokens - inSlice});
      int keys = request.position + query + count;
      if (std::min(query, inSlice) % runTokens == 0 && keys > skippedKeys)
        run = {index, count, keys};
    }
    if (starts)
      starts[token] = isBad ? -1 : 0;
    ends[token] = isBad ? -1 : end;
    requestIds[token] = isBad ? -1 : isOwned ? index : 0;
    if (runs) {
      runs[token] = run;
      marks[token] = isBad ? kPoisonMark : 0;
    }
  }
};

/// Scores the runs of some tokens. Its first token is number 0.
struct IndexerProblem {
  View<const char, 3> q, k;
  View<const float, 2> kScale, weights;
  IndexView blockTables;
  Divisor pageSize;
  View<float, 2> scores;
  /// From a `RangesProblem`.
  const Run *runs = nullptr;
  const int32_t *ends = nullptr;
  uint32_t *marks = nullptr;
  /// The tokens that usually hold one run.
  int window = 1;
  /// Also writes the columns that a token does not see, and poisons rows.
  bool completesRows = false;
  /// Only its fault is used.
  Plan plan;

  SPARSE_ATTN_SHARED int tokens() const { return scores.size[0]; }
  SPARSE_ATTN_SHARED int width() const { return scores.size[1]; }
  SPARSE_ATTN_SHARED int heads() const { return q.size[1]; }

  /// Finds a key for the run of `token`. A bad page marks the whole run.
  template <typename Report>
  SPARSE_ATTN_SHARED Batch::Slot locate(int token, const Run &run, int key,
                                        Report report) const {
    auto [entry, offset] = pageSize.divide(key);
    int page =
        checkPage(blockTables[run.request * blockTables.rowStride + entry],
                  k.size[0], run.request, entry, report);
    if (page < 0)
      for (int i = 0; i < run.tokens; ++i)
        marks[token + i] = kPoisonMark;
    return {page, offset};
  }

  /// As one of `size` threads, once all runs are scored.
  SPARSE_ATTN_SHARED void completeRow(int token, int member, int size) const {
    bool isPoisoned = marks[token] == kPoisonMark;
    // As bits, since a compiler may change those of a NaN.
    uint32_t value =
        isPoisoned ? kPoisonMark : std::bit_cast<uint32_t>(-INFINITY);
    auto *row = reinterpret_cast<uint32_t *>(scores.at(token));
    for (unsigned i = (isPoisoned ? 0 : ends[token]) + member;
         i < unsigned(width()); i += size)
      row[i] = value;
  }
};

} // namespace sparse_attn

#endif // SPARSEATTN_LIB_RUNTIME_INDEXERPROBLEMS_H
