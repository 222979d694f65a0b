// RUN: sparse-opt %s --sparse-attn-decompose | FileCheck %s

// CHECK-LABEL: @defaults
// CHECK-NEXT: %[[BEST:.*]] = sparse_attn.keep_top_k #sparse_attn.stem_schedule<>{{$}}
// CHECK-NEXT: %[[FIRST:.*]] = sparse_attn.keep_first 4
// CHECK-NEXT: %[[RECENT:.*]] = sparse_attn.keep_window 4
// CHECK-NEXT: %[[POLICY:.*]] = sparse_attn.union %[[BEST]], %[[FIRST]], %[[RECENT]]
// CHECK-NEXT: select %[[POLICY]] scores(%arg0 : {{.*}}) seq_lens(%arg2 : {{.*}}) q_seq_lens(%arg1 : {{.*}}) num_prompt_tokens(%arg3 : {{.*}}) -> tensor<1x2x3x4xui8>
!lens = tensor<1xi32>
func.func @defaults(%logits: tensor<1x2x3x4xbf16>, %queries: !lens, %keys: !lens,
                    %prompts: !lens) -> tensor<1x2x3x4xui8> {
  %mask = sparse_attn.stem_tpd %logits : tensor<1x2x3x4xbf16>
      lengths(%queries, %keys, %prompts : !lens, !lens, !lens)
      -> tensor<1x2x3x4xui8>
  return %mask : tensor<1x2x3x4xui8>
}

// CHECK-LABEL: @options_on_memrefs
// CHECK-NEXT: stem_schedule<alpha = 0.7, k_block_num_bias_large = 9>
// CHECK-NEXT: keep_first 0
// CHECK-NEXT: keep_window 1
// CHECK: select {{.*}} outs(%arg2 : memref<1x2x3x4xui8>) {block_size = 64 : i64}
func.func @options_on_memrefs(%logits: memref<1x2x3x4xbf16>, %lens: memref<1xi32>,
                              %mask: memref<1x2x3x4xui8>) {
  sparse_attn.stem_tpd %logits : memref<1x2x3x4xbf16>
      lengths(%lens, %lens, %lens : memref<1xi32>, memref<1xi32>, memref<1xi32>)
      outs(%mask : memref<1x2x3x4xui8>)
      {alpha = 0.7, k_block_num_bias_large = 9, initial_blocks = 0,
       window_size = 0, block_size = 64}
  return
}

// CHECK-LABEL: @vertical_slash
// CHECK-NEXT: %[[SHORT:.*]] = sparse_attn.keep_all_up_to 4
// CHECK-NEXT: %[[FIRST:.*]] = sparse_attn.keep_first 1
// CHECK-NEXT: %[[RECENT:.*]] = sparse_attn.keep_window 7
// CHECK-NEXT: %[[POLICY:.*]] = sparse_attn.union %[[SHORT]], %[[FIRST]], %[[RECENT]]
// CHECK-NEXT: select_list %[[POLICY]] list(%arg0, %arg1 : {{.*}}) query_chunk_idx(%arg2 : {{.*}})
!ids = tensor<1x9xi32>
func.func @vertical_slash(%ids: !ids, %counts: !lens, %chunks: !lens) -> !ids {
  %0:2 = sparse_attn.vertical_slash list(%ids, %counts : !ids, !lens)
      query_chunk_idx(%chunks : !lens) {local_window_blocks = 7} -> !ids, !lens
  return %0#0 : !ids
}
