//===- TopK.cpp - The checks of top-k per row -----------------------------===//

#include "Checks/Operand.h"

using namespace sparse_attn;

void sparse_attn::checkRanking(Verdict &verdict, const SparseAttnTopKRows &args,
                               const Operand &rows, const char *tablesName) {
  expectAtLeast(verdict, "k", args.k, 0);
  expectAtLeast(verdict, "max_seqlen", args.max_seqlen, 0);
  expectAtLeast(verdict, "max_cluster_size", args.max_cluster_size, 1);
  if (unsigned(args.variant) > SparseAttnTopKAdaptive)
    verdict.fail(SparseAttnInvalidArgument,
                 "'variant' must be from 0 to %d, but is %d",
                 SparseAttnTopKAdaptive, args.variant);
  if (args.block_tables)
    expectAtLeast(verdict, "page_size", args.page_size, 1);
  else if (args.page_size != 0)
    verdict.fail(SparseAttnInvalidArgument,
                 "'page_size' has no effect without '%s'", tablesName);

  Operand indices(verdict, "indices", args.indices, 2, {&kI32, 1});
  indices.expectShapeOf(rows, 1);
  indices.expectSize(1, args.k, "k");
}

/// Returns the logits. Rows of the tables are left to the caller.
static Operand checkTopKRows(Verdict &verdict, const SparseAttnTopKRows &args) {
  Operand logits(verdict, "logits", args.logits, 2, kLogitTypes);
  checkRanking(verdict, args, logits, "block_tables");
  if (args.values) {
    Operand values(verdict, "values", args.values, 2, kLogitTypes);
    values.expectTypeOf(logits);
    values.expectShapeOf(logits, 1);
    values.expectSize(1, args.k, "k");
  }
  return logits;
}

static void expectRowsEach(const Operand &rows, int64_t requests, int64_t each,
                           const char *reason) {
  if (int64_t all = 0; requests != kDynamic && each != kDynamic &&
                       !__builtin_mul_overflow(requests, each, &all))
    rows.expectSize(0, all, reason);
}

void sparse_attn::check(Verdict &verdict,
                        const SparseAttnTopKDecodeArgs &args) {
  Operand logits = checkTopKRows(verdict, args.rows);
  expectAtLeast(verdict, "next_n", args.next_n, 1);
  bool byRow = args.seq_lens && args.seq_lens->ndim >= 2;
  Operand seqLens(verdict, "seq_lens", args.seq_lens, byRow ? 2 : 1,
                  kIndexTypes);
  if (byRow && args.next_n != 1)
    seqLens.expectSize(1, args.next_n, "next_n");
  expectRowsEach(logits, seqLens.size(0), byRow ? seqLens.size(1) : args.next_n,
                 "next_n rows for each request of 'seq_lens'");
  if (args.rows.block_tables)
    Operand(verdict, "block_tables", args.rows.block_tables, 2, kIndexTypes)
        .expectShapeOf(seqLens, 1);
}

void sparse_attn::check(Verdict &verdict,
                        const SparseAttnTopKPrefillArgs &args) {
  Operand logits = checkTopKRows(verdict, args.rows);
  checkPerRequest(verdict, "row_starts", args.row_starts, logits);
  checkPerRequest(verdict, "row_ends", args.row_ends, logits);
  if (args.request_ids)
    checkPerRequest(verdict, "request_ids", args.request_ids, logits);
  if (!args.rows.block_tables) {
    if (args.request_ids)
      verdict.fail(SparseAttnInvalidArgument,
                   "'request_ids' has no effect without 'block_tables'");
    return;
  }
  Operand tables(verdict, "block_tables", args.rows.block_tables, 2,
                 kIndexTypes);
  if (!args.request_ids && tables.size(0) != 1)
    tables.expectSize(0, logits.size(0),
                      "the rows of 'logits', unless there are 'request_ids'");
}

void sparse_attn::check(Verdict &verdict, const SparseAttnMapSlotsArgs &args) {
  Operand indices(verdict, "indices", args.indices, 2, {&kI32, 1});
  Operand tables(verdict, "block_tables", args.block_tables, 2, kIndexTypes);
  expectAtLeast(verdict, "page_size", args.page_size, 1);
  expectAtLeast(verdict, "next_n", args.next_n, 1);
  if (args.request_ids) {
    checkPerRequest(verdict, "request_ids", args.request_ids, indices);
    expect(verdict, args.next_n == 1,
           "'next_n' has no effect with 'request_ids'");
  } else {
    expectRowsEach(indices, tables.size(0), args.next_n,
                   "next_n rows for each of 'block_tables', unless there are "
                   "'request_ids'");
  }
  Operand(verdict, "slots", args.slots, 2, {&kI32, 1})
      .expectShapeOf(indices, 2);
}
