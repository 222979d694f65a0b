//===- CacheOps.td - Caches and their tables ---------------*- tablegen -*-===//

#ifndef SPARSEATTN_DIALECT_CACHEOPS_TD
#define SPARSEATTN_DIALECT_CACHEOPS_TD

include "SparseAttn/Dialect/RuntimeOp.td"

def SparseAttn_GatherKvPageOffsetsOp
    : SparseAttn_RuntimeOp<"gather_kv_page_offsets", (ins
      SparseAttn_In<"[B, 2, max_pages]: K's entries and then V's, which are opaque">:$kv_page_offsets,
      SparseAttn_In<"[B]: each request's keys">:$seq_lens,
      SparseAttn_In<"[Hkv, total]: the lists of all requests, end to end">:$indices,
      SparseAttn_In<"[B + 1]: where each request's lists start">:$offsets,
      Arg<SparseAttn_Count, "tokens in a page">:$tokens_per_page,
      SparseAttn_Bound<"tokens that an index names; a page if left out">:$index_block_size
    ), [{
      `batch` `(` $kv_page_offsets `,` $seq_lens `:`
                  type($kv_page_offsets) `,` type($seq_lens) `)`
      `indices` `(` $indices `,` $offsets `:` type($indices) `,` type($offsets) `)`
    }]> {
  let summary = "Turns lists for each head into short page tables";
  let description = [{
    Selects each page that an index touches once, in ascending order. The outputs
    are tables `[Hkv, B, 2, max_pages]`, padded with 0, and the tokens that they
    hold, `[Hkv, B]`.

    ```mlir
    %short, %kept = sparse_attn.gather_kv_page_offsets
        batch(%pages, %lens : tensor<?x2x?xi32>, !lens)
        indices(%indices, %offsets : tensor<?x?xi32>, !lens)
        {tokens_per_page = 16} -> tensor<?x?x2x?xi32>, tensor<?x?xi32>
    ```
  }];
}

class SparseAttn_UpdateOp<string mnemonic, dag inputs, string inputFormat>
    : SparseAttn_RuntimeOp<mnemonic, !con((ins
        SparseAttn_In<"[pages, Hkv, page_size, D]; updated in place">:$k_cache,
        SparseAttn_In<"[pages, Hkv, page_size, D]; updated in place">:$v_cache,
        SparseAttn_OptionalIn<"[pages, Hkv, 2, D]; updated in place">:$page_summaries
      ), SparseAttn_CacheScales, (ins
        SparseAttn_In<"[B, max_pages]: each request's pages">:$block_tables,
        SparseAttn_In<"[B]: each request's keys, any new ones included">:$seq_lens
      ), inputs), !strconcat([{
        `cache` `(` $k_cache `,` $v_cache `:` type($k_cache) `,` type($v_cache) `)`
      }], SparseAttn_Named<"page_summaries">.optional,
      SparseAttn_CacheScalesFormat, inputFormat)> {
  let extraDeclarations = [{
    ::llvm::SmallVector<::mlir::OpOperand *> getUpdatedOperands();
  }];
}

def SparseAttn_AppendKvCacheOp : SparseAttn_UpdateOp<"append_kv_cache", (ins
      SparseAttn_OptionalIn<"[B + 1]: where each request's new tokens start; without it, all have equally many">:$cu_seqlens_q,
      SparseAttn_In<"[tokens, Hkv, D]: the new keys">:$k,
      SparseAttn_In<"[tokens, Hkv, D]: the new values">:$v
    ), SparseAttn_OptionalOffsetsFormat #
       "`kv` `(` $k `,` $v `:` type($k) `,` type($v) `)`"> {
  let summary = "Writes each request's last tokens into a paged cache";
  let description = [{
    Quantises 16-bit tokens for an e4m3 cache, and makes the summaries of the pages
    that it writes anew. A `k_scale` for each token is computed, and updated in
    place. On tensors, the results are the updated caches, summaries and such
    scales.

    ```mlir
    %k1, %v1 = sparse_attn.append_kv_cache cache(%k0, %v0 : !cache, !cache)
        batch(%tables, %lens : !tables, !lens) kv(%k, %v : !q, !q)
        -> !cache, !cache
    ```
  }];
}

def SparseAttn_CompactKvCacheOp : SparseAttn_UpdateOp<"compact_kv_cache", (ins
      SparseAttn_In<"[Hkv, total]: the tokens to keep, strictly ascending in each list">:$sparse_kv_indices,
      SparseAttn_In<"[B + 1]: where each request's lists start">:$sparse_kv_offsets,
      SparseAttn_In<"[B, pages]: fresh pages, or the entries of `block_tables`">:$dst_block_tables
    ), [{
      `batch` `(` $block_tables `,` $seq_lens `:`
                  type($block_tables) `,` type($seq_lens) `)`
      `keep` `(` $sparse_kv_indices `,` $sparse_kv_offsets `:`
                 type($sparse_kv_indices) `,` type($sparse_kv_offsets) `)`
    }] # SparseAttn_Named<"dst_block_tables">.required> {
  let summary = "Keeps only the listed tokens of each request and KV head";
  let description = [{
    Slot `i` of the destination takes the `i`th listed token. The output is the
    new lengths; on tensors it follows all that is updated. A request
    whose list or destination is bad keeps its cache as it was.

    ```mlir
    %k1, %v1, %kept = sparse_attn.compact_kv_cache cache(%k0, %v0 : !cache, !cache)
        batch(%tables, %lens : !tables, !lens)
        keep(%tokens, %offsets : tensor<?x?xi32>, !lens)
        dst_block_tables(%tables : !tables) -> !cache, !cache, !lens
    ```
  }];
}

#endif // SPARSEATTN_DIALECT_CACHEOPS_TD
