// RUN: sparse-opt %s --canonicalize | FileCheck %s

!q = memref<?x?x?xbf16>
!cache = memref<?x?x?x?xbf16>
!tables = memref<?x?xi32>
!lens = memref<?xi32>
!scores = memref<?x?x?x?xbf16>
!mask = memref<?x?x?x?xui8>

// CHECK-LABEL: @union_of_one
// CHECK-NEXT: %[[FIRST:.*]] = sparse_attn.keep_first 4
// CHECK-NEXT: return %[[FIRST]]
func.func @union_of_one() -> !sparse_attn.policy {
  %first = sparse_attn.keep_first 4
  %policy = sparse_attn.union %first, %first
  return %policy : !sparse_attn.policy
}

// CHECK-LABEL: @writes_are_kept
// CHECK-NEXT: sparse_attn.paged_prefill
func.func @writes_are_kept(%q: !q, %kv: !cache, %tables: !tables, %lens: !lens, %cu: !lens, %out: !q) {
  sparse_attn.paged_prefill qkv(%q, %kv, %kv : !q, !cache, !cache)
      batch(%tables, %lens, %cu : !tables, !lens, !lens) outs(%out : !q)
  return
}
