//===- Buffers.h - Who uses each buffer of a function -----------*- C++ -*-===//

#ifndef SPARSEATTN_LIB_TRANSFORMS_BUFFERS_H
#define SPARSEATTN_LIB_TRANSFORMS_BUFFERS_H

#include "SparseAttn/Dialect/Dialect.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"

namespace sparse_attn {

/// The buffer that `view` is a view of.
mlir::Value getRoot(mlir::Value view);

/// The arguments that runtime ops update, or write their outputs to.
llvm::BitVector findWrittenArguments(mlir::func::FuncOp function);

/// An allocation, and the runtime ops from its first to its last use.
struct Lifetime {
  mlir::memref::AllocOp alloc;
  unsigned first, last;
};

struct BufferUses {
  /// In program order.
  llvm::SmallVector<RuntimeOp> ops;
  /// In order of first use; `first` and `last` index `ops`.
  llvm::SmallVector<Lifetime> intermediates;
  /// One for each result of the function, or null where it returns an argument
  /// that it has written.
  llvm::SmallVector<mlir::memref::AllocOp> results;

  /// Fails, with an error at the op to blame, unless runtime ops alone touch
  /// the buffers of `function` and write each allocation before it is read.
  static mlir::FailureOr<BufferUses> get(mlir::func::FuncOp function);
};

} // namespace sparse_attn

#endif // SPARSEATTN_LIB_TRANSFORMS_BUFFERS_H
