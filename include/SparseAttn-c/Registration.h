//===- Registration.h - The dialect and its passes, from C --------*- C -*-===//

#ifndef SPARSEATTN_C_REGISTRATION_H
#define SPARSEATTN_C_REGISTRATION_H

#include "mlir-c/IR.h"

#ifdef __cplusplus
extern "C" {
#endif

/// Inserting this handle into a registry also registers the dialect's
/// interfaces for bufferization, streams and conversion.
MLIR_DECLARE_CAPI_DIALECT_REGISTRATION(SparseAttn, sparse_attn);

/// Registers the other dialects that `sparse-attn-pipeline` needs.
MLIR_CAPI_EXPORTED void
sparseAttnRegisterPipelineDialects(MlirDialectRegistry registry);

/// Lets `mlirParsePassPipeline` find each pass and both pipelines by name.
MLIR_CAPI_EXPORTED void sparseAttnRegisterPasses(void);

#ifdef __cplusplus
}
#endif

#endif // SPARSEATTN_C_REGISTRATION_H
