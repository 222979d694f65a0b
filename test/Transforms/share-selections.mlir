// RUN: sparse-opt %s --sparse-attn-optimize | FileCheck %s

!q = tensor<?x?x?xbf16>
!cache = tensor<?x?x?x?xbf16>
!tables = tensor<?x?xi32>
!lens = tensor<?xi32>
!scores = tensor<?x?x?x?xbf16>
!mask = tensor<?x?x?x?xui8>

// CHECK-LABEL: @layers
// CHECK-NEXT: stem_scores
// CHECK-NEXT: retain
// CHECK-NEXT: %[[MASK:.*]] = sparse_attn.select
// CHECK-NEXT: paged_prefill {{.*}} mask(%[[MASK]] :
// CHECK-NEXT: paged_prefill {{.*}} mask(%[[MASK]] :
// CHECK-NEXT: return
func.func @layers(%q: !q, %kv: !cache, %tables: !tables, %lens: !lens, %cu: !lens) -> !q {
  %policy0 = sparse_attn.keep_top_k 4
  %scores0 = sparse_attn.stem_scores qkv(%q, %kv, %kv : !q, !cache, !cache)
      batch(%tables, %lens, %cu : !tables, !lens, !lens) -> !scores
  %mask0 = sparse_attn.select %policy0 scores(%scores0 : !scores)
      seq_lens(%lens : !lens) cu_seqlens_q(%cu : !lens) -> !mask
  %a = sparse_attn.paged_prefill qkv(%q, %kv, %kv : !q, !cache, !cache)
      batch(%tables, %lens, %cu : !tables, !lens, !lens) mask(%mask0 : !mask) -> !q
  %policy1 = sparse_attn.keep_top_k 4
  %scores1 = sparse_attn.stem_scores qkv(%q, %kv, %kv : !q, !cache, !cache)
      batch(%tables, %lens, %cu : !tables, !lens, !lens) -> !scores
  %mask1 = sparse_attn.select %policy1 scores(%scores1 : !scores)
      seq_lens(%lens : !lens) cu_seqlens_q(%cu : !lens) -> !mask
  %b = sparse_attn.paged_prefill qkv(%a, %kv, %kv : !q, !cache, !cache)
      batch(%tables, %lens, %cu : !tables, !lens, !lens) mask(%mask1 : !mask) -> !q
  %unused = sparse_attn.stem_scores qkv(%b, %kv, %kv : !q, !cache, !cache)
      batch(%tables, %lens, %cu : !tables, !lens, !lens) -> !scores
  return %b : !q
}

// CHECK-LABEL: @loop
// CHECK: stem_scores
// CHECK: sparse_attn.select
// CHECK-NEXT: scf.for
// CHECK-NEXT: paged_prefill
func.func @loop(%q: !q, %kv: !cache, %tables: !tables, %lens: !lens, %cu: !lens,
                %first: !q, %count: index) -> !q {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %last = scf.for %i = %c0 to %count step %c1 iter_args(%x = %first) -> !q {
    %policy0 = sparse_attn.keep_top_k 4
    %scores0 = sparse_attn.stem_scores qkv(%q, %kv, %kv : !q, !cache, !cache)
        batch(%tables, %lens, %cu : !tables, !lens, !lens) -> !scores
    %mask0 = sparse_attn.select %policy0 scores(%scores0 : !scores)
        seq_lens(%lens : !lens) cu_seqlens_q(%cu : !lens) -> !mask
    %y = sparse_attn.paged_prefill qkv(%x, %kv, %kv : !q, !cache, !cache)
        batch(%tables, %lens, %cu : !tables, !lens, !lens) mask(%mask0 : !mask) -> !q
    scf.yield %y : !q
  }
  return %last : !q
}

// One buffer cannot be two results.
// CHECK-LABEL: @returned
// CHECK-NEXT: stem_scores
// CHECK-NEXT: retain
// CHECK-NEXT: sparse_attn.select
// CHECK-NEXT: sparse_attn.select
func.func @returned(%q: !q, %kv: !cache, %tables: !tables, %lens: !lens, %cu: !lens)
    -> (!mask, !mask) {
  %policy0 = sparse_attn.keep_top_k 4
  %scores0 = sparse_attn.stem_scores qkv(%q, %kv, %kv : !q, !cache, !cache)
      batch(%tables, %lens, %cu : !tables, !lens, !lens) -> !scores
  %mask0 = sparse_attn.select %policy0 scores(%scores0 : !scores)
      seq_lens(%lens : !lens) cu_seqlens_q(%cu : !lens) -> !mask
  %policy1 = sparse_attn.keep_top_k 4
  %scores1 = sparse_attn.stem_scores qkv(%q, %kv, %kv : !q, !cache, !cache)
      batch(%tables, %lens, %cu : !tables, !lens, !lens) -> !scores
  %mask1 = sparse_attn.select %policy1 scores(%scores1 : !scores)
      seq_lens(%lens : !lens) cu_seqlens_q(%cu : !lens) -> !mask
  return %mask0, %mask1 : !mask, !mask
}
