//===- StreamOps.td - Ops on a host's stream ---------------*- tablegen -*-===//

#ifndef SPARSEATTN_DIALECT_STREAMOPS_TD
#define SPARSEATTN_DIALECT_STREAMOPS_TD

include "SparseAttn/Dialect/Dialect.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

// By name, so that this dialect needs neither of those.
defvar SparseAttn_IsToken =
    CPred<"$_self.getAbstractType().getName() == \"gpu.async_token\"">;
defvar SparseAttn_IsPointer =
    CPred<"$_self.getAbstractType().getName() == \"llvm.ptr\"">;
def SparseAttn_Token : Type<SparseAttn_IsToken, "!gpu.async.token">;
def SparseAttn_Stream : Type<Or<[SparseAttn_IsToken, SparseAttn_IsPointer]>,
                             "!gpu.async.token or !llvm.ptr">;

def SparseAttn_OnStreamOp : SparseAttn_Op<"on_stream", [
    NoRegionArguments, NoTerminator, RecursiveMemoryEffects, SingleBlock]> {
  let summary = "Enqueues ops on a stream of the host";
  let description = [{
    Holds ops on memrefs, in a function that a host lowers. The stream is a token
    of the `gpu` dialect, and then the op gives the next token, or it is a
    `cudaStream_t`. `-gpu-async-region` threads its tokens through this op, as
    through a launch.

    ```mlir
    %next = sparse_attn.on_stream(%token : !gpu.async.token) {
      sparse_attn.paged_decode ... outs(%out : !q)
    } -> !gpu.async.token
    ```
  }];
  let arguments = (ins Arg<Optional<SparseAttn_Stream>,
      "the stream; without it, the host's hook chooses">:$stream);
  let results = (outs Res<Optional<SparseAttn_Token>,
      "for a token, the one that later work waits for">:$token);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = [{
    (`(` $stream^ `:` type($stream) `)`)? $region attr-dict (`->` type($token)^)?
  }];
  let hasVerifier = 1;
}

#endif // SPARSEATTN_DIALECT_STREAMOPS_TD
