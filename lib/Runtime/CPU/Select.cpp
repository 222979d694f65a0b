//===- Select.cpp - Block selection on the CPU ----------------------------===//

#include "Backends.h"
#include "CPU/Team.h"

#include <array>

using namespace sparse_attn;
using namespace sparse_attn::cpu;

static bool isFinite(Half score) { return (score & 0x7f80) != 0x7f80; }
static int rankKey(Half score) { return int(rankKeys(score) & 0xffff); }

namespace {
/// Finite scores stay if their key is above `key`, as do the first `ties` that
/// equal it.
struct Cutoff {
  int key = 1 << 16, ties = 0;

  /// Finds the key of rank `budget.total`, a byte at a time.
  static Cutoff find(std::span<const Half> scores, const Budget &budget) {
    if (budget.total == 0)
      return {};
    int prefix = 0, above = 0;
    for (int shift : {8, 0}) {
      std::array<int, 256> counts = {};
      for (Half score : scores)
        if (isFinite(score) && rankKey(score) >> shift >> 8 == prefix)
          ++counts[rankKey(score) >> shift & 0xff];
      int digit = 0xff;
      for (; digit > 0 && above + counts[digit] < budget.total; --digit)
        above += counts[digit];
      prefix = prefix << 8 | digit;
    }
    return {prefix, budget.tiesKept(above)};
  }

  /// Must see the scores in order.
  bool keeps(Half score) {
    return isFinite(score) &&
           (rankKey(score) > key || (rankKey(score) == key && ties-- > 0));
  }
};
} // namespace

static void selectRow(const SelectProblem &problem, Team &team, int number) {
  const RowTable &mask = problem.mask;
  TableRow row =
      TableRow::get(mask, problem.lengths, problem.plan, number,
                    [&](int index) { return problem.plan.requests[index]; });
  auto *bytes = row.in<uint8_t>(mask);
  auto *words = row.in<uint32_t>(mask);
  std::fill_n(bytes, size_t(mask.columns) * (mask.bits ? sizeof(*words) : 1),
              0);
  if (row.row < 0)
    return;
  if (problem.hasPoisonedScores(row))
    return team.report({Fault::Poisoned, row.index});

  RowGeometry geometry = problem.lengths.geometry(row.request, row.row);
  std::span<const Half> scores;
  if (needsScores(problem.policy))
    scores = {row.in<const Half>(problem.scores), size_t(geometry.keyBlocks)};
  Cutoff cutoff = Cutoff::find(scores, problem.budget(row.request, geometry));

  for (int word = 0; word * kWordBits < geometry.keyBlocks; ++word) {
    int first = word * kWordBits;
    int count = std::min(geometry.keyBlocks - first, kWordBits);
    uint32_t kept = keptByPosition(problem.policy, geometry, word);
    for (int bit = 0; bit < count && !scores.empty(); ++bit)
      kept |= uint32_t(cutoff.keeps(scores[first + bit])) << bit;
    if (mask.bits)
      words[kMaskHeaderWords + word] = kept;
    else
      for (int bit = 0; bit < count; ++bit)
        bytes[first + bit] = kept >> bit & 1;
  }
}

Fault cpu::run(const SparseAttnContext &context, const SelectProblem &problem) {
  if (Fault fault = makePlan(problem.lengths, problem.plan))
    return fault;
  Team team(context);
  team.forEach(TableRow::count(problem.mask, problem.lengths.requests), 256,
               [&](int number) { selectRow(problem, team, number); });
  return team.getFault();
}
