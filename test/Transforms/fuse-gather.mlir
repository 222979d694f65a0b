// RUN: sparse-opt %s --sparse-attn-fuse-gather --verify-diagnostics | FileCheck %s

!q = tensor<?x?x?xbf16>
!cache = tensor<?x?x16x?xbf16>
!unsized = tensor<?x?x?x?xbf16>
!pages = tensor<?x2x?xi32>
!lens = tensor<?xi32>
!matrix = tensor<?x?xi32>
!tables = tensor<?x?x2x?xi32>

// CHECK-LABEL: @whole_pages
// CHECK-NEXT: paged_decode {{.*}} batch(%arg2, %arg3 : {{.*}}) blocks(%arg4 : {{.*}}) block_offsets(%arg5 : {{.*}}) {block_size = 32 : i64, max_seqlen_q = 1 : i64}
func.func @whole_pages(%q: !q, %kv: !cache, %pages: !pages, %lens: !lens,
    %indices: !matrix, %offsets: !lens) -> !q {
  %tables, %kept = sparse_attn.gather_kv_page_offsets
      batch(%pages, %lens : !pages, !lens)
      indices(%indices, %offsets : !matrix, !lens)
      {tokens_per_page = 16, index_block_size = 32} -> !tables, !matrix
  %out = sparse_attn.paged_decode qkv(%q, %kv, %kv : !q, !cache, !cache)
      batch(%tables, %kept : !tables, !matrix) -> !q
  return %out : !q
}

// CHECK-LABEL: @part_of_a_page
// CHECK-NEXT: gather_kv_page_offsets
func.func @part_of_a_page(%q: !q, %kv: !cache, %pages: !pages, %lens: !lens,
    %indices: !matrix, %offsets: !lens) -> !q {
  %tables, %kept = sparse_attn.gather_kv_page_offsets
      batch(%pages, %lens : !pages, !lens)
      indices(%indices, %offsets : !matrix, !lens)
      {tokens_per_page = 16, index_block_size = 24} -> !tables, !matrix
  // expected-remark @below {{gather not fused: an index names part of a page}}
  %out = sparse_attn.paged_decode qkv(%q, %kv, %kv : !q, !cache, !cache)
      batch(%tables, %kept : !tables, !matrix) -> !q
  return %out : !q
}

// CHECK-LABEL: @unknown_page_size
// CHECK-NEXT: gather_kv_page_offsets
func.func @unknown_page_size(%q: !q, %kv: !unsized, %pages: !pages, %lens: !lens,
    %indices: !matrix, %offsets: !lens) -> !q {
  %tables, %kept = sparse_attn.gather_kv_page_offsets
      batch(%pages, %lens : !pages, !lens)
      indices(%indices, %offsets : !matrix, !lens)
      {tokens_per_page = 16} -> !tables, !matrix
  // expected-remark @below {{gather not fused: the type of 'k_cache' does not show}}
  %out = sparse_attn.paged_decode qkv(%q, %kv, %kv : !q, !unsized, !unsized)
      batch(%tables, %kept : !tables, !matrix) -> !q
  return %out : !q
}

// CHECK-LABEL: @other_lengths
// CHECK-NEXT: gather_kv_page_offsets
func.func @other_lengths(%q: !q, %kv: !cache, %pages: !pages, %lens: !lens,
    %indices: !matrix, %offsets: !lens) -> !q {
  %tables, %kept = sparse_attn.gather_kv_page_offsets
      batch(%pages, %lens : !pages, !lens)
      indices(%indices, %offsets : !matrix, !lens)
      {tokens_per_page = 16} -> !tables, !matrix
  // expected-remark @below {{gather not fused: the lengths are not those}}
  %out = sparse_attn.paged_decode qkv(%q, %kv, %kv : !q, !cache, !cache)
      batch(%tables, %indices : !tables, !matrix) -> !q
  return %out : !q
}

// CHECK-LABEL: @bounded
// CHECK-NEXT: gather_kv_page_offsets
func.func @bounded(%q: !q, %kv: !cache, %pages: !pages, %lens: !lens,
    %indices: !matrix, %offsets: !lens) -> !q {
  %tables, %kept = sparse_attn.gather_kv_page_offsets
      batch(%pages, %lens : !pages, !lens)
      indices(%indices, %offsets : !matrix, !lens)
      {tokens_per_page = 16} -> !tables, !matrix
  // expected-remark @below {{gather not fused: 'max_seqlen_k' bounds}}
  %out = sparse_attn.paged_decode qkv(%q, %kv, %kv : !q, !cache, !cache)
      batch(%tables, %kept : !tables, !matrix) {max_seqlen_k = 4096} -> !q
  return %out : !q
}

// CHECK-LABEL: @fixed_split
// CHECK-NEXT: gather_kv_page_offsets
func.func @fixed_split(%q: !q, %kv: !cache, %pages: !pages, %lens: !lens,
    %indices: !matrix, %offsets: !lens) -> !q {
  %tables, %kept = sparse_attn.gather_kv_page_offsets
      batch(%pages, %lens : !pages, !lens)
      indices(%indices, %offsets : !matrix, !lens)
      {tokens_per_page = 16} -> !tables, !matrix
  // expected-remark @below {{gather not fused: 'split_size' cuts}}
  %out = sparse_attn.paged_decode qkv(%q, %kv, %kv : !q, !cache, !cache)
      batch(%tables, %kept : !tables, !matrix) {split_size = 512} -> !q
  return %out : !q
}
