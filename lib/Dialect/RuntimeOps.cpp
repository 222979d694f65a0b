//===- RuntimeOps.cpp - What the verifiers of runtime ops share -----------===//

#include "RuntimeOps.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace sparse_attn;

ValueRange sparse_attn::getOutputs(RuntimeOp op) {
  if (op->getNumResults())
    return op->getResults().drop_front(op.getUpdatedOperands().size());
  return OperandRange(op.getOutsMutable());
}

Value sparse_attn::getInput(RuntimeOp op, StringRef name) {
  auto counts = op->getAttrOfType<DenseI32ArrayAttr>("operandSegmentSizes");
  unsigned first = 0;
  for (auto [input, count] :
       llvm::zip(op.getInputNames(), counts.asArrayRef())) {
    if (count && input.rtrim("?*") == name)
      return op->getOperand(first);
    first += count;
  }
  return {};
}

bool sparse_attn::isUpdated(OpOperand &use) {
  auto op = dyn_cast<RuntimeOp>(use.getOwner());
  return op && llvm::is_contained(op.getUpdatedOperands(), &use);
}

int sparse_attn::getBlockSize(RuntimeOp op) {
  if (auto size = op->getAttrOfType<IntegerAttr>("block_size"))
    return int(size.getInt());
  return isa<PagedDecodeOp>(op) ? kBlockSize : 1;
}

static LogicalResult verifyUpdatedResults(RuntimeOp op) {
  SmallVector<Type> types =
      llvm::map_to_vector(op.getUpdatedOperands(), [](OpOperand *operand) {
        return operand->get().getType();
      });
  if (TypeRange(op->getResults()).take_front(types.size()) == TypeRange(types))
    return success();
  return op.emitOpError("must first return what it updates, ")
         << types << ", but returns " << op->getResultTypes();
}

LogicalResult sparse_attn::verifyRuntimeOp(RuntimeOp op, OutputCount outputs) {
  bool onTensors = op->getNumResults() > 0;
  if (onTensors && failed(verifyUpdatedResults(op)))
    return failure();
  static constexpr StringLiteral kCounts[] = {"no output", "one output",
                                              "two outputs", "three outputs"};
  if (size_t count = getOutputs(op).size();
      count < outputs.least || count > outputs.most)
    return op.emitOpError("must have ")
           << (outputs.least < outputs.most ? "one or " : "")
           << kCounts[outputs.most] << ", as results or as 'outs', but has "
           << count;
  for (Type type : op->getOperandTypes())
    if (onTensors ? isa<MemRefType>(type) : isa<TensorType>(type))
      return op.emitOpError("must take ")
             << (onTensors      ? "tensors, since it has results"
                 : outputs.most ? "memrefs, since it has 'outs'"
                                : "memrefs, since it has no results")
             << ", but takes " << type;

  OperandRange scratch = op.getScratchMutable();
  if (!scratch.empty() &&
      (scratch.size() != 2 || !isa<MemRefType>(scratch[0].getType()) ||
       !scratch[1].getType().isIndex()))
    return op.emitOpError("'scratch' must be an arena and an offset, but is ")
           << scratch.getTypes();

  RuntimeCall call = op.getRuntimeCall();
  for (const RuntimeCall::Tensor &tensor : call.getTensors())
    if (!toDataType(getElementTypeOrSelf(tensor.value)))
      return op.emitOpError("must have elements that are integers of whole "
                            "bytes, f8E4M3FN or wider floats, but has ")
             << tensor.value.getType();
  if (Verdict verdict = call.verify(); verdict.failed())
    return op.emitOpError(verdict.getMessage());
  return success();
}

LogicalResult sparse_attn::verifyBlockSize(Operation *op, StringRef name,
                                           Value blocks) {
  auto source = blocks ? blocks.getDefiningOp<RuntimeOp>() : RuntimeOp();
  if (!source)
    return success();
  auto made = source->getAttrOfType<IntegerAttr>("block_size");
  auto own = op->getAttrOfType<IntegerAttr>("block_size");
  if (!made || made == own)
    return success();
  return op->emitOpError("has a 'block_size' of ")
         << own.getInt() << ", but its '" << name << "' was made with "
         << made.getInt();
}

LogicalResult sparse_attn::verifyNotZero(Operation *op, StringRef name) {
  if (auto value = op->getAttrOfType<IntegerAttr>(name);
      value && value.getInt() == 0)
    return op->emitOpError("'") << name << "' must be at least 1, but is 0";
  return success();
}

LogicalResult OnStreamOp::verify() {
  bool takesToken =
      getStream() &&
      getStream().getType().getAbstractType().getName() == "gpu.async_token";
  if (takesToken != bool(getToken()))
    return emitOpError("must give a token if, and only if, it takes one");
  for (Operation &op : *getBody())
    if (!isa<RuntimeOp>(op) || op.getNumResults())
      return op.emitOpError(
          "must be a sparse_attn op on memrefs, since it is in 'on_stream'");
  return success();
}
