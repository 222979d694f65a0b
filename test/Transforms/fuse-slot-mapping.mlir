// RUN: sparse-opt %s --sparse-attn-fuse-slot-mapping --verify-diagnostics | FileCheck %s

!floats = tensor<?x?xf32>
!tables = tensor<?x?xi32>
!lens = tensor<?xi32>
!best = tensor<?x8xi32>

// CHECK-LABEL: @decode
// CHECK-NEXT: top_k_per_row_decode {{.*}} block_tables(%arg1 {{.*}} {next_n = 2 : i64, page_size = 64 : i64}
// CHECK-NEXT: return
func.func @decode(%f: !floats, %tables: !tables, %lens: !lens) -> !best {
  %best = sparse_attn.top_k_per_row_decode 8 of %f : !floats seq_lens(%lens : !lens) {next_n = 2} -> !best
  %slots = sparse_attn.map_slots %best : !best block_tables(%tables : !tables)
      {page_size = 64, next_n = 2} -> !best
  return %slots : !best
}

// CHECK-LABEL: @prefill
// CHECK-NEXT: top_k_per_row_prefill {{.*}} request_ids(%arg2 {{.*}} block_tables(%arg1
// CHECK-NEXT: return
func.func @prefill(%f: !floats, %tables: !tables, %lens: !lens) -> !best {
  %best = sparse_attn.top_k_per_row_prefill 8 of %f : !floats
      range(%lens, %lens : !lens, !lens) -> !best
  %slots = sparse_attn.map_slots %best : !best block_tables(%tables : !tables)
      request_ids(%lens : !lens) {page_size = 64} -> !best
  return %slots : !best
}

func.func @other_requests(%f: !floats, %tables: !tables, %lens: !lens) -> !best {
  %best = sparse_attn.top_k_per_row_decode 8 of %f : !floats seq_lens(%lens : !lens) {next_n = 2} -> !best
  // expected-remark @+1 {{not fused: the top-k gives its rows other requests}}
  %slots = sparse_attn.map_slots %best : !best block_tables(%tables : !tables) {page_size = 64} -> !best
  return %slots : !best
}

func.func @both(%f: !floats, %tables: !tables, %lens: !lens) -> (!best, !best) {
  %best = sparse_attn.top_k_per_row_decode 8 of %f : !floats seq_lens(%lens : !lens) -> !best
  // expected-remark @+1 {{not fused: the results of the top-k have another use}}
  %slots = sparse_attn.map_slots %best : !best block_tables(%tables : !tables) {page_size = 64} -> !best
  return %best, %slots : !best, !best
}
