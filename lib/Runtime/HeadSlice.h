//===- HeadSlice.h - A call of prefill on some KV heads ---------*- C++ -*-===//

#ifndef SPARSEATTN_LIB_RUNTIME_HEADSLICE_H
#define SPARSEATTN_LIB_RUNTIME_HEADSLICE_H

#include "Call.h"

namespace sparse_attn {

/// Owns the tensors that its `args` point to.
class HeadSlice {
public:
  /// `whole` must have passed its checks, and have no mask.
  HeadSlice(const SparseAttnPagedPrefillArgs &whole, int first, int count)
      : args(whole) {
    SparseAttnBatch &batch = args.batch;
    int64_t group = batch.q->shape[1] / batch.k_cache->shape[1];
    for (const DLTensor **tensor :
         {&batch.q, &batch.q_scale, &args.alibi_slopes, &args.sinks, &args.out,
          &args.lse})
      slice(*tensor, first * group, count * group);
    for (const DLTensor **tensor :
         {&batch.k_cache, &batch.v_cache, &batch.k_scale, &batch.v_scale})
      slice(*tensor, first, count);
  }
  HeadSlice(const HeadSlice &) = delete;
  HeadSlice &operator=(const HeadSlice &) = delete;

  SparseAttnPagedPrefillArgs args;

private:
  /// Heads are the only dimension or the second, unless all share one value.
  void slice(const DLTensor *&tensor, int64_t first, int64_t count) {
    if (!tensor || tensor->ndim == 0)
      return;
    int heads = tensor->ndim > 1;
    if (tensor->shape[heads] <= count)
      return;
    Part &part = parts[used++];
    for (int i = 0; i < tensor->ndim; ++i) {
      part.shape[i] = i == heads ? count : tensor->shape[i];
      part.strides[i] = strideOf(*tensor, i);
    }
    part.tensor = *tensor;
    part.tensor.shape = part.shape;
    part.tensor.strides = part.strides;
    part.tensor.byte_offset +=
        first * part.strides[heads] * (tensor->dtype.bits / 8);
    tensor = &part.tensor;
  }

  struct Part {
    DLTensor tensor;
    int64_t shape[4], strides[4];
  } parts[10];
  int used = 0;
};

} // namespace sparse_attn

#endif // SPARSEATTN_LIB_RUNTIME_HEADSLICE_H
