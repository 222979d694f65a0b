//===- Mla.cpp - Sparse MLA on the CPU ------------------------------------===//

#include "Backends.h"
#include "CPU/Attention.h"
#include "CPU/Team.h"

#include <vector>

using namespace sparse_attn;
using namespace sparse_attn::cpu;

static void widenSlot(const MlaProblem &problem, const char *slot, LineRef to) {
  if (!problem.isPacked)
    return widen(slot, FloatType::BF16, to);
  float scales[kScaleGroups];
  memcpy(scales, slot + kLatentChannels, sizeof(scales));
  widen(slot, FloatType::E4M3, to.head(kLatentChannels));
  for (int64_t group = 0; group < kScaleGroups; ++group)
    to.segment(group * kGroupChannels, kGroupChannels) *= scales[group];
  uint16_t rope[kRopeChannels];
  memcpy(rope, slot + kPackedRopeOffset, sizeof(rope));
  widen(rope, FloatType::BF16, to.tail(kRopeChannels));
}

static void attend(const MlaProblem &problem, Team &team, int token) {
  int heads = problem.heads();
  Matrix queries(heads, kSlotChannels), slots(kTileSide, kSlotChannels),
      weights;
  for (int head = 0; head < heads; ++head)
    widen(problem.q.at(token, head), FloatType::BF16, queries.row(head));
  Matrix mixed = Matrix::Zero(heads, kLatentChannels);
  std::vector<Mixture<1>> rows(heads, {-FLT_MAX, 0, {1}});

  for (int next = 0; next < problem.listLength();) {
    int count = 0;
    for (; next < problem.listLength() && count < kTileSide; ++next) {
      int index = *problem.indices.at(token, next);
      if (Fault fault = problem.check(token, index))
        return team.report(fault);
      if (index >= 0)
        widenSlot(problem, problem.slotAt(index), slots.row(count++));
    }
    if (count == 0)
      break;
    weights.noalias() =
        problem.scale * queries * slots.topRows(count).transpose();
    for (int head = 0; head < heads; ++head)
      weighLogits(weights.row(head).array(), rows[head].top, rows[head].sum,
                  mixed.row(head));
    mixed.noalias() += weights * slots.topLeftCorner(count, kLatentChannels);
  }

  for (int head = 0; head < heads; ++head) {
    narrow(mixed.row(head) * rows[head].output(0), FloatType::BF16,
           problem.out.at(0, token, head));
    if (problem.lse.data)
      *problem.lse.at(0, token, head) = rows[head].lse();
  }
}

Fault cpu::run(const SparseAttnContext &context, const MlaProblem &problem) {
  Team team(context);
  team.forEach(problem.tokens(), 1,
               [&](int token) { attend(problem, team, token); });
  return team.getFault();
}
