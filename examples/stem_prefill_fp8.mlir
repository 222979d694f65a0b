// Stem sparse prefill in FP8. The compiler fuses its three steps into one op.

!q = tensor<?x?x?xf8E4M3FN>
!cache = tensor<?x?x?x?xf8E4M3FN>
!out = tensor<?x?x?xbf16>
!per_token = tensor<?x?xf32>
!per_head = tensor<?xf32>
!tables = tensor<?x?xi32>
!lens = tensor<?xi32>
!scores = tensor<?x?x?x?xbf16>
!mask = tensor<?x?x?x?xui8>

func.func @stem_prefill_fp8(
    %q: !q {sparse_attn.name = "q"},
    %k: !cache {sparse_attn.name = "k_cache"},
    %v: !cache {sparse_attn.name = "v_cache"},
    %tables: !tables {sparse_attn.name = "block_tables"},
    %lens: !lens {sparse_attn.name = "seq_lens"},
    %cu: !lens {sparse_attn.name = "cu_seqlens_q"},
    %prompts: !lens {sparse_attn.name = "num_prompt_tokens"},
    %qs: !per_token {sparse_attn.name = "q_scale"},
    %ks: !per_head {sparse_attn.name = "k_scale"},
    %vs: !per_head {sparse_attn.name = "v_scale"}
) -> (!out {sparse_attn.name = "out"}) {
  %best = sparse_attn.keep_top_k #sparse_attn.stem_schedule<alpha = 1.0>
  %first = sparse_attn.keep_first 4
  %recent = sparse_attn.keep_window 4
  %own = sparse_attn.keep_diagonal
  %policy = sparse_attn.union %best, %first, %recent, %own

  %scores = sparse_attn.stem_scores qkv(%q, %k, %v : !q, !cache, !cache)
      batch(%tables, %lens, %cu : !tables, !lens, !lens)
      q_scale(%qs : !per_token) k_scale(%ks : !per_head) v_scale(%vs : !per_head)
      -> !scores
  %mask = sparse_attn.select %policy scores(%scores : !scores)
      seq_lens(%lens : !lens) cu_seqlens_q(%cu : !lens)
      num_prompt_tokens(%prompts : !lens) -> !mask
  %out = sparse_attn.paged_prefill qkv(%q, %k, %v : !q, !cache, !cache)
      batch(%tables, %lens, %cu : !tables, !lens, !lens)
      q_scale(%qs : !per_token) k_scale(%ks : !per_head) v_scale(%vs : !per_head)
      mask(%mask : !mask) -> !out
  return %out : !out
}
