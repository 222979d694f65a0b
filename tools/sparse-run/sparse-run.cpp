//===- sparse-run.cpp - Runs a program on a safetensors file --------------===//

#include "../Files.h"
#include "Picture.h"
#include "SparseAttn/Compiler/Program.h"
#include "SparseAttn/Support/Buffer.h"
#include "SparseAttn/Support/Safetensors.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/Format.h"
#include "llvm/Support/InitLLVM.h"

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
static cl::opt<std::string>
    picturePath("draw", cl::value_desc("file.svg"),
                cl::desc("Draw the result that is a mask"), cl::cat(category));
static cl::opt<unsigned>
    drawnRequest("draw-request", cl::desc("The request to draw (default: 0)"),
                 cl::cat(category));
static cl::opt<unsigned> drawnHead("draw-head",
                                   cl::desc("The head to draw (default: 0)"),
                                   cl::cat(category));

const char *const sparse_attn::kToolName = "sparse-run";

static void require(const Verdict &verdict, const Twine &prefix = "") {
  if (verdict.failed())
    fail(prefix + verdict.getMessage());
}

static void require(SparseAttnStatus status) {
  if (status != SparseAttnSuccess)
    fail(sparseAttnLastError());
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
      if (!argument.isInteger)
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
    std::string header = safetensors::makeHeader(described);
    SmallVector<StringRef> parts = {header};
    append_range(parts, contents);
    writeFile(path, parts);
  }

  /// Draws one head of one request, of the first output that is a mask.
  std::string draw(int64_t request, int64_t head) {
    auto mask = find_if(outputs, [](const Output &output) {
      return output.dtype == "U8" && output.shape.size() == 4;
    });
    if (mask == outputs.end())
      fail("--draw needs a result that is a ui8 mask of rank 4, but '" +
           program.name + "' has none");
    const std::vector<int64_t> &shape = mask->shape;
    if (request >= shape[0] || head >= shape[1])
      fail("'" + mask->name + "' of shape " + describe(shape) +
           " has no request " + Twine(request) + " with a head " + Twine(head));
    std::string bytes(mask->buffer.size(), '\0');
    mask->buffer.download(verdict, bytes.data());
    require(verdict);
    return drawMask(StringRef(bytes).drop_front((request * shape[1] + head) *
                                                shape[2] * shape[3]),
                    shape[2], shape[3],
                    "request " + Twine(request) + ", head " + Twine(head));
  }

private:
  struct Output {
    std::string name, dtype;
    std::vector<int64_t> shape;
    Buffer buffer;
  };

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
    DLTensor tensor = {};
    tensor.device = argument.isInteger ? DLDevice{kDLCPU, 0} : context.device;
    if (argument.isInteger)
      tensor.data = const_cast<char *>(stored.bytes.data());
    tensor.ndim = int(stored.shape.size());
    tensor.dtype = *type;
    tensor.shape = stored.shape.data();
    return tensor;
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
  if (outputPath.empty() && picturePath.empty() && !benchmark)
    fail("expected --output, --draw or --benchmark, but got none");
  if (!picturePath.empty() &&
      !StringRef(picturePath).ends_with_insensitive(".svg"))
    fail("--draw makes an SVG, so its file must end in .svg, but is '" +
         picturePath + "'");
  for (StringRef input : {StringRef(programPath), StringRef(inputPath)}) {
    requireNew("--output", outputPath, input);
    requireNew("--draw", picturePath, input);
  }
  requireNew("--draw", picturePath, outputPath);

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
  if (!picturePath.empty())
    writeFile(picturePath, {execution.draw(drawnRequest, drawnHead)});
  if (!outputPath.empty())
    execution.save(outputPath);
  if (benchmark)
    execution.printTime();
  return 0;
}
