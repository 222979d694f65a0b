//===- DecodeOps.cpp - The calls and verifiers of decode and its lists ----===//

#include "RuntimeOps.h"

using namespace mlir;
using namespace sparse_attn;

static_assert(int(DecodeVariant::OnePass) == SparseAttnDecodeOnePass &&
              int(DecodeVariant::Split) == SparseAttnDecodeSplit &&
              int(DecodeVariant::Adaptive) == SparseAttnDecodeAdaptive);

RuntimeCall PagedDecodeOp::getRuntimeCall() {
  SparseAttnPagedDecodeArgs args = sparseAttnPagedDecodeDefaults();
  setBounds(*this, args.batch);
  args.batch.block_size = sparse_attn::getBlockSize(*this);
  args.usual_blocks = toBound(getUsualBlocks());
  args.split_size = int32_t(getSplitSize().value_or(0));
  args.max_cluster_size = int32_t(getMaxClusterSize());
  RuntimeCall call = makeAttentionCall(*this, "sparseAttnPagedDecode", args);
  call.pass(args, args.blocks, getBlocks());
  call.pass(args, args.block_counts, getBlockCounts());
  call.pass(args, args.block_offsets, getBlockOffsets());
  return call;
}

LogicalResult PagedDecodeOp::verify() {
  if (getBlocks() && !getBlockSize())
    return emitOpError("'block_size' is required with 'blocks': for lists of "
                       "pages, it is the page size");
  if (getPolicy() && needsScores(toPolicy(getPolicy())))
    return emitOpError("'policy' must need no scores, but ranks them: apply it "
                       "with 'sparse_attn.select_decode', and pass the blocks");
  return success(succeeded(verifyNotZero(*this, getSplitSizeAttrName())) &&
                 succeeded(verifyRuntimeOp(*this, /*outputs=*/{1, 2})) &&
                 succeeded(verifyBlockSize(*this, "blocks", getBlocks())));
}

RuntimeCall QuestScoresOp::getRuntimeCall() {
  SparseAttnQuestScoresArgs args = sparseAttnQuestScoresDefaults();
  setBounds(*this, args.batch);
  args.batch.block_size = int32_t(getBlockSize());
  RuntimeCall call("sparseAttnQuestScores", args);
  passBatch(*this, args, args.batch, call);
  call.pass(args, args.page_summaries, getPageSummaries());
  call.pass(args, args.scores, getOutputs(*this)[0]);
  return call;
}

LogicalResult QuestScoresOp::verify() { return verifyRuntimeOp(*this); }

RuntimeCall MergeStatesOp::getRuntimeCall() {
  SparseAttnMergeStatesArgs args = sparseAttnMergeStatesDefaults();
  RuntimeCall call("sparseAttnMergeStates", args);
  for (const auto &[i, out, lse] :
       llvm::enumerate(getPartialOut(), getPartialLse())) {
    call.pass(args, args.partial_out[i], out);
    call.pass(args, args.partial_lse[i], lse);
  }
  call.pass(args, args.sinks, getSinks());
  passOutputs(*this, call, args, args.out, args.lse);
  return call;
}

LogicalResult MergeStatesOp::verify() {
  size_t count = getPartialOut().size();
  if (count > SPARSE_ATTN_MAX_MERGED || count != getPartialLse().size())
    return emitOpError("takes up to ")
           << SPARSE_ATTN_MAX_MERGED << " 'partial_out' and as many "
           << "'partial_lse', but has " << count << " and "
           << getPartialLse().size();
  return verifyRuntimeOp(*this, /*outputs=*/{1, 2});
}

RuntimeCall SelectDecodeOp::getRuntimeCall() {
  SparseAttnSelectDecodeArgs args = sparseAttnSelectDecodeDefaults();
  args.block_size = int32_t(getBlockSize());
  args.policy = toPolicy(getPolicy());
  RuntimeCall call("sparseAttnSelectDecode", args);
  call.pass(args, args.scores, getScores());
  call.pass(args, args.seq_lens, getSeqLens());
  call.pass(args, args.cu_seqlens_q, getCuSeqlensQ());
  passOutputs(*this, call, args, args.blocks, args.block_counts);
  return call;
}

LogicalResult SelectDecodeOp::verify() {
  return success(succeeded(verifyRuntimeOp(*this, /*outputs=*/{2, 2})) &&
                 succeeded(verifyBlockSize(*this, "scores", getScores())));
}

template <typename Op, typename Args>
static RuntimeCall makeListCall(Op op, StringLiteral function,
                                const Args &args) {
  const SparseAttnList &list = args.list;
  RuntimeCall call(function, args);
  call.pass(args, list.available_blocks, op.getAvailableBlocks());
  call.pass(args, list.counts, op.getCounts());
  call.pass(args, list.query_chunk_idx, op.getQueryChunkIdx());
  passOutputs(op, call, args, list.blocks, list.block_counts);
  return call;
}

RuntimeCall SelectListOp::getRuntimeCall() {
  SparseAttnSelectListArgs args = sparseAttnSelectListDefaults();
  args.policy = toPolicy(getPolicy());
  RuntimeCall call = makeListCall(*this, "sparseAttnSelectList", args);
  call.pass(args, args.scores, getScores());
  return call;
}

LogicalResult SelectListOp::verify() {
  return verifyRuntimeOp(*this, /*outputs=*/{2, 2});
}

SparseAttnVerticalSlashArgs VerticalSlashOp::getOptions() {
  SparseAttnVerticalSlashArgs args = sparseAttnVerticalSlashDefaults();
  args.num_sink_blocks = int32_t(getNumSinkBlocks());
  args.local_window_blocks = int32_t(getLocalWindowBlocks());
  args.threshold_blocks = int32_t(getThresholdBlocks());
  return args;
}

RuntimeCall VerticalSlashOp::getRuntimeCall() {
  return makeListCall(*this, "sparseAttnVerticalSlash", getOptions());
}

LogicalResult VerticalSlashOp::verify() {
  return verifyRuntimeOp(*this, /*outputs=*/{2, 2});
}
