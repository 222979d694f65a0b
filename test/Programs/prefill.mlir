// RUN: sparse-run %s --entry alibi --output %t --input %vectors/prefill_alibi_i64.safetensors
// RUN: %compare %t result0 %vectors/prefill_alibi_i64.safetensors
// RUN: sparse-run %s --entry masked --output %t --input %vectors/prefill_masked_chunk.safetensors
// RUN: %compare %t out %vectors/prefill_masked_chunk.safetensors
// RUN: sparse-run %s --entry scores --output %t --input %vectors/scores_chunk.safetensors
// RUN: %compare %t result0 %vectors/scores_chunk.safetensors

// RUN: not sparse-run %s --output %t.out --input %t 2>&1 | FileCheck %s
// CHECK: the entry must be named, since there are several: alibi, masked, scores

// Static shapes, f16 and i64.
func.func @alibi(
    %q: tensor<54x4x64xf16> {sparse_attn.name = "q"},
    %k: tensor<34x2x8x64xf16> {sparse_attn.name = "k_cache"},
    %v: tensor<34x2x8x64xf16> {sparse_attn.name = "v_cache"},
    %tables: tensor<4x20xi64> {sparse_attn.name = "block_tables"},
    %lens: tensor<4xi64> {sparse_attn.name = "seq_lens"},
    %cu: tensor<5xi64> {sparse_attn.name = "cu_seqlens_q"},
    %slopes: tensor<4xf32> {sparse_attn.name = "alibi_slopes"}
) -> tensor<54x4x64xf16> {
  %out = sparse_attn.paged_prefill
      qkv(%q, %k, %v : tensor<54x4x64xf16>, tensor<34x2x8x64xf16>, tensor<34x2x8x64xf16>)
      batch(%tables, %lens, %cu : tensor<4x20xi64>, tensor<4xi64>, tensor<5xi64>)
      alibi_slopes(%slopes : tensor<4xf32>) {scale = 0.125} -> tensor<54x4x64xf16>
  return %out : tensor<54x4x64xf16>
}

// On memrefs.
!q = memref<?x2x128xbf16>
!cache = memref<?x1x16x128xbf16>
func.func @masked(
    %q: !q {sparse_attn.name = "q"},
    %k: !cache {sparse_attn.name = "k_cache"},
    %v: !cache {sparse_attn.name = "v_cache"},
    %tables: memref<1x?xi32> {sparse_attn.name = "block_tables"},
    %lens: memref<1xi32> {sparse_attn.name = "seq_lens"},
    %cu: memref<2xi32> {sparse_attn.name = "cu_seqlens_q"},
    %mask: memref<1x2x?x?xui8> {sparse_attn.name = "mask"}
) -> (!q {sparse_attn.name = "out"}) {
  %c0 = arith.constant 0 : index
  %tokens = memref.dim %q, %c0 : !q
  %out = memref.alloc(%tokens) : !q
  sparse_attn.paged_prefill qkv(%q, %k, %v : !q, !cache, !cache)
      batch(%tables, %lens, %cu : memref<1x?xi32>, memref<1xi32>, memref<2xi32>)
      mask(%mask : memref<1x2x?x?xui8>) outs(%out : !q)
  return %out : !q
}

// Through a helper function.
!t3 = tensor<?x?x?xbf16>
!t4 = tensor<?x?x?x?xbf16>
!lens = tensor<?xi32>
func.func private @helper(%q: !t3, %k: !t4, %v: !t4, %tables: tensor<?x?xi32>,
                          %lens: !lens, %cu: !lens) -> !t4 {
  %scores = sparse_attn.stem_scores qkv(%q, %k, %v : !t3, !t4, !t4)
      batch(%tables, %lens, %cu : tensor<?x?xi32>, !lens, !lens)
      {max_seqlen_q = 140, max_seqlen_k = 500} -> !t4
  return %scores : !t4
}
func.func @scores(
    %q: !t3 {sparse_attn.name = "q"},
    %k: !t4 {sparse_attn.name = "k_cache"},
    %v: !t4 {sparse_attn.name = "v_cache"},
    %tables: tensor<?x?xi32> {sparse_attn.name = "block_tables"},
    %lens: !lens {sparse_attn.name = "seq_lens"},
    %cu: !lens {sparse_attn.name = "cu_seqlens_q"}
) -> !t4 {
  %scores = call @helper(%q, %k, %v, %tables, %lens, %cu)
      : (!t3, !t4, !t4, tensor<?x?xi32>, !lens, !lens) -> !t4
  return %scores : !t4
}
