//===- PrefillTest.cpp - paged_prefill against float64 --------------------===//

#include "Runtime/Ops.h"

using namespace sparse_attn;
using namespace sparse_attn::test;

namespace {

class PrefillTest : public DeviceTest {};
INSTANTIATE_ON_BOTH_DEVICES(PrefillTest);

void expectClose(const auto &call, const Attention &expected) {
  EXPECT_LE(relativeError(call.out.values(), expected.out),
            tolerance(call.out.type));
  EXPECT_LE(relativeError(call.lse.values(), expected.lse), 1e-5);
}

template <typename T>
T pick(Random &random, std::initializer_list<T> choices) {
  return choices.begin()[uniform(random, 0, int(choices.size()) - 1)];
}

BatchShape randomShape(Random &random) {
  BatchShape shape;
  shape.type = pick(random, {kF16, kBF16});
  shape.indexType = pick(random, {kI32, kI64, kU32});
  shape.kvHeads = uniform(random, 1, 2);
  shape.heads = shape.kvHeads * pick(random, {1, 2, 3});
  shape.headSize = pick(random, {64, 128});
  shape.pageSize = pick(random, {1, 3, 8, 16, 24, 64, 128, 200, 256});
  shape.paddingTokens = pick(random, {0, 0, 5});
  for (int b = uniform(random, 1, 3); b > 0; --b) {
    int queries = pick(random, {0, 1, 128, uniform(random, 2, 300)});
    int cached = pick(random, {0, 128, uniform(random, -queries, 700)});
    shape.requests.push_back({queries, queries + cached});
  }
  return shape;
}

TEST_P(PrefillTest, MatchesReferenceOnRandomCalls) {
  for (int seed = 0; seed < 120; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    TestBatch batch(randomShape(random), random);
    const BatchShape &shape = batch.shape;
    Tensor mask, slopes;
    Prefill call(device(), batch);
    // On the GPU, this also takes the path of a large call.
    call.runner.context.validate = seed % 2;
    if (seed % 3 == 1) {
      mask = Tensor(
          kU8, batch.blockShape(pick(random, {1, shape.kvHeads, shape.heads})));
      mask.fill([&] { return pick(random, {0, 1, 200}); });
      call.args.mask = call.runner.in(mask);
    } else if (seed % 3 == 2) {
      std::vector<Rule> rules = {
          {Rule::Kind::First, uniform(random, 0, 2)},
          {Rule::Kind(uniform(random, 1, 3)), uniform(random, 0, 3)}};
      mask = referenceSelect(rules, Tensor(kBF16, batch.blockShape(1)),
                             shape.requests);
      call.setPolicy(toPolicy(rules), batch);
    }
    if (uniform(random, 0, 2) == 0) {
      slopes = Tensor::normal(kF32, {shape.heads}, random, 0.05, 0.04);
      call.args.alibi_slopes = call.runner.in(slopes);
    }
    double scale = 1 / std::sqrt(shape.headSize);
    if (uniform(random, 0, 2) == 0) {
      call.args.has_scale = true;
      scale = call.args.scale = pick(random, {0.3f, 0.f, -0.1f});
    }
    expectClose(call.run(), referenceAttention(batch, scale, mask, slopes));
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
                referenceAttention(batch, 0.125));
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
                  referenceAttention(batch, 1 / std::sqrt(128)));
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
  Attention expected = referenceAttention(batch, 0.125);
  expectClose(Prefill(device(), batch).run(), expected);

  // Two million keys, all on one page, have the mean of that page.
  TestBatch repeated({.requests = {{1, 128}}, .heads = 1, .pageSize = 128},
                     random);
  repeated.v = Tensor::normal(kF16, repeated.v.shape, random, 1);
  expected = referenceAttention(repeated, 1 / std::sqrt(128));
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
  expectClose(call.run(), referenceAttention(batch, 0.125, mask, slopes));
}

TEST_P(PrefillTest, PolicyWithTopKScoresAndSelectsByItself) {
  Random random(5);
  TestBatch batch({{{300, 1500}, {0, 9}, {200, 900}}, kBF16, 4, 2, 64}, random);
  std::vector<Rule> rules = {{Rule::Kind::TopK, 3}, {Rule::Kind::Diagonal}};
  Tensor mask =
      referenceSelect(rules, stemScores(device(), batch, batch.blockShape(4)),
                      batch.shape.requests);
  Prefill call(device(), batch);
  call.setPolicy(toPolicy(rules), batch);
  expectClose(call.run(), referenceAttention(batch, 0.125, mask));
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
