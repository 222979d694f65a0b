//===- ShareSelections.cpp - Computing each selection once ----------------===//

#include "SparseAttn/Dialect/Dialect.h"
#include "SparseAttn/Transforms/Passes.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/Dominance.h"
#include "mlir/Interfaces/LoopLikeInterface.h"
#include "mlir/Transforms/LoopInvariantCodeMotionUtils.h"

#include <map>

namespace sparse_attn {
#define GEN_PASS_DEF_SHARESELECTIONSPASS
#include "SparseAttn/Transforms/Passes.h.inc"
} // namespace sparse_attn

using namespace mlir;
using namespace sparse_attn;

static bool isView(Operation *op) {
  return isa<tensor::ExtractSliceOp, tensor::CastOp, tensor::CollapseShapeOp,
             tensor::ExpandShapeOp>(op);
}

static bool isOnlyRead(Operation *op) {
  return llvm::all_of(op->getUses(), [](OpOperand &use) {
    Operation *user = use.getOwner();
    if (!isa<TensorType>(use.get().getType()) || isa<tensor::DimOp>(user))
      return true;
    if (isa<RuntimeOp>(user))
      return !isUpdated(use);
    return isView(user) && isOnlyRead(user);
  });
}

/// Our ops, and the views and sizes that lead to them.
static bool isShareable(Operation *op) {
  bool givesSize =
      op->getNumResults() == 1 && op->getResult(0).getType().isIndex();
  return (isa_and_present<SparseAttnDialect>(op->getDialect()) || isView(op) ||
          givesSize) &&
         !op->getNumRegions() && isMemoryEffectFree(op) && isOnlyRead(op);
}

static void hoistInvariants(LoopLikeOpInterface loop) {
  moveLoopInvariantCode(
      loop.getLoopRegions(),
      [&](Value value, Region *) { return loop.isDefinedOutsideOfLoop(value); },
      [](Operation *op, Region *) {
        return isShareable(op) && (isa<RuntimeOp>(op) || isSpeculatable(op));
      },
      [&](Operation *op, Region *) { loop.moveOutOfLoop(op); });
}

static void mergeEqualOps(Operation *root) {
  constexpr auto kFlags = OperationEquivalence::IgnoreLocations;
  DominanceInfo dominance(root);
  std::map<size_t, SmallVector<Operation *>> seen;
  root->walk([&](Operation *op) {
    if (!isShareable(op))
      return;
    SmallVector<Operation *> &alike = seen[OperationEquivalence::computeHash(
        op, OperationEquivalence::directHashValue,
        OperationEquivalence::ignoreHashValue, kFlags)];
    auto scopeOf = [](Operation *inner) {
      return inner->getParentWithTrait<OpTrait::IsIsolatedFromAbove>();
    };
    for (Operation *earlier : llvm::reverse(alike)) {
      if (scopeOf(earlier) == scopeOf(op) &&
          dominance.properlyDominates(earlier, op) &&
          OperationEquivalence::isEquivalentTo(earlier, op, kFlags)) {
        op->replaceAllUsesWith(earlier);
        return op->erase();
      }
    }
    alike.push_back(op);
  });
}

namespace {
struct ShareSelections
    : sparse_attn::impl::ShareSelectionsPassBase<ShareSelections> {
  void runOnOperation() override {
    getOperation()->walk(hoistInvariants);
    mergeEqualOps(getOperation());
  }
};
} // namespace
