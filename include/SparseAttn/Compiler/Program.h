//===- Program.h - Compiled programs ----------------------------*- C++ -*-===//
//
// This header needs no LLVM.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSEATTN_COMPILER_PROGRAM_H
#define SPARSEATTN_COMPILER_PROGRAM_H

#include "SparseAttn/Runtime/Runtime.h"

#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace sparse_attn {

struct CompileOptions {
  /// What diagnostics call the source.
  std::string sourceName = "<source>";
  /// The function to compile. If empty, the only one, or for an object, all.
  std::string entry;
  bool optimize = true;
};

struct Signature {
  struct Parameter {
    std::string name;
    DLDataType type;
    /// `kDynamic` where the program leaves a size open.
    std::vector<int64_t> shape;
    bool isWritten;
    /// An i64 of rank 0, which stays on the CPU.
    bool isInteger;
  };

  std::string name;
  std::vector<Parameter> arguments, results;
};

/// A module compiled ahead of time, for the machine that this runs on.
struct Object {
  /// As `Program::compile`.
  static std::optional<Object> compile(std::string_view source,
                                       const CompileOptions &options,
                                       std::string &diagnostics);

  /// A relocatable file, and the C header of its entries.
  std::string code, header;
};

/// A function compiled just in time.
struct Program : Signature {
  /// Compiles MLIR text or bytecode. On failure, `diagnostics` says why.
  static std::optional<Program> compile(std::string_view source,
                                        const CompileOptions &options,
                                        std::string &diagnostics);

  /// Any number of threads may call it, for as long as `code` lives.
  SparseAttnEntry entry = nullptr;
  std::shared_ptr<void> code;
};

/// The results of a program, for its entry to describe and then to fill.
class ResultTensors {
public:
  explicit ResultTensors(const Program &program) {
    for (const Program::Parameter &result : program.results) {
      tensors.emplace_back().shape = shapes.emplace_back(result.shape).data();
    }
  }
  ResultTensors(const ResultTensors &) = delete;
  ResultTensors &operator=(const ResultTensors &) = delete;

  DLTensor *data() { return tensors.data(); }
  DLTensor &operator[](size_t index) { return tensors[index]; }
  const std::vector<int64_t> &shape(size_t index) const {
    return shapes[index];
  }

private:
  std::vector<DLTensor> tensors;
  std::vector<std::vector<int64_t>> shapes;
};

} // namespace sparse_attn

#endif // SPARSEATTN_COMPILER_PROGRAM_H
