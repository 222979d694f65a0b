//===- Cache.cpp - Caches and their tables on the CPU ---------------------===//

#include "Backends.h"
#include "CPU/Team.h"
#include "CPU/Tiles.h"

#include <utility>
#include <vector>

using namespace sparse_attn;
using namespace sparse_attn::cpu;

template <typename Entry>
static void gatherRow(const GatherProblem &problem, Team &team, int index,
                      int head) {
  Request request;
  if (Fault fault = problem.lengths.read(index, request))
    return team.report(fault);
  std::vector<bool> isTouched(ceilDiv(request.keys, problem.pageSize.value));
  for (int i = 0; i < request.queries; ++i) {
    auto [begin, end] =
        problem.touched(request, problem.listed(request, head, i).load().get());
    std::fill(isTouched.begin() + begin, isTouched.begin() + end, true);
  }
  auto row = problem.row<Entry>(index, head);
  int count = 0, length = 0;
  for (int page = 0; page < int(isTouched.size()); ++page) {
    if (!isTouched[page])
      continue;
    row.toK[count] = row.fromK[page];
    row.toV[count++] = row.fromV[page];
    length += problem.pageSize.value - problem.shortfall(request, page);
  }
  row.close(count, length, /*member=*/0, /*size=*/1);
}

Fault cpu::run(const SparseAttnContext &context, const GatherProblem &problem) {
  Team team(context);
  team.forEach(problem.rows(), 64, [&](int number) {
    (problem.isWide() ? gatherRow<int64_t>
                      : gatherRow<int32_t>)(problem, team,
                                            number / problem.heads,
                                            number % problem.heads);
  });
  return team.getFault();
}

/// Rounds away from the keys, so that a bound stays one. `side` is 0 for the
/// least and 1 for the greatest.
static void storeBounds(const Line &bounds, FloatType type, int side,
                        Half *to) {
  narrow(bounds, type, to);
  Line stored(bounds.size());
  widen(to, type, stored.matrix());
  for (int i = 0; i < bounds.size(); ++i)
    if (side ? stored[i] < bounds[i] : stored[i] > bounds[i])
      to[i] += std::abs(stored[i]) < std::abs(bounds[i]) ? 1 : -1;
}

static void summarize(const PagedCache &cache, int page, int head, int slots) {
  Line least = Line::Constant(cache.headSize(), INFINITY), most = -least;
  Line key(cache.headSize());
  for (int slot = 0; slot < slots; ++slot) {
    widen(cache.k.at(page, head, slot), cache.type, key.matrix());
    key *= cache.kScale.get(page, head, slot);
    least = (key < least).select(key, least);
    most = (key > most).select(key, most);
  }
  for (int side = 0; side < 2; ++side)
    storeBounds(side ? most : least, cache.summaryType, side,
                cache.summaries.at(page, head, side));
}

/// Writes one head of a new key or value.
static void storeToken(const AppendProblem &problem, const char *from, char *to,
                       float *scale, bool findsScale) {
  const PagedCache &cache = problem.cache;
  if (problem.tokenType == cache.type) {
    std::memcpy(to, from, cache.rowBytes());
    return;
  }
  Line values(cache.headSize());
  widen(from, problem.tokenType, values.matrix());
  if (findsScale)
    *scale = AppendProblem::scaleFor(
        values.isNaN().select(0, values.abs()).maxCoeff());
  narrow(values / *scale, cache.type, to);
}

static void appendPieces(const AppendProblem &problem, Team &team) {
  const PagedCache &cache = problem.cache;
  team.forEach(problem.pieces(), 64, [&](int number) {
    int index = Plan::findOwner(problem.lengths.requests, number,
                                [&](int i) { return problem.firstPieceOf(i); });
    auto [page, firstNew, end, token] =
        problem.piece(index, number, team.reporter());
    for (int head = 0; page >= 0 && head < cache.kvHeads(); ++head) {
      for (int slot = firstNew; problem.k.data && slot < end; ++slot) {
        storeToken(problem, problem.k.at(token + slot, head),
                   cache.k.at(page, head, slot),
                   cache.kScale.at(page, head, slot), cache.kScale.isPerToken);
        storeToken(problem, problem.v.at(token + slot, head),
                   cache.v.at(page, head, slot), cache.vScale.at(0, head),
                   /*findsScale=*/false);
      }
      if (cache.summaries.data)
        summarize(cache, page, head, end);
    }
  });
}

Fault cpu::run(const SparseAttnContext &context, const AppendProblem &problem) {
  if (Fault fault = makePlan(problem.lengths, problem.plan))
    return fault;
  Team team(context);
  appendPieces(problem, team);
  return team.getFault();
}

Fault cpu::run(const SparseAttnContext &context,
               const CompactProblem &problem) {
  const PagedCache &cache = problem.cache;
  int requests = problem.lengths.requests, heads = cache.kvHeads();
  std::fill_n(problem.claims, cache.pages(), 0);
  for (int index = 0; index < requests; ++index)
    problem.claim(index, /*member=*/0, /*size=*/1,
                  [](uint64_t &claim, uint64_t value) {
                    return std::exchange(claim, claim ? claim : value);
                  });
  Team team(context);
  team.forEach(requests, 1, [&](int index) {
    problem.check(index, /*member=*/0, /*size=*/1, team.reporter());
  });
  if (team.getFault())
    return team.getFault();

  team.forEach(int64_t(requests) * heads, 1, [&](int number) {
    int index = number / heads, head = number % heads;
    Request request = problem.lengths.load(index);
    auto walk = [&](const auto &rows, size_t bytes) {
      for (int slot = 0; slot < request.queries; ++slot) {
        auto [from, to] = problem.move(rows, index, request, head, slot);
        std::memmove(to, from, bytes);
      }
    };
    walk(cache.k, cache.rowBytes());
    walk(cache.v, cache.rowBytes());
    if (cache.kScale.isPerToken)
      walk(cache.kScale, sizeof(float));
  });
  for (int index = 0; index < requests; ++index)
    problem.newLengths.set(index, problem.lengths.offset(index + 1) -
                                      problem.lengths.offset(index));
  if (cache.summaries.data)
    appendPieces(problem.refresh, team);
  return team.getFault();
}
