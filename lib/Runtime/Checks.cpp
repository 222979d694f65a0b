//===- Checks.cpp - What shapes, types and options must satisfy -----------===//

#include "SparseAttn/Runtime/Checks.h"
#include "SparseAttn/Runtime/Rules.h"

#include <cinttypes>

using namespace sparse_attn;

namespace {

constexpr DLDataType kHalfTypes[] = {kF16, kBF16};
constexpr DLDataType kIndexTypes[] = {kI32, kI64, kU32};
constexpr DLDataType kScoreTypes[] = {kBF16};
constexpr DLDataType kFloatTypes[] = {kF32};
constexpr DLDataType kByteTypes[] = {kU8, kI8, kBool};
constexpr DLDataType kMaskTypes[] = {kU8, kI8, kBool, kI32};

/// A tensor under check. After any failure its sizes read as dynamic, so the
/// checks that follow pass without looking.
class Operand {
public:
  /// With `packable`, the first of the `rank` dimensions may be left out.
  Operand(Verdict &verdict, const char *name, const DLTensor *tensor, int rank,
          std::span<const DLDataType> types, bool packable = false)
      : verdict(verdict), name(name), tensor(tensor), rank(rank) {
    if (!tensor) {
      verdict.fail(SparseAttnInvalidArgument, "'%s' is required", name);
      return;
    }
    if (tensor->ndim != rank && (!packable || tensor->ndim != rank - 1))
      verdict.fail(SparseAttnInvalidArgument,
                   "'%s' must have rank %d%s, but has rank %d", name, rank,
                   packable ? " (or 3, if packed)" : "", tensor->ndim);
    expectTypes(types);
  }

  bool isPacked() const { return !verdict.failed() && tensor->ndim < rank; }
  bool hasType(DLDataType type) const {
    return !verdict.failed() && sameType(tensor->dtype, type);
  }

  /// Dimensions are counted as in the padded form.
  int64_t size(int dimension) const {
    if (verdict.failed() || dimension < isPacked())
      return kDynamic;
    return tensor->shape[dimension - isPacked()];
  }

  void expectSize(int dimension, int64_t expected, const char *reason) const {
    int64_t found = size(dimension);
    if (found != kDynamic && expected != kDynamic && found != expected)
      refuseSize(dimension,
                 "size " + std::to_string(expected) + " (" + reason + ")");
  }

  void expectPositive(int dimension, const char *what) const {
    if (size(dimension) == 0)
      refuseSize(dimension, std::string("at least one ") + what);
  }

  void refuseSize(int dimension, const std::string &expected) const {
    if (verdict.failed())
      return;
    verdict.fail(SparseAttnInvalidArgument,
                 "'%s' must have %s in dimension %d, but has shape %s", name,
                 expected.c_str(), dimension - isPacked(),
                 describe({tensor->shape, size_t(tensor->ndim)}).c_str());
  }

  void expectTypeOf(const Operand &other) const {
    if (!verdict.failed() && !hasType(other.tensor->dtype))
      verdict.fail(SparseAttnInvalidType,
                   "'%s' must have element type %s, like '%s', but has %s",
                   name, describe(other.tensor->dtype).c_str(), other.name,
                   describe(tensor->dtype).c_str());
  }

  void expectShapeOf(const Operand &other, int dimensions) const {
    for (int i = 0; i < dimensions; ++i)
      if (size(i) != kDynamic && other.size(i) != kDynamic &&
          size(i) != other.size(i))
        expectSize(i, other.size(i),
                   (std::string("like '") + other.name + "'").c_str());
  }

private:
  void expectTypes(std::span<const DLDataType> types) const {
    if (std::ranges::any_of(
            types, [&](DLDataType t) { return sameType(t, tensor->dtype); }))
      return;
    std::string allowed = describe(types.front());
    for (size_t i = 1; i < types.size(); ++i)
      allowed += (i + 1 < types.size() ? ", " : " or ") + describe(types[i]);
    verdict.fail(SparseAttnInvalidType,
                 "'%s' must have element type %s, but has %s", name,
                 allowed.c_str(), describe(tensor->dtype).c_str());
  }

  Verdict &verdict;
  const char *name;
  const DLTensor *tensor;
  int rank;
};

struct BatchOperands {
  Operand q, kCache, seqLens;
};

} // namespace

static void expectAtLeast(Verdict &verdict, const char *name, int64_t value,
                          int64_t least) {
  if (value < least)
    verdict.fail(SparseAttnInvalidArgument,
                 "'%s' must be at least %" PRId64 ", but is %" PRId64, name,
                 least, value);
}

static void expectFinite(Verdict &verdict, const char *name, float value) {
  if (!std::isfinite(value))
    verdict.fail(SparseAttnInvalidArgument, "'%s' must be finite, but is %g",
                 name, value);
}

/// Checks a vector of integers with one entry for each request.
static Operand checkPerRequest(Verdict &verdict, const char *name,
                               const DLTensor *tensor, const Operand &seqLens) {
  Operand operand(verdict, name, tensor, 1, kIndexTypes);
  operand.expectShapeOf(seqLens, 1);
  return operand;
}

static void checkOffsets(Verdict &verdict, const DLTensor *tensor,
                         const Operand &seqLens) {
  Operand offsets(verdict, "cu_seqlens_q", tensor, 1, kIndexTypes);
  offsets.expectTypeOf(seqLens);
  if (int64_t requests = seqLens.size(0); requests != kDynamic)
    offsets.expectSize(0, requests + 1, "one more than 'seq_lens'");
}

static void checkPromptTokens(Verdict &verdict, const SparseAttnPolicy &policy,
                              const DLTensor *tensor, const Operand &seqLens) {
  if (tensor)
    checkPerRequest(verdict, "num_prompt_tokens", tensor, seqLens);
  else if (!verdict.failed() && needsPromptTokens(policy))
    verdict.fail(SparseAttnInvalidArgument,
                 "'num_prompt_tokens' is required: the policy's Stem schedule "
                 "sets its budget from the length of the whole prompt");
}

static BatchOperands checkBatch(Verdict &verdict,
                                const SparseAttnBatch &batch) {
  Operand q(verdict, "q", batch.q, 3, kHalfTypes);
  Operand k(verdict, "k_cache", batch.k_cache, 4, kHalfTypes);
  Operand v(verdict, "v_cache", batch.v_cache, 4, kHalfTypes);
  k.expectTypeOf(q);
  v.expectTypeOf(q);
  for (auto [operand, dimension] : {std::pair(&q, 2), {&k, 3}, {&v, 3}}) {
    int64_t size = operand->size(dimension);
    if (size != kDynamic && size != 64 && size != 128)
      operand->refuseSize(dimension, "a head size of 64 or 128");
  }
  k.expectSize(3, q.size(2), "the head size of 'q'");
  v.expectShapeOf(k, 4);
  q.expectPositive(1, "head");
  k.expectPositive(1, "head");
  k.expectPositive(2, "slot a page");
  if (q.size(1) > 0 && k.size(1) > 0 && q.size(1) % k.size(1) != 0)
    q.refuseSize(1, "a multiple of the " + std::to_string(k.size(1)) +
                        " heads of 'k_cache'");

  Operand tables(verdict, "block_tables", batch.block_tables, 2, kIndexTypes);
  Operand seqLens(verdict, "seq_lens", batch.seq_lens, 1, kIndexTypes);
  seqLens.expectTypeOf(tables);
  seqLens.expectShapeOf(tables, 1);
  checkOffsets(verdict, batch.cu_seqlens_q, seqLens);

  expectAtLeast(verdict, "max_seqlen_q", batch.max_seqlen_q, 0);
  expectAtLeast(verdict, "max_seqlen_k", batch.max_seqlen_k, 0);
  expectAtLeast(verdict, "max_total_keys", batch.max_total_keys, 0);
  return {q, k, seqLens};
}

static Operand checkMask(Verdict &verdict, const DLTensor *tensor,
                         const Operand &seqLens) {
  Operand mask(verdict, "mask", tensor, 4, kMaskTypes, /*packable=*/true);
  mask.expectShapeOf(seqLens, 1);
  if (mask.hasType(kI32))
    mask.expectPositive(3, "word");
  else if (mask.isPacked())
    verdict.fail(SparseAttnInvalidArgument,
                 "a byte 'mask' must have rank 4, but has rank 3");
  return mask;
}

void sparse_attn::check(Verdict &verdict,
                        const SparseAttnStemSchedule &schedule) {
  expectFinite(verdict, "alpha", schedule.alpha);
  expectFinite(verdict, "k_block_num_rate_medium",
               schedule.k_block_num_rate_medium);
  expectFinite(verdict, "k_block_num_rate_large",
               schedule.k_block_num_rate_large);
}

void sparse_attn::check(Verdict &verdict, const SparseAttnPolicy &policy) {
  expectAtLeast(verdict, "first", policy.first, 0);
  expectAtLeast(verdict, "window", policy.window, 0);
  expectAtLeast(verdict, "all_up_to", policy.all_up_to, 0);
  if (policy.num_top_k < 0 || policy.num_top_k > SPARSE_ATTN_MAX_TOP_K) {
    verdict.fail(SparseAttnInvalidArgument,
                 "a policy can hold %d different top-k rules, but has %d",
                 SPARSE_ATTN_MAX_TOP_K, policy.num_top_k);
    return;
  }
  for (const SparseAttnTopK &rule : std::span(policy.top_k, policy.num_top_k))
    if (rule.scheduled)
      check(verdict, rule.schedule);
}

void sparse_attn::check(Verdict &verdict,
                        const SparseAttnStemScoresArgs &args) {
  BatchOperands batch = checkBatch(verdict, args.batch);
  int blockSize = args.batch.block_size;
  if (blockSize <= 0 || blockSize > kMaxStemBlockSize ||
      blockSize % kStemStride != 0)
    verdict.fail(SparseAttnInvalidArgument,
                 "'block_size' must be a multiple of %d up to %d, but is %d",
                 kStemStride, kMaxStemBlockSize, blockSize);
  expectFinite(verdict, "lambda_mag", args.lambda_mag);
  Operand scores(verdict, "scores", args.scores, 4, kScoreTypes,
                 /*packable=*/true);
  scores.expectShapeOf(batch.seqLens, 1);
  scores.expectSize(1, batch.q.size(1), "the heads of 'q'");
}

void sparse_attn::check(Verdict &verdict, const SparseAttnSelectArgs &args) {
  check(verdict, args.policy);
  expectAtLeast(verdict, "block_size", args.block_size, 1);
  expectAtLeast(verdict, "max_seqlen_q", args.max_seqlen_q, 0);
  expectAtLeast(verdict, "max_seqlen_k", args.max_seqlen_k, 0);

  Operand seqLens(verdict, "seq_lens", args.seq_lens, 1, kIndexTypes);
  if (!args.cu_seqlens_q == !args.q_seq_lens)
    verdict.fail(SparseAttnInvalidArgument,
                 "exactly one of 'cu_seqlens_q' and 'q_seq_lens' is required");
  if (args.cu_seqlens_q)
    checkOffsets(verdict, args.cu_seqlens_q, seqLens);
  else
    checkPerRequest(verdict, "q_seq_lens", args.q_seq_lens, seqLens)
        .expectTypeOf(seqLens);
  checkPromptTokens(verdict, args.policy, args.num_prompt_tokens, seqLens);

  Operand mask = checkMask(verdict, args.mask, seqLens);
  if (mask.isPacked() && !args.cu_seqlens_q)
    verdict.fail(SparseAttnInvalidArgument,
                 "a packed 'mask' requires 'cu_seqlens_q'");
  if (!args.scores) {
    if (needsScores(args.policy))
      verdict.fail(SparseAttnInvalidArgument,
                   "'scores' is required: the policy has a top-k");
    return;
  }
  Operand scores(verdict, "scores", args.scores, 4, kScoreTypes,
                 /*packable=*/true);
  if (scores.isPacked() != mask.isPacked())
    verdict.fail(SparseAttnInvalidArgument,
                 "'mask' must have rank %d, like 'scores', but has rank %d",
                 args.scores->ndim, args.mask->ndim);
  scores.expectShapeOf(seqLens, 1);
  mask.expectShapeOf(scores, mask.hasType(kI32) ? 3 : 4);
  if (int64_t columns = scores.size(3); mask.hasType(kI32) && columns >= 0)
    mask.expectSize(3, kMaskHeaderWords + ceilDiv(columns, kWordBits),
                    "a header word, and a bit for each column of 'scores'");
}

void sparse_attn::check(Verdict &verdict, const SparseAttnStemTpdArgs &args) {
  check(verdict, args.schedule);
  expectAtLeast(verdict, "block_size", args.block_size, 1);
  expectAtLeast(verdict, "initial_blocks", args.initial_blocks, 0);
  expectAtLeast(verdict, "window_size", args.window_size, 0);
  Operand logits(verdict, "block_logits", args.block_logits, 4, kScoreTypes);
  Operand keys =
      checkPerRequest(verdict, "kv_seq_lens", args.kv_seq_lens, logits);
  checkPerRequest(verdict, "q_seq_lens", args.q_seq_lens, keys)
      .expectTypeOf(keys);
  checkPerRequest(verdict, "num_prompt_tokens", args.num_prompt_tokens, keys);
  Operand(verdict, "mask", args.mask, 4, kByteTypes).expectShapeOf(logits, 4);
}

void sparse_attn::check(Verdict &verdict,
                        const SparseAttnPagedPrefillArgs &args) {
  auto [q, kCache, seqLens] = checkBatch(verdict, args.batch);
  if (args.batch.block_size != kBlockSize)
    verdict.fail(SparseAttnInvalidArgument,
                 "'block_size' must be %d, but is %d", kBlockSize,
                 args.batch.block_size);
  if (args.has_scale)
    expectFinite(verdict, "scale", args.scale);
  if (args.alibi_slopes)
    Operand(verdict, "alibi_slopes", args.alibi_slopes, 1, kFloatTypes)
        .expectSize(0, q.size(1), "the heads of 'q'");

  if (args.mask && args.has_policy)
    verdict.fail(SparseAttnInvalidArgument,
                 "takes a 'mask' or a 'policy', but has both");
  if (args.has_policy) {
    check(verdict, args.policy);
    checkPromptTokens(verdict, args.policy, args.num_prompt_tokens, seqLens);
  } else if (args.num_prompt_tokens) {
    verdict.fail(SparseAttnInvalidArgument,
                 "'num_prompt_tokens' has no effect without a 'policy'");
  }
  if (args.mask) {
    Operand mask = checkMask(verdict, args.mask, seqLens);
    int64_t heads = mask.size(1);
    if (heads != kDynamic && q.size(1) > 0 && kCache.size(1) > 0 &&
        heads != 1 && heads != kCache.size(1) && heads != q.size(1))
      mask.refuseSize(1, "one head, the " + std::to_string(kCache.size(1)) +
                             " of 'k_cache' or the " +
                             std::to_string(q.size(1)) + " of 'q'");
  }

  Operand out(verdict, "out", args.out, 3, kHalfTypes);
  out.expectTypeOf(q);
  out.expectShapeOf(q, 3);
  if (args.lse)
    Operand(verdict, "lse", args.lse, 2, kFloatTypes).expectShapeOf(q, 2);
}

/// Returns the logits. Rows of the tables are left to the caller.
static Operand checkTopKRows(Verdict &verdict, const SparseAttnTopKRows &args) {
  static constexpr DLDataType kLogitTypes[] = {kF32, kBF16, kF16};
  Operand logits(verdict, "logits", args.logits, 2, kLogitTypes);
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
                 "'page_size' has no effect without 'block_tables'");

  Operand indices(verdict, "indices", args.indices, 2, {&kI32, 1});
  indices.expectShapeOf(logits, 1);
  indices.expectSize(1, args.k, "k");
  if (args.values) {
    Operand values(verdict, "values", args.values, 2, kLogitTypes);
    values.expectTypeOf(logits);
    values.expectShapeOf(logits, 1);
    values.expectSize(1, args.k, "k");
  }
  return logits;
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
  int64_t requests = seqLens.size(0),
          each = byRow ? seqLens.size(1) : args.next_n;
  if (int64_t rows = 0; requests != kDynamic && each != kDynamic &&
                        !__builtin_mul_overflow(requests, each, &rows))
    logits.expectSize(0, rows, "next_n rows for each request of 'seq_lens'");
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
