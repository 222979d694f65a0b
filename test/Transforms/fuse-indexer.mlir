// RUN: sparse-opt %s --sparse-attn-fuse-indexer --verify-diagnostics | FileCheck %s

!fp8 = tensor<?x?x128xf8E4M3FN>
!floats = tensor<?x?xf32>
!tables = tensor<?x?xi32>
!lens = tensor<?xi32>
!best = tensor<?x8xi32>

// CHECK-LABEL: @static_width
// CHECK-NEXT: indexer_top_k 8 of {{.*}} order = any {max_seqlen_k = 500 : i64}
// CHECK-NEXT: return
func.func @static_width(%q: !fp8, %f: !floats, %tables: !tables, %lens: !lens) -> !best {
  %scores = sparse_attn.indexer_scores qk(%q, %q : !fp8, !fp8) k_scale(%f : !floats)
      weights(%f : !floats) batch(%tables, %lens : !tables, !lens) -> tensor<?x500xf32>
  %best = sparse_attn.top_k_per_row_decode 8 of %scores : tensor<?x500xf32>
      seq_lens(%lens : !lens) order = any -> !best
  return %best : !best
}

func.func @other_ranges(%q: !fp8, %f: !floats, %tables: !tables, %lens: !lens) -> !best {
  %scores = sparse_attn.indexer_scores qk(%q, %q : !fp8, !fp8) k_scale(%f : !floats)
      weights(%f : !floats) batch(%tables, %lens : !tables, !lens) -> !floats
  // expected-remark @+1 {{not fused: the rows of the top-k do not come from its lengths}}
  %best = sparse_attn.top_k_per_row_prefill 8 of %scores : !floats
      range(%lens, %lens : !lens, !lens) -> !best
  return %best : !best
}

func.func @values(%q: !fp8, %f: !floats, %tables: !tables, %lens: !lens) -> tensor<?x8xf32> {
  %scores = sparse_attn.indexer_scores qk(%q, %q : !fp8, !fp8) k_scale(%f : !floats)
      weights(%f : !floats) batch(%tables, %lens : !tables, !lens) -> !floats
  // expected-remark @+1 {{not fused: the top-k returns some of its scores}}
  %best:2 = sparse_attn.top_k_per_row_decode 8 of %scores : !floats seq_lens(%lens : !lens)
      -> !best, tensor<?x8xf32>
  return %best#1 : tensor<?x8xf32>
}

func.func @scores(%q: !fp8, %f: !floats, %tables: !tables, %lens: !lens) -> (!floats, !best) {
  %scores = sparse_attn.indexer_scores qk(%q, %q : !fp8, !fp8) k_scale(%f : !floats)
      weights(%f : !floats) batch(%tables, %lens : !tables, !lens) -> !floats
  // expected-remark @+1 {{not fused: its scores have another use}}
  %best = sparse_attn.top_k_per_row_decode 8 of %scores : !floats seq_lens(%lens : !lens) -> !best
  return %scores, %best : !floats, !best
}
