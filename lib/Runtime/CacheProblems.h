//===- CacheProblems.h - Caches and their tables ----------------*- C++ -*-===//

#ifndef SPARSEATTN_LIB_RUNTIME_CACHEPROBLEMS_H
#define SPARSEATTN_LIB_RUNTIME_CACHEPROBLEMS_H

#include "Plan.h"

#include <cfloat>

namespace sparse_attn {

struct GatherProblem {
  /// Its offsets are those into `indices`.
  Lengths lengths;
  Plan plan;
  IndexView pages, indices;
  IndexOutput tables, tableLengths;
  /// From K's row to V's, and from one request's to the next.
  int64_t pagesValueStride = 0, tablesValueStride = 0, tablesRequestStride = 0;
  Divisor pageSize;
  int heads = 0, width = 0, indexBlockSize = 0;

  SPARSE_ATTN_SHARED int rows() const { return lengths.requests * heads; }

  struct Pages {
    int begin = 0, end = 0;
  };
  SPARSE_ATTN_SHARED IndexCell listed(const Request &request, int head,
                                      int i) const {
    return indices.cell(head * indices.rowStride + request.firstQuery + i,
                        unsigned(i) < unsigned(request.queries));
  }
  /// Those that an index touches.
  SPARSE_ATTN_SHARED Pages touched(const Request &request,
                                   uint32_t block) const {
    uint64_t begin = uint64_t(block) * uint32_t(indexBlockSize);
    if (begin >= uint32_t(request.keys))
      return {};
    int end = int(begin) + std::min(request.keys - int(begin), +indexBlockSize);
    return {pageSize.divide(int(begin)).quotient,
            pageSize.divide(end - 1).quotient + 1};
  }

  /// The tokens that a page of the request lacks.
  SPARSE_ATTN_SHARED int shortfall(const Request &request, int page) const {
    return int(std::max<int64_t>(
        int64_t(page + 1) * pageSize.value - request.keys, 0));
  }

  /// The tables of one request and head. `Entry` has the width of theirs.
  template <typename Entry>
  struct Row {
    const Entry *fromK, *fromV;
    Entry *toK, *toV, *length;
    int width;

    /// Ends tables of `count` pages that hold `tokens`, as one of `size`
    /// threads. -1 tokens is poison.
    SPARSE_ATTN_SHARED void close(int count, int tokens, int member,
                                  int size) const {
      if (member == 0)
        *length = tokens;
#pragma unroll 1
      for (unsigned i = count + member; i < unsigned(width); i += size)
        toK[i] = toV[i] = tokens < 0 ? -1 : 0;
    }
  };
  template <typename Entry>
  SPARSE_ATTN_SHARED Row<Entry> row(int index, int head) const {
    auto at = [](const IndexView &view, int64_t offset) {
      return static_cast<Entry *>(const_cast<void *>(view.data)) + offset;
    };
    Entry *from = at(pages, index * pages.rowStride);
    Entry *to =
        at(tables, head * tables.rowStride + index * tablesRequestStride);
    return {from,
            from + pagesValueStride,
            to,
            to + tablesValueStride,
            at(tableLengths, head * tableLengths.rowStride + index),
            width};
  }
  bool isWide() const { return pages.type == IndexView::Type::I64; }
};

/// A cache that is written, and the requests in it.
struct PagedCache {
  View<char, 4> k, v;
  View<Half, 4> summaries;
  ScalesOf<float> kScale, vScale;
  IndexView tables;
  Divisor pageSize;
  FloatType type = FloatType::F16, summaryType = FloatType::F16;

  SPARSE_ATTN_SHARED int pages() const { return k.size[0]; }
  SPARSE_ATTN_SHARED int kvHeads() const { return k.size[1]; }
  SPARSE_ATTN_SHARED int headSize() const { return k.size[3]; }
  SPARSE_ATTN_SHARED int rowBytes() const { return headSize() * bytesOf(type); }

  SPARSE_ATTN_SHARED int64_t page(int index, int entry) const {
    return tables[index * tables.rowStride + entry];
  }
};

/// A summary is made anew from all of its page's keys, so it stays right when
/// tokens are taken back or a page changes hands.
struct AppendProblem {
  PagedCache cache;
  /// Its queries are the new tokens.
  Lengths lengths;
  Plan plan;
  /// With no data, the tokens are in the cache already.
  View<const char, 3> k, v;
  FloatType tokenType = FloatType::F16;

  /// The scale of a key of its own, from its largest magnitude.
  SPARSE_ATTN_SHARED static float scaleFor(float largest) {
    return fmaxf(largest / kLargestE4M3, FLT_MIN);
  }

  /// One page that has new tokens, in slots [firstNew, end).
  struct Piece {
    int page = -1, firstNew = 0, end = 0;
    /// The token that slot 0 would take.
    int token = 0;
  };

  /// Pieces are numbered with gaps, which spares a prefix sum.
  SPARSE_ATTN_SHARED int pieces() const {
    return lengths.requests
               ? firstPiece(int(lengths.tokens.value), lengths.requests)
               : 0;
  }

  SPARSE_ATTN_SHARED int firstPieceOf(int index) const {
    return firstPiece(lengths.clampedOffset(index), index);
  }

  /// `index` is the last request whose pieces start by `number`. A piece that
  /// is in a gap, or bad, has no page.
  template <typename Report>
  SPARSE_ATTN_SHARED Piece piece(int index, int number, Report report) const {
    Request request = lengths.load(index);
    if (request.queries == 0)
      return {};
    int firstKey = request.keys - request.queries;
    int step = number - firstPiece(request.firstQuery, index);
    int entry = cache.pageSize.divide(std::max(firstKey, 0)).quotient + step;
    if (step < 0 || entry >= cache.pageSize.divideUp(request.keys))
      return {};
    int start = entry * cache.pageSize.value;
    return {checkPage(cache.page(index, entry), cache.pages(), index, entry,
                      report),
            std::max(firstKey - start, 0),
            std::min(request.keys - start, cache.pageSize.value),
            request.firstQuery + (start - firstKey)};
  }

private:
  SPARSE_ATTN_SHARED int firstPiece(int offset, int index) const {
    return cache.pageSize.divide(offset).quotient + 2 * index;
  }
};

/// Every request first claims its pages, and then checks its lists and claims.
/// Only one that passes moves anything.
struct CompactProblem {
  PagedCache cache;
  /// Its queries are the entries of `indices`.
  Lengths lengths;
  Plan plan;
  IndexView indices, destinations;
  int destinationWidth = 0;
  IndexOutput newLengths;
  /// For each page, the one entry of one request that claims it: 0 for none,
  /// or `kContested`. It starts as zeros, like `refused`, which follows it.
  uint64_t *claims = nullptr;
  uint64_t *refused = nullptr;
  /// Summarises the pages that were written, if the cache has summaries.
  AppendProblem refresh;

  static constexpr uint64_t kContested = UINT64_MAX;

  SPARSE_ATTN_SHARED int64_t destination(int index, int entry) const {
    return destinations[index * destinations.rowStride + entry];
  }
  SPARSE_ATTN_SHARED int64_t token(const Request &request, int head,
                                   int slot) const {
    return indices[head * indices.rowStride + request.firstQuery + slot];
  }

  /// As one of `size` threads. `claimFirst(claim, value)` sets a claim that is
  /// 0, and returns what it was. A bad request's pages are protected too.
  template <typename ClaimFirst>
  SPARSE_ATTN_SHARED void claim(int index, int member, int size,
                                ClaimFirst claimFirst) const {
    auto take = [&](int64_t page, int entry) {
      if (page < 0 || page >= cache.pages())
        return;
      uint64_t mine = claimOf(index, entry);
      uint64_t earlier = claimFirst(claims[page], mine);
      if (earlier && earlier != mine)
        claims[page] = kContested;
    };
    Request request = lengths.load(index);
    int sources = cache.pageSize.divideUp(
        int(clamp<int64_t>(lengths.seqLens[index], 0, lengths.keys.value)));
    int targets =
        std::min(cache.pageSize.divideUp(request.queries), destinationWidth);
    for (int entry = member; entry < sources; entry += size)
      take(cache.page(index, entry), entry);
    for (int entry = member; entry < targets; entry += size)
      take(destination(index, entry), entry);
  }

  /// As one of `size` threads. Any fault goes to `report`.
  template <typename Report>
  SPARSE_ATTN_SHARED void check(int index, int member, int size,
                                Report report) const {
    Request request = lengths.load(index);
    if (request.bad)
      return report(lengths.read(index, request));
    int kept = request.queries, targets = cache.pageSize.divideUp(kept);
    if (targets > destinationWidth)
      return report({Fault::KeptCount, index, kept, 0,
                     int64_t(destinationWidth) * cache.pageSize.value});
    for (int item = member; item < kept * cache.kvHeads(); item += size) {
      int head = item / kept, slot = item % kept;
      int64_t source = token(request, head, slot);
      int64_t before = slot ? token(request, head, slot - 1) : -1;
      if (source < 0 || source <= before || source >= request.keys)
        return report({Fault::KeptToken, index, source,
                       clamp<int64_t>(before, -1, INT32_MAX) + 1,
                       request.keys - 1});
      int entry = cache.pageSize.divide(int(source)).quotient;
      checkPage(cache.page(index, entry), cache.pages(), index, entry, report);
    }
    for (int entry = member; entry < targets; entry += size) {
      int64_t page = destination(index, entry);
      if (page < 0 || page >= cache.pages())
        return report({Fault::DestinationPage, index, page, entry});
      if (claims[page] != claimOf(index, entry))
        return report({Fault::SharedPage, index, page, entry});
    }
  }

  struct Move {
    char *from, *to;
  };
  /// What a slot of a checked request takes, in K, V or the keys' scales.
  template <typename T, int Rank>
  SPARSE_ATTN_SHARED Move move(const View<T, Rank> &rows, int index,
                               const Request &request, int head,
                               int slot) const {
    auto from = cache.pageSize.divide(int(token(request, head, slot)));
    auto to = cache.pageSize.divide(slot);
    return {reinterpret_cast<char *>(rows.at(cache.page(index, from.quotient),
                                             head, from.remainder)),
            reinterpret_cast<char *>(
                rows.at(destination(index, to.quotient), head, to.remainder))};
  }

private:
  SPARSE_ATTN_SHARED static uint64_t claimOf(int index, int entry) {
    return uint64_t(index + 1) << 32 | uint32_t(entry);
  }
};

} // namespace sparse_attn

#endif // SPARSEATTN_LIB_RUNTIME_CACHEPROBLEMS_H
