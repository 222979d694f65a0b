//===- Header.cpp - The C header of compiled entries ----------------------===//
//
// Names are the user's text. Only one that is part of an identifier is written.
//
//===----------------------------------------------------------------------===//

#include "Lowering.h"
#include "SparseAttn/Runtime/Checks.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/Support/FormatVariadic.h"

using namespace llvm;
using namespace sparse_attn;

static bool fitsIdentifier(StringRef name) {
  return all_of(name, [](char c) { return isAlnum(c) || c == '_'; });
}

static void printPlaces(raw_ostream &out, const std::string &symbol,
                        StringRef kind,
                        ArrayRef<Signature::Parameter> parameters,
                        StringSet<> &taken) {
  out << "enum {\n";
  std::string prefix = symbol + "_" + kind.str() + "_";
  for (auto [index, parameter] : enumerate(parameters)) {
    std::string name =
        prefix +
        (fitsIdentifier(parameter.name) ? parameter.name : utostr(index));
    while (!taken.insert(name).second)
      name += "_" + utostr(index);
    out << "  " << name << ", /* ";
    if (parameter.isInteger)
      out << "an integer: i64 [] on the CPU";
    else
      out << describe(parameter.type) << " " << describe(parameter.shape);
    out << (parameter.isWritten && kind == "arg" ? ", written */\n" : " */\n");
  }
  out << "  " << symbol << "_num_" << kind << "s\n};\n";
}

static constexpr char kStart[] =
    R"(/* Made by sparse-compile. Link with libSparseAttnRuntime. */

#pragma once

#include "SparseAttn/Runtime/Runtime.h"

#ifdef __cplusplus
extern "C" {
#endif
)";

static constexpr char kFunctions[] = R"(
/* Checks the tensors, touches none of their data, and sets `bytes`. It describes
   each result that is all zeros but for room in `shape`. */
SparseAttnStatus {0}_workspace_size(
    const SparseAttnContext *context, const DLTensor *arguments,
    DLTensor *results, size_t *bytes);

/* Checks the tensors and the workspace, and then runs. */
SparseAttnStatus {0}(
    const SparseAttnContext *context, const DLTensor *arguments,
    DLTensor *results);
)";

Expected<std::string> sparse_attn::makeHeader(ArrayRef<Entry> entries) {
  StringSet<> taken;
  for (const Entry &entry : entries) {
    if (!fitsIdentifier(entry.symbol))
      return createStringError("the name of an entry must have only letters, "
                               "digits and '_' for C, but is '" +
                               entry.signature.name + "'");
    bool isFree = entry.symbol == "sparse_attn_" + entry.signature.name &&
                  entry.querySymbol == entry.symbol + "_workspace_size";
    for (const char *suffix :
         {"", "_workspace_size", "_num_args", "_num_results"})
      isFree &= taken.insert(entry.symbol + suffix).second;
    if (!isFree)
      return createStringError(
          "the C names of '" + entry.signature.name +
          "' clash with those of another function: rename one");
  }

  std::string header = kStart;
  raw_string_ostream out(header);
  for (const auto &[signature, symbol, _] : entries) {
    out << "\n/* The places of the tensors of " << symbol << ". */\n";
    printPlaces(out, symbol, "arg", signature.arguments, taken);
    printPlaces(out, symbol, "result", signature.results, taken);
    out << formatv(kFunctions, symbol);
  }
  out << "\n#ifdef __cplusplus\n}\n#endif\n";
  return header;
}
