//===- Select.cpp - Block selection on the CPU ----------------------------===//

#include "Backends.h"
#include "CPU/Cutoff.h"
#include "CPU/Team.h"

using namespace sparse_attn;
using namespace sparse_attn::cpu;

static bool isFinite(Half score) { return (score & 0x7f80) != 0x7f80; }
static uint32_t keyOf(Half score) { return rankKeys(score) & 0xffff; }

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
  Cutoff cutoff =
      Cutoff::find<16>(problem.budget(row.request, geometry), [&](auto visit) {
        for (Half score : scores)
          if (isFinite(score))
            visit(keyOf(score));
      });

  for (int word = 0; word * kWordBits < geometry.keyBlocks; ++word) {
    int first = word * kWordBits;
    int count = std::min(geometry.keyBlocks - first, kWordBits);
    uint32_t kept = keptByPosition(problem.policy, geometry, word);
    for (int bit = 0; bit < count && !scores.empty(); ++bit)
      if (Half score = scores[first + bit]; isFinite(score))
        kept |= uint32_t(cutoff.keeps(keyOf(score))) << bit;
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
