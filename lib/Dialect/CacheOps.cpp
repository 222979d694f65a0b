//===- CacheOps.cpp - The calls and verifiers of ops on caches ------------===//

#include "RuntimeOps.h"

using namespace mlir;
using namespace sparse_attn;

RuntimeCall GatherKvPageOffsetsOp::getRuntimeCall() {
  SparseAttnGatherArgs args = sparseAttnGatherDefaults();
  args.tokens_per_page = int32_t(getTokensPerPage());
  args.index_block_size = int32_t(getIndexBlockSize().value_or(0));
  RuntimeCall call("sparseAttnGatherKvPageOffsets", args);
  call.pass(args, args.kv_page_offsets, getKvPageOffsets());
  call.pass(args, args.seq_lens, getSeqLens());
  call.pass(args, args.indices, getIndices());
  call.pass(args, args.offsets, getOffsets());
  passOutputs(*this, call, args, args.tables, args.lengths);
  return call;
}

LogicalResult GatherKvPageOffsetsOp::verify() {
  return success(succeeded(verifyNotZero(*this, getIndexBlockSizeAttrName())) &&
                 succeeded(verifyRuntimeOp(*this, /*outputs=*/{2, 2})));
}

template <typename Op>
static SmallVector<OpOperand *> getCacheOperands(Op op) {
  SmallVector<OpOperand *> operands = {&op.getKCacheMutable(),
                                       &op.getVCacheMutable()};
  if (op.getPageSummaries())
    operands.push_back(&op.getPageSummariesMutable()[0]);
  if (op.getKScale() &&
      cast<ShapedType>(op.getKScale().getType()).getRank() > 1)
    operands.push_back(&op.getKScaleMutable()[0]);
  return operands;
}

template <typename Op, typename Args>
static RuntimeCall makeCacheCall(Op op, StringLiteral function,
                                 const Args &args) {
  RuntimeCall call(function, args);
  call.pass(args, args.cache.k_cache, op.getKCache());
  call.pass(args, args.cache.v_cache, op.getVCache());
  call.pass(args, args.cache.page_summaries, op.getPageSummaries());
  call.pass(args, args.cache.k_scale, op.getKScale());
  call.pass(args, args.cache.v_scale, op.getVScale());
  call.pass(args, args.cache.block_tables, op.getBlockTables());
  call.pass(args, args.cache.seq_lens, op.getSeqLens());
  return call;
}

SmallVector<OpOperand *> AppendKvCacheOp::getUpdatedOperands() {
  return getCacheOperands(*this);
}

RuntimeCall AppendKvCacheOp::getRuntimeCall() {
  SparseAttnAppendArgs args = sparseAttnAppendDefaults();
  RuntimeCall call = makeCacheCall(*this, "sparseAttnAppendKvCache", args);
  call.pass(args, args.k, getK());
  call.pass(args, args.v, getV());
  call.pass(args, args.cu_seqlens_q, getCuSeqlensQ());
  return call;
}

LogicalResult AppendKvCacheOp::verify() {
  return verifyRuntimeOp(*this, /*outputs=*/{0, 0});
}

SmallVector<OpOperand *> CompactKvCacheOp::getUpdatedOperands() {
  return getCacheOperands(*this);
}

RuntimeCall CompactKvCacheOp::getRuntimeCall() {
  SparseAttnCompactArgs args = sparseAttnCompactDefaults();
  RuntimeCall call = makeCacheCall(*this, "sparseAttnCompactKvCache", args);
  call.pass(args, args.sparse_kv_indices, getSparseKvIndices());
  call.pass(args, args.sparse_kv_offsets, getSparseKvOffsets());
  call.pass(args, args.dst_block_tables, getDstBlockTables());
  call.pass(args, args.new_seq_lens, getOutputs(*this)[0]);
  return call;
}

LogicalResult CompactKvCacheOp::verify() { return verifyRuntimeOp(*this); }
