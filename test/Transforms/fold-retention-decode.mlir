// RUN: sparse-opt %s --sparse-attn-fold-retention | FileCheck %s

!q = tensor<?x?x?xbf16>
!cache = tensor<?x?x?x?xbf16>
!tables = tensor<?x?xi32>
!lens = tensor<?xi32>
!scores = tensor<?x?x?xf32>
!blocks = tensor<?x?x?xi32>

// CHECK-LABEL: @policy_with_no_scores_moves
// CHECK-NEXT: %[[POLICY:.*]] = sparse_attn.retain <first = 1, window = 4>
// CHECK-NEXT: paged_decode {{.*}} tensor<?xi32>) policy(%[[POLICY]]) {block_size = 16 : i64}
func.func @policy_with_no_scores_moves(%q: !q, %kv: !cache, %tables: !tables, %lens: !lens,
    %other: !lens) -> !q {
  %policy = sparse_attn.retain <first = 1, window = 4>
  %scores = sparse_attn.quest_scores qk(%q, %kv : !q, !cache)
      page_summaries(%kv : !cache) batch(%tables, %lens : !tables, !lens)
      {block_size = 16} -> !scores
  %blocks, %counts = sparse_attn.select_decode %policy scores(%scores : !scores)
      seq_lens(%lens : !lens) {block_size = 16} -> !blocks, !tables
  %out = sparse_attn.paged_decode qkv(%q, %kv, %kv : !q, !cache, !cache)
      batch(%tables, %lens : !tables, !lens) blocks(%blocks : !blocks)
      block_counts(%counts : !tables) {block_size = 16} -> !q
  return %out : !q
}

// CHECK-LABEL: @covered_length_is_dense
// CHECK-NEXT: paged_decode {{.*}} tensor<?xi32>) {block_size = 16 : i64, max_seqlen_k = 64 : i64}
func.func @covered_length_is_dense(%q: !q, %kv: !cache, %tables: !tables, %lens: !lens,
    %other: !lens) -> !q {
  %policy = sparse_attn.retain <window = 4, top_k = [#sparse_attn.top_k<8>]>
  %scores = sparse_attn.quest_scores qk(%q, %kv : !q, !cache)
      page_summaries(%kv : !cache) batch(%tables, %lens : !tables, !lens)
      {block_size = 16, max_seqlen_k = 64} -> !scores
  %blocks, %counts = sparse_attn.select_decode %policy scores(%scores : !scores)
      seq_lens(%lens : !lens) {block_size = 16} -> !blocks, !tables
  %out = sparse_attn.paged_decode qkv(%q, %kv, %kv : !q, !cache, !cache)
      batch(%tables, %lens : !tables, !lens) blocks(%blocks : !blocks)
      block_counts(%counts : !tables) {block_size = 16} -> !q
  return %out : !q
}

// CHECK-LABEL: @one_key_more_is_not
// CHECK: select_decode
// CHECK-NEXT: paged_decode {{.*}} blocks(
func.func @one_key_more_is_not(%q: !q, %kv: !cache, %tables: !tables, %lens: !lens,
    %other: !lens) -> !q {
  %policy = sparse_attn.retain <window = 4, top_k = [#sparse_attn.top_k<8>]>
  %scores = sparse_attn.quest_scores qk(%q, %kv : !q, !cache)
      page_summaries(%kv : !cache) batch(%tables, %lens : !tables, !lens)
      {block_size = 16} -> !scores
  %blocks, %counts = sparse_attn.select_decode %policy scores(%scores : !scores)
      seq_lens(%lens : !lens) {block_size = 16} -> !blocks, !tables
  %out = sparse_attn.paged_decode qkv(%q, %kv, %kv : !q, !cache, !cache)
      batch(%tables, %lens : !tables, !lens) blocks(%blocks : !blocks)
      block_counts(%counts : !tables) {block_size = 16, max_seqlen_k = 65} -> !q
  return %out : !q
}

// CHECK-LABEL: @other_lengths_stay_apart
// CHECK: select_decode
// CHECK-NEXT: paged_decode {{.*}} blocks(
func.func @other_lengths_stay_apart(%q: !q, %kv: !cache, %tables: !tables, %lens: !lens,
    %other: !lens) -> !q {
  %policy = sparse_attn.retain <window = 4>
  %scores = sparse_attn.quest_scores qk(%q, %kv : !q, !cache)
      page_summaries(%kv : !cache) batch(%tables, %lens : !tables, !lens)
      {block_size = 16} -> !scores
  %blocks, %counts = sparse_attn.select_decode %policy scores(%scores : !scores)
      seq_lens(%other : !lens) {block_size = 16} -> !blocks, !tables
  %out = sparse_attn.paged_decode qkv(%q, %kv, %kv : !q, !cache, !cache)
      batch(%tables, %lens : !tables, !lens) blocks(%blocks : !blocks)
      block_counts(%counts : !tables) {block_size = 16} -> !q
  return %out : !q
}

// Eight queries span up to eight blocks of one token.
// CHECK-LABEL: @window_does_not_cover_the_diagonal
// CHECK-NEXT: retain <window = 2, diagonal = true>
func.func @window_does_not_cover_the_diagonal(
    %q: !q, %kv: !cache, %tables: !tables, %lens: !lens) -> !q {
  %recent = sparse_attn.keep_window 2
  %own = sparse_attn.keep_diagonal
  %policy = sparse_attn.union %recent, %own
  %out = sparse_attn.paged_decode qkv(%q, %kv, %kv : !q, !cache, !cache)
      batch(%tables, %lens : !tables, !lens) policy(%policy) {block_size = 1} -> !q
  return %out : !q
}
