//===- TopKOps.cpp - Top-k per row in the C ABI ---------------------------===//

#include "Call.h"

using namespace sparse_attn;

/// Completes a problem whose ranges are set, and runs it.
static void rankRows(Call &call, const SparseAttnTopKRows &args,
                     TopKProblem &problem) {
  problem.logits =
      call.view<const char, 2>("logits", args.logits, /*alignedRows=*/false);
  problem.indices = call.view<int32_t, 2>("indices", args.indices);
  problem.values =
      call.view<char, 2>("values", args.values, /*alignedRows=*/false);
  problem.type = floatTypeOf(*args.logits);
  problem.hasPlainRanges = problem.nextN == 1 && problem.ends.rowStride == 1 &&
                           problem.starts.type == IndexView::Type::I32 &&
                           problem.ends.type == IndexView::Type::I32;
  problem.anyOrder = args.any_order;
  problem.variant = args.variant;
  problem.maxSeqlen = args.max_seqlen;
  problem.maxClusterSize = args.max_cluster_size;

  Lengths limits;
  Limit lastPage;
  if (args.block_tables) {
    problem.tables = call.indices("block_tables", args.block_tables);
    problem.pageSize = args.page_size;
    limits.requests = problem.requests = int(args.block_tables->shape[0]);
    problem.tablePages = int(args.block_tables->shape[1]);
    limits.keys.tighten(int64_t(problem.tablePages) * args.page_size,
                        "what 'block_tables' has room for");
    problem.lastPage = int((int64_t(INT32_MAX) + 1) / args.page_size - 1);
    lastPage = {problem.lastPage, "the last page whose slots fit in 32 bits"};
  }
  call.limitCount("rows", problem.rows());
  problem.plan = call.allocatePlan(0, 0, 0);
  call.run(problem, limits, lastPage);
}

static void executeDecode(Call &call, const SparseAttnTopKDecodeArgs &args) {
  TopKProblem problem;
  problem.ends = call.indices("seq_lens", args.seq_lens);
  problem.endsAreByRow = args.seq_lens->ndim == 2;
  problem.nextN =
      problem.endsAreByRow ? int(args.seq_lens->shape[1]) : args.next_n;
  rankRows(call, args.rows, problem);
}

static void executePrefill(Call &call, const SparseAttnTopKPrefillArgs &args) {
  TopKProblem problem;
  problem.starts = call.indices("row_starts", args.row_starts);
  problem.ends = call.indices("row_ends", args.row_ends);
  problem.requestIds = call.indices("request_ids", args.request_ids);
  problem.relative = args.relative;
  rankRows(call, args.rows, problem);
}

SparseAttnStatus
sparseAttnTopKPerRowDecode(const SparseAttnContext *context,
                           const SparseAttnTopKDecodeArgs *args) {
  return enter("top_k_per_row_decode", context, args, executeDecode);
}

SparseAttnStatus
sparseAttnTopKPerRowPrefill(const SparseAttnContext *context,
                            const SparseAttnTopKPrefillArgs *args) {
  return enter("top_k_per_row_prefill", context, args, executePrefill);
}
