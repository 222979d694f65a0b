//===- Dialect.h - The sparse_attn dialect ----------------------*- C++ -*-===//

#ifndef SPARSEATTN_DIALECT_DIALECT_H
#define SPARSEATTN_DIALECT_DIALECT_H

#include "SparseAttn/Dialect/RuntimeCall.h"
#include "SparseAttn/Runtime/Dispatch.h"
#include "SparseAttn/Runtime/Rules.h"
#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/Dialect.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/Interfaces/InferTypeOpInterface.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

namespace sparse_attn {

/// An f32 parameter of an attribute, which prints as briefly as it was written.
struct Real {
  float value;

  uint32_t bits() const { return llvm::bit_cast<uint32_t>(value); }
  bool operator==(Real other) const { return bits() == other.bits(); }
  // NOLINTNEXTLINE(readability-identifier-naming): LLVM looks for this name.
  friend llvm::hash_code hash_value(Real real) {
    return llvm::hash_value(real.bits());
  }
};

mlir::LogicalResult verifyKnownAttributes(mlir::Operation *op);

/// Refuses attributes that are neither the op's own nor a dialect's, so that a
/// misspelt option does not silently give the default.
template <typename ConcreteOp>
struct KnownAttributes : mlir::OpTrait::TraitBase<ConcreteOp, KnownAttributes> {
  static mlir::LogicalResult verifyTrait(mlir::Operation *op) {
    return verifyKnownAttributes(op);
  }
};

} // namespace sparse_attn

#include "SparseAttn/Dialect/Dialect.h.inc"
#include "SparseAttn/Dialect/Enums.h.inc"
#include "SparseAttn/Dialect/Interfaces.h.inc"

#define GET_ATTRDEF_CLASSES
#include "SparseAttn/Dialect/Attributes.h.inc"

#define GET_TYPEDEF_CLASSES
#include "SparseAttn/Dialect/Types.h.inc"

#define GET_OP_CLASSES
#include "SparseAttn/Dialect/Ops.h.inc"

namespace sparse_attn {

/// On tensors, the results that are not updated operands. On memrefs, `outs`.
mlir::ValueRange getOutputs(RuntimeOp op);

/// The operand that ODS calls `name`, or its first; null if there is none.
mlir::Value getInput(RuntimeOp op, llvm::StringRef name);

/// Whether `use` is an operand that a runtime op updates in place.
bool isUpdated(mlir::OpOperand &use);

/// The tokens in the op's blocks. An op on lists or rows counts single entries.
int getBlockSize(RuntimeOp op);

/// The nearest enclosing op that names a target decides.
Target getTarget(mlir::Operation *op);

/// Merges the rules behind `policy`. Gives nothing if it does not come from
/// policy ops alone. A result with too many top-k rules counts them all, so
/// that the runtime's checks refuse it.
std::optional<SparseAttnPolicy> resolvePolicy(mlir::Value policy);

} // namespace sparse_attn

#endif // SPARSEATTN_DIALECT_DIALECT_H
