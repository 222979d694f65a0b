//===- TopKOps.cpp - The calls and verifiers of top-k per row -------------===//

#include "RuntimeOps.h"

using namespace mlir;
using namespace sparse_attn;

static_assert(int(TopKVariant::Short) == SparseAttnTopKShort &&
              int(TopKVariant::Long) == SparseAttnTopKLong &&
              int(TopKVariant::Cluster) == SparseAttnTopKCluster &&
              int(TopKVariant::Adaptive) == SparseAttnTopKAdaptive);

/// Completes `args` with what both forms of top-k share.
template <typename Op, typename Args>
static RuntimeCall makeTopKCall(Op op, StringLiteral function, Args &args) {
  SparseAttnTopKRows &rows = args.rows;
  setRanking(op, rows);
  RuntimeCall call(function, args);
  call.pass(args, rows.logits, op.getLogits());
  call.pass(args, rows.block_tables, op.getBlockTables());
  passOutputs(op, call, args, rows.indices, rows.values);
  return call;
}

RuntimeCall TopKPerRowDecodeOp::getRuntimeCall() {
  SparseAttnTopKDecodeArgs args = sparseAttnTopKDecodeDefaults();
  args.next_n = int32_t(getNextN());
  RuntimeCall call = makeTopKCall(*this, "sparseAttnTopKPerRowDecode", args);
  call.pass(args, args.seq_lens, getSeqLens());
  return call;
}

LogicalResult TopKPerRowDecodeOp::verify() {
  return verifyRuntimeOp(*this, /*outputs=*/{1, 2});
}

RuntimeCall TopKPerRowPrefillOp::getRuntimeCall() {
  SparseAttnTopKPrefillArgs args = sparseAttnTopKPrefillDefaults();
  args.relative = getRelative();
  RuntimeCall call = makeTopKCall(*this, "sparseAttnTopKPerRowPrefill", args);
  call.pass(args, args.row_starts, getRowStarts());
  call.pass(args, args.row_ends, getRowEnds());
  call.pass(args, args.request_ids, getRequestIds());
  return call;
}

LogicalResult TopKPerRowPrefillOp::verify() {
  return verifyRuntimeOp(*this, /*outputs=*/{1, 2});
}

RuntimeCall MapSlotsOp::getRuntimeCall() {
  SparseAttnMapSlotsArgs args = sparseAttnMapSlotsDefaults();
  args.page_size = int32_t(getPageSize());
  args.next_n = int32_t(getNextN());
  args.propagate_poison = getPropagatePoison();
  RuntimeCall call("sparseAttnMapSlots", args);
  call.pass(args, args.indices, getIndices());
  call.pass(args, args.block_tables, getBlockTables());
  call.pass(args, args.request_ids, getRequestIds());
  call.pass(args, args.slots, getOutputs(*this)[0]);
  return call;
}

LogicalResult MapSlotsOp::verify() { return verifyRuntimeOp(*this); }
