// RUN: sparse-opt %s | sparse-opt | FileCheck %s
// RUN: sparse-opt %s --mlir-print-op-generic | sparse-opt | FileCheck %s
// RUN: sparse-opt %s --emit-bytecode | sparse-opt | FileCheck %s

// This file as version 1 of the bytecode stored it, which must always open.
// RUN: sparse-opt %S/Inputs/roundtrip.v1.mlirbc | FileCheck %s

!q = tensor<?x?x?xbf16>
!cache = tensor<?x?x?x?xbf16>
!tables = tensor<?x?xi32>
!lens = tensor<?xi32>
!scores = tensor<?x?x?x?xbf16>
!mask = tensor<?x?x?x?xui8>

// CHECK-LABEL: @policies
func.func @policies() -> !sparse_attn.policy {
  // CHECK-NEXT: keep_first 4
  %0 = sparse_attn.keep_first 4
  // CHECK-NEXT: keep_window 2
  %1 = sparse_attn.keep_window 2
  // CHECK-NEXT: keep_diagonal
  %2 = sparse_attn.keep_diagonal
  // CHECK-NEXT: keep_all_up_to 16
  %3 = sparse_attn.keep_all_up_to 16
  // CHECK-NEXT: keep_top_k -1 ties = lowest_index{{$}}
  %4 = sparse_attn.keep_top_k -1 ties = lowest_index
  // CHECK-NEXT: keep_top_k #sparse_attn.stem_schedule<alpha = 0.7, k_block_num_rate_large = 2.0, k_block_num_bias_large = -3>{{$}}
  %5 = sparse_attn.keep_top_k #sparse_attn.stem_schedule<
      k_block_num_bias_large = -3, alpha = 0.7, k_block_num_rate_large = 2.0>
  // CHECK-NEXT: retain <first = 1, diagonal = true, top_k = [#sparse_attn.top_k<8, lowest_index>, #sparse_attn.top_k<#sparse_attn.stem_schedule<>>]>
  %6 = sparse_attn.retain <first = 1, diagonal = true, top_k = [
      #sparse_attn.top_k<8, lowest_index>,
      #sparse_attn.top_k<#sparse_attn.stem_schedule<>>]>
  // CHECK-NEXT: union %0, %1, %2, %3, %4, %5, %6
  %7 = sparse_attn.union %0, %1, %2, %3, %4, %5, %6
  return %7 : !sparse_attn.policy
}

// CHECK-LABEL: @tensors
// CHECK-SAME: {sparse_attn.name = "slopes"}
func.func @tensors(%q: !q, %kv: !cache, %tables: !tables, %lens: !lens, %cu: !lens,
    %slopes: tensor<?xf32> {sparse_attn.name = "slopes"}) {
  // CHECK-NEXT: %[[SCORES:.*]] = sparse_attn.stem_scores qkv(%arg0, %arg1, %arg1 : {{.*}}) batch(%arg2, %arg3, %arg4 : {{.*}}) {lambda_mag = 5.000000e-01 : f64, max_total_keys = 4096 : i64} -> tensor<?x?x?x?xbf16>
  %scores = sparse_attn.stem_scores qkv(%q, %kv, %kv : !q, !cache, !cache)
      batch(%tables, %lens, %cu : !tables, !lens, !lens)
      {lambda_mag = 0.5, max_total_keys = 4096} -> !scores
  // CHECK-NEXT: stem_tpd %[[SCORES]] : {{.*}} lengths(%arg4, %arg3, %arg3 : {{.*}}) {window_size = 1 : i64} -> tensor<?x?x?x?xui8>
  %tpd = sparse_attn.stem_tpd %scores : !scores
      lengths(%cu, %lens, %lens : !lens, !lens, !lens) {window_size = 1} -> !mask
  %policy = sparse_attn.keep_first 1
  // CHECK: %[[MASK:.*]] = sparse_attn.select %[[POLICY:.*]] scores(%[[SCORES]] : {{.*}}) seq_lens(%arg3 : {{.*}}) cu_seqlens_q(%arg4 : {{.*}}) num_prompt_tokens(%arg3 : {{.*}}) -> tensor<?x?x?x?xui8>
  %mask = sparse_attn.select %policy scores(%scores : !scores)
      seq_lens(%lens : !lens) cu_seqlens_q(%cu : !lens)
      num_prompt_tokens(%lens : !lens) -> !mask
  // CHECK-NEXT: paged_prefill {{.*}} mask(%[[MASK]] : {{.*}}) alibi_slopes(%arg5 : tensor<?xf32>) {scale = 1.250000e-01 : f64} -> tensor<?x?x?xbf16>, tensor<?x?xf32>
  %out, %lse = sparse_attn.paged_prefill qkv(%q, %kv, %kv : !q, !cache, !cache)
      batch(%tables, %lens, %cu : !tables, !lens, !lens)
      mask(%mask : !mask) alibi_slopes(%slopes : tensor<?xf32>) {scale = 0.125}
      -> !q, tensor<?x?xf32>
  // CHECK-NEXT: paged_prefill {{.*}} policy(%[[POLICY]]) -> tensor<?x?x?xbf16>
  %direct = sparse_attn.paged_prefill qkv(%q, %kv, %kv : !q, !cache, !cache)
      batch(%tables, %lens, %cu : !tables, !lens, !lens) policy(%policy) -> !q
  return
}

// CHECK-LABEL: @fp8
func.func @fp8(%q: tensor<?x?x?xf8E4M3FN>, %kv: tensor<?x?x?x?xf8E4M3FN>,
    %tables: !tables, %lens: !lens, %one: tensor<f32>, %each: tensor<?x?x?xf32>,
    %sinks: tensor<?xf32>, %new: !q) {
  // CHECK-NEXT: paged_prefill {{.*}} q_scale(%arg4 : tensor<f32>) k_scale(%arg5 : {{.*}}) v_scale(%arg4 : {{.*}}) sinks(%arg6 : {{.*}}) q_positions(%arg3 : {{.*}}) k_positions(%arg3 : {{.*}}) variant = gathered {causal = false, softcap = 3.000000e+01 : f64} -> tensor<?x?x?xbf16>
  %out = sparse_attn.paged_prefill
      qkv(%q, %kv, %kv : tensor<?x?x?xf8E4M3FN>, tensor<?x?x?x?xf8E4M3FN>, tensor<?x?x?x?xf8E4M3FN>)
      batch(%tables, %lens, %lens : !tables, !lens, !lens)
      q_scale(%one : tensor<f32>) k_scale(%each : tensor<?x?x?xf32>) v_scale(%one : tensor<f32>)
      sinks(%sinks : tensor<?xf32>) q_positions(%lens : !lens) k_positions(%lens : !lens)
      variant = gathered {causal = false, softcap = 30.0} -> !q
  // CHECK-NEXT: :3 = sparse_attn.append_kv_cache {{.*}} k_scale(%arg5 : {{.*}}) v_scale(%arg4 : {{.*}}) batch
  %updated:3 = sparse_attn.append_kv_cache
      cache(%kv, %kv : tensor<?x?x?x?xf8E4M3FN>, tensor<?x?x?x?xf8E4M3FN>)
      k_scale(%each : tensor<?x?x?xf32>) v_scale(%one : tensor<f32>)
      batch(%tables, %lens : !tables, !lens) kv(%new, %new : !q, !q)
      -> tensor<?x?x?x?xf8E4M3FN>, tensor<?x?x?x?xf8E4M3FN>, tensor<?x?x?xf32>
  return
}

// CHECK-LABEL: @memrefs
func.func @memrefs(%lens: memref<2xui32>, %bits: memref<2x1x8x2xi32>,
                   %arena: memref<?xi8>, %offset: index) {
  %policy = sparse_attn.keep_diagonal
  // CHECK: select %0 seq_lens(%arg0 : memref<2xui32>) q_seq_lens(%arg0 : memref<2xui32>) outs(%arg1 : memref<2x1x8x2xi32>) scratch(%arg2, %arg3 : memref<?xi8>, index) {block_size = 16 : i64}
  sparse_attn.select %policy seq_lens(%lens : memref<2xui32>)
      q_seq_lens(%lens : memref<2xui32>) outs(%bits : memref<2x1x8x2xi32>)
      scratch(%arena, %offset : memref<?xi8>, index) {block_size = 16}
  return
}

// CHECK-LABEL: @top_k
// CHECK-SAME: #sparse_attn.target<max_cluster_size = 4>
func.func @top_k(%logits: tensor<?x?xf16>, %lens: !lens, %tables: !tables)
    attributes {sparse_attn.target = #sparse_attn.target<max_cluster_size = 4>} {
  // CHECK-NEXT: top_k_per_row_decode 8 of %arg0 : tensor<?x?xf16> seq_lens(%arg1 : tensor<?xi32>) order = any variant = cluster {next_n = 2 : i64} -> tensor<?x8xi32>
  %0 = sparse_attn.top_k_per_row_decode 8 of %logits : tensor<?x?xf16>
      seq_lens(%lens : !lens) order = any variant = cluster {next_n = 2}
      -> tensor<?x8xi32>
  // CHECK-NEXT: top_k_per_row_prefill 8 of %arg0 : {{.*}} range(%arg1, %arg1 : {{.*}}) request_ids(%arg1 : {{.*}}) block_tables(%arg2 : {{.*}}) {page_size = 64 : i64, relative} -> tensor<?x8xi32>, tensor<?x8xf16>
  %1:2 = sparse_attn.top_k_per_row_prefill 8 of %logits : tensor<?x?xf16>
      range(%lens, %lens : !lens, !lens) request_ids(%lens : !lens)
      block_tables(%tables : !tables) {page_size = 64, relative}
      -> tensor<?x8xi32>, tensor<?x8xf16>
  return
}
