//===- Scores.cpp - Stem block scores on the CPU --------------------------===//

#include "Backends.h"
#include "CPU/Team.h"
#include "CPU/Tiles.h"

using namespace sparse_attn;
using namespace sparse_attn::cpu;

static_assert(ScoresProblem::kTile == kTileSide);

/// Stores the mean of the tokens at each offset modulo the stride, from their
/// sums.
template <typename Place>
static void storePooled(const ScoresProblem &problem, const Tile &sums,
                        Place place) {
  for (int g = 0; g < kStemStride; ++g)
    narrow(sums.row(g).array() * (1 / float(problem.runs())), FloatType::BF16,
           place(g));
}

static void poolQueries(const ScoresProblem &problem, int packedRow, int head) {
  const Batch &batch = problem.batch;
  const Request &request =
      problem.plan.requests[problem.plan.rowOwners[packedRow]];
  int blockSize = problem.lengths.blockSize;
  int first = (packedRow - request.firstRow) * blockSize;
  Tile sums = Tile::Zero(kStemStride, batch.headSize());
  Line query(batch.headSize());
  for (int i = 0; i < std::min(request.queries - first, blockSize); ++i) {
    widen(batch.q.at(request.firstQuery + first + i, head), batch.queryType,
          query.matrix());
    sums.row(i % kStemStride) +=
        query.matrix() * batch.qScale.get(request.firstQuery + first + i, head);
  }
  storePooled(problem, sums,
              [&](int g) { return problem.pooledQuery(packedRow, head, g); });
}

static void poolKeys(const ScoresProblem &problem, Team &team, int block,
                     int kvHead) {
  const Batch &batch = problem.batch;
  int index = problem.plan.keyBlockOwners[block];
  const Request &request = problem.plan.requests[index];
  int blockSize = problem.lengths.blockSize;
  int first = (block - request.firstKeyBlock) * blockSize;
  Tile sums = Tile::Zero(kStemStride, batch.headSize());
  Line token(batch.headSize()), largest = Line::Zero(problem.runs());
  for (int j = 0; j < std::min(request.keys - first, blockSize); ++j) {
    auto [page, offset] = batch.locate(
        index, first + j, [&](const Fault &fault) { team.report(fault); });
    if (page < 0)
      return;
    widen(batch.k.at(page, kvHead, offset), batch.cacheType, token.matrix());
    sums.row(j % kStemStride) +=
        token.matrix() * batch.kScale.get(page, kvHead, offset);
    widen(batch.v.at(page, kvHead, offset), batch.cacheType, token.matrix());
    float norm = token.square().sum();
    if (float &run = largest[j / kStemStride]; norm > run || std::isnan(norm))
      run = norm;
  }
  storePooled(problem, sums,
              [&](int g) { return problem.pooledKey(block, kvHead, g); });
  std::ranges::transform(
      largest, problem.magnitudes.at(kvHead, block),
      [&](float norm) { return problem.magnitude(norm, kvHead); });
}

static void computeBiases(const ScoresProblem &problem, int index, int kvHead) {
  const Request &request = problem.plan.requests[index];
  int first = request.firstKeyBlock;
  int blocks = problem.lengths.keyBlocksOf(request);
  if (blocks == 0)
    return;
  int count = blocks * problem.runs();
  auto magnitudes =
      Eigen::ArrayXf::Map(problem.magnitudes.at(kvHead, first), count);
  double mean = magnitudes.cast<double>().mean();
  double deviations = (magnitudes.cast<double>() - mean).square().sum();
  for (int block = first; block < first + blocks; ++block)
    *problem.biases.at(kvHead, block) = problem.bias(
        problem.magnitudes.at(kvHead, block), mean, deviations, count);
}

static void scoreStrip(const ScoresProblem &problem, int number, int kvHead) {
  auto [index, firstEntry, entries] = problem.strip(number);
  if (entries == 0)
    return;
  const Request &request = problem.plan.requests[index];
  int firstQuery = request.firstRow * problem.batch.groupSize() + firstEntry;
  int blocks = problem.scoredBlocks(request, firstEntry + entries - 1);
  Tile queries, keys, products;
  auto load = [&](Tile &tile, const View<Half, 4> &pooled, int first, int count,
                  int offset) {
    tile.resize(count, problem.batch.headSize());
    for (int i = 0; i < count; ++i)
      widen(pooled.at(kvHead, offset, first + i), FloatType::BF16, tile.row(i));
  };

  for (int column = 0; column < blocks; column += kTileSide) {
    int width = std::min(blocks - column, kTileSide);
    int firstBlock = request.firstKeyBlock + column;
    products =
        Eigen::RowVectorXf::Map(problem.biases.at(kvHead, firstBlock), width)
            .replicate(entries, 1);
    for (int offset = 0; offset < kStemStride; ++offset) {
      load(queries, problem.pooledQueries, firstQuery, entries, offset);
      load(keys, problem.pooledKeys, firstBlock, width, offset);
      products.noalias() += queries * keys.transpose();
    }
    for (int i = 0; i < entries; ++i) {
      int scored = problem.scoredBlocks(request, firstEntry + i) - column;
      narrow(products.row(i).head(std::clamp(scored, 0, width)),
             FloatType::BF16,
             problem.scoreRow(index, request, kvHead, firstEntry + i) + column);
    }
  }
}

Fault cpu::run(const SparseAttnContext &context, const ScoresProblem &problem) {
  const Plan &plan = problem.plan;
  if (Fault fault = makePlan(problem.lengths, plan))
    return fault;
  Team team(context);
  int heads = problem.batch.heads(), kvHeads = problem.batch.kvHeads();
  team.forEach(int64_t(plan.header->keyBlocks) * kvHeads, 16, [&](int i) {
    poolKeys(problem, team, i / kvHeads, i % kvHeads);
  });
  if (team.getFault())
    return team.getFault();
  team.forEach(int64_t(plan.header->rows) * heads, 32,
               [&](int i) { poolQueries(problem, i / heads, i % heads); });
  for (int index = 0; index < problem.lengths.requests; ++index)
    for (int kvHead = 0; kvHead < kvHeads; ++kvHead)
      computeBiases(problem, index, kvHead);

  const RowTable &scores = problem.scores;
  team.forEach(
      TableRow::count(scores, problem.lengths.requests), 4096, [&](int number) {
        TableRow row = problem.tableRow(number);
        std::fill_n(row.in<Half>(scores), scores.columns, kBF16MinusInfinity);
      });
  team.forEach(int64_t(problem.stripCapacity()) * kvHeads, 1,
               [&](int i) { scoreStrip(problem, i / kvHeads, i % kvHeads); });
  return {};
}
