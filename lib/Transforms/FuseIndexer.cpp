//===- FuseIndexer.cpp - The indexer and its top-k as one op --------------===//

#include "SparseAttn/Transforms/Passes.h"
#include "Utils.h"

namespace sparse_attn {
#define GEN_PASS_DEF_FUSEINDEXERPASS
#include "SparseAttn/Transforms/Passes.h.inc"
} // namespace sparse_attn

using namespace mlir;
using namespace sparse_attn;

/// Each of these says whether a row is just the keys that its token sees.
static bool ranksCausally(TopKPerRowDecodeOp op, IndexerScoresOp scoring) {
  return op.getSeqLens() == scoring.getSeqLens() && !scoring.getCuSeqlensQ();
}
static bool ranksCausally(TopKPerRowPrefillOp op, IndexerScoresOp scoring) {
  auto ranges = op.getRowEnds().getDefiningOp<CausalRangesOp>();
  return ranges && shareLengths(ranges, scoring) &&
         op.getRowStarts() == ranges->getResult(0) &&
         op.getRowEnds() == ranges->getResult(1) &&
         (!op.getBlockTables() || op.getRequestIds() == ranges->getResult(2));
}

/// Gives null if nothing can tell which scores were written.
template <typename TopKOp>
static const char *findObstacle(TopKOp op, IndexerScoresOp scoring) {
  if (!scoring->hasOneUse() || scoring->getBlock() != op->getBlock())
    return "its scores have another use";
  if (op->getNumResults() > 1)
    return "the top-k returns some of its scores";
  if (!ranksCausally(op, scoring))
    return "the rows of the top-k do not come from its lengths";
  return nullptr;
}

// top_k(indexer_scores(batch), causal ranges) = indexer_top_k(batch)
template <typename TopKOp>
static void fuse(TopKOp op, bool remarks) {
  auto scoring = op.getLogits().template getDefiningOp<IndexerScoresOp>();
  if (!scoring)
    return;
  if (const char *obstacle = findObstacle(op, scoring)) {
    if (remarks)
      emitRemark(op.getLoc()) << "indexer not fused: " << obstacle;
    return;
  }
  OpBuilder builder(op);
  auto fused = IndexerTopKOp::create(
      builder, op.getLoc(), op->getResultTypes(), scoring.getQ(),
      scoring.getKCache(), scoring.getKScale(), scoring.getWeights(),
      scoring.getBlockTables(), scoring.getSeqLens(), scoring.getCuSeqlensQ(),
      /*max_seqlen_k=*/IntegerAttr(), op.getBlockTables(), op.getKAttr(),
      op.getOrderAttr(), op.getPageSizeAttr(), op.getMaxSeqlenAttr(),
      op.getVariantAttr(), op.getMaxClusterSizeAttr(),
      op.getPropagatePoisonAttr(), /*max_score_bytes=*/IntegerAttr(),
      /*outs=*/ValueRange(), /*scratch=*/ValueRange());
  // A static width of the scores was a bound too.
  fused.setMaxSeqlenK(
      tighter(scoring.getMaxSeqlenK(), capacity(op.getLogits(), 1, 1)));
  op->replaceAllUsesWith(fused);
}

namespace {
struct FuseIndexer : sparse_attn::impl::FuseIndexerPassBase<FuseIndexer> {
  using Base::Base;

  void runOnOperation() override {
    getOperation()->walk([&](TopKPerRowDecodeOp op) { fuse(op, remarks); });
    getOperation()->walk([&](TopKPerRowPrefillOp op) { fuse(op, remarks); });
    eraseDeadOps(getOperation());
  }
};
} // namespace
