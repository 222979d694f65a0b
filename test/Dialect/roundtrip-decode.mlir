// RUN: sparse-opt %s | sparse-opt | FileCheck %s
// RUN: sparse-opt %s --mlir-print-op-generic | sparse-opt | FileCheck %s
// RUN: sparse-opt %s --emit-bytecode | sparse-opt | FileCheck %s

// This file as version 1 of the bytecode stored it, which must always open.
// RUN: sparse-opt %S/Inputs/roundtrip-decode.v1.mlirbc | FileCheck %s

!q = tensor<?x?x?xbf16>
!cache = tensor<?x?x?x?xbf16>
!tables = tensor<?x?xi32>
!lens = tensor<?xi32>
!scores = tensor<?x?x?xf32>
!blocks = tensor<?x?x?xi32>
!lse = tensor<?x?xf32>

// CHECK-LABEL: @attention
func.func @attention(%q: !q, %kv: !cache, %tables: !tables, %lens: !lens,
                     %cu: !lens, %slopes: tensor<?xf32>) {
  // CHECK-NEXT: paged_decode qkv(%arg0, %arg1, %arg1 : {{.*}}) batch(%arg2, %arg3 : tensor<?x?xi32>, tensor<?xi32>) -> tensor<?x?x?xbf16>, tensor<?x?xf32>
  %a, %a_lse = sparse_attn.paged_decode qkv(%q, %kv, %kv : !q, !cache, !cache)
      batch(%tables, %lens : !tables, !lens) -> !q, !lse
  %policy = sparse_attn.keep_window 2
  // CHECK: batch(%arg2, %arg3, %arg4 : {{.*}}) policy(%{{.*}}) alibi_slopes(%arg5 : {{.*}}) variant = split {max_cluster_size = 2 : i64, max_seqlen_k = 99 : i64, max_seqlen_q = 4 : i64, scale = 5.000000e-01 : f64, split_size = 64 : i64}
  %b, %b_lse = sparse_attn.paged_decode qkv(%q, %kv, %kv : !q, !cache, !cache)
      batch(%tables, %lens, %cu : !tables, !lens, !lens) policy(%policy)
      alibi_slopes(%slopes : tensor<?xf32>) variant = split
      {max_cluster_size = 2, max_seqlen_k = 99, max_seqlen_q = 4, scale = 0.5,
       split_size = 64} -> !q, !lse
  // CHECK-NEXT: blocks(%arg2 : {{.*}}) block_offsets(%arg4 : {{.*}}) {block_size = 1 : i64, usual_blocks = 7 : i64}
  %c = sparse_attn.paged_decode qkv(%q, %kv, %kv : !q, !cache, !cache)
      batch(%tables, %lens : !tables, !lens) blocks(%tables : !tables)
      block_offsets(%cu : !lens) {block_size = 1, usual_blocks = 7} -> !q
  // CHECK-NEXT: merge_states partial_out(%0#0, %2#0 : {{.*}}) partial_lse(%0#1, %2#1 : {{.*}}) -> tensor<?x?x?xbf16>
  %whole = sparse_attn.merge_states partial_out(%a, %b : !q, !q)
      partial_lse(%a_lse, %b_lse : !lse, !lse) -> !q
  return
}

// CHECK-LABEL: @lists
func.func @lists(%q: !q, %kv: !cache, %tables: !tables, %lens: !lens,
                 %cu: !lens, %ranks: !lse) {
  %policy = sparse_attn.keep_top_k 8
  // CHECK: quest_scores qk(%arg0, %arg1 : {{.*}}) page_summaries(%arg1 : {{.*}}) batch(%arg2, %arg3 : {{.*}}) {block_size = 16 : i64}
  %scores = sparse_attn.quest_scores qk(%q, %kv : !q, !cache)
      page_summaries(%kv : !cache) batch(%tables, %lens : !tables, !lens)
      {block_size = 16} -> !scores
  // CHECK-NEXT: select_decode %0 scores(%1 : {{.*}}) seq_lens(%arg3 : {{.*}}) cu_seqlens_q(%arg4 : {{.*}}) {block_size = 16 : i64}
  %blocks, %counts = sparse_attn.select_decode %policy scores(%scores : !scores)
      seq_lens(%lens : !lens) cu_seqlens_q(%cu : !lens) {block_size = 16}
      -> !blocks, !tables
  // CHECK-NEXT: blocks(%2#0 : {{.*}}) block_counts(%2#1 : {{.*}})
  %out = sparse_attn.paged_decode qkv(%q, %kv, %kv : !q, !cache, !cache)
      batch(%tables, %lens : !tables, !lens) blocks(%blocks : !blocks)
      block_counts(%counts : !tables) {block_size = 16} -> !q
  // CHECK-NEXT: select_list %0 list(%arg2, %arg3 : {{.*}}) scores(%arg5 : {{.*}})
  %best:2 = sparse_attn.select_list %policy list(%tables, %lens : !tables, !lens)
      scores(%ranks : !lse) -> !tables, !lens
  // CHECK-NEXT: vertical_slash list(%arg2, %arg3 : {{.*}}) query_chunk_idx(%arg4 : {{.*}}) {local_window_blocks = 5 : i64, num_sink_blocks = 3 : i64, threshold_blocks = 9 : i64}
  %recent:2 = sparse_attn.vertical_slash list(%tables, %lens : !tables, !lens)
      query_chunk_idx(%cu : !lens)
      {num_sink_blocks = 3, local_window_blocks = 5, threshold_blocks = 9}
      -> !tables, !lens
  return
}

// CHECK-LABEL: @caches
func.func @caches(%new: !q, %k: !cache, %v: !cache, %summaries: !cache,
                  %tables: !tables, %lens: !lens, %cu: !lens, %pages: !blocks) {
  // CHECK-NEXT: append_kv_cache cache(%arg1, %arg2 : {{.*}}) page_summaries(%arg3 : {{.*}}) batch(%arg4, %arg5, %arg6 : {{.*}}) kv(%arg0, %arg0 : {{.*}})
  %0:3 = sparse_attn.append_kv_cache cache(%k, %v : !cache, !cache)
      page_summaries(%summaries : !cache)
      batch(%tables, %lens, %cu : !tables, !lens, !lens) kv(%new, %new : !q, !q)
      -> !cache, !cache, !cache
  // CHECK-NEXT: compact_kv_cache cache(%0#0, %0#1 : {{.*}}) batch(%arg4, %arg5 : {{.*}}) keep(%arg4, %arg6 : {{.*}}) dst_block_tables(%arg4 : {{.*}})
  %1:3 = sparse_attn.compact_kv_cache cache(%0#0, %0#1 : !cache, !cache)
      batch(%tables, %lens : !tables, !lens) keep(%tables, %cu : !tables, !lens)
      dst_block_tables(%tables : !tables) -> !cache, !cache, !lens
  // CHECK-NEXT: gather_kv_page_offsets batch(%arg7, %arg5 : {{.*}}) indices(%arg4, %arg6 : {{.*}}) {index_block_size = 4 : i64, tokens_per_page = 64 : i64}
  %2:2 = sparse_attn.gather_kv_page_offsets batch(%pages, %lens : !blocks, !lens)
      indices(%tables, %cu : !tables, !lens)
      {tokens_per_page = 64, index_block_size = 4} -> tensor<?x?x?x?xi32>, !tables
  return
}
