//===- TopKOps.td - Exact top-k of each row ----------------*- tablegen -*-===//

#ifndef SPARSEATTN_DIALECT_TOPKOPS_TD
#define SPARSEATTN_DIALECT_TOPKOPS_TD

include "SparseAttn/Dialect/RuntimeOp.td"

defvar SparseAttn_PropagatePoison = (ins
  Arg<UnitAttr, "set by a pass: bad data gives indices that `sparse_mla` takes for bad">:$propagate_poison
);

defvar SparseAttn_Ranking = !con((ins
  Arg<SparseAttn_Count, "the results in a row">:$k,
  Arg<DefaultValuedAttr<SparseAttn_OrderAttr, "::sparse_attn::Order::Ascending">,
      "of the indices in a row">:$order,
  SparseAttn_Bound<"the slots in a page, with tables that map to them">:$page_size,
  SparseAttn_Bound<"a hint for dispatch; a longer row is still right">:$max_seqlen,
  Arg<OptionalAttr<SparseAttn_TopKVariantAttr>,
      "the kernel; dispatch picks one if it is left out">:$variant,
  SparseAttn_Default<SparseAttn_Count, "kMaxClusterSize",
      "the most blocks that share a row">:$max_cluster_size
), SparseAttn_PropagatePoison);
defvar SparseAttn_RankingFormat = " (`order` `=` $order^)? (`variant` `=` $variant^)? ";

class SparseAttn_TopKPerRowOp<string mnemonic, dag ranges, string rangeFormat>
    : SparseAttn_RuntimeOp<mnemonic, !con((ins
        SparseAttn_In<"[rows, width]: f32, bf16 or f16">:$logits
      ), ranges, (ins
        SparseAttn_OptionalIn<"[requests, max_pages]: turns indices into slots">:$block_tables
      ), SparseAttn_Ranking),
      !strconcat("$k `of` $logits `:` type($logits)", rangeFormat,
                 SparseAttn_Named<"block_tables">.optional, SparseAttn_RankingFormat)>;

def SparseAttn_TopKPerRowDecodeOp
    : SparseAttn_TopKPerRowOp<"top_k_per_row_decode", (ins
        SparseAttn_In<"[B]: each request's keys; or [B, next_n]: each row's end">:$seq_lens,
        Arg<DefaultValuedAttr<SparseAttn_Count, "1">, "the rows of a request">:$next_n
      ), "`seq_lens` `(` $seq_lens `:` type($seq_lens) `)`"> {
  let summary = "The k best columns of each row, from the row's start";
  let description = [{
    Row `r` covers `[0, seq_lens[r / next_n] - next_n + r % next_n + 1)`. The set
    is exact: NaN ranks last, -0 below +0, and the lower index wins ties.

    The first output is i32 `[rows, k]`, padded with -1. An optional second one
    holds the logits at those columns, padded with -inf.

    ```mlir
    %indices = sparse_attn.top_k_per_row_decode 2048 of %logits : tensor<?x?xf32>
        seq_lens(%lens : tensor<?xi32>) order = any -> tensor<?x2048xi32>
    ```
  }];
}

def SparseAttn_TopKPerRowPrefillOp
    : SparseAttn_TopKPerRowOp<"top_k_per_row_prefill", (ins
        SparseAttn_In<"[rows]: each row's first column">:$row_starts,
        SparseAttn_In<"[rows]: one past its last">:$row_ends,
        SparseAttn_OptionalIn<"[rows]: each row's row of `block_tables`">:$request_ids,
        Arg<UnitAttr, "indices count from the row's start">:$relative
      ), [{
        `range` `(` $row_starts `,` $row_ends `:`
                    type($row_starts) `,` type($row_ends) `)`
        (`request_ids` `(` $request_ids^ `:` type($request_ids) `)`)?
      }]> {
  let summary = "The k best columns of a range in each row";
  let description = [{
    As `top_k_per_row_decode`, where row `r` covers
    `[row_starts[r], row_ends[r])`.

    ```mlir
    %indices, %values = sparse_attn.top_k_per_row_prefill 256 of %logits : !logits
        range(%starts, %ends : !lens, !lens) {relative}
        -> tensor<?x256xi32>, tensor<?x256xf32>
    ```
  }];
}

def SparseAttn_MapSlotsOp : SparseAttn_RuntimeOp<"map_slots", !con((ins
      SparseAttn_In<"[rows, k], i32: tokens of each row's request">:$indices,
      SparseAttn_In<"[requests, max_pages]">:$block_tables,
      SparseAttn_OptionalIn<"[rows]: each row's row of `block_tables`">:$request_ids,
      Arg<SparseAttn_Count, "the slots in a page">:$page_size,
      Arg<DefaultValuedAttr<SparseAttn_Count, "1">,
          "the rows of a request, without `request_ids`">:$next_n
    ), SparseAttn_PropagatePoison),
    !strconcat("$indices `:` type($indices)", SparseAttn_Named<"block_tables">.required,
               SparseAttn_Named<"request_ids">.optional)> {
  let summary = "Turns indices of tokens into slots of a paged cache";
  let description = [{
    Index `t` becomes `table[t / page_size] * page_size + t % page_size`, and a
    negative one becomes -1.

    ```mlir
    %slots = sparse_attn.map_slots %indices : !indices
        block_tables(%tables : !tables) {page_size = 64} -> !indices
    ```
  }];
}

#endif // SPARSEATTN_DIALECT_TOPKOPS_TD
