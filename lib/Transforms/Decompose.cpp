//===- Decompose.cpp - Named policies as policy ops -----------------------===//

#include "SparseAttn/Dialect/Dialect.h"
#include "SparseAttn/Transforms/Passes.h"
#include "mlir/IR/PatternMatch.h"

namespace sparse_attn {
#define GEN_PASS_DEF_DECOMPOSEPASS
#include "SparseAttn/Transforms/Passes.h.inc"
} // namespace sparse_attn

using namespace mlir;
using namespace sparse_attn;

static void decomposeStemTpd(StemTpdOp op) {
  IRRewriter rewriter(op);
  Location loc = op.getLoc();
  SparseAttnPolicy policy = stemTpdPolicy(op.getOptions());
  Value rules[] = {
      KeepTopKOp::create(
          rewriter, loc,
          StemScheduleAttr::get(op.getContext(), policy.top_k[0].schedule)),
      KeepFirstOp::create(rewriter, loc, policy.first),
      KeepWindowOp::create(rewriter, loc, policy.window)};
  rewriter.replaceOpWithNewOp<SelectOp>(
      op, op.getResultTypes(), UnionOp::create(rewriter, loc, rules),
      op.getBlockLogits(), op.getKvSeqLens(), /*cu_seqlens_q=*/Value(),
      op.getQSeqLens(), op.getNumPromptTokens(), /*max_seqlen_q=*/IntegerAttr(),
      /*max_seqlen_k=*/IntegerAttr(), /*propagate_poison=*/false,
      op.getBlockSize(), op.getOuts(), op.getScratch());
}

static void decomposeVerticalSlash(VerticalSlashOp op) {
  IRRewriter rewriter(op);
  Location loc = op.getLoc();
  SparseAttnPolicy policy = verticalSlashPolicy(op.getOptions());
  Value rules[] = {KeepAllUpToOp::create(rewriter, loc, policy.all_up_to),
                   KeepFirstOp::create(rewriter, loc, policy.first),
                   KeepWindowOp::create(rewriter, loc, policy.window)};
  rewriter.replaceOpWithNewOp<SelectListOp>(
      op, op.getResultTypes(), UnionOp::create(rewriter, loc, rules),
      op.getAvailableBlocks(), op.getCounts(), op.getQueryChunkIdx(),
      /*scores=*/Value(), op.getOuts(), op.getScratch());
}

namespace {
struct Decompose : sparse_attn::impl::DecomposePassBase<Decompose> {
  void runOnOperation() override {
    getOperation()->walk(decomposeStemTpd);
    getOperation()->walk(decomposeVerticalSlash);
  }
};
} // namespace
