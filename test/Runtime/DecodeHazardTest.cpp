//===- DecodeHazardTest.cpp - Faults that decode kernels have shipped -----===//

#include "Runtime/Ops.h"

#include <gmock/gmock.h>
#include <thread>

#ifdef SPARSE_ATTN_WITH_CUDA
#include <cuda_runtime_api.h>
#endif

using namespace sparse_attn;
using namespace sparse_attn::test;
using testing::DoubleNear;
using testing::Each;
using testing::HasSubstr;

namespace {

class DecodeHazardTest : public DeviceTest {};
INSTANTIATE_ON_BOTH_DEVICES(DecodeHazardTest);

/// On every variant, each token's heads and channels must be as expected.
void expectRows(Decode &call, const std::vector<double> &expected) {
  call.forEachVariant([&] {
    call.run();
    for (int token = 0; double value : expected)
      EXPECT_THAT(call.out.slice(0, token++, 1).values(),
                  Each(DoubleNear(value, value * 6e-4)));
  });
}

void expectRows(DLDevice device, const TestBatch &batch,
                const std::vector<double> &expected,
                const std::vector<int64_t> &blocks = {}) {
  Decode call(device, batch);
  if (!blocks.empty())
    call.setBlocks(Tensor::of(kI32, {1, int64_t(blocks.size())}, blocks), 128);
  expectRows(call, expected);
}

TEST_P(DecodeHazardTest, StaleSlotsDoNotLeak) {
  for (double stale : {std::nan(""), HUGE_VAL}) {
    TestBatch batch = TestBatch::probe({{{1, 13}}});
    for (int j = 13; j < 16; ++j)
      for (const Tensor &cache : {batch.k, batch.v})
        batch.slot(cache, 0, j).fill(stale);
    Decode call(device(), batch);
    expectRows(call, {7});
    EXPECT_NEAR(call.lse.get({0, 0}), std::log(13), 1e-5);
    expectRows(device(), batch, {7}, {0});
  }
}

TEST_P(DecodeHazardTest, TablePaddingIsNotFollowed) {
  TestBatch batch = TestBatch::probe({{{1, 16}}});
  double page = batch.tables.get({0, 0});
  for (double padding : {1 - page, -1.0}) {
    batch.tables = Tensor(kI32, {1, 4});
    batch.tables.fill(padding);
    batch.tables.set({0, 0}, page);
    expectRows(device(), batch, {8.5});
    expectRows(device(), batch, {8.5}, {0, 1});
  }
}

TEST_P(DecodeHazardTest, RowsThatSeeNoKeyAreZero) {
  TestBatch batch = TestBatch::probe({{{2, 129}}});
  expectRows(device(), batch, {0, 0}, {-1, 7});
  Decode call(device(), batch);
  call.setBlocks(Tensor::of(kI32, {1, 1}, {1}), 128);
  expectRows(call, {0, 129});
  EXPECT_THAT(call.lse.slice(0, 0, 1).values(), Each(-HUGE_VAL));
  expectRows(device(), TestBatch::probe({{{3, 1}}}), {0, 0, 1});
}

TEST_P(DecodeHazardTest, OffsetsPast32Bits) {
  TestBatch batch =
      TestBatch::probe({.requests = {{1, 32}}, .heads = 8, .kvHeads = 8});
  Tensor cache(kF16, {131073, 8, 16, 128});
  for (int i = 0; i < 2; ++i) {
    cache.slice(0, 65536 << i, 1)
        .assign(batch.v.slice(0, int64_t(batch.tables.get({0, i})), 1));
    batch.tables.set({0, i}, 65536 << i);
  }
  batch.k = batch.v = cache;
  expectRows(device(), batch, {16.5});
}

TEST_P(DecodeHazardTest, StridesAndPagesChangeNoBit) {
  Random random(0);
  TestBatch batch({{{2, 600}, {3, 3}}, kBF16, 32, 8}, random);
  int64_t pages = batch.k.shape[0];
  TestBatch fused = batch, reversed = batch;
  fused.q = Tensor(kBF16, {5, 48, 128}).slice(1, 8, 32).assign(batch.q);
  Tensor both = Tensor(kBF16, {pages, 16, 8, 256}).transposed(1, 2);
  fused.k = both.slice(3, 0, 128).assign(batch.k);
  fused.v = both.slice(3, 128, 128).assign(batch.v);
  fused.tables = Tensor(kI32, {2, 99})
                     .slice(1, 7, batch.tables.shape[1])
                     .assign(batch.tables);
  for (Tensor *cache : {&reversed.k, &reversed.v}) {
    cache->offset = (pages - 1) * cache->strides[0];
    cache->strides[0] *= -1;
  }
  reversed.tables = batch.tables.clone();
  reversed.tables.fill([&, ids = batch.tables.values(), i = 0]() mutable {
    return double(pages - 1) - ids[i++];
  });

  Decode plain(device(), batch);
  plain.forEachVariant([&] {
    for (const TestBatch &other : {fused, reversed}) {
      Decode call(device(), other);
      call.args.variant = plain.args.variant;
      call.args.split_size = plain.args.split_size;
      call.args.max_cluster_size = plain.args.max_cluster_size;
      EXPECT_EQ(call.run().out.values(), plain.run().out.values());
    }
  });
}

TEST_P(DecodeHazardTest, PagesAndTilesNeedNotNest) {
  for (int pageSize : {1, 16, 24, 128, 512})
    expectRows(device(),
               TestBatch::probe({.requests = {{1, 600}}, .pageSize = pageSize}),
               {300.5});
}

TEST_P(DecodeHazardTest, EmptyRequests) {
  expectRows(device(), TestBatch::probe({{{0, 0}, {1, 3}, {0, 0}, {1, 5}}}),
             {2, 3});
  for (int requests : {0, 4}) {
    for (int padding : {0, 3}) {
      TestBatch empty = TestBatch::probe(
          {.requests = std::vector<RequestLengths>(requests, {0, 0}),
           .paddingTokens = padding});
      Decode call(device(), empty);
      expectRows(call, std::vector<double>(padding));
      call.setPolicy(toPolicy({{Rule::Kind::TopK, 2}}), 16);
      call.args.page_summaries = call.runner.in(referenceSummaries(empty));
      expectRows(call, std::vector<double>(padding));
      EXPECT_THAT(call.lse.values(), Each(-HUGE_VAL));
    }
  }
}

TEST_P(DecodeHazardTest, CausalMaskAlignsToTheLastKey) {
  expectRows(device(), TestBatch::probe({{{4, 300}}}),
             {149, 149.5, 150, 150.5});
}

TEST_P(DecodeHazardTest, RaggedLastBlock) {
  expectRows(device(), TestBatch::probe({{{1, 134}}}), {131.5}, {1});
}

TEST_P(DecodeHazardTest, OtherHeadSizesAreRefused) {
  for (int size : {72, 80, 96}) {
    Decode call(device(),
                TestBatch::probe({.requests = {{1, 4}}, .headSize = size}));
    EXPECT_EQ(call.tryToRun(), SparseAttnInvalidArgument);
    EXPECT_THAT(sparseAttnLastError(),
                HasSubstr("a head size of 64, 128 or 256"));
  }
}

TEST_P(DecodeHazardTest, EveryPathHonoursTheSelection) {
  TestBatch batch = TestBatch::probe({{{1, 256}}});
  expectRows(device(), batch, {64.5}, {0});
  Decode call(device(), batch);
  call.setPolicy(toPolicy({{Rule::Kind::First, 1}}), 128);
  expectRows(call, {64.5});
}

TEST_P(DecodeHazardTest, SinkCountsOnce) {
  for (int keys : {0, 1, 999}) {
    Decode call(device(), TestBatch::probe({{{1, keys}}}));
    call.set({.scale = 1, .sinks = Tensor(kF32, {2})});
    call.forEachVariant([&] {
      EXPECT_NEAR(call.run().out.get({0}), keys / 2.0, keys * 3e-4);
      EXPECT_NEAR(call.lse.get({0}), std::log(keys + 1), 1e-5);
    });
  }
}

TEST_P(DecodeHazardTest, AlibiUsesOriginalPositions) {
  auto attend = [&](int keys, double slope, double expected) {
    Tensor slopes(kF32, {2});
    slopes.fill(slope);
    Decode call(device(), TestBatch::probe({{{1, keys}}}));
    call.setBlocks(Tensor::of(kI32, {1, 2}, {2, 0}), 128);
    call.args.alibi_slopes = call.runner.in(slopes);
    expectRows(call, {expected});
  };
  attend(2, std::log(2), 5.0 / 3);
  double weights = 0, sum = 0;
  for (int j = 0; j < 384; j += j == 127 ? 129 : 1) {
    weights += std::exp(0.005 * j);
    sum += std::exp(0.005 * j) * (j + 1);
  }
  attend(384, 0.005, sum / weights);
}

TEST_P(DecodeHazardTest, BlocksThatShareABitAreNoRepeats) {
  TestBatch batch = TestBatch::probe({{{1, 33000}}, kF16, 1, 1, 64});
  Decode call(device(), batch);
  call.setBlocks(Tensor::of(kI32, {1, 4}, {31, 32799, 31, 32799}), 1);
  expectRows(call, {16416});
}

TEST_P(DecodeHazardTest, GraphReplaysWithOtherLengths) {
  if (!onGpu())
    GTEST_SKIP() << "graphs belong to CUDA";
  Random random(0);
  TestBatch batch({std::vector<RequestLengths>(8, {2, 3000})}, random);
  std::vector<RequestLengths> shorter = {{5, 5}, {1, 9}, {1, 1}};
  shorter.resize(8, {0, 0});
  Decode captured(device(), batch);
  captured.forEachVariant([&] {
    EXPECT_OK(captured.runner.prepare(captured.op()));
    Graph graph(captured.runner, captured.op());
    for (const auto &requests : {shorter, batch.shape.requests}) {
      for (int b = 0, token = 0; b < 8; ++b) {
        batch.seqLens.set({b}, requests[b].keys);
        batch.cuSeqlens.set({b + 1}, token += requests[b].queries);
      }
      captured.runner.refresh(batch.seqLens);
      captured.runner.refresh(batch.cuSeqlens);
      graph.replay();
      Decode eager(device(), batch);
      eager.args.variant = captured.args.variant;
      eager.args.split_size = captured.args.split_size;
      eager.args.max_cluster_size = captured.args.max_cluster_size;
      EXPECT_EQ(captured.out.values(), eager.run().out.values());
    }
  });
}

TEST_P(DecodeHazardTest, ConcurrentCallsShareNothing) {
  std::vector<std::jthread> threads;
  for (int seed : {1, 2}) {
    threads.emplace_back([seed, on = device()] {
      Random random(seed);
      Decode call(on, TestBatch({{{seed, 4000}, {1, 900}}}, random));
      call.forEachVariant([&] {
        std::vector<double> alone = call.run().out.values();
#ifdef SPARSE_ATTN_WITH_CUDA
        call.runner.context.stream = cudaStreamPerThread;
#endif
        for (int repeat = 0; repeat < 20; ++repeat)
          EXPECT_OK(call.op()(&call.runner.context));
        call.runner.collect();
        EXPECT_EQ(call.out.values(), alone);
      });
    });
  }
}

/// The runner checks the guard bytes around the exact size in every test.
TEST_P(DecodeHazardTest, OneByteLessWorkspaceIsRefused) {
  Decode call(device(), TestBatch::probe({{{2, 300}}}));
  call.forEachVariant([&] {
    EXPECT_OK(call.runner.prepare(call.op()));
    --call.runner.context.workspace_bytes;
    EXPECT_EQ(call.op()(&call.runner.context), SparseAttnWorkspaceTooSmall);
  });
}

TEST_P(DecodeHazardTest, MoreRequestsThanAGridDimension) {
  constexpr int kRequests = 70000;
  BatchShape shape = {{}, kF16, 1, 1, 64, 2};
  for (int b = 0; b < kRequests; ++b)
    shape.requests.push_back({1, b % 2 + 1});
  Decode call(device(), TestBatch::probe(shape));
  call.forEachVariant([&] {
    call.run();
    for (int b = 0; b < kRequests; ++b)
      ASSERT_EQ(call.out.get({b, 0, 63}), b % 2 ? 1.5 : 1) << b;
  });
}

/// Three requests, of which `spoil` makes the second bad.
void expectBadData(DLDevice device, bool scored,
                   const std::function<void(TestBatch &, Decode &)> &spoil,
                   const char *message) {
  Random random(0);
  TestBatch batch({.requests = {{1, 130}, {2, 600}, {5, 40}},
                   .indexType = kI64,
                   .paddingTokens = 9},
                  random);
  Decode call(device, batch);
  if (scored) {
    call.setPolicy(toPolicy({{Rule::Kind::TopK, 1}, {Rule::Kind::Diagonal}}),
                   16);
    call.args.page_summaries = call.runner.in(referenceSummaries(batch));
  }
  Tensor clean = call.run().out.clone();
  spoil(batch, call);
  for (const Tensor &index : {batch.tables, batch.seqLens, batch.cuSeqlens})
    call.runner.refresh(index);
  call.forEachVariant([&] {
    call.runner.context.validate = true;
    EXPECT_EQ(call.tryToRun(), SparseAttnBadData);
    EXPECT_THAT(sparseAttnLastError(), HasSubstr(message));
    if (device.device_type == kDLCPU)
      return;
    call.runner.context.validate = false;
    EXPECT_TRUE(isAllNaN(call.run().out.slice(0, 1, 2)));
    EXPECT_TRUE(isAllNaN(call.lse.slice(0, 1, 2)));
    EXPECT_THAT(call.lse.values(), Each(testing::Ne(-12345)));
    EXPECT_LE(relativeError(call.out.slice(0, 0, 1).values(),
                            clean.slice(0, 0, 1).values()),
              1e-3);
  });
}

TEST_P(DecodeHazardTest, BadDataPoisonsItsRequest) {
  for (bool scored : {false, true}) {
    expectBadData(
        device(), scored,
        [](TestBatch &b, Decode &) { b.tables.set({1, 9}, 0x1p32); },
        "request 1: entry 9 of 'block_tables' must be from 0 to 50");
    expectBadData(
        device(), scored,
        [](TestBatch &b, Decode &) { b.seqLens.set({1}, 625); },
        "request 1: the number of keys must be from 0 to 624");
    expectBadData(
        device(), scored,
        [](TestBatch &b, Decode &) { b.seqLens.set({1}, -1); }, "but is -1");
    expectBadData(
        device(), scored,
        [](TestBatch &b, Decode &) { b.cuSeqlens.set({2}, 99); },
        "its offset in 'cu_seqlens_q'");
    expectBadData(
        device(), scored,
        [](TestBatch &b, Decode &) {
          b.cuSeqlens.set({2}, 10);
          b.cuSeqlens.set({3}, 11);
        },
        "the number of queries must be from 0 to 8 (the most in decode), but "
        "is 9");
  }
  auto listing = [](const std::vector<int64_t> &counts, bool areOffsets) {
    return [=](TestBatch &, Decode &call) {
      Tensor blocks(kI32, {areOffsets ? 1 : 3, 4});
      call.setBlocks(blocks, 1024);
      (areOffsets ? call.args.block_offsets : call.args.block_counts) =
          call.runner.in(Tensor::vector(kI32, counts));
    };
  };
  expectBadData(device(), false, listing({1, -1, 1}, false),
                "request 1: its count of blocks must be from 0 to 4");
  expectBadData(device(), false, listing({1, 5, 1}, false), "but is 5");
  expectBadData(device(), false, listing({0, 2, 1, 3}, true),
                "its offset in 'block_offsets' must be from 2 to 4");
}

TEST_P(DecodeHazardTest, OptionsThatAPathCannotHonourAreRefused) {
  auto expectRefusal = [&](const std::function<void(Decode &)> &change,
                           const char *message) {
    Decode call(device(), TestBatch::probe({{{2, 40}}}));
    change(call);
    EXPECT_EQ(call.tryToRun(), SparseAttnInvalidArgument);
    EXPECT_THAT(sparseAttnLastError(), HasSubstr(message));
  };
  auto usePerHead = [](Decode &call) {
    call.args.batch.block_tables = call.runner.in(Tensor(kI32, {1, 1, 2, 3}));
    call.args.batch.seq_lens = call.runner.in(Tensor(kI32, {1, 1}));
  };
  expectRefusal(usePerHead, "more than one query a request");
  expectRefusal(
      [&](Decode &call) {
        usePerHead(call);
        call.args.alibi_slopes = call.runner.in(Tensor(kF32, {2}));
      },
      "carry no positions, so they cannot go with 'alibi_slopes'");
  expectRefusal(
      [](Decode &call) { call.setPolicy(toPolicy({{Rule::Kind::Stem}}), 16); },
      "Stem schedule");
  expectRefusal(
      [](Decode &call) {
        call.setPolicy(toPolicy({{Rule::Kind::TopK, 1}}), 16);
      },
      "'page_summaries' is required");
  expectRefusal(
      [](Decode &call) {
        call.setPolicy(toPolicy({{Rule::Kind::TopK, 1}}), 128);
        call.args.page_summaries = call.runner.in(Tensor(kF16, {4, 1, 2, 128}));
      },
      "'block_size' must be 16");
  expectRefusal(
      [](Decode &call) {
        call.args.split_size = 64;
        call.args.variant = SparseAttnDecodeAdaptive;
      },
      "'split_size' needs the variant 'split'");
  expectRefusal([](Decode &call) { call.args.split_size = 100; },
                "a positive multiple of 16");
  expectRefusal([](Decode &call) { call.args.batch.max_total_keys = 99; },
                "no effect in decode");
}

} // namespace
