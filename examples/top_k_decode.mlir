// The 2,048 best keys of each request. With no bound on their lengths, dispatch
// picks the kernel that adapts to them on the device.

!logits = tensor<?x?xf32>
!lens = tensor<?xi32>
!indices = tensor<?x2048xi32>

func.func @top_k_decode(
    %logits: !logits {sparse_attn.name = "logits"},
    %lens: !lens {sparse_attn.name = "seq_lens"}
) -> (!indices {sparse_attn.name = "indices"}) {
  %indices = sparse_attn.top_k_per_row_decode 2048 of %logits : !logits
      seq_lens(%lens : !lens) -> !indices
  return %indices : !indices
}
