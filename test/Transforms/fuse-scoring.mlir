// RUN: sparse-opt %s --sparse-attn-fuse-scoring --verify-diagnostics | FileCheck %s

!q = tensor<?x?x?xbf16>
!cache = tensor<?x?x?x?xbf16>
!tables = tensor<?x?xi32>
!lens = tensor<?xi32>
!scores = tensor<?x?x4x64xbf16>
!mask = tensor<?x?x4x64xui8>

// CHECK-LABEL: @keeps_every_bound
// CHECK-NEXT: %[[POLICY:.*]] = sparse_attn.keep_top_k
// CHECK-NEXT: paged_prefill {{.*}} policy(%[[POLICY]]) num_prompt_tokens(%arg4 : {{.*}}) variant = gathered {lambda_mag = 5.000000e-01 : f64, max_seqlen_k = 8192 : i64, max_seqlen_q = 300 : i64, max_total_keys = 9000 : i64}
func.func @keeps_every_bound(%q: !q, %other: !q, %kv: !cache, %tables: !tables, %lens: !lens,
    %cu: !lens) -> (!q) {
  %policy = sparse_attn.keep_top_k #sparse_attn.stem_schedule<>
  %scores = sparse_attn.stem_scores qkv(%q, %kv, %kv : !q, !cache, !cache)
      batch(%tables, %lens, %cu : !tables, !lens, !lens) 
      {lambda_mag = 0.5, max_seqlen_q = 300, max_total_keys = 9000} -> !scores
  %mask = sparse_attn.select %policy scores(%scores : !scores) seq_lens(%lens : !lens)
      cu_seqlens_q(%cu : !lens) num_prompt_tokens(%lens : !lens) -> !mask
  %out = sparse_attn.paged_prefill qkv(%q, %kv, %kv : !q, !cache, !cache)
      batch(%tables, %lens, %cu : !tables, !lens, !lens) mask(%mask : !mask)
      variant = gathered -> !q
  return %out : !q
}

// CHECK-LABEL: @reads_in_place
// CHECK: stem_scores
func.func @reads_in_place(%q: !q, %other: !q, %kv: !cache, %tables: !tables, %lens: !lens,
    %cu: !lens) -> (!q) {
  %policy = sparse_attn.keep_top_k #sparse_attn.stem_schedule<>
  %scores = sparse_attn.stem_scores qkv(%q, %kv, %kv : !q, !cache, !cache)
      batch(%tables, %lens, %cu : !tables, !lens, !lens) -> !scores
  %mask = sparse_attn.select %policy scores(%scores : !scores) seq_lens(%lens : !lens)
      cu_seqlens_q(%cu : !lens) num_prompt_tokens(%lens : !lens) -> !mask
  %out = sparse_attn.paged_prefill qkv(%q, %kv, %kv : !q, !cache, !cache)
      batch(%tables, %lens, %cu : !tables, !lens, !lens) mask(%mask : !mask)
      -> !q
  return %out : !q
}

// CHECK-LABEL: @mask_is_returned
// CHECK: stem_scores
func.func @mask_is_returned(%q: !q, %other: !q, %kv: !cache, %tables: !tables, %lens: !lens,
    %cu: !lens) -> (!q, !mask) {
  %policy = sparse_attn.keep_top_k #sparse_attn.stem_schedule<>
  %scores = sparse_attn.stem_scores qkv(%q, %kv, %kv : !q, !cache, !cache)
      batch(%tables, %lens, %cu : !tables, !lens, !lens) -> !scores
  %mask = sparse_attn.select %policy scores(%scores : !scores) seq_lens(%lens : !lens)
      cu_seqlens_q(%cu : !lens) num_prompt_tokens(%lens : !lens) -> !mask
  // expected-remark @below {{scoring not fused: its scores or its mask have another use}}
  %out = sparse_attn.paged_prefill qkv(%q, %kv, %kv : !q, !cache, !cache)
      batch(%tables, %lens, %cu : !tables, !lens, !lens) mask(%mask : !mask)
      variant = gathered -> !q
  return %out, %mask : !q, !mask
}

// CHECK-LABEL: @other_queries
// CHECK: stem_scores
func.func @other_queries(%q: !q, %other: !q, %kv: !cache, %tables: !tables, %lens: !lens,
    %cu: !lens) -> (!q) {
  %policy = sparse_attn.keep_top_k #sparse_attn.stem_schedule<>
  %scores = sparse_attn.stem_scores qkv(%other, %kv, %kv : !q, !cache, !cache)
      batch(%tables, %lens, %cu : !tables, !lens, !lens) -> !scores
  %mask = sparse_attn.select %policy scores(%scores : !scores) seq_lens(%lens : !lens)
      cu_seqlens_q(%cu : !lens) num_prompt_tokens(%lens : !lens) -> !mask
  // expected-remark @below {{scoring not fused: it reads another batch or cache}}
  %out = sparse_attn.paged_prefill qkv(%q, %kv, %kv : !q, !cache, !cache)
      batch(%tables, %lens, %cu : !tables, !lens, !lens) mask(%mask : !mask)
      variant = gathered -> !q
  return %out : !q
}
