//===- Dsa.cpp - The checks of DeepSeek sparse attention ------------------===//

#include "Checks/Operand.h"

using namespace sparse_attn;

void sparse_attn::check(Verdict &verdict,
                        const SparseAttnCausalRangesArgs &args) {
  Operand q(verdict, "q", args.q, 3, kTokenTypes);
  Operand seqLens(verdict, "seq_lens", args.seq_lens, 1, kIndexTypes);
  checkTokens(verdict, args.cu_seqlens_q, q, seqLens);
  for (auto [name, result] : {std::pair("row_starts", args.row_starts),
                              std::pair("row_ends", args.row_ends),
                              std::pair("request_ids", args.request_ids)})
    Operand(verdict, name, result, 1, {&kI32, 1}).expectShapeOf(q, 1);
}

/// Returns `q` and `seq_lens`.
static std::pair<Operand, Operand> checkIndexer(Verdict &verdict,
                                                const SparseAttnIndexer &args) {
  Operand q(verdict, "q", args.q, 3, {&kE4M3, 1});
  if (int64_t heads = q.size(1);
      heads != kDynamic && heads != 32 && heads != 64)
    q.refuseSize(1, "32 or 64 heads");
  q.expectSize(2, kIndexerHeadSize, "the indexer's head size");
  Operand keys(verdict, "k_cache", args.k_cache, 3, {&kE4M3, 1});
  keys.expectPositive(1, "slot");
  keys.expectSize(2, kIndexerHeadSize, "the indexer's head size");
  Operand(verdict, "k_scale", args.k_scale, 2, kFloatTypes)
      .expectShapeOf(keys, 2);
  Operand(verdict, "weights", args.weights, 2, kFloatTypes).expectShapeOf(q, 2);
  Operand seqLens = checkTables(verdict, args.block_tables, args.seq_lens);
  checkTokens(verdict, args.cu_seqlens_q, q, seqLens);
  expectAtLeast(verdict, "max_seqlen_k", args.max_seqlen_k, 0);
  return {q, seqLens};
}

void sparse_attn::check(Verdict &verdict,
                        const SparseAttnIndexerScoresArgs &args) {
  Operand q = checkIndexer(verdict, args.indexer).first;
  Operand(verdict, "scores", args.scores, 2, kFloatTypes).expectShapeOf(q, 1);
}

void sparse_attn::check(Verdict &verdict,
                        const SparseAttnIndexerTopKArgs &args) {
  auto [q, seqLens] = checkIndexer(verdict, args.indexer);
  checkRanking(verdict, args.rows, q, "slot_tables");
  expect(verdict, !args.rows.logits && !args.rows.values,
         "takes no 'logits' and gives no 'values'");
  expectAtLeast(verdict, "max_score_bytes", args.max_score_bytes, 0);
  if (args.rows.block_tables)
    Operand(verdict, "slot_tables", args.rows.block_tables, 2, kIndexTypes)
        .expectShapeOf(seqLens, 1);
}

void sparse_attn::check(Verdict &verdict, const SparseAttnSparseMlaArgs &args) {
  constexpr DLDataType kPoolTypes[] = {kBF16, kU8, kI8, kE4M3};
  Operand q(verdict, "q", args.q, 3, {&kBF16, 1});
  q.expectPositive(1, "head");
  q.expectSize(2, kSlotChannels, "the channels of a slot");
  Operand pool(verdict, "pool", args.pool, 2, kPoolTypes);
  if (pool.hasType(kBF16))
    pool.expectSize(1, kSlotChannels, "the channels of a slot");
  else
    pool.expectSize(1, kPackedSlotBytes, "the bytes of an FP8 slot");
  Operand(verdict, "indices", args.indices, 2, {&kI32, 1}).expectShapeOf(q, 1);
  expectFinite(verdict, "scale", args.scale);
  Operand out(verdict, "out", args.out, 3, {&kBF16, 1});
  out.expectShapeOf(q, 2);
  out.expectSize(2, kLatentChannels, "the channels of a value");
  if (args.lse)
    Operand(verdict, "lse", args.lse, 2, kFloatTypes).expectShapeOf(q, 2);
}
