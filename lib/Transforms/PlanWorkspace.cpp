//===- PlanWorkspace.cpp - Moving all memory to the caller ----------------===//

#include "Buffers.h"
#include "SparseAttn/Transforms/Passes.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/IR/IRMapping.h"

namespace sparse_attn {
#define GEN_PASS_DEF_PLANWORKSPACEPASS
#include "SparseAttn/Transforms/Passes.h.inc"
} // namespace sparse_attn

using namespace mlir;
using namespace sparse_attn;

static constexpr int64_t kSlotAlignment = 256;

/// Moves all that needs no buffer of the block's own to its top, and returns
/// the first op after it. Fails unless that has the size of each allocation.
static FailureOr<Operation *> hoistSizes(Block &block) {
  DenseSet<Operation *> hoisted;
  auto isEarly = [&](Value value) {
    Operation *op = value.getDefiningOp();
    return !op || op->getBlock() != &block || hoisted.contains(op);
  };
  Operation *rest = nullptr;
  for (Operation &op : llvm::make_early_inc_range(block)) {
    bool hasEarlyOperands = llvm::all_of(op.getOperands(), isEarly);
    if (isa<memref::AllocOp>(op) && !hasEarlyOperands)
      return op.emitOpError("must have a size that follows from the shapes and "
                            "integers that its function takes");
    if (hasEarlyOperands && !op.getNumRegions() && isMemoryEffectFree(&op) &&
        &op != block.getTerminator()) {
      hoisted.insert(&op);
      if (rest)
        op.moveBefore(rest);
    } else if (!rest) {
      rest = &op;
    }
  }
  return rest;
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

/// Sizes are known only at run time, so the part of the arena that one block
/// has is a row of slots, each as large as the largest buffer that it ever
/// holds.
class Arena {
public:
  /// Sizes and offsets are built at `builder`.
  Arena(OpBuilder builder, Location loc, const BlockUses &uses)
      : builder(builder), loc(loc) {
    for (Value buffer : llvm::make_first_range(uses.intermediates))
      ++toCome[buffer.getType()];
    for (const Lifetime &lifetime : llvm::make_second_range(uses.intermediates))
      place(lifetime);
  }

  /// Turns the buffers into views of `arena`, from `offset` on. Returns where
  /// the free part starts at each of the block's steps.
  SmallVector<Value> commit(Value arena, Value offset, size_t steps) {
    SmallVector<Value> scratchOffsets(steps, offset);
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
    return scratchOffsets;
  }

private:
  struct Slot {
    Value bytes;
    SmallVector<Lifetime> lifetimes;
  };

  /// Takes lifetimes in order of first use.
  void place(Lifetime lifetime) {
    MemRefType type = lifetime.alloc.getType();
    // Buffers of one type are likely of one size, as in the layers of a model.
    // So a slot stays with its type while more of that are to come.
    auto isFree = [&](const Slot &slot) {
      return slot.lifetimes.back().last < lifetime.first;
    };
    Slot *slot = llvm::find_if(slots, [&](Slot &candidate) {
      return isFree(candidate) &&
             candidate.lifetimes.back().alloc.getType() == type;
    });
    if (slot == slots.end())
      slot = llvm::find_if(slots, [&](Slot &candidate) {
        return isFree(candidate) &&
               !toCome[candidate.lifetimes.back().alloc.getType()];
      });
    if (slot == slots.end())
      slot = &slots.emplace_back(Slot{constant(0), {}});

    Value bytes = constant(type.getElementTypeBitWidth() / 8);
    for (Value size : buildShape(builder, lifetime.alloc))
      bytes = apply<arith::MulIOp>(bytes, size);
    slot->bytes = apply<arith::MaxUIOp>(slot->bytes, bytes);
    slot->lifetimes.push_back(lifetime);
    --toCome[type];
  }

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
  DenseMap<Type, int> toCome;
};

} // namespace

/// `rest` is the first op of its block after the sizes.
static LogicalResult planBlock(Operation *rest, BufferUses &uses, Value memory,
                               Value offset) {
  BlockUses &block = uses.blocks.at(rest->getBlock());
  Arena arena(OpBuilder(rest), rest->getParentOp()->getLoc(), block);
  SmallVector<Value> offsets = arena.commit(memory, offset, block.steps.size());
  for (auto [step, free] : llvm::zip_equal(block.steps, offsets)) {
    if (auto op = dyn_cast<RuntimeOp>(step))
      op.getScratchMutable().assign({memory, free});
    for (Region &region : step->getRegions()) {
      if (region.empty() || !uses.blocks.contains(&region.front()))
        continue;
      FailureOr<Operation *> inner = hoistSizes(region.front());
      if (failed(inner) || failed(planBlock(*inner, uses, memory, free)))
        return failure();
    }
  }
  return success();
}

static LogicalResult plan(func::FuncOp function, SymbolTable &symbols) {
  if (!SymbolTable::symbolKnownUseEmpty(function, symbols.getOp()))
    return function.emitOpError("has sparse_attn ops, so its callers must "
                                "inline it, but one still refers to it");
  restrideExpansions(function);
  foldSizes(function);
  if (failed(resolveYieldedBuffers(function)))
    return failure();
  foldSizes(function);
  forwardCopies(function);
  FailureOr<BufferUses> uses = BufferUses::get(function);
  if (failed(uses))
    return failure();
  function.walk([](memref::DeallocOp op) { op.erase(); });
  FailureOr<Operation *> rest = hoistSizes(function.front());
  if (failed(rest))
    return failure();

  StringAttr shapes =
      symbols.insert(buildResultShapes(function, *rest, uses->results),
                     std::next(function->getIterator()));
  function->setDiscardableAttr(SparseAttnDialect::kResultShapesAttr,
                               FlatSymbolRefAttr::get(shapes));
  moveResultsToArguments(function, uses->results);
  OpBuilder builder(*rest);
  Value memory = appendArgument(
      function, MemRefType::get({ShapedType::kDynamic}, builder.getI8Type()));
  if (failed(planBlock(
          *rest, *uses, memory,
          arith::ConstantIndexOp::create(builder, function.getLoc(), 0))))
    return failure();
  foldSizes(function);
  return success();
}

namespace {
struct PlanWorkspace : sparse_attn::impl::PlanWorkspacePassBase<PlanWorkspace> {
  void runOnOperation() override {
    SymbolTable symbols(getOperation());
    for (func::FuncOp function :
         llvm::to_vector(getOperation().getOps<func::FuncOp>())) {
      if (holdsRuntimeOps(function) && failed(plan(function, symbols)))
        return signalPassFailure();
    }
  }
};
} // namespace
