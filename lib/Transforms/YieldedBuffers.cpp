//===- YieldedBuffers.cpp - Buffers that leave a loop or a branch ---------===//
//
// Bufferization allocates an output where its op is, and yields it. An arena
// cannot hand memory out of a region, and the host must not copy it. So such
// buffers move out, and each use picks the right one with an `arith.select`.
//
//===----------------------------------------------------------------------===//

#include "Buffers.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace sparse_attn;

namespace {
struct BufferBuilder : ImplicitLocOpBuilder {
  explicit BufferBuilder(Operation *before)
      : ImplicitLocOpBuilder(before->getLoc(), before) {}

  /// Contiguous, and as static as `like`.
  Value allocate(Type like, ValueRange shape) {
    auto type = cast<MemRefType>(like);
    SmallVector<Value> dynamicSizes;
    for (auto [i, size] : llvm::enumerate(shape))
      if (type.isDynamicDim(i))
        dynamicSizes.push_back(size);
    return memref::AllocOp::create(
        *this, MemRefType::get(type.getShape(), type.getElementType()),
        dynamicSizes);
  }
  Value castTo(Type type, Value buffer) {
    return createOrFold<memref::CastOp>(type, buffer);
  }
  Value choose(Value condition, Value ifTrue, Value ifFalse) {
    return createOrFold<arith::SelectOp>(condition, ifTrue, ifFalse);
  }
  Value isEqual(Value a, Value b) {
    return createOrFold<arith::CmpIOp>(arith::CmpIPredicate::eq, a, b);
  }
  void require(Value holds, StringRef message) {
    if (!matchPattern(holds, m_One()))
      cf::AssertOp::create(*this, holds, message);
  }
  void replace(memref::AllocOp alloc, Value buffer) {
    InsertionGuard guard(*this);
    setInsertionPoint(alloc);
    alloc.replaceAllUsesWith(castTo(alloc.getType(), buffer));
    alloc.erase();
  }
};
} // namespace

/// Gives null unless `yielded` is allocated in the block that yields it.
static memref::AllocOp getOwnAlloc(OpOperand &yielded) {
  auto alloc = stripCasts(yielded.get()).getDefiningOp<memref::AllocOp>();
  return alloc && alloc->getBlock() == yielded.getOwner()->getBlock() &&
                 alloc.getType().getLayout().isIdentity()
             ? alloc
             : nullptr;
}

/// Outputs of both branches share one buffer, which can then be a result.
static LogicalResult resolve(scf::IfOp op, OpResult result) {
  unsigned index = result.getResultNumber();
  OpOperand *yielded[] = {&op.thenYield()->getOpOperand(index),
                          &op.elseYield()->getOpOperand(index)};
  memref::AllocOp allocs[] = {getOwnAlloc(*yielded[0]),
                              getOwnAlloc(*yielded[1])};
  bool isShared = allocs[0] && allocs[1];
  for (auto [alloc, operand] : llvm::zip_equal(allocs, yielded))
    for (Value needed : isShared ? SmallVector<Value>(alloc.getDynamicSizes())
                                 : SmallVector<Value>{operand->get()})
      if (failed(hoistAbove(needed, op)))
        return op.emitOpError("must yield buffers whose sizes are known before "
                              "it, but result ")
               << index << " is not one";

  BufferBuilder builder(op);
  Value buffer;
  if (isShared) {
    SmallVector<Value> shape = buildShape(builder, allocs[0]);
    for (auto [size, other] :
         llvm::zip_equal(shape, buildShape(builder, allocs[1])))
      size = builder.choose(op.getCondition(), size, other);
    Value shared = builder.allocate(result.getType(), shape);
    for (memref::AllocOp alloc : allocs)
      builder.replace(alloc, shared);
    buffer = builder.castTo(result.getType(), shared);
  } else {
    buffer =
        builder.choose(op.getCondition(), yielded[0]->get(), yielded[1]->get());
  }
  result.replaceAllUsesWith(buffer);
  return success();
}

static bool isReturned(Value buffer) {
  return llvm::any_of(buffer.getUsers(), [](Operation *user) {
    return isa<func::ReturnOp>(user) ||
           (isa<memref::CastOp>(user) && isReturned(user->getResult(0)));
  });
}

/// Iterations take turns at two buffers, so that the last one writes the first.
static void alternate(scf::ForOp op, OpResult result, memref::AllocOp alloc) {
  BlockArgument carried = op.getRegionIterArg(result.getResultNumber());
  Value initial = op.getTiedLoopInit(result)->get();
  Type type = result.getType();
  BufferBuilder builder(op);
  SmallVector<Value> shape = buildShape(builder, initial);
  Value last = builder.allocate(type, shape),
        other = builder.allocate(type, shape);
  Value runs = builder.createOrFold<arith::CmpIOp>(
      op.getUnsignedCmp() ? arith::CmpIPredicate::ult
                          : arith::CmpIPredicate::slt,
      op.getLowerBound(), op.getUpperBound());
  Value after = builder.castTo(type, last);
  if (isReturned(result))
    builder.require(runs, "a loop whose value is returned must run at least "
                          "once, since its first value is not copied");
  else
    after = builder.choose(runs, after, initial);
  result.replaceAllUsesWith(after);

  builder.setInsertionPointToStart(op.getBody());
  Value position = op.getInductionVar();
  Value one = arith::ConstantOp::create(
      builder, builder.getIntegerAttr(position.getType(), 1));
  Value distance = arith::SubIOp::create(
      builder, arith::SubIOp::create(builder, op.getUpperBound(), position),
      one);
  Value left = arith::DivUIOp::create(builder, distance, op.getStep());
  Value isOdd = builder.isEqual(arith::AndIOp::create(builder, left, one), one);
  Value previous = builder.castTo(type, builder.choose(isOdd, last, other));
  carried.replaceAllUsesWith(builder.choose(
      builder.isEqual(position, op.getLowerBound()), initial, previous));
  Value next = builder.choose(isOdd, other, last);

  builder.setInsertionPoint(alloc);
  for (auto [size, own] : llvm::zip_equal(shape, buildShape(builder, alloc)))
    builder.require(builder.isEqual(size, own),
                    "a loop must keep the shape of each value that it carries");
  builder.replace(alloc, next);
}

static LogicalResult resolve(scf::ForOp op, OpResult result) {
  BlockArgument carried = op.getRegionIterArg(result.getResultNumber());
  OpOperand &yielded = *op.getTiedLoopYieldedValue(carried);
  if (stripCasts(yielded.get()) == carried) {
    Value initial = op.getTiedLoopInit(result)->get();
    carried.replaceAllUsesWith(initial);
    result.replaceAllUsesWith(initial);
  } else if (memref::AllocOp alloc = getOwnAlloc(yielded)) {
    alternate(op, result, alloc);
  } else {
    return op.emitOpError("must yield an output of its own ops, or the value "
                          "that it was given, but result ")
           << result.getResultNumber() << " would need a copy on the host";
  }
  return success();
}

/// An integer argument must not be able to hang the caller.
static void requireProgress(scf::ForOp op) {
  BufferBuilder builder(op);
  Value zero = arith::ConstantOp::create(
      builder, builder.getZeroAttr(op.getStep().getType()));
  builder.require(builder.createOrFold<arith::CmpIOp>(arith::CmpIPredicate::sgt,
                                                      op.getStep(), zero),
                  "the step of a loop must be positive");
}

/// Inner ops come first, so that an outer one sees what they hand on.
LogicalResult sparse_attn::resolveYieldedBuffers(func::FuncOp function) {
  SmallVector<OpResult> results;
  function.walk([&](Operation *op) {
    if (auto loop = dyn_cast<scf::ForOp>(op))
      requireProgress(loop);
    if (isa<scf::ForOp, scf::IfOp>(op))
      llvm::copy_if(
          op->getResults(), std::back_inserter(results),
          [](Value result) { return isa<MemRefType>(result.getType()); });
  });
  for (OpResult result : results) {
    auto loop = dyn_cast<scf::ForOp>(result.getOwner());
    if (failed(loop ? resolve(loop, result)
                    : resolve(cast<scf::IfOp>(result.getOwner()), result)))
      return failure();
  }
  return success();
}
