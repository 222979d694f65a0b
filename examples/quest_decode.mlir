// One decode step of Quest on pages of 16: append the new tokens, bound each
// page's logits, and attend to at most 256 pages, which is 4,096 keys.

!tokens = tensor<?x?x?xbf16>
!cache = tensor<?x?x?x?xbf16>
!tables = tensor<?x?xi32>
!lens = tensor<?xi32>
!scores = tensor<?x?x?xf32>
!pages = tensor<?x?x?xi32>
!counts = tensor<?x?xi32>

func.func @quest_decode(
    %q: !tokens {sparse_attn.name = "q"},
    %k: !tokens {sparse_attn.name = "k"},
    %v: !tokens {sparse_attn.name = "v"},
    %k0: !cache {sparse_attn.name = "k_cache"},
    %v0: !cache {sparse_attn.name = "v_cache"},
    %summaries0: !cache {sparse_attn.name = "page_summaries"},
    %tables: !tables {sparse_attn.name = "block_tables"},
    %lens: !lens {sparse_attn.name = "seq_lens"},
    %cu: !lens {sparse_attn.name = "cu_seqlens_q"}
) -> (!tokens {sparse_attn.name = "out"}) {
  %best = sparse_attn.keep_top_k 251 ties = lowest_index
  %first = sparse_attn.keep_first 1
  %recent = sparse_attn.keep_window 4
  %policy = sparse_attn.union %best, %first, %recent

  %k1, %v1, %summaries1 = sparse_attn.append_kv_cache
      cache(%k0, %v0 : !cache, !cache) page_summaries(%summaries0 : !cache)
      batch(%tables, %lens, %cu : !tables, !lens, !lens)
      kv(%k, %v : !tokens, !tokens) -> !cache, !cache, !cache
  %scores = sparse_attn.quest_scores qk(%q, %k1 : !tokens, !cache)
      page_summaries(%summaries1 : !cache)
      batch(%tables, %lens, %cu : !tables, !lens, !lens)
      {block_size = 16} -> !scores
  %pages, %counts = sparse_attn.select_decode %policy scores(%scores : !scores)
      seq_lens(%lens : !lens) {block_size = 16} -> !pages, !counts
  %out = sparse_attn.paged_decode qkv(%q, %k1, %v1 : !tokens, !cache, !cache)
      batch(%tables, %lens, %cu : !tables, !lens, !lens)
      blocks(%pages : !pages) block_counts(%counts : !counts)
      {block_size = 16} -> !tokens
  return %out : !tokens
}
