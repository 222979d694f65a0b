//===- PrefillOps.cpp - The calls and verifiers of prefill ----------------===//

#include "RuntimeOps.h"

using namespace mlir;
using namespace sparse_attn;

static_assert(int(PrefillVariant::InPlace) == SparseAttnPrefillInPlace &&
              int(PrefillVariant::Gathered) == SparseAttnPrefillGathered &&
              int(PrefillVariant::Portable) == SparseAttnPrefillPortable);

template <typename Op, typename Args>
static void setBatchOptions(Op op, Args &args) {
  SparseAttnBatch &batch = args.batch;
  args.lambda_mag = toFloat(op.getLambdaMag());
  setBounds(op, batch);
  batch.max_total_keys = toBound(op.getMaxTotalKeys());
  batch.block_size = int32_t(op.getBlockSize());
}

RuntimeCall StemScoresOp::getRuntimeCall() {
  SparseAttnStemScoresArgs args = sparseAttnStemScoresDefaults();
  setBatchOptions(*this, args);
  RuntimeCall call("sparseAttnStemScores", args);
  passWholeBatch(*this, args, call);
  call.pass(args, args.scores, getOutputs(*this)[0]);
  return call;
}

LogicalResult StemScoresOp::verify() { return verifyRuntimeOp(*this); }

RuntimeCall SelectOp::getRuntimeCall() {
  SparseAttnSelectArgs args = sparseAttnSelectDefaults();
  setBounds(*this, args);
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
  setBatchOptions(*this, args);
  RuntimeCall call = makeAttentionCall(*this, "sparseAttnPagedPrefill", args);
  call.pass(args, args.mask, getMask());
  call.pass(args, args.num_prompt_tokens, getNumPromptTokens());
  return call;
}

LogicalResult PagedPrefillOp::verify() {
  return success(succeeded(verifyRuntimeOp(*this, /*outputs=*/{1, 2})) &&
                 succeeded(verifyBlockSize(*this, "mask", getMask())));
}
