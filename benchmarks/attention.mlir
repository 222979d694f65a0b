// Attention alone, as the prefill suite times it.

!q = tensor<?x?x?xbf16>
!cache = tensor<?x?x?x?xbf16>
!tables = tensor<?x?xi32>
!lens = tensor<?xi32>
!mask = tensor<?x?x?x?xui8>

func.func @dense(%q: !q, %k: !cache, %v: !cache, %tables: !tables, %lens: !lens,
                 %cu: !lens) -> !q {
  %out = sparse_attn.paged_prefill qkv(%q, %k, %v : !q, !cache, !cache)
      batch(%tables, %lens, %cu : !tables, !lens, !lens) -> !q
  return %out : !q
}

func.func @masked(%q: !q, %k: !cache, %v: !cache, %tables: !tables, %lens: !lens,
                  %cu: !lens, %mask: !mask) -> !q {
  %out = sparse_attn.paged_prefill qkv(%q, %k, %v : !q, !cache, !cache)
      batch(%tables, %lens, %cu : !tables, !lens, !lens) mask(%mask : !mask) -> !q
  return %out : !q
}
