// RUN: sparse-opt %s --sparse-attn-select-dispatch --split-input-file --verify-diagnostics

!q = tensor<4096x32x128xbf16>
!cache = tensor<?x8x16x128xbf16>
func.func @whole_bands(%q: !q, %kv: !cache, %tables: tensor<1x1024xi32>, %lens: tensor<?xi32>,
    %scale: tensor<1xf32>) -> !q {
  // expected-remark @below {{variant 'in_place': too few queries}}
  %out = sparse_attn.paged_prefill qkv(%q, %kv, %kv : !q, !cache, !cache)
      batch(%tables, %lens, %lens : tensor<1x1024xi32>, tensor<?xi32>, tensor<?xi32>)
      -> !q
  return %out : !q
}

// -----

!q = tensor<4097x32x128xbf16>
!cache = tensor<?x8x16x128xbf16>
func.func @whole_bands_read_often(%q: !q, %kv: !cache, %tables: tensor<1x1024xi32>, %lens: tensor<?xi32>,
    %scale: tensor<1xf32>) -> !q {
  // expected-remark @below {{variant 'gathered': many queries}}
  %out = sparse_attn.paged_prefill qkv(%q, %kv, %kv : !q, !cache, !cache)
      batch(%tables, %lens, %lens : tensor<1x1024xi32>, tensor<?xi32>, tensor<?xi32>)
      -> !q
  return %out : !q
}

// -----

!q = tensor<8192x32x128xbf16>
!cache = tensor<?x8x1x128xbf16>
func.func @small_pages(%q: !q, %kv: !cache, %tables: tensor<1x8192xi32>, %lens: tensor<?xi32>,
    %scale: tensor<1xf32>) -> !q {
  // expected-remark @below {{variant 'gathered': many queries}}
  %out = sparse_attn.paged_prefill qkv(%q, %kv, %kv : !q, !cache, !cache)
      batch(%tables, %lens, %lens : tensor<1x8192xi32>, tensor<?xi32>, tensor<?xi32>)
      -> !q
  return %out : !q
}

// -----

!q = tensor<2048x32x128xbf16>
!cache = tensor<?x8x16x128xf8E4M3FN>
func.func @fp8_chunk(%q: !q, %kv: !cache, %tables: tensor<1x8192xi32>, %lens: tensor<?xi32>,
    %scale: tensor<1xf32>) -> !q {
  // expected-remark @below {{variant 'gathered': many queries}}
  %out = sparse_attn.paged_prefill qkv(%q, %kv, %kv : !q, !cache, !cache)
      batch(%tables, %lens, %lens : tensor<1x8192xi32>, tensor<?xi32>, tensor<?xi32>)
      k_scale(%scale : tensor<1xf32>) v_scale(%scale : tensor<1xf32>) -> !q
  return %out : !q
}

// -----

!q = tensor<64x32x128xbf16>
!cache = tensor<?x8x16x128xf8E4M3FN>
func.func @few_queries(%q: !q, %kv: !cache, %tables: tensor<1x8192xi32>, %lens: tensor<?xi32>,
    %scale: tensor<1xf32>) -> !q {
  // expected-remark @below {{variant 'in_place': too few queries}}
  %out = sparse_attn.paged_prefill qkv(%q, %kv, %kv : !q, !cache, !cache)
      batch(%tables, %lens, %lens : tensor<1x8192xi32>, tensor<?xi32>, tensor<?xi32>)
      k_scale(%scale : tensor<1xf32>) v_scale(%scale : tensor<1xf32>) -> !q
  return %out : !q
}

// -----

!q = tensor<512x32x128xbf16>
!cache = tensor<?x8x16x128xf8E4M3FN>
func.func @only_decode(%q: !q, %kv: !cache, %tables: tensor<512x8192xi32>, %lens: tensor<?xi32>,
    %scale: tensor<1xf32>) -> !q {
  // expected-remark @below {{variant 'in_place': too few queries}}
  %out = sparse_attn.paged_prefill qkv(%q, %kv, %kv : !q, !cache, !cache)
      batch(%tables, %lens, %lens : tensor<512x8192xi32>, tensor<?xi32>, tensor<?xi32>)
      k_scale(%scale : tensor<1xf32>) v_scale(%scale : tensor<1xf32>) -> !q
  return %out : !q
}

// -----

!q = tensor<?x32x128xbf16>
!cache = tensor<?x8x16x128xf8E4M3FN>
func.func @dynamic(%q: !q, %kv: !cache, %tables: tensor<1x8192xi32>, %lens: tensor<?xi32>,
    %scale: tensor<1xf32>) -> !q {
  // expected-remark @below {{variant left to the launch: the sizes are dynamic}}
  %out = sparse_attn.paged_prefill qkv(%q, %kv, %kv : !q, !cache, !cache)
      batch(%tables, %lens, %lens : tensor<1x8192xi32>, tensor<?xi32>, tensor<?xi32>)
      k_scale(%scale : tensor<1xf32>) v_scale(%scale : tensor<1xf32>) -> !q
  return %out : !q
}
