//===- IndexerOps.cpp - DeepSeek's indexer in the C ABI -------------------===//

#include "Ranking.h"

using namespace sparse_attn;

static Lengths bindLengths(Call &call, const DLTensor *q,
                           const DLTensor *seqLens, const DLTensor *offsets) {
  call.limitCount("tokens", double(q->shape[0]));
  return call.lengths(seqLens, offsets, {q->shape[0], "the rows of 'q'"});
}

static void executeRanges(Call &call, const SparseAttnCausalRangesArgs &args) {
  RangesProblem problem;
  call.locate("q", *args.q);
  problem.lengths = bindLengths(call, args.q, args.seq_lens, args.cu_seqlens_q);
  problem.starts = call.view<int32_t, 1>("row_starts", args.row_starts).data;
  problem.ends = call.view<int32_t, 1>("row_ends", args.row_ends).data;
  problem.requestIds =
      call.view<int32_t, 1>("request_ids", args.request_ids).data;
  problem.plan = call.allocatePlan(0, 0, 0);
  call.run(problem, problem.lengths);
}

namespace {
/// The two steps that both forms of the indexer take.
struct Indexer {
  /// Leaves the scores to the caller.
  Indexer(Call &call, const SparseAttnIndexer &args) : call(call) {
    whole.q = call.view<const char, 3>("q", args.q);
    whole.k = call.view<const char, 3>("k_cache", args.k_cache);
    whole.kScale = call.view<const float, 2>("k_scale", args.k_scale);
    whole.weights = call.view<const float, 2>("weights", args.weights);
    whole.blockTables = call.indices("block_tables", args.block_tables);
    Lengths &lengths = ranges.lengths =
        bindLengths(call, args.q, args.seq_lens, args.cu_seqlens_q);
    if (call.verdict.failed())
      return;
    whole.pageSize = Divisor::of(whole.k.size[1]);
    lengths.keys.tighten(args.block_tables->shape[1] * whole.pageSize.value,
                         "what 'block_tables' has room for");
    lengths.keys.tighten(args.max_seqlen_k, "max_seqlen_k");
    lengths.keys.tighten(kMaxDecodeKeys, "the most that one request can have");

    int tokens = ranges.tokens();
    whole.plan = ranges.plan = call.allocatePlan(0, 0, 0);
    whole.ends = ranges.ends = call.allocate<int32_t>(tokens).data;
    ranges.requestIds = call.allocate<int32_t>(tokens).data;
    whole.runs = ranges.runs = call.allocate<Run>(tokens).data;
    whole.marks = ranges.marks = call.allocate<uint32_t>(tokens).data;
    ranges.runTokens = kRunHeads / whole.heads();
    ranges.sliceTokens = std::max(tokens, 1);
    whole.window =
        std::clamp(tokens / std::max(lengths.requests, 1), 1, ranges.runTokens);
  }

  void findRuns() const { call.run(ranges, ranges.lengths); }

  /// Fills `scores` for the tokens from `first` on.
  void score(int first, View<float, 2> scores) const {
    IndexerProblem part = whole;
    part.scores = scores;
    part.q = whole.q.slice(first, part.tokens());
    part.weights = whole.weights.slice(first, part.tokens());
    part.runs += first;
    part.ends += first;
    part.marks += first;
    call.run(part, ranges.lengths, lastPageOf(whole.k.size[0]));
  }

  Call &call;
  RangesProblem ranges;
  IndexerProblem whole;
};
} // namespace

static void executeScores(Call &call, const SparseAttnIndexerScoresArgs &args) {
  Indexer indexer(call, args.indexer);
  View<float, 2> scores = call.view<float, 2>("scores", args.scores);
  indexer.ranges.lengths.keys.tighten(scores.size[1],
                                      "what 'scores' has room for");
  indexer.whole.completesRows = true;
  indexer.findRuns();
  indexer.score(0, scores);
}

static void executeTopK(Call &call, const SparseAttnIndexerTopKArgs &args) {
  Indexer indexer(call, args.indexer);
  TopKProblem ranking;
  bindRanking(call, args.rows, ranking, "slot_tables");
  if (call.verdict.failed())
    return;
  RangesProblem &ranges = indexer.ranges;
  // Rows that start at a line of the cache are written and read faster.
  constexpr int kLineScores = 32;
  int64_t width =
      ceilDiv(std::max<int64_t>(ranges.lengths.keys.value, 1), kLineScores) *
      kLineScores;
  int most =
      int(std::clamp<int64_t>(args.max_score_bytes / width / int(sizeof(float)),
                              1, ranges.sliceTokens));
  ranges.sliceTokens =
      ceilDiv(ranges.sliceTokens, ceilDiv(ranges.sliceTokens, most));
  ranges.skippedKeys = args.rows.k;
  View<float, 2> scores = call.allocate<float>(ranges.sliceTokens, width);
  if (!call.isReadyToRun())
    return;

  indexer.findRuns();
  ranking.hasPlainRanges = true;
  ranking.plan = ranges.plan;
  View<int32_t, 2> indices = ranking.indices;
  for (int first = 0; first < ranges.tokens(); first += ranges.sliceTokens) {
    int count = std::min(ranges.sliceTokens, ranges.tokens() - first);
    indexer.score(first, scores.slice(0, count));
    ranking.logits = scores.slice(0, count).as<const char>();
    ranking.indices = indices.slice(first, count);
    ranking.ends = {ranges.ends + first, 1};
    ranking.map.requestIds = {ranges.requestIds + first, 1};
    ranking.marks = {ranges.marks + first, {count}, {1}};
    runWithMap(call, ranking);
  }
}

SparseAttnStatus
sparseAttnCausalRanges(const SparseAttnContext *context,
                       const SparseAttnCausalRangesArgs *args) {
  return enter("causal_ranges", context, args, executeRanges);
}

SparseAttnStatus
sparseAttnIndexerScores(const SparseAttnContext *context,
                        const SparseAttnIndexerScoresArgs *args) {
  return enter("indexer_scores", context, args, executeScores);
}

SparseAttnStatus sparseAttnIndexerTopK(const SparseAttnContext *context,
                                       const SparseAttnIndexerTopKArgs *args) {
  return enter("indexer_top_k", context, args, executeTopK);
}
