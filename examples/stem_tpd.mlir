// Stem's selection from given block scores, with every default.

!logits = tensor<?x?x?x?xbf16>
!lens = tensor<?xi32>
!mask = tensor<?x?x?x?xui8>

func.func @stem_tpd(
    %logits: !logits {sparse_attn.name = "block_logits"},
    %queries: !lens {sparse_attn.name = "q_seq_lens"},
    %keys: !lens {sparse_attn.name = "kv_seq_lens"},
    %prompts: !lens {sparse_attn.name = "num_prompt_tokens"}
) -> (!mask {sparse_attn.name = "mask"}) {
  %mask = sparse_attn.stem_tpd %logits : !logits
      lengths(%queries, %keys, %prompts : !lens, !lens, !lens) -> !mask
  return %mask : !mask
}
