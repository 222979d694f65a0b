//===- Sizes.cpp - Knowing the sizes of buffers early ---------------------===//

#include "Buffers.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

using namespace mlir;
using namespace sparse_attn;

// dim(select(c, a, b)) = select(c, dim(a), dim(b))
static LogicalResult foldDimOfSelect(memref::DimOp op,
                                     PatternRewriter &rewriter) {
  auto choice = op.getSource().getDefiningOp<arith::SelectOp>();
  if (!choice)
    return failure();
  auto dim = [&](Value buffer) {
    return memref::DimOp::create(rewriter, op.getLoc(), buffer, op.getIndex());
  };
  Value ifTrue = dim(choice.getTrueValue()),
        ifFalse = dim(choice.getFalseValue());
  rewriter.replaceOpWithNewOp<arith::SelectOp>(op, choice.getCondition(),
                                               ifTrue, ifFalse);
  return success();
}

void sparse_attn::foldSizes(func::FuncOp function) {
  RewritePatternSet patterns(function.getContext());
  patterns.add(foldDimOfSelect);
  (void)applyPatternsGreedily(function, std::move(patterns),
                              GreedyRewriteConfig().setUseTopDownTraversal());
}

LogicalResult sparse_attn::hoistAbove(Value value, Operation *point) {
  Operation *op = value.getDefiningOp();
  if (!op)
    return failure(point->isAncestor(value.getParentBlock()->getParentOp()));
  if (!point->isAncestor(op) &&
      (op->getBlock() != point->getBlock() || op->isBeforeInBlock(point)))
    return success();
  if (op->getNumRegions() || !(isa<memref::AllocOp>(op) || isPure(op)))
    return failure();
  for (Value operand : op->getOperands())
    if (failed(hoistAbove(operand, point)))
      return failure();
  op->moveBefore(point);
  return success();
}

SmallVector<Value> sparse_attn::buildShape(OpBuilder &builder, Value buffer) {
  return llvm::map_to_vector(
      llvm::seq(cast<MemRefType>(buffer.getType()).getRank()), [&](int64_t i) {
        return builder.createOrFold<memref::DimOp>(buffer.getLoc(), buffer, i);
      });
}
