//===- Bufferize.cpp - From tensors to memrefs ----------------------------===//

#include "SparseAttn/Dialect/Dialect.h"
#include "SparseAttn/Transforms/Passes.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/Bufferization/Transforms/OneShotAnalysis.h"
#include "mlir/Dialect/Bufferization/Transforms/OneShotModuleBufferize.h"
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
  for (Value result : op->getResults()) {
    FailureOr<Value> output =
        allocateOutput(rewriter, onBuffers, bufferTypeOf(result), options);
    if (failed(output))
      return failure();
    outputs.push_back(*output);
  }
  onBuffers.getOutsMutable().assign(outputs);
  replaceOpWithBufferizedValues(rewriter, op, outputs);
  return success();
}

namespace {

/// Every op reads its operands, and fills a new buffer for each result.
template <typename Op>
struct RuntimeOpModel
    : BufferizableOpInterface::ExternalModel<RuntimeOpModel<Op>, Op> {
  bool bufferizesToAllocation(Operation *, Value) const { return true; }
  bool bufferizesToMemoryRead(Operation *, OpOperand &,
                              const AnalysisState &) const {
    return true;
  }
  bool bufferizesToMemoryWrite(Operation *, OpOperand &,
                               const AnalysisState &) const {
    return false;
  }
  AliasingValueList getAliasingValues(Operation *, OpOperand &,
                                      const AnalysisState &) const {
    return {};
  }
  FailureOr<BufferLikeType> getBufferType(Operation *, Value result,
                                          const BufferizationOptions &,
                                          const BufferizationState &,
                                          SmallVector<Value> &) const {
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
    OneShotBufferizationOptions options;
    options.bufferizeFunctionBoundaries = true;
    options.setFunctionBoundaryTypeConversion(LayoutMapOption::InferLayoutMap);
    BufferizationState state;
    if (failed(runOneShotModuleBufferize(getOperation(), options, state)))
      signalPassFailure();
  }
};

} // namespace

template <typename... Ops>
static void attachModels(MLIRContext &context) {
  (Ops::template attachInterface<RuntimeOpModel<Ops>>(context), ...);
}

void sparse_attn::registerBufferizationModels(DialectRegistry &registry) {
  registry.addExtension(+[](MLIRContext *context, SparseAttnDialect *) {
    attachModels<StemScoresOp, SelectOp, StemTpdOp, PagedPrefillOp,
                 TopKPerRowDecodeOp, TopKPerRowPrefillOp>(*context);
  });
}
