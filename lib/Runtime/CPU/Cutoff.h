//===- Cutoff.h - The radix search of every top-k on the CPU ----*- C++ -*-===//

#ifndef SPARSEATTN_LIB_RUNTIME_CPU_CUTOFF_H
#define SPARSEATTN_LIB_RUNTIME_CPU_CUTOFF_H

#include "SparseAttn/Runtime/Rules.h"

#include <array>

namespace sparse_attn::cpu {

/// Keys stay if they are above `key`, as do the first `ties` that equal it.
struct Cutoff {
  uint32_t key = UINT32_MAX;
  int ties = 0;

  /// Finds the key of rank `budget.total`, a digit at a time, among those that
  /// `forEachKey(visit)` visits. Keys have `Bits` bits.
  template <int Bits, typename ForEachKey>
  static Cutoff find(const Budget &budget, ForEachKey forEachKey) {
    constexpr int kDigitBits = Bits > 16 ? 11 : 8,
                  kMask = (1 << kDigitBits) - 1;
    if (budget.total == 0)
      return {};
    uint32_t prefix = 0;
    int above = 0;
    for (int shift = (Bits - 1) / kDigitBits * kDigitBits; shift >= 0;
         shift -= kDigitBits) {
      std::array<int, kMask + 1> counts = {};
      forEachKey([&](uint32_t key) {
        if (key >> shift >> kDigitBits == prefix)
          ++counts[key >> shift & kMask];
      });
      int digit = kMask;
      for (; digit > 0 && above + counts[digit] < budget.total; --digit)
        above += counts[digit];
      prefix = prefix << kDigitBits | digit;
    }
    return {prefix, budget.tiesKept(above)};
  }

  /// Must see the keys in order.
  bool keeps(uint32_t other) {
    return other > key || (other == key && ties-- > 0);
  }
};

} // namespace sparse_attn::cpu

#endif // SPARSEATTN_LIB_RUNTIME_CPU_CUTOFF_H
