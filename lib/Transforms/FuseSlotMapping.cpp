//===- FuseSlotMapping.cpp - Slots straight from a top-k ------------------===//

#include "SparseAttn/Transforms/Passes.h"
#include "Utils.h"

namespace sparse_attn {
#define GEN_PASS_DEF_FUSESLOTMAPPINGPASS
#include "SparseAttn/Transforms/Passes.h.inc"
} // namespace sparse_attn

using namespace mlir;
using namespace sparse_attn;

/// Each of these says whether a row has the same request in both ops.
static bool shareRequests(MapSlotsOp op, TopKPerRowDecodeOp topK) {
  auto lengths = cast<ShapedType>(topK.getSeqLens().getType());
  int64_t each =
      lengths.getRank() == 2 ? lengths.getDimSize(1) : int64_t(topK.getNextN());
  return !op.getRequestIds() && each == int64_t(op.getNextN());
}
static bool shareRequests(MapSlotsOp op, TopKPerRowPrefillOp) {
  return op.getNextN() == 1;
}

/// Gives null if the top-k can write the slots.
template <typename TopKOp>
static const char *findObstacle(MapSlotsOp op, TopKOp topK) {
  if (topK.getBlockTables())
    return "the top-k has tables already";
  if (!op.getIndices().hasOneUse() || topK->getNumResults() > 1 ||
      topK->getBlock() != op->getBlock())
    return "the results of the top-k have another use";
  if (!shareRequests(op, topK))
    return "the top-k gives its rows other requests";
  return nullptr;
}

// map_slots(top_k(logits), tables) = top_k(logits, tables)
template <typename TopKOp>
static void fuse(MapSlotsOp op, bool remarks) {
  auto topK = op.getIndices().getDefiningOp<TopKOp>();
  if (!topK)
    return;
  if (const char *obstacle = findObstacle(op, topK)) {
    if (remarks)
      emitRemark(op.getLoc()) << "slot mapping not fused: " << obstacle;
    return;
  }
  topK->moveBefore(op);
  topK.getBlockTablesMutable().assign(op.getBlockTables());
  if constexpr (std::is_same_v<TopKOp, TopKPerRowPrefillOp>)
    if (Value ids = op.getRequestIds())
      topK.getRequestIdsMutable().assign(ids);
  topK.setPageSize(op.getPageSize());
  topK.setPropagatePoison(op.getPropagatePoison());
  topK->getResult(0).setType(op->getResult(0).getType());
  op->replaceAllUsesWith(topK);
}

namespace {
struct FuseSlotMapping
    : sparse_attn::impl::FuseSlotMappingPassBase<FuseSlotMapping> {
  using Base::Base;

  void runOnOperation() override {
    getOperation()->walk([&](MapSlotsOp op) {
      fuse<TopKPerRowDecodeOp>(op, remarks);
      fuse<TopKPerRowPrefillOp>(op, remarks);
    });
    eraseDeadOps(getOperation());
  }
};
} // namespace
