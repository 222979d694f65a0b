//===- Buffers.cpp - Who uses each buffer of a function -------------------===//

#include "Buffers.h"

using namespace mlir;
using namespace sparse_attn;

Value sparse_attn::getRoot(Value view) {
  while (auto op = view.getDefiningOp<ViewLikeOpInterface>())
    view = op.getViewSource();
  return view;
}

llvm::BitVector sparse_attn::findWrittenArguments(func::FuncOp function) {
  llvm::BitVector written(function.getNumArguments());
  auto note = [&](OpOperand *operand) {
    if (auto argument = dyn_cast<BlockArgument>(getRoot(operand->get()));
        argument && argument.getOwner() == &function.front())
      written.set(argument.getArgNumber());
  };
  function.walk([&](RuntimeOp op) {
    llvm::for_each(op.getUpdatedOperands(), note);
    for (OpOperand &out : op.getOutsMutable())
      note(&out);
  });
  return written;
}

static LogicalResult verifyHostOp(Operation &op) {
  if (op.getNumRegions() || op.getNumSuccessors())
    return op.emitOpError("cannot be planned: a function with sparse_attn ops "
                          "must be straight-line code");
  if (isa<memref::AllocOp, memref::DeallocOp>(op) || isMemoryEffectFree(&op))
    return success();
  return op.emitOpError(
      "would touch memory from the host, but the buffers of a "
      "function with sparse_attn ops may be on a GPU");
}

FailureOr<BufferUses> BufferUses::get(func::FuncOp function) {
  BufferUses uses;
  llvm::MapVector<Value, Lifetime> lifetimes;
  auto noteUse = [&](RuntimeOp op, Value buffer) -> LogicalResult {
    Value root = getRoot(buffer);
    if (isa<BlockArgument>(root))
      return success();
    auto alloc = root.getDefiningOp<memref::AllocOp>();
    if (!alloc || !alloc.getType().getLayout().isIdentity())
      return op.emitOpError("must use arguments and contiguous allocations, "
                            "but uses a buffer from '")
             << root.getDefiningOp()->getName()
             << "'; pass constants as arguments";
    unsigned now = uses.ops.size();
    auto [entry, isNew] =
        lifetimes.try_emplace(root, Lifetime{alloc, now, now});
    entry->second.last = now;
    if (isNew && !llvm::is_contained(OperandRange(op.getOutsMutable()), buffer))
      return op.emitOpError("reads a buffer that no op has written");
    return success();
  };

  for (Operation &op : function.front()) {
    auto call = dyn_cast<RuntimeOp>(op);
    if (!call) {
      if (failed(verifyHostOp(op)))
        return failure();
      continue;
    }
    if (op.getNumResults() || !call.getScratchMutable().empty())
      return op.emitOpError("must be on memrefs and have no 'scratch' yet: run "
                            "-sparse-attn-bufferize, and plan once");
    for (Value operand : op.getOperands())
      if (isa<MemRefType>(operand.getType()) && failed(noteUse(call, operand)))
        return failure();
    uses.ops.push_back(call);
  }

  llvm::BitVector written = findWrittenArguments(function);
  Operation *terminator = function.front().getTerminator();
  for (auto [index, operand] : llvm::enumerate(terminator->getOperands())) {
    Value result = operand;
    while (auto cast = result.getDefiningOp<memref::CastOp>())
      result = cast.getSource();
    auto argument = dyn_cast<BlockArgument>(result);
    if (!(argument && written[argument.getArgNumber()]) &&
        !lifetimes.erase(result))
      return terminator->emitOpError("result ")
             << index
             << " must be an output of a sparse_attn op, whole and returned "
                "once: anything else would need a copy on the host";
    uses.results.push_back(result.getDefiningOp<memref::AllocOp>());
  }
  llvm::append_range(uses.intermediates, llvm::make_second_range(lifetimes));
  return uses;
}
