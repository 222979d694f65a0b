//===- ListTest.cpp - Policies that give lists of blocks ------------------===//

#include "Runtime/Ops.h"

#include <gmock/gmock.h>

using namespace sparse_attn;
using namespace sparse_attn::test;
using testing::ElementsAre;
using testing::HasSubstr;

namespace {

class ListTest : public DeviceTest {};
INSTANTIATE_ON_BOTH_DEVICES(ListTest);

struct SelectDecode {
  SelectDecode(DLDevice device, const std::vector<Rule> &rules,
               const Tensor &scores,
               const std::vector<RequestLengths> &requests, int blockSize)
      : runner(device), counts(kI32, {scores.shape[0], scores.shape[1]}) {
    std::vector<int64_t> lengths, offsets = {0};
    for (const RequestLengths &request : requests) {
      lengths.push_back(request.keys);
      offsets.push_back(offsets.back() + request.queries);
    }
    args.policy = toPolicy(rules);
    args.block_size = blockSize;
    blocks = Tensor(kI32, {scores.shape[0], scores.shape[1],
                           sparseAttnPolicyMostKept(&args.policy, blockSize,
                                                    scores.shape[2])});
    args.scores = runner.in(scores);
    args.seq_lens = runner.in(Tensor::vector(kI64, lengths));
    args.cu_seqlens_q = runner.in(Tensor::vector(kI64, offsets));
    args.blocks = runner.out(blocks);
    args.block_counts = runner.out(counts);
  }
  SparseAttnStatus tryToRun() {
    return runner.run(sparseAttnSelectDecode, args);
  }

  Runner runner;
  SparseAttnSelectDecodeArgs args = sparseAttnSelectDecodeDefaults();
  Tensor blocks, counts;
};

std::vector<double> padded(std::vector<double> list, int64_t width) {
  list.resize(std::max<size_t>(list.size(), width), -1);
  return list;
}

TEST_P(ListTest, SelectDecodeMatchesTheReference) {
  for (int seed = 0; seed < 120; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    int columns =
        seed < 3 ? 65536 : oneOf(random, {0, 7, 100, 1024, 1500, 8192, 17001});
    int blockSize = oneOf(random, {1, 3, 16});
    std::vector<Rule> rules = randomDecodeRules(random, 4, /*withTopK=*/true);
    if (seed % 2 == 0)
      rules.push_back(
          {Rule::Kind::TopK, uniform(random, 1, columns + 9), seed % 4 == 0});
    std::vector<RequestLengths> requests = {
        {uniform(random, 1, 8), columns * blockSize},
        {uniform(random, 0, 8), uniform(random, 0, columns * blockSize)}};
    // Some rows start unaligned.
    Tensor scores = randomScores({2, 2, columns + seed % 3}, random, kF32)
                        .slice(2, seed % 3, columns);
    SelectDecode call(device(), rules, scores, requests, blockSize);
    EXPECT_OK(call.tryToRun());
    for (int b = 0; b < 2; ++b) {
      for (int h = 0; h < 2; ++h) {
        std::vector<int> kept = referenceDecodeRow(
            rules, scores.slice(0, b, 1).slice(1, h, 1).values(), requests[b],
            blockSize);
        EXPECT_EQ(call.counts.get({b, h}), kept.size());
        ASSERT_EQ(call.blocks.slice(0, b, 1).slice(1, h, 1).values(),
                  padded({kept.begin(), kept.end()}, call.blocks.shape[2]));
      }
    }
  }
}

TEST_P(ListTest, TiesNeverOverflowTheList) {
  Tensor scores(kF32, {1, 1, 3000});
  SelectDecode call(device(), {{Rule::Kind::TopK, 2}}, scores, {{1, 3000}}, 1);
  EXPECT_OK(call.tryToRun());
  EXPECT_EQ(call.counts.get({}), 3000);
  EXPECT_EQ(call.blocks.get({0, 0, 2999}), 2999);

  call.args.blocks = call.runner.out(Tensor(kI32, {1, 1, 2}));
  EXPECT_EQ(call.tryToRun(), SparseAttnInvalidArgument);
  EXPECT_THAT(sparseAttnLastError(), HasSubstr("room for the 3000 blocks"));
}

TEST_P(ListTest, LengthPastTheScoresIsBadData) {
  SelectDecode call(device(), {{Rule::Kind::First, 2}}, Tensor(kF32, {2, 1, 4}),
                    {{1, 65}, {1, 64}}, 16);
  call.runner.context.validate = true;
  EXPECT_EQ(call.tryToRun(), SparseAttnBadData);
  EXPECT_THAT(
      sparseAttnLastError(),
      HasSubstr("from 0 to 64 (what the scores have room for), but is 65"));
  if (onGpu()) {
    EXPECT_THAT(call.counts.values(), ElementsAre(-1, 2));
    EXPECT_THAT(call.blocks.values(), ElementsAre(-1, -1, 0, 1));
  }
}

TEST_P(ListTest, SelectListMatchesTheReference) {
  for (int seed = 0; seed < 60; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    int width = oneOf(random, {0, 5, 40, 2000});
    std::vector<Rule> rules = randomDecodeRules(random, 4, /*withTopK=*/true);
    std::erase_if(rules,
                  [](Rule rule) { return rule.kind == Rule::Kind::Diagonal; });
    DLDataType type = oneOf(random, {kI32, kI64});
    Tensor available(type, {5, width}), counts(type, {5}), ends(kI32, {5});
    Tensor scores = randomScores({5, width}, random, kF32);
    available.fill([&] {
      return uniform(random, 0, 1 << 30) * (type.bits == 64 ? 1e3 : 1);
    });
    counts.fill([&] { return uniform(random, 0, width); });
    ends.fill([&] { return uniform(random, -1, width + 2); });

    Runner runner(device());
    Tensor blocks(type, available.shape), kept(type, counts.shape);
    SparseAttnSelectListArgs args = sparseAttnSelectListDefaults();
    args.policy = toPolicy(rules);
    args.scores = runner.in(args.policy.num_top_k ? scores : Tensor());
    args.list = {runner.in(available), runner.in(counts),
                 runner.in(seed % 2 ? ends : Tensor()), runner.out(blocks),
                 runner.out(kept)};
    EXPECT_OK(runner.run(sparseAttnSelectList, args));
    for (int b = 0; b < 5; ++b) {
      int count = int(counts.get({b}));
      std::vector<double> ids;
      for (int place : referenceListRow(
               rules, scores.slice(0, b, 1).slice(1, 0, count).values(),
               seed % 2 ? std::min(int(ends.get({b})), count) : count))
        ids.push_back(available.get({b, place}));
      EXPECT_EQ(kept.get({b}), ids.size());
      EXPECT_EQ(blocks.slice(0, b, 1).values(), padded(ids, width));
    }
  }
}

TEST_P(ListTest, CountPastTheListIsBadData) {
  Runner runner(device());
  runner.context.validate = true;
  Tensor blocks(kI32, {2, 2}), counts(kI32, {2});
  SparseAttnVerticalSlashArgs args = sparseAttnVerticalSlashDefaults();
  args.list = {runner.in(Tensor::of(kI32, {2, 2}, {5, 6, 7, 8})),
               runner.in(Tensor::vector(kI32, {1, 3})), nullptr,
               runner.out(blocks), runner.out(counts)};
  EXPECT_EQ(runner.run(sparseAttnVerticalSlash, args), SparseAttnBadData);
  EXPECT_THAT(sparseAttnLastError(),
              HasSubstr("request 1: its count of blocks must be from 0 to 2"));
  if (onGpu()) {
    EXPECT_THAT(counts.values(), ElementsAre(1, -1));
    EXPECT_THAT(blocks.values(), ElementsAre(5, -1, -1, -1));
  }
}

} // namespace
