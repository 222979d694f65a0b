//===- Footprint.cpp - The memory that a tensor spans ---------------------===//

#include "Footprint.h"
#include "Call.h"

#include <vector>

using namespace sparse_attn;

Footprint Footprint::of(const char *name, const DLTensor &tensor,
                        bool isWritten) {
  uintptr_t bytes = tensor.dtype.bits / 8, held = bytes;
  uintptr_t first =
      reinterpret_cast<uintptr_t>(tensor.data) + tensor.byte_offset;
  uintptr_t last = first + bytes - 1;
  for (int i = 0; i < tensor.ndim; ++i) {
    int64_t stride = strideOf(tensor, i);
    (stride < 0 ? first : last) += bytes * stride * (tensor.shape[i] - 1);
    held *= tensor.shape[i];
  }
  return {name, first, last, held != last - first + 1, isWritten};
}

void sparse_attn::checkApart(Verdict &verdict, const Footprint &one,
                             const Footprint &other) {
  if ((one.isWritten || other.isWritten) && one.overlaps(other))
    verdict.fail(
        SparseAttnInvalidArgument, "'%s' must not overlap '%s', but does",
        (one.isWritten ? one : other).name, (one.isWritten ? other : one).name);
}

void sparse_attn::checkApart(Verdict &verdict,
                             std::span<const Footprint> footprints) {
  // A model has thousands of tensors, so only those whose ends meet are paired.
  struct End {
    uintptr_t byte, reach;
    const Footprint *owner;
  };
  std::vector<End> ends;
  ends.reserve(2 * footprints.size());
  for (const Footprint &one : footprints) {
    ends.push_back({one.first, one.hasGaps ? one.first : one.last, &one});
    ends.push_back({one.last, one.last, &one});
  }
  std::ranges::sort(ends, {}, &End::byte);
  for (auto end = ends.begin(); end != ends.end() && !verdict.failed(); ++end)
    for (auto next = end + 1; next != ends.end() && next->byte <= end->reach;
         ++next)
      if (next->owner != end->owner)
        checkApart(verdict, *next->owner, *end->owner);
}
