//===- PrefillOps.cpp - Scoring, selection and attention in the C ABI -----===//
//
// Each `execute` states one op's arguments as a problem for a back end.
//
//===----------------------------------------------------------------------===//

#include "Call.h"

using namespace sparse_attn;
using Access = Call::Access;

/// A request that does not fit in `table` is bad data.
static void fitInto(Lengths &lengths, const RowTable &table,
                    const char *source) {
  if (table.packed)
    lengths.totalRows.tighten(table.rows, source);
  else
    lengths.queries.tighten(int64_t(table.rows) * lengths.blockSize, source);
  lengths.keys.tighten(
      std::min<int64_t>(table.blocks(), INT32_MAX) * lengths.blockSize, source);
}

static void bindBatch(Call &call, const SparseAttnBatch &args, Batch &batch,
                      Lengths &lengths) {
  batch = call.batch(args);
  lengths = call.lengths(args);
  lengths.limitKeyBlocks();
}

static int64_t rowCapacity(Call &call, const Batch &batch,
                           const Lengths &lengths) {
  int64_t rows =
      packedBlocks(batch.tokens(), lengths.requests, lengths.blockSize);
  call.limitCount("blocks of queries, over all heads",
                  double(rows) * batch.heads());
  return rows;
}

static void execute(Call &call, const SparseAttnStemScoresArgs &args) {
  ScoresProblem problem;
  const Batch &batch = problem.batch;
  Lengths &lengths = problem.lengths;
  bindBatch(call, args.batch, problem.batch, lengths);
  problem.scores = call.table("scores", args.scores, Access::Write);
  if (call.verdict.failed())
    return;
  fitInto(lengths, problem.scores, "what 'scores' has room for");
  problem.lambda = args.lambda_mag;

  int64_t rows = rowCapacity(call, batch, lengths);
  int64_t totalKeys =
      std::min(lengths.totalKeys.value, lengths.keys.value * lengths.requests);
  int64_t keyBlocks =
      std::min(int64_t(lengths.maxKeyBlocks()) * lengths.requests,
               packedBlocks(totalKeys, lengths.requests, lengths.blockSize));
  call.limitCount("blocks of keys, over all KV heads",
                  double(keyBlocks) * batch.kvHeads());
  if (call.verdict.failed())
    return;
  int kvHeads = batch.kvHeads();
  problem.plan = call.allocatePlan(lengths.requests, rows, keyBlocks);
  problem.pooledQueries =
      call.allocate<Half>(kvHeads, rows * batch.groupSize(), problem.depth());
  problem.pooledKeys = call.allocate<Half>(kvHeads, keyBlocks, problem.depth());
  problem.magnitudes = call.allocate<float>(kvHeads, keyBlocks, problem.runs());
  problem.biases = call.allocate<float>(kvHeads, keyBlocks);
  call.limitCount("tiles of scores", double(kvHeads) * problem.stripCapacity() *
                                         std::max(problem.columnTiles(), 1));
  call.run(problem, problem.lengths, lastPageOf(batch.pages()));
}

namespace {
/// `stem_tpd` has its own names for two operands of `select`.
struct SelectNames {
  const char *scores = "scores", *seqLens = "seq_lens";
};
} // namespace

static void execute(Call &call, const SparseAttnSelectArgs &args,
                    SelectNames names = {}) {
  SelectProblem problem;
  problem.scores = call.table(names.scores, args.scores, Access::Read);
  problem.mask = call.table("mask", args.mask, Access::Write);
  problem.policy = args.policy;
  problem.propagatePoison = args.propagate_poison;

  Lengths &lengths = problem.lengths;
  lengths.seqLens = call.indices(names.seqLens, args.seq_lens);
  lengths.cumulative = args.cu_seqlens_q;
  lengths.queryLens = lengths.cumulative
                          ? call.indices("cu_seqlens_q", args.cu_seqlens_q)
                          : call.indices("q_seq_lens", args.q_seq_lens);
  lengths.promptTokens =
      call.indices("num_prompt_tokens", args.num_prompt_tokens);
  lengths.requests = int(args.seq_lens->shape[0]);
  lengths.blockSize = args.block_size;
  lengths.queries.tighten(args.max_seqlen_q, "max_seqlen_q");
  lengths.keys.tighten(args.max_seqlen_k, "max_seqlen_k");
  lengths.limitKeyBlocks();
  if (args.scores)
    fitInto(lengths, problem.scores, "what the scores have room for");
  fitInto(lengths, problem.mask, "what 'mask' has room for");

  problem.plan = call.allocatePlan(
      lengths.requests, problem.mask.packed ? problem.mask.rows : 0, 0);
  call.run(problem, lengths);
}

static void execute(Call &call, const SparseAttnStemTpdArgs &args) {
  SparseAttnSelectArgs select = sparseAttnSelectDefaults();
  select.scores = args.block_logits;
  select.seq_lens = args.kv_seq_lens;
  select.q_seq_lens = args.q_seq_lens;
  select.num_prompt_tokens = args.num_prompt_tokens;
  select.mask = args.mask;
  select.block_size = args.block_size;
  select.policy = stemTpdPolicy(args);
  execute(call, select, {"block_logits", "kv_seq_lens"});
}

static void executeWithScores(Call &call, const PrefillProblem &problem,
                              const SparseAttnPagedPrefillArgs &args);

static void execute(Call &call, const SparseAttnPagedPrefillArgs &args) {
  PrefillProblem problem;
  const Batch &batch = problem.batch;
  bindBatch(call, args.batch, problem.batch, problem.lengths);
  problem.mask = call.table("mask", args.mask, Access::Read);
  problem.alibiSlopes =
      call.view<const float, 1>("alibi_slopes", args.alibi_slopes).data;
  problem.out = call.view<Half, 3>("out", args.out);
  problem.lse = call.view<float, 2>("lse", args.lse);
  if (call.verdict.failed())
    return;
  if (args.has_policy && needsScores(args.policy))
    return executeWithScores(call, problem, args);

  if (args.mask)
    fitInto(problem.lengths, problem.mask, "what 'mask' has room for");
  if (args.has_policy)
    problem.policy = args.policy;
  else
    problem.policy.first = kMaxKeyBlocks;
  problem.scale = args.has_scale ? args.scale : batch.defaultScale();
  problem.plan = call.allocatePlan(
      problem.lengths.requests, rowCapacity(call, batch, problem.lengths), 0);
  call.run(problem, problem.lengths, lastPageOf(batch.pages()));
}

static constexpr auto executeAny = [](Call &call, const auto &args) {
  execute(call, args);
};

/// Scores, selects and attends, with the scores and the mask in the workspace.
static void executeWithScores(Call &call, const PrefillProblem &problem,
                              const SparseAttnPagedPrefillArgs &args) {
  int64_t heads = problem.batch.heads();
  int64_t rows = rowCapacity(call, problem.batch, problem.lengths);
  int64_t columns = problem.lengths.maxKeyBlocks();
  int64_t words = kMaskHeaderWords + ceilDiv(columns, kWordBits);
  int64_t scoresShape[] = {heads, rows, columns};
  int64_t maskShape[] = {heads, rows, words};
  DLTensor mask = call.allocateTensor(kI32, maskShape);
  DLTensor scores = call.allocateTensor(kBF16, scoresShape);

  SparseAttnStemScoresArgs score = sparseAttnStemScoresDefaults();
  score.batch = args.batch;
  score.scores = &scores;
  score.lambda_mag = args.lambda_mag;

  SparseAttnSelectArgs select = sparseAttnSelectDefaults();
  select.scores = &scores;
  select.seq_lens = args.batch.seq_lens;
  select.cu_seqlens_q = args.batch.cu_seqlens_q;
  select.num_prompt_tokens = args.num_prompt_tokens;
  select.mask = &mask;
  select.propagate_poison = true;
  select.policy = args.policy;

  SparseAttnPagedPrefillArgs attend = args;
  attend.mask = &mask;
  attend.has_policy = false;
  attend.num_prompt_tokens = nullptr;

  call.runSteps([&](const SparseAttnContext &context) {
    checkAndExecute(call.verdict, context, score, executeAny);
    checkAndExecute(call.verdict, context, select, executeAny);
    checkAndExecute(call.verdict, context, attend, executeAny);
  });
}

SparseAttnStatus sparseAttnStemScores(const SparseAttnContext *context,
                                      const SparseAttnStemScoresArgs *args) {
  return enter("stem_scores", context, args, executeAny);
}

SparseAttnStatus sparseAttnSelect(const SparseAttnContext *context,
                                  const SparseAttnSelectArgs *args) {
  return enter("select", context, args, executeAny);
}

SparseAttnStatus sparseAttnStemTpd(const SparseAttnContext *context,
                                   const SparseAttnStemTpdArgs *args) {
  return enter("stem_tpd", context, args, executeAny);
}

SparseAttnStatus
sparseAttnPagedPrefill(const SparseAttnContext *context,
                       const SparseAttnPagedPrefillArgs *args) {
  return enter("paged_prefill", context, args, executeAny);
}
