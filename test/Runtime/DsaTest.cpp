//===- DsaTest.cpp - DeepSeek sparse attention through the C ABI ----------===//
//
// With poisoned results and workspace. test/Python/test_dsa.py has the rest.
//
//===----------------------------------------------------------------------===//

#include "Harness/Runner.h"

#include <cmath>

using namespace sparse_attn;
using namespace sparse_attn::test;

namespace {

class DsaTest : public DeviceTest {};
INSTANTIATE_ON_BOTH_DEVICES(DsaTest);

/// Every latent channel of slot j is j + 1, and slot 0 is NaN.
Tensor makeProbePool(int slots, bool isPacked) {
  Tensor pool(isPacked ? kU8 : kBF16, {slots, isPacked ? 656 : 576});
  for (int slot = 0; slot < slots; ++slot) {
    float value = slot ? float(slot + 1) : NAN;
    constexpr int kOne = 0x38;
    pool.slice(0, slot, 1).slice(1, 0, 512).fill(isPacked ? kOne : value);
    for (int byte = 0; isPacked && byte < 16; ++byte)
      pool.set({slot, 512 + byte},
               std::bit_cast<uint32_t>(value) >> byte % 4 * 8 & 0xff);
  }
  return pool;
}

TEST_P(DsaTest, MlaAveragesTheListedSlots) {
  for (auto [tokens, heads] : {std::pair(2, 8), {2, 80}, {300, 3}, {140, 17}}) {
    for (bool isPacked : {false, true}) {
      // Token t lists slots 1 to t % 200 with gaps, so the first lists none.
      Tensor indices(kI32, {tokens, 400}), out(kBF16, {tokens, heads, 512}),
          lse(kF32, {tokens, heads});
      indices.fill(-1);
      for (int token = 0; token < tokens; ++token)
        for (int64_t slot = 1; slot <= token % 200; ++slot)
          indices.set({token, 2 * slot}, double(slot));
      Runner runner(device());
      SparseAttnSparseMlaArgs args = sparseAttnSparseMlaDefaults();
      args.q = runner.in(Tensor(kBF16, {tokens, heads, 576}));
      args.pool = runner.in(makeProbePool(200, isPacked));
      args.indices = runner.in(indices);
      args.out = runner.out(out);
      args.lse = runner.out(lse);
      args.scale = 1;
      EXPECT_OK(runner.run(sparseAttnSparseMla, args));
      for (int token = 0; token < tokens; ++token) {
        int count = token % 200;
        std::vector<double> mean(size_t(heads) * 512,
                                 count ? (count + 3) / 2.0 : 0);
        ASSERT_LE(relativeError(out.slice(0, token, 1).values(), mean), 4e-3)
            << token;
        ASSERT_NEAR(std::exp(lse.get({token, heads - 1})), count, 1e-4 * count)
            << token;
      }
    }
  }
}

TEST_P(DsaTest, IndexerPicksTheLastKeysOfRisingScores) {
  constexpr int kKeys = 1000, kQueries = 20, kBest = 985;
  for (int heads : {32, 64}) {
    Tensor q(kE4M3, {kQueries + 1, heads, 128}),
        keys(kE4M3, {kKeys / 8, 8, 128});
    Tensor scales(kF32, {kKeys / 8, 8}), weights(kF32, {kQueries + 1, heads}),
        tables(kI32, {1, kKeys / 8});
    for (const Tensor &ones : {q, keys, weights})
      ones.fill(1);
    scales.fill([next = 0.0]() mutable { return ++next; });
    tables.fill([next = 0.0]() mutable { return next++; });
    Tensor indices(kI32, {kQueries + 1, kBest});

    Runner runner(device());
    SparseAttnIndexerTopKArgs args = sparseAttnIndexerTopKDefaults();
    args.indexer = {runner.in(q),
                    runner.in(keys),
                    runner.in(scales),
                    runner.in(weights),
                    runner.in(tables),
                    runner.in(Tensor::vector(kI32, {kKeys})),
                    runner.in(Tensor::vector(kI32, {0, kQueries})),
                    SPARSE_ATTN_NO_BOUND};
    args.rows.indices = runner.out(indices);
    args.rows.k = kBest;
    args.max_score_bytes = 60000;
    EXPECT_OK(runner.run(sparseAttnIndexerTopK, args));
    for (int token = 0; token <= kQueries; ++token) {
      int seen = token < kQueries ? kKeys - kQueries + token + 1 : 0;
      for (int i = 0; i < kBest; ++i)
        ASSERT_EQ(indices.get({token, i}),
                  i < seen ? std::max(seen - kBest, 0) + i : -1)
            << token;
    }
  }
}

} // namespace
