//===- Passes.td - From policies to runtime calls ----------*- tablegen -*-===//

#ifndef SPARSEATTN_TRANSFORMS_PASSES_TD
#define SPARSEATTN_TRANSFORMS_PASSES_TD

include "mlir/Pass/PassBase.td"

def ImportStablehloPass : Pass<"sparse-attn-import-stablehlo"> {
  let summary = "Turn `stablehlo.custom_call` into the ops that it names";
  let description = [{
    A call whose target is `sparse_attn.<op>` becomes that op, with the attributes
    in its `backend_config`. Two more entries are read there: `operands`, the names
    of the operands if they are not just the required ones, and `policy`, the
    parameters of a `#sparse_attn.retention`. Any other attribute, a layout that is
    not row-major, or an update with no alias is an error. Other calls stay.

    The pass knows the call by name, so it needs no StableHLO.
  }];
  let dependentDialects = ["::sparse_attn::SparseAttnDialect"];
}

def DecomposePass : Pass<"sparse-attn-decompose"> {
  let summary = "Rewrite named policies as policy ops and a select";
  let description = [{
    `stem_tpd` becomes `select` on a union of `keep_top_k`, `keep_first` and
    `keep_window`, and `vertical_slash` becomes `select_list` on one of
    `keep_all_up_to`, `keep_first` and `keep_window`. So later passes know one
    mechanism.
  }];
}

def FoldRetentionPass : Pass<"sparse-attn-fold-retention"> {
  let summary = "Fold each policy to its normal form, and into attention";
  let description = [{
    Each policy becomes one `retain`. Of two rules of one kind the larger wins,
    and in prefill a window of two blocks covers the diagonal.

    A policy that needs no scores moves into the attention op that it selects
    for, which then needs no mask or list. One that covers the op's declared
    length makes it dense. Scoring and selection that nothing uses any more are
    erased.
  }];
}

def FuseGatherPass : Pass<"sparse-attn-fuse-gather"> {
  let summary = "Let decode read the lists of a gather, in place of its tables";
  let description = [{
    That saves a launch and the tables. It keeps the meaning if each index names
    whole pages, the type of the cache shows their size, and decode has neither
    `max_seqlen_k` nor `split_size`, which count gathered keys.
  }];
  let options = [
    Option<"remarks", "remarks", "bool", /*default=*/"true",
           "Say why a pair was not fused">
  ];
}

def ShareSelectionsPass : Pass<"sparse-attn-share-selections"> {
  let summary = "Compute once what several layers or iterations need";
  let description = [{
    Merges equal ops, and moves those that no iteration changes out of their
    loops. Unlike `-cse`, it leaves alone what is returned or updated in place,
    which would then need a copy.
  }];
}

def FuseScoringPass : Pass<"sparse-attn-fuse-scoring"> {
  let summary = "Let a prefill that gathers its cache score it on the way";
  let description = [{
    `stem_scores`, `select` and `paged_prefill` on one batch become a
    `paged_prefill` with a policy, which reads the cache from memory once for its
    scores and its tiles. It applies if the variant is `gathered`, or is left to
    the launch for an e4m3 cache, and nothing else uses the scores or the mask.
  }];
  let options = [
    Option<"remarks", "remarks", "bool", /*default=*/"true",
           "Say why a chain was not fused">
  ];
}

def FuseSlotMappingPass : Pass<"sparse-attn-fuse-slot-mapping"> {
  let summary = "Let a top-k map its own indices to slots";
  let description = [{
    That saves a launch and a tensor. It applies if nothing else uses the indices,
    and both ops give each row the same request.
  }];
  let options = [
    Option<"remarks", "remarks", "bool", /*default=*/"true",
           "Say why a pair was not fused">
  ];
}

def FuseIndexerPass : Pass<"sparse-attn-fuse-indexer"> {
  let summary = "Score only what a top-k needs, a slice at a time";
  let description = [{
    `indexer_scores` and a top-k become `indexer_top_k`. It skips rows that are no
    longer than k, and never holds the scores of all tokens. It applies if nothing
    else uses the scores, and the top-k gives no values and ranks just the keys
    that each token sees: by `causal_ranges`, or in decode by the same `seq_lens`.
  }];
  let options = [
    Option<"remarks", "remarks", "bool", /*default=*/"true",
           "Say why a pair was not fused">
  ];
}

def PackSelectionPass : Pass<"sparse-attn-pack-selection"> {
  let summary = "Give scores and masks their compact forms between our own ops";
  let description = [{
    Attention reads bits in place of bytes, which also carry the poison of bad
    data. Where scoring, selection and attention share their offsets and nothing
    else looks, the rows of all requests are packed end to end, so that one long
    request does not pad the short ones.

    Lists of slots have no room for poison, since -1 is padding. So the ops that
    make them for `sparse_mla` give an index past every pool instead.
  }];
}

def SelectDispatchPass : Pass<"sparse-attn-select-dispatch"> {
  let summary = "Give each top-k, prefill and decode a kernel variant";
  let description = [{
    Chooses from static shapes, declared bounds, policies and `sparse_attn.target`,
    by the rule that direct calls use. It never looks at strides, and keeps a
    variant that the program names. A CUDA graph freezes host values, so with no
    static bound it picks the variant that adapts on the device. Attention whose
    choice depends on dynamic sizes is left to its launch, which knows them.
  }];
  let options = [
    Option<"remarks", "remarks", "bool", /*default=*/"true",
           "Say why each variant was chosen">
  ];
}

def BufferizePass : Pass<"sparse-attn-bufferize", "::mlir::ModuleOp"> {
  let summary = "Run one-shot bufferization, with free strides for arguments";
  let dependentDialects = [
    "::mlir::bufferization::BufferizationDialect",
    "::mlir::memref::MemRefDialect"
  ];
}

def PlanWorkspacePass : Pass<"sparse-attn-plan-workspace", "::mlir::ModuleOp"> {
  let summary = "Move all memory to the caller";
  let description = [{
    Each function with runtime ops gains an argument for each result, and a last
    one for the arena. Intermediates become views of the arena, in slots that are
    reused by liveness, and each op's scratch starts after the slots that are
    live at it. A companion function gives the shapes of the results. A result that
    is an updated argument is dropped.

    The buffers of an `scf.for` or `scf.if` lie after those that are live around
    it. A loop that carries an output takes turns at two buffers, and an output
    that is inserted into a larger tensor is written there directly.

    Buffers may live on a GPU, so an op that would touch one from the host is an
    error.
  }];
  let dependentDialects = ["::mlir::cf::ControlFlowDialect"];
}

def LowerToRuntimePass
    : Pass<"sparse-attn-lower-to-runtime", "::mlir::ModuleOp"> {
  let summary = "Call the runtime's C ABI, and give each function a C entry";
  let description = [{
    A planned function `@f` becomes `@f.body`, which takes a context and returns
    the first status that is a failure. `@sparse_attn_f` is its entry, of type
    `SparseAttnEntry`: it checks its tensors against the declared types.
  }];
  let dependentDialects = [
    "::mlir::cf::ControlFlowDialect",
    "::mlir::LLVM::LLVMDialect"
  ];
}

def PlaceOnStreamPass : Pass<"sparse-attn-place-on-stream"> {
  let summary = "Put each op on memrefs in an `on_stream`, for `-gpu-async-region`";
  let description = [{
    Run it once the host's own ops are launches. It takes the buffers of our ops
    to be on the GPU, unless they are from `memref.alloc` or `gpu.alloc host_shared`.
    A load, store or copy of one outside a kernel is then an error.
  }];
}

def ConvertSparseAttnToLLVMPass : Pass<"convert-sparse-attn-to-llvm",
                                       "::mlir::ModuleOp"> {
  let summary = "Turn ops on memrefs into calls of the host's hook";
  let description = [{
    For functions that a host owns, which keep their signatures and their buffers.
    Each op becomes a call of `sparseAttnHostRun`. `-convert-to-llvm` and
    `-gpu-to-llvm` apply the same patterns.
  }];
  let dependentDialects = ["::mlir::LLVM::LLVMDialect"];
}

#endif // SPARSEATTN_TRANSFORMS_PASSES_TD
