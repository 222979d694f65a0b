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

static void summarize(const PagedCache &cache, int page, int head, int slots) {
  Line least = Line::Constant(cache.headSize(), INFINITY), most = -least;
  Eigen::RowVectorXf key(cache.headSize());
  for (int slot = 0; slot < slots; ++slot) {
    widen(cache.k.at(page, head, slot), cache.isBF16, key);
    least = (key.array() < least).select(key.array(), least);
    most = (key.array() > most).select(key.array(), most);
  }
  narrow(least, cache.isBF16, cache.summaries.at(page, head, 0));
  narrow(most, cache.isBF16, cache.summaries.at(page, head, 1));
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
        std::copy_n(problem.k.at(token + slot, head), cache.headSize(),
                    cache.k.at(page, head, slot));
        std::copy_n(problem.v.at(token + slot, head), cache.headSize(),
                    cache.v.at(page, head, slot));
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
    for (const View<Half, 4> &rows : {cache.k, cache.v}) {
      for (int slot = 0; slot < request.queries; ++slot) {
        auto [from, to] = problem.move(rows, index, request, head, slot);
        std::memmove(to, from, cache.headSize() * sizeof(Half));
      }
    }
  });
  for (int index = 0; index < requests; ++index)
    problem.newLengths.set(index, problem.lengths.offset(index + 1) -
                                      problem.lengths.offset(index));
  if (cache.summaries.data)
    appendPieces(problem.refresh, team);
  return team.getFault();
}
