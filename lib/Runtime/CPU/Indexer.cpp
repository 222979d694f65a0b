//===- Indexer.cpp - DeepSeek's indexer on the CPU ------------------------===//

#include "Backends.h"
#include "CPU/Team.h"
#include "CPU/Tiles.h"

using namespace sparse_attn;
using namespace sparse_attn::cpu;

Fault cpu::run(const SparseAttnContext &, const RangesProblem &problem) {
  Request request;
  for (int index = 0; index < problem.lengths.requests; ++index)
    if (Fault fault = problem.lengths.read(index, request))
      return fault;
  for (int token = 0; token < problem.tokens(); ++token)
    problem.place(token, /*spoiled=*/false);
  return {};
}

/// The keys of one task.
static constexpr int kPartKeys = 4096;

static void scorePart(const IndexerProblem &problem, Team &team, int token,
                      int begin) {
  const Run &run = problem.runs[token];
  int heads = problem.heads(), end = std::min(run.keys, begin + kPartKeys);
  if (begin >= end)
    return;
  Matrix queries(run.tokens * heads, kIndexerHeadSize);
  for (int row = 0; row < queries.rows(); ++row)
    widen(problem.q.at(token + row / heads, row % heads), FloatType::E4M3,
          queries.row(row));
  Matrix keys(kTileSide, kIndexerHeadSize), products;
  Line scales(kTileSide);
  for (int first = begin; first < end; first += kTileSide) {
    int count = std::min(kTileSide, end - first);
    for (int i = 0; i < count; ++i) {
      auto [page, offset] =
          problem.locate(token, run, first + i, team.reporter());
      if (page < 0)
        return;
      widen(problem.k.at(page, offset), FloatType::E4M3, keys.row(i));
      scales[i] = *problem.kScale.at(page, offset);
    }
    products.noalias() = queries * keys.topRows(count).transpose();
    products = (products.array() < 0).select(0, products);
    for (int i = 0; i < run.tokens; ++i) {
      Line sums =
          Eigen::RowVectorXf::Map(problem.weights.at(token + i), heads) *
          products.middleRows(int64_t(i) * heads, heads);
      int seen = std::clamp(problem.ends[token + i] - first, 0, count);
      Line::Map(problem.scores.at(token + i, first), seen) =
          sums.head(seen) * scales.head(seen);
    }
  }
}

Fault cpu::run(const SparseAttnContext &context,
               const IndexerProblem &problem) {
  Team team(context);
  int parts = ceilDiv(problem.width(), kPartKeys);
  team.forEach(int64_t(problem.tokens()) * parts, 1, [&](int task) {
    scorePart(problem, team, task / parts, task % parts * kPartKeys);
  });
  if (problem.completesRows)
    for (int token = 0; token < problem.tokens(); ++token)
      problem.completeRow(token, /*member=*/0, /*size=*/1);
  return team.getFault();
}
