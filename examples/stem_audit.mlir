// What stem_prefill.mlir keeps, and the dense attention to compare it with.

!q = tensor<?x?x?xbf16>
!cache = tensor<?x?x?x?xbf16>
!tables = tensor<?x?xi32>
!lens = tensor<?xi32>
!scores = tensor<?x?x?x?xbf16>
!mask = tensor<?x?x?x?xui8>

func.func @stem_audit(
    %q: !q {sparse_attn.name = "q"},
    %k: !cache {sparse_attn.name = "k_cache"},
    %v: !cache {sparse_attn.name = "v_cache"},
    %tables: !tables {sparse_attn.name = "block_tables"},
    %lens: !lens {sparse_attn.name = "seq_lens"},
    %cu: !lens {sparse_attn.name = "cu_seqlens_q"},
    %prompts: !lens {sparse_attn.name = "num_prompt_tokens"}
) -> (!mask {sparse_attn.name = "mask"}, !q {sparse_attn.name = "dense"}) {
  %best = sparse_attn.keep_top_k #sparse_attn.stem_schedule<alpha = 1.0>
  %first = sparse_attn.keep_first 4
  %recent = sparse_attn.keep_window 4
  %own = sparse_attn.keep_diagonal
  %policy = sparse_attn.union %best, %first, %recent, %own

  %scores = sparse_attn.stem_scores qkv(%q, %k, %v : !q, !cache, !cache)
      batch(%tables, %lens, %cu : !tables, !lens, !lens) -> !scores
  %mask = sparse_attn.select %policy scores(%scores : !scores)
      seq_lens(%lens : !lens) cu_seqlens_q(%cu : !lens)
      num_prompt_tokens(%prompts : !lens) -> !mask
  %dense = sparse_attn.paged_prefill qkv(%q, %k, %v : !q, !cache, !cache)
      batch(%tables, %lens, %cu : !tables, !lens, !lens) -> !q
  return %mask, %dense : !mask, !q
}
