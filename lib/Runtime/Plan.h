//===- Plan.h - From a batch's lengths to its work --------------*- C++ -*-===//
//
// Lengths live on the device, so each op starts by reading them there. The plan
// holds them checked and as plain integers, with the owner of each block.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSEATTN_LIB_RUNTIME_PLAN_H
#define SPARSEATTN_LIB_RUNTIME_PLAN_H

#include "Views.h"

namespace sparse_attn {

/// One piece of bad data.
struct Fault {
  enum Kind : int { // An atomic sets it.
    None,
    Offset,
    Queries,
    Keys,
    PromptTokens,
    QueryPosition,
    KeyPosition,
    TotalKeys,
    TotalRows,
    Page,
    Poisoned,
    RequestId,
    ListOffset,
    ListCount,
    KeptCount,
    KeptToken,
    DestinationPage,
    SharedPage,
    Slot,
  };

  Kind kind = None;
  int request = 0;
  int64_t value = 0;
  /// The least that the value may be; for a page, its entry of the table.
  int64_t detail = 0;
  /// The most that it may be, where no limit of the call says so.
  int64_t most = 0;

  SPARSE_ATTN_SHARED explicit operator bool() const { return kind != None; }
};

/// Checks that request `index` has a range of offsets within [0, total].
SPARSE_ATTN_SHARED Fault checkRange(Fault::Kind kind, int index, int64_t begin,
                                    int64_t end, int64_t total) {
  if (begin < 0 || begin > total)
    return {kind, index, begin, 0, total};
  if (end < begin || end > total)
    return {kind, index, end, begin, total};
  return {};
}

/// Gives -1, and passes a fault to `report`, unless `page` is one of `pages`.
template <typename Report>
SPARSE_ATTN_SHARED int checkPage(int64_t page, int pages, int request,
                                 int entry, Report report) {
  if (page >= 0 && page < pages)
    return int(page);
  report(Fault{Fault::Page, request, page, entry});
  return -1;
}

/// The tightest of several bounds, with its name for messages.
struct Limit {
  int64_t value = INT32_MAX;
  const char *source = "the 32-bit limit";

  void tighten(int64_t bound, const char *name) {
    if (bound < value)
      *this = {bound, name};
  }
};

struct Request {
  int firstQuery = 0, queries = 0;
  int keys = 0, promptTokens = 0;
  /// Of its first query, counted from its first key.
  int position = 0;
  /// Where its blocks start when those of all requests lie end to end.
  int firstRow = 0, firstKeyBlock = 0;
  /// The same among those that are gathered into tiles; -1 if it is not.
  int firstGathered = -1;
  /// Its results are poisoned, and it reads nothing.
  bool bad = false;
  /// Gathering met a bad page, which is a fault only once it is selected.
  bool hasBadPage = false;
};

/// Decode has one row for all its queries.
SPARSE_ATTN_SHARED RowGeometry decodeGeometry(const Request &request,
                                              Divisor blockSize) {
  int blocks = blockSize.divideUp(request.keys);
  int firstQuery = std::max(request.keys - request.queries, 0);
  return {blocks, 0, blockSize.divide(firstQuery).quotient, blocks - 1, blocks};
}

/// What a number of requests take up together.
struct Totals {
  int64_t rows = 0, keyBlocks = 0, gathered = 0, keys = 0;
  int longestKeys = 0;

  SPARSE_ATTN_SHARED Totals operator+(const Totals &other) const {
    return {rows + other.rows, keyBlocks + other.keyBlocks,
            gathered + other.gathered, keys + other.keys,
            std::max(longestKeys, other.longestKeys)};
  }
};

/// The lengths of a batch, and what they must stay within.
struct Lengths {
  IndexView seqLens, queryLens, promptTokens;
  IndexView queryPositions, keyPositions;
  /// `queryLens` holds offsets, not counts.
  bool cumulative = true;
  /// With no `queryLens`, the queries of every request.
  int queriesEach = 0;
  /// For messages.
  const char *offsetsName = "cu_seqlens_q", *keysName = "the number of keys";
  int requests = 0;
  int blockSize = kBlockSize;
  Limit tokens, queries, keys, totalRows;
  Limit totalKeys = {SPARSE_ATTN_NO_BOUND, "max_total_keys"};
  /// Requests with this many queries are gathered, while their blocks fit.
  int leastGatheredQueries = INT32_MAX, gatheredCapacity = 0;

  SPARSE_ATTN_SHARED int64_t offset(int index) const {
    return queryLens.data ? queryLens[index] : int64_t(index) * queriesEach;
  }
  /// An offset that is safe to use even if it is bad.
  SPARSE_ATTN_SHARED int clampedOffset(int index) const {
    return int(clamp<int64_t>(offset(index), 0, tokens.value));
  }

  /// Reads request `index`, all but its place among the others. `seqLens` may
  /// have a row for each head.
  SPARSE_ATTN_SHARED Fault read(int index, Request &request,
                                int head = 0) const {
    request = {};
    request.bad = true;
    int64_t length = seqLens[head * seqLens.rowStride + index];
    int64_t count = offset(index);
    if (cumulative) {
      int64_t begin = count, end = offset(index + 1);
      if (Fault fault =
              checkRange(Fault::Offset, index, begin, end, tokens.value))
        return fault;
      request.firstQuery = int(begin);
      // Even a bad request owns its rows, so that all ops agree on the packing.
      request.queries = int(count = end - begin);
    }
    if (count < 0 || count > queries.value)
      return {Fault::Queries, index, count};
    request.queries = int(count);

    if (length < 0 || length > keys.value)
      return {Fault::Keys, index, length};
    int64_t prompt = promptTokens.data ? promptTokens[index] : 0;
    if (prompt < 0 || prompt > INT32_MAX)
      return {Fault::PromptTokens, index, prompt};
    int position = int(length - count);
    if (Fault fault = readPosition(index, position))
      return fault;
    request.keys = int(length);
    request.promptTokens = int(prompt);
    request.position = position;
    request.bad = false;
    return {};
  }

  /// Replaces a request's default position if the call has explicit ones.
  SPARSE_ATTN_SHARED Fault readPosition(int index, int &position) const {
    if (!queryPositions.data)
      return {};
    int64_t query = queryPositions[index];
    int64_t key = keyPositions.data ? keyPositions[index] : 0;
    if (query < 0 || query >= kPositionLimit)
      return {Fault::QueryPosition, index, query};
    if (key < 0 || key >= kPositionLimit)
      return {Fault::KeyPosition, index, key};
    position = int(query - key);
    return {};
  }

  SPARSE_ATTN_SHARED IndexCell offsetCell(int index) const {
    return queryLens.cell(index, /*exists=*/true, index * queriesEach);
  }
  struct Cells {
    IndexCell begin, end, keys;

    struct Loaded {
      IndexCell::Loaded begin, end, keys;
    };
    SPARSE_ATTN_SHARED Loaded load() const {
      return {begin.load(), end.load(), keys.load()};
    }
  };
  SPARSE_ATTN_SHARED Cells locate(int index, int head = 0) const {
    return {offsetCell(index), offsetCell(index + 1),
            seqLens.cell(head * seqLens.rowStride + index)};
  }
  /// A few instructions that give what `read` does from offsets, but no fault
  /// and no explicit position. A bad request is empty.
  SPARSE_ATTN_SHARED Request interpret(const Cells::Loaded &loaded) const {
    uint32_t begin = loaded.begin.get(), end = loaded.end.get();
    uint32_t length = loaded.keys.get();
    Request request;
    request.bad = (begin > end) | (end > uint32_t(tokens.value)) |
                  (end - begin > uint32_t(queries.value)) |
                  (length > uint32_t(keys.value));
    request.firstQuery = int(begin);
    request.queries = request.bad ? 0 : int(end - begin);
    request.keys = request.bad ? 0 : int(length);
    request.position = request.keys - request.queries;
    return request;
  }
  SPARSE_ATTN_SHARED Request load(int index) const {
    return interpret(locate(index).load());
  }

  /// For ops that hold a bit or a score for each block.
  void limitKeyBlocks() {
    keys.tighten(int64_t(kMaxKeyBlocks) * blockSize,
                 "the most that one request can have");
  }
  /// The most that any good request has.
  int maxKeyBlocks() const { return int(ceilDiv(keys.value, blockSize)); }

  SPARSE_ATTN_SHARED int rowsOf(const Request &request) const {
    return ceilDiv(request.queries, blockSize);
  }
  /// The keys of a request with no queries are never read.
  SPARSE_ATTN_SHARED int keyBlocksOf(const Request &request) const {
    return request.queries ? ceilDiv(request.keys, blockSize) : 0;
  }
  SPARSE_ATTN_SHARED Totals sizeOf(const Request &request) const {
    int blocks = keyBlocksOf(request);
    return {rowsOf(request), blocks,
            request.queries >= leastGatheredQueries ? blocks : 0, request.keys,
            request.keys};
  }
  SPARSE_ATTN_SHARED RowGeometry geometry(const Request &request,
                                          int row) const {
    return RowGeometry::get(request.queries, request.keys, row, blockSize);
  }

  /// Puts request `index` after the ones that add up to `before`.
  SPARSE_ATTN_SHARED Fault place(int index, const Totals &before,
                                 Request &request) const {
    request.firstRow = int(std::min<int64_t>(before.rows, INT32_MAX));
    request.firstKeyBlock = int(std::min<int64_t>(before.keyBlocks, INT32_MAX));
    Totals after = before + sizeOf(request);
    if (after.gathered > before.gathered && after.gathered <= gatheredCapacity)
      request.firstGathered = int(before.gathered);
    Fault fault;
    if (request.keys && after.keys > totalKeys.value)
      fault = {Fault::TotalKeys, index, after.keys};
    else if (request.queries && after.rows > totalRows.value)
      fault = {Fault::TotalRows, index, after.rows};
    request.bad |= bool(fault);
    return fault;
  }
};

/// The row of `table` for row `row` of request `index`.
template <typename T>
SPARSE_ATTN_SHARED T *rowOf(const RowTable &table, int index,
                            const Request &request, int head, int row) {
  return table.at<T>(index, head, table.packed ? request.firstRow + row : row);
}

struct PlanHeader {
  /// The first bad data that any kernel of the call met.
  Fault fault;
  /// The entries of `rowOwners` and `keyBlockOwners` that are in use.
  int rows = 0, keyBlocks = 0;
  /// Tokens outside this range are padding.
  int firstToken = 0, endToken = 0;
  int longestKeys = 0;
  /// The offsets are bad, so no request has rows and every result is poisoned.
  bool spoiled = false;
  /// The counter of a persistent kernel.
  int tilesClaimed = 0;
};

struct Plan {
  PlanHeader *header = nullptr;
  Request *requests = nullptr;
  int *rowOwners = nullptr, *keyBlockOwners = nullptr;
  int rowCapacity = 0, keyBlockCapacity = 0;

  /// The last of `count` requests for which `start(index)` is at most `item`.
  template <typename Start>
  SPARSE_ATTN_SHARED static int findOwner(int count, int64_t item,
                                          Start start) {
    int low = 0, high = count - 1;
    while (low < high) {
      int middle = high - (high - low) / 2;
      if (start(middle) <= item)
        low = middle;
      else
        high = middle - 1;
    }
    return low;
  }

  /// Fills in the rest once every request is placed, as one of `size` threads.
  SPARSE_ATTN_SHARED void finish(const Lengths &lengths, const Totals &totals,
                                 bool spoiled, int member, int size) const {
    int count = spoiled ? 0 : lengths.requests;
    int rows = count ? int(std::min<int64_t>(totals.rows, rowCapacity)) : 0;
    int keyBlocks =
        count ? int(std::min<int64_t>(totals.keyBlocks, keyBlockCapacity)) : 0;
    if (member == size - 1) {
      Request last = count ? requests[count - 1] : Request();
      header->rows = rows;
      header->keyBlocks = keyBlocks;
      header->firstToken = count ? requests[0].firstQuery : 0;
      header->endToken = last.firstQuery + last.queries;
      header->longestKeys = totals.longestKeys;
      header->spoiled = spoiled;
    }
    for (int row = member; row < rows; row += size)
      rowOwners[row] =
          findOwner(count, row, [&](int i) { return requests[i].firstRow; });
    for (int block = member; block < keyBlocks; block += size)
      keyBlockOwners[block] = findOwner(
          count, block, [&](int i) { return requests[i].firstKeyBlock; });
  }
};

} // namespace sparse_attn

#endif // SPARSEATTN_LIB_RUNTIME_PLAN_H
