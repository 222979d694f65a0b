//===- Footprint.h - The memory that a tensor spans -------------*- C++ -*-===//

#ifndef SPARSEATTN_LIB_RUNTIME_FOOTPRINT_H
#define SPARSEATTN_LIB_RUNTIME_FOOTPRINT_H

#include "SparseAttn/Runtime/Checks.h"

#include <cstdint>
#include <span>

namespace sparse_attn {

struct Footprint {
  /// `tensor` must not be empty.
  static Footprint of(const char *name, const DLTensor &tensor, bool isWritten);

  /// Whether the two surely share a byte. Views with gaps may interleave, as
  /// keys and values do in one cache.
  bool overlaps(const Footprint &other) const {
    return first == other.first || last == other.last || covers(other) ||
           other.covers(*this);
  }

  bool covers(const Footprint &other) const {
    auto has = [&](uintptr_t byte) { return first <= byte && byte <= last; };
    return !hasGaps && (has(other.first) || has(other.last));
  }

  const char *name;
  uintptr_t first, last;
  bool hasGaps, isWritten;
};

/// Refuses a tensor that is written and overlaps another.
void checkApart(Verdict &verdict, const Footprint &one, const Footprint &other);
void checkApart(Verdict &verdict, std::span<const Footprint> footprints);

} // namespace sparse_attn

#endif // SPARSEATTN_LIB_RUNTIME_FOOTPRINT_H
