//===- Fp8Test.cpp - What e4m3 adds to attention and to caches ------------===//

#include "Runtime/Ops.h"

#include <gmock/gmock.h>

using namespace sparse_attn;
using namespace sparse_attn::test;
using testing::HasSubstr;

namespace {

class Fp8PrefillTest : public PrefillVariantTest {};
INSTANTIATE_ON_PREFILL_VARIANTS(Fp8PrefillTest);
class Fp8Test : public DeviceTest {};
INSTANTIATE_ON_BOTH_DEVICES(Fp8Test);

const Options kUsual = {1 / std::sqrt(128)};

/// One head of `keys` keys, all in e4m3, whose scales are 1.
TestBatch unscaledBatch(int queries, int keys, double meanValue,
                        Random &random) {
  TestBatch batch({{{queries, keys}}, kBF16, 1}, random);
  batch.q = Tensor(kE4M3, batch.q.shape).assign(batch.q);
  batch.k = Tensor(kE4M3, batch.k.shape).assign(batch.k);
  batch.v = Tensor::normal(kE4M3, batch.v.shape, random, meanValue);
  batch.qScale = batch.kScale = batch.vScale = Tensor::vector(kF32, {1});
  return batch;
}

TEST_P(Fp8PrefillTest, SumsKeepTheirLowBits) {
  for (int keys : {2048, 131072}) {
    Random random(0);
    TestBatch batch = unscaledBatch(8, keys, /*meanValue=*/1, random);
    EXPECT_LE(relativeError(Prefill(device(), batch).run().out.values(),
                            referenceAttention(batch, kUsual).out),
              5e-3);
  }
}

/// The heavy key's value is far from the others', so that losing them shows.
TEST_P(Fp8PrefillTest, SmallWeightsSurviveAHeavyKey) {
  for (int keys : {17000, 131072}) {
    Random random(0);
    TestBatch batch = unscaledBatch(1, keys, /*meanValue=*/1, random);
    batch.q.fill(0);
    batch.q.set({0}, 1);
    batch.k.slice(3, 0, 1).fill(0);
    for (int heavy : {0, keys - 1}) {
      batch.slot(batch.k, 0, heavy).set({0}, 1);
      batch.slot(batch.v, 0, heavy).fill(4);
      Options options = {float(std::log(keys))};
      Prefill call(device(), batch);
      call.set(options);
      EXPECT_LE(relativeError(call.run().out.values(),
                              referenceAttention(batch, options).out),
                5e-3);
      batch.slot(batch.k, 0, heavy).set({0}, 0);
    }
  }
}

/// All negative, and growing from tile to tile in both directions.
TEST_P(Fp8PrefillTest, LogitsOfEveryRange) {
  for (auto [base, step] : {std::pair(-40, 0), {0, 4}, {0, -4}, {-36, 8}}) {
    Random random(1);
    TestBatch batch = unscaledBatch(40, 1000, /*meanValue=*/0, random);
    batch.q.slice(2, 0, 1).fill([&] { return uniform(random, 0, 1) * 8; });
    for (int j = 0; j < 1000; ++j)
      batch.slot(batch.k, 0, j).set({0}, base + step * std::floor(j / 100.0));
    expectClose(Prefill(device(), batch).run(),
                referenceAttention(batch, kUsual));
  }
}

TEST_P(Fp8PrefillTest, ScalesMayBeZeroOrNegative) {
  Random random(2);
  TestBatch batch = unscaledBatch(200, 300, /*meanValue=*/0, random);
  batch.qScale = Tensor(kF32, {200, 1});
  batch.qScale.fill([&] { return oneOf(random, {0, 1, -1}); });
  batch.vScale = Tensor::vector(kF32, {-2});
  expectClose(Prefill(device(), batch).run(),
              referenceAttention(batch, kUsual));
}

TEST_P(Fp8PrefillTest, NaNIsNotTakenForANumber) {
  for (bool inValues : {false, true}) {
    Random random(3);
    TestBatch batch = unscaledBatch(1, 300, /*meanValue=*/0, random);
    batch.slot(inValues ? batch.v : batch.k, 0, 77).fill(NAN);
    EXPECT_TRUE(isAllNaN(Prefill(device(), batch).run().out));
  }
}

TEST_P(Fp8Test, GatheringChangesNoBit) {
  Random random(4);
  TestBatch batch({{{300, 700}, {3, 500}}, kBF16, 4, 2}, random);
  batch.quantize(random, /*queries=*/true);
  EXPECT_EQ(
      Prefill({device(), SparseAttnPrefillInPlace}, batch).run().out.values(),
      Prefill({device(), SparseAttnPrefillGathered}, batch).run().out.values());
}

/// The second request is too short to gather, and the third has more keys than
/// the tiles have room for. Its keys are all on one page.
TEST_P(Fp8Test, GatheredAndOtherRequestsShareACall) {
  Random random(7);
  TestBatch batch({{{700, 2000}, {3, 900}, {40, 1024}, {200, 300}},
                   kBF16,
                   32,
                   8,
                   128,
                   1024},
                  random);
  batch.quantize(random, /*queries=*/true);
  Tensor tables(kI32, {4, 512});
  tables.slice(1, 0, 3).assign(batch.tables);
  tables.slice(0, 2, 1).fill(batch.tables.get({2}));
  batch.tables = tables;
  batch.seqLens.set({2}, 512 * 1024);
  auto attend = [&](SparseAttnPrefillVariant variant) {
    Prefill call({device(), variant}, batch);
    call.setPolicy(toPolicy({{Rule::Kind::Window, 7}}), batch);
    EXPECT_LT(call.run().runner.context.workspace_bytes, 600u << 20);
    return call.out.values();
  };
  EXPECT_EQ(attend(SparseAttnPrefillGathered),
            attend(SparseAttnPrefillInPlace));
}

TEST_P(Fp8Test, DecodeTakesBF16QueriesBeyondTheRangeOfF16) {
  for (double factor : {0x1p-40, 0x1p40}) {
    Random random(5);
    TestBatch batch({{{2, 300}}, kBF16}, random);
    batch.q = Tensor::normal(kBF16, batch.q.shape, random, 0, factor);
    batch.quantize(random, /*queries=*/false);
    Options options = {0.125 / factor};
    Decode call(device(), batch);
    call.set(options);
    expectClose(call.run(), referenceAttention(batch, options));
  }
}

TEST_P(Fp8Test, WrongScalesAreRefused) {
  Random random(6);
  TestBatch good({{{3, 40}}, kBF16, 4, 2}, random), plain = good;
  good.quantize(random, /*queries=*/true);
  auto expectRefusal = [&](Tensor TestBatch::*tensor, const Tensor &value,
                           const char *message) {
    TestBatch batch = good;
    batch.*tensor = value;
    EXPECT_NE(Prefill(device(), batch).tryToRun(), SparseAttnSuccess);
    EXPECT_THAT(sparseAttnLastError(), HasSubstr(message));
    EXPECT_NE(Decode(device(), batch).tryToRun(), SparseAttnSuccess);
    EXPECT_THAT(sparseAttnLastError(), HasSubstr(message));
  };
  expectRefusal(&TestBatch::kScale, {},
                "'k_scale' is required: 'k_cache' is e4m3");
  expectRefusal(&TestBatch::q, plain.q,
                "'q_scale' has no effect unless 'q' is e4m3");
  expectRefusal(&TestBatch::v, plain.v,
                "'v_cache' must have element type e4m3");
  expectRefusal(&TestBatch::qScale, Tensor(kF32, {4}),
                "'q_scale' must have size 1");
  expectRefusal(&TestBatch::kScale, Tensor(kF32, {4}),
                "'k_scale' must have size 2");
  expectRefusal(&TestBatch::kScale, Tensor(kF32, {4, 2, 8}),
                "'k_scale' must have size 16");
  expectRefusal(&TestBatch::vScale, Tensor(kF32, {4, 2, 16}),
                "'v_scale' must have rank 1");
  expectRefusal(&TestBatch::vScale, Tensor(kF16, {1}),
                "must have element type f32");
}

} // namespace
