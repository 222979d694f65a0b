//===- Pipeline.cpp - The order of the passes, and all they need ----------===//
//
// Dialect headers are slow to compile, so only this file includes them all.
//
//===----------------------------------------------------------------------===//

#include "Extensions.h"
#include "SparseAttn/Dialect/Dialect.h"
#include "SparseAttn/Transforms/Passes.h"
#include "mlir/Conversion/AffineToStandard/AffineToStandard.h"
#include "mlir/Conversion/ArithToLLVM/ArithToLLVM.h"
#include "mlir/Conversion/ControlFlowToLLVM/ControlFlowToLLVM.h"
#include "mlir/Conversion/ConvertToLLVM/ToLLVMPass.h"
#include "mlir/Conversion/FuncToLLVM/ConvertFuncToLLVM.h"
#include "mlir/Conversion/MemRefToLLVM/MemRefToLLVM.h"
#include "mlir/Conversion/ReconcileUnrealizedCasts/ReconcileUnrealizedCasts.h"
#include "mlir/Conversion/SCFToControlFlow/SCFToControlFlow.h"
#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Arith/Transforms/BufferizableOpInterfaceImpl.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/Bufferization/Transforms/FuncBufferizableOpInterfaceImpl.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/Func/Extensions/InlinerExtension.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/MemRef/Transforms/Passes.h"
#include "mlir/Dialect/MemRef/Transforms/RuntimeOpVerification.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/SCF/Transforms/BufferizableOpInterfaceImpl.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Tensor/IR/TensorInferTypeOpInterfaceImpl.h"
#include "mlir/Dialect/Tensor/Transforms/BufferizableOpInterfaceImpl.h"
#include "mlir/Dialect/Tensor/Transforms/SubsetInsertionOpInterfaceImpl.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Transforms/Passes.h"

using namespace mlir;
using namespace sparse_attn;

void sparse_attn::buildOptimizationPipeline(OpPassManager &manager,
                                            const PipelineOptions &options) {
  manager.addPass(createImportStablehloPass());
  manager.addPass(createDecomposePass());
  if (options.optimize) {
    manager.addPass(createFoldRetentionPass());
    manager.addPass(createFuseGatherPass({options.remarks}));
    manager.addPass(createShareSelectionsPass());
    manager.addPass(createFuseScoringPass({options.remarks}));
    manager.addPass(createFuseSlotMappingPass({options.remarks}));
    manager.addPass(createFuseIndexerPass({options.remarks}));
  }
  manager.addPass(createPackSelectionPass());
  manager.addPass(createSelectDispatchPass({options.remarks}));
}

void sparse_attn::buildPlanningPipeline(OpPassManager &manager,
                                        const PipelineOptions &options) {
  // The inliner leaves alone what it does not know, so custom calls go first.
  manager.addPass(createImportStablehloPass());
  manager.addPass(createInlinerPass({}, [](OpPassManager &) {}));
  manager.addPass(createSymbolDCEPass());
  buildOptimizationPipeline(manager, options);
  manager.addPass(createBufferizePass());
  manager.addPass(createPlanWorkspacePass());
}

void sparse_attn::buildLoweringPipeline(OpPassManager &manager) {
  // A slice or a cast that does not fit its operand becomes a failing status.
  manager.addPass(createGenerateRuntimeVerificationPass());
  manager.addPass(memref::createExpandStridedMetadataPass());
  manager.addPass(createLowerAffinePass());
  manager.addPass(createCSEPass());
  manager.addPass(createSCFToControlFlowPass());

  // This makes the code ten times as large, so little comes after it.
  manager.addPass(createLowerToRuntimePass());
  manager.addPass(createConvertToLLVMPass());
  manager.addPass(createReconcileUnrealizedCastsPass());
}

void sparse_attn::buildPipeline(OpPassManager &manager,
                                const PipelineOptions &options) {
  buildPlanningPipeline(manager, options);
  buildLoweringPipeline(manager);
}

void sparse_attn::registerDialect(DialectRegistry &registry) {
  registry.insert<SparseAttnDialect>();
  registerAsyncModel(registry);
  registerBufferizationModels(registry);
  registerConvertToLLVMInterface(registry);
}

void sparse_attn::registerPipelineDialects(DialectRegistry &registry) {
  registry.insert<affine::AffineDialect, arith::ArithDialect,
                  bufferization::BufferizationDialect, cf::ControlFlowDialect,
                  func::FuncDialect, LLVM::LLVMDialect, memref::MemRefDialect,
                  scf::SCFDialect, tensor::TensorDialect>();
  arith::registerConvertArithToLLVMInterface(registry);
  cf::registerConvertControlFlowToLLVMInterface(registry);
  registerConvertFuncToLLVMInterface(registry);
  registerConvertMemRefToLLVMInterface(registry);
  arith::registerBufferizableOpInterfaceExternalModels(registry);
  bufferization::func_ext::registerBufferizableOpInterfaceExternalModels(
      registry);
  func::registerInlinerExtension(registry);
  memref::registerRuntimeVerifiableOpInterfaceExternalModels(registry);
  scf::registerBufferizableOpInterfaceExternalModels(registry);
  tensor::registerBufferizableOpInterfaceExternalModels(registry);
  tensor::registerInferTypeOpInterfaceExternalModels(registry);
  tensor::registerSubsetOpInterfaceExternalModels(registry);
}

namespace {
#define GEN_PASS_REGISTRATION
#include "SparseAttn/Transforms/Passes.h.inc"

struct Flags : PassPipelineOptions<Flags> {
  Option<bool> optimize{
      *this, "optimize", llvm::cl::init(true),
      llvm::cl::desc("Fold policies, fuse ops and share selections")};
  Option<bool> remarks{
      *this, "remarks", llvm::cl::init(false),
      llvm::cl::desc("Give the reasons for variants and fusions")};
};
} // namespace

static void registerPipeline(StringRef name, StringRef summary,
                             void (*build)(OpPassManager &,
                                           const PipelineOptions &)) {
  PassPipelineRegistration<Flags>(
      name, summary, [build](OpPassManager &manager, const Flags &flags) {
        build(manager, {flags.optimize, flags.remarks});
      });
}

void sparse_attn::registerPasses() {
  // A second registration of a pipeline would be fatal.
  if (PassPipelineInfo::lookup("sparse-attn-pipeline"))
    return;
  registerSparseAttnPasses();
  registerPipeline("sparse-attn-optimize",
                   "Run the steps on tensors, in any module",
                   buildOptimizationPipeline);
  registerPipeline("sparse-attn-pipeline",
                   "Lower a program to the LLVM dialect", buildPipeline);
}
