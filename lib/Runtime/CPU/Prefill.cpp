//===- Prefill.cpp - Block-sparse attention on the CPU --------------------===//

#include "Backends.h"
#include "CPU/Team.h"
#include "CPU/Tiles.h"

#include <bit>
#include <cfloat>

using namespace sparse_attn;
using namespace sparse_attn::cpu;

namespace {

/// One head of one block of queries, with a running softmax over key blocks.
class RowAttention {
public:
  RowAttention(const PrefillProblem &problem, Team &team, int packedRow,
               int head)
      : problem(problem), batch(problem.batch), team(team),
        index(problem.plan.rowOwners[packedRow]),
        request(problem.plan.requests[index]),
        row(packedRow - request.firstRow), head(head),
        firstToken(request.firstQuery + row * kBlockSize),
        firstPosition(request.keys - request.queries + row * kBlockSize),
        count(std::min(request.queries - row * kBlockSize, kBlockSize)),
        slope(problem.alibiSlopes ? problem.alibiSlopes[head] : 0) {}

  void run() {
    RowSelection selection = problem.select(index, request, head, row);
    if (problem.isPoisoned(selection))
      return team.report({Fault::Poisoned, index});
    queries.resize(count, batch.headSize());
    for (int i = 0; i < count; ++i)
      widen(batch.q.at(firstToken + i, head), batch.isBF16, queries.row(i));
    mixed.setZero(count, batch.headSize());
    top.setConstant(count, -FLT_MAX);
    sum.setZero(count);

    int words = ceilDiv(selection.geometry.visibleBlocks(), kWordBits);
    for (int word = words - 1; word >= 0; --word) {
      for (uint32_t bits = problem.attended(selection, word); bits;) {
        int bit = int(std::bit_width(bits)) - 1;
        bits ^= 1u << bit;
        if (!attend((word * kWordBits + bit) * kBlockSize))
          return;
      }
    }
    store();
  }

private:
  bool loadBlock(int firstKey) {
    int length = std::min(firstPosition + count - firstKey, kBlockSize);
    int kvHead = head / batch.groupSize();
    keys.resize(length, batch.headSize());
    values.resize(length, batch.headSize());
    for (int j = 0; j < length; ++j) {
      auto [page, offset] = batch.locate(
          index, firstKey + j, [&](const Fault &fault) { team.report(fault); });
      if (page < 0)
        return false;
      widen(batch.k.at(page, kvHead, offset), batch.isBF16, keys.row(j));
      widen(batch.v.at(page, kvHead, offset), batch.isBF16, values.row(j));
    }
    return true;
  }

  bool attend(int firstKey) {
    if (!loadBlock(firstKey))
      return false;
    int length = int(keys.rows());
    origin = std::max(origin, firstKey);
    Line alibi(length);
    for (int j = 0; j < length; ++j)
      alibi[j] = slope * float(firstKey + j - origin);

    weights.noalias() = queries * keys.transpose();
    for (int i = 0; i < count; ++i) {
      int seen = std::clamp(firstPosition + i - firstKey + 1, 0, length);
      weights.row(i).tail(length - seen).setZero();
      if (seen == 0)
        continue;
      auto logits = weights.row(i).head(seen).array();
      logits = logits * problem.scale + alibi.head(seen);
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
    mixed.noalias() += weights * values;
    return true;
  }

  void store() {
    for (int i = 0; i < count; ++i) {
      Line result = mixed.row(i).array() / sum[i];
      if (sum[i] == 0)
        result.setZero();
      narrow(result, batch.isBF16, problem.out.at(firstToken + i, head));
      if (problem.lse.data)
        *problem.lse.at(firstToken + i, head) =
            top[i] + std::log(sum[i]) +
            slope * float(origin - (firstPosition + i));
    }
  }

  static constexpr float kLeastExponent = -64;

  const PrefillProblem &problem;
  const Batch &batch;
  Team &team;
  const int index;
  const Request &request;
  const int row, head, firstToken, firstPosition, count;
  const float slope;
  /// ALiBi is measured from the nearest selected block, where f32 is precise.
  /// That shifts all logits of a query alike, so only the LSE must undo it.
  int origin = 0;
  Tile queries, keys, values, weights, mixed;
  Line top, sum;
};

} // namespace

static void clearPadding(const PrefillProblem &problem, int begin, int end) {
  for (int token = begin; token < end; ++token) {
    for (int head = 0; head < problem.batch.heads(); ++head) {
      std::fill_n(problem.out.at(token, head), problem.batch.headSize(), 0);
      if (problem.lse.data)
        *problem.lse.at(token, head) = -INFINITY;
    }
  }
}

Fault cpu::run(const SparseAttnContext &context,
               const PrefillProblem &problem) {
  if (Fault fault = makePlan(problem.lengths, problem.plan))
    return fault;
  const PlanHeader &header = *problem.plan.header;
  clearPadding(problem, 0, header.firstToken);
  clearPadding(problem, header.endToken, problem.batch.tokens());

  Team team(context);
  int heads = problem.batch.heads();
  team.forEach(int64_t(header.rows) * heads, 1, [&](int tile) {
    // Last rows first: they take longest.
    RowAttention(problem, team, header.rows - 1 - tile / heads, tile % heads)
        .run();
  });
  return team.getFault();
}
