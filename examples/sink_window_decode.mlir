// One decode step that attends to the first block and the last 32, as in
// StreamingLLM. The policy needs no scores, so it runs inside the attention.

!tokens = tensor<?x?x?xbf16>
!cache = tensor<?x?x?x?xbf16>
!tables = tensor<?x?xi32>
!lens = tensor<?xi32>

func.func @sink_window_decode(
    %q: !tokens {sparse_attn.name = "q"},
    %k: !tokens {sparse_attn.name = "k"},
    %v: !tokens {sparse_attn.name = "v"},
    %k0: !cache {sparse_attn.name = "k_cache"},
    %v0: !cache {sparse_attn.name = "v_cache"},
    %tables: !tables {sparse_attn.name = "block_tables"},
    %lens: !lens {sparse_attn.name = "seq_lens"},
    %cu: !lens {sparse_attn.name = "cu_seqlens_q"}
) -> (!tokens {sparse_attn.name = "out"}) {
  %sink = sparse_attn.keep_first 1
  %recent = sparse_attn.keep_window 32
  %policy = sparse_attn.union %sink, %recent

  %k1, %v1 = sparse_attn.append_kv_cache cache(%k0, %v0 : !cache, !cache)
      batch(%tables, %lens, %cu : !tables, !lens, !lens)
      kv(%k, %v : !tokens, !tokens) -> !cache, !cache
  %out = sparse_attn.paged_decode qkv(%q, %k1, %v1 : !tokens, !cache, !cache)
      batch(%tables, %lens, %cu : !tables, !lens, !lens)
      policy(%policy) {block_size = 128} -> !tokens
  return %out : !tokens
}
