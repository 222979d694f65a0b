//===- Utils.h - Rewrites that several passes make --------------*- C++ -*-===//

#ifndef SPARSEATTN_LIB_TRANSFORMS_UTILS_H
#define SPARSEATTN_LIB_TRANSFORMS_UTILS_H

#include "SparseAttn/Dialect/Dialect.h"
#include "mlir/IR/Iterators.h"

namespace sparse_attn {

/// Erases the ops of this dialect that nothing needs, users first.
inline void eraseDeadOps(mlir::Operation *root) {
  root->walk<mlir::WalkOrder::PostOrder, mlir::ReverseIterator>(
      [](mlir::Operation *op) {
        if (mlir::isa_and_present<SparseAttnDialect>(op->getDialect()) &&
            mlir::isOpTriviallyDead(op))
          op->erase();
      });
}

/// The tighter of two bounds, either of which may be absent.
inline std::optional<uint64_t> tighter(std::optional<uint64_t> a,
                                       std::optional<uint64_t> b) {
  return a && b ? std::min(a, b) : a ? a : b;
}

/// The tokens that a static dimension of `blocks` has room for, as a bound.
inline std::optional<uint64_t> capacity(mlir::Value blocks, int dimension,
                                        uint64_t blockSize) {
  auto type = mlir::cast<mlir::ShapedType>(blocks.getType());
  if (type.isDynamicDim(dimension))
    return std::nullopt;
  return std::min<uint64_t>(
      llvm::SaturatingMultiply<uint64_t>(type.getDimSize(dimension), blockSize),
      INT32_MAX);
}

/// The bounds of ops that may now go, which must still be checked.
struct Bounds {
  std::optional<uint64_t> queries, keys;

  template <typename Op>
  void tighten(Op op) {
    queries = tighter(queries, op.getMaxSeqlenQ());
    keys = tighter(keys, op.getMaxSeqlenK());
  }
};

template <typename A, typename B>
bool shareLengths(A a, B b) {
  return a.getSeqLens() == b.getSeqLens() &&
         a.getCuSeqlensQ() == b.getCuSeqlensQ();
}

/// From the op's static sizes, whatever variant it names.
inline PrefillChoice choosePrefillVariant(PagedPrefillOp op) {
  PrefillChoice choice = {};
  op.getRuntimeCall().describe([&](const void *args) {
    choice = choosePrefillVariant(
        *static_cast<const SparseAttnPagedPrefillArgs *>(args));
  });
  return choice;
}

} // namespace sparse_attn

#endif // SPARSEATTN_LIB_TRANSFORMS_UTILS_H
