// One layer of DeepSeek sparse attention in speculative decode: two tokens a
// request, with pages of 64 and an FP8 pool.

!q = tensor<?x?x576xbf16>
!out = tensor<?x?x512xbf16>
!pool = tensor<?x656xui8>
!fp8 = tensor<?x?x128xf8E4M3FN>
!floats = tensor<?x?xf32>
!tables = tensor<?x?xi32>
!lens = tensor<?xi32>
!indices = tensor<?x2048xi32>

func.func @dsa_decode(
    %q: !q {sparse_attn.name = "q"},
    %pool: !pool {sparse_attn.name = "pool"},
    %index_q: !fp8 {sparse_attn.name = "index_q"},
    %k: !fp8 {sparse_attn.name = "k_cache"},
    %k_scale: !floats {sparse_attn.name = "k_scale"},
    %weights: !floats {sparse_attn.name = "weights"},
    %tables: !tables {sparse_attn.name = "block_tables"},
    %lens: !lens {sparse_attn.name = "seq_lens"}
) -> (!out {sparse_attn.name = "out"}) {
  %scores = sparse_attn.indexer_scores qk(%index_q, %k : !fp8, !fp8)
      k_scale(%k_scale : !floats) weights(%weights : !floats)
      batch(%tables, %lens : !tables, !lens) -> !floats
  %best = sparse_attn.top_k_per_row_decode 2048 of %scores : !floats
      seq_lens(%lens : !lens) {next_n = 2} -> !indices
  %slots = sparse_attn.map_slots %best : !indices block_tables(%tables : !tables)
      {page_size = 64, next_n = 2} -> !indices
  %out = sparse_attn.sparse_mla %q : !q pool(%pool : !pool)
      indices(%slots : !indices) {scale = 0.1352} -> !out
  return %out : !out
}
