//===- Decode.cpp - Decode, its scores and its merges on the CPU ----------===//

#include "Backends.h"
#include "CPU/Attention.h"
#include "CPU/Team.h"

#include <vector>

using namespace sparse_attn;
using namespace sparse_attn::cpu;

/// The keys that a task attends to, in order and each once.
static std::vector<int> listKeys(const DecodeProblem &problem,
                                 const DecodeTask &task) {
  std::vector<int> keys;
  if (!problem.lists.isPresent) {
    for (int place = 0; place < task.places; ++place)
      keys.push_back(DecodeProblem::keyInRanges(task, place));
    return keys;
  }
  std::vector<uint32_t> blocks(task.entries);
  for (int i = 0; i < task.entries; ++i)
    blocks[i] = problem.lists.ids.cell(task.list + i).load().get();
  std::ranges::sort(blocks);
  blocks.erase(std::unique(blocks.begin(), blocks.end()), blocks.end());
  for (uint32_t block : blocks) {
    for (int offset = 0; offset < problem.blockSize.value; ++offset) {
      int key = problem.keyInBlock(task, block, offset);
      if (key == kNoKey)
        break;
      keys.push_back(key);
    }
  }
  return keys;
}

static void attendTask(const DecodeProblem &problem, Team &team, int number) {
  DecodeTask task = problem.load(number);
  if (task.request.bad)
    return team.report(problem.explain(task.index, task.kvHead));
  const Batch &batch = problem.batch;
  auto locate = [&](int key, bool isValues) {
    return problem.slotOf(task.index, task.kvHead, key, isValues,
                          team.reporter());
  };

  std::vector<int> keys = listKeys(problem, task);
  int group = batch.groupSize(), rows = task.request.queries * group;
  for (int first = 0; first < rows; first += kTileSide) {
    TileAttention attention(problem, task.kvHead);
    for (int row = first; row < std::min(first + kTileSide, rows); ++row)
      attention.addRow(task.request.firstQuery + row / group,
                       task.kvHead * group + row % group,
                       task.request.position + row / group);
    for (int end = int(keys.size()); end > 0; end -= kTileSide) {
      for (int i = std::max(end - kTileSide, 0); i < end; ++i) {
        Batch::Slot key = locate(keys[i], false), value = locate(keys[i], true);
        if (key.page < 0 || value.page < 0)
          return;
        attention.addKey(key, value, keys[i]);
      }
      attention.attend();
    }
    attention.store();
  }
}

Fault cpu::run(const SparseAttnContext &context, const DecodeProblem &problem) {
  if (Fault fault = makePlan(problem.lengths, problem.plan))
    return fault;
  storePadding(problem);
  Team team(context);
  team.forEach(problem.tasks(), 1,
               [&](int number) { attendTask(problem, team, number); });
  return team.getFault();
}

static void scorePages(const QuestProblem &problem, Team &team, int index,
                       int kvHead) {
  const Batch &batch = problem.batch;
  const Request &request = problem.plan.requests[index];
  float *scores = problem.scores.at(index, kvHead);
  std::fill_n(scores, problem.scores.size[2], -INFINITY);

  int group = batch.groupSize(), size = batch.headSize();
  Matrix parts(request.queries * group, 2 * size);
  Eigen::RowVectorXf line(size), summary(2 * size);
  for (int row = 0; row < parts.rows(); ++row) {
    widen(batch.q.at(request.firstQuery + row / group,
                     kvHead * group + row % group),
          batch.queryType, line);
    parts.row(row) << line.cwiseMin(0), line.cwiseMax(0);
  }
  for (int entry = 0; entry < problem.pagesOf(request); ++entry) {
    int page =
        batch.locate(index, entry * batch.pageSize(), team.reporter()).page;
    if (page < 0)
      return;
    for (int side = 0; side < 2; ++side)
      widen(problem.summaries.at(page, kvHead, side), batch.queryType,
            summary.segment(int64_t(side) * size, size));
    for (int row = 0; row < parts.rows(); ++row)
      scores[entry] = fmaxf(scores[entry], parts.row(row).dot(summary));
  }
}

Fault cpu::run(const SparseAttnContext &context, const QuestProblem &problem) {
  if (Fault fault = makePlan(problem.lengths, problem.plan))
    return fault;
  Team team(context);
  int heads = problem.batch.kvHeads();
  team.forEach(int64_t(problem.lengths.requests) * heads, 1, [&](int number) {
    scorePages(problem, team, number / heads, number % heads);
  });
  return team.getFault();
}

Fault cpu::run(const SparseAttnContext &context, const MergeProblem &problem) {
  auto merge = problem.type == FloatType::F32 ? &MergeProblem::merge<float>
               : problem.type == FloatType::BF16
                   ? &MergeProblem::merge<Eigen::bfloat16>
                   : &MergeProblem::merge<Eigen::half>;
  Team(context).forEach(problem.items(), 1 << 13,
                        [&](int item) { (problem.*merge)(item); });
  return {};
}
