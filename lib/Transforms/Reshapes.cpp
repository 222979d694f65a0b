//===- Reshapes.cpp - Splitting dimensions safely -------------------------===//
//
// MLIR trusts the sizes of a `memref.expand_shape`, and its lowering crashes if
// one dimension splits into several dynamic ones.
//
//===----------------------------------------------------------------------===//

#include "Buffers.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"

using namespace mlir;
using namespace sparse_attn;

static void restride(memref::ExpandShapeOp op) {
  if (op.getResultType().hasStaticShape() && op.getSrcType().hasStaticShape())
    return;
  ImplicitLocOpBuilder builder(op.getLoc(), op);
  auto source = memref::ExtractStridedMetadataOp::create(builder, op.getSrc());
  SmallVector<OpFoldResult> sizes = op.getMixedOutputShape();
  SmallVector<OpFoldResult> strides(sizes.size(), builder.getIndexAttr(1));
  SmallVector<Value> sourceSizes = buildShape(builder, op.getSrc());
  for (auto [group, size, stride] : llvm::zip(
           op.getReassociationIndices(), sourceSizes, source.getStrides())) {
    Value product = arith::ConstantIndexOp::create(builder, 1);
    for (int64_t dimension : llvm::reverse(group)) {
      strides[dimension] = builder.createOrFold<arith::MulIOp>(stride, product);
      product = builder.createOrFold<arith::MulIOp>(
          product, getValueOrCreateConstantIndexOp(builder, op.getLoc(),
                                                   sizes[dimension]));
    }
    cf::AssertOp::create(
        builder,
        builder.createOrFold<arith::CmpIOp>(arith::CmpIPredicate::eq, product,
                                            size),
        "the sizes that a dimension splits into must multiply to its own");
  }
  Value view = memref::ReinterpretCastOp::create(
      builder, op.getSrc(), source.getOffset(), sizes, strides);
  op.replaceAllUsesWith(
      builder.createOrFold<memref::CastOp>(op.getType(), view));
  op.erase();
}

void sparse_attn::restrideExpansions(func::FuncOp function) {
  function.walk(restride);
}
