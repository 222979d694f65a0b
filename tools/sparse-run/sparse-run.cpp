//===- sparse-run.cpp - Runs a program on a safetensors file --------------===//

#include "SparseAttn/Compiler/Program.h"
#include "SparseAttn/Support/Buffer.h"
#include "SparseAttn/Support/Safetensors.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Format.h"
#include "llvm/Support/InitLLVM.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/WithColor.h"

using namespace llvm;
using namespace sparse_attn;

static cl::OptionCategory category("sparse-run options");
static cl::opt<std::string> programPath(cl::Positional, cl::Required,
                                        cl::desc("<program.mlir>"),
                                        cl::cat(category));
static cl::opt<std::string> inputPath("input", cl::Required,
                                      cl::value_desc("file"),
                                      cl::desc("The arguments, by name"),
                                      cl::cat(category));
static cl::opt<std::string> outputPath("output", cl::value_desc("file"),
                                       cl::desc("Where to save the results"),
                                       cl::cat(category));
static cl::opt<std::string>
    entryName("entry", cl::value_desc("name"),
              cl::desc("The function to run, if there are several"),
              cl::cat(category));
static cl::opt<DLDeviceType>
    deviceType("device",
               cl::desc("Where to run (default: a GPU, if there is one)"),
               cl::values(clEnumValN(kDLCPU, "cpu", "All cores"),
                          clEnumValN(kDLCUDA, "cuda", "The first visible GPU")),
               cl::cat(category));
static cl::opt<bool> benchmark("benchmark",
                               cl::desc("Print the time and the workspace"),
                               cl::cat(category));

/// Ends the process, which has written nothing yet.
[[noreturn]] static void fail(const Twine &message) {
  WithColor::error(errs(), "sparse-run") << message << "\n";
  std::exit(1);
}

static void require(const Verdict &verdict, const Twine &prefix = "") {
  if (verdict.failed())
    fail(prefix + verdict.getMessage());
}

static void require(SparseAttnStatus status) {
  if (status != SparseAttnSuccess)
    fail(sparseAttnLastError());
}

static std::unique_ptr<MemoryBuffer> readFile(StringRef path) {
  auto file = MemoryBuffer::getFileOrSTDIN(path, /*IsText=*/false,
                                           /*RequiresNullTerminator=*/false);
  if (!file)
    fail("cannot read '" + path + "': " + file.getError().message());
  if (sys::fs::equivalent(path, outputPath))
    fail("--output must be a new file, but would overwrite '" + path + "'");
  return std::move(*file);
}

static DLDevice chooseDevice() {
  DLDevice gpu = {kDLCUDA, 0}, cpu = {kDLCPU, 0};
  if (deviceType.getNumOccurrences() == 0)
    return sparseAttnCheckDevice(gpu) == SparseAttnSuccess ? gpu : cpu;
  DLDevice device = {deviceType, 0};
  require(sparseAttnCheckDevice(device));
  return device;
}

namespace {

/// A program with its tensors on a device.
class Execution {
public:
  Execution(const Program &program, DLDevice device,
            safetensors::Contents &inputs)
      : program(program), context(sparseAttnContextDefaults(device)),
        results(program) {
    for (const Program::Parameter &argument : program.arguments)
      arguments.push_back(describeInput(argument, inputs));
    SparseAttnContext query = context;
    query.workspace_needed = &context.workspace_bytes;
    require(program.entry(&query, arguments.data(), results.data()));

    for (auto [argument, tensor] : zip_equal(program.arguments, arguments))
      place(argument, tensor)
          .upload(verdict, inputs.tensors[argument.name].bytes.data());
    for (auto [index, result] : enumerate(program.results))
      place(result, results[index]);
    workspace = Buffer(verdict, device, context.workspace_bytes);
    context.workspace = workspace.data();
    require(verdict);
  }

  void run(bool validate) {
    context.validate = validate;
    require(program.entry(&context, arguments.data(), results.data()));
  }

  /// Prints the median of up to 101 runs, or of as many as take a second.
  void printTime() {
    std::vector<double> times;
    double total = 0;
    while (times.size() < 3 || (times.size() < 101 && total < 1000))
      total += times.emplace_back(
          timeOn(verdict, context.device, [&] { run(/*validate=*/false); }));
    require(verdict);
    llvm::sort(times);
    outs() << "device: " << deviceName(context.device) << "\n"
           << format("time: %.4f ms (median of %zu)\n", times[times.size() / 2],
                     times.size())
           << "workspace: " << context.workspace_bytes << " bytes\n";
  }

  /// Saves the results, and the arguments that the program writes.
  void save(StringRef path) {
    std::vector<std::string> contents(outputs.size());
    std::vector<std::pair<std::string, safetensors::Tensor>> described;
    for (auto [output, bytes] : zip_equal(outputs, contents)) {
      bytes.resize(output.buffer.size());
      output.buffer.download(verdict, bytes.data());
      described.push_back({output.name, {output.dtype, output.shape, bytes}});
    }
    require(verdict);
    // The file takes its name only once it is whole.
    if (Error error = writeToOutput(path, [&](raw_ostream &stream) {
          stream << safetensors::makeHeader(described);
          for (const std::string &bytes : contents)
            stream << bytes;
          stream.flush();
          return takeError(stream);
        }))
      fail("cannot write '" + path + "': " + toString(std::move(error)));
  }

private:
  struct Output {
    std::string name, dtype;
    std::vector<int64_t> shape;
    Buffer buffer;
  };

  static Error takeError(raw_ostream &stream) {
    auto *file = dynamic_cast<raw_fd_ostream *>(&stream);
    if (!file)
      return Error::success();
    std::error_code code = file->error();
    file->clear_error();
    return errorCodeToError(code);
  }

  DLTensor describeInput(const Program::Parameter &argument,
                         safetensors::Contents &inputs) const {
    auto found = inputs.tensors.find(argument.name);
    if (found == inputs.tensors.end())
      fail("'" + inputPath + "' must have a tensor '" + argument.name +
           "', but has " +
           (inputs.tensors.empty()
                ? "none"
                : "only " + join(make_first_range(inputs.tensors), ", ")));
    safetensors::Tensor &stored = found->second;
    std::optional<DLDataType> type = safetensors::toDataType(stored.dtype);
    if (!type)
      fail("'" + argument.name + "' must have element type " +
           describe(argument.type) + ", but has " + stored.dtype);
    return {nullptr, context.device,      int(stored.shape.size()),
            *type,   stored.shape.data(), nullptr,
            0};
  }

  Buffer &place(const Program::Parameter &parameter, DLTensor &tensor) {
    std::vector<int64_t> shape(tensor.shape, tensor.shape + tensor.ndim);
    std::optional<size_t> bytes = safetensors::byteSize(tensor.dtype, shape);
    if (!bytes)
      fail("'" + parameter.name + "' of shape " + describe(shape) +
           " is too large");
    Buffer &buffer = buffers.emplace_back(verdict, context.device, *bytes);
    tensor.data = buffer.data();
    if (parameter.isWritten)
      outputs.push_back({parameter.name,
                         safetensors::toDtype(tensor.dtype).value_or(""), shape,
                         buffer});
    return buffer;
  }

  const Program &program;
  SparseAttnContext context;
  Verdict verdict;
  std::vector<DLTensor> arguments;
  ResultTensors results;
  std::vector<Buffer> buffers;
  std::vector<Output> outputs;
  Buffer workspace;
};

} // namespace

int main(int argc, char **argv) {
  InitLLVM init(argc, argv);
  cl::HideUnrelatedOptions(category);
  cl::ParseCommandLineOptions(
      argc, argv, "Compiles a SparseAttn program, and runs it on a file\n");
  if (outputPath.empty() && !benchmark)
    fail("expected --output or --benchmark, but got neither");

  std::string diagnostics;
  std::optional<Program> program =
      Program::compile(readFile(programPath)->getBuffer(),
                       {programPath, entryName}, diagnostics);
  errs() << diagnostics;
  if (!program)
    return 1;

  std::unique_ptr<MemoryBuffer> file = readFile(inputPath);
  Verdict verdict;
  safetensors::Contents inputs = safetensors::parse(verdict, file->getBuffer());
  require(verdict, "'" + inputPath + "': ");

  Execution execution(*program, chooseDevice(), inputs);
  execution.run(/*validate=*/true);
  if (!outputPath.empty())
    execution.save(outputPath);
  if (benchmark)
    execution.printTime();
  return 0;
}
