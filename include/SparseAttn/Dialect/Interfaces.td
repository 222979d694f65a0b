//===- Interfaces.td - Ops that become runtime calls -------*- tablegen -*-===//

#ifndef SPARSEATTN_DIALECT_INTERFACES_TD
#define SPARSEATTN_DIALECT_INTERFACES_TD

include "mlir/IR/OpBase.td"

def SparseAttn_RuntimeOpInterface : OpInterface<"RuntimeOp"> {
  let cppNamespace = "::sparse_attn";
  let description = [{
    An op that is one call into the runtime. Verification, bufferization,
    planning and lowering know ops through this interface alone.
  }];
  let methods = [
    InterfaceMethod<"Returns the call, with a value for each of its tensors.",
      "::sparse_attn::RuntimeCall", "getRuntimeCall">,
    InterfaceMethod<[{
        Builds the shape of the output that has rank `rank` and element type
        `element`, from operands that are memrefs. A size is null if nothing
        determines it.
      }],
      "::llvm::SmallVector<::mlir::Value>", "buildOutputShape",
      (ins "::mlir::OpBuilder &":$builder, "int64_t":$rank,
           "::mlir::Type":$element)>,
    InterfaceMethod<[{
        Returns the operands that the op updates in place. On tensors, its first
        results are their new values, and its outputs follow.
      }],
      "::llvm::SmallVector<::mlir::OpOperand *>", "getUpdatedOperands", (ins),
      /*methodBody=*/"", /*defaultImplementation=*/"return {};">,
    StaticInterfaceMethod<[{
        Returns the name of each group of operands, but for `outs` and `scratch`.
        An optional one ends in `?`, and a variadic one in `*`.
      }],
      "::llvm::SmallVector<::llvm::StringRef>", "getInputNames">,
    InterfaceMethod<"Returns the buffers of the outputs.",
      "::mlir::MutableOperandRange", "getOutsMutable">,
    InterfaceMethod<"Returns the arena and the offset of the op's scratch.",
      "::mlir::MutableOperandRange", "getScratchMutable">
  ];
}

#endif // SPARSEATTN_DIALECT_INTERFACES_TD
