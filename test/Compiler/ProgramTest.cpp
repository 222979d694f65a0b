//===- ProgramTest.cpp - Compiled programs against the reference ----------===//

#include "SparseAttn/Compiler/Program.h"
#include "Runtime/Ops.h"

#include <fstream>
#include <gmock/gmock.h>
#include <regex>

using namespace sparse_attn;
using namespace sparse_attn::test;

namespace {

class ProgramTest : public DeviceTest {};
INSTANTIATE_ON_BOTH_DEVICES(ProgramTest);

Program compile(const std::string &source, bool optimize = true) {
  std::string diagnostics;
  if (std::optional<Program> program =
          Program::compile(source, {.optimize = optimize}, diagnostics))
    return *program;
  throw std::runtime_error(diagnostics);
}

/// Runs in the repository's root.
std::string readExample(const std::string &name) {
  std::ifstream stream("examples/" + name + ".mlir");
  return {std::istreambuf_iterator<char>(stream), {}};
}

std::string readStemPrefill(const std::string &suffix = "") {
  return readExample("stem_prefill" + suffix);
}

SparseAttnStatus run(const Program &program, DLDevice device,
                     const std::vector<Tensor> &inputs,
                     std::vector<Tensor> &outputs) {
  Runner runner(device);
  std::vector<DLTensor> arguments;
  arguments.reserve(inputs.size());
  for (const Tensor &input : inputs)
    arguments.push_back(*runner.in(input));
  ResultTensors results(program);
  Runner::Op op = [&](const SparseAttnContext *context) {
    return program.entry(context, arguments.data(), results.data());
  };
  if (SparseAttnStatus status = runner.prepare(op))
    return status;
  for (size_t i = 0; i < program.results.size(); ++i)
    results[i] =
        *runner.out(outputs.emplace_back(results[i].dtype, results.shape(i)));
  SparseAttnStatus status = op(&runner.context);
  runner.collect();
  return status;
}

std::vector<Tensor> operandsOf(const TestBatch &batch) {
  return {batch.q,       batch.k,         batch.v,           batch.tables,
          batch.seqLens, batch.cuSeqlens, batch.promptTokens};
}

/// A function of a batch and of `extra` arguments.
std::string wrap(const std::string &extra, const std::string &results,
                 const std::string &body) {
  return R"(
    !q = tensor<?x?x?xbf16>
    !t4 = tensor<?x?x?x?xbf16>
    !lens = tensor<?xi32>
    !mask = tensor<?x?x?x?xui8>
    func.func @f(%q: !q, %k: !t4, %v: !t4, %tables: tensor<?x?xi32>,
                 %lens: !lens, %cu: !lens, %prompts: !lens)" +
         extra + ") -> (" + results + ") {\n" + body + "}";
}

const std::string kBatch =
    " qkv(%q, %k, %v : !q, !t4, !t4) "
    "batch(%tables, %lens, %cu : tensor<?x?xi32>, !lens, !lens) ";

std::string print(const Rule &rule) {
  std::string count = std::to_string(rule.count);
  std::string ties = rule.lowestIndex ? " ties = lowest_index" : "";
  const SparseAttnStemSchedule &s = rule.schedule;
  switch (rule.kind) {
  case Rule::Kind::First:
    return "keep_first " + count;
  case Rule::Kind::Window:
    return "keep_window " + count;
  case Rule::Kind::Diagonal:
    return "keep_diagonal";
  case Rule::Kind::AllUpTo:
    return "keep_all_up_to " + count;
  case Rule::Kind::TopK:
    return "keep_top_k " + count + ties;
  case Rule::Kind::Stem:
    break;
  }
  return "keep_top_k #sparse_attn.stem_schedule<alpha = " +
         std::to_string(s.alpha) + ", k_block_num_rate_medium = " +
         std::to_string(s.k_block_num_rate_medium) +
         ", k_block_num_bias_medium = " +
         std::to_string(s.k_block_num_bias_medium) +
         ", k_block_num_rate_large = " +
         std::to_string(s.k_block_num_rate_large) +
         ", k_block_num_bias_large = " +
         std::to_string(s.k_block_num_bias_large) + ">" + ties;
}

/// Defines `%policy` as a random tree of unions over `rules`.
std::string printPolicy(const std::vector<Rule> &rules, Random &random) {
  std::string text;
  std::vector<std::string> open;
  auto define = [&](const std::string &op) {
    open.push_back("%p" + std::to_string(text.size()));
    text += open.back() + " = sparse_attn." + op + "\n";
  };
  for (const Rule &rule : rules)
    define(print(rule));
  while (open.size() > 1) {
    std::shuffle(open.begin(), open.end(), random);
    std::string op = "union " + open.end()[-1] + ", " + open.end()[-2];
    open.resize(open.size() - 2);
    define(op);
  }
  return text + "%policy = sparse_attn.union " + open[0] + "\n";
}

TEST_P(ProgramTest, FoldingChangesNoBlock) {
  for (int seed = 0; seed < 60; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    BatchShape shape = {.type = kBF16, .heads = 1, .headSize = 64};
    for (int b = 0; b < 2; ++b)
      shape.requests.push_back({uniform(random, 1, 300),
                                uniform(random, 1, seed % 2 ? 380 : 9000),
                                uniform(random, 0, 30000)});
    TestBatch batch(shape, random);
    Tensor scores = randomScores(batch.blockShape(1), random);
    std::vector<Rule> rules = randomRules(random, 6);
    std::string source =
        wrap(", %scores: !t4", "!mask, !q",
             printPolicy(rules, random) +
                 "%mask = sparse_attn.select %policy scores(%scores : !t4) "
                 "seq_lens(%lens : !lens) cu_seqlens_q(%cu : !lens) "
                 "num_prompt_tokens(%prompts : !lens) -> !mask\n"
                 "%out = sparse_attn.paged_prefill" +
                 kBatch + "mask(%mask : !mask) {max_seqlen_k = " +
                 std::to_string(scores.shape[3] * 128) +
                 "} -> !q\nreturn %mask, %out : !mask, !q");
    SCOPED_TRACE(source);

    Tensor mask = referenceSelect(rules, scores, shape.requests);
    Tensor out = Prefill(device(), batch, mask).run().out;
    std::vector<Tensor> inputs = operandsOf(batch);
    inputs.push_back(scores);
    for (bool optimize : {false, true}) {
      std::vector<Tensor> outputs;
      EXPECT_OK(run(compile(source, optimize), device(), inputs, outputs));
      ASSERT_EQ(outputs.at(0).values(), mask.values());
      ASSERT_EQ(outputs.at(1).values(), out.values());
    }
  }
}

TEST_P(ProgramTest, StemPrefillMatchesReference) {
  Random random(0);
  TestBatch batch({{{200, 9000, 9000}, {0, 0}, {70, 70}}, kBF16, 2, 1, 64},
                  random);
  Tensor mask = referenceSelect(
      {{Rule::Kind::Stem},
       {Rule::Kind::First, 4},
       {Rule::Kind::Window, 4},
       {Rule::Kind::Diagonal}},
      stemScores(device(), batch, batch.blockShape(2)), batch.shape.requests);
  EXPECT_THAT(mask.slice(0, 0, 1).slice(3, 0, 60).values(),
              testing::Contains(0));
  std::vector<Tensor> outputs;
  EXPECT_OK(
      run(compile(readStemPrefill()), device(), operandsOf(batch), outputs));
  EXPECT_LE(relativeError(outputs.at(0).values(),
                          referenceAttention(batch, {0.125}, mask).out),
            tolerance(kBF16));
}

/// Attention reads the last block only, so it never meets the bad page itself.
TEST_P(ProgramTest, BadPageInScoringPoisonsAttention) {
  Random random(0);
  TestBatch batch({{{1, 1000}, {1, 1000}}, kBF16}, random);
  batch.tables.set({0, 20}, -1);
  Program program =
      compile(wrap("", "!q",
                   "%scores = sparse_attn.stem_scores" + kBatch + R"(-> !t4
            %ones = tensor.extract_slice %cu[1] [2] [1] : !lens to tensor<2xi32>
            %mask = sparse_attn.stem_tpd %scores : !t4
                lengths(%ones, %lens, %prompts : tensor<2xi32>, !lens, !lens)
                {initial_blocks = 0} -> !mask
            %out = sparse_attn.paged_prefill)" +
                       kBatch + "mask(%mask : !mask) -> !q\nreturn %out : !q"));
  std::vector<Tensor> outputs;
  SparseAttnStatus status = run(program, device(), operandsOf(batch), outputs);
  if (!onGpu()) {
    EXPECT_EQ(status, SparseAttnBadData);
    return;
  }
  EXPECT_OK(status);
  EXPECT_TRUE(isAllNaN(outputs.at(0).slice(0, 0, 1)));
  EXPECT_TRUE(std::isfinite(outputs.at(0).get({1})));
}

TEST_P(ProgramTest, QueriesSlicedFromAFusedTensor) {
  Program program = compile(wrap("", "tensor<?x2x128xbf16>", R"(
      %c0 = arith.constant 0 : index
      %tokens = tensor.dim %q, %c0 : !q
      %part = tensor.extract_slice %q[0, 3, 0] [%tokens, 2, 128] [1, 1, 1]
          : !q to tensor<?x2x128xbf16>
      %out = sparse_attn.paged_prefill
          qkv(%part, %k, %v : tensor<?x2x128xbf16>, !t4, !t4)
          batch(%tables, %lens, %cu : tensor<?x?xi32>, !lens, !lens)
          -> tensor<?x2x128xbf16>
      return %out : tensor<?x2x128xbf16>)"));
  Random random(0);
  TestBatch batch({{{20, 200}}, kBF16}, random);
  std::vector<Tensor> inputs = operandsOf(batch), outputs;
  inputs[0] = Tensor(kBF16, {20, 6, 128});
  inputs[0].slice(1, 3, 2).assign(batch.q);
  EXPECT_OK(run(program, device(), inputs, outputs));
  EXPECT_EQ(outputs.at(0).values(),
            Prefill(device(), batch).run().out.values());

  inputs[0] = Tensor(kBF16, {20, 4, 128});
  EXPECT_EQ(run(program, device(), inputs, outputs), SparseAttnInvalidArgument);
  EXPECT_THAT(sparseAttnLastError(), testing::HasSubstr("out-of-bounds"));
}

size_t workspaceBytes(const Program &program, std::vector<Shape> shapes) {
  shapes.resize(program.arguments.size());
  DLDevice device = {kDLCUDA, 0};
  std::vector<DLTensor> arguments;
  arguments.reserve(shapes.size());
  for (Shape &shape : shapes)
    arguments.push_back({nullptr, device, int(shape.size()),
                         program.arguments[arguments.size()].type,
                         shape.data()});
  size_t bytes = 0;
  SparseAttnContext query = sparseAttnContextDefaults(device);
  query.workspace_needed = &bytes;
  EXPECT_OK(
      program.entry(&query, arguments.data(), ResultTensors(program).data()));
  return bytes;
}

/// For 32 and 8 heads of 128, on pages of 16.
size_t workspaceBytes(const Program &program, int64_t tokens, int64_t requests,
                      int64_t longest = 131072) {
  std::vector<Shape> shapes = {{tokens, 32, 128},
                               {tokens / 16, 8, 16, 128},
                               {tokens / 16, 8, 16, 128},
                               {requests, longest / 16},
                               {requests},
                               {requests + 1},
                               {requests},
                               {tokens, 32},
                               {1},
                               {1}};
  return workspaceBytes(program, shapes);
}

TEST(WorkspaceTest, StaysSmallBesideQ) {
  constexpr int kLong = 131072, kTokens = kLong + 255 * 256;
  std::string source = readStemPrefill();
  size_t alone = workspaceBytes(compile(source), kLong, 1);
  EXPECT_LT(alone, size_t(kLong) * 32 * 128 * 2 / 4);

  Program bounded = compile(std::regex_replace(
      source, std::regex("-> !scores"),
      "{max_total_keys = " + std::to_string(kTokens) + "} -> !scores"));
  size_t batched = workspaceBytes(bounded, kTokens, 256);
  EXPECT_LE(batched, 2 * alone);
  RecordProperty("alone", std::to_string(alone));
  RecordProperty("batched", std::to_string(batched));
}

TEST(WorkspaceTest, IsSmallerThanQAtAMillionTokens) {
  for (auto [suffix, elementBytes] : {std::pair("", 2), {"_fp8", 1}}) {
    Program program = compile(readStemPrefill(suffix));
    for (int tokens : {1 << 17, 1 << 20}) {
      size_t bytes = workspaceBytes(program, tokens, 1, tokens);
      EXPECT_LT(bytes, size_t(tokens) * 32 * 128 * elementBytes);
      RecordProperty("tokens_" + std::to_string(tokens) + suffix,
                     std::to_string(bytes));
    }
  }
}

TEST(WorkspaceTest, DeepSeekPrefillHoldsOneSliceOfScores) {
  constexpr int64_t kTokens = 131072, kPages = kTokens / 64;
  std::vector<Shape> shapes = {{kTokens, 128, 576},
                               {kTokens, 576},
                               {kTokens, 64, 128},
                               {kPages, 64, 128},
                               {kPages, 64},
                               {kTokens, 64},
                               {1, kPages},
                               {1},
                               {2}};
  size_t bytes = workspaceBytes(compile(readExample("dsa_prefill")), shapes);
  EXPECT_LT(bytes, size_t(2) << 30);
  RecordProperty("bytes", std::to_string(bytes));
}

} // namespace
