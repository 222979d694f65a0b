// RUN: sparse-opt %s --sparse-attn-bufferize --canonicalize --split-input-file \
// RUN:   --verify-diagnostics | FileCheck %s

!q = tensor<300x8x64xf16>
!cache = tensor<50x2x16x64xf16>
!tables = tensor<3x40xi32>

// CHECK-LABEL: @sizes
// CHECK-SAME: %arg0: memref<300x8x64xf16, strided<[?, ?, ?], offset: ?>>
// CHECK: memref.alloc() {{.*}} : memref<3x8x3x5xbf16>
// CHECK: memref.alloc() {{.*}} : memref<8x5x2xbf16>
// CHECK: %[[OUT:.*]] = memref.alloc() {{.*}} : memref<300x8x64xf16>
// CHECK: memref.alloc() {{.*}} : memref<300x8xf32>
// CHECK-NEXT: %[[LSE:.*]] = memref.cast
// CHECK: paged_prefill {{.*}} outs(%[[OUT]], %[[LSE]]
// CHECK-NOT: memref.copy
func.func @sizes(%q: !q, %kv: !cache, %tables: !tables, %lens: tensor<3xi32>,
                 %cu: tensor<4xi32>)
    -> (tensor<?x?x?x?xbf16>, tensor<?x?x?xbf16>, !q, tensor<?x?xf32>) {
  %padded = sparse_attn.stem_scores qkv(%q, %kv, %kv : !q, !cache, !cache)
      batch(%tables, %lens, %cu : !tables, tensor<3xi32>, tensor<4xi32>)
      -> tensor<?x?x?x?xbf16>
  %packed = sparse_attn.stem_scores qkv(%q, %kv, %kv : !q, !cache, !cache)
      batch(%tables, %lens, %cu : !tables, tensor<3xi32>, tensor<4xi32>)
      {max_seqlen_k = 129} -> tensor<?x?x?xbf16>
  %out, %lse = sparse_attn.paged_prefill qkv(%q, %kv, %kv : !q, !cache, !cache)
      batch(%tables, %lens, %cu : !tables, tensor<3xi32>, tensor<4xi32>)
      -> !q, tensor<?x?xf32>
  return %padded, %packed, %out, %lse
      : tensor<?x?x?x?xbf16>, tensor<?x?x?xbf16>, !q, tensor<?x?xf32>
}

// -----

!lens = tensor<?xi32>
func.func @unsized(%lens: !lens, %cu: !lens) -> tensor<?x?x?x?xui8> {
  %policy = sparse_attn.keep_diagonal
  // expected-error @below {{needs scores, a static size, or 'max_seqlen_q' and 'max_seqlen_k' to size dimension 3}}
  // expected-error @below {{failed to bufferize op}}
  %mask = sparse_attn.select %policy seq_lens(%lens : !lens) cu_seqlens_q(%cu : !lens)
      {max_seqlen_q = 100} -> tensor<?x?x?x?xui8>
  return %mask : tensor<?x?x?x?xui8>
}
