//===- Views.h - Checked tensors as the back ends see them ------*- C++ -*-===//

#ifndef SPARSEATTN_LIB_RUNTIME_VIEWS_H
#define SPARSEATTN_LIB_RUNTIME_VIEWS_H

#include "SparseAttn/Runtime/Rules.h"

namespace sparse_attn {

/// The bits of an f16 or a bf16.
using Half = uint16_t;

enum class FloatType : uint8_t { F32, BF16, F16, E4M3 };

SPARSE_ATTN_SHARED constexpr int bytesOf(FloatType type) {
  return type == FloatType::F32 ? 4 : type == FloatType::E4M3 ? 1 : 2;
}

inline constexpr float kLargestE4M3 = 448;
/// The NaN in f32 scores that marks bad data. Arithmetic never yields it.
inline constexpr uint32_t kPoisonMark = 0xffa5a5a5;

/// For scores, which are bf16 or f32.
SPARSE_ATTN_SHARED float toFloat(Half score) {
  return std::bit_cast<float>(uint32_t(score) << 16);
}
SPARSE_ATTN_SHARED float toFloat(float score) { return score; }

/// A tensor, or none at all. One of `char` has elements of a type that is known
/// only at run time, and its strides are in bytes.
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

  /// `count` entries of the first dimension, from `first` on.
  View slice(int first, int count) const {
    View part = *this;
    part.data = at(first);
    part.size[0] = count;
    return part;
  }

  /// The first entry of the first dimension.
  auto front() const {
    View<T, Rank - 1> entry = {data};
    std::copy_n(size + 1, Rank - 1, entry.size);
    std::copy_n(stride + 1, Rank - 1, entry.stride);
    return entry;
  }

  /// The same tensor, as const or as bytes.
  template <typename Other>
  View<Other, Rank> as() const {
    static_assert(sizeof(T) % sizeof(Other) == 0);
    View<Other, Rank> other = {reinterpret_cast<Other *>(data)};
    for (int i = 0; i < Rank; ++i) {
      other.size[i] = size[i];
      other.stride[i] = stride[i] * int64_t(sizeof(T)) / int64_t(sizeof(Other));
    }
    return other;
  }
};

/// What an e4m3 tensor is multiplied by, by token or page, head and slot. The
/// strides of what it does not vary with are 0. With no data, all are 1.
template <typename T>
struct ScalesOf : View<T, 3> {
  bool isPerToken = false;

  SPARSE_ATTN_SHARED float get(int token, int head, int slot = 0) const {
    return this->data ? *this->at(token, head, slot) : 1;
  }
  /// The part that all tokens share.
  SPARSE_ATTN_SHARED float ofHead(int head) const {
    return isPerToken ? 1 : get(0, head);
  }
};
using Scales = ScalesOf<const float>;

/// An entry of a tensor of indices, for code that is bound by latency. Finding,
/// loading and using it are separate steps with no branch, so that loads
/// overlap.
struct IndexCell {
  const int32_t *address;
  uint32_t absent;
  bool exists, isWide;

  struct Loaded {
    uint32_t low = ~0u, high = 0;
    /// Is 2^31 or more if the entry is, or is negative.
    SPARSE_ATTN_SHARED uint32_t get() const { return high ? ~0u : low; }
  };
  SPARSE_ATTN_SHARED Loaded load() const {
#ifdef __CUDA_ARCH__
    Loaded loaded = {absent, 0};
    asm volatile("{.reg .pred exists, isWide;"
                 "setp.ne.u32 exists, %3, 0; setp.ne.u32 isWide, %4, 0;"
                 "@exists ld.global.u32 %0, [%2];"
                 "@isWide ld.global.u32 %1, [%2 + 4];}"
                 : "+r"(loaded.low), "+r"(loaded.high)
                 : "l"(address), "r"(int(exists)), "r"(int(isWide)));
    return loaded;
#else
    return {exists ? address[0] : absent, isWide ? address[1] : 0u};
#endif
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

  /// With no data, or unless `exists`, the entry reads as `absent`.
  SPARSE_ATTN_SHARED IndexCell cell(int64_t index, bool exists = true,
                                    uint32_t absent = ~0u) const {
    exists = exists && data;
    return {address(index), absent, exists, exists && type == Type::I64};
  }

  /// The vector that starts at an entry.
  SPARSE_ATTN_SHARED IndexView from(int64_t index) const {
    return {address(index), 1, type};
  }

  SPARSE_ATTN_SHARED const int32_t *address(int64_t index) const {
#ifndef __CUDA_ARCH__
    // An offset from null is undefined, but kernels cannot afford the branch.
    if (!data)
      return nullptr;
#endif
    return static_cast<const int32_t *>(data) +
           (index << int(type == Type::I64));
  }
};

struct IndexOutput : IndexView {
  SPARSE_ATTN_SHARED void set(int64_t index, int64_t value) const {
    auto *words = const_cast<int32_t *>(address(index));
    words[0] = int32_t(value);
    if (type == Type::I64)
      words[1] = int32_t(value >> 32);
  }
};

/// Divides numbers below 2^31 by one multiplication.
struct Divisor {
  int value = 1, shift = 31;
  uint32_t multiplier = 1u << 31;

  SPARSE_ATTN_SHARED static constexpr Divisor of(int value) {
    int shift = 31 + int(std::bit_width(unsigned(value - 1)));
    return {value, shift, uint32_t(((uint64_t(1) << shift) - 1) / value + 1)};
  }

  struct Result {
    int quotient, remainder;
  };
  SPARSE_ATTN_SHARED Result divide(int number) const {
    int quotient = int(uint64_t(uint32_t(number)) * multiplier >> shift);
    return {quotient, number - quotient * value};
  }
  SPARSE_ATTN_SHARED int divideUp(int number) const {
    auto [quotient, remainder] = divide(number);
    return quotient + (remainder > 0);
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
