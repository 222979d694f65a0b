//===- Object.cpp - A module compiled ahead of time -----------------------===//

#include "Lowering.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/IR/Module.h"
#include "llvm/Target/TargetMachine.h"

using namespace llvm;
using namespace sparse_attn;

/// So that the helpers of two objects cannot clash.
static void exportOnly(ArrayRef<Entry> entries, Module &module) {
  StringSet<> exported;
  for (const Entry &entry : entries) {
    exported.insert(entry.symbol);
    exported.insert(entry.querySymbol);
  }
  for (GlobalValue &value : module.global_values())
    if (!value.isDeclaration() && !exported.contains(value.getName()))
      value.setLinkage(GlobalValue::InternalLinkage);
}

static Error emit(Lowered lowered, Object &object) {
  if (Error error = makeHeader(lowered.entries).moveInto(object.header))
    return error;
  auto machine = getHostMachine()
                     .setRelocationModel(Reloc::PIC_)
                     .setCodeModel(CodeModel::Small)
                     .createTargetMachine();
  if (!machine)
    return machine.takeError();
  Module &module = *lowered.module.getModuleUnlocked();
  module.setTargetTriple((*machine)->getTargetTriple());
  module.setDataLayout((*machine)->createDataLayout());
  exportOnly(lowered.entries, module);

  SmallString<0> code;
  raw_svector_ostream stream(code);
  legacy::PassManager passes;
  if ((*machine)->addPassesToEmitFile(passes, stream, nullptr,
                                      CodeGenFileType::ObjectFile))
    return createStringError("this target has no object files");
  passes.run(module);
  object.code = code.str();
  return Error::success();
}

std::optional<Object> Object::compile(std::string_view source,
                                      const CompileOptions &options,
                                      std::string &diagnostics) {
  Object object;
  if (!lower(source, options, diagnostics,
             [&](Lowered lowered) { return emit(std::move(lowered), object); }))
    return std::nullopt;
  return object;
}
