//===- Passes.h - From policies to runtime calls ----------------*- C++ -*-===//

#ifndef SPARSEATTN_TRANSFORMS_PASSES_H
#define SPARSEATTN_TRANSFORMS_PASSES_H

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

namespace mlir {
class LLVMTypeConverter;
class RewritePatternSet;
} // namespace mlir

namespace sparse_attn {

#define GEN_PASS_DECL
#include "SparseAttn/Transforms/Passes.h.inc"

/// Registers the dialect, with the interfaces through which one-shot
/// bufferization, `-gpu-async-region` and `-convert-to-llvm` handle its ops.
void registerDialect(mlir::DialectRegistry &registry);

/// Registers the other dialects that whole programs and `buildPipeline` use,
/// with their extensions.
void registerPipelineDialects(mlir::DialectRegistry &registry);

/// Registers each pass, `sparse-attn-optimize` and `sparse-attn-pipeline`.
void registerPasses();

struct PipelineOptions {
  /// Fold policies, fuse ops and share selections. That can change only how
  /// decode rounds.
  bool optimize = true;
  /// Give the reasons for variants and fusions.
  bool remarks = false;
};

/// Adds the steps on tensors, up to dispatch. They suit any module, and leave
/// ops that the host can bufferize with its own.
void buildOptimizationPipeline(mlir::OpPassManager &manager,
                               const PipelineOptions &options = {});

/// The two halves of `buildPipeline`: up to a planned workspace, and from
/// there.
void buildPlanningPipeline(mlir::OpPassManager &manager,
                           const PipelineOptions &options = {});
void buildLoweringPipeline(mlir::OpPassManager &manager);

/// Adds every step from tensors to the LLVM dialect, for a module whose
/// functions become C entries.
void buildPipeline(mlir::OpPassManager &manager,
                   const PipelineOptions &options = {});

/// Turns ops on memrefs into calls of `sparseAttnHostRun`, and erases policies.
void populateSparseAttnToLLVMConversionPatterns(
    const mlir::LLVMTypeConverter &converter,
    mlir::RewritePatternSet &patterns);

} // namespace sparse_attn

#endif // SPARSEATTN_TRANSFORMS_PASSES_H
