//===- Buffers.h - Who uses each buffer of a function -----------*- C++ -*-===//

#ifndef SPARSEATTN_LIB_TRANSFORMS_BUFFERS_H
#define SPARSEATTN_LIB_TRANSFORMS_BUFFERS_H

#include "SparseAttn/Dialect/Dialect.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"

namespace sparse_attn {

/// The buffers that `view` may be a view of.
llvm::SmallVector<mlir::Value> getRoots(mlir::Value view);

mlir::Value stripCasts(mlir::Value buffer);

mlir::Value appendArgument(mlir::func::FuncOp function, mlir::Type type,
                           mlir::DictionaryAttr attributes = {});

bool holdsRuntimeOps(mlir::Operation *op);
bool isArgument(mlir::Value value, mlir::func::FuncOp function);

/// The arguments that runtime ops update, or write their outputs to.
llvm::BitVector findWrittenArguments(mlir::func::FuncOp function);

/// Folds the function, which resolves the sizes of buffers to those of the
/// arguments, and erases what that leaves unused.
void foldSizes(mlir::func::FuncOp function);

/// Folds to the sizes of an allocation, or to those of what it is sized like.
llvm::SmallVector<mlir::Value> buildShape(mlir::OpBuilder &builder,
                                          mlir::Value buffer);

/// Makes `value` available before `point`, by moving the allocations and the
/// pure ops that it comes from. Fails if it comes from anything else.
mlir::LogicalResult hoistAbove(mlir::Value value, mlir::Operation *point);

/// Turns each dynamic `memref.expand_shape` into a check and explicit strides.
void restrideExpansions(mlir::func::FuncOp function);

/// Leaves no use of the buffers that an `scf.for` or an `scf.if` hands on.
mlir::LogicalResult resolveYieldedBuffers(mlir::func::FuncOp function);

/// Lets ops write straight to where their outputs would be copied.
void forwardCopies(mlir::func::FuncOp function);

/// An allocation, and the steps of its block from its first to its last use.
struct Lifetime {
  mlir::memref::AllocOp alloc;
  unsigned first, last;
};

struct BlockUses {
  /// The runtime ops and the ops that hold some, in order.
  llvm::SmallVector<mlir::Operation *> steps;
  /// In order of first use.
  llvm::MapVector<mlir::Value, Lifetime> intermediates;
};

struct BufferUses {
  llvm::DenseMap<mlir::Block *, BlockUses> blocks;
  /// One for each result of the function, or null where it returns an argument
  /// that it has written.
  llvm::SmallVector<mlir::memref::AllocOp> results;

  /// Fails, with an error at the op to blame, unless runtime ops alone touch
  /// the buffers of `function` and write each allocation before it is read.
  static mlir::FailureOr<BufferUses> get(mlir::func::FuncOp function);
};

} // namespace sparse_attn

#endif // SPARSEATTN_LIB_TRANSFORMS_BUFFERS_H
