// RUN: sparse-opt %s --sparse-attn-select-dispatch --verify-diagnostics | FileCheck %s

// CHECK-LABEL: @narrow
// CHECK: variant = short
func.func @narrow(%logits: tensor<8x8192xf32>, %lens: tensor<?xi32>) {
  // expected-remark @below {{variant 'short': no row fits more than a short one}}
  %0 = sparse_attn.top_k_per_row_decode 64 of %logits : tensor<8x8192xf32>
      seq_lens(%lens : tensor<?xi32>) -> tensor<?x64xi32>
  return
}

// CHECK-LABEL: @padded_width_with_hint
// CHECK: variant = short
func.func @padded_width_with_hint(%logits: tensor<8x262144xf32>, %lens: tensor<?xi32>) {
  // expected-remark @below {{variant 'short': max_seqlen says that rows are short}}
  %0 = sparse_attn.top_k_per_row_decode 64 of %logits : tensor<8x262144xf32>
      seq_lens(%lens : tensor<?xi32>) {max_seqlen = 2048} -> tensor<?x64xi32>
  return
}

// CHECK-LABEL: @padded_width_alone
// CHECK: variant = adaptive
func.func @padded_width_alone(%logits: tensor<8x262144xf32>, %lens: tensor<?xi32>) {
  // expected-remark @below {{variant 'adaptive': with no max_seqlen, only the device knows how long rows are}}
  %0 = sparse_attn.top_k_per_row_decode 64 of %logits : tensor<8x262144xf32>
      seq_lens(%lens : tensor<?xi32>) -> tensor<?x64xi32>
  return
}

// CHECK-LABEL: @padded_stride
// CHECK: variant = short
func.func @padded_stride(%logits: memref<8x2048xf32, strided<[262144, 1]>>, %lens: memref<?xi32>, %out: memref<?x64xi32>) {
  // expected-remark @below {{variant 'short': no row fits more than a short one}}
  sparse_attn.top_k_per_row_decode 64 of %logits : memref<8x2048xf32, strided<[262144, 1]>>
      seq_lens(%lens : memref<?xi32>) outs(%out : memref<?x64xi32>)
  return
}

// CHECK-LABEL: @all_dynamic
// CHECK: variant = adaptive
func.func @all_dynamic(%logits: tensor<?x?xf32>, %lens: tensor<?xi32>) {
  // expected-remark @below {{variant 'adaptive': with no max_seqlen}}
  %0 = sparse_attn.top_k_per_row_decode 64 of %logits : tensor<?x?xf32>
      seq_lens(%lens : tensor<?xi32>) -> tensor<?x64xi32>
  return
}

// CHECK-LABEL: @dynamic_rows
// CHECK: variant = adaptive
func.func @dynamic_rows(%logits: tensor<?x?xf32>, %lens: tensor<?xi32>) {
  // expected-remark @below {{variant 'adaptive': rows may be long, and may be few or many}}
  %0 = sparse_attn.top_k_per_row_decode 64 of %logits : tensor<?x?xf32>
      seq_lens(%lens : tensor<?xi32>) {max_seqlen = 32768} -> tensor<?x64xi32>
  return
}

// CHECK-LABEL: @few_long_rows
// CHECK: variant = cluster
func.func @few_long_rows(%logits: tensor<132x?xf32>, %lens: tensor<?xi32>) {
  // expected-remark @below {{variant 'cluster': rows are long, and too few to fill the GPU}}
  %0 = sparse_attn.top_k_per_row_decode 64 of %logits : tensor<132x?xf32>
      seq_lens(%lens : tensor<?xi32>) {max_seqlen = 8193} -> tensor<?x64xi32>
  return
}

// CHECK-LABEL: @many_long_rows
// CHECK: variant = long
func.func @many_long_rows(%logits: tensor<133x?xf32>, %lens: tensor<?xi32>) {
  // expected-remark @below {{variant 'long': rows are long, and enough to fill the GPU}}
  %0 = sparse_attn.top_k_per_row_decode 64 of %logits : tensor<133x?xf32>
      seq_lens(%lens : tensor<?xi32>) {max_seqlen = 49152} -> tensor<?x64xi32>
  return
}

// CHECK-LABEL: @many_very_long_rows
// CHECK: variant = cluster
func.func @many_very_long_rows(%logits: tensor<133x?xf32>, %lens: tensor<?xi32>) {
  // expected-remark @below {{variant 'cluster': rows are too long for one block to read once}}
  %0 = sparse_attn.top_k_per_row_decode 64 of %logits : tensor<133x?xf32>
      seq_lens(%lens : tensor<?xi32>) {max_seqlen = 49153} -> tensor<?x64xi32>
  return
}

// CHECK-LABEL: @small_target
// CHECK: variant = long
func.func @small_target(%logits: tensor<64x?xf32>, %lens: tensor<?xi32>)
    attributes {sparse_attn.target = #sparse_attn.target<multiprocessors = 16>} {
  // expected-remark @below {{variant 'long': rows are long, and enough to fill the GPU}}
  %0 = sparse_attn.top_k_per_row_decode 64 of %logits : tensor<64x?xf32>
      seq_lens(%lens : tensor<?xi32>) {max_seqlen = 32768} -> tensor<?x64xi32>
  return
}

// CHECK-LABEL: @no_clusters
// CHECK: variant = long {max_cluster_size = 1
func.func @no_clusters(%logits: tensor<1x?xf32>, %lens: tensor<?xi32>)
    attributes {sparse_attn.target = #sparse_attn.target<max_cluster_size = 1>} {
  // expected-remark @below {{variant 'long': the target has no clusters}}
  %0 = sparse_attn.top_k_per_row_decode 64 of %logits : tensor<1x?xf32>
      seq_lens(%lens : tensor<?xi32>) -> tensor<?x64xi32>
  return
}

// CHECK-LABEL: @overridden
// CHECK: variant = cluster
func.func @overridden(%logits: tensor<8x2048xf32>, %lens: tensor<?xi32>) {
  // expected-remark @below {{variant 'cluster': the program asks for it}}
  %0 = sparse_attn.top_k_per_row_decode 64 of %logits : tensor<8x2048xf32>
      seq_lens(%lens : tensor<?xi32>) variant = cluster -> tensor<?x64xi32>
  return
}
