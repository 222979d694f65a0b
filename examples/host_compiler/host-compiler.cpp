//===- host-compiler.cpp - A compiler that embeds SparseAttn --------------===//
//
// Lowers a module of linalg and sparse_attn ops for the CPU, runs its `@main`,
// and prints the f32 that it returns.
//
//===----------------------------------------------------------------------===//

#include "SparseAttn/Dialect/Dialect.h"
#include "SparseAttn/Transforms/Passes.h"
#include "mlir/Conversion/AffineToStandard/AffineToStandard.h"
#include "mlir/Conversion/ArithToLLVM/ArithToLLVM.h"
#include "mlir/Conversion/ControlFlowToLLVM/ControlFlowToLLVM.h"
#include "mlir/Conversion/FuncToLLVM/ConvertFuncToLLVM.h"
#include "mlir/Conversion/LLVMCommon/ConversionTarget.h"
#include "mlir/Conversion/LLVMCommon/TypeConverter.h"
#include "mlir/Conversion/MemRefToLLVM/MemRefToLLVM.h"
#include "mlir/Conversion/ReconcileUnrealizedCasts/ReconcileUnrealizedCasts.h"
#include "mlir/Conversion/SCFToControlFlow/SCFToControlFlow.h"
#include "mlir/Dialect/Bufferization/Transforms/Passes.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Linalg/Passes.h"
#include "mlir/Dialect/Linalg/Transforms/BufferizableOpInterfaceImpl.h"
#include "mlir/ExecutionEngine/ExecutionEngine.h"
#include "mlir/Parser/Parser.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "llvm/Support/TargetSelect.h"

using namespace mlir;

/// Each op calls this. The host decides on the device, the stream, the scratch
/// memory, and what an error does.
extern "C" void sparseAttnHostRun(SparseAttnOp op, const void *args,
                                  void *stream) {
  SparseAttnContext context = sparseAttnContextDefaults({kDLCPU, 0});
  context.stream = stream;
  context.workspace_needed = &context.workspace_bytes;
  SparseAttnStatus status = op(&context, args);

  std::vector<char> scratch(context.workspace_bytes);
  context.workspace = scratch.data();
  context.workspace_needed = nullptr;
  if (status != SparseAttnSuccess || op(&context, args) != SparseAttnSuccess)
    llvm::reportFatalUsageError(sparseAttnLastError());
}

namespace {
/// The host's own conversion, with SparseAttn's patterns among the others.
struct LowerToLLVM : PassWrapper<LowerToLLVM, OperationPass<ModuleOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(LowerToLLVM)

  void getDependentDialects(DialectRegistry &registry) const override {
    registry.insert<LLVM::LLVMDialect>();
  }

  void runOnOperation() override {
    LLVMTypeConverter converter(&getContext());
    RewritePatternSet patterns(&getContext());
    sparse_attn::populateSparseAttnToLLVMConversionPatterns(converter,
                                                            patterns);
    arith::populateArithToLLVMConversionPatterns(converter, patterns);
    cf::populateControlFlowToLLVMConversionPatterns(converter, patterns);
    populateFinalizeMemRefToLLVMConversionPatterns(converter, patterns);
    populateFuncToLLVMConversionPatterns(converter, patterns);
    LLVMConversionTarget target(getContext());
    target.addLegalOp<ModuleOp>();
    if (failed(
            applyFullConversion(getOperation(), target, std::move(patterns))))
      signalPassFailure();
  }
};
} // namespace

static void buildHostPipeline(PassManager &manager) {
  sparse_attn::buildOptimizationPipeline(manager);
  bufferization::OneShotBufferizePassOptions options;
  options.bufferizeFunctionBoundaries = true;
  options.allowReturnAllocsFromLoops = true;
  manager.addPass(bufferization::createOneShotBufferizePass(options));
  manager.addPass(createConvertLinalgToLoopsPass());
  manager.addPass(createLowerAffinePass());
  manager.addPass(createSCFToControlFlowPass());
  manager.addPass(std::make_unique<LowerToLLVM>());
  manager.addPass(createReconcileUnrealizedCastsPass());
}

int main(int argc, char **argv) {
  llvm::ExitOnError orExit("host-compiler: ");
  if (argc != 2)
    orExit(llvm::createStringError("usage: host-compiler module.mlir"));
  DialectRegistry registry;
  sparse_attn::registerDialect(registry);
  sparse_attn::registerPipelineDialects(registry);
  registry.insert<linalg::LinalgDialect>();
  linalg::registerBufferizableOpInterfaceExternalModels(registry);
  registerBuiltinDialectTranslation(registry);
  registerLLVMDialectTranslation(registry);
  MLIRContext context(registry);

  OwningOpRef<ModuleOp> module = parseSourceFile<ModuleOp>(argv[1], &context);
  PassManager manager(&context);
  buildHostPipeline(manager);
  if (!module || failed(manager.run(*module)))
    return 1;

  llvm::InitializeNativeTarget();
  llvm::InitializeNativeTargetAsmPrinter();
  // It finds the ops in the runtime's shared library by itself.
  std::unique_ptr<ExecutionEngine> engine =
      orExit(ExecutionEngine::create(*module));
  engine->registerSymbols([](llvm::orc::MangleAndInterner intern) {
    return llvm::orc::SymbolMap{
        {intern("sparseAttnHostRun"),
         {llvm::orc::ExecutorAddr::fromPtr(sparseAttnHostRun),
          llvm::JITSymbolFlags::Exported}}};
  });
  float result = 0;
  void *pointers[] = {&result};
  orExit(engine->invokePacked("main", pointers));
  llvm::outs() << llvm::format("%g\n", result);
  return 0;
}
