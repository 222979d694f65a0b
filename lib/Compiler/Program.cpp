//===- Program.cpp - A program compiled just in time ----------------------===//

#include "Lowering.h"
#include "RuntimeFunctions.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ExecutionEngine/Orc/AbsoluteSymbols.h"
#include "llvm/ExecutionEngine/Orc/LLJIT.h"

using namespace llvm;
using namespace sparse_attn;

static Error defineRuntime(orc::LLJIT &jit) {
  orc::SymbolMap symbols;
  for (const auto &[name, function] : getRuntimeFunctions())
    symbols[jit.mangleAndIntern(name)] = {orc::ExecutorAddr::fromPtr(function),
                                          JITSymbolFlags::Exported};
  return jit.getMainJITDylib().define(orc::absoluteSymbols(std::move(symbols)));
}

static Error load(Lowered lowered, Program &program) {
  if (lowered.entries.size() > 1)
    return createStringError(
        "the entry must be named, since there are several: " +
        join(map_range(lowered.entries,
                       [](const Entry &entry) -> StringRef {
                         return entry.signature.name;
                       }),
             ", "));
  auto jit =
      orc::LLJITBuilder().setJITTargetMachineBuilder(getHostMachine()).create();
  if (!jit)
    return jit.takeError();
  if (Error error = joinErrors(defineRuntime(**jit),
                               (*jit)->addIRModule(std::move(lowered.module))))
    return error;
  auto address = (*jit)->lookup(lowered.entries[0].symbol);
  if (!address)
    return address.takeError();
  program = {lowered.entries[0].signature, address->toPtr<SparseAttnEntry>(),
             std::move(*jit)};
  return Error::success();
}

std::optional<Program> Program::compile(std::string_view source,
                                        const CompileOptions &options,
                                        std::string &diagnostics) {
  Program program;
  if (!lower(source, options, diagnostics, [&](Lowered lowered) {
        return load(std::move(lowered), program);
      }))
    return std::nullopt;
  return program;
}
