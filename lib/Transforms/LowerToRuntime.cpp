//===- LowerToRuntime.cpp - Ops as calls of the C ABI ---------------------===//

#include "Buffers.h"
#include "Entry.h"
#include "SparseAttn/Transforms/Passes.h"
#include "Utils.h"
#include "mlir/Conversion/LLVMCommon/MemRefBuilder.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/IR/Matchers.h"

namespace sparse_attn {
#define GEN_PASS_DEF_LOWERTORUNTIMEPASS
#include "SparseAttn/Transforms/Passes.h.inc"
} // namespace sparse_attn

using namespace mlir;
using namespace sparse_attn;

namespace {

/// Lowers the ops of one planned function.
class BodyLowering {
public:
  BodyLowering(ModuleSymbols &symbols, func::FuncOp function,
               ArrayRef<Parameter> parameters)
      : emit(symbols, function), function(function), parameters(parameters),
        arena(function.getArguments().back()) {
    Value given = appendArgument(function, emit.getPointerType());
    for (Value *pointer : {&lists[0], &lists[1], &table})
      *pointer = appendArgument(function, emit.getPointerType());
    function.setType(
        emit.getFunctionType(function.getArgumentTypes(), emit.getI32Type()));
    // Each call gets its own offset into the workspace, so work on a copy.
    context = emit.allocate(sizeof(SparseAttnContext));
    emit.copy(context, given, sizeof(SparseAttnContext));
    arenaOffset = emit.load(emit.getI64Type(), context, kOffsetField);
    workspace = emit.load(emit.getPointerType(), context,
                          offsetof(SparseAttnContext, workspace));
  }

  /// Leaves the function with only the arguments that the entry passes.
  void finish() {
    for (Block &block : llvm::reverse(function.getBody()))
      for (Operation &op : llvm::make_early_inc_range(llvm::reverse(block)))
        if (isOpTriviallyDead(&op))
          op.erase();
    emit.setLoc(function.getLoc());
    arena.replaceAllUsesWith(describeArena());
    (void)function.eraseArgument(parameters.size());
    readFromTable(emit, function, parameters, table);
  }

  LogicalResult lower(Operation *op) {
    emit.setInsertionPoint(op);
    emit.setLoc(op->getLoc());
    if (isa<func::ReturnOp>(op)) {
      op->setOperands(emit.integer(SparseAttnSuccess, 32));
      return success();
    }
    auto check = dyn_cast<cf::AssertOp>(op);
    if (check && !matchPattern(check.getArg(), m_One()))
      emit.returnOnFailure(emit.callRuntime(
          "sparseAttnAssert",
          {check.getArg(), emit.constantString(check.getMsg())}));
    if (!check && failed(lowerCall(cast<RuntimeOp>(op))))
      return failure();
    op->erase();
    return success();
  }

private:
  static constexpr size_t kOffsetField =
      offsetof(SparseAttnContext, workspace_offset);

  LogicalResult lowerCall(RuntimeOp op) {
    OperandRange scratch = op.getScratchMutable();
    if (scratch.empty())
      return op.emitOpError("has no 'scratch', though its function is planned");

    RuntimeCall call = op.getRuntimeCall();
    size_t bytes = call.getWords().size() * sizeof(int32_t);
    Value &args = argsOfSize[bytes];
    if (!args)
      args = emit.allocate(bytes);
    emit.copy(args, emit.constantWords(call.getWords()), bytes);
    for (auto [offset, buffer] : call.getTensors())
      emit.store(describe(stripCasts(buffer)), args, offset);
    emit.store(LLVM::AddOp::create(emit, arenaOffset, emit.toLLVM(scratch[1])),
               context, kOffsetField);
    emit.returnOnFailure(emit.callRuntime(call.getFunction(), {context, args}));
    return success();
  }

  Value describeArena() {
    emit.setInsertionPointToStart(&function.front());
    Value given = function.getArgument(parameters.size() + 1);
    Value skipped = emit.load(emit.getI64Type(), given, kOffsetField);
    Value start =
        LLVM::GEPOp::create(emit, emit.getPointerType(), emit.getI8Type(),
                            emit.load(emit.getPointerType(), given,
                                      offsetof(SparseAttnContext, workspace)),
                            skipped);
    Value bytes = LLVM::SubOp::create(
        emit,
        emit.load(emit.getI64Type(), given,
                  offsetof(SparseAttnContext, workspace_bytes)),
        skipped);
    auto descriptor = MemRefDescriptor::poison(
        emit, emit.getLoc(), emit.convertType(arena.getType()));
    descriptor.setAllocatedPtr(emit, emit.getLoc(), start);
    descriptor.setAlignedPtr(emit, emit.getLoc(), start);
    descriptor.setConstantOffset(emit, emit.getLoc(), 0);
    descriptor.setSize(emit, emit.getLoc(), 0, bytes);
    descriptor.setConstantStride(emit, emit.getLoc(), 0, 1);
    return emit.fromLLVM(descriptor, arena.getType());
  }

  /// Parameters and intermediates need no descriptor, which saves most of the
  /// time to compile.
  Value describe(Value buffer) {
    if (isArgument(buffer, function) && buffer != arena) {
      const Parameter &parameter =
          parameters[cast<BlockArgument>(buffer).getArgNumber()];
      return emit.at(lists[parameter.isResult],
                     parameter.index * sizeof(DLTensor));
    }
    Value &tensor = tensors[buffer];
    if (tensor)
      return tensor;
    // There it comes before each use.
    OpBuilder::InsertionGuard guard(emit);
    emit.setInsertionPointAfterValue(buffer);
    auto view = buffer.getDefiningOp<memref::ViewOp>();
    if (!view || view.getSource() != arena)
      return tensor = emit.describeBuffer(buffer);
    tensor = emit.describeType(
        view.getType(), emit.storeSizes(buildShape(emit, view)), emit.null());
    emit.locate(tensor, workspace,
                LLVM::AddOp::create(emit, arenaOffset,
                                    emit.toLLVM(view.getByteShift())));
    return tensor;
  }

  RuntimeEmitter emit;
  func::FuncOp function;
  ArrayRef<Parameter> parameters;
  /// `lists` are the caller's arguments and results.
  Value arena, lists[2], table;
  Value context, workspace, arenaOffset;
  DenseMap<Value, Value> tensors;
  DenseMap<size_t, Value> argsOfSize;
};

} // namespace

static LogicalResult lowerFunction(ModuleSymbols &symbols,
                                   func::FuncOp function, func::FuncOp shapes) {
  if (!shapes || function.isExternal() || function.getNumResults() ||
      function.getNumArguments() <= shapes.getNumArguments())
    return function.emitOpError("is marked as planned, but "
                                "-sparse-attn-plan-workspace did not make it");
  // The body repeats these checks, and can report them.
  shapes.walk([](cf::AssertOp op) { op.erase(); });
  std::string name = function.getName().str();
  function->removeDiscardableAttr(SparseAttnDialect::kResultShapesAttr);
  symbols.table.remove(function);
  function.setName(name + ".body");
  symbols.table.insert(function);

  StructEmitter checker(function.getLoc(), OpBuilder(function),
                        symbols.converter);
  if (function
          .walk([&](RuntimeOp op) {
            return WalkResult(checker.verifyCallable(op));
          })
          .wasInterrupted())
    return failure();
  FailureOr<SmallVector<Parameter>> parameters =
      getParameters(function, shapes.getNumArguments());
  if (failed(parameters))
    return failure();
  SmallVector<Operation *> ops;
  function.walk([&](Operation *op) {
    if (isa<RuntimeOp, cf::AssertOp, func::ReturnOp>(op))
      ops.push_back(op);
  });
  BodyLowering lowering(symbols, function, *parameters);
  // Each call splits its block, which is cheap only near the end.
  for (Operation *op : llvm::reverse(ops)) {
    if (op->getParentOp() != function)
      return op->emitOpError("must be directly in its function, but is in '")
             << op->getParentOp()->getName() << "'";
    if (failed(lowering.lower(op)))
      return failure();
  }
  lowering.finish();
  emitEntry(symbols, name, *parameters, function, shapes);
  return success();
}

namespace {
struct LowerToRuntime
    : sparse_attn::impl::LowerToRuntimePassBase<LowerToRuntime> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    ModuleSymbols symbols(module);
    for (func::FuncOp function :
         llvm::to_vector(module.getOps<func::FuncOp>())) {
      auto shapes = function->getAttrOfType<FlatSymbolRefAttr>(
          SparseAttnDialect::kResultShapesAttr);
      if (shapes && failed(lowerFunction(
                        symbols, function,
                        symbols.table.lookup<func::FuncOp>(shapes.getAttr()))))
        return signalPassFailure();
    }
    eraseDeadOps(module);
    module.walk([&](RuntimeOp op) {
      op.emitOpError("must be in a function that -sparse-attn-plan-workspace "
                     "has planned");
      signalPassFailure();
    });
  }
};
} // namespace
