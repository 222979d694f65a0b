//===- Bufferize.cpp - From tensors to memrefs ----------------------------===//

#include "Extensions.h"
#include "SparseAttn/Dialect/Dialect.h"
#include "SparseAttn/Transforms/Passes.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/Bufferization/Transforms/OneShotAnalysis.h"
#include "mlir/Dialect/Bufferization/Transforms/OneShotModuleBufferize.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"

namespace sparse_attn {
#define GEN_PASS_DEF_BUFFERIZEPASS
#include "SparseAttn/Transforms/Passes.h.inc"
} // namespace sparse_attn

using namespace mlir;
using namespace mlir::bufferization;
using namespace sparse_attn;

static MemRefType bufferTypeOf(Value result) {
  auto type = cast<RankedTensorType>(result.getType());
  return MemRefType::get(type.getShape(), type.getElementType());
}

static FailureOr<Value> allocateOutput(RewriterBase &rewriter, RuntimeOp op,
                                       MemRefType type,
                                       const BufferizationOptions &options) {
  SmallVector<Value> dynamicSizes;
  for (auto [dimension, size] : llvm::enumerate(op.buildOutputShape(
           rewriter, type.getRank(), type.getElementType()))) {
    if (!type.isDynamicDim(dimension))
      continue;
    if (!size)
      return op.emitOpError("needs scores, a static size, or 'max_seqlen_q' "
                            "and 'max_seqlen_k' to size dimension ")
             << dimension << " of its result, but has none";
    dynamicSizes.push_back(size);
  }
  return options.createAlloc(rewriter, op.getLoc(), type, dynamicSizes);
}

static LogicalResult bufferizeRuntimeOp(Operation *op, RewriterBase &rewriter,
                                        const BufferizationOptions &options,
                                        BufferizationState &state) {
  OperationState form(op->getLoc(), op->getName());
  form.propertiesAttr = op->getPropertiesAsAttribute();
  form.addAttributes(op->getDiscardableAttrDictionary().getValue());
  for (Value operand : op->getOperands()) {
    FailureOr<Value> buffer = operand;
    if (isa<TensorType>(operand.getType()))
      buffer = getBuffer(rewriter, operand, options, state);
    if (failed(buffer))
      return failure();
    form.addOperands(*buffer);
  }
  auto onBuffers = cast<RuntimeOp>(rewriter.create(form));

  rewriter.setInsertionPoint(onBuffers);
  SmallVector<Value> outputs;
  for (Value result : getOutputs(cast<RuntimeOp>(op))) {
    FailureOr<Value> output =
        allocateOutput(rewriter, onBuffers, bufferTypeOf(result), options);
    if (failed(output))
      return failure();
    outputs.push_back(*output);
  }
  onBuffers.getOutsMutable().assign(outputs);
  SmallVector<Value> results =
      llvm::map_to_vector(onBuffers.getUpdatedOperands(),
                          [](OpOperand *operand) { return operand->get(); });
  llvm::append_range(results, outputs);
  replaceOpWithBufferizedValues(rewriter, op, results);
  return success();
}

/// Gives null for a result that is an output.
static OpOperand *getUpdatedOperand(Value result) {
  SmallVector<OpOperand *> updated =
      result.getDefiningOp<RuntimeOp>().getUpdatedOperands();
  unsigned index = cast<OpResult>(result).getResultNumber();
  return index < updated.size() ? updated[index] : nullptr;
}

/// A copy of a cache would be slow, and the caller would never see the update.
static LogicalResult verifyInPlace(RuntimeOp op, const AnalysisState &state) {
  for (OpOperand *operand : op.getUpdatedOperands()) {
    if (state.isInPlace(*operand))
      continue;
    InFlightDiagnostic error =
        op.emitOpError("must update operand ")
        << operand->getOperandNumber()
        << " in place, but it is a constant or its old value is used later: "
           "use the op's result there";
    for (Operation *user : operand->get().getUsers())
      if (user->getBlock() == op->getBlock() && op->isBeforeInBlock(user))
        error.attachNote(user->getLoc()) << "the old value is used here";
    return error;
  }
  return success();
}

/// The analysis compares each use of a tensor with all the others. An argument
/// that is only read can have no conflict, so each reader gets its own.
static void separateReaders(func::FuncOp function) {
  for (BlockArgument argument : function.getArguments()) {
    auto type = dyn_cast<RankedTensorType>(argument.getType());
    auto isRead = [](OpOperand &use) {
      return isa<RuntimeOp>(use.getOwner()) && !isUpdated(use);
    };
    if (!type || !argument.hasNUsesOrMore(2) ||
        !llvm::all_of(argument.getUses(), isRead))
      continue;
    SmallVector<OpOperand *> uses =
        llvm::to_vector(llvm::make_pointer_range(argument.getUses()));
    auto builder = OpBuilder::atBlockBegin(&function.front());
    Value buffer = ToBufferOp::create(builder, argument.getLoc(),
                                      getMemRefTypeWithFullyDynamicLayout(type),
                                      argument, /*read_only=*/true);
    for (OpOperand *use : uses) {
      builder.setInsertionPoint(use->getOwner());
      use->set(ToTensorOp::create(builder, argument.getLoc(), type, buffer,
                                  /*restrict=*/true, /*writable=*/false));
    }
  }
}

namespace {

/// Every op reads its operands, may update some, and fills a new buffer for
/// each output.
template <typename Op>
struct RuntimeOpModel
    : BufferizableOpInterface::ExternalModel<RuntimeOpModel<Op>, Op> {
  bool bufferizesToAllocation(Operation *, Value result) const {
    return !getUpdatedOperand(result);
  }
  bool bufferizesToMemoryRead(Operation *, OpOperand &,
                              const AnalysisState &) const {
    return true;
  }
  bool bufferizesToMemoryWrite(Operation *, OpOperand &operand,
                               const AnalysisState &) const {
    return isUpdated(operand);
  }
  AliasingValueList getAliasingValues(Operation *op, OpOperand &operand,
                                      const AnalysisState &) const {
    for (OpResult result : op->getResults())
      if (getUpdatedOperand(result) == &operand)
        return {{result, BufferRelation::Equivalent}};
    return {};
  }
  LogicalResult resolveConflicts(Operation *op, RewriterBase &,
                                 const AnalysisState &state,
                                 const BufferizationState &) const {
    return verifyInPlace(cast<RuntimeOp>(op), state);
  }
  FailureOr<BufferLikeType> getBufferType(Operation *, Value result,
                                          const BufferizationOptions &options,
                                          const BufferizationState &state,
                                          SmallVector<Value> &stack) const {
    if (OpOperand *updated = getUpdatedOperand(result))
      return bufferization::getBufferType(updated->get(), options, state,
                                          stack);
    return cast<BufferLikeType>(bufferTypeOf(result));
  }
  LogicalResult bufferize(Operation *op, RewriterBase &rewriter,
                          const BufferizationOptions &options,
                          BufferizationState &state) const {
    return bufferizeRuntimeOp(op, rewriter, options, state);
  }
};

struct Bufferize : sparse_attn::impl::BufferizePassBase<Bufferize> {
  void runOnOperation() override {
    getOperation().walk(separateReaders);
    OneShotBufferizationOptions options;
    options.bufferizeFunctionBoundaries = true;
    options.allowReturnAllocsFromLoops = true;
    options.setFunctionBoundaryTypeConversion(LayoutMapOption::InferLayoutMap);
    BufferizationState state;
    if (failed(runOneShotModuleBufferize(getOperation(), options, state)))
      signalPassFailure();
  }
};

} // namespace

template <typename... Ops>
static void attachModels(MLIRContext &context) {
  auto attach = [&]<typename Op>() {
    if constexpr (Op::template hasTrait<RuntimeOp::Trait>())
      Op::template attachInterface<RuntimeOpModel<Op>>(context);
  };
  (attach.template operator()<Ops>(), ...);
}

void sparse_attn::registerBufferizationModels(DialectRegistry &registry) {
  registry.addExtension(+[](MLIRContext *context, SparseAttnDialect *) {
    attachModels<
#define GET_OP_LIST
#include "SparseAttn/Dialect/Ops.cpp.inc"
        >(*context);
  });
}
