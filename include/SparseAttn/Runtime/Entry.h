//===- Entry.h - What the entry of a compiled program calls -------*- C -*-===//
//
// These serve generated code. Applications need only Runtime.h.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSEATTN_RUNTIME_ENTRY_H
#define SPARSEATTN_RUNTIME_ENTRY_H

#include "SparseAttn/Runtime/Runtime.h"

#ifdef __cplusplus
extern "C" {
#endif

/// Generated code gives this id to tensors that are on the context's device.
#define SPARSE_ATTN_CONTEXT_DEVICE {kDLExtDev, -1}

/// `program` binds its tensors and makes each of its calls once. This runs it
/// as a query, and then in earnest unless a query was all that the caller
/// wanted. So a program is refused before its first launch.
SPARSE_ATTN_API SparseAttnStatus
sparseAttnRunProgram(SparseAttnEntry program, const SparseAttnContext *context,
                     const DLTensor *arguments, DLTensor *results);

/// Sets `bytes` to the workspace that `program` needs.
SPARSE_ATTN_API SparseAttnStatus sparseAttnQueryProgram(
    SparseAttnEntry program, const SparseAttnContext *context,
    const DLTensor *arguments, DLTensor *results, size_t *bytes);

/// Reads an integer argument, which must fit in `bits`.
SPARSE_ATTN_API SparseAttnStatus sparseAttnBindInteger(const char *name,
                                                       const DLTensor *given,
                                                       int32_t bits,
                                                       int64_t *value);

/// Checks `given` against `declared`, which is contiguous if it has no strides,
/// and fills in an MLIR memref descriptor. A query first describes a result
/// that is blank.
SPARSE_ATTN_API SparseAttnStatus sparseAttnBindTensor(
    const SparseAttnContext *context, const char *name,
    const DLTensor *declared, DLTensor *given, bool isResult, void *descriptor);

typedef struct SparseAttnBoundTensor {
  const char *name;
  const DLTensor *tensor;
  bool is_written;
} SparseAttnBoundTensor;

/// Refuses a tensor that is written and overlaps another. Each op sees only
/// its own.
SPARSE_ATTN_API SparseAttnStatus
sparseAttnCheckOverlaps(const SparseAttnContext *context,
                        const SparseAttnBoundTensor *tensors, size_t count);

/// Fails with `message` unless `holds`.
SPARSE_ATTN_API SparseAttnStatus sparseAttnAssert(bool holds,
                                                  const char *message);

#ifdef __cplusplus
}
#endif

#endif // SPARSEATTN_RUNTIME_ENTRY_H
