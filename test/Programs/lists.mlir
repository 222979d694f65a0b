// RUN: sparse-run %s --entry chunk --input %vectors/vertical_slash_prefill.safetensors --output %t
// RUN: %compare %t result0 %vectors/vertical_slash_prefill.safetensors
// RUN: %compare %t result1 %vectors/vertical_slash_prefill.safetensors 1
// RUN: sparse-run %s --entry decode --input %vectors/vertical_slash_decode.safetensors --output %t
// RUN: %compare %t result0 %vectors/vertical_slash_decode.safetensors
// RUN: %compare %t result1 %vectors/vertical_slash_decode.safetensors 1
// RUN: sparse-run %s --entry gather --input %vectors/gather_pages.safetensors --output %t
// RUN: %compare %t result0 %vectors/gather_pages.safetensors
// RUN: %compare %t result1 %vectors/gather_pages.safetensors 1

!matrix = tensor<?x?xi32>
!lens = tensor<?xi32>
!pages = tensor<?x2x?xi32>
!tables = tensor<?x?x2x?xi32>

func.func @chunk(%ids: !matrix {sparse_attn.name = "available_blocks"},
                 %counts: !lens {sparse_attn.name = "counts"},
                 %chunks: !lens {sparse_attn.name = "query_chunk_idx"})
    -> (!matrix, !lens) {
  %0:2 = sparse_attn.vertical_slash list(%ids, %counts : !matrix, !lens)
      query_chunk_idx(%chunks : !lens) -> !matrix, !lens
  return %0#0, %0#1 : !matrix, !lens
}

func.func @decode(%ids: !matrix {sparse_attn.name = "available_blocks"},
                  %counts: !lens {sparse_attn.name = "counts"}) -> (!matrix, !lens) {
  %0:2 = sparse_attn.vertical_slash list(%ids, %counts : !matrix, !lens)
      -> !matrix, !lens
  return %0#0, %0#1 : !matrix, !lens
}

func.func @gather(%pages: !pages {sparse_attn.name = "kv_page_offsets"},
                  %lens: !lens {sparse_attn.name = "seq_lens"},
                  %indices: !matrix {sparse_attn.name = "indices"},
                  %offsets: !lens {sparse_attn.name = "offsets"}) -> (!tables, !matrix) {
  %0:2 = sparse_attn.gather_kv_page_offsets batch(%pages, %lens : !pages, !lens)
      indices(%indices, %offsets : !matrix, !lens) {tokens_per_page = 64}
      -> !tables, !matrix
  return %0#0, %0#1 : !tables, !matrix
}
