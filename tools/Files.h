//===- Files.h - What the tools read and write ------------------*- C++ -*-===//

#ifndef SPARSEATTN_TOOLS_FILES_H
#define SPARSEATTN_TOOLS_FILES_H

#include "llvm/Support/FileSystem.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/WithColor.h"

namespace sparse_attn {

/// Each tool defines its own.
extern const char *const kToolName;

[[noreturn]] inline void fail(const llvm::Twine &message) {
  llvm::WithColor::error(llvm::errs(), kToolName) << message << "\n";
  std::exit(1);
}

inline std::unique_ptr<llvm::MemoryBuffer> readFile(llvm::StringRef path) {
  auto file = llvm::MemoryBuffer::getFileOrSTDIN(
      path, /*IsText=*/false, /*RequiresNullTerminator=*/false);
  if (!file)
    fail("cannot read '" + path + "': " + file.getError().message());
  return std::move(*file);
}

inline void requireNew(llvm::StringRef what, llvm::StringRef output,
                       llvm::StringRef other) {
  if (!output.empty() &&
      (output == other || llvm::sys::fs::equivalent(output, other)))
    fail(what + " must be a new file, but would overwrite '" + other + "'");
}

/// The file takes its name only once it is whole.
inline void writeFile(llvm::StringRef path,
                      llvm::ArrayRef<llvm::StringRef> parts) {
  auto write = [&](llvm::raw_ostream &stream) {
    for (llvm::StringRef part : parts)
      stream << part;
    stream.flush();
    std::error_code code;
    if (auto *file = dynamic_cast<llvm::raw_fd_ostream *>(&stream)) {
      code = file->error();
      file->clear_error();
    }
    return llvm::errorCodeToError(code);
  };
  if (llvm::Error error = llvm::writeToOutput(path, write))
    fail("cannot write '" + path + "': " + toString(std::move(error)));
}

} // namespace sparse_attn

#endif // SPARSEATTN_TOOLS_FILES_H
