//===- Dialect.td - The sparse_attn dialect ----------------*- tablegen -*-===//

#ifndef SPARSEATTN_DIALECT_DIALECT_TD
#define SPARSEATTN_DIALECT_DIALECT_TD

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/OpBase.td"

def SparseAttn_Dialect : Dialect {
  let name = "sparse_attn";
  let cppNamespace = "::sparse_attn";
  let summary = "Block-sparse attention over a paged KV cache";
  let description = [{
    A policy says which blocks of keys each block of queries attends to. It is
    a value with no storage, built from `keep_*` rules and `union`. `select`
    turns it into a mask for `paged_prefill`, and `select_decode` into lists for
    `paged_decode`. Both also attend straight through a policy that needs no
    scores.

    The ops that compute take tensors and give results, or take memrefs and
    write to `outs`. A function's arguments and results get their names from
    the string attribute `sparse_attn.name`.
  }];
  let dependentDialects = [
    "::mlir::arith::ArithDialect",
    "::mlir::memref::MemRefDialect"
  ];
  let useDefaultAttributePrinterParser = 1;
  let useDefaultTypePrinterParser = 1;
  let hasOperationAttrVerify = 1;
  let hasRegionArgAttrVerify = 1;
  let hasRegionResultAttrVerify = 1;
  let extraClassDeclaration = [{
    /// On a function's argument or result: what callers know it by.
    static constexpr ::llvm::StringLiteral kNameAttr = "sparse_attn.name";
    /// On a module or a function: a TargetAttr.
    static constexpr ::llvm::StringLiteral kTargetAttr = "sparse_attn.target";
    /// On a planned function: the function that sizes its results.
    static constexpr ::llvm::StringLiteral kResultShapesAttr =
        "sparse_attn.result_shapes";
    /// On a lowered entry: its name, and its arguments and results.
    static constexpr ::llvm::StringLiteral kSignatureAttr =
        "sparse_attn.signature";

  private:
    void registerAttributes();
  }];
}

def SparseAttn_PolicyType : TypeDef<SparseAttn_Dialect, "Policy"> {
  let mnemonic = "policy";
  let summary = "a rule for which blocks to keep";
}

def SparseAttn_KnownAttributes : NativeOpTrait<"KnownAttributes"> {
  let cppNamespace = "::sparse_attn";
}

class SparseAttn_Op<string mnemonic, list<Trait> traits = []>
    : Op<SparseAttn_Dialect, mnemonic, traits # [SparseAttn_KnownAttributes]>;

// Literals are i64 and f64 unless they say otherwise, so those are the types
// here, with the runtime's ranges.
def SparseAttn_Int
    : ConfinedAttr<I64Attr, [IntMinValue<-2147483648>,
                             IntMaxValue<2147483647>]>;
def SparseAttn_Count
    : ConfinedAttr<I64Attr, [IntNonNegative, IntMaxValue<2147483647>]>;

#endif // SPARSEATTN_DIALECT_DIALECT_TD
