//===- SelectDispatch.cpp - A kernel variant for each op ------------------===//

#include "SparseAttn/Dialect/Dialect.h"
#include "SparseAttn/Transforms/Passes.h"

namespace sparse_attn {
#define GEN_PASS_DEF_SELECTDISPATCHPASS
#include "SparseAttn/Transforms/Passes.h.inc"
} // namespace sparse_attn

using namespace mlir;
using namespace sparse_attn;

/// The nearest enclosing op that names a target decides.
static Target getTarget(Operation *op) {
  for (; op; op = op->getParentOp())
    if (auto target =
            op->getAttrOfType<TargetAttr>(SparseAttnDialect::kTargetAttr))
      return {target.getMultiprocessors(), target.getMaxClusterSize()};
  return {};
}

template <typename Op>
static void dispatch(Op op, bool remarks) {
  Target target = getTarget(op);
  target.maxClusterSize =
      std::min(target.maxClusterSize, int64_t(op.getMaxClusterSize()));
  op.setMaxClusterSize(target.maxClusterSize);
  const char *reason = "the program asks for it";
  if (!op.getVariant()) {
    ArrayRef<int64_t> shape =
        cast<ShapedType>(op.getLogits().getType()).getShape();
    TopKChoice choice = chooseTopKVariant(
        shape[0], shape[1],
        int64_t(op.getMaxSeqlen().value_or(SPARSE_ATTN_NO_BOUND)), target);
    op.setVariant(TopKVariant(choice.variant));
    reason = choice.reason;
  }
  if (remarks)
    emitRemark(op.getLoc())
        << "variant '" << stringifyEnum(*op.getVariant()) << "': " << reason;
}

namespace {
struct SelectDispatch
    : sparse_attn::impl::SelectDispatchPassBase<SelectDispatch> {
  using Base::Base;

  void runOnOperation() override {
    getOperation()->walk([&](TopKPerRowDecodeOp op) { dispatch(op, remarks); });
    getOperation()->walk(
        [&](TopKPerRowPrefillOp op) { dispatch(op, remarks); });
  }
};
} // namespace
