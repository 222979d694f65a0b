// Three layers of attention and a residual sum, on one request of 64 tokens.
// Keys are 0 and the value of token j is j + 1, so a layer adds the mean of
// j + 1 over the keys that it sees: 32.5 if dense, and 56.5 on the last page.
// The second layer is dense, so the result is 56.5 + 32.5 + 56.5 = 145.5.

!q = tensor<1x1x64xf16>
!cache = tensor<4x1x16x64xf16>
!tables = tensor<1x4xi32>
!lens = tensor<1xi32>

func.func private @layer(%x: !q, %k: !cache, %v: !cache, %is_dense: i1) -> !q {
  %tables = arith.constant dense<[[0, 1, 2, 3]]> : !tables
  %lens = arith.constant dense<64> : !lens
  %attended = scf.if %is_dense -> !q {
    %all = sparse_attn.paged_decode qkv(%x, %k, %v : !q, !cache, !cache)
        batch(%tables, %lens : !tables, !lens) -> !q
    scf.yield %all : !q
  } else {
    %policy = sparse_attn.keep_window 1
    %recent = sparse_attn.paged_decode qkv(%x, %k, %v : !q, !cache, !cache)
        batch(%tables, %lens : !tables, !lens) policy(%policy)
        {block_size = 16} -> !q
    scf.yield %recent : !q
  }
  %sum = linalg.add ins(%x, %attended : !q, !q) outs(%attended : !q) -> !q
  return %sum : !q
}

func.func @main() -> f32 {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c3 = arith.constant 3 : index
  %first = arith.constant dense<0.0> : !q
  %k = arith.constant dense<0.0> : !cache
  %empty = tensor.empty() : !cache
  %v = linalg.map outs(%empty : !cache) (%old: f16) {
    %page = linalg.index 0 : index
    %slot = linalg.index 2 : index
    %count = affine.apply affine_map<(p, s) -> (16 * p + s + 1)>(%page, %slot)
    %narrow = arith.index_cast %count : index to i32
    %value = arith.sitofp %narrow : i32 to f16
    linalg.yield %value : f16
  }
  %last = scf.for %i = %c0 to %c3 step %c1 iter_args(%x = %first) -> !q {
    %is_dense = arith.cmpi eq, %i, %c1 : index
    %next = func.call @layer(%x, %k, %v, %is_dense) : (!q, !cache, !cache, i1) -> !q
    scf.yield %next : !q
  }
  %half = tensor.extract %last[%c0, %c0, %c0] : !q
  %result = arith.extf %half : f16 to f32
  return %result : f32
}
