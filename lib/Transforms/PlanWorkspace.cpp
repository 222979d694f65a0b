//===- PlanWorkspace.cpp - Moving all memory to the caller ----------------===//

#include "Buffers.h"
#include "SparseAttn/Transforms/Passes.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

namespace sparse_attn {
#define GEN_PASS_DEF_PLANWORKSPACEPASS
#include "SparseAttn/Transforms/Passes.h.inc"
} // namespace sparse_attn

using namespace mlir;
using namespace sparse_attn;

static constexpr int64_t kSlotAlignment = 256;

/// Folds the function, which resolves the sizes of allocations to those of the
/// arguments, and erases what that leaves unused.
static void foldSizes(func::FuncOp function) {
  (void)applyPatternsGreedily(function, FrozenRewritePatternSet());
}

/// Moves all that depends on the arguments alone to the top, and returns the
/// first op after it.
static Operation *hoistSizes(Block &body) {
  DenseSet<Operation *> hoisted;
  Operation *rest = nullptr;
  for (Operation &op : llvm::make_early_inc_range(body)) {
    bool movable = isMemoryEffectFree(&op) && &op != body.getTerminator() &&
                   llvm::all_of(op.getOperands(), [&](Value operand) {
                     return isa<BlockArgument>(operand) ||
                            hoisted.contains(operand.getDefiningOp());
                   });
    if (movable) {
      hoisted.insert(&op);
      if (rest)
        op.moveBefore(rest);
    } else if (!rest) {
      rest = &op;
    }
  }
  return rest;
}

static SmallVector<Value> buildShape(OpBuilder &builder,
                                     memref::AllocOp alloc) {
  SmallVector<Value> shape;
  auto dynamicSize = alloc.getDynamicSizes().begin();
  for (int64_t size : alloc.getType().getShape())
    shape.push_back(
        ShapedType::isDynamic(size)
            ? *dynamicSize++
            : arith::ConstantIndexOp::create(builder, alloc.getLoc(), size));
  return shape;
}

/// Builds the function that returns the sizes of all results, in order.
static func::FuncOp buildResultShapes(func::FuncOp function, Operation *rest,
                                      ArrayRef<memref::AllocOp> results) {
  OpBuilder builder(rest);
  SmallVector<Value> sizes;
  for (memref::AllocOp result : results)
    if (result)
      llvm::append_range(sizes, buildShape(builder, result));

  auto shapes = func::FuncOp::create(
      function.getLoc(), (function.getName() + ".result_shapes").str(),
      builder.getFunctionType(function.getArgumentTypes(),
                              ValueRange(sizes).getTypes()));
  shapes.setPrivate();
  builder.setInsertionPointToStart(shapes.addEntryBlock());
  IRMapping mapping;
  mapping.map(function.getArguments(), shapes.getArguments());
  for (Operation &op :
       llvm::make_range(function.front().begin(), rest->getIterator()))
    builder.clone(op, mapping);
  func::ReturnOp::create(builder, function.getLoc(),
                         llvm::map_to_vector(sizes, [&](Value size) {
                           return mapping.lookup(size);
                         }));
  foldSizes(shapes);
  return shapes;
}

static Value appendArgument(func::FuncOp function, Type type,
                            DictionaryAttr attributes = {}) {
  (void)function.insertArgument(function.getNumArguments(), type, attributes,
                                function.getLoc());
  return function.getArguments().back();
}

static void moveResultsToArguments(func::FuncOp function,
                                   ArrayRef<memref::AllocOp> results) {
  for (unsigned index = 0; index < results.size(); ++index)
    if (memref::AllocOp alloc = results[index])
      alloc.replaceAllUsesWith(appendArgument(
          function, alloc.getType(), function.getResultAttrDict(index)));
  function.front().getTerminator()->setOperands({});
  (void)function.eraseResults(llvm::BitVector(results.size(), true));
}

namespace {

/// Sizes are known only at run time, so the arena is a row of slots, each as
/// large as the largest buffer that it ever holds.
class Arena {
public:
  /// Sizes and offsets are built at `builder`.
  Arena(OpBuilder builder, Location loc) : builder(builder), loc(loc) {}

  /// Takes lifetimes in order of first use.
  void place(Lifetime lifetime) {
    MemRefType type = lifetime.alloc.getType();
    // Buffers of one type are likely of one size, as in the layers of a model.
    auto isFree = [&](const Slot &slot) {
      return slot.lifetimes.back().last < lifetime.first;
    };
    Slot *slot = llvm::find_if(slots, [&](Slot &candidate) {
      return isFree(candidate) &&
             candidate.lifetimes.back().alloc.getType() == type;
    });
    if (slot == slots.end())
      slot = llvm::find_if(slots, isFree);
    if (slot == slots.end())
      slot = &slots.emplace_back(Slot{constant(0), {}});

    Value bytes = constant(type.getElementTypeBitWidth() / 8);
    for (Value size : buildShape(builder, lifetime.alloc))
      bytes = apply<arith::MulIOp>(bytes, size);
    slot->bytes = apply<arith::MaxUIOp>(slot->bytes, bytes);
    slot->lifetimes.push_back(lifetime);
  }

  /// Turns the buffers into views of `arena`, and gives each op its scratch.
  void commit(Value arena, ArrayRef<RuntimeOp> ops) {
    Value offset = constant(0);
    SmallVector<Value> scratchOffsets(ops.size(), offset);
    for (const Slot &slot : slots) {
      Value padded = apply<arith::AndIOp>(
          apply<arith::AddIOp>(slot.bytes, constant(kSlotAlignment - 1)),
          constant(-kSlotAlignment));
      Value end = apply<arith::AddIOp>(offset, padded);
      for (auto [alloc, first, last] : slot.lifetimes) {
        alloc.replaceAllUsesWith(
            memref::ViewOp::create(builder, alloc.getLoc(), alloc.getType(),
                                   arena, offset, alloc.getDynamicSizes())
                .getResult());
        std::fill(&scratchOffsets[first], &scratchOffsets[last] + 1, end);
      }
      offset = end;
    }
    for (auto [op, scratchOffset] : llvm::zip_equal(ops, scratchOffsets))
      RuntimeOp(op).getScratchMutable().assign({arena, scratchOffset});
  }

private:
  struct Slot {
    Value bytes;
    SmallVector<Lifetime> lifetimes;
  };

  Value constant(int64_t value) {
    return arith::ConstantIndexOp::create(builder, loc, value);
  }
  template <typename Op>
  Value apply(Value a, Value b) {
    return builder.createOrFold<Op>(loc, a, b);
  }

  OpBuilder builder;
  Location loc;
  SmallVector<Slot> slots;
};

} // namespace

static LogicalResult plan(func::FuncOp function, SymbolTable &symbols) {
  if (!SymbolTable::symbolKnownUseEmpty(function, symbols.getOp()))
    return function.emitOpError("has sparse_attn ops, so its callers must "
                                "inline it, but one still refers to it");
  foldSizes(function);
  FailureOr<BufferUses> uses = BufferUses::get(function);
  if (failed(uses))
    return failure();
  function.walk([](memref::DeallocOp op) { op.erase(); });
  Operation *rest = hoistSizes(function.front());
  for (auto alloc : function.getOps<memref::AllocOp>())
    for (Value size : alloc.getDynamicSizes())
      if (Operation *op = size.getDefiningOp();
          op && !op->isBeforeInBlock(rest))
        return alloc.emitOpError(
            "must have a size that follows from the shapes "
            "of the function's arguments");

  StringAttr shapes =
      symbols.insert(buildResultShapes(function, rest, uses->results),
                     std::next(function->getIterator()));
  function->setDiscardableAttr(SparseAttnDialect::kResultShapesAttr,
                               FlatSymbolRefAttr::get(shapes));
  OpBuilder builder(rest);
  Arena arena(builder, function.getLoc());
  for (const Lifetime &lifetime : uses->intermediates)
    arena.place(lifetime);
  auto arenaType = MemRefType::get({ShapedType::kDynamic}, builder.getI8Type());
  moveResultsToArguments(function, uses->results);
  arena.commit(appendArgument(function, arenaType), uses->ops);
  foldSizes(function);
  return success();
}

namespace {
struct PlanWorkspace : sparse_attn::impl::PlanWorkspacePassBase<PlanWorkspace> {
  void runOnOperation() override {
    SymbolTable symbols(getOperation());
    for (func::FuncOp function :
         llvm::to_vector(getOperation().getOps<func::FuncOp>())) {
      bool hasRuntimeOps =
          function.walk([](RuntimeOp) { return WalkResult::interrupt(); })
              .wasInterrupted();
      if (hasRuntimeOps && failed(plan(function, symbols)))
        return signalPassFailure();
    }
  }
};
} // namespace
