//===- Report.cpp - What a program costs ----------------------------------===//

#include "SparseAttn/Compiler/Report.h"
#include "Compiler/RuntimeFunctions.h"
#include "SparseAttn/Transforms/Passes.h"
#include "Transforms/Buffers.h"
#include "Work.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/Pass/PassManager.h"
#include "llvm/Support/Format.h"

namespace sparse_attn {
#define GEN_PASS_DEF_REPORTPASS
#include "SparseAttn/Compiler/Report.h.inc"
} // namespace sparse_attn

using namespace mlir;
using namespace sparse_attn;
using namespace sparse_attn::reporting;

namespace {

/// Prints the report of one planned function.
class Reporter {
public:
  Reporter(func::FuncOp function, Workload given, raw_ostream &out)
      : function(function), workload(std::move(given)),
        shapes(function, workload), out(out) {}

  LogicalResult print() {
    out << "@" << function.getName() << ", with " << workload.heads << " and "
        << workload.kvHeads << " heads of " << workload.headSize
        << " on pages of " << workload.pageSize << "\n";
    if (function.walk([&](RuntimeOp op) { return WalkResult(print(op)); })
            .wasInterrupted())
      return failure();
    out << "  total\n";
    printWork(total.flops, totalBytes, total.isBound);
    field("workspace") << workspace << " bytes\n";
    return success();
  }

private:
  raw_ostream &field(StringRef name) {
    return out << "    " << llvm::left_justify((name + ":").str(), 11);
  }
  static StringRef atMost(bool isBound) { return isBound ? "at most " : ""; }

  void printWork(double flops, double bytes, bool isBound) {
    if (flops > 0)
      field("flops") << atMost(isBound) << llvm::format("%.4g\n", flops);
    field("bytes") << atMost(isBound) << llvm::format("%.4g\n", bytes);
  }

  /// A branch that an integer argument decides counts as taken, and a loop as
  /// run once.
  int64_t countRuns(Operation *op) {
    int64_t runs = 1;
    for (; op != function; op = op->getParentOp()) {
      if (auto branch = dyn_cast<scf::IfOp>(op->getParentOp())) {
        int64_t condition = shapes.evaluate(branch.getCondition());
        if (condition != kDynamic &&
            (condition != 0) != (op->getBlock() == branch.thenBlock()))
          return 0;
      } else if (auto loop = dyn_cast<scf::ForOp>(op->getParentOp())) {
        int64_t begin = shapes.evaluate(loop.getLowerBound()),
                end = shapes.evaluate(loop.getUpperBound());
        if (int64_t step = shapes.evaluate(loop.getStep());
            begin != kDynamic && end != kDynamic && step > 0)
          runs *=
              std::max<int64_t>(llvm::divideCeilSigned(end - begin, step), 0);
      }
    }
    return runs;
  }

  std::optional<SparseAttnPolicy> findPolicy(RuntimeOp op) {
    if (Value own = getInput(op, "policy")) {
      std::optional<SparseAttnPolicy> policy = resolvePolicy(own);
      if (!isa<PagedPrefillOp, PagedDecodeOp>(op))
        selections[stripCasts(getOutputs(op)[0])] = policy;
      return policy;
    }
    for (StringRef name : {"mask", "blocks"})
      if (Value selection = getInput(op, name))
        return selections.lookup(stripCasts(selection));
    return std::nullopt;
  }

  void printVariant(RuntimeOp op, const void *args) {
    if (auto variant = op->getAttrOfType<TopKVariantAttr>("variant"))
      field("variant") << stringifyEnum(variant.getValue()) << "\n";
    if (isa<PagedPrefillOp>(op)) {
      const auto &prefill =
          *static_cast<const SparseAttnPagedPrefillArgs *>(args);
      field("variant") << stringifyEnum(PrefillVariant(
                              prefill.variant
                                  ? prefill.variant
                                  : choosePrefillVariant(prefill).variant))
                       << "\n";
    }
    if (!isa<PagedDecodeOp>(op))
      return;
    const auto &decode = *static_cast<const SparseAttnPagedDecodeArgs *>(args);
    Target target = getTarget(op);
    target.maxClusterSize = decode.max_cluster_size;
    SparseAttnDecodeVariant variant =
        decode.variant ? decode.variant
                       : chooseDecodeVariant(DecodeSizes::get(decode),
                                             decode.split_size, target)
                             .variant;
    field("variant") << stringifyEnum(DecodeVariant(variant)) << "\n";
  }

  /// Asks the runtime, which also checks the shapes. Gives the bytes of the
  /// operands that are no caches.
  FailureOr<double> query(RuntimeOp op, size_t &scratch) {
    RuntimeCall call = op.getRuntimeCall();
    DenseMap<Value, SmallVector<int64_t>> shapeOf;
    double bytes = 0;
    for (auto [_, buffer] : call.getTensors()) {
      ArrayRef<int64_t> shape = shapeOf[buffer] = shapes.shapeOf(buffer);
      if (llvm::is_contained(shape, kDynamic))
        return op.emitOpError(
                   "has a size that the lengths do not determine, in ")
               << describe(shape) << ": give it a static one for the report";
      bool isRead = !isa<CausalRangesOp>(op) || buffer != getInput(op, "q");
      if (isRead && llvm::none_of(ArrayRef<StringRef>{"k_cache", "v_cache",
                                                      "page_summaries",
                                                      "k_scale", "pool"},
                                  [&, buffer = buffer](StringRef name) {
                                    return getInput(op, name) == buffer;
                                  }))
        bytes += double(ShapedType::getNumElements(shape)) *
                 getElementTypeOrSelf(buffer).getIntOrFloatBitWidth() / 8;
    }
    SparseAttnContext context = sparseAttnContextDefaults({kDLCUDA, 0});
    context.workspace_needed = &scratch;
    SparseAttnStatus status = SparseAttnSuccess;
    call.describe(
        [&](const void *args) {
          status = reinterpret_cast<SparseAttnOp>(
              functions.at(call.getFunction()))(&context, args);
          if (status == SparseAttnSuccess)
            printVariant(op, args);
        },
        [&](Value buffer) -> ArrayRef<int64_t> { return shapeOf.at(buffer); });
    if (status != SparseAttnSuccess)
      return emitError(op.getLoc(), "for this batch, ")
             << sparseAttnLastError();
    return bytes;
  }

  /// The kernels would find these on the device.
  LogicalResult verifyLengths(RuntimeOp op) {
    int64_t queries = *llvm::max_element(workload.queries);
    if (isa<PagedDecodeOp, QuestScoresOp>(op) && queries > kMaxDecodeQueries)
      return op.emitOpError("takes up to ")
             << kMaxDecodeQueries << " queries a request, but has " << queries
             << ": set 'queries'";
    for (auto [name, value] :
         {std::pair("max_seqlen_q", queries),
          {"max_seqlen_k", *llvm::max_element(workload.keys)},
          {"max_total_keys", llvm::sum_of(workload.keys, int64_t(0))}})
      if (auto bound = op->getAttrOfType<IntegerAttr>(name);
          bound && value > bound.getInt())
        return op.emitOpError("has a '") << name << "' of " << bound.getInt()
                                         << ", but this batch needs " << value;
    return success();
  }

  LogicalResult print(RuntimeOp op) {
    int64_t runs = countRuns(op);
    if (runs == 0)
      return success();
    if (failed(verifyLengths(op)))
      return failure();
    out << "  " << op->getName().stripDialect();
    if (auto loc = op.getLoc()->findInstanceOf<FileLineColLoc>())
      out << ", line " << loc.getLine();
    out << "\n";
    if (runs > 1)
      field("runs") << runs << "\n";
    std::optional<SparseAttnPolicy> policy = findPolicy(op);
    if (policy) {
      RetentionAttr::get(op.getContext(), *policy)
          .printStripped(field("policy"));
      out << "\n";
    }
    size_t scratch = 0;
    FailureOr<double> operandBytes = query(op, scratch);
    if (failed(operandBytes))
      return failure();

    Work work = countWork(op, policy, workload, shapes);
    if (work.blocks)
      field("blocks") << atMost(work.isBound) << work.blocks->kept << " of "
                      << work.blocks->offered << " a head"
                      << llvm::format(" (%.1f%%)\n",
                                      100.0 * double(work.blocks->kept) /
                                          double(std::max<int64_t>(
                                              work.blocks->offered, 1)));
    printWork(work.flops, *operandBytes + work.cacheBytes,
              work.isBound && work.flops > 0);
    field("scratch") << scratch << " bytes\n";

    total.flops += double(runs) * work.flops;
    total.isBound |= work.isBound && work.flops > 0;
    totalBytes += double(runs) * (*operandBytes + work.cacheBytes);
    int64_t offset = shapes.evaluate(op.getScratchMutable()[1].get());
    if (offset == kDynamic)
      return op.emitOpError(
          "has a workspace that the lengths do not determine");
    workspace = std::max(workspace, offset + scratch);
    return success();
  }

  func::FuncOp function;
  Workload workload;
  Shapes shapes;
  raw_ostream &out;
  llvm::StringMap<void *> functions = getRuntimeFunctions();
  /// The policy that wrote each mask and list.
  DenseMap<Value, std::optional<SparseAttnPolicy>> selections;
  Work total;
  double totalBytes = 0;
  size_t workspace = 0;
};

struct Report : sparse_attn::impl::ReportPassBase<Report> {
  using Base::Base;

  void getDependentDialects(DialectRegistry &registry) const override {
    OpPassManager manager(ModuleOp::getOperationName());
    buildPlanningPipeline(manager);
    manager.getDependentDialects(registry);
  }

  FailureOr<Workload> readOptions() {
    Workload workload = {llvm::to_vector(queries.empty() ? *keys : *queries),
                         llvm::to_vector(*keys),
                         heads,
                         kvHeads,
                         headSize,
                         pageSize};
    if (queries.size() == 1)
      workload.queries.assign(keys.size(), queries.front());
    Location loc = getOperation().getLoc();
    if (keys.empty() || workload.queries.size() != keys.size())
      return emitError(loc, "the report needs 'keys' for each request, and "
                            "'queries' for none, all or each, but has ")
             << keys.size() << " and " << queries.size();
    for (int length : llvm::concat<int>(workload.queries, workload.keys))
      if (length < 0 || length > kMaxDecodeKeys)
        return emitError(loc, "a length must be from 0 to 2^30, but is ")
               << length;
    if (std::min<int>({heads, kvHeads, headSize, pageSize}) < 1)
      return emitError(loc, "heads and sizes must be at least 1");
    return workload;
  }

  void runOnOperation() override {
    markAllAnalysesPreserved();
    FailureOr<Workload> workload = readOptions();
    OwningOpRef<ModuleOp> copy = getOperation().clone();
    PassManager manager(&getContext());
    buildPlanningPipeline(manager);
    if (failed(workload) || failed(manager.run(*copy)))
      return signalPassFailure();
    std::string text;
    llvm::raw_string_ostream out(text);
    for (func::FuncOp function : copy->getOps<func::FuncOp>())
      if (function->hasAttr(SparseAttnDialect::kResultShapesAttr) &&
          failed(Reporter(function, *workload, out).print()))
        return signalPassFailure();
    llvm::outs() << text;
  }
};

} // namespace
