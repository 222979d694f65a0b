//===- Cache.cpp - The checks of ops on caches and their tables -----------===//

#include "Checks/Operand.h"

using namespace sparse_attn;

void sparse_attn::check(Verdict &verdict, const SparseAttnGatherArgs &args) {
  expectAtLeast(verdict, "tokens_per_page", args.tokens_per_page, 1);
  expectAtLeast(verdict, "index_block_size", args.index_block_size, 0);
  Operand pages(verdict, "kv_page_offsets", args.kv_page_offsets, 3,
                kIndexTypes);
  pages.expectSize(1, 2, "K and V");
  Operand seqLens = checkPerRequest(verdict, "seq_lens", args.seq_lens, pages);
  seqLens.expectTypeOf(pages);
  Operand indices(verdict, "indices", args.indices, 2, kIndexTypes);
  checkOffsets(verdict, "offsets", args.offsets, seqLens.size(0));

  Operand tables(verdict, "tables", args.tables, 4, kIndexTypes);
  tables.expectTypeOf(pages);
  tables.expectShapeOf(indices, 1);
  for (int i = 0; i < 3; ++i)
    tables.expectSize(i + 1, pages.size(i), "like 'kv_page_offsets'");
  Operand lengths(verdict, "lengths", args.lengths, 2, kIndexTypes);
  lengths.expectTypeOf(seqLens);
  lengths.expectShapeOf(indices, 1);
  lengths.expectSize(1, seqLens.size(0), "like 'seq_lens'");
}

/// Returns `k_cache` and `seq_lens`.
static std::pair<Operand, Operand> checkCache(Verdict &verdict,
                                              const SparseAttnCache &cache) {
  Operand k = checkCaches(verdict, cache.k_cache, cache.v_cache);
  if (cache.page_summaries)
    checkSummaries(verdict, cache.page_summaries, k);
  checkCacheScales(verdict, cache.k_scale, cache.v_scale, k);
  return {k, checkTables(verdict, cache.block_tables, cache.seq_lens)};
}

void sparse_attn::check(Verdict &verdict, const SparseAttnAppendArgs &args) {
  auto [kCache, seqLens] = checkCache(verdict, args.cache);
  Operand k(verdict, "k", args.k, 3, kTokenTypes);
  Operand v(verdict, "v", args.v, 3, kTokenTypes);
  for (const Operand &added : {k, v}) {
    added.expectTypeOf(kCache.hasType(kE4M3) ? k : kCache);
    added.expectSize(1, kCache.size(1), "the heads of 'k_cache'");
    added.expectSize(2, kCache.size(3), "the head size of 'k_cache'");
  }
  v.expectShapeOf(k, 3);
  expect(verdict, !k.hasType(kE4M3) || args.cache.k_scale->ndim < 2,
         "a 'k_scale' for each token is computed from 'k', which must then be "
         "f16 or bf16, but is e4m3");
  checkTokens(verdict, args.cu_seqlens_q, k, seqLens);
}

void sparse_attn::check(Verdict &verdict, const SparseAttnCompactArgs &args) {
  auto [kCache, seqLens] = checkCache(verdict, args.cache);
  Operand(verdict, "sparse_kv_indices", args.sparse_kv_indices, 2, kIndexTypes)
      .expectSize(0, kCache.size(1), "the heads of 'k_cache'");
  checkOffsets(verdict, "sparse_kv_offsets", args.sparse_kv_offsets,
               seqLens.size(0));
  Operand(verdict, "dst_block_tables", args.dst_block_tables, 2, kIndexTypes)
      .expectShapeOf(seqLens, 1);
  checkPerRequest(verdict, "new_seq_lens", args.new_seq_lens, seqLens)
      .expectTypeOf(seqLens);
}
