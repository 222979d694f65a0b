//===- HeadSlice.h - A call of prefill on some KV heads ---------*- C++ -*-===//

#ifndef SPARSEATTN_LIB_RUNTIME_HEADSLICE_H
#define SPARSEATTN_LIB_RUNTIME_HEADSLICE_H

#include "Call.h"

namespace sparse_attn {

/// Owns the tensors that its `args` point to.
class HeadSlice {
public:
  /// `whole` must have passed its checks.
  HeadSlice(const SparseAttnPagedPrefillArgs &whole, int first, int count)
      : args(whole), first(first), count(count),
        kvHeads(whole.batch.k_cache->shape[1]) {
    SparseAttnBatch &batch = args.batch;
    for (const DLTensor **tensor :
         {&batch.q, &batch.k_cache, &batch.v_cache, &batch.q_scale,
          &batch.k_scale, &batch.v_scale, &args.alibi_slopes, &args.sinks,
          &args.out, &args.lse})
      if (*tensor && (*tensor)->ndim > 0)
        slice(*tensor, (*tensor)->ndim > 1);
    if (args.mask)
      slice(args.mask, args.mask->ndim - 3);
  }
  HeadSlice(const HeadSlice &) = delete;
  HeadSlice &operator=(const HeadSlice &) = delete;

  SparseAttnPagedPrefillArgs args;

private:
  /// Dimension `heads` has as many entries for each KV head, or one for all.
  void slice(const DLTensor *&tensor, int heads) {
    if (tensor->shape[heads] == 1)
      return;
    int64_t each = tensor->shape[heads] / kvHeads;
    Part &part = parts[used++];
    for (int i = 0; i < tensor->ndim; ++i) {
      part.shape[i] = i == heads ? count * each : tensor->shape[i];
      part.strides[i] = strideOf(*tensor, i);
    }
    part.tensor = *tensor;
    part.tensor.shape = part.shape;
    part.tensor.strides = part.strides;
    part.tensor.byte_offset +=
        first * each * part.strides[heads] * (tensor->dtype.bits / 8);
    tensor = &part.tensor;
  }

  struct Part {
    DLTensor tensor;
    int64_t shape[4], strides[4];
  } parts[11];
  int used = 0;
  const int64_t first, count, kvHeads;
};

/// Calls `run(context, args)` on `atOnce` KV heads at a time. The turns share
/// their workspace.
template <typename Run>
void takeTurns(Call &call, const SparseAttnPagedPrefillArgs &args, int atOnce,
               Run run) {
  auto kvHeads = int(args.batch.k_cache->shape[1]);
  call.runSteps([&](const SparseAttnContext &context) {
    for (int first = 0; first < kvHeads; first += atOnce)
      run(context,
          HeadSlice(args, first, std::min(atOnce, kvHeads - first)).args);
  });
}

} // namespace sparse_attn

#endif // SPARSEATTN_LIB_RUNTIME_HEADSLICE_H
