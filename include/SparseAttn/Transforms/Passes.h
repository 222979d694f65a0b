//===- Passes.h - From policies to runtime calls ----------------*- C++ -*-===//

#ifndef SPARSEATTN_TRANSFORMS_PASSES_H
#define SPARSEATTN_TRANSFORMS_PASSES_H

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

namespace sparse_attn {

#define GEN_PASS_DECL
#include "SparseAttn/Transforms/Passes.h.inc"

/// Adds every step from tensors to the LLVM dialect. Without `optimize` it
/// neither folds policies nor fuses ops, which can change only how decode
/// rounds.
void buildPipeline(mlir::OpPassManager &manager, bool optimize = true,
                   bool remarks = false);

/// Registers the dialect, those that programs and the pipeline use with it, and
/// their extensions.
void registerDialects(mlir::DialectRegistry &registry);
void registerBufferizationModels(mlir::DialectRegistry &registry);

/// Registers each pass, and `sparse-attn-pipeline`.
void registerPasses();

} // namespace sparse_attn

#endif // SPARSEATTN_TRANSFORMS_PASSES_H
