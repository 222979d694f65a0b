//===- PlaceOnStream.cpp - Ops among a host's GPU work --------------------===//

#include "Buffers.h"
#include "Extensions.h"
#include "SparseAttn/Transforms/Passes.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"

namespace sparse_attn {
#define GEN_PASS_DEF_PLACEONSTREAMPASS
#include "SparseAttn/Transforms/Passes.h.inc"
} // namespace sparse_attn

using namespace mlir;
using namespace sparse_attn;

static bool isHostAccessible(Value root) {
  auto shared = root.getDefiningOp<gpu::AllocOp>();
  return (shared && shared.getHostShared()) ||
         isa_and_present<memref::AllocOp, memref::AllocaOp,
                         memref::GetGlobalOp>(root.getDefiningOp());
}

/// Fails at each op that would touch one of `onDevice` from the host.
static LogicalResult verifyHostAccesses(Operation *root,
                                        const DenseSet<Value> &onDevice) {
  bool isValid = true;
  root->walk<WalkOrder::PreOrder>([&](Operation *op) {
    if (isa<OnStreamOp>(op) ||
        isa_and_present<gpu::GPUDialect>(op->getDialect()))
      return WalkResult::skip();
    for (Value operand : op->getOperands()) {
      if ((hasEffect<MemoryEffects::Read>(op, operand) ||
           hasEffect<MemoryEffects::Write>(op, operand)) &&
          llvm::any_of(getRoots(operand), [&](Value buffer) {
            return onDevice.contains(buffer);
          })) {
        op->emitOpError("would touch memory from the host, but a sparse_attn "
                        "op uses that buffer on the GPU");
        isValid = false;
        break;
      }
    }
    return WalkResult::advance();
  });
  return success(isValid);
}

namespace {

struct PlaceOnStream : sparse_attn::impl::PlaceOnStreamPassBase<PlaceOnStream> {
  void runOnOperation() override {
    DenseSet<Value> onDevice;
    getOperation()->walk([&](RuntimeOp op) {
      if (op->getNumResults()) {
        op.emitOpError(
            "must be on memrefs to go on a stream: bufferize it first");
        return signalPassFailure();
      }
      for (Value operand : op->getOperands())
        for (Value root : getRoots(operand))
          if (!isHostAccessible(root))
            onDevice.insert(root);
      if (isa<OnStreamOp>(op->getParentOp()))
        return;
      OpBuilder builder(op);
      auto placed = OnStreamOp::create(builder, op.getLoc(), /*token=*/Type(),
                                       /*stream=*/Value());
      Block &body = placed.getRegion().emplaceBlock();
      op->moveBefore(&body, body.end());
    });
    if (failed(verifyHostAccesses(getOperation(), onDevice)))
      signalPassFailure();
  }
};

/// The interface's own defaults would call methods that the op does not have.
struct AsyncModel : gpu::AsyncOpInterface::FallbackModel<AsyncModel> {
  OperandRange getAsyncDependencies(Operation *op) const {
    return op->getOperands().take_front(getAsyncToken(op) ? 1 : 0);
  }
  void addAsyncDependency(Operation *op, Value token) const {
    if (!llvm::is_contained(op->getOperands(), token))
      op->insertOperands(0, token);
  }
  Value getAsyncToken(Operation *op) const {
    return cast<OnStreamOp>(op).getToken();
  }
};

} // namespace

void sparse_attn::registerAsyncModel(DialectRegistry &registry) {
  registry.addExtension(+[](MLIRContext *context, SparseAttnDialect *) {
    OnStreamOp::attachInterface<AsyncModel>(*context);
  });
}
