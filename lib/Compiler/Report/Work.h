//===- Work.h - The work of one op for one batch ----------------*- C++ -*-===//

#ifndef SPARSEATTN_LIB_COMPILER_REPORT_WORK_H
#define SPARSEATTN_LIB_COMPILER_REPORT_WORK_H

#include "Shapes.h"

namespace sparse_attn::reporting {

struct Work {
  /// For each head, over all rows of all requests.
  struct Blocks {
    int64_t kept = 0, offered = 0;
  };
  std::optional<Blocks> blocks;
  double flops = 0;
  /// Of the caches and their summaries, each counted once.
  double cacheBytes = 0;
  /// Scores, or a selection from outside, decide: the figures are bounds.
  bool isBound = false;
};

/// `policy` is what `op` applies, or what made the selection that it reads.
Work countWork(RuntimeOp op, const std::optional<SparseAttnPolicy> &policy,
               const Workload &workload, const Shapes &shapes);

} // namespace sparse_attn::reporting

#endif // SPARSEATTN_LIB_COMPILER_REPORT_WORK_H
