//===- TopKProblem.h - Top-k per row, as a back end sees it -----*- C++ -*-===//

#ifndef SPARSEATTN_LIB_RUNTIME_TOPKPROBLEM_H
#define SPARSEATTN_LIB_RUNTIME_TOPKPROBLEM_H

#include "Plan.h"

namespace sparse_attn {

/// One row's range of columns, clamped to the width.
struct TopKRow {
  int index, begin, end;
  /// Its row of the block tables.
  int request;
  /// The column that indices count from.
  int origin;

  SPARSE_ATTN_SHARED int length() const { return end - begin; }
};

struct TopKProblem {
  /// Strides are in elements of `type`.
  View<const char, 2> logits;
  View<int32_t, 2> indices;

  /// With no `starts`, rows start at 0 and `ends` is `seq_lens`.
  IndexView starts, ends;
  /// The rows of one request, in decode.
  int nextN = 1;
  bool endsAreByRow = false;
  /// Each row's range is one contiguous i32 or two. That spares a kernel, which
  /// can do nothing until it knows the range, a tenth of a short row's time.
  bool hasPlainRanges = false;
  bool relative = false, anyOrder = false;

  View<char, 2> values;
  FloatType type = FloatType::F32;
  /// With a `pageSize`, indices become slots.
  IndexView tables, requestIds;
  int pageSize = 0, requests = 0, tablePages = 0, lastPage = 0;

  SparseAttnTopKVariant variant = SparseAttnTopKAuto;
  int64_t maxSeqlen = SPARSE_ATTN_NO_BOUND;
  int maxClusterSize = 0;
  /// Only its fault is used.
  Plan plan;

  SPARSE_ATTN_SHARED int rows() const { return logits.size[0]; }
  SPARSE_ATTN_SHARED int width() const { return logits.size[1]; }
  SPARSE_ATTN_SHARED int k() const { return indices.size[1]; }

  template <typename Element>
  SPARSE_ATTN_SHARED const Element *logitsOf(int row) const {
    return reinterpret_cast<const Element *>(logits.at(row));
  }

  SPARSE_ATTN_SHARED TopKRow read(int index) const {
    auto clamped = [&](auto begin, auto end, int request) {
      using Integer = decltype(begin);
      int first = int(std::clamp<Integer>(begin, 0, width()));
      return TopKRow{index, first,
                     int(std::clamp<Integer>(end, first, width())), request,
                     relative ? first : 0};
    };
    if (hasPlainRanges) [[likely]] {
      auto at = [&](const IndexView &view) {
        return static_cast<const int32_t *>(view.data)[index];
      };
      return clamped(starts.data ? at(starts) : 0, at(ends), index);
    }
    int request = index / nextN, step = index % nextN;
    int64_t end = ends[request * ends.rowStride + (endsAreByRow ? step : 0)];
    if (!endsAreByRow)
      end = std::max<int64_t>(end, 0) - (nextN - 1 - step);
    return clamped(starts.data ? starts[index] : 0, end, request);
  }

  /// The result of a row with no more than k columns, as one of `size` threads.
  SPARSE_ATTN_SHARED void writeWhole(const TopKRow &row, int member,
                                     int size) const {
    int32_t *result = indices.at(row.index);
    for (unsigned i = member; i < unsigned(k()); i += size)
      result[i] = int(i) < row.length() ? row.begin - row.origin + int(i) : -1;
  }

  SPARSE_ATTN_SHARED bool needsLookups() const {
    return pageSize || values.data;
  }

  /// Adds the values to a finished row and turns its indices into slots, as one
  /// of `size` threads. Any fault goes to `report`.
  template <typename Element, typename Report>
  SPARSE_ATTN_SHARED void lookUp(TopKRow row, int member, int size,
                                 Report report) const {
    Fault fault = findTable(row);
    if (fault)
      report(fault);
    int32_t *result = indices.at(row.index);
    for (unsigned i = member; i < unsigned(k()); i += size) {
      int index = result[i];
      Element value = index < 0
                          ? Element(-INFINITY)
                          : logitsOf<Element>(row.index)[row.origin + index];
      if (fault || (pageSize && index >= 0)) {
        result[i] = index = fault ? -1 : toSlot(row.request, index, report);
        value = index < 0 ? Element(NAN) : value;
      }
      if (values.data)
        reinterpret_cast<Element *>(values.at(row.index))[i] = value;
    }
  }

private:
  /// Finds the row's table, and checks that it covers the row.
  SPARSE_ATTN_SHARED Fault findTable(TopKRow &row) const {
    if (!pageSize || row.length() == 0)
      return {};
    int64_t request = requestIds.data ? requestIds[row.index]
                      : requests == 1 ? 0
                                      : row.request;
    if (request < 0 || request >= requests)
      return {Fault::RequestId, row.index, request};
    row.request = int(request);
    if (row.end - row.origin > int64_t(tablePages) * pageSize)
      return {Fault::Keys, row.request, row.end - row.origin};
    return {};
  }

  template <typename Report>
  SPARSE_ATTN_SHARED int toSlot(int request, int index, Report report) const {
    int entry = int(unsigned(index) / unsigned(pageSize));
    int64_t page = tables[request * tables.rowStride + entry];
    if (page >= 0 && page <= lastPage)
      return index + (int(page) - entry) * pageSize;
    report(Fault{Fault::Page, request, page, entry});
    return -1;
  }
};

} // namespace sparse_attn

#endif // SPARSEATTN_LIB_RUNTIME_TOPKPROBLEM_H
