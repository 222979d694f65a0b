//===- MlaProblem.h - Attention to the listed slots of a pool ---*- C++ -*-===//

#ifndef SPARSEATTN_LIB_RUNTIME_MLAPROBLEM_H
#define SPARSEATTN_LIB_RUNTIME_MLAPROBLEM_H

#include "DecodeProblems.h"

namespace sparse_attn {

struct MlaProblem {
  View<const char, 3> q;
  View<const char, 2> pool;
  View<const int32_t, 2> indices;
  /// Slots are of FP8 and not of bf16.
  bool isPacked = false;
  float scale = 0;
  /// A task is a part of one token's list, for one group of heads.
  Divisor parts, groups;
  int partLength = 0;
  /// [parts, tokens, H, ...]. With one part these are the results, and `lse` is
  /// optional; otherwise `merge` gives those.
  View<Half, 4> out;
  View<float, 3> lse;
  MergeProblem merge;
  /// Only its fault is used.
  Plan plan;

  SPARSE_ATTN_SHARED int tokens() const { return q.size[0]; }
  SPARSE_ATTN_SHARED int heads() const { return q.size[1]; }
  SPARSE_ATTN_SHARED int listLength() const { return indices.size[1]; }

  /// Gives null for padding, and for an index past the pool.
  SPARSE_ATTN_SHARED const char *slotAt(int index) const {
    return unsigned(index) < unsigned(pool.size[0]) ? pool.at(index) : nullptr;
  }
  SPARSE_ATTN_SHARED Fault check(int token, int index) const {
    return index < pool.size[0] ? Fault() : Fault{Fault::Slot, token, index};
  }
};

} // namespace sparse_attn

#endif // SPARSEATTN_LIB_RUNTIME_MLAPROBLEM_H
