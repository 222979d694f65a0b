//===- ListProblem.h - A policy that gives a list of blocks -----*- C++ -*-===//

#ifndef SPARSEATTN_LIB_RUNTIME_LISTPROBLEM_H
#define SPARSEATTN_LIB_RUNTIME_LISTPROBLEM_H

#include "Plan.h"

namespace sparse_attn {

/// The results of one row.
struct ListRow {
  IndexOutput blocks, count;
  /// With no data, a block is its own column.
  IndexView available;
  int width;

  /// Lists the blocks in word `word` of the row's bits, from `place` on.
  SPARSE_ATTN_SHARED void add(int word, uint32_t kept, int place) const {
    auto *columns = const_cast<int32_t *>(blocks.address(0));
    auto forEach = [&](auto write) {
      for (; kept; kept &= kept - 1)
        write(place++, word * kWordBits + lowestBit(kept));
    };
    if (available.data)
      forEach([&](int to, int column) { blocks.set(to, available[column]); });
    else
      forEach([&](int to, int column) { columns[to] = column; });
  }

  /// Ends a row of `size` blocks, as one of `members` threads. A size of -1 is
  /// poison.
  SPARSE_ATTN_SHARED void close(int size, int member, int members) const {
    if (member == 0)
      count.set(0, size);
#pragma unroll 1
    for (unsigned i = std::max(size, 0) + member; i < unsigned(width);
         i += members)
      blocks.set(i, -1);
  }

private:
  SPARSE_ATTN_SHARED static int lowestBit(uint32_t bits) {
#ifdef __CUDA_ARCH__
    return __ffs(int(bits)) - 1;
#else
    return std::countr_zero(bits);
#endif
  }
};

/// Each row chooses among the blocks of a request in decode, or among those of
/// a list.
struct ListProblem {
  /// A list counts as a request with one query and a key for each block.
  Lengths lengths;
  Divisor blockSize;
  Plan plan;
  IndexView available, chunkEnds;
  /// [requests, heads, columns]. It has its sizes even if it has no data.
  View<const float, 3> scores;
  SparseAttnPolicy policy = {};
  Budget budget;
  IndexOutput blocks, blockCounts;
  int64_t blocksHeadStride = 0;
  int width = 0;

  SPARSE_ATTN_SHARED int heads() const { return scores.size[1]; }
  SPARSE_ATTN_SHARED int columns() const { return scores.size[2]; }
  SPARSE_ATTN_SHARED int rows() const { return lengths.requests * heads(); }

  /// A request that is bad, or has no queries, has no blocks.
  SPARSE_ATTN_SHARED RowGeometry geometry(int index, Request request) const {
    if (request.queries == 0)
      request.keys = 0;
    if (!chunkEnds.data)
      return decodeGeometry(request, blockSize);
    return RowGeometry::ofList(
        request.keys, int(clamp<int64_t>(chunkEnds[index], 0, request.keys)));
  }

  SPARSE_ATTN_SHARED ListRow row(int index, int head) const {
    return {{blocks.from(index * blocks.rowStride + head * blocksHeadStride)},
            {blockCounts.from(index * blockCounts.rowStride + head)},
            available.data ? available.from(index * available.rowStride)
                           : IndexView(),
            width};
  }
};

} // namespace sparse_attn

#endif // SPARSEATTN_LIB_RUNTIME_LISTPROBLEM_H
