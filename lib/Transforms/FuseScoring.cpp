//===- FuseScoring.cpp - Scoring and gathering in one read of the cache ---===//

#include "SparseAttn/Transforms/Passes.h"
#include "Utils.h"

namespace sparse_attn {
#define GEN_PASS_DEF_FUSESCORINGPASS
#include "SparseAttn/Transforms/Passes.h.inc"
} // namespace sparse_attn

using namespace mlir;
using namespace sparse_attn;

/// With dynamic sizes, only an e4m3 cache is gathered at nearly every length.
static bool mayGather(PagedPrefillOp op) {
  if (std::optional<PrefillVariant> variant = op.getVariant())
    return variant == PrefillVariant::Gathered;
  SparseAttnPrefillVariant variant = choosePrefillVariant(op).variant;
  return variant == SparseAttnPrefillGathered ||
         (variant == SparseAttnPrefillAuto && op.getKScale());
}

/// Gives null if attention can score and select by itself.
static const char *findObstacle(PagedPrefillOp op, SelectOp select,
                                StemScoresOp scoring) {
  if (!select->hasOneUse() || !scoring->hasOneUse() ||
      scoring->getBlock() != op->getBlock())
    return "its scores or its mask have another use";
  for (StringRef name : StemScoresOp::getInputNames())
    if (getInput(scoring, name.rtrim('?')) != getInput(op, name.rtrim('?')))
      return "it reads another batch or cache";
  if (!shareLengths(select, op))
    return "the selection has other lengths";
  if (op.getQPositions())
    return "a policy cannot go with 'q_positions'";
  if (cast<ShapedType>(select.getScores().getType()).getRank() != 4)
    return "its scores are packed";
  return nullptr;
}

// paged_prefill(select(p, stem_scores(batch))) = paged_prefill(policy = p)
static void fuse(PagedPrefillOp op, bool remarks) {
  auto select =
      op.getMask() ? op.getMask().getDefiningOp<SelectOp>() : SelectOp();
  if (!select || !select.getScores() || !mayGather(op))
    return;
  auto scoring = select.getScores().getDefiningOp<StemScoresOp>();
  if (!scoring)
    return;
  if (const char *obstacle = findObstacle(op, select, scoring)) {
    if (remarks)
      emitRemark(op.getLoc()) << "scoring not fused: " << obstacle;
    return;
  }
  // Static sizes of the scores were bounds too.
  Bounds bounds = {capacity(select.getScores(), 2, op.getBlockSize()),
                   capacity(select.getScores(), 3, op.getBlockSize())};
  bounds.tighten(scoring);
  bounds.tighten(select);
  bounds.tighten(op);
  op.setMaxSeqlenQ(bounds.queries);
  op.setMaxSeqlenK(bounds.keys);
  op.setMaxTotalKeys(tighter(op.getMaxTotalKeys(), scoring.getMaxTotalKeys()));
  op.setLambdaMag(scoring.getLambdaMag());
  op.getMaskMutable().clear();
  op.getPolicyMutable().assign(select.getPolicy());
  if (Value prompts = select.getNumPromptTokens())
    op.getNumPromptTokensMutable().assign(prompts);
}

namespace {
struct FuseScoring : sparse_attn::impl::FuseScoringPassBase<FuseScoring> {
  using Base::Base;

  void runOnOperation() override {
    getOperation()->walk([&](PagedPrefillOp op) { fuse(op, remarks); });
    eraseDeadOps(getOperation());
  }
};
} // namespace
