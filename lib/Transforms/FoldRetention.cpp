//===- FoldRetention.cpp - Policies in normal form, and in attention ------===//

#include "SparseAttn/Transforms/Passes.h"
#include "Utils.h"

namespace sparse_attn {
#define GEN_PASS_DEF_FOLDRETENTIONPASS
#include "SparseAttn/Transforms/Passes.h.inc"
} // namespace sparse_attn

using namespace mlir;
using namespace sparse_attn;

/// Whether `policy` keeps every block that a request of `op` can see.
static bool makesDense(const SparseAttnPolicy &policy, PagedPrefillOp op,
                       std::optional<uint64_t> keys) {
  if (std::optional<uint64_t> pageSize = capacity(op.getKCache(), 2, 1))
    keys = tighter(keys, capacity(op.getBlockTables(), 1, *pageSize));
  return keys && keepsAllVisible(
                     policy, ceilDiv(int64_t(*keys), int(op.getBlockSize())));
}

// paged_prefill(mask = select(p)) = paged_prefill(policy = p), if p needs no
// scores or keeps everything.
static void absorbSelect(PagedPrefillOp op) {
  auto select =
      op.getMask() ? op.getMask().getDefiningOp<SelectOp>() : SelectOp();
  if (!select || select.getSeqLens() != op.getSeqLens() ||
      select.getCuSeqlensQ() != op.getCuSeqlensQ())
    return;
  std::optional<SparseAttnPolicy> policy = resolvePolicy(select.getPolicy());
  std::optional<uint64_t> keys =
      tighter(op.getMaxSeqlenK(), select.getMaxSeqlenK());
  std::optional<uint64_t> queries =
      tighter(op.getMaxSeqlenQ(), select.getMaxSeqlenQ());
  // The bounds of the ops that may now go must still be checked.
  if (auto scoring = select.getScores()
                         ? select.getScores().getDefiningOp<StemScoresOp>()
                         : StemScoresOp();
      scoring && scoring.getSeqLens() == op.getSeqLens() &&
      scoring.getCuSeqlensQ() == op.getCuSeqlensQ()) {
    keys = tighter(keys, scoring.getMaxSeqlenK());
    queries = tighter(queries, scoring.getMaxSeqlenQ());
  }
  if (!policy || (needsScores(*policy) && !makesDense(*policy, op, keys)))
    return;
  op.setMaxSeqlenK(keys);
  op.setMaxSeqlenQ(queries);
  op.getMaskMutable().clear();
  op.getPolicyMutable().assign(select.getPolicy());
}

static void normalize(OpOperand &use) {
  std::optional<SparseAttnPolicy> policy = resolvePolicy(use.get());
  if (!policy)
    return;
  // A block of queries spans at most two blocks of keys.
  if (policy->window >= 2)
    policy->diagonal = false;
  OpBuilder builder(use.getOwner());
  use.set(RetainOp::create(builder, use.get().getLoc(),
                           RetentionAttr::get(builder.getContext(), *policy)));
}

static void fold(PagedPrefillOp op) {
  absorbSelect(op);
  if (!op.getPolicy())
    return;
  std::optional<SparseAttnPolicy> policy = resolvePolicy(op.getPolicy());
  if (policy && makesDense(*policy, op, op.getMaxSeqlenK()))
    op.getPolicyMutable().clear();
  else
    normalize(op.getPolicyMutable()[0]);
}

namespace {
struct FoldRetention : sparse_attn::impl::FoldRetentionPassBase<FoldRetention> {
  void runOnOperation() override {
    getOperation()->walk([](PagedPrefillOp op) { fold(op); });
    getOperation()->walk([](SelectOp op) { normalize(op.getPolicyMutable()); });
    eraseDeadOps(getOperation());
  }
};
} // namespace
