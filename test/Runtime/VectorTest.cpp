//===- VectorTest.cpp - The conformance vectors ---------------------------===//

#include "Harness/Runner.h"
#include "SparseAttn/Support/Safetensors.h"

#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>

using namespace sparse_attn;
using namespace sparse_attn::test;

namespace {

class VectorTest : public DeviceTest {};
INSTANTIATE_ON_BOTH_DEVICES(VectorTest);

/// One file: an op's operands, attributes and expected result.
class Vector {
public:
  Vector(const std::filesystem::path &path, DLDevice device) : runner(device) {
    std::ifstream stream(path, std::ios::binary);
    std::string file(std::istreambuf_iterator<char>(stream), {});
    Verdict verdict;
    safetensors::Contents contents = safetensors::parse(verdict, file);
    for (const auto &[name, stored] : contents.tensors) {
      tensors[name] = Tensor(
          safetensors::toDataType(stored.dtype).value_or(kU8), stored.shape);
      tensors[name].memory.upload(verdict, stored.bytes.data());
    }
    EXPECT_FALSE(verdict.failed()) << verdict.getMessage();
    metadata = contents.metadata;
    attributes = nlohmann::json::parse(metadata.at("attributes"));
  }

  void check() {
    const Tensor &expected = tensors.at("expected_0");
    const std::string &op = metadata.at("op");
    auto compare = [&](const Tensor &found) {
      EXPECT_LE(relativeError(found.values(), expected.values()),
                std::stod(metadata.at("tolerance")));
    };
    if (tensors.contains("expected_1")) {
      const Tensor &second = tensors.at("expected_1");
      Tensor lists(expected.type, expected.shape),
          counts(second.type, second.shape);
      op == "vertical_slash" ? verticalSlash(lists, counts)
                             : gather(lists, counts);
      compare(lists);
      EXPECT_EQ(counts.values(), second.values());
      return;
    }
    if (op.starts_with("top_k"))
      for (int variant = 0; variant <= SparseAttnTopKAdaptive; ++variant)
        compare(topK(expected.shape, SparseAttnTopKVariant(variant)));
    else
      compare(op == "stem_tpd"      ? stemTpd()
              : op == "stem_scores" ? stemScores(expected.shape)
                                    : pagedPrefill());
  }

private:
  const DLTensor *operand(const char *name) { return runner.in(tensors[name]); }

  template <typename T>
  void read(const char *name, T &value) {
    value = attributes.value(name, value);
  }

  void bind(SparseAttnBatch &batch) {
    batch.q = operand("q");
    batch.k_cache = operand("k_cache");
    batch.v_cache = operand("v_cache");
    batch.block_tables = operand("block_tables");
    batch.seq_lens = operand("seq_lens");
    batch.cu_seqlens_q = operand("cu_seqlens_q");
    read("max_seqlen_q", batch.max_seqlen_q);
    read("max_seqlen_k", batch.max_seqlen_k);
  }

  Tensor stemTpd() {
    Tensor mask(kU8, tensors["block_logits"].shape);
    SparseAttnStemTpdArgs args = sparseAttnStemTpdDefaults();
    args.block_logits = operand("block_logits");
    args.q_seq_lens = operand("q_seq_lens");
    args.kv_seq_lens = operand("kv_seq_lens");
    args.num_prompt_tokens = operand("num_prompt_tokens");
    args.mask = runner.out(mask);
    read("alpha", args.schedule.alpha);
    read("initial_blocks", args.initial_blocks);
    read("window_size", args.window_size);
    EXPECT_OK(runner.run(sparseAttnStemTpd, args));
    return mask;
  }

  Tensor stemScores(const Shape &shape) {
    Tensor scores(kBF16, shape);
    SparseAttnStemScoresArgs args = sparseAttnStemScoresDefaults();
    bind(args.batch);
    args.scores = runner.out(scores);
    EXPECT_OK(runner.run(sparseAttnStemScores, args));
    return scores;
  }

  Tensor pagedPrefill() {
    Tensor out(tensors["q"].type, tensors["q"].shape);
    SparseAttnPagedPrefillArgs args = sparseAttnPagedPrefillDefaults();
    bind(args.batch);
    args.mask = operand("mask");
    args.alibi_slopes = operand("alibi_slopes");
    args.out = runner.out(out);
    args.has_scale = attributes.contains("scale");
    read("scale", args.scale);
    EXPECT_OK(runner.run(sparseAttnPagedPrefill, args));
    return out;
  }

  Tensor topK(const Shape &shape, SparseAttnTopKVariant variant) {
    Tensor indices(kI32, shape);
    SparseAttnTopKDecodeArgs decode = sparseAttnTopKDecodeDefaults();
    decode.rows.logits = operand("logits");
    decode.rows.indices = runner.out(indices);
    decode.rows.variant = variant;
    decode.seq_lens = operand("seq_lens");
    read("k", decode.rows.k);
    read("next_n", decode.next_n);
    SparseAttnTopKPrefillArgs prefill = sparseAttnTopKPrefillDefaults();
    prefill.rows = decode.rows;
    prefill.row_starts = operand("row_starts");
    prefill.row_ends = operand("row_ends");
    EXPECT_OK(decode.seq_lens
                  ? runner.run(sparseAttnTopKPerRowDecode, decode)
                  : runner.run(sparseAttnTopKPerRowPrefill, prefill));
    return indices;
  }

  void verticalSlash(const Tensor &blocks, const Tensor &counts) {
    SparseAttnVerticalSlashArgs args = sparseAttnVerticalSlashDefaults();
    args.list = {operand("available_blocks"), operand("counts"),
                 operand("query_chunk_idx"), runner.out(blocks),
                 runner.out(counts)};
    EXPECT_OK(runner.run(sparseAttnVerticalSlash, args));
  }

  void gather(const Tensor &tables, const Tensor &lengths) {
    SparseAttnGatherArgs args = sparseAttnGatherDefaults();
    args.kv_page_offsets = operand("kv_page_offsets");
    args.seq_lens = operand("seq_lens");
    args.indices = operand("indices");
    args.offsets = operand("offsets");
    args.tables = runner.out(tables);
    args.lengths = runner.out(lengths);
    read("tokens_per_page", args.tokens_per_page);
    EXPECT_OK(runner.run(sparseAttnGatherKvPageOffsets, args));
  }

  Runner runner;
  std::map<std::string, Tensor> tensors;
  std::map<std::string, std::string> metadata;
  nlohmann::json attributes;
};

/// Runs in the repository's root.
TEST_P(VectorTest, AllPass) {
  int count = 0;
  for (const auto &entry :
       std::filesystem::directory_iterator("test/vectors")) {
    SCOPED_TRACE(entry.path());
    Vector(entry.path(), device()).check();
    ++count;
  }
  EXPECT_GE(count, 16);
}

} // namespace
