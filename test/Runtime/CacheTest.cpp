//===- CacheTest.cpp - Gather, append and compaction ----------------------===//

#include "Runtime/Ops.h"

#include <gmock/gmock.h>
#include <numeric>
#include <set>

using namespace sparse_attn;
using namespace sparse_attn::test;
using testing::ElementsAre;
using testing::HasSubstr;

namespace {

class CacheTest : public DeviceTest {};
INSTANTIATE_ON_BOTH_DEVICES(CacheTest);

/// Equal, with NaN in the same places.
void expectSame(const Tensor &found, const Tensor &expected) {
  std::vector<double> values[] = {found.values(), expected.values()};
  for (std::vector<double> &list : values)
    std::ranges::replace_if(list, [](double x) { return std::isnan(x); }, 1e99);
  EXPECT_TRUE(values[0] == values[1]);
}

TEST_P(CacheTest, GatherMatchesTheReference) {
  for (int seed = 0; seed < 60; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    int pageSize = oneOf(random, {1, 7, 64}),
        width = oneOf(random, {0, 9, 300, 300, 2000, seed < 20 ? 70000 : 9});
    int blockSize = oneOf(random, {pageSize, pageSize, 1, 5, 200});
    DLDataType type = oneOf(random, {kI32, kI64});
    Tensor pages(type, {3, 2, width}), seqLens(type, {3});
    pages.fill([&] { return uniform(random, -99999, 99999); });
    seqLens.fill([&] { return uniform(random, 0, width * pageSize); });
    std::vector<int64_t> offsets = {uniform(random, 0, 2)};
    for (int b = 0; b < 3; ++b)
      offsets.push_back(offsets.back() +
                        uniform(random, 0, oneOf(random, {4, 600})));
    Tensor indices(kI32, {2, offsets.back()});
    indices.fill(
        [&] { return uniform(random, -2, width * pageSize / blockSize + 2); });

    Gather call(device(), pages, seqLens, indices,
                Tensor::vector(kI32, offsets), pageSize);
    call.args.index_block_size = blockSize;
    call.run();
    Tensor tables(type, call.tables.shape), lengths(type, call.lengths.shape);
    for (int h = 0; h < 2; ++h) {
      for (int b = 0; b < 3; ++b) {
        int keys = int(seqLens.get({b})), place = 0;
        std::set<int> touched;
        for (int64_t i = offsets[b]; i < offsets[b + 1]; ++i)
          for (int x = int(indices.get({h, i})), token = x * blockSize;
               x >= 0 && token < std::min((x + 1) * blockSize, keys); ++token)
            touched.insert(token / pageSize);
        for (int page : touched) {
          tables.set({h, b, 0, place}, pages.get({b, 0, page}));
          tables.set({h, b, 1, place++}, pages.get({b, 1, page}));
          lengths.set({h, b}, lengths.get({h, b}) +
                                  std::min(pageSize, keys - page * pageSize));
        }
      }
    }
    expectSame(call.tables, tables);
    expectSame(call.lengths, lengths);
  }
}

TEST_P(CacheTest, GatherCountsAFullLastPageOnce) {
  Gather call(device(), Tensor(kI32, {1, 2, 2}), Tensor::vector(kI32, {128}),
              Tensor(kI32, {1, 1}), Tensor::vector(kI32, {0, 1}), 64);
  EXPECT_EQ(call.run().lengths.get({}), 64);
}

TEST_P(CacheTest, GatherPoisonsBadRequests) {
  Gather call(device(), Tensor::of(kI32, {2, 2, 1}, {1, 2, 3, 4}),
              Tensor::vector(kI32, {65, 3}), Tensor(kI32, {1, 2}),
              Tensor::vector(kI32, {0, 1, 2}), 64);
  call.runner.context.validate = true;
  EXPECT_EQ(call.tryToRun(), SparseAttnBadData);
  EXPECT_THAT(sparseAttnLastError(),
              HasSubstr("(what 'kv_page_offsets' has room for), but is 65"));
  if (onGpu()) {
    EXPECT_THAT(call.lengths.values(), ElementsAre(-1, 3));
    EXPECT_THAT(call.tables.values(), ElementsAre(-1, -1, 3, 4));
  }
}

SparseAttnCache bindCache(Runner &runner, const TestBatch &batch,
                          const Tensor &summaries) {
  return {runner.inOut(batch.k),   runner.inOut(batch.v),
          runner.inOut(summaries), runner.inOut(batch.kScale),
          runner.in(batch.vScale), runner.in(batch.tables),
          runner.in(batch.seqLens)};
}

/// Takes the last tokens of each request out of a batch, and appends them.
struct Append {
  Append(DLDevice device, const TestBatch &whole, bool summarizes)
      : runner(device), batch(whole) {
    const BatchShape &shape = whole.shape;
    batch.k = whole.k.clone();
    batch.v = whole.v.clone();
    Tensor added(whole.k.type, {whole.q.shape[0], 2 * int64_t(shape.kvHeads),
                                shape.headSize});
    Tensor k = added.slice(1, 0, shape.kvHeads),
           v = added.slice(1, shape.kvHeads, shape.kvHeads);
    for (int b = 0; b < int(shape.requests.size()); ++b) {
      auto [n, l, prompt] = shape.requests[b];
      for (int j = std::max(l - n, 0); j < l; ++j) {
        for (const auto &[from, to] : {std::pair(batch.k, k), {batch.v, v}}) {
          to.slice(0, whole.firstToken(b) + j - (l - n), 1)
              .assign(batch.slot(from, b, j));
          batch.slot(from, b, j).fill(999);
        }
      }
      batch.shape.requests[b].keys = std::max(l - n, 0);
    }
    if (summarizes)
      summaries = referenceSummaries(batch);
    args.cache = bindCache(runner, batch, summaries);
    args.k = runner.in(k);
    args.v = runner.in(v);
    args.cu_seqlens_q = runner.in(batch.cuSeqlens);
  }
  SparseAttnStatus tryToRun() {
    return runner.run(sparseAttnAppendKvCache, args);
  }

  Runner runner;
  TestBatch batch;
  Tensor summaries;
  SparseAttnAppendArgs args = sparseAttnAppendDefaults();
};

TEST_P(CacheTest, AppendRestoresTheCacheAndItsSummaries) {
  for (int seed = 0; seed < 30; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    BatchShape shape = randomDecodeShape(random, 300);
    if (seed % 3 == 0)
      shape.requests[0].queries = uniform(random, 0, 300);
    // The GPU searches 32 requests at a time.
    if (seed % 10 == 2)
      for (int more = seed == 2 ? 1100 : 40; more > 0; --more)
        shape.requests.push_back({more % 3, 2});
    if (seed == 2)
      shape.pageSize = 5;
    if (seed % 5 == 1) {
      shape.paddingTokens = 0;
      for (RequestLengths &request : shape.requests)
        request.queries = 3;
    }
    TestBatch whole(shape, random);
    Append call(device(), whole, /*summarizes=*/seed % 4 > 0);
    if (seed % 5 == 1)
      call.args.cu_seqlens_q = nullptr;
    EXPECT_OK(call.tryToRun());
    expectSame(call.batch.k, whole.k);
    expectSame(call.batch.v, whole.v);
    if (call.summaries)
      expectSame(call.summaries, referenceSummaries(whole));
  }
}

/// A summary must hold its page's keys, and be the nearest number that does.
void expectTightBounds(const TestBatch &batch, const Tensor &summaries,
                       int64_t page) {
  TestBatch precise = batch;
  precise.shape.type = kF32;
  std::vector<double> found = summaries.slice(0, page, 1).values();
  std::vector<double> exact =
      referenceSummaries(precise).slice(0, page, 1).values();
  for (size_t i = 0; i < found.size(); ++i) {
    double slack =
        (found[i] - exact[i]) * (i / batch.shape.headSize % 2 ? 1 : -1);
    ASSERT_GE(slack, 0);
    ASSERT_LE(slack,
              std::abs(exact[i]) *
                      (sameType(summaries.type, kF16) ? 0x1p-10 : 0x1p-7) +
                  1e-7);
  }
}

TEST_P(CacheTest, AppendQuantizes) {
  for (int seed = 0; seed < 30; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    TestBatch whole(randomDecodeShape(random, 100), random), expected = whole;
    expected.quantize(random, /*queries=*/false);
    const BatchShape &shape = whole.shape;
    bool findsScales = expected.kScale.shape.size() == 3,
         isCoded = !findsScales && seed % 2;
    Append call(device(), isCoded ? expected : whole, /*summarizes=*/false);
    TestBatch &batch = call.batch = expected;
    for (Tensor *tensor : {&batch.k, &batch.v, &batch.kScale})
      *tensor = tensor->clone();
    for (int b = 0; b < int(shape.requests.size()); ++b) {
      auto [n, l, prompt] = shape.requests[b];
      for (int j = std::max(l - n, 0); j < l; ++j) {
        batch.slot(batch.k, b, j).fill(7);
        batch.slot(batch.v, b, j).fill(7);
        for (int h = 0; findsScales && h < shape.kvHeads; ++h) {
          std::vector<double> key =
              whole.slot(whole.k, b, j).slice(1, h, 1).values();
          auto magnitude = [](double value) { return std::abs(value); };
          float scale =
              float(std::abs(std::ranges::max(key, {}, magnitude))) / 448;
          expected.slot(expected.kScale, b, j).slice(1, h, 1).fill(scale);
          expected.slot(expected.k, b, j)
              .slice(1, h, 1)
              .fill([&, c = 0]() mutable { return key[c++] / scale; });
        }
      }
    }
    Tensor summaries = referenceSummaries(expected);
    call.args.cache = bindCache(call.runner, batch, summaries);
    EXPECT_OK(call.tryToRun());
    expectSame(batch.k, expected.k);
    expectSame(batch.v, expected.v);
    expectSame(batch.kScale, expected.kScale);
    // Only the pages that it wrote have new summaries.
    for (int b = 0; b < int(shape.requests.size()); ++b)
      if (auto [n, l, prompt] = shape.requests[b]; n > 0 && l > 0)
        expectTightBounds(
            expected, summaries,
            int64_t(whole.tables.get({b, (l - 1) / shape.pageSize})));
  }
}

TEST_P(CacheTest, AppendSkipsBadRequests) {
  for (bool badPage : {false, true}) {
    Random random(0);
    TestBatch whole({{{1, 20}, {1, 40}}}, random);
    Append call(device(), whole, /*summarizes=*/true);
    Tensor expected = call.batch.k.clone();
    whole.slot(expected, 1, 39).assign(whole.slot(whole.k, 1, 39));
    badPage ? whole.tables.set({0, 1}, 6) : whole.seqLens.set({0}, 65);
    call.runner.refresh(whole.tables);
    call.runner.refresh(whole.seqLens);
    call.runner.context.validate = true;
    EXPECT_EQ(call.tryToRun(), SparseAttnBadData);
    EXPECT_THAT(sparseAttnLastError(),
                HasSubstr(badPage ? "entry 1 of 'block_tables'" : "but is 65"));
    if (onGpu())
      expectSame(call.batch.k, expected);
  }
}

/// Keeps random tokens of each request; its queries are their number.
struct Compact {
  Compact(DLDevice device, const BatchShape &shape, Random &random)
      : runner(device), batch(shape, random), before(batch),
        summaries(referenceSummaries(batch)),
        destinations(batch.tables.clone()),
        indices(kI32, {shape.kvHeads, batch.q.shape[0]}),
        lengths(shape.indexType, batch.seqLens.shape) {
    before.k = batch.k.clone();
    before.v = batch.v.clone();
    for (int b = 0; b < int(shape.requests.size()); ++b) {
      for (int h = 0; h < shape.kvHeads; ++h) {
        std::vector<int64_t> all(shape.requests[b].keys), kept;
        std::iota(all.begin(), all.end(), 0);
        std::ranges::sample(all, std::back_inserter(kept),
                            shape.requests[b].queries, random);
        indices.slice(0, h, 1)
            .slice(1, batch.firstToken(b), int64_t(kept.size()))
            .assign(Tensor::vector(kI32, kept));
      }
    }
  }

  SparseAttnStatus tryToRun() {
    SparseAttnCompactArgs args = sparseAttnCompactDefaults();
    args.cache = bindCache(runner, batch, summaries);
    args.sparse_kv_indices = runner.in(indices);
    args.sparse_kv_offsets = runner.in(batch.cuSeqlens);
    args.dst_block_tables = runner.in(destinations);
    args.new_seq_lens = runner.out(lengths);
    return runner.run(sparseAttnCompactKvCache, args);
  }

  /// All but request `refused` must have moved, and nothing else.
  void expectMoved(int refused = -1) {
    TestBatch after = before;
    std::vector<Tensor TestBatch::*> moved = {&TestBatch::k, &TestBatch::v};
    if (batch.kScale)
      moved.push_back(&TestBatch::kScale);
    for (auto tensor : moved)
      after.*tensor = (before.*tensor).clone();
    after.tables = destinations;
    for (int b = 0; b < int(batch.shape.requests.size()); ++b) {
      int kept = b == refused ? 0 : batch.shape.requests[b].queries;
      after.shape.requests[b].keys = kept;
      EXPECT_EQ(lengths.get({b}), b == refused ? -1 : kept);
      for (int h = 0; h < batch.shape.kvHeads; ++h)
        for (int i = 0; i < kept; ++i)
          for (auto tensor : moved)
            after.slot(after.*tensor, b, i)
                .slice(1, h, 1)
                .assign(
                    before
                        .slot(before.*tensor, b,
                              int(indices.get({h, batch.firstToken(b) + i})))
                        .slice(1, h, 1));
    }
    for (auto tensor : moved)
      expectSame(batch.*tensor, after.*tensor);
    if (!summaries)
      return;
    Tensor expected = referenceSummaries(after),
           old = referenceSummaries(before);
    for (int64_t page = 0; page < expected.shape[0]; ++page)
      if (std::isnan(expected.get({page})))
        expected.slice(0, page, 1).assign(old.slice(0, page, 1));
    expectSame(summaries, expected);
  }

  Runner runner;
  TestBatch batch, before;
  Tensor summaries, destinations, indices, lengths;
};

TEST_P(CacheTest, CompactsInPlace) {
  for (int seed = 0; seed < 16; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    BatchShape shape = randomDecodeShape(random);
    shape.heads = shape.kvHeads;
    if (seed < 2)
      shape = {{{0, 12000}}, kBF16, 1, 1, 64 << seed};
    for (RequestLengths &request : shape.requests)
      request.queries = seed % 2 ? request.keys - request.keys / 50
                                 : uniform(random, 0, request.keys);
    Compact call(device(), shape, random);
    EXPECT_OK(call.tryToRun());
    call.expectMoved();
  }
}

TEST_P(CacheTest, CompactionMovesScalesWithTheirKeys) {
  for (int headSize : {64, 128, 256}) {
    Random random(headSize);
    Compact call(device(), {{{2500, 3000}, {7, 90}}, kBF16, 2, 2, headSize},
                 random);
    TestBatch &batch = call.batch;
    batch.quantize(random, /*queries=*/false);
    batch.kScale =
        Tensor::normal(kF32, {batch.k.shape[0], 2, 16}, random, 1, 0.2);
    call.before = batch;
    for (Tensor *tensor : {&call.before.k, &call.before.v, &call.before.kScale})
      *tensor = tensor->clone();
    call.summaries = {};
    EXPECT_OK(call.tryToRun());
    call.expectMoved();
  }
}

TEST_P(CacheTest, CompactsASharedPrefixOntoFreshPages) {
  Random random(0);
  Compact call(device(), {{{12, 40}, {0, 40}}}, random);
  std::vector<double> used = call.batch.tables.values();
  int fresh = 0;
  while (std::ranges::contains(used, fresh))
    ++fresh;
  call.batch.tables.set({1, 0}, call.batch.tables.get({0, 0}));
  call.summaries = referenceSummaries(call.batch);
  call.destinations.set({0, 0}, fresh);
  EXPECT_OK(call.tryToRun());
  call.expectMoved();
}

TEST_P(CacheTest, BadCompactionLeavesTheCacheAsItWas) {
  auto expectRefusal = [&](const std::function<void(Compact &)> &spoil,
                           const char *message) {
    for (bool validates : {true, false}) {
      Random random(0);
      Compact call(device(), {{{30, 100}, {600, 900}, {5, 9}}, kF16, 2, 2},
                   random);
      spoil(call);
      call.runner.context.validate = validates;
      SparseAttnStatus status = call.tryToRun();
      if (onGpu() && !validates)
        return call.expectMoved(/*refused=*/1);
      EXPECT_EQ(status, SparseAttnBadData);
      EXPECT_THAT(sparseAttnLastError(), HasSubstr(message));
      expectSame(call.batch.k, call.before.k);
      expectSame(call.batch.v, call.before.v);
    }
  };
  // In the last entry of the last head.
  for (double token : {-1.0, 3.0, 900.0})
    expectRefusal([&](Compact &call) { call.indices.set({1, 629}, token); },
                  "request 1: 'sparse_kv_indices' must ascend");
  expectRefusal(
      [](Compact &call) {
        call.indices.set({0, 99}, call.indices.get({0, 98}));
      },
      "must ascend");
  expectRefusal([](Compact &call) { call.batch.seqLens.set({1}, -5); },
                "but is -5");
  expectRefusal([](Compact &call) { call.destinations.set({1, 37}, 9999); },
                "entry 37 of 'dst_block_tables' must be from 0 to");
  expectRefusal(
      [](Compact &call) {
        call.destinations = call.destinations.slice(1, 0, 37);
      },
      "the number of tokens kept must be from 0 to 592");
  // A page that another request reads, and a later one of its own.
  for (auto [request, entry] : {std::pair(0, 6), {1, 50}})
    expectRefusal(
        [&](Compact &call) {
          call.destinations.set({1, 2},
                                call.batch.tables.get({request, entry}));
        },
        "has another use");
}

} // namespace
