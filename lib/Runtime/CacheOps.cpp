//===- CacheOps.cpp - Caches and their tables in the C ABI ----------------===//

#include "Call.h"

using namespace sparse_attn;
using Access = Call::Access;

static void executeGather(Call &call, const SparseAttnGatherArgs &args) {
  GatherProblem problem;
  Lengths &lengths = problem.lengths = call.lengths(
      args.seq_lens, args.offsets,
      {args.indices->shape[1], "the columns of 'indices'"}, "offsets");
  problem.pages = call.indices("kv_page_offsets", args.kv_page_offsets);
  problem.indices = call.indices("indices", args.indices);
  problem.tables = {call.indices("tables", args.tables, Access::Write)};
  problem.tableLengths = {call.indices("lengths", args.lengths, Access::Write)};
  if (call.verdict.failed())
    return;
  problem.pagesValueStride = strideOf(*args.kv_page_offsets, 1);
  problem.tablesRequestStride = strideOf(*args.tables, 1);
  problem.tablesValueStride = strideOf(*args.tables, 2);
  problem.pageSize = Divisor::of(args.tokens_per_page);
  problem.heads = int(args.indices->shape[0]);
  problem.width = int(args.kv_page_offsets->shape[2]);
  problem.indexBlockSize =
      args.index_block_size ? args.index_block_size : args.tokens_per_page;
  lengths.keys.tighten(int64_t(problem.width) * args.tokens_per_page,
                       "what 'kv_page_offsets' has room for");
  lengths.keys.tighten(kMaxDecodeKeys, "the most that one request can have");
  call.limitCount("tables", double(lengths.requests) * problem.heads);
  problem.plan = call.allocatePlan(0, 0, 0);
  call.run(problem, lengths);
}

/// Also bounds `lengths` by the tables.
static PagedCache bindCache(Call &call, const SparseAttnCache &args,
                            Lengths &lengths) {
  PagedCache cache = {
      call.view<char, 4>("k_cache", args.k_cache),
      call.view<char, 4>("v_cache", args.v_cache),
      call.view<Half, 4>("page_summaries", args.page_summaries),
      call.scales("k_scale", args.k_scale, Access::Write),
      call.scales("v_scale", args.v_scale, Access::Read),
      call.indices("block_tables", args.block_tables),
      {},
      floatTypeOf(*args.k_cache),
      floatTypeOf(args.page_summaries ? *args.page_summaries : *args.k_cache)};
  if (call.verdict.failed())
    return cache;
  cache.pageSize = Divisor::of(cache.k.size[2]);
  lengths.keys.tighten(args.block_tables->shape[1] * cache.pageSize.value,
                       "what 'block_tables' has room for");
  lengths.keys.tighten(kMaxDecodeKeys, "the most that one request can have");
  call.limitCount("tokens and requests, over all KV heads",
                  (double(lengths.tokens.value) + 2.0 * lengths.requests) *
                      cache.kvHeads());
  return cache;
}

static void executeAppend(Call &call, const SparseAttnAppendArgs &args) {
  AppendProblem problem;
  problem.k = call.view<const char, 3>("k", args.k);
  problem.v = call.view<const char, 3>("v", args.v);
  problem.tokenType = floatTypeOf(*args.k);
  problem.lengths = call.lengths(args.cache.seq_lens, args.cu_seqlens_q,
                                 {args.k->shape[0], "the rows of 'k'"});
  problem.cache = bindCache(call, args.cache, problem.lengths);
  problem.plan = call.allocatePlan(problem.lengths.requests, 0, 0);
  call.run(problem, problem.lengths, lastPageOf(problem.cache.pages()));
}

static void executeCompact(Call &call, const SparseAttnCompactArgs &args) {
  CompactProblem problem;
  Lengths &lengths = problem.lengths = call.lengths(
      args.cache.seq_lens, args.sparse_kv_offsets,
      {args.sparse_kv_indices->shape[1], "the columns of 'sparse_kv_indices'"},
      "sparse_kv_offsets");
  problem.cache = bindCache(call, args.cache, lengths);
  problem.indices = call.indices("sparse_kv_indices", args.sparse_kv_indices);
  problem.destinations =
      call.indices("dst_block_tables", args.dst_block_tables);
  problem.destinationWidth = int(args.dst_block_tables->shape[1]);
  problem.newLengths = {
      call.indices("new_seq_lens", args.new_seq_lens, Access::Write)};
  problem.plan = call.allocatePlan(0, 0, 0);
  int pages = problem.cache.pages();
  problem.claims =
      call.allocate<uint64_t>(int64_t(pages) + lengths.requests).data;
  problem.refused = problem.claims ? problem.claims + pages : nullptr;

  // As if the kept tokens had just been appended to empty requests.
  problem.refresh = {problem.cache, lengths, problem.plan, {}, {}};
  problem.refresh.cache.tables = problem.destinations;
  problem.refresh.lengths.seqLens = problem.newLengths;
  call.run(problem, lengths, lastPageOf(pages));
}

SparseAttnStatus
sparseAttnGatherKvPageOffsets(const SparseAttnContext *context,
                              const SparseAttnGatherArgs *args) {
  return enter("gather_kv_page_offsets", context, args, executeGather);
}

SparseAttnStatus sparseAttnAppendKvCache(const SparseAttnContext *context,
                                         const SparseAttnAppendArgs *args) {
  return enter("append_kv_cache", context, args, executeAppend);
}

SparseAttnStatus sparseAttnCompactKvCache(const SparseAttnContext *context,
                                          const SparseAttnCompactArgs *args) {
  return enter("compact_kv_cache", context, args, executeCompact);
}
