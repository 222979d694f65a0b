//===- Views.h - Checked tensors as the back ends see them ------*- C++ -*-===//

#ifndef SPARSEATTN_LIB_RUNTIME_VIEWS_H
#define SPARSEATTN_LIB_RUNTIME_VIEWS_H

#include "SparseAttn/Runtime/Rules.h"

namespace sparse_attn {

/// The bits of an f16 or a bf16.
using Half = uint16_t;

/// A tensor whose last stride is 1, or none at all.
template <typename T, int Rank>
struct View {
  T *data = nullptr;
  int size[Rank] = {};
  int64_t stride[Rank] = {};

  /// The address of an element; indices left out at the end are 0.
  template <typename... Indices>
  SPARSE_ATTN_SHARED T *at(Indices... indices) const {
    static_assert(sizeof...(Indices) <= Rank);
    int64_t offset = 0;
    int dimension = 0;
    ((offset += indices * stride[dimension++]), ...);
    return data + offset;
  }
};

/// A vector or matrix of any of the three index types.
struct IndexView {
  enum class Type : uint8_t { I32, U32, I64 };

  const void *data = nullptr;
  int64_t rowStride = 0;
  Type type = Type::I32;

  SPARSE_ATTN_SHARED int64_t operator[](int64_t index) const {
    if (type == Type::I64)
      return static_cast<const int64_t *>(data)[index];
    int32_t word = static_cast<const int32_t *>(data)[index];
    return type == Type::U32 ? int64_t(uint32_t(word)) : int64_t(word);
  }
};

/// Scores or a mask: one row for each head and block of queries. The padded
/// form gives every request `rows` rows; in the packed form the requests share
/// them, end to end.
struct RowTable {
  char *data = nullptr;
  /// In bytes.
  int64_t requestStride = 0, headStride = 0, rowStride = 0;
  int heads = 0, rows = 0, columns = 0;
  bool packed = false;
  /// Each row is a header and words of bits, and `columns` counts the words.
  bool bits = false;

  /// The number of key blocks that a row has room for.
  SPARSE_ATTN_SHARED int64_t blocks() const {
    return bits ? int64_t(columns - kMaskHeaderWords) * kWordBits : columns;
  }

  template <typename T>
  SPARSE_ATTN_SHARED T *at(int request, int head, int row) const {
    return reinterpret_cast<T *>(data + request * requestStride +
                                 head * headStride + row * rowStride);
  }
};

} // namespace sparse_attn

#endif // SPARSEATTN_LIB_RUNTIME_VIEWS_H
