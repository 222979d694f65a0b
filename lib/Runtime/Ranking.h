//===- Ranking.h - What the ops that hold a top-k share ---------*- C++ -*-===//

#ifndef SPARSEATTN_LIB_RUNTIME_RANKING_H
#define SPARSEATTN_LIB_RUNTIME_RANKING_H

#include "Call.h"

namespace sparse_attn {

/// Binds what `args` say of the indices, and leaves the logits and their
/// ranges.
void bindRanking(Call &call, const SparseAttnTopKRows &args,
                 TopKProblem &problem, const char *tablesName);

/// For a problem with a `SlotMap`.
template <typename Problem>
void runWithMap(Call &call, const Problem &problem) {
  const SlotMap &map = problem.map;
  Lengths limits;
  limits.requests = map.requests;
  limits.keys.tighten(int64_t(map.tablePages) * map.pageSize,
                      "what 'block_tables' has room for");
  call.run(problem, limits,
           {map.lastPage, "the last page whose slots fit in 32 bits"});
}

} // namespace sparse_attn

#endif // SPARSEATTN_LIB_RUNTIME_RANKING_H
