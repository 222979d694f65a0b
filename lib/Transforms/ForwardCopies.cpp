//===- ForwardCopies.cpp - Writing outputs where they are wanted ----------===//

#include "Buffers.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/Dominance.h"
#include "mlir/IR/PatternMatch.h"
#include "mlir/Transforms/CSE.h"

using namespace mlir;
using namespace sparse_attn;

static bool mayTouch(Operation *op, ArrayRef<Value> roots) {
  return op
      ->walk([&](Operation *inner) {
        if (isMemoryEffectFree(inner))
          return WalkResult::advance();
        for (Value operand : inner->getOperands())
          for (Value root : getRoots(operand))
            if (llvm::is_contained(roots, root))
              return WalkResult::interrupt();
        return WalkResult::advance();
      })
      .wasInterrupted();
}

/// Adds the uses by runtime ops of `buffer` and its casts. Fails if anything
/// but those and `copy` can see its contents, or any does after `copy`.
static LogicalResult collectUses(Value buffer, memref::CopyOp copy,
                                 SmallVectorImpl<OpOperand *> &uses) {
  for (OpOperand &use : buffer.getUses()) {
    Operation *user = use.getOwner();
    if (isa<RuntimeOp>(user) &&
        copy->getBlock()->findAncestorOpInBlock(*user)->isBeforeInBlock(copy))
      uses.push_back(&use);
    else if (isa<memref::CastOp>(user)
                 ? failed(collectUses(user->getResult(0), copy, uses))
                 : user != copy &&
                       !isa<memref::DimOp, memref::DeallocOp, scf::YieldOp>(
                           user))
      return failure();
  }
  return success();
}

static LogicalResult forward(memref::CopyOp copy) {
  Value source = stripCasts(copy.getSource()), target = copy.getTarget();
  if (source == stripCasts(target))
    return success();
  auto alloc = source.getDefiningOp<memref::AllocOp>();
  SmallVector<OpOperand *> uses;
  if (!alloc || alloc->getBlock() != copy->getBlock() ||
      failed(collectUses(alloc, copy, uses)))
    return failure();
  SmallVector<Value> roots = getRoots(target);
  for (Operation *op = alloc; op != copy; op = op->getNextNode())
    if (mayTouch(op, roots))
      return failure();
  if (failed(hoistAbove(target, alloc)))
    return failure();
  for (OpOperand *use : uses)
    use->set(target);
  return success();
}

void sparse_attn::forwardCopies(func::FuncOp function) {
  SmallVector<memref::CopyOp> copies;
  function.walk([&](memref::CopyOp copy) { copies.push_back(copy); });
  if (copies.empty())
    return;
  // A slice that is updated and put back is then copied onto itself.
  IRRewriter rewriter(function.getContext());
  DominanceInfo dominance;
  eliminateCommonSubExpressions(rewriter, dominance, function);
  for (memref::CopyOp copy : copies)
    if (succeeded(forward(copy)))
      copy.erase();
  foldSizes(function);
}
