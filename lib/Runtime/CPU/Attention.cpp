//===- Attention.cpp - A running softmax over tiles of keys ---------------===//

#include "CPU/Attention.h"

#include <cfloat>

using namespace sparse_attn;
using namespace sparse_attn::cpu;

void TileAttention::addRow(int token, int head, int position) {
  widen(batch.q.at(token, head), batch.queryType, queries.row(count));
  mixed.row(count).setZero();
  top[count] = -FLT_MAX;
  sum[count] = 0;
  rows[count++] = {token, head, position};
}

void TileAttention::addKey(Batch::Slot key, Batch::Slot value, int position) {
  widen(batch.k.at(key.page, kvHead, key.offset), batch.cacheType,
        keys.row(length));
  widen(batch.v.at(value.page, kvHead, value.offset), batch.cacheType,
        values.row(length));
  keyScales[length] = batch.kScale.isPerToken
                          ? batch.kScale.get(key.page, kvHead, key.offset)
                          : 1;
  positions[length++] = position;
}

void TileAttention::attend() {
  if (length == 0)
    return;
  lastKey = std::max(lastKey, positions[length - 1]);
  weights.noalias() = queries.topRows(count) * keys.topRows(length).transpose();
  for (int i = 0; i < count; ++i) {
    const Row &row = rows[i];
    int seen =
        int(std::upper_bound(positions.begin(), positions.begin() + length,
                             problem.lastVisible(row.position, lastKey + 1)) -
            positions.begin());
    weights.row(i).tail(length - seen).setZero();
    if (seen == 0)
      continue;
    auto logits = weights.row(i).head(seen).array();
    logits *=
        keyScales.head(seen) * problem.scaleOf(row.token, row.head, kvHead);
    if (problem.softcap > 0)
      logits = problem.softcap * (logits / problem.softcap).tanh();
    if (problem.alibiSlopes) {
      auto leads = Eigen::RowVectorXi::Map(positions.data(), seen).array() -
                   row.position;
      logits -= problem.slopeOf(row.head) *
                (leads.abs() - nearestOf(row)).cast<float>();
    }
    weighLogits(logits, top[i], sum[i], mixed.row(i));
  }
  mixed.topRows(count).noalias() += weights * values.topRows(length);
  length = 0;
}

void TileAttention::store() {
  for (int i = 0; i < count; ++i) {
    const Row &row = rows[i];
    Mixture<1> whole = {top[i] -
                            problem.slopeOf(row.head) * float(nearestOf(row)),
                        sum[i],
                        {batch.vScale.ofHead(kvHead)}};
    whole.addSink(problem.sinkOf(row.head));
    Line result = mixed.row(i).array() * whole.output(0);
    if (sum[i] == 0)
      result.setZero();
    narrow(result, problem.outType, problem.out.at(row.token, row.head));
    if (problem.lse.data)
      *problem.lse.at(row.token, row.head) = whole.lse();
  }
}

void cpu::storePadding(const AttentionProblem &problem) {
  const Batch &batch = problem.batch;
  const PlanHeader &plan = *problem.plan.header;
  for (int token = 0; token < batch.tokens(); ++token) {
    if (token >= plan.firstToken && token < plan.endToken)
      continue;
    for (int head = 0; head < batch.heads(); ++head) {
      std::fill_n(problem.out.at(token, head), batch.headSize(), 0);
      if (problem.lse.data)
        *problem.lse.at(token, head) = -INFINITY;
    }
  }
}
