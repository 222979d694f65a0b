//===- RuntimeOp.td - What all runtime ops share -----------*- tablegen -*-===//

#ifndef SPARSEATTN_DIALECT_RUNTIMEOP_TD
#define SPARSEATTN_DIALECT_RUNTIMEOP_TD

include "SparseAttn/Dialect/Attributes.td"
include "SparseAttn/Dialect/Interfaces.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

// Ranks and element types are left to the checks that the runtime shares.
def SparseAttn_Shaped : AnyTypeOf<[AnyRankedTensor, AnyMemRef],
                                  "ranked tensor or memref">;
class SparseAttn_In<string doc> : Arg<SparseAttn_Shaped, doc>;
class SparseAttn_OptionalIn<string doc> : Arg<Optional<SparseAttn_Shaped>, doc>;
class SparseAttn_Bound<string doc> : Arg<OptionalAttr<SparseAttn_Count>, doc>;
class SparseAttn_Default<Attr type, string value, string doc>
    : Arg<DefaultValuedAttr<type, "::sparse_attn::" # value>, doc>;

// The syntax `name(%operand : type)`.
class SparseAttn_Named<string name> {
  string required = " `" # name # "` `(` $" # name # " `:` type($" # name # ") `)` ";
  string optional = " (`" # name # "` `(` $" # name # "^ `:` type($" # name # ") `)`)? ";
}

defvar SparseAttn_QkvFormat = [{
  `qkv` `(` $q `,` $k_cache `,` $v_cache `:`
            type($q) `,` type($k_cache) `,` type($v_cache) `)`
}];
defvar SparseAttn_OptionalOffsetsFormat = [{
  `batch` `(` $block_tables `,` $seq_lens (`,` $cu_seqlens_q^)? `:`
      type($block_tables) `,` type($seq_lens) (`,` type($cu_seqlens_q)^)? `)`
}];

// The quoted names of the operands in `inputs`, marked as `getInputNames` says.
class SparseAttn_InputNames<dag inputs> {
  list<Arg> args = !foreach(i, !range(!size(inputs)), !getdagarg<Arg>(inputs, i));
  list<Constraint> kinds = !foreach(arg, args, arg.constraint);
  list<string> names = !foreach(i,
      !filter(j, !range(kinds), !not(!isa<Attr>(kinds[j]))),
      !strconcat("\"", !getdagname(inputs, i),
                 !cond(!isa<Optional>(kinds[i]): "?",
                       !isa<Variadic>(kinds[i]): "*", true: ""), "\""));
}

class SparseAttn_RuntimeOp<string mnemonic, dag inputs, string inputFormat>
    : SparseAttn_Op<mnemonic, [
        AttrSizedOperandSegments,
        DeclareOpInterfaceMethods<MemoryEffectsOpInterface>,
        SparseAttn_RuntimeOpInterface]> {
  let arguments = !con(inputs, (ins
    Arg<Variadic<AnyMemRef>, "on memrefs, the outputs">:$outs,
    Arg<Variadic<AnyTypeOf<[MemRefRankOf<[I8], [1]>, Index]>>,
        "once planned, the arena and the offset that the op may use it from">
        :$scratch
  ));
  let results = (outs
    Res<Variadic<AnyRankedTensor>, "on tensors, the outputs">:$results);
  let assemblyFormat = inputFormat # [{
    (`outs` `(` $outs^ `:` type($outs) `)`)?
    (`scratch` `(` $scratch^ `:` type($scratch) `)`)?
    attr-dict (`->` type($results)^)?
  }];
  let hasVerifier = 1;

  code extraDeclarations = "";
  let extraClassDeclaration = [{
    RuntimeCall getRuntimeCall();
    ::llvm::SmallVector<::mlir::Value> buildOutputShape(
        ::mlir::OpBuilder &builder, int64_t rank, ::mlir::Type element);
    static ::llvm::SmallVector<::llvm::StringRef> getInputNames() {
      return {}] # !interleave(SparseAttn_InputNames<inputs>.names, ", ") # [{};
    }
  }] # extraDeclarations;
  let extraClassDefinition = [{
    void $cppClass::getEffects(
        ::llvm::SmallVectorImpl<::mlir::MemoryEffects::EffectInstance> &effects) {
      getRuntimeOpEffects(*this, effects);
    }
  }];
}

#endif // SPARSEATTN_DIALECT_RUNTIMEOP_TD
