// Decode on the tables of a gather, which the compiler fuses away.

!q = tensor<?x?x?xbf16>
!cache = tensor<?x?x16x?xbf16>
!pages = tensor<?x2x?xi32>
!lens = tensor<?xi32>
!matrix = tensor<?x?xi32>
!tables = tensor<?x?x2x?xi32>

func.func @gathered(%q: !q, %k: !cache, %v: !cache, %pages: !pages, %lens: !lens,
                    %indices: !matrix, %offsets: !lens) -> !q {
  %tables, %kept = sparse_attn.gather_kv_page_offsets
      batch(%pages, %lens : !pages, !lens)
      indices(%indices, %offsets : !matrix, !lens)
      {tokens_per_page = 16} -> !tables, !matrix
  %out = sparse_attn.paged_decode qkv(%q, %k, %v : !q, !cache, !cache)
      batch(%tables, %kept : !tables, !matrix) -> !q
  return %out : !q
}
