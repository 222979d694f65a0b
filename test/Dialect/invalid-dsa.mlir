// RUN: sparse-opt %s --split-input-file --verify-diagnostics

!fp8 = tensor<?x16x128xf8E4M3FN>
!floats = tensor<?x?xf32>
!tables = tensor<?x?xi32>
!lens = tensor<?xi32>

func.func @heads(%q: !fp8, %f: !floats, %tables: !tables, %lens: !lens) {
  // expected-error @+1 {{'q' must have 32 or 64 heads in dimension 1, but has shape [?, 16, 128]}}
  %scores = sparse_attn.indexer_scores qk(%q, %q : !fp8, !fp8) k_scale(%f : !floats)
      weights(%f : !floats) batch(%tables, %lens : !tables, !lens) -> !floats
  return
}

// -----

func.func @values(%q: tensor<?x8x576xbf16>, %pool: tensor<?x576xbf16>, %slots: tensor<?x?xi32>) {
  // expected-error @+1 {{'out' must have size 512 (the channels of a value) in dimension 2}}
  %out = sparse_attn.sparse_mla %q : tensor<?x8x576xbf16> pool(%pool : tensor<?x576xbf16>)
      indices(%slots : tensor<?x?xi32>) {scale = 1.0} -> tensor<?x8x576xbf16>
  return
}

// -----

func.func @rows(%best: tensor<6x8xi32>, %tables: tensor<2x?xi32>) {
  // expected-error @+1 {{'indices' must have size 4 (next_n rows for each of 'block_tables'}}
  %slots = sparse_attn.map_slots %best : tensor<6x8xi32> block_tables(%tables : tensor<2x?xi32>)
      {page_size = 64, next_n = 2} -> tensor<6x8xi32>
  return
}
