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
  rows.k = int32_t(op.getK());
  rows.any_order = op.getOrder() == Order::Any;
  rows.page_size = int32_t(op.getPageSize().value_or(0));
  rows.max_seqlen = toBound(op.getMaxSeqlen());
  rows.max_cluster_size = int32_t(op.getMaxClusterSize());
  if (std::optional<TopKVariant> variant = op.getVariant())
    rows.variant = SparseAttnTopKVariant(*variant);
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
