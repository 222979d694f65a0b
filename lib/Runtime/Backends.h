//===- Backends.h - What each back end implements ---------------*- C++ -*-===//
//
// `run` returns the bad data that it found, if it validates, and records an
// error of the device in the verdict.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSEATTN_LIB_RUNTIME_BACKENDS_H
#define SPARSEATTN_LIB_RUNTIME_BACKENDS_H

#include "Problems.h"
#include "SparseAttn/Runtime/Checks.h"
#include "TopKProblem.h"

namespace sparse_attn::cpu {
void checkDevice(Verdict &verdict);
Fault run(const SparseAttnContext &context, const ScoresProblem &problem);
Fault run(const SparseAttnContext &context, const SelectProblem &problem);
Fault run(const SparseAttnContext &context, const PrefillProblem &problem);
Fault run(const SparseAttnContext &context, const TopKProblem &problem);
} // namespace sparse_attn::cpu

namespace sparse_attn::gpu {
void checkDevice(Verdict &verdict, int device);
Fault run(Verdict &verdict, const SparseAttnContext &context,
          const ScoresProblem &problem);
Fault run(Verdict &verdict, const SparseAttnContext &context,
          const SelectProblem &problem);
Fault run(Verdict &verdict, const SparseAttnContext &context,
          const PrefillProblem &problem);
Fault run(Verdict &verdict, const SparseAttnContext &context,
          const TopKProblem &problem);
} // namespace sparse_attn::gpu

#endif // SPARSEATTN_LIB_RUNTIME_BACKENDS_H
