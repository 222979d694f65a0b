// RUN: sparse-opt %s --canonicalize --sparse-attn-bufferize --sparse-attn-plan-workspace \
// RUN:   --split-input-file --verify-diagnostics | FileCheck %s --implicit-check-not=memref.copy

!q = tensor<?x?x?xbf16>
!cache = tensor<?x?x?x?xbf16>
!tables = tensor<?x?xi32>
!lens = tensor<?xi32>

// CHECK-LABEL: func @unused_update_stays
// CHECK: append_kv_cache cache(%arg1, %arg2 :
func.func @unused_update_stays(%q: !q, %k: !cache, %v: !cache, %tables: !tables, %lens: !lens) {
  %k1, %v1 = sparse_attn.append_kv_cache cache(%k, %v : !cache, !cache)
      batch(%tables, %lens : !tables, !lens) kv(%q, %q : !q, !q) -> !cache, !cache
  return
}

// The function gains only the output and the arena.
// CHECK-LABEL: func @returned_caches_are_dropped
// CHECK-SAME: %arg5: memref<?x?x?xbf16> {sparse_attn.name = "out"}, %arg6: memref<?xi8>)
// CHECK: append_kv_cache cache(%arg1, %arg2 :
// CHECK-NEXT: paged_decode qkv(%arg0, %arg1, %arg2 : {{.*}} outs(%arg5 :
func.func @returned_caches_are_dropped(
    %q: !q, %k: !cache, %v: !cache, %tables: !tables, %lens: !lens
) -> (!cache, !q {sparse_attn.name = "out"}, !cache) {
  %k1, %v1 = sparse_attn.append_kv_cache cache(%k, %v : !cache, !cache)
      batch(%tables, %lens : !tables, !lens) kv(%q, %q : !q, !q) -> !cache, !cache
  %out = sparse_attn.paged_decode qkv(%q, %k1, %v1 : !q, !cache, !cache)
      batch(%tables, %lens : !tables, !lens) -> !q
  return %k1, %out, %v1 : !cache, !q, !cache
}

// -----

!q = tensor<?x?x?xbf16>
!cache = tensor<?x?x?x?xbf16>
!tables = tensor<?x?xi32>
!lens = tensor<?xi32>
func.func @stale_read(%q: !q, %k: !cache, %v: !cache, %tables: !tables, %lens: !lens) -> !q {
  // expected-error @below {{must update operand 1 in place, but it is a constant or its old value is used later}}
  %k1, %v1 = sparse_attn.append_kv_cache cache(%k, %v : !cache, !cache)
      batch(%tables, %lens : !tables, !lens) kv(%q, %q : !q, !q) -> !cache, !cache
  // expected-note @below {{the old value is used here}}
  %out = sparse_attn.paged_decode qkv(%q, %k1, %v : !q, !cache, !cache)
      batch(%tables, %lens : !tables, !lens) -> !q
  return %out : !q
}
