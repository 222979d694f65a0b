//===- Lowering.cpp - From source to LLVM IR ------------------------------===//

#include "Lowering.h"
#include "SparseAttn/Dialect/Dialect.h"
#include "SparseAttn/Transforms/Passes.h"
#include "mlir/IR/Verifier.h"
#include "mlir/Parser/Parser.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "llvm/Support/SourceMgr.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/TargetParser/Host.h"

using namespace mlir;
using namespace sparse_attn;

llvm::orc::JITTargetMachineBuilder sparse_attn::getHostMachine() {
  [[maybe_unused]] static const bool initialized =
      !llvm::InitializeNativeTarget() &&
      !llvm::InitializeNativeTargetAsmPrinter();
  llvm::orc::JITTargetMachineBuilder target{
      llvm::Triple(llvm::sys::getProcessTriple())};
  // The code only fills in structs and makes calls.
  target.setCodeGenOptLevel(llvm::CodeGenOptLevel::None);
  return target;
}

static StringRef getName(DictionaryAttr named) {
  return named.getAs<StringAttr>("name");
}

static std::vector<Signature::Parameter>
readParameters(DictionaryAttr signature, StringRef list) {
  std::vector<Signature::Parameter> parameters;
  for (auto item :
       signature.getAs<ArrayAttr>(list).getAsRange<DictionaryAttr>()) {
    auto type = dyn_cast<MemRefType>(item.getAs<TypeAttr>("type").getValue());
    parameters.push_back(
        {getName(item).str(),
         type ? toDataType(type.getElementType()).value_or(DLDataType()) : kI64,
         type ? type.getShape().vec() : std::vector<int64_t>(),
         item.getAs<BoolAttr>("written").getValue(), !type});
  }
  return parameters;
}

static std::vector<Entry> findEntries(ModuleOp module, StringRef wanted) {
  std::vector<Entry> matches;
  SmallVector<StringRef> names;
  for (Operation &op : module.getOps()) {
    auto signature =
        op.getAttrOfType<DictionaryAttr>(SparseAttnDialect::kSignatureAttr);
    if (!signature)
      continue;
    names.push_back(getName(signature));
    if (wanted.empty() || wanted == names.back())
      matches.push_back(
          {{names.back().str(), readParameters(signature, "arguments"),
            readParameters(signature, "results")},
           SymbolTable::getSymbolName(&op).str(),
           signature.getAs<StringAttr>("query").str()});
  }
  if (names.empty())
    emitError(module.getLoc(), "expected a public function that uses the "
                               "output of a sparse_attn op, but found none");
  else if (matches.empty())
    emitError(module.getLoc(), "expected an entry '")
        << wanted << "', but found: " << names;
  return matches;
}

/// Entries are trusted to match their signatures, so only the pipeline may make
/// them. Of other dialects' ops, it knows only the custom call that it imports.
static LogicalResult verifySource(ModuleOp module) {
  WalkResult walk = module.walk([](Operation *op) -> WalkResult {
    if (op->hasAttr(SparseAttnDialect::kSignatureAttr))
      return emitError(op->getLoc(), "expected a program of sparse_attn ops, "
                                     "but found one that is already lowered");
    if (!op->isRegistered() &&
        op->getName().getStringRef() != "stablehlo.custom_call")
      return op->emitOpError(
          "is of a dialect that only a host compiler can lower");
    return WalkResult::advance();
  });
  return failure(walk.wasInterrupted());
}

bool sparse_attn::lower(std::string_view source, const CompileOptions &options,
                        std::string &diagnostics,
                        function_ref<llvm::Error(Lowered)> finish) {
  DialectRegistry registry;
  registerDialect(registry);
  registerPipelineDialects(registry);
  registerBuiltinDialectTranslation(registry);
  registerLLVMDialectTranslation(registry);
  MLIRContext context(registry, MLIRContext::Threading::DISABLED);
  context.allowUnregisteredDialects();
  context.printOpOnDiagnostic(false);

  StringRef text = source;
  text.consume_front("\xef\xbb\xbf"); // Some editors save a byte order mark.
  llvm::SourceMgr sources;
  sources.AddNewSourceBuffer(
      llvm::MemoryBuffer::getMemBufferCopy(text, options.sourceName), {});
  llvm::raw_string_ostream stream(diagnostics);
  SourceMgrDiagnosticHandler handler(sources, &context, stream);

  OwningOpRef<ModuleOp> module = parseSourceFile<ModuleOp>(sources, &context);
  PassManager planning(&context), lowering(&context);
  buildPlanningPipeline(planning, {options.optimize});
  buildLoweringPipeline(lowering);
  // The generated code is large, so it is verified only once.
  lowering.enableVerifier(false);
  if (!module || failed(verifySource(*module)) ||
      failed(planning.run(*module)) || failed(lowering.run(*module)) ||
      failed(verify(*module)))
    return false;
  std::vector<Entry> entries = findEntries(*module, options.entry);
  if (entries.empty())
    return false;

  auto llvmContext = std::make_unique<llvm::LLVMContext>();
  std::unique_ptr<llvm::Module> translated =
      translateModuleToLLVMIR(*module, *llvmContext);
  if (!translated)
    return false;
  if (llvm::Error error =
          finish({{std::move(translated), std::move(llvmContext)},
                  std::move(entries)})) {
    emitError(module->getLoc(), llvm::toString(std::move(error)));
    return false;
  }
  return true;
}
