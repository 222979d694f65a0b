//===- SelectTest.cpp - select against a sort -----------------------------===//

#include "Runtime/Ops.h"

#include <gmock/gmock.h>

using namespace sparse_attn;
using namespace sparse_attn::test;

namespace {

class SelectTest : public DeviceTest {
protected:
  static void select(const std::vector<Rule> &rules, const Tensor &scores,
                     const std::vector<RequestLengths> &requests, int blockSize,
                     const Tensor &mask) {
    std::vector<int64_t> offsets = {0}, keys, prompts;
    for (const RequestLengths &request : requests) {
      offsets.push_back(offsets.back() + request.queries);
      keys.push_back(request.keys);
      prompts.push_back(request.prompt);
    }
    Runner runner(device());
    SparseAttnSelectArgs args = sparseAttnSelectDefaults();
    args.policy = toPolicy(rules);
    args.block_size = blockSize;
    args.scores = runner.in(scores);
    args.seq_lens = runner.in(Tensor::vector(kI64, keys));
    args.cu_seqlens_q = runner.in(Tensor::vector(kI64, offsets));
    args.num_prompt_tokens = runner.in(Tensor::vector(kI32, prompts));
    args.mask = runner.out(mask);
    EXPECT_OK(runner.run(sparseAttnSelect, args));
  }

  static Tensor select(const std::vector<Rule> &rules, const Tensor &scores,
                       const std::vector<RequestLengths> &requests,
                       int blockSize) {
    Tensor mask(kU8, scores.shape);
    select(rules, scores, requests, blockSize, mask);
    return mask;
  }
};
INSTANTIATE_ON_BOTH_DEVICES(SelectTest);

TEST_P(SelectTest, MatchesReferenceOnRandomPolicies) {
  const int widths[] = {1, 31, 64, 200, 1024, 1025, 3000, 32768, 65536};
  for (int seed = 0; seed < 180; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    int blockSize = seed % 2 ? 128 : uniform(random, 1, 70);
    int columns = widths[seed % std::size(widths)], rows = 3;
    std::vector<RequestLengths> requests;
    for (int b = 0; b < 2; ++b) {
      int keys = uniform(random, b ? 0 : (columns - 1) * blockSize,
                         columns * blockSize);
      requests.push_back({uniform(random, 0, rows * blockSize), keys,
                          uniform(random, keys / 2, 2 * keys)});
    }
    std::vector<Rule> rules = randomRules(random, 4);
    Tensor scores =
        randomScores({2, columns > 3000 ? 1 : 2, rows, columns}, random);
    ASSERT_EQ(select(rules, scores, requests, blockSize).values(),
              referenceSelect(rules, scores, requests, blockSize).values());
  }
}

TEST_P(SelectTest, PackedBitsHoldTheSameBlocks) {
  for (int columns : {70, 1500}) {
    Random random(columns);
    std::vector<RequestLengths> requests = {
        {130, 128 * columns}, {0, 50}, {1, 4000}, {256, 7000}};
    const std::pair<int, int> owners[] = {
        {0, 0}, {0, 1}, {2, 0}, {3, 0}, {3, 1}};
    std::vector<Rule> rules = {{Rule::Kind::Stem}, {Rule::Kind::Window, 2}};
    Tensor padded = randomScores({4, 2, 2, columns}, random);
    Tensor expected = referenceSelect(rules, padded, requests);

    // One row more than the requests use.
    Tensor packed(kBF16, {2, 6, columns});
    Tensor bits(kI32, {2, 6, 1 + (columns + 31) / 32});
    for (int row = 0; auto [b, r] : owners)
      packed.slice(1, row++, 1).assign(padded.slice(0, b, 1).slice(2, r, 1));
    select(rules, packed, requests, 128, bits);

    EXPECT_THAT(bits.slice(1, 5, 1).values(), testing::Each(0));
    EXPECT_THAT(bits.slice(2, 0, 1).values(), testing::Each(0));
    for (int row = 0; row < 5; ++row)
      for (int h = 0; h < 2; ++h)
        for (int j = 0; j < columns; ++j)
          ASSERT_EQ(
              int(bits.get({h, row, 1 + j / 32})) >> j % 32 & 1,
              expected.get({owners[row].first, h, owners[row].second, j}));
  }
}

TEST_P(SelectTest, ChunkingAtBlockBoundariesChangesNoVisibleBlock) {
  for (int seed = 0; seed < 30; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    int tokens = uniform(random, 200, 128 * 200), blocks = (tokens + 127) / 128;
    std::vector<Rule> rules = randomRules(random, 3);
    rules.push_back({Rule::Kind::Stem, 0, false, {0.6f, 0.2f, 3, 0.1f, 3}});
    Tensor scores = randomScores({1, 1, blocks, blocks}, random);
    for (int r = 0; r < blocks; ++r)
      scores.slice(2, r, 1).slice(3, r + 1, blocks - r - 1).fill(-HUGE_VAL);
    Tensor whole = select(rules, scores, {{tokens, tokens}}, 128);

    for (int first = 0, rows = 0; first < blocks; first += rows) {
      rows = uniform(random, 1, blocks - first);
      int keys = std::min((first + rows) * 128, tokens);
      Tensor chunk = select(rules, scores.slice(2, first, rows),
                            {{keys - first * 128, keys, tokens}}, 128);
      for (int r = 0; r < rows; ++r)
        ASSERT_EQ(
            chunk.slice(2, r, 1).slice(3, 0, first + r + 1).values(),
            whole.slice(2, first + r, 1).slice(3, 0, first + r + 1).values());
    }
  }
}

TEST_P(SelectTest, TiesOverflowNothing) {
  Tensor scores(kBF16, {1, 1, 1, 5000});
  scores.fill(1.5);
  EXPECT_THAT(
      select({{Rule::Kind::TopK, 3}}, scores, {{1, 5000 * 128}}, 128).values(),
      testing::Each(1));
}

TEST_P(SelectTest, MaskWiderThanAnyRequestIsFullyWritten) {
  Tensor scores(kBF16, {1, 1, 1, 70001});
  std::vector<double> expected(70001);
  expected[0] = expected[1] = 1;
  EXPECT_EQ(select({{Rule::Kind::TopK, 3}}, scores, {{1, 200}}, 128).values(),
            expected);
}

} // namespace
