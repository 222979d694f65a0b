//===- BadInputTest.cpp - Refusals, validation and poison -----------------===//

#include "Runtime/Ops.h"

#include <gmock/gmock.h>

using namespace sparse_attn;
using namespace sparse_attn::test;
using testing::HasSubstr;

namespace {

class BadInputTest : public PrefillVariantTest {
protected:
  /// Three requests, of which a test spoils the second.
  static TestBatch makeBatch() {
    Random random(0);
    return {{.requests = {{130, 130}, {100, 600}, {5, 40}}, .indexType = kI64},
            random};
  }

  enum class Spoils : uint8_t { Request, Rest, Call };

  /// Checks the message with validation, and on the GPU the poison without.
  static void
  expectBadData(const std::function<void(TestBatch &, Prefill &)> &spoil,
                const char *message, Spoils extent = Spoils::Request) {
    for (bool scored : {false, true}) {
      TestBatch batch = makeBatch();
      Prefill call(device(), batch);
      if (scored)
        call.setPolicy(
            toPolicy({{Rule::Kind::TopK, 1}, {Rule::Kind::Diagonal}}), batch);
      Tensor clean = Tensor(kF16, batch.q.shape).assign(call.run().out);
      spoil(batch, call);
      for (const Tensor &index : {batch.tables, batch.seqLens, batch.cuSeqlens})
        call.runner.refresh(index);

      call.runner.context.validate = true;
      EXPECT_EQ(call.tryToRun(), SparseAttnBadData);
      EXPECT_THAT(sparseAttnLastError(), HasSubstr(message));
      if (!onGpu())
        continue;
      call.runner.context.validate = false;
      int begin = extent == Spoils::Call ? 0 : 130;
      int end = extent == Spoils::Request ? 230 : 235;
      EXPECT_TRUE(isAllNaN(call.run().out.slice(0, begin, end - begin)));
      EXPECT_TRUE(isAllNaN(call.lse.slice(0, begin, end - begin)));
      for (auto [start, size] : {std::pair(0, begin), {end, 235 - end}})
        EXPECT_EQ(call.out.slice(0, start, size).values(),
                  clean.slice(0, start, size).values());
    }
  }

  static void expectRefusal(const std::function<void(Prefill &)> &spoil,
                            SparseAttnStatus status, const char *message) {
    Prefill call(device(), makeBatch());
    spoil(call);
    EXPECT_EQ(call.tryToRun(), status);
    EXPECT_THAT(sparseAttnLastError(), HasSubstr(message));
  }
};
INSTANTIATE_ON_PREFILL_VARIANTS(BadInputTest);

TEST_P(BadInputTest, PageOutsideTheCache) {
  // In a whole block, in the ragged one, and valid in its low 32 bits.
  expectBadData([](TestBatch &b, Prefill &) { b.tables.set({1, 9}, 51); },
                "request 1: entry 9 of 'block_tables' must be from 0 to 50 "
                "(the last page of the cache), but is 51");
  expectBadData([](TestBatch &b, Prefill &) { b.tables.set({1, 37}, -1); },
                "entry 37");
  expectBadData([](TestBatch &b, Prefill &) { b.tables.set({1, 0}, 0x1p32); },
                "but is 4294967296");
}

TEST_P(BadInputTest, LengthPastTheTable) {
  expectBadData([](TestBatch &b, Prefill &) { b.seqLens.set({1}, 625); },
                "request 1: the number of keys must be from 0 to 624 (what "
                "'block_tables' has room for), but is 625");
  expectBadData([](TestBatch &b, Prefill &) { b.seqLens.set({1}, -3); },
                "but is -3");
}

TEST_P(BadInputTest, OffsetsThatFallOrPassTheEnd) {
  expectBadData([](TestBatch &b, Prefill &) { b.cuSeqlens.set({2}, 129); },
                "must be from 130 to 235 (the rows of 'q'), but is 129",
                Spoils::Call);
  expectBadData([](TestBatch &b, Prefill &) { b.cuSeqlens.set({3}, 236); },
                "but is 236", Spoils::Call);
}

TEST_P(BadInputTest, DeclaredBoundIsPassed) {
  expectBadData(
      [](TestBatch &, Prefill &call) { call.args.batch.max_seqlen_k = 599; },
      "599 (max_seqlen_k), but is 600");
  expectBadData(
      [](TestBatch &, Prefill &call) { call.args.batch.max_total_keys = 700; },
      "700 (max_total_keys), but is 7", Spoils::Rest);
}

TEST_P(BadInputTest, PositionOutOfRange) {
  for (auto [query, key, message] :
       {std::tuple(-1, 0,
                   "request 1: 'q_positions' must be from 0 to 1073741823"),
        {0, 1 << 30, "request 1: 'k_positions' must be from 0 to"}}) {
    Prefill call(device(), makeBatch());
    call.args.q_positions =
        call.runner.in(Tensor::vector(kI64, {0, query, 35}));
    call.args.k_positions = call.runner.in(Tensor::vector(kI64, {0, key, 0}));
    if (onGpu()) {
      EXPECT_TRUE(isAllNaN(call.run().out.slice(0, 130, 100)));
      EXPECT_FALSE(std::isnan(call.out.get({230})));
    }
    call.runner.context.validate = true;
    EXPECT_EQ(call.tryToRun(), SparseAttnBadData);
    EXPECT_THAT(sparseAttnLastError(), HasSubstr(message));
  }
}

TEST_P(BadInputTest, MaskTooSmallForARequest) {
  TestBatch batch = makeBatch();
  Tensor mask(kU8, {3, 1, 2, 4});
  mask.fill(1);
  Prefill call(device(), batch, mask);
  if (onGpu()) {
    EXPECT_TRUE(isAllNaN(call.run().out.slice(0, 130, 100)));
  }
  call.runner.context.validate = true;
  EXPECT_EQ(call.tryToRun(), SparseAttnBadData);
  EXPECT_THAT(sparseAttnLastError(),
              HasSubstr("512 (what 'mask' has room for), but is 600"));
}

TEST_P(BadInputTest, LogitsTooSmallForARequest) {
  Runner runner(device());
  Tensor mask(kU8, {2, 1, 1, 2});
  SparseAttnStemTpdArgs args = sparseAttnStemTpdDefaults();
  args.block_logits = runner.in(Tensor(kBF16, mask.shape));
  args.q_seq_lens = runner.in(Tensor::vector(kI32, {1, 1}));
  args.kv_seq_lens = args.num_prompt_tokens =
      runner.in(Tensor::vector(kI32, {256, 257}));
  args.mask = runner.out(mask);
  if (onGpu()) {
    EXPECT_OK(runner.run(sparseAttnStemTpd, args));
    EXPECT_EQ(mask.values(), std::vector<double>({1, 1, 0, 0}));
  }
  runner.context.validate = true;
  EXPECT_EQ(runner.run(sparseAttnStemTpd, args), SparseAttnBadData);
  EXPECT_THAT(sparseAttnLastError(),
              HasSubstr("request 1: the number of keys"));
}

TEST_P(BadInputTest, ArgumentsAreRefusedByName) {
  expectRefusal(
      [](Prefill &call) {
        call.args.out = call.runner.out(Tensor(kBF16, {235, 2, 128}));
      },
      SparseAttnInvalidType,
      "'out' must have element type f16, like 'q', but has bf16");
  expectRefusal(
      [](Prefill &call) {
        call.args.batch.cu_seqlens_q = call.runner.in(Tensor(kI64, {3}));
      },
      SparseAttnInvalidArgument,
      "'cu_seqlens_q' must have size 4 (one more than 'seq_lens') in "
      "dimension 0, but has shape [3]");
  expectRefusal(
      [](Prefill &call) {
        call.args.batch.q =
            call.runner.in(Tensor(kF16, {235, 128, 2}).transposed(1, 2));
      },
      SparseAttnInvalidArgument, "'q' must have ");
  expectRefusal([](Prefill &call) { call.args.batch.k_cache = nullptr; },
                SparseAttnInvalidArgument, "'k_cache' is required");
  expectRefusal([](Prefill &call) { call.args.size = 0; },
                SparseAttnInvalidArgument, "'args' must have a size of");
  expectRefusal([](Prefill &call) { call.args.batch.block_size = 32; },
                SparseAttnInvalidArgument,
                "'block_size' must be 64 or 128, but is 32");
  expectRefusal(
      [](Prefill &call) {
        call.args.has_policy = true;
        call.args.policy = toPolicy({{Rule::Kind::Stem}});
      },
      SparseAttnInvalidArgument, "'num_prompt_tokens' is required");
  if (onGpu())
    expectRefusal(
        [](Prefill &call) {
          call.args.batch.q =
              call.runner.in(Tensor(kF16, {235, 2, 132}).slice(2, 0, 128));
        },
        SparseAttnInvalidArgument,
        "'q' must have rows at multiples of 16 bytes");
}

} // namespace
