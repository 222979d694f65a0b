//===- ConvertToLLVM.cpp - Ops as calls of a host's hook ------------------===//

#include "Extensions.h"
#include "SparseAttn/Transforms/Passes.h"
#include "StructEmitter.h"
#include "mlir/Conversion/ConvertToLLVM/ToLLVMInterface.h"
#include "mlir/Conversion/LLVMCommon/ConversionTarget.h"
#include "mlir/Dialect/LLVMIR/FunctionCallUtils.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Transforms/DialectConversion.h"

namespace sparse_attn {
#define GEN_PASS_DEF_CONVERTSPARSEATTNTOLLVMPASS
#include "SparseAttn/Transforms/Passes.h.inc"
} // namespace sparse_attn

using namespace mlir;
using namespace sparse_attn;

static LogicalResult emitHostCall(RuntimeOp op, Value stream,
                                  StructEmitter emit) {
  if (op->getNumResults() || !op.getScratchMutable().empty())
    return op.emitOpError("must be on memrefs and have no 'scratch' to be "
                          "converted: bufferize it, and do not plan it");
  if (failed(emit.verifyCallable(op)))
    return failure();

  RuntimeCall call = op.getRuntimeCall();
  Operation *module = SymbolTable::getNearestSymbolTable(op);
  Type pointer = emit.getPointerType();
  FailureOr<LLVM::LLVMFuncOp> function = LLVM::lookupOrCreateFn(
      emit, module, call.getFunction(), {pointer, pointer}, emit.getI32Type());
  FailureOr<LLVM::LLVMFuncOp> hook = LLVM::lookupOrCreateFn(
      emit, module, "sparseAttnHostRun", {pointer, pointer, pointer},
      emit.getType<LLVM::LLVMVoidType>());
  if (failed(function) || failed(hook))
    return failure();

  // The call may be in a loop, or on one of several threads.
  Value stack = LLVM::StackSaveOp::create(emit, pointer);
  ArrayRef<int32_t> words = call.getWords();
  Value args = emit.allocate(words.size() * sizeof(int32_t));
  emit.store(LLVM::ConstantOp::create(
                 emit,
                 LLVM::LLVMArrayType::get(emit.getI32Type(), words.size()),
                 emit.getI32TensorAttr(words)),
             args);
  for (auto [offset, buffer] : call.getTensors())
    emit.store(emit.describeBuffer(buffer), args, offset);
  LLVM::CallOp::create(
      emit, *hook,
      ValueRange{LLVM::AddressOfOp::create(emit, *function), args,
                 stream ? emit.fromLLVM(stream, pointer) : emit.null()});
  LLVM::StackRestoreOp::create(emit, stack);
  return success();
}

namespace {

/// One pattern for the dialect. It leaves operands unconverted, since a policy
/// has no type to convert to: it goes into the arguments of each call.
struct ConvertOp : RewritePattern {
  explicit ConvertOp(const LLVMTypeConverter &converter)
      : RewritePattern(MatchAnyOpTypeTag(), /*benefit=*/1,
                       &converter.getContext()),
        converter(converter) {}

  LogicalResult matchAndRewrite(Operation *op,
                                PatternRewriter &rewriter) const override {
    if (!isa_and_present<SparseAttnDialect>(op->getDialect()))
      return failure();
    auto convert = [&](RuntimeOp call, Value stream) {
      return emitHostCall(call, stream, {call.getLoc(), rewriter, converter});
    };
    if (auto call = dyn_cast<RuntimeOp>(op); call && failed(convert(call, {})))
      return failure();
    if (auto placed = dyn_cast<OnStreamOp>(op)) {
      for (RuntimeOp call : placed.getOps<RuntimeOp>())
        if (failed(convert(call, placed.getStream())))
          return failure();
      // The GPU dialect's lowering takes a token for the stream itself.
      if (placed.getToken()) {
        rewriter.replaceOp(op, placed.getStream());
        return success();
      }
    }
    rewriter.eraseOp(op);
    return success();
  }

  const LLVMTypeConverter &converter;
};

struct ToLLVMInterface : ConvertToLLVMPatternInterface {
  using ConvertToLLVMPatternInterface::ConvertToLLVMPatternInterface;

  void loadDependentDialects(MLIRContext *context) const final {
    context->loadDialect<LLVM::LLVMDialect>();
  }
  void populateConvertToLLVMConversionPatterns(
      ConversionTarget &target, LLVMTypeConverter &converter,
      RewritePatternSet &patterns) const final {
    target.addIllegalDialect<SparseAttnDialect>();
    target.addLegalOp<UnrealizedConversionCastOp>();
    populateSparseAttnToLLVMConversionPatterns(converter, patterns);
  }
};

struct ConvertToLLVM
    : sparse_attn::impl::ConvertSparseAttnToLLVMPassBase<ConvertToLLVM> {
  void runOnOperation() override {
    LLVMTypeConverter converter(&getContext());
    RewritePatternSet patterns(&getContext());
    populateSparseAttnToLLVMConversionPatterns(converter, patterns);
    LLVMConversionTarget target(getContext());
    target.addIllegalDialect<SparseAttnDialect>();
    if (failed(applyPartialConversion(getOperation(), target,
                                      std::move(patterns))))
      signalPassFailure();
  }
};

} // namespace

void sparse_attn::populateSparseAttnToLLVMConversionPatterns(
    const LLVMTypeConverter &converter, RewritePatternSet &patterns) {
  patterns.add<ConvertOp>(converter);
}

void sparse_attn::registerConvertToLLVMInterface(DialectRegistry &registry) {
  registry.addExtension(+[](MLIRContext *, SparseAttnDialect *dialect) {
    dialect->addInterfaces<ToLLVMInterface>();
  });
}
