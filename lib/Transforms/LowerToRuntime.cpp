//===- LowerToRuntime.cpp - Ops as calls of the C ABI ---------------------===//

#include "Buffers.h"
#include "RuntimeEmitter.h"
#include "SparseAttn/Transforms/Passes.h"
#include "Utils.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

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
  BodyLowering(ModuleSymbols &symbols, func::FuncOp function)
      : emit(symbols, function) {
    (void)function.insertArgument(function.getNumArguments(),
                                  emit.getPointerType(), {}, function.getLoc());
    function.setType(
        emit.getFunctionType(function.getArgumentTypes(), emit.getI32Type()));
    // Each call gets its own offset into the workspace, so work on a copy.
    context = emit.allocateCopy(function.getArguments().back(),
                                sizeof(SparseAttnContext));
    arenaOffset = emit.load(emit.getI64Type(), context, kOffsetField);
  }

  LogicalResult lower(Operation *op) {
    emit.setInsertionPoint(op);
    emit.setLoc(op->getLoc());
    if (isa<func::ReturnOp>(op)) {
      op->setOperands(emit.integer(SparseAttnSuccess, 32));
      return success();
    }
    if (auto check = dyn_cast<cf::AssertOp>(op))
      emit.returnOnFailure(emit.callRuntime(
          "sparseAttnAssert",
          {check.getArg(), emit.constantString(check.getMsg())}));
    else if (failed(lowerCall(cast<RuntimeOp>(op))))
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
    for (Value operand : op->getOperands()) {
      if (isa<PolicyType>(operand.getType()) && !resolvePolicy(operand))
        return op.emitOpError("must have a policy made of policy ops, but part "
                              "of it is known only at run time");
      if (auto type = dyn_cast<MemRefType>(operand.getType());
          type && !emit.getDescriptorType(type))
        return op.emitOpError("must have strided memrefs, but has ") << type;
    }

    RuntimeCall call = op.getRuntimeCall();
    Value args = emit.allocateCopy(emit.constantWords(call.getWords()),
                                   call.getWords().size() * sizeof(int32_t));
    for (auto [offset, buffer] : call.getTensors()) {
      Value &tensor = tensors[buffer];
      if (!tensor)
        tensor = emit.describeBuffer(buffer, context);
      emit.store(tensor, args, offset);
    }
    emit.store(LLVM::AddOp::create(emit, arenaOffset, emit.toLLVM(scratch[1])),
               context, kOffsetField);
    emit.returnOnFailure(emit.callRuntime(call.getFunction(), {context, args}));
    return success();
  }

  RuntimeEmitter emit;
  Value context, arenaOffset;
  /// Runtime ops are in straight-line code, so each dominates the later ones.
  DenseMap<Value, Value> tensors;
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

  llvm::BitVector written = findWrittenArguments(function);
  SmallVector<Operation *> ops;
  function.walk([&](Operation *op) {
    if (isa<RuntimeOp, cf::AssertOp, func::ReturnOp>(op))
      ops.push_back(op);
  });
  BodyLowering lowering(symbols, function);
  for (Operation *op : ops) {
    if (op->getParentOp() != function)
      return op->emitOpError("must be directly in its function, but is in '")
             << op->getParentOp()->getName() << "'";
    if (failed(lowering.lower(op)))
      return failure();
  }
  return emitEntry(symbols, name, function, shapes, written);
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
