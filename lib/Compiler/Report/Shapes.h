//===- Shapes.h - The sizes of a planned function for one batch -*- C++ -*-===//

#ifndef SPARSEATTN_LIB_COMPILER_REPORT_SHAPES_H
#define SPARSEATTN_LIB_COMPILER_REPORT_SHAPES_H

#include "SparseAttn/Dialect/Dialect.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

#include <variant>

namespace sparse_attn::reporting {

struct Workload {
  /// One of each for each request.
  llvm::SmallVector<int> queries, keys;
  int64_t heads, kvHeads, headSize, pageSize;
};

/// Gives the arguments of a function the shapes that its ops need for a
/// workload, and follows those through its arithmetic. What neither the types
/// nor the workload determine is `kDynamic`. A loop is seen in its first
/// iteration.
class Shapes {
public:
  /// Static sizes in the function replace those in `workload`.
  Shapes(mlir::func::FuncOp function, Workload &workload);

  int64_t evaluate(mlir::Value integer) const;
  llvm::SmallVector<int64_t> shapeOf(mlir::Value buffer) const;

private:
  /// An argument's number, and one of its dimensions.
  using Place = std::pair<unsigned, int64_t>;

  /// Traces a size to an argument's, or to an integer.
  std::variant<Place, mlir::OpFoldResult> trace(mlir::Value buffer,
                                                int64_t dimension) const;
  int64_t sizeOf(mlir::Value buffer, int64_t dimension) const;
  int64_t fold(mlir::Value integer) const;

  llvm::DenseMap<Place, int64_t> sizes;
  mutable llvm::DenseMap<mlir::Value, int64_t> known;
};

inline bool isIndexer(mlir::Operation *op) {
  return mlir::isa<IndexerScoresOp, IndexerTopKOp>(op);
}

} // namespace sparse_attn::reporting

#endif // SPARSEATTN_LIB_COMPILER_REPORT_SHAPES_H
