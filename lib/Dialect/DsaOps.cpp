//===- DsaOps.cpp - The calls of DeepSeek sparse attention ----------------===//

#include "RuntimeOps.h"

using namespace mlir;
using namespace sparse_attn;

/// Completes `args` with what both forms of the indexer share.
template <typename Op, typename Args>
static RuntimeCall makeIndexerCall(Op op, StringLiteral function, Args &args) {
  SparseAttnIndexer &indexer = args.indexer;
  indexer.max_seqlen_k = toBound(op.getMaxSeqlenK());
  RuntimeCall call(function, args);
  call.pass(args, indexer.q, op.getQ());
  call.pass(args, indexer.k_cache, op.getKCache());
  call.pass(args, indexer.k_scale, op.getKScale());
  call.pass(args, indexer.weights, op.getWeights());
  call.pass(args, indexer.block_tables, op.getBlockTables());
  call.pass(args, indexer.seq_lens, op.getSeqLens());
  call.pass(args, indexer.cu_seqlens_q, op.getCuSeqlensQ());
  return call;
}

RuntimeCall IndexerScoresOp::getRuntimeCall() {
  SparseAttnIndexerScoresArgs args = sparseAttnIndexerScoresDefaults();
  RuntimeCall call = makeIndexerCall(*this, "sparseAttnIndexerScores", args);
  call.pass(args, args.scores, getOutputs(*this)[0]);
  return call;
}

LogicalResult IndexerScoresOp::verify() { return verifyRuntimeOp(*this); }

RuntimeCall IndexerTopKOp::getRuntimeCall() {
  SparseAttnIndexerTopKArgs args = sparseAttnIndexerTopKDefaults();
  setRanking(*this, args.rows);
  args.max_score_bytes = int64_t(getMaxScoreBytes());
  RuntimeCall call = makeIndexerCall(*this, "sparseAttnIndexerTopK", args);
  call.pass(args, args.rows.block_tables, getSlotTables());
  call.pass(args, args.rows.indices, getOutputs(*this)[0]);
  return call;
}

LogicalResult IndexerTopKOp::verify() { return verifyRuntimeOp(*this); }

RuntimeCall CausalRangesOp::getRuntimeCall() {
  SparseAttnCausalRangesArgs args = sparseAttnCausalRangesDefaults();
  RuntimeCall call("sparseAttnCausalRanges", args);
  call.pass(args, args.q, getQ());
  call.pass(args, args.seq_lens, getSeqLens());
  call.pass(args, args.cu_seqlens_q, getCuSeqlensQ());
  passOutputs(*this, call, args, args.row_starts, args.row_ends);
  call.pass(args, args.request_ids, getOutputs(*this)[2]);
  return call;
}

LogicalResult CausalRangesOp::verify() {
  return verifyRuntimeOp(*this, /*outputs=*/{3, 3});
}

RuntimeCall SparseMlaOp::getRuntimeCall() {
  SparseAttnSparseMlaArgs args = sparseAttnSparseMlaDefaults();
  args.scale = toFloat(getScale());
  RuntimeCall call("sparseAttnSparseMla", args);
  call.pass(args, args.q, getQ());
  call.pass(args, args.pool, getPool());
  call.pass(args, args.indices, getIndices());
  passOutputs(*this, call, args, args.out, args.lse);
  return call;
}

LogicalResult SparseMlaOp::verify() {
  return verifyRuntimeOp(*this, /*outputs=*/{1, 2});
}
