// RUN: sparse-opt %s | sparse-opt | FileCheck %s
// RUN: sparse-opt %s --mlir-print-op-generic | sparse-opt | FileCheck %s

// This file as version 1 of the bytecode stored it, which must always open.
// RUN: sparse-opt %S/Inputs/roundtrip-dsa.v1.mlirbc | FileCheck %s

!fp8 = tensor<?x?x128xf8E4M3FN>
!floats = tensor<?x?xf32>
!tables = tensor<?x?xi32>
!lens = tensor<?xi32>
!best = tensor<?x8xi32>

func.func @layer(%q: !fp8, %f: !floats, %tables: !tables, %lens: !lens, %mla: tensor<?x16x576xbf16>,
                 %pool: tensor<?x656xui8>) {
  // CHECK: indexer_scores qk({{.*}}) k_scale({{.*}}) weights({{.*}}) batch({{.*}}) {max_seqlen_k = 99 : i64}
  %scores = sparse_attn.indexer_scores qk(%q, %q : !fp8, !fp8) k_scale(%f : !floats)
      weights(%f : !floats) batch(%tables, %lens : !tables, !lens) {max_seqlen_k = 99} -> !floats
  // CHECK: causal_ranges {{.*}} seq_lens({{.*}}) cu_seqlens_q(
  %ranges:3 = sparse_attn.causal_ranges %q : !fp8 seq_lens(%lens : !lens)
      cu_seqlens_q(%lens : !lens) -> !lens, !lens, !lens
  // CHECK: indexer_top_k 8 of qk({{.*}}) slot_tables({{.*}}) order = any {max_score_bytes = 4096 : i64, page_size = 4 : i64}
  %best = sparse_attn.indexer_top_k 8 of qk(%q, %q : !fp8, !fp8) k_scale(%f : !floats)
      weights(%f : !floats) batch(%tables, %lens : !tables, !lens)
      slot_tables(%tables : !tables) order = any {max_score_bytes = 4096, page_size = 4} -> !best
  // CHECK: map_slots {{.*}} block_tables({{.*}}) request_ids({{.*}}) {page_size = 64 : i64}
  %slots = sparse_attn.map_slots %best : !best block_tables(%tables : !tables)
      request_ids(%ranges#2 : !lens) {page_size = 64} -> !best
  // CHECK: sparse_mla {{.*}} pool({{.*}}) indices({{.*}}) {scale = 2.500000e-01 : f64}
  %out:2 = sparse_attn.sparse_mla %mla : tensor<?x16x576xbf16> pool(%pool : tensor<?x656xui8>)
      indices(%slots : !best) {scale = 0.25} -> tensor<?x16x512xbf16>, !floats
  return
}
