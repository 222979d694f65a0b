// RUN: sparse-opt %s --sparse-attn-select-dispatch --verify-diagnostics | FileCheck %s

!q = tensor<?x32x?xbf16>
!single = tensor<8x32x?xbf16>
!several = tensor<64x32x?xbf16>
!cache = tensor<?x8x16x?xbf16>
!tables = tensor<?x8192xi32>
!open = tensor<?x?xi32>
!lens = tensor<?xi32>
!one = tensor<1xi32>
!eight = tensor<8xi32>

// CHECK-LABEL: @no_bound
// CHECK: paged_decode {{.*}}>) variant = adaptive
func.func @no_bound(%q: !q, %kv: !cache, %tables: !tables, %lens: !eight) {
  // expected-remark @below {{variant 'adaptive': requests may be long}}
  %out = sparse_attn.paged_decode qkv(%q, %kv, %kv : !q, !cache, !cache)
      batch(%tables, %lens : !tables, !eight) -> !q
  return
}

// CHECK-LABEL: @one_request
// CHECK: paged_decode {{.*}}>) variant = split
func.func @one_request(%q: !q, %kv: !cache, %tables: !tables, %lens: !one) {
  // expected-remark @below {{variant 'split': the one request may be long}}
  %out = sparse_attn.paged_decode qkv(%q, %kv, %kv : !q, !cache, !cache)
      batch(%tables, %lens : !tables, !one) -> !q
  return
}

// CHECK-LABEL: @few_keys
// CHECK: paged_decode {{.*}}>) variant = one_pass
func.func @few_keys(%q: !q, %kv: !cache, %tables: !tables, %lens: !lens) {
  // expected-remark @below {{variant 'one_pass': there are too few keys}}
  %out = sparse_attn.paged_decode qkv(%q, %kv, %kv : !q, !cache, !cache)
      batch(%tables, %lens : !tables, !lens) {max_seqlen_k = 512} -> !q
  return
}

// CHECK-LABEL: @cluster_suffices
// CHECK: paged_decode {{.*}}>) variant = one_pass
func.func @cluster_suffices(%q: !q, %kv: !cache, %tables: !tables, %lens: !eight) {
  // expected-remark @below {{variant 'one_pass': keys are few enough}}
  %out = sparse_attn.paged_decode qkv(%q, %kv, %kv : !q, !cache, !cache)
      batch(%tables, %lens : !tables, !eight) {max_seqlen_k = 4096, max_seqlen_q = 4} -> !q
  return
}

// CHECK-LABEL: @cluster_does_not
// CHECK: paged_decode {{.*}}>) variant = adaptive
func.func @cluster_does_not(%q: !q, %kv: !cache, %tables: !tables, %lens: !eight) {
  // expected-remark @below {{variant 'adaptive'}}
  %out = sparse_attn.paged_decode qkv(%q, %kv, %kv : !q, !cache, !cache)
      batch(%tables, %lens : !tables, !eight) {max_seqlen_k = 4097} -> !q
  return
}

// CHECK-LABEL: @queries_decide
// CHECK: paged_decode {{.*}}>) variant = one_pass
// CHECK: paged_decode {{.*}}>) variant = adaptive
// CHECK: paged_decode {{.*}}>) {max_seqlen_k
func.func @queries_decide(%single: !single, %several: !several, %q: !q, %kv: !cache,
    %tables: !tables, %lens: !eight) {
  // expected-remark @below {{variant 'one_pass': keys are few enough}}
  %0 = sparse_attn.paged_decode qkv(%single, %kv, %kv : !single, !cache, !cache)
      batch(%tables, %lens : !tables, !eight) {max_seqlen_k = 4096} -> !single
  // expected-remark @below {{variant 'adaptive'}}
  %1 = sparse_attn.paged_decode qkv(%several, %kv, %kv : !several, !cache, !cache)
      batch(%tables, %lens : !tables, !eight) {max_seqlen_k = 4096} -> !several
  // expected-remark @below {{variant left to the launch: the number of queries or heads is dynamic}}
  %2 = sparse_attn.paged_decode qkv(%q, %kv, %kv : !q, !cache, !cache)
      batch(%tables, %lens : !tables, !eight) {max_seqlen_k = 4096} -> !q
  return
}

// CHECK-LABEL: @short_parts
// CHECK: paged_decode {{.*}}>) variant = split
func.func @short_parts(%q: tensor<2x32x?xbf16>, %kv: !cache, %tables: !tables,
    %lens: tensor<2xi32>) {
  // expected-remark @below {{variant 'split': keys are too few to repay sharing them out}}
  %out = sparse_attn.paged_decode qkv(%q, %kv, %kv : tensor<2x32x?xbf16>, !cache, !cache)
      batch(%tables, %lens : !tables, tensor<2xi32>) {max_seqlen_k = 16384} -> tensor<2x32x?xbf16>
  return
}

// CHECK-LABEL: @unknown_batch
// CHECK: paged_decode {{.*}}>) {max_seqlen_k
func.func @unknown_batch(%q: !q, %kv: !cache, %tables: !tables, %lens: !lens) {
  // expected-remark @below {{variant left to the launch: the size of the batch is dynamic}}
  %out = sparse_attn.paged_decode qkv(%q, %kv, %kv : !q, !cache, !cache)
      batch(%tables, %lens : !tables, !lens) {max_seqlen_k = 4096} -> !q
  return
}

// CHECK-LABEL: @fixed_split
// CHECK: paged_decode {{.*}}>) variant = split
func.func @fixed_split(%q: !q, %kv: !cache, %tables: !tables, %lens: !eight) {
  // expected-remark @below {{variant 'split': split_size fixes the parts}}
  %out = sparse_attn.paged_decode qkv(%q, %kv, %kv : !q, !cache, !cache)
      batch(%tables, %lens : !tables, !eight) {split_size = 256} -> !q
  return
}

// CHECK-LABEL: @named
// CHECK: paged_decode {{.*}}>) variant = one_pass
func.func @named(%q: !q, %kv: !cache, %tables: !tables, %lens: !eight) {
  // expected-remark @below {{variant 'one_pass': the program asks for it}}
  %out = sparse_attn.paged_decode qkv(%q, %kv, %kv : !q, !cache, !cache)
      batch(%tables, %lens : !tables, !eight) variant = one_pass -> !q
  return
}

// CHECK-LABEL: @room_for_ties
// CHECK: paged_decode {{.*}}>) variant = one_pass {block_size = 16 : i64, max_seqlen_q = 1 : i64, usual_blocks = 256 : i64}
func.func @room_for_ties(%q: !q, %kv: !cache, %tables: !tables, %lens: !one,
    %scores: tensor<?x?x?xf32>) {
  %policy = sparse_attn.keep_top_k 256
  %blocks:2 = sparse_attn.select_decode %policy scores(%scores : tensor<?x?x?xf32>)
      seq_lens(%lens : !one) {block_size = 16} -> tensor<?x?x?xi32>, !open
  // expected-remark @below {{variant 'one_pass'}}
  %out = sparse_attn.paged_decode qkv(%q, %kv, %kv : !q, !cache, !cache)
      batch(%tables, %lens : !tables, !one)
      blocks(%blocks#0 : tensor<?x?x?xi32>) {block_size = 16, max_seqlen_q = 1} -> !q
  return
}

// CHECK-LABEL: @unknown_tables
// CHECK-NOT: variant
func.func @unknown_tables(%q: !q, %kv: !cache, %tables: !open, %lens: !eight) {
  // expected-remark @below {{variant left to the launch: the room for keys is dynamic}}
  %out = sparse_attn.paged_decode qkv(%q, %kv, %kv : !q, !cache, !cache)
      batch(%tables, %lens : !open, !eight) -> !q
  return
}
