//===- Program.cpp - A program compiled just in time ----------------------===//

#include "SparseAttn/Compiler/Program.h"
#include "SparseAttn/Dialect/Dialect.h"
#include "SparseAttn/Runtime/Entry.h"
#include "SparseAttn/Transforms/Passes.h"
#include "mlir/Parser/Parser.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "llvm/ExecutionEngine/Orc/AbsoluteSymbols.h"
#include "llvm/ExecutionEngine/Orc/LLJIT.h"
#include "llvm/Support/SourceMgr.h"
#include "llvm/Support/TargetSelect.h"

using namespace mlir;
using namespace sparse_attn;
namespace orc = llvm::orc;

static llvm::Error defineRuntime(orc::LLJIT &jit) {
  orc::SymbolMap symbols;
  auto add = [&](StringRef name, auto *function) {
    symbols[jit.mangleAndIntern(name)] = {orc::ExecutorAddr::fromPtr(function),
                                          llvm::JITSymbolFlags::Exported};
  };
#define ADD(function) add(#function, &(function))
  ADD(sparseAttnAppendKvCache);
  ADD(sparseAttnAssert);
  ADD(sparseAttnBindTensor);
  ADD(sparseAttnCompactKvCache);
  ADD(sparseAttnGatherKvPageOffsets);
  ADD(sparseAttnMergeStates);
  ADD(sparseAttnPagedDecode);
  ADD(sparseAttnPagedPrefill);
  ADD(sparseAttnQuestScores);
  ADD(sparseAttnRunProgram);
  ADD(sparseAttnSelect);
  ADD(sparseAttnSelectDecode);
  ADD(sparseAttnSelectList);
  ADD(sparseAttnStemScores);
  ADD(sparseAttnTopKPerRowDecode);
  ADD(sparseAttnTopKPerRowPrefill);
#undef ADD
  return jit.getMainJITDylib().define(orc::absoluteSymbols(std::move(symbols)));
}

static llvm::Error load(orc::ThreadSafeModule module, StringRef symbol,
                        Program &program) {
  [[maybe_unused]] static const bool initialized =
      !llvm::InitializeNativeTarget() &&
      !llvm::InitializeNativeTargetAsmPrinter();
  auto target = orc::JITTargetMachineBuilder::detectHost();
  if (!target)
    return target.takeError();
  // The code only fills in structs and makes calls.
  target->setCodeGenOptLevel(llvm::CodeGenOptLevel::None);
  auto jit = orc::LLJITBuilder().setJITTargetMachineBuilder(*target).create();
  if (!jit)
    return jit.takeError();
  if (llvm::Error error = llvm::joinErrors(
          defineRuntime(**jit), (*jit)->addIRModule(std::move(module))))
    return error;
  auto address = (*jit)->lookup(symbol);
  if (!address)
    return address.takeError();
  program.entry = address->toPtr<SparseAttnEntry>();
  program.code = std::move(*jit);
  return llvm::Error::success();
}

static DictionaryAttr getSignature(Operation *op) {
  return op->getAttrOfType<DictionaryAttr>(SparseAttnDialect::kSignatureAttr);
}

static StringRef getName(DictionaryAttr named) {
  return named.getAs<StringAttr>("name");
}

static Operation *findEntry(ModuleOp module, StringRef wanted) {
  SmallVector<Operation *> matches;
  SmallVector<StringRef> names;
  for (Operation &op : module.getOps()) {
    if (DictionaryAttr signature = getSignature(&op)) {
      names.push_back(getName(signature));
      if (wanted.empty() || wanted == names.back())
        matches.push_back(&op);
    }
  }
  if (matches.size() == 1)
    return matches.front();
  InFlightDiagnostic error = emitError(module.getLoc());
  if (names.empty())
    error << "expected a public function that uses the output of a "
             "sparse_attn op, but found none";
  else if (wanted.empty())
    error << "the entry must be named, since there are several: " << names;
  else
    error << "expected an entry '" << wanted << "', but found: " << names;
  return nullptr;
}

static std::vector<Program::Parameter> readParameters(DictionaryAttr signature,
                                                      StringRef list) {
  std::vector<Program::Parameter> parameters;
  for (auto item :
       signature.getAs<ArrayAttr>(list).getAsRange<DictionaryAttr>()) {
    auto type = cast<MemRefType>(item.getAs<TypeAttr>("type").getValue());
    parameters.push_back(
        {getName(item).str(),
         toDataType(type.getElementType()).value_or(DLDataType()),
         type.getShape().vec(), item.getAs<BoolAttr>("written").getValue()});
  }
  return parameters;
}

/// Entries are trusted to match their signatures, so only the pipeline may make
/// them.
static LogicalResult verifyNotLowered(ModuleOp module) {
  for (Operation &op : module.getOps())
    if (op.hasAttr(SparseAttnDialect::kSignatureAttr))
      return emitError(op.getLoc(),
                       "expected a program of sparse_attn ops, but "
                       "found one that is already lowered");
  return success();
}

std::optional<Program> Program::compile(std::string_view source,
                                        const CompileOptions &options,
                                        std::string &diagnostics) {
  DialectRegistry registry;
  registerDialects(registry);
  registerBuiltinDialectTranslation(registry);
  registerLLVMDialectTranslation(registry);
  MLIRContext context(registry, MLIRContext::Threading::DISABLED);
  context.printOpOnDiagnostic(false);

  StringRef text = source;
  text.consume_front("\xef\xbb\xbf"); // Some editors save a byte order mark.
  llvm::SourceMgr sources;
  sources.AddNewSourceBuffer(
      llvm::MemoryBuffer::getMemBufferCopy(text, options.sourceName), {});
  llvm::raw_string_ostream stream(diagnostics);
  SourceMgrDiagnosticHandler handler(sources, &context, stream);

  OwningOpRef<ModuleOp> module = parseSourceFile<ModuleOp>(sources, &context);
  PassManager manager(&context);
  buildPipeline(manager, options.optimize);
  if (!module || failed(verifyNotLowered(*module)) ||
      failed(manager.run(*module)))
    return std::nullopt;
  Operation *entry = findEntry(*module, options.entry);
  if (!entry)
    return std::nullopt;

  DictionaryAttr signature = getSignature(entry);
  Program program;
  program.name = getName(signature);
  program.arguments = readParameters(signature, "arguments");
  program.results = readParameters(signature, "results");
  std::string symbol = SymbolTable::getSymbolName(entry).str();

  auto llvmContext = std::make_unique<llvm::LLVMContext>();
  std::unique_ptr<llvm::Module> translated =
      translateModuleToLLVMIR(*module, *llvmContext);
  if (!translated)
    return std::nullopt;
  if (llvm::Error error = load({std::move(translated), std::move(llvmContext)},
                               symbol, program)) {
    emitError(module->getLoc(), llvm::toString(std::move(error)));
    return std::nullopt;
  }
  return program;
}
