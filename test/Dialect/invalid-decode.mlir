// RUN: sparse-opt %s --split-input-file --verify-diagnostics

!q = tensor<?x?x?xbf16>
!cache = tensor<?x?x?x?xbf16>
!tables = tensor<?x?xi32>
!lens = tensor<?xi32>
func.func @unsized_blocks(%q: !q, %kv: !cache, %tables: !tables, %lens: !lens) {
  // expected-error @below {{'block_size' is required with 'blocks'}}
  %out = sparse_attn.paged_decode qkv(%q, %kv, %kv : !q, !cache, !cache)
      batch(%tables, %lens : !tables, !lens) blocks(%tables : !tables) -> !q
  return
}

// -----

!q = tensor<?x?x?xbf16>
!cache = tensor<?x?x?x?xbf16>
!tables = tensor<?x?xi32>
!lens = tensor<?xi32>
func.func @top_k(%q: !q, %kv: !cache, %tables: !tables, %lens: !lens) {
  %policy = sparse_attn.keep_top_k 4
  // expected-error @below {{apply it with 'sparse_attn.select_decode'}}
  %out = sparse_attn.paged_decode qkv(%q, %kv, %kv : !q, !cache, !cache)
      batch(%tables, %lens : !tables, !lens) policy(%policy) -> !q
  return
}

// -----

!q = tensor<?x?x?xbf16>
!cache = tensor<?x?x?x?xbf16>
!tables = tensor<?x?xi32>
!lens = tensor<?xi32>
func.func @no_split(%q: !q, %kv: !cache, %tables: !tables, %lens: !lens) {
  // expected-error @below {{'split_size' must be at least 1, but is 0}}
  %out = sparse_attn.paged_decode qkv(%q, %kv, %kv : !q, !cache, !cache)
      batch(%tables, %lens : !tables, !lens) {split_size = 0} -> !q
  return
}

// -----

!q = tensor<?x?x?xbf16>
!cache = tensor<?x?x?x?xbf16>
!tables = tensor<?x?xi32>
!lens = tensor<?xi32>
func.func @split_in_one_pass(%q: !q, %kv: !cache, %tables: !tables, %lens: !lens) {
  // expected-error @below {{'split_size' needs the variant 'split'}}
  %out = sparse_attn.paged_decode qkv(%q, %kv, %kv : !q, !cache, !cache)
      batch(%tables, %lens : !tables, !lens) variant = one_pass
      {split_size = 64} -> !q
  return
}

// -----

!q = tensor<?x?x?xbf16>
!cache = tensor<?x?x?x?xbf16>
!tables = tensor<?x?xi32>
!lens = tensor<?xi32>
func.func @two_block_sizes(%q: !q, %kv: !cache, %tables: !tables, %lens: !lens,
    %scores: tensor<?x?x?xf32>) {
  %policy = sparse_attn.keep_top_k 4
  %blocks:2 = sparse_attn.select_decode %policy scores(%scores : tensor<?x?x?xf32>)
      seq_lens(%lens : !lens) {block_size = 16} -> tensor<?x?x?xi32>, !tables
  // expected-error @below {{has a 'block_size' of 32, but its 'blocks' was made with 16}}
  %out = sparse_attn.paged_decode qkv(%q, %kv, %kv : !q, !cache, !cache)
      batch(%tables, %lens : !tables, !lens)
      blocks(%blocks#0 : tensor<?x?x?xi32>) {block_size = 32} -> !q
  return
}

// -----

!q = tensor<?x?x?xbf16>
!cache = tensor<?x?x?x?xbf16>
!tables = tensor<?x?xi32>
!lens = tensor<?xi32>
func.func @alibi_with_no_positions(%q: !q, %kv: !cache, %tables: !tables, %lens: !lens,
    %short: tensor<?x?x2x?xi32>, %slopes: tensor<?xf32>) {
  // expected-error @below {{carry no positions, so they cannot go with 'alibi_slopes'}}
  %out = sparse_attn.paged_decode qkv(%q, %kv, %kv : !q, !cache, !cache)
      batch(%short, %tables : tensor<?x?x2x?xi32>, !tables)
      alibi_slopes(%slopes : tensor<?xf32>) -> !q
  return
}

// -----

!q = tensor<?x?x?xbf16>
!cache = tensor<?x?x?x?xbf16>
!tables = tensor<?x?xi32>
!lens = tensor<?xi32>
func.func @diagonal_of_a_list(%q: !q, %kv: !cache, %tables: !tables, %lens: !lens) {
  %policy = sparse_attn.keep_diagonal
  // expected-error @below {{a list has no queries}}
  %0:2 = sparse_attn.select_list %policy list(%tables, %lens : !tables, !lens)
      -> !tables, !lens
  return
}

// -----

!q = tensor<?x?x?xbf16>
!cache = tensor<?x?x?x?xbf16>
!tables = tensor<?x?xi32>
!lens = tensor<?xi32>
func.func @no_counts(%q: !q, %kv: !cache, %tables: !tables, %lens: !lens) {
  // expected-error @below {{must have two outputs, as results or as 'outs', but has 1}}
  %0 = sparse_attn.vertical_slash list(%tables, %lens : !tables, !lens) -> !tables
  return
}

// -----

!q = tensor<?x?x?xbf16>
!cache = tensor<?x?x?x?xbf16>
!tables = tensor<?x?xi32>
!lens = tensor<?xi32>
func.func @unpaired(%q: !q, %kv: !cache, %tables: !tables, %lens: !lens, %lse: tensor<?x?xf32>) {
  // expected-error @below {{as many 'partial_lse', but has 2 and 1}}
  %0 = sparse_attn.merge_states partial_out(%q, %q : !q, !q)
      partial_lse(%lse : tensor<?x?xf32>) -> !q
  return
}

// -----

!q = tensor<?x?x?xbf16>
!cache = tensor<?x?x?x?xbf16>
!tables = tensor<?x?xi32>
!lens = tensor<?xi32>
func.func @one_cache_returned(%q: !q, %kv: !cache, %tables: !tables, %lens: !lens) {
  // expected-error @below {{must first return what it updates}}
  %0 = sparse_attn.append_kv_cache cache(%kv, %kv : !cache, !cache)
      batch(%tables, %lens : !tables, !lens) kv(%q, %q : !q, !q) -> !cache
  return
}

// -----

!q = tensor<?x?x?xbf16>
!cache = tensor<?x?x?x?xbf16>
!tables = tensor<?x?xi32>
!lens = tensor<?xi32>
func.func @no_cache_returned(%q: !q, %kv: !cache, %tables: !tables, %lens: !lens) {
  // expected-error @below {{must take memrefs, since it has no results}}
  sparse_attn.append_kv_cache cache(%kv, %kv : !cache, !cache)
      batch(%tables, %lens : !tables, !lens) kv(%q, %q : !q, !q)
  return
}
