//===- PrefillTest.cpp - paged_prefill against float64 --------------------===//

#include "Runtime/Ops.h"

using namespace sparse_attn;
using namespace sparse_attn::test;

namespace {

class PrefillTest : public PrefillVariantTest {};
INSTANTIATE_ON_PREFILL_VARIANTS(PrefillTest);

BatchShape randomShape(Random &random) {
  BatchShape shape;
  shape.type = oneOf(random, {kF16, kBF16});
  shape.indexType = oneOf(random, {kI32, kI64, kU32});
  shape.kvHeads = uniform(random, 1, 2);
  shape.heads = shape.kvHeads * oneOf(random, {1, 2, 3, 9});
  shape.headSize = oneOf(random, {64, 128, 128, 256});
  shape.pageSize = oneOf(random, {1, 3, 8, 16, 24, 64, 128, 200, 256});
  shape.paddingTokens = oneOf(random, {0, 0, 5});
  for (int b = uniform(random, 1, 3); b > 0; --b) {
    int queries = oneOf(
        random, {0, 1, uniform(random, 2, 70), 128, uniform(random, 2, 300)});
    if (shape.heads > 6)
      queries %= 70;
    int cached = oneOf(random, {0, 128, uniform(random, -queries, 700)});
    shape.requests.push_back({queries, queries + cached});
  }
  return shape;
}

TEST_P(PrefillTest, MatchesReferenceOnRandomCalls) {
  for (int seed = 0; seed < 150; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    TestBatch batch(randomShape(random), random);
    if (int form = uniform(random, 0, 3); form < 2)
      batch.quantize(random, /*queries=*/form);
    const BatchShape &shape = batch.shape;
    Tensor mask;
    Prefill call(device(), batch);
    int blockSize = call.args.batch.block_size = oneOf(random, {64, 128, 128});
    // On the GPU, this also takes the path of a large call.
    call.runner.context.validate = seed % 2;
    if (seed % 3 == 1) {
      mask = Tensor(
          kU8, batch.blockShape(oneOf(random, {1, shape.kvHeads, shape.heads}),
                                blockSize));
      mask.fill([&] { return oneOf(random, {0, 1, 128}); });
      call.args.mask = call.runner.in(mask);
    } else if (seed % 3 == 2) {
      std::vector<Rule> rules = {
          {Rule::Kind::First, uniform(random, 0, 2)},
          {Rule::Kind(uniform(random, 1, 3)), uniform(random, 0, 3)}};
      mask =
          referenceSelect(rules, Tensor(kBF16, batch.blockShape(1, blockSize)),
                          shape.requests, blockSize);
      call.setPolicy(toPolicy(rules), batch);
    }
    Options options = {1 / std::sqrt(shape.headSize)};
    if (seed % 4 > 0)
      call.set(options = randomOptions(batch, random,
                                       /*withPositions=*/seed % 3 < 2));
    expectClose(call.run(),
                referenceAttention(batch, options, mask, blockSize));
  }
}

/// Rows of more blocks than a warp looks at at once, with heads that share a
/// task.
TEST_P(PrefillTest, LongRowsOfEveryDensity) {
  Random random(7);
  TestBatch batch({{{3, 80000}, {20, 9000}}, kF16, 8, 1, 64}, random);
  for (int oneIn : {1, 3, 300}) {
    Tensor mask(kU8, batch.blockShape(8, 64));
    mask.fill([&] { return uniform(random, 1, oneIn) == 1; });
    Prefill call(device(), batch, mask);
    call.args.batch.block_size = 64;
    expectClose(call.run(), referenceAttention(batch, {0.125}, mask, 64));
  }
}

TEST_P(PrefillTest, MoreTasksThanMultiprocessors) {
  Random random(1);
  for (int requests : {40, 300}) {
    BatchShape shape = {
        .type = kBF16, .heads = 6, .kvHeads = 3, .headSize = 64};
    for (int b = 0; b < requests; ++b)
      shape.requests.push_back(
          {uniform(random, 0, 3), uniform(random, 0, 280)});
    TestBatch batch(shape, random);
    expectClose(Prefill(device(), batch).run(),
                referenceAttention(batch, {0.125}));
  }
}

/// Each key outweighs the one after it by far, in both directions.
TEST_P(PrefillTest, LogitsThatGrowFromBlockToBlock) {
  for (DLDataType type : {kF16, kBF16}) {
    for (double step : {-60.0, -3.0, 3.0, 60.0}) {
      Random random(2);
      TestBatch batch({{{40, 1000}}, type}, random);
      batch.q.slice(2, 0, 1).fill([&] { return uniform(random, 0, 1) * 8; });
      for (int j = 0; j < 1000; ++j)
        batch.slot(batch.k, 0, j)
            .slice(3, 0, 1)
            .fill(step * std::floor(j / 100.0));
      expectClose(Prefill(device(), batch).run(),
                  referenceAttention(batch, {1 / std::sqrt(128)}));
    }
  }
}

/// Sums of many like-signed terms show any bias in how they are rounded.
TEST_P(PrefillTest, LongContextWithValuesOfMeanOne) {
  constexpr int kKeys = 131072;
  Random random(3);
  TestBatch batch({.requests = {{4, kKeys}}, .heads = 1, .headSize = 64},
                  random);
  batch.v = Tensor::normal(kF16, batch.v.shape, random, 1);
  // The first key outweighs the rest for one query, and comes last.
  batch.slot(batch.k, 0, 0).assign(batch.q.slice(0, 0, 1));
  batch.q.slice(0, 0, 1).fill(
      [q = batch.q.values(), i = 0]() mutable { return 3 * q[i++]; });
  Attention expected = referenceAttention(batch, {0.125});
  expectClose(Prefill(device(), batch).run(), expected);

  // Two million keys, all on one page, have the mean of that page.
  TestBatch repeated({.requests = {{1, 128}}, .heads = 1, .pageSize = 128},
                     random);
  repeated.v = Tensor::normal(kF16, repeated.v.shape, random, 1);
  expected = referenceAttention(repeated, {1 / std::sqrt(128)});
  double page = repeated.tables.get({0, 0});
  repeated.tables = Tensor(kI32, {1, 16384});
  repeated.tables.fill(page);
  repeated.seqLens.fill(128 * 16384);
  EXPECT_LE(relativeError(Prefill(device(), repeated).run().out.values(),
                          expected.out),
            tolerance(kF16));
}

TEST_P(PrefillTest, AlibiStaysPreciseOnDistantBlocks) {
  Random random(4);
  TestBatch batch({.requests = {{8, 60000}}, .heads = 1, .headSize = 64},
                  random);
  Tensor slopes(kF32, {1}), mask(kU8, batch.blockShape(1));
  slopes.fill(0.84);
  mask.slice(3, 0, 2).fill(1);
  Prefill call(device(), batch, mask);
  call.args.alibi_slopes = call.runner.in(slopes);
  expectClose(call.run(), referenceAttention(batch, {0.125, slopes}, mask));
}

TEST_P(PrefillTest, PolicyWithTopKScoresAndSelectsByItself) {
  Random random(5);
  for (int seed = 0; seed < 6; ++seed) {
    SCOPED_TRACE(seed);
    // A long prompt brings a schedule's budget down to its bias.
    TestBatch batch({{{300, 1500, 20480}, {0, 9}, {200, 900, 20480}},
                     kBF16,
                     4,
                     2,
                     64 << seed / 2},
                    random);
    if (seed % 3)
      batch.quantize(random, /*queries=*/seed % 3 == 2);
    int blockSize = seed % 2 ? 64 : 128;
    std::vector<Rule> rules = {
        {.kind = Rule::Kind::Stem, .schedule = {1, 0, 0, 0, 3}},
        {Rule::Kind::Diagonal}};
    Tensor mask = referenceSelect(
        rules,
        stemScores(device(), batch, batch.blockShape(4, blockSize), blockSize),
        batch.shape.requests, blockSize);
    Prefill call(device(), batch);
    call.args.batch.block_size = blockSize;
    call.setPolicy(toPolicy(rules), batch);
    expectClose(call.run(),
                referenceAttention(batch, {1 / std::sqrt(batch.shape.headSize)},
                                   mask, blockSize));
  }
}

/// Tables with room for 8M keys make the scores so large that KV heads take
/// turns.
TEST_P(PrefillTest, HeadsTakeTurnsAtLargeScores) {
  Random random(8);
  BatchShape shape = {{{130, 700}}, kBF16, 6, 3, 64, 256};
  shape.requests.resize(1800, {0, 0});
  TestBatch batch(shape, random);
  batch.quantize(random, /*queries=*/false);
  Options options = {0.125, Tensor::normal(kF32, {6}, random, 0.01, 0.005),
                     Tensor::normal(kF32, {6}, random)};
  auto attend = [&](size_t &workspace) {
    Prefill call(device(), batch);
    call.set(options);
    call.setPolicy(toPolicy({{Rule::Kind::TopK, 2}}), batch);
    call.args.batch.max_total_keys = 700;
    workspace = call.run().runner.context.workspace_bytes;
    return std::pair(call.out.values(), call.lse.values());
  };
  size_t workspace = 0;
  auto expected = attend(workspace);
  Tensor wide(kI32, {1, 32768});
  wide.slice(1, 0, 3).assign(batch.tables);
  wide.shape[0] = 1800;
  wide.strides[0] = 0;
  batch.tables = wide;
  EXPECT_EQ(attend(workspace), expected);
  EXPECT_LT(workspace, size_t(1800) * 6 * 65536 * sizeof(uint16_t));
}

/// Only the first request is worth gathering, and the empty ones make room for
/// enough tasks. The heads take turns in twos.
TEST_P(PrefillTest, HeadsTakeTurnsAtGathering) {
  if (GetParam() != SparseAttnPrefillGathered)
    GTEST_SKIP() << "this variant gathers nothing";
  Random random(9);
  BatchShape shape = {{{1400, 1400}, {200, 300}}, kBF16, 144, 3, 64};
  shape.requests.resize(100, {0, 0});
  TestBatch batch(shape, random);
  for (int heads : {1, 3, 144}) {
    Tensor mask(kU8, {100, heads, 11, 11});
    for (int request = 0; request < 2; ++request)
      for (int head = 0; head < heads; ++head)
        for (int row = 0; row < 11; ++row)
          mask.set({request, head, row, (head + request) % (row + 1)}, 1);
    auto attend = [&](SparseAttnPrefillVariant variant) {
      return Prefill({device(), variant}, batch, mask).run().out.values();
    };
    EXPECT_TRUE(attend(GetParam()) == attend(SparseAttnPrefillInPlace))
        << heads;
  }
}

TEST_P(PrefillTest, BitsDependOnNeitherPagesNorOtherRequests) {
  Random random(6);
  TestBatch all({{{70, 70}, {150, 700}, {9, 300}}}, random);
  // Large queries in the neighbours make their rows rescale.
  all.q.slice(0, 220, 9).fill(30);
  TestBatch alone({.requests = {{150, 700}}, .pageSize = 5}, random);
  alone.q.assign(all.q.slice(0, 70, 150));
  for (int j = 0; j < 700; ++j) {
    alone.slot(alone.k, 0, j).assign(all.slot(all.k, 1, j));
    alone.slot(alone.v, 0, j).assign(all.slot(all.v, 1, j));
  }
  Tensor expected = Prefill(device(), alone).run().out;
  for (int repeat = 0; repeat < 3; ++repeat)
    EXPECT_EQ(Prefill(device(), all).run().out.slice(0, 70, 150).values(),
              expected.values());
}

} // namespace
