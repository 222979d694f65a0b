//===- Lowering.h - From source to LLVM IR ----------------------*- C++ -*-===//

#ifndef SPARSEATTN_LIB_COMPILER_LOWERING_H
#define SPARSEATTN_LIB_COMPILER_LOWERING_H

#include "SparseAttn/Compiler/Program.h"
#include "llvm/ExecutionEngine/Orc/JITTargetMachineBuilder.h"
#include "llvm/ExecutionEngine/Orc/ThreadSafeModule.h"

namespace sparse_attn {

struct Entry {
  Signature signature;
  /// Of the entry and of its query. They gain a number if the name is taken.
  std::string symbol, querySymbol;
};

struct Lowered {
  llvm::orc::ThreadSafeModule module;
  /// At least one; all that `CompileOptions::entry` allows.
  std::vector<Entry> entries;
};

/// Parses `source`, runs the pipeline, and passes the outcome to `finish`. On
/// any failure, `diagnostics` says why.
bool lower(std::string_view source, const CompileOptions &options,
           std::string &diagnostics,
           llvm::function_ref<llvm::Error(Lowered)> finish);

/// Any processor of this machine's kind.
llvm::orc::JITTargetMachineBuilder getHostMachine();

/// Fails if C cannot name an entry.
llvm::Expected<std::string> makeHeader(llvm::ArrayRef<Entry> entries);

} // namespace sparse_attn

#endif // SPARSEATTN_LIB_COMPILER_LOWERING_H
