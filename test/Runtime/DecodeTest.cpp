//===- DecodeTest.cpp - Decode against the reference ----------------------===//

#include "Runtime/Ops.h"

#include <set>

using namespace sparse_attn;
using namespace sparse_attn::test;

namespace {

class DecodeTest : public DeviceTest {};
INSTANTIATE_ON_BOTH_DEVICES(DecodeTest);

/// The blocks of each request and KV head.
using Selection = std::function<std::set<int>(int, int)>;

void expectReference(Decode &call, const TestBatch &batch,
                     const Selection &selection = {},
                     std::optional<Options> options = {}) {
  const BatchShape &shape = batch.shape;
  std::vector<std::set<int>> blocks;
  for (int b = 0; selection && b < int(shape.requests.size()); ++b)
    for (int h = 0; h < shape.heads; ++h)
      blocks.push_back(selection(b, h / (shape.heads / shape.kvHeads)));
  if (options)
    call.set(*options);
  Attention expected = referenceAttentionTo(
      batch, options.value_or(Options{std::pow(shape.headSize, -0.5)}),
      [&](int b, int h, int, int j) {
        return !selection || blocks[b * shape.heads + h].contains(
                                 j / call.args.batch.block_size);
      });
  // Decode widens e4m3, so it always meets the bounds of its output's type.
  call.forEachVariant([&] {
    EXPECT_LE(relativeError(call.run().out.values(), expected.out),
              tolerance(shape.type));
    EXPECT_LE(relativeError(call.lse.values(), expected.lse), 1e-5);
  });
}

TestBatch randomBatch(Random &random) {
  TestBatch batch(randomDecodeShape(random), random);
  if (int form = uniform(random, 0, 3); form < 2)
    batch.quantize(random, /*queries=*/form);
  return batch;
}

TEST_P(DecodeTest, Dense) {
  for (int seed = 0; seed < 40; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    TestBatch batch = randomBatch(random);
    Decode call(device(), batch);
    expectReference(call, batch, {},
                    randomOptions(batch, random, /*withPositions=*/true));
  }
}

TEST_P(DecodeTest, ByPolicy) {
  for (int seed = 0; seed < 40; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    TestBatch batch = randomBatch(random);
    std::vector<Rule> rules = randomDecodeRules(random, 3, /*withTopK=*/false);
    int blockSize = oneOf(random, {1, 3, 16, 128});
    Decode call(device(), batch);
    call.setPolicy(toPolicy(rules), blockSize);
    auto selection = [&](int b, int) {
      std::vector<int> kept = referenceDecodeRow(
          rules, std::vector<double>(700), batch.shape.requests[b], blockSize);
      return std::set(kept.begin(), kept.end());
    };
    expectReference(call, batch, selection,
                    randomOptions(batch, random, /*withPositions=*/false));
  }
}

/// The lists are in no order, and have repeats, holes and blocks past the end.
TEST_P(DecodeTest, OnListedBlocks) {
  for (int seed = 0; seed < 40; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    TestBatch batch = randomBatch(random);
    enum Form : uint8_t { PerHead, Counted, Shared, Ragged };
    int form = seed % 4, blockSize = oneOf(random, {1, 3, 16, 16, 128});
    int requests = int(batch.shape.requests.size());
    int heads = form == Shared ? 1 : batch.shape.kvHeads;
    int width = uniform(random, 0, 800 / blockSize);
    DLDataType type = oneOf(random, {kI32, kI64});
    Tensor blocks(type, {requests, heads, width}),
        counts(type, {requests, heads});
    blocks.fill([&] { return uniform(random, -1, 700 / blockSize); });
    counts.fill(
        [&] { return form == Counted ? uniform(random, 0, width) : width; });

    Decode call(device(), batch);
    if (form == Ragged) {
      Tensor ragged(type, {heads, int64_t(requests) * width});
      std::vector<int64_t> offsets = {0};
      for (int b = 0; b < requests; ++b) {
        int count = uniform(random, 0, width);
        counts.slice(0, b, 1).fill(count);
        ragged.slice(1, offsets.back(), count)
            .assign(blocks.slice(0, b, 1).slice(2, 0, count));
        offsets.push_back(offsets.back() + count);
      }
      call.setBlocks(ragged, blockSize);
      call.args.block_offsets = call.runner.in(Tensor::vector(kI32, offsets));
    } else if (form == Shared && seed % 8 > 3) {
      call.setBlocks(Tensor(type, {requests, width}).assign(blocks), blockSize);
    } else {
      call.setBlocks(blocks, blockSize);
      call.args.block_counts =
          call.runner.in(form == Counted ? counts : Tensor());
    }
    auto selection = [&](int b, int kvHead) {
      std::set<int> listed;
      for (int i = 0; i < counts.get({b, kvHead % heads}); ++i)
        listed.insert(int(blocks.get({b, kvHead % heads, i})));
      return listed;
    };
    expectReference(call, batch, selection,
                    randomOptions(batch, random, /*withPositions=*/true));
  }
}

TEST_P(DecodeTest, EveryNumberOfRows) {
  for (int group : {1, 3, 8, 12, 20}) {
    SCOPED_TRACE(group);
    Random random(group);
    TestBatch batch({{{8, 300}, {1, 90}, {3, 200}, {5, 3}}, kBF16, group},
                    random);
    Decode call(device(), batch);
    call.setBlocks(
        Tensor::of(kI32, {4, 3}, {4, 0, 4, 1, 1, 0, 3, 2, 9, 0, 0, 0}), 64);
    const std::set<int> listed[] = {{0, 4}, {0, 1}, {2, 3}, {0}};
    expectReference(call, batch, [&](int b, int) { return listed[b]; });
  }
}

TEST_P(DecodeTest, EveryNumberOfParts) {
  Random random(0);
  BatchShape shape = {{}, kF16, 3, 1, 64};
  for (int parts : {1, 2, 5, 6, 10, 11, 21, 41, 80, 81, 160, 161, 330})
    shape.requests.push_back({1 + parts % 8, 16 * parts});
  TestBatch batch(shape, random);
  Attention expected = referenceAttention(batch, {0.125});
  Decode call(device(), batch);
  call.args.split_size = 16;
  EXPECT_LE(relativeError(call.run().out.values(), expected.out),
            tolerance(kF16));
  EXPECT_LE(relativeError(call.lse.values(), expected.lse), 1e-5);
}

TEST_P(DecodeTest, ManyRequestsBesideALongOne) {
  Random random(0);
  BatchShape shape = {{}, kF16, 2, 2, 64};
  for (int b = 0; b < 400; ++b)
    shape.requests.push_back(
        {b % 7 > 0, b == 201 ? 30000 : uniform(random, 0, 90)});
  TestBatch batch(shape, random);
  Decode call(device(), batch);
  expectReference(call, batch);
}

TEST_P(DecodeTest, RequestsShareTokensWithNoOffsets) {
  Random random(0);
  TestBatch batch({{{3, 100}, {3, 2}, {3, 450}}}, random);
  Decode call(device(), batch);
  call.args.batch.cu_seqlens_q = nullptr;
  expectReference(call, batch);
}

TEST_P(DecodeTest, AgreesWithItsRowOfPrefill) {
  Random random(0);
  TestBatch prompt({{{900, 900}}, kF16, 8, 2}, random), last = prompt;
  Prefill prefill(device(), prompt);
  prefill.run();
  for (int keys : {1, 129, 900}) {
    last.q = prompt.q.slice(0, keys - 1, 1);
    last.seqLens = Tensor::vector(kI32, {keys});
    last.cuSeqlens = Tensor::vector(kI32, {0, 1});
    Decode call(device(), last);
    call.forEachVariant([&] {
      EXPECT_LE(relativeError(call.run().out.values(),
                              prefill.out.slice(0, keys - 1, 1).values()),
                tolerance(kF16));
      EXPECT_LE(relativeError(call.lse.values(),
                              prefill.lse.slice(0, keys - 1, 1).values()),
                1e-5);
    });
  }
}

TEST_P(DecodeTest, FixedSplitMakesBitsIndependentOfTheBatch) {
  Random random(0);
  BatchShape shape = {{{8, 5000}, {2, 3000}}, kBF16, 8, 2};
  shape.requests.resize(40, {1, 100});
  TestBatch batch(shape, random), alone = batch;
  alone.q = batch.q.slice(0, 8, 2);
  alone.tables = batch.tables.slice(0, 1, 1).slice(1, 0, 190);
  alone.seqLens = batch.seqLens.slice(0, 1, 1);
  alone.cuSeqlens = Tensor::vector(kI32, {0, 2});
  for (int splitSize : {16, 512, 4096}) {
    Decode together(device(), batch), apart(device(), alone);
    together.args.split_size = apart.args.split_size = splitSize;
    EXPECT_EQ(together.run().out.slice(0, 8, 2).values(),
              apart.run().out.values());
    EXPECT_EQ(together.lse.slice(0, 8, 2).values(), apart.lse.values());
  }
}

/// Values of mean 1 show sums that lose their low bits.
TEST_P(DecodeTest, LongSumsStayPrecise) {
  Random random(0);
  TestBatch batch({{{1, 1024}}, kF16, 1, 1, 64}, random);
  batch.v.assign(Tensor::normal(kF16, batch.v.shape, random, 1));
  Attention expected = referenceAttention(batch, {0.125});
  // The same keys a thousand times over give the same output.
  Tensor table(kI32, {1, 64000});
  table.fill([&, i = 0]() mutable { return batch.tables.get({0, i++ % 64}); });
  batch.tables = table;
  batch.seqLens.fill(1024000);
  Decode call(device(), batch);
  call.forEachVariant([&] {
    EXPECT_LE(relativeError(call.run().out.values(), expected.out),
              tolerance(kF16));
  });
}

TEST_P(DecodeTest, AlibiStaysPreciseFarFromTheQuery) {
  Random random(0);
  TestBatch batch({{{2, 64}}, kF16, 2, 1, 64}, random);
  Tensor slopes(kF32, {2});
  slopes.fill(0.7);
  Attention expected = referenceAttentionTo(
      batch, {0.125, slopes}, [](int, int, int, int j) { return j < 32; });
  Tensor table(kI32, {1, 64000});
  table.slice(1, 0, 4).assign(batch.tables);
  batch.tables = table;
  batch.seqLens.fill(1024000);
  for (bool listed : {false, true}) {
    Decode call(device(), batch);
    call.args.alibi_slopes = call.runner.in(slopes);
    if (listed)
      call.setBlocks(Tensor::of(kI32, {1, 2}, {1, 0}), 16);
    else
      call.setPolicy(toPolicy({{Rule::Kind::First, 2}}), 16);
    call.forEachVariant([&] {
      EXPECT_LE(relativeError(call.run().out.values(), expected.out),
                tolerance(kF16));
    });
  }
}

TEST_P(DecodeTest, QuestScoresBoundEachPage) {
  for (int seed = 0; seed < 20; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    TestBatch batch(randomDecodeShape(random, 400), random);
    Tensor scores = questScores(device(), batch);
    EXPECT_LE(relativeError(scores.values(), referenceQuestScores(batch)),
              1e-5);
  }
}

TEST_P(DecodeTest, TopKPolicyAttendsToTheBestPages) {
  for (int seed = 0; seed < 20; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    TestBatch batch(randomDecodeShape(random, 400), random);
    std::vector<Rule> rules = randomDecodeRules(random, 3, /*withTopK=*/true);
    rules.push_back({Rule::Kind::TopK, 3, seed % 2 == 0});
    int pageSize = batch.shape.pageSize;
    Tensor scores = questScores(device(), batch);
    Decode call(device(), batch);
    call.setPolicy(toPolicy(rules), pageSize);
    call.args.page_summaries = call.runner.in(referenceSummaries(batch));
    expectReference(call, batch, [&](int b, int kvHead) {
      std::vector<int> kept = referenceDecodeRow(
          rules, scores.slice(0, b, 1).slice(1, kvHead, 1).values(),
          batch.shape.requests[b], pageSize);
      return std::set(kept.begin(), kept.end());
    });
  }
}

TEST_P(DecodeTest, OnTablesForEachHead) {
  for (int seed = 0; seed < 15; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    BatchShape shape = randomDecodeShape(random);
    for (RequestLengths &request : shape.requests)
      request.queries = std::min(request.queries, 1);
    TestBatch batch(shape, random), moved = batch;
    int64_t requests = batch.tables.shape[0], width = batch.tables.shape[1];
    // V is on other pages than K.
    int64_t pages = batch.k.shape[0];
    moved.k = Tensor(
        shape.type, {2 * pages, shape.kvHeads, shape.pageSize, shape.headSize});
    moved.k.slice(0, 0, pages).assign(batch.k);
    moved.k.slice(0, pages, pages).assign(batch.v);
    moved.v = moved.k;
    Tensor both(shape.indexType, {requests, 2, width});
    both.slice(1, 0, 1).assign(batch.tables);
    both.slice(1, 1, 1).fill([&, ids = batch.tables.values(), i = 0]() mutable {
      return ids[i++] + double(pages);
    });
    Tensor indices(kI32, {shape.kvHeads, requests * 6}),
        offsets(kI32, {requests + 1});
    indices.fill([&] { return uniform(random, -1, int(width)); });
    offsets.fill([i = 0]() mutable { return 6 * i++; });
    Gather gather(device(), both, batch.seqLens, indices, offsets,
                  shape.pageSize);
    moved.tables = gather.run().tables;
    moved.seqLens = gather.lengths;

    Decode call(device(), moved);
    call.args.batch.max_seqlen_q = 1;
    call.args.batch.block_size = shape.pageSize;
    expectReference(call, batch, [&](int b, int kvHead) {
      std::vector<double> listed =
          indices.slice(0, kvHead, 1).slice(1, int64_t(6) * b, 6).values();
      return std::set<int>(listed.begin(), listed.end());
    });
  }
}

} // namespace
