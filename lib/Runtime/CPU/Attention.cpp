//===- Attention.cpp - A running softmax over tiles of keys ---------------===//

#include "CPU/Attention.h"

#include <cfloat>

using namespace sparse_attn;
using namespace sparse_attn::cpu;

static constexpr float kLeastExponent = -64;

void TileAttention::addRow(int token, int head, int position) {
  widen(batch.q.at(token, head), batch.isBF16, queries.row(count));
  mixed.row(count).setZero();
  top[count] = -FLT_MAX;
  sum[count] = 0;
  rows[count++] = {token, head, position};
}

void TileAttention::addKey(const Half *key, const Half *value, int position) {
  widen(key, batch.isBF16, keys.row(length));
  widen(value, batch.isBF16, values.row(length));
  positions[length++] = position;
}

void TileAttention::attend() {
  if (length == 0)
    return;
  origin = std::max(origin, positions[length - 1]);
  Line distances(length);
  for (int j = 0; j < length; ++j)
    distances[j] = float(positions[j] - origin);

  weights.noalias() = queries.topRows(count) * keys.topRows(length).transpose();
  for (int i = 0; i < count; ++i) {
    int seen =
        int(std::upper_bound(positions.begin(), positions.begin() + length,
                             rows[i].position) -
            positions.begin());
    weights.row(i).tail(length - seen).setZero();
    if (seen == 0)
      continue;
    auto logits = weights.row(i).head(seen).array();
    logits = logits * scale + distances.head(seen) * slopeOf(rows[i]);
    if (float peak = logits.maxCoeff(); peak > top[i]) {
      float shrink = std::exp(top[i] - peak);
      mixed.row(i) *= shrink;
      sum[i] *= shrink;
      top[i] = peak;
    }
    // Subnormal weights would slow the product down many times over.
    logits = (logits - top[i]).max(kLeastExponent).exp();
    sum[i] += logits.sum();
  }
  mixed.topRows(count).noalias() += weights * values.topRows(length);
  length = 0;
}

void TileAttention::store() {
  for (int i = 0; i < count; ++i) {
    const Row &row = rows[i];
    Line result = mixed.row(i).array() / sum[i];
    if (sum[i] == 0)
      result.setZero();
    narrow(result, batch.isBF16, out.at(row.token, row.head));
    if (lse.data)
      *lse.at(row.token, row.head) =
          top[i] + std::log(sum[i]) +
          slopeOf(row) * float(origin - row.position);
  }
}

void TileAttention::storePadding(const PlanHeader &plan) {
  for (int token = 0; token < batch.tokens(); ++token) {
    if (token >= plan.firstToken && token < plan.endToken)
      continue;
    for (int head = 0; head < batch.heads(); ++head) {
      std::fill_n(out.at(token, head), batch.headSize(), 0);
      if (lse.data)
        *lse.at(token, head) = -INFINITY;
    }
  }
}
