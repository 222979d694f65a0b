//===- DsaOps.td - DeepSeek sparse attention ---------------*- tablegen -*-===//

#ifndef SPARSEATTN_DIALECT_DSAOPS_TD
#define SPARSEATTN_DIALECT_DSAOPS_TD

include "SparseAttn/Dialect/TopKOps.td"

defvar SparseAttn_TokenLengths = (ins
  SparseAttn_In<"[B]: keys in the cache, the new tokens included">:$seq_lens,
  SparseAttn_OptionalIn<"[B + 1]: where each request's queries start; without it, all have equally many">:$cu_seqlens_q
);

defvar SparseAttn_Indexer = !con((ins
  SparseAttn_In<"[tokens, 32 or 64, 128], e4m3">:$q,
  SparseAttn_In<"[pages, page_size, 128], e4m3">:$k_cache,
  SparseAttn_In<"[pages, page_size], f32">:$k_scale,
  SparseAttn_In<"[tokens, H], f32">:$weights,
  SparseAttn_In<"[B, max_pages]: each request's pages">:$block_tables
), SparseAttn_TokenLengths, (ins
  SparseAttn_Bound<"a bound on a request's keys">:$max_seqlen_k
));
defvar SparseAttn_IndexerFormat = !strconcat(
    "`qk` `(` $q `,` $k_cache `:` type($q) `,` type($k_cache) `)`",
    SparseAttn_Named<"k_scale">.required, SparseAttn_Named<"weights">.required,
    SparseAttn_OptionalOffsetsFormat);

def SparseAttn_IndexerScoresOp
    : SparseAttn_RuntimeOp<"indexer_scores", SparseAttn_Indexer, SparseAttn_IndexerFormat> {
  let summary = "Scores each key for each token";
  let description = [{
    Token `t` gives key `j` the sum over heads of
    `weights[t, h] * max(q[t, h] . k[j], 0) * k_scale[j]`. The output is f32
    `[tokens, columns]`, with a column for each key in `max_seqlen_k` or in the
    tables, and -inf past the token's position.

    ```mlir
    %scores = sparse_attn.indexer_scores qk(%q, %k : !fp8, !fp8)
        k_scale(%scales : !floats) weights(%weights : !floats)
        batch(%tables, %lens : !tables, !lens) -> !floats
    ```
  }];
}

def SparseAttn_CausalRangesOp : SparseAttn_RuntimeOp<"causal_ranges", !con((ins
      SparseAttn_In<"[tokens, H, D]; only its shape is read">:$q
    ), SparseAttn_TokenLengths),
    !strconcat("$q `:` type($q)", SparseAttn_Named<"seq_lens">.required,
               SparseAttn_Named<"cu_seqlens_q">.optional)> {
  let summary = "The keys that each token sees, for a top-k";
  let description = [{
    The outputs are the `row_starts`, `row_ends` and `request_ids` of
    `top_k_per_row_prefill`, each i32 `[tokens]`. All three are 0 for padding.

    ```mlir
    %starts, %ends, %ids = sparse_attn.causal_ranges %q : !q
        seq_lens(%lens : !lens) cu_seqlens_q(%cu : !lens) -> !lens, !lens, !lens
    ```
  }];
}

def SparseAttn_IndexerTopKOp : SparseAttn_RuntimeOp<"indexer_top_k", !con(
      SparseAttn_Indexer, (ins
      SparseAttn_OptionalIn<"[B, max_pages]: turns indices into slots">:$slot_tables
    ), SparseAttn_Ranking, (ins
      SparseAttn_Default<SparseAttn_Count, "kDefaultMaxScoreBytes",
          "the most bytes of scores at a time">:$max_score_bytes
    )), !strconcat("$k `of` ", SparseAttn_IndexerFormat,
                   SparseAttn_Named<"slot_tables">.optional, SparseAttn_RankingFormat)> {
  let summary = "The k best keys of each token, by the indexer's scores";
  let description = [{
    What `-sparse-attn-fuse-indexer` makes of `indexer_scores` and a top-k. It
    scores a slice of the tokens at a time, and none that see k keys or fewer.

    ```mlir
    %indices = sparse_attn.indexer_top_k 2048 of qk(%q, %k : !fp8, !fp8)
        k_scale(%scales : !floats) weights(%weights : !floats)
        batch(%tables, %lens : !tables, !lens) -> tensor<?x2048xi32>
    ```
  }];
}

def SparseAttn_SparseMlaOp : SparseAttn_RuntimeOp<"sparse_mla", (ins
      SparseAttn_In<"[tokens, H, 576], bf16">:$q,
      SparseAttn_In<"[slots, 576] of bf16, or [slots, 656] of bytes">:$pool,
      SparseAttn_In<"[tokens, topk], i32: slots, or negative for padding">:$indices,
      Arg<F64Attr, "of the logits">:$scale
    ), !strconcat("$q `:` type($q)", SparseAttn_Named<"pool">.required,
                  SparseAttn_Named<"indices">.required)> {
  let summary = "Attention of each token to the slots that it lists";
  let description = [{
    A slot's 576 channels are the key of all heads, and its first 512 the value.
    The outputs are bf16 `[tokens, H, 512]`, and optionally its LSE.

    ```mlir
    %out = sparse_attn.sparse_mla %q : !q pool(%pool : !pool)
        indices(%slots : !indices) {scale = 0.135} -> tensor<?x?x512xbf16>
    ```
  }];
}

#endif // SPARSEATTN_DIALECT_DSAOPS_TD
