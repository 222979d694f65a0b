//===- FuseGather.cpp - Decode straight from the lists of a gather --------===//

#include "SparseAttn/Transforms/Passes.h"
#include "Utils.h"

namespace sparse_attn {
#define GEN_PASS_DEF_FUSEGATHERPASS
#include "SparseAttn/Transforms/Passes.h.inc"
} // namespace sparse_attn

using namespace mlir;
using namespace sparse_attn;

static uint64_t indexBlockSizeOf(GatherKvPageOffsetsOp gather) {
  return gather.getIndexBlockSize().value_or(gather.getTokensPerPage());
}

/// Gives null if the lists mean what the tables do.
static const char *findObstacle(PagedDecodeOp op,
                                GatherKvPageOffsetsOp gather) {
  if (op.getSeqLens() != gather->getResult(1))
    return "the lengths are not those of the gather";
  if (indexBlockSizeOf(gather) % gather.getTokensPerPage() != 0)
    return "an index names part of a page, and the gather takes all of it";
  if (capacity(op.getKCache(), 2, 1) != gather.getTokensPerPage())
    return "the type of 'k_cache' does not show pages of 'tokens_per_page'";
  if (op.getMaxSeqlenK())
    return "'max_seqlen_k' bounds the gathered keys";
  if (op.getSplitSize())
    return "'split_size' cuts the gathered keys";
  return nullptr;
}

// paged_decode(gather(tables, lists)) = paged_decode(tables, blocks = lists)
static void fuse(PagedDecodeOp op, bool remarks) {
  auto gather = op.getBlockTables().getDefiningOp<GatherKvPageOffsetsOp>();
  if (!gather || op.getBlockTables() != gather->getResult(0))
    return;
  if (const char *obstacle = findObstacle(op, gather)) {
    if (remarks)
      emitRemark(op.getLoc()) << "gather not fused: " << obstacle;
    return;
  }
  op.getBlockTablesMutable().assign(gather.getKvPageOffsets());
  op.getSeqLensMutable().assign(gather.getSeqLens());
  op.getBlocksMutable().assign(gather.getIndices());
  op.getBlockOffsetsMutable().assign(gather.getOffsets());
  op.setBlockSize(indexBlockSizeOf(gather));
  // Tables for each head implied this bound.
  op.setMaxSeqlenQ(tighter(op.getMaxSeqlenQ(), 1));
}

namespace {
struct FuseGather : sparse_attn::impl::FuseGatherPassBase<FuseGather> {
  using Base::Base;

  void runOnOperation() override {
    getOperation()->walk([&](PagedDecodeOp op) { fuse(op, remarks); });
    eraseDeadOps(getOperation());
  }
};
} // namespace
