//===- RuntimeOps.cpp - Each op's runtime call and verifier ---------------===//

#include "SparseAttn/Dialect/Dialect.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace sparse_attn;

static float toFloat(const APFloat &value) {
  return float(value.convertToDouble());
}

static int64_t toBound(std::optional<uint64_t> bound) {
  return int64_t(bound.value_or(SPARSE_ATTN_NO_BOUND));
}

/// Results on tensors, `outs` on memrefs.
static ValueRange getOutputs(RuntimeOp op) {
  if (op->getNumResults())
    return op->getResults();
  return OperandRange(op.getOutsMutable());
}

/// A policy that cannot be resolved yet is checked once it has been inlined.
static SparseAttnPolicy toPolicy(Value policy) {
  return resolvePolicy(policy).value_or(SparseAttnPolicy());
}

template <typename Op>
static void setBatchOptions(Op op, SparseAttnBatch &batch) {
  batch.max_seqlen_q = toBound(op.getMaxSeqlenQ());
  batch.max_seqlen_k = toBound(op.getMaxSeqlenK());
  batch.max_total_keys = toBound(op.getMaxTotalKeys());
  batch.block_size = int32_t(op.getBlockSize());
}

template <typename Op, typename Args>
static void passBatch(Op op, const Args &args, RuntimeCall &call) {
  call.pass(args, args.batch.q, op.getQ());
  call.pass(args, args.batch.k_cache, op.getKCache());
  call.pass(args, args.batch.v_cache, op.getVCache());
  call.pass(args, args.batch.block_tables, op.getBlockTables());
  call.pass(args, args.batch.seq_lens, op.getSeqLens());
  call.pass(args, args.batch.cu_seqlens_q, op.getCuSeqlensQ());
}

static LogicalResult verifyRuntimeOp(RuntimeOp op, size_t mostOutputs = 1) {
  bool onTensors = op->getNumResults() > 0;
  if (size_t count = getOutputs(op).size(); count == 0 || count > mostOutputs)
    return op.emitOpError("must have ")
           << (mostOutputs == 1 ? "one output" : "one or two outputs")
           << ", as results or as 'outs', but has " << count;
  for (Type type : op->getOperandTypes())
    if (onTensors ? isa<MemRefType>(type) : isa<TensorType>(type))
      return op.emitOpError("must take ")
             << (onTensors ? "tensors, since it has results"
                           : "memrefs, since it has 'outs'")
             << ", but takes " << type;

  OperandRange scratch = op.getScratchMutable();
  if (!scratch.empty() &&
      (scratch.size() != 2 || !isa<MemRefType>(scratch[0].getType()) ||
       !scratch[1].getType().isIndex()))
    return op.emitOpError("'scratch' must be an arena and an offset, but is ")
           << scratch.getTypes();

  RuntimeCall call = op.getRuntimeCall();
  for (const RuntimeCall::Tensor &tensor : call.getTensors())
    if (!toDataType(getElementTypeOrSelf(tensor.value)))
      return op.emitOpError("must have elements that are floats or integers "
                            "of whole bytes, but has ")
             << tensor.value.getType();
  if (Verdict verdict = call.verify(); verdict.failed())
    return op.emitOpError(verdict.getMessage());
  return success();
}

/// Blocks of two sizes would pass every check of shapes, and give wrong values.
template <typename Op>
static LogicalResult verifyBlockSize(Op op, StringRef name, Value blocks) {
  auto source = blocks ? blocks.getDefiningOp<RuntimeOp>() : RuntimeOp();
  if (!source)
    return success();
  auto size = source->getAttrOfType<IntegerAttr>(op.getBlockSizeAttrName());
  if (!size || size.getValue() == op.getBlockSize())
    return success();
  return op.emitOpError("has a 'block_size' of ")
         << op.getBlockSize() << ", but its '" << name << "' was made with "
         << size.getInt();
}

RuntimeCall StemScoresOp::getRuntimeCall() {
  SparseAttnStemScoresArgs args = sparseAttnStemScoresDefaults();
  setBatchOptions(*this, args.batch);
  args.lambda_mag = toFloat(getLambdaMag());
  RuntimeCall call("sparseAttnStemScores", args);
  passBatch(*this, args, call);
  call.pass(args, args.scores, getOutputs(*this)[0]);
  return call;
}

LogicalResult StemScoresOp::verify() { return verifyRuntimeOp(*this); }

RuntimeCall SelectOp::getRuntimeCall() {
  SparseAttnSelectArgs args = sparseAttnSelectDefaults();
  args.max_seqlen_q = toBound(getMaxSeqlenQ());
  args.max_seqlen_k = toBound(getMaxSeqlenK());
  args.block_size = int32_t(getBlockSize());
  args.propagate_poison = getPropagatePoison();
  args.policy = toPolicy(getPolicy());
  RuntimeCall call("sparseAttnSelect", args);
  call.pass(args, args.scores, getScores());
  call.pass(args, args.seq_lens, getSeqLens());
  call.pass(args, args.cu_seqlens_q, getCuSeqlensQ());
  call.pass(args, args.q_seq_lens, getQSeqLens());
  call.pass(args, args.num_prompt_tokens, getNumPromptTokens());
  call.pass(args, args.mask, getOutputs(*this)[0]);
  return call;
}

LogicalResult SelectOp::verify() {
  return success(succeeded(verifyRuntimeOp(*this)) &&
                 succeeded(verifyBlockSize(*this, "scores", getScores())));
}

SparseAttnStemTpdArgs StemTpdOp::getOptions() {
  SparseAttnStemTpdArgs args = sparseAttnStemTpdDefaults();
  args.block_size = int32_t(getBlockSize());
  args.initial_blocks = int32_t(getInitialBlocks());
  args.window_size = int32_t(getWindowSize());
  args.schedule = {toFloat(getAlpha()), toFloat(getKBlockNumRateMedium()),
                   int32_t(getKBlockNumBiasMedium()),
                   toFloat(getKBlockNumRateLarge()),
                   int32_t(getKBlockNumBiasLarge())};
  return args;
}

RuntimeCall StemTpdOp::getRuntimeCall() {
  SparseAttnStemTpdArgs args = getOptions();
  RuntimeCall call("sparseAttnStemTpd", args);
  call.pass(args, args.block_logits, getBlockLogits());
  call.pass(args, args.q_seq_lens, getQSeqLens());
  call.pass(args, args.kv_seq_lens, getKvSeqLens());
  call.pass(args, args.num_prompt_tokens, getNumPromptTokens());
  call.pass(args, args.mask, getOutputs(*this)[0]);
  return call;
}

LogicalResult StemTpdOp::verify() {
  return success(
      succeeded(verifyRuntimeOp(*this)) &&
      succeeded(verifyBlockSize(*this, "block_logits", getBlockLogits())));
}

RuntimeCall PagedPrefillOp::getRuntimeCall() {
  SparseAttnPagedPrefillArgs args = sparseAttnPagedPrefillDefaults();
  setBatchOptions(*this, args.batch);
  if (std::optional<APFloat> scale = getScale()) {
    args.has_scale = true;
    args.scale = toFloat(*scale);
  }
  if (Value policy = getPolicy()) {
    args.has_policy = true;
    args.policy = toPolicy(policy);
  }
  RuntimeCall call("sparseAttnPagedPrefill", args);
  passBatch(*this, args, call);
  call.pass(args, args.mask, getMask());
  call.pass(args, args.alibi_slopes, getAlibiSlopes());
  ValueRange outputs = getOutputs(*this);
  call.pass(args, args.out, outputs[0]);
  if (outputs.size() > 1)
    call.pass(args, args.lse, outputs[1]);
  return call;
}

LogicalResult PagedPrefillOp::verify() {
  if (getPolicy() && needsScores(toPolicy(getPolicy())))
    return emitOpError(
        "'policy' must need no scores, but has a top-k: apply it "
        "with 'sparse_attn.select', and pass the mask");
  return success(succeeded(verifyRuntimeOp(*this, /*mostOutputs=*/2)) &&
                 succeeded(verifyBlockSize(*this, "mask", getMask())));
}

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
  ValueRange outputs = getOutputs(op);
  call.pass(args, rows.indices, outputs[0]);
  if (outputs.size() > 1)
    call.pass(args, rows.values, outputs[1]);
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
  return verifyRuntimeOp(*this, /*mostOutputs=*/2);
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
  return verifyRuntimeOp(*this, /*mostOutputs=*/2);
}
