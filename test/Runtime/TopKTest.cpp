//===- TopKTest.cpp - Top-k per row against a sort, on every variant ------===//

#include "Runtime/Ops.h"

#include <gmock/gmock.h>

#ifdef SPARSE_ATTN_WITH_CUDA
#include <cuda_runtime_api.h>
#endif

using namespace sparse_attn;
using namespace sparse_attn::test;
using testing::HasSubstr;

namespace {

/// A call of the prefill form, whose arguments a test may still change.
struct TopK {
  TopK(DLDevice device, const Tensor &logits, const std::vector<Range> &ranges,
       int k)
      : runner(device), starts(k % 2 ? kI64 : kI32, {logits.shape[0]}),
        ends(kI32, starts.shape), indices(kI32, {logits.shape[0], k}) {
    for (int r = 0; r < int(ranges.size()); ++r) {
      starts.set({r}, double(ranges[r].begin));
      ends.set({r}, double(ranges[r].end));
    }
    args.rows.logits = runner.in(logits);
    args.rows.k = k;
    args.row_starts = runner.in(starts);
    args.row_ends = runner.in(ends);
  }

  Runner::Op op() {
    return [this](const SparseAttnContext *context) {
      return sparseAttnTopKPerRowPrefill(context, &args);
    };
  }
  SparseAttnStatus tryToRun() {
    args.rows.indices = runner.out(indices);
    runner.refresh(indices);
    return runner.run(op());
  }
  /// In any order, each row's indices come back sorted, ahead of its padding.
  std::vector<double> run() {
    EXPECT_OK(tryToRun());
    std::vector<double> found = indices.values();
    if (args.rows.any_order)
      for (auto row = found.begin(); row != found.end(); row += args.rows.k)
        std::sort(row, std::find(row, row + args.rows.k, -1));
    return found;
  }

  Runner runner;
  SparseAttnTopKPrefillArgs args = sparseAttnTopKPrefillDefaults();
  Tensor starts, ends, indices;
};

class TopKTest : public DeviceTest {
protected:
  /// Runs `body` on each variant, with the clusters of smaller GPUs too.
  static void forEachVariant(SparseAttnTopKRows &rows,
                             const std::function<void()> &body) {
    const std::pair<SparseAttnTopKVariant, int> variants[] = {
        {SparseAttnTopKAuto, 8},     {SparseAttnTopKShort, 8},
        {SparseAttnTopKLong, 8},     {SparseAttnTopKCluster, 8},
        {SparseAttnTopKCluster, 3},  {SparseAttnTopKCluster, 1},
        {SparseAttnTopKAdaptive, 8}, {SparseAttnTopKAdaptive, 4}};
    for (auto [variant, size] :
         std::span(variants, onGpu() ? std::size(variants) : 1)) {
      SCOPED_TRACE(testing::Message()
                   << "variant " << variant << ", clusters of " << size);
      rows.variant = variant;
      rows.max_cluster_size = size;
      body();
    }
  }

  static void expectExact(const Tensor &logits,
                          const std::vector<Range> &ranges, int k) {
    std::vector<double> expected = referenceTopKPerRow(logits, ranges, k);
    TopK call(device(), logits, ranges, k);
    forEachVariant(call.args.rows, [&] {
      for (bool anyOrder : {false, true}) {
        call.args.rows.any_order = anyOrder;
        EXPECT_TRUE(call.run() == expected) << "any order: " << anyOrder;
      }
    });
  }

  static Tensor row(int length, const std::function<double()> &next) {
    Tensor logits(kF32, {1, length});
    logits.fill(next);
    return logits;
  }

  double unit() { return std::uniform_real_distribution<float>()(random); }
  double normal() { return std::normal_distribution<float>()(random); }

  Random random{0};
};
INSTANTIATE_ON_BOTH_DEVICES(TopKTest);

TEST_P(TopKTest, MatchesASortOnRandomRows) {
  const double oddities[] = {0.0,       -0.0,         HUGE_VAL,
                             -HUGE_VAL, std::nan(""), -std::nan(""),
                             1e-42,     -1e9,         3e38};
  int i = 0;
  const std::function<double()> kinds[] = {
      [&] { return normal(); },
      [&] { return 1 + unit() / 100; },
      [&] { return std::round(normal() * 3); },
      [&] { return ++i / 64.0; },
      [&] { return --i / 64.0; },
      [&] { return ++i % 256 < 8 ? -1 : ++i % 7 + unit() / 1e4; },
      [&] {
        return uniform(random, 0, 2) ? oddities[uniform(random, 0, 8)]
                                     : normal();
      },
      [&] { return oddities[uniform(random, 0, 1)]; },
      [&] { return std::exp(12 * normal()); },
      [&] { return uniform(random, 0, 99) ? -HUGE_VAL : normal(); },
      [&] { return 1e12 * normal(); }};
  const DLDataType types[] = {kF32, kF32, kBF16, kF16};
  for (int seed = 0; seed < 132; ++seed) {
    SCOPED_TRACE(seed);
    random.seed(seed);
    int rows = uniform(random, 1, 3);
    int width = uniform(random, 1,
                        seed % 3 == 0   ? 2100
                        : seed % 3 == 1 ? 12000
                                        : 120000);
    Tensor logits = Tensor(types[seed % 4], {rows, width + 9})
                        .slice(1, uniform(random, 0, 9), width);
    i = 0;
    logits.fill(kinds[seed % std::size(kinds)]);
    std::vector<Range> ranges = {{0, width}};
    while (int(ranges.size()) < rows)
      ranges.push_back(
          {uniform(random, -9, width / 2), uniform(random, -9, width + 9)});
    expectExact(logits, ranges,
                uniform(random, 1, 1 << uniform(random, 2, 13)));
  }
}

TEST_P(TopKTest, MixedLengthsInOneBatch) {
  for (int rows : {40, 300}) {
    Tensor logits = Tensor::normal(kBF16, {1, 70000 + rows}, random);
    logits.shape = {rows, 70000};
    logits.strides[0] = 1;
    std::vector<Range> ranges;
    ranges.reserve(rows);
    for (int r = 0; r < rows; ++r)
      ranges.push_back(
          {0, uniform(random, 0, uniform(random, 0, 4) ? 3000 : 70000)});
    expectExact(logits, ranges, 300);
  }
}

TEST_P(TopKTest, CrowdedBoundaryDropsNoWinner) {
  expectExact(row(131072, [&] { return unit(); }), {{0, 131072}}, 2048);
  expectExact(row(8192, [&] { return 1 + unit() / 100; }), {{0, 8192}}, 2048);
  expectExact(row(2048, [&] { return unit() < 0.9 ? 7 : normal(); }),
              {{0, 2048}}, 1000);
  expectExact(row(131072, [] { return 7; }), {{0, 131072}}, 2048);
  expectExact(row(1 << 20, [&] { return unit(); }), {{3, 1 << 20}}, 20000);
}

TEST_P(TopKTest, NoResultsOrNoRows) {
  Tensor logits = row(20000, [&] { return std::exp(9 * normal()); });
  Tensor room(kI32, {1, 64});
  room.fill(7);
  for (int rows : {0, 1}) {
    TopK call(device(), logits.slice(0, 0, rows),
              std::vector<Range>(rows, {0, 20000}), 0);
    call.args.rows.indices =
        call.runner.out(room.slice(0, 0, rows).slice(1, 32, 0));
    forEachVariant(call.args.rows, [&] {
      EXPECT_OK(call.runner.run(call.op()));
      EXPECT_THAT(room.values(), testing::Each(7));
    });
  }
}

TEST_P(TopKTest, NaNRanksLast) {
  expectExact(row(5000,
                  [&] {
                    return unit() < 0.85 ? std::copysign(std::nan(""), normal())
                                         : normal();
                  }),
              {{0, 5000}}, 1024);
}

TEST_P(TopKTest, NothingOutsideTheRangeIsSeen) {
  for (Range range : {Range{4099, 9000}, {0, 4097}, {1, 4097}}) {
    Tensor logits = row(9100, [] { return 1e30; });
    logits.slice(1, range.begin, range.end - range.begin).fill([&] {
      return normal();
    });
    expectExact(logits, {range}, 512);
  }
}

TEST_P(TopKTest, OffsetsPast32Bits) {
  Tensor logits = Tensor(kBF16, {3, (1 << 30) + 64}).slice(1, 0, 3000);
  logits.fill([&] { return normal(); });
  expectExact(logits, {{0, 3000}, {0, 3000}, {0, 3000}}, 64);
}

TEST_P(TopKTest, MoreRowsThanAGridDimension) {
  expectExact(Tensor::normal(kF32, {70000, 8}, random),
              std::vector<Range>(70000, {0, 8}), 2);
}

TEST_P(TopKTest, SpeculativeRows) {
  Tensor logits = Tensor::normal(kF32, {6, 700}, random);
  std::vector<double> expected = referenceTopKPerRow(
      logits, {{0, 0}, {0, 0}, {0, 599}, {0, 600}, {0, 0}, {0, 1}}, 16);
  Tensor byRow = Tensor(kU32, {3, 5}).slice(1, 1, 2);
  byRow.assign(Tensor::vector(kI32, {0, 0, 599, 600, 0, 1}));
  for (const Tensor &seqLens : {Tensor::vector(kI32, {0, 600, 1}), byRow}) {
    Runner runner(device());
    Tensor indices(kI32, {6, 16});
    SparseAttnTopKDecodeArgs args = sparseAttnTopKDecodeDefaults();
    args.rows.logits = runner.in(logits);
    args.rows.indices = runner.out(indices);
    args.rows.k = 16;
    args.seq_lens = runner.in(seqLens);
    args.next_n = 2;
    forEachVariant(args.rows, [&] {
      EXPECT_OK(runner.run(sparseAttnTopKPerRowDecode, args));
      EXPECT_EQ(indices.values(), expected);
    });
  }
}

TEST_P(TopKTest, ValuesAndSlots) {
  constexpr int kBest = 100, kPage = 24;
  Tensor logits = Tensor::normal(kF16, {3, 20000}, random);
  std::vector<Range> ranges = {{50, 20000}, {7, 60}, {900, 5000}};
  std::vector<double> columns = referenceTopKPerRow(logits, ranges, kBest);
  Tensor tables(kI64, {2, 900}), values(kF16, {3, kBest});
  tables.fill([next = 5000]() mutable { return --next; });
  Tensor requests = Tensor::vector(kI32, {1, 0, 1});

  std::multimap<double, double> expected;
  for (int i = 0; i < 3 * kBest; ++i) {
    int r = i / kBest, t = int(columns[i] - double(ranges[r].begin));
    if (columns[i] < 0)
      expected.emplace(-1, -HUGE_VAL);
    else
      expected.emplace(tables.get({r != 1, t / kPage}) * kPage + t % kPage,
                       logits.get({r, int(columns[i])}));
  }
  TopK call(device(), logits, ranges, kBest);
  call.args.relative = true;
  call.args.request_ids = call.runner.in(requests);
  call.args.rows.block_tables = call.runner.in(tables);
  call.args.rows.page_size = kPage;
  call.args.rows.values = call.runner.out(values);
  forEachVariant(call.args.rows, [&] {
    for (bool anyOrder : {false, true}) {
      call.args.rows.any_order = anyOrder;
      EXPECT_OK(call.tryToRun());
      std::multimap<double, double> found;
      for (int i = 0; i < 3 * kBest; ++i)
        found.emplace(call.indices.get({0, i}), values.get({0, i}));
      EXPECT_EQ(found, expected);
    }
  });
}

TEST_P(TopKTest, BadTablesAreNamedOrPoisoned) {
  struct Case {
    int end, request, page;
    const char *message;
  };
  for (auto [end, request, page, message] :
       {Case{33, 1, 0,
             "from 0 to 32 (what 'block_tables' has room for), but is 33"},
        {32, 2, 0, "row 1: its entry of 'request_ids' must be below 2"},
        {32, 1, -1, "entry 0 of 'block_tables' must be from 0 to 134217727"}}) {
    Tensor tables(kI32, {2, 2});
    tables.slice(0, 1, 1).fill(page);
    TopK call(device(), Tensor(kF32, {2, 40}), {{0, 32}, {0, end}}, 2);
    call.args.request_ids = call.runner.in(Tensor::vector(kI32, {0, request}));
    call.args.rows.block_tables = call.runner.in(tables);
    call.args.rows.page_size = 16;
    forEachVariant(call.args.rows, [&] {
      call.runner.context.validate = true;
      EXPECT_EQ(call.tryToRun(), SparseAttnBadData);
      EXPECT_THAT(sparseAttnLastError(), HasSubstr(message));
      call.runner.context.validate = false;
      if (onGpu()) {
        EXPECT_EQ(call.run(), std::vector<double>({0, 1, -1, -1}));
      }
    });
  }
}

/// On the GPU two streams compete for it, each with calls back to back.
TEST_P(TopKTest, RepeatedCallsAgreeBesideOtherWork) {
  Tensor logits(kF32, {300, 20000});
  logits.fill([&] { return std::round(normal() * 100) / 100; });
  Tensor one = logits.slice(0, 0, 1);
  std::vector<double> expected = referenceTopKPerRow(one, {{0, 20000}}, 2048);
  TopK call(device(), one, {{0, 20000}}, 2048);
  TopK other(device(), logits, std::vector<Range>(300, {0, 20000}), 2048);
  other.run();
#ifdef SPARSE_ATTN_WITH_CUDA
  cudaStream_t stream = nullptr;
  if (onGpu()) {
    ASSERT_EQ(cudaStreamCreate(&stream), cudaSuccess);
  }
  other.runner.context.stream = stream;
  call.runner.context.stream = cudaStreamPerThread;
#endif
  forEachVariant(call.args.rows, [&] {
    EXPECT_TRUE(call.run() == expected);
    for (int repeat = 1; repeat <= (onGpu() ? 10000 : 1000); ++repeat) {
      if (onGpu() && repeat % 10 == 0) {
        EXPECT_OK(other.op()(&other.runner.context));
      }
      EXPECT_OK(call.op()(&call.runner.context));
      if (repeat % 100 != 0)
        continue;
      call.runner.collect();
      ASSERT_TRUE(call.indices.values() == expected);
    }
  });
#ifdef SPARSE_ATTN_WITH_CUDA
  if (stream)
    cudaStreamDestroy(stream);
#endif
}

} // namespace
