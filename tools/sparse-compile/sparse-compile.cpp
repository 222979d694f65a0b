//===- sparse-compile.cpp - Compiles a program ahead of time --------------===//

#include "../Files.h"
#include "SparseAttn/Compiler/Program.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/FileUtilities.h"
#include "llvm/Support/InitLLVM.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/Program.h"

using namespace llvm;
using namespace sparse_attn;

static cl::OptionCategory category("sparse-compile options");
static cl::opt<std::string> programPath(cl::Positional, cl::Required,
                                        cl::desc("<program.mlir>"),
                                        cl::cat(category));
static cl::opt<std::string>
    outputPath("o", cl::Required, cl::value_desc("file"),
               cl::desc("The shared library; its header goes beside it"),
               cl::cat(category));
static cl::opt<bool> objectOnly("c", cl::desc("Write an object file instead"),
                                cl::cat(category));
static cl::opt<std::string> entryName("entry", cl::value_desc("name"),
                                      cl::desc("Export only this function"),
                                      cl::cat(category));
static cl::opt<bool> optimize(
    "optimize", cl::init(true),
    cl::desc("Fold policies, fuse ops and share selections (default: true)"),
    cl::cat(category));

const char *const sparse_attn::kToolName = "sparse-compile";

/// The library finds the runtime beside itself, or where this tool has it.
static Expected<std::unique_ptr<MemoryBuffer>> linkLibrary(StringRef code,
                                                           StringRef tool) {
  SmallString<256> folder =
      sys::path::parent_path(sys::path::parent_path(tool));
  sys::path::append(folder, "lib");
  SmallString<128> object, library;
  ErrorOr<std::string> driver = sys::findProgramByName("cc");
  if (!driver)
    return createStringError(
        "a shared library needs 'cc' on the PATH; -c does not");
  if (std::error_code error =
          sys::fs::createTemporaryFile("sparse-compile", "o", object))
    return errorCodeToError(error);
  FileRemover removeObject(object);
  if (std::error_code error =
          sys::fs::createTemporaryFile("sparse-compile", "so", library))
    return errorCodeToError(error);
  FileRemover removeLibrary(library);

  writeFile(object, {code});
  std::string name = "-soname=" + sys::path::filename(outputPath).str();
  std::string search = ("-rpath=$ORIGIN:" + folder).str();
  if (sys::ExecuteAndWait(*driver,
                          {"cc", "-shared", "-o", library, object, "-L", folder,
                           "-lSparseAttnRuntime", "-Wl,--no-undefined",
                           "-Xlinker", name, "-Xlinker", search}))
    return createStringError("'cc' failed");
  return errorOrToExpected(MemoryBuffer::getFile(library));
}

int main(int argc, char **argv) {
  InitLLVM init(argc, argv);
  cl::HideUnrelatedOptions(category);
  cl::ParseCommandLineOptions(
      argc, argv,
      "Compiles a SparseAttn program to a library and a C header\n");
  if (outputPath == "-")
    fail("-o must name a file, since the header goes beside it");
  SmallString<256> headerPath(outputPath);
  sys::path::replace_extension(headerPath, "h");
  requireNew("-o", outputPath, programPath);
  requireNew("the header", headerPath, programPath);
  requireNew("the header", headerPath, outputPath);

  std::string diagnostics;
  std::optional<Object> object =
      Object::compile(readFile(programPath)->getBuffer(),
                      {programPath, entryName, optimize}, diagnostics);
  errs() << diagnostics;
  if (!object)
    return 1;
  // A header of the user's own may have the same name.
  if (auto old = MemoryBuffer::getFile(headerPath);
      old && (*old)->getBuffer().split('.').first !=
                 StringRef(object->header).split('.').first)
    fail("'" + headerPath +
         "' exists, and sparse-compile did not make it: choose another name "
         "for -o");

  if (objectOnly) {
    writeFile(outputPath, {object->code});
  } else {
    auto library = linkLibrary(object->code,
                               sys::fs::getMainExecutable(argv[0], &category));
    if (!library)
      fail("cannot link '" + outputPath +
           "': " + toString(library.takeError()));
    writeFile(outputPath, {(*library)->getBuffer()});
  }
  writeFile(headerPath, {object->header});
  return 0;
}
