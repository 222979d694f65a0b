//===- SelectDispatch.cpp - A kernel variant for each op ------------------===//

#include "SparseAttn/Transforms/Passes.h"
#include "Utils.h"
#include "llvm/ADT/TypeSwitch.h"

namespace sparse_attn {
#define GEN_PASS_DEF_SELECTDISPATCHPASS
#include "SparseAttn/Transforms/Passes.h.inc"
} // namespace sparse_attn

using namespace mlir;
using namespace sparse_attn;

template <typename TopKOp>
static TopKChoice choose(TopKOp op, const Target &target) {
  ArrayRef<int64_t> shape =
      cast<ShapedType>(op.getLogits().getType()).getShape();
  return chooseTopKVariant(
      shape[0], shape[1],
      int64_t(op.getMaxSeqlen().value_or(SPARSE_ATTN_NO_BOUND)), target);
}

/// The rows of a slice, and so the variant, are known only at the launch.
static TopKChoice choose(IndexerTopKOp, const Target &) {
  return {SparseAttnTopKAuto, "it depends on the size of a slice"};
}

static DecodeChoice choose(PagedDecodeOp op, const Target &target) {
  DecodeChoice choice = {};
  op.getRuntimeCall().describe([&](const void *filled) {
    const auto &args = *static_cast<const SparseAttnPagedDecodeArgs *>(filled);
    choice =
        chooseDecodeVariant(DecodeSizes::get(args), args.split_size, target);
  });
  return choice;
}

static PrefillChoice choose(PagedPrefillOp op, const Target &) {
  return choosePrefillVariant(op);
}

/// Lists have room for ties, so their policy says more than their shape.
static void hintListLength(PagedDecodeOp op) {
  if (!op.getBlocks() || op.getUsualBlocks())
    return;
  if (auto select = op.getBlocks().getDefiningOp<SelectDecodeOp>())
    if (std::optional<SparseAttnPolicy> policy =
            resolvePolicy(select.getPolicy()))
      op.setUsualBlocks(std::min<int64_t>(
          usualKept(*policy, int(select.getBlockSize())), INT32_MAX));
}

template <typename Op>
static void dispatch(Op op, bool remarks) {
  using Variant = typename decltype(op.getVariant())::value_type;
  Target target = getTarget(op);
  if constexpr (!std::is_same_v<Op, PagedPrefillOp>) {
    target.maxClusterSize =
        std::min(target.maxClusterSize, int64_t(op.getMaxClusterSize()));
    op.setMaxClusterSize(target.maxClusterSize);
  }
  const char *reason = "the program asks for it";
  if (!op.getVariant()) {
    auto choice = choose(op, target);
    if (choice.variant)
      op.setVariant(Variant(choice.variant));
    reason = choice.reason;
  }
  if (!remarks)
    return;
  if (std::optional<Variant> variant = op.getVariant())
    emitRemark(op.getLoc())
        << "variant '" << stringifyEnum(*variant) << "': " << reason;
  else
    emitRemark(op.getLoc()) << "variant left to the launch: " << reason;
}

namespace {
struct SelectDispatch
    : sparse_attn::impl::SelectDispatchPassBase<SelectDispatch> {
  using Base::Base;

  void runOnOperation() override {
    getOperation()->walk(hintListLength);
    getOperation()->walk([&](Operation *op) {
      TypeSwitch<Operation *>(op)
          .Case<TopKPerRowDecodeOp, TopKPerRowPrefillOp, IndexerTopKOp,
                PagedPrefillOp, PagedDecodeOp>(
              [&](auto typed) { dispatch(typed, remarks); });
    });
  }
};
} // namespace
