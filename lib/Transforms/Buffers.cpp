//===- Buffers.cpp - Who uses each buffer of a function -------------------===//

#include "Buffers.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;
using namespace sparse_attn;

SmallVector<Value> sparse_attn::getRoots(Value view) {
  SmallVector<Value> roots;
  llvm::SmallSetVector<Value, 4> views;
  views.insert(view);
  for (size_t i = 0; i < views.size(); ++i) {
    if (auto op = views[i].getDefiningOp<ViewLikeOpInterface>())
      views.insert(op.getViewSource());
    else if (auto choice = views[i].getDefiningOp<arith::SelectOp>())
      views.insert_range(choice->getOperands().drop_front());
    else
      roots.push_back(views[i]);
  }
  return roots;
}

Value sparse_attn::stripCasts(Value buffer) {
  while (auto cast = buffer.getDefiningOp<memref::CastOp>())
    buffer = cast.getSource();
  return buffer;
}

Value sparse_attn::appendArgument(func::FuncOp function, Type type,
                                  DictionaryAttr attributes) {
  (void)function.insertArgument(function.getNumArguments(), type, attributes,
                                function.getLoc());
  return function.getArguments().back();
}

bool sparse_attn::holdsRuntimeOps(Operation *op) {
  return op->walk([](RuntimeOp) { return WalkResult::interrupt(); })
      .wasInterrupted();
}

bool sparse_attn::isArgument(Value value, func::FuncOp function) {
  return isa<BlockArgument>(value) &&
         value.getParentBlock() == &function.front();
}

static SmallVector<Value> getWrittenBuffers(RuntimeOp op) {
  SmallVector<Value> written = OperandRange(op.getOutsMutable());
  for (OpOperand *operand : op.getUpdatedOperands())
    written.push_back(operand->get());
  return written;
}

llvm::BitVector sparse_attn::findWrittenArguments(func::FuncOp function) {
  llvm::BitVector written(function.getNumArguments());
  function.walk([&](RuntimeOp op) {
    for (Value buffer : getWrittenBuffers(op))
      for (Value root : getRoots(buffer))
        if (isArgument(root, function))
          written.set(cast<BlockArgument>(root).getArgNumber());
  });
  return written;
}

static LogicalResult verifyHostOp(Operation *op) {
  if (isa<scf::ForOp, scf::IfOp, memref::AllocOp, memref::DeallocOp,
          cf::AssertOp>(op))
    return success();
  if (op->getNumSuccessors() || holdsRuntimeOps(op))
    return op->emitOpError(
        "cannot be planned: the control flow of a function "
        "with sparse_attn ops must be 'scf.for' and 'scf.if'");
  if (isMemoryEffectFree(op))
    return success();
  InFlightDiagnostic error =
      op->emitOpError("would touch memory from the host, but the buffers of a "
                      "function with sparse_attn ops may be on a GPU");
  if (!isa<memref::MemRefDialect>(op->getDialect()))
    error
        << "; to lower such ops beside ours, use -convert-sparse-attn-to-llvm";
  return error;
}

static LogicalResult noteUses(RuntimeOp op, func::FuncOp function,
                              BufferUses &uses) {
  if (op->getNumResults() || !op.getScratchMutable().empty())
    return op.emitOpError("must be on memrefs and have no 'scratch' yet: run "
                          "-sparse-attn-bufferize, and plan once");
  for (Operation *step = op; step != function; step = step->getParentOp())
    if (auto &steps = uses.blocks[step->getBlock()].steps;
        steps.empty() || steps.back() != step)
      steps.push_back(step);

  for (Value buffer : op->getOperands()) {
    if (!isa<MemRefType>(buffer.getType()))
      continue;
    SmallVector<Value> roots = getRoots(buffer);
    for (Value root : roots) {
      if (isArgument(root, function))
        continue;
      auto alloc = root.getDefiningOp<memref::AllocOp>();
      if (!alloc || !alloc.getType().getLayout().isIdentity())
        return op.emitOpError("must use arguments and contiguous allocations, "
                              "but uses a buffer from '")
               << (root.getDefiningOp() ? root.getDefiningOp()
                                        : root.getParentBlock()->getParentOp())
                      ->getName()
               << "'; pass constants as arguments";
      BlockUses &block = uses.blocks[alloc->getBlock()];
      unsigned now = block.steps.size() - 1;
      auto [entry, isNew] =
          block.intermediates.try_emplace(root, Lifetime{alloc, now, now});
      entry->second.last = now;
      // A choice of buffers may be written in an earlier iteration.
      if (isNew && roots.size() == 1 &&
          !llvm::is_contained(OperandRange(op.getOutsMutable()), buffer))
        return op.emitOpError("reads a buffer that no op has written");
    }
  }
  return success();
}

FailureOr<BufferUses> BufferUses::get(func::FuncOp function) {
  BufferUses uses;
  WalkResult walk =
      function.getBody().walk<WalkOrder::PreOrder>([&](Operation *op) {
        auto call = dyn_cast<RuntimeOp>(op);
        return WalkResult(call ? noteUses(call, function, uses)
                               : verifyHostOp(op));
      });
  if (walk.wasInterrupted())
    return failure();

  llvm::BitVector written = findWrittenArguments(function);
  Operation *terminator = function.front().getTerminator();
  for (auto [index, operand] : llvm::enumerate(terminator->getOperands())) {
    Value result = stripCasts(operand);
    bool isWritten = isArgument(result, function) &&
                     written[cast<BlockArgument>(result).getArgNumber()];
    if (!isWritten &&
        !uses.blocks[&function.front()].intermediates.erase(result))
      return terminator->emitOpError("result ")
             << index
             << " must be an output of a sparse_attn op, whole and returned "
                "once: anything else would need a copy on the host";
    uses.results.push_back(result.getDefiningOp<memref::AllocOp>());
  }
  return uses;
}
