//===- Ops.h - The ops, called on test tensors ------------------*- C++ -*-===//

#ifndef SPARSEATTN_TEST_RUNTIME_OPS_H
#define SPARSEATTN_TEST_RUNTIME_OPS_H

#include "Harness/Runner.h"

#include <algorithm>

namespace sparse_attn::test {

/// A call of paged_prefill, whose arguments a test may still change.
struct Prefill {
  Prefill(DLDevice device, const TestBatch &batch, const Tensor &mask = {})
      : runner(device), out(batch.q.type, batch.q.shape),
        lse(kF32, {batch.q.shape[0], batch.q.shape[1]}) {
    runner.bind(batch, args.batch);
    args.mask = runner.in(mask);
    args.out = runner.out(out);
    args.lse = runner.out(lse);
  }

  void setPolicy(const SparseAttnPolicy &policy, const TestBatch &batch) {
    args.has_policy = true;
    args.policy = policy;
    args.num_prompt_tokens = runner.in(batch.promptTokens);
  }
  Runner::Op op() {
    return [this](const SparseAttnContext *context) {
      return sparseAttnPagedPrefill(context, &args);
    };
  }
  SparseAttnStatus tryToRun() { return runner.run(op()); }
  Prefill &run() {
    EXPECT_OK(tryToRun());
    return *this;
  }

  Runner runner;
  SparseAttnPagedPrefillArgs args = sparseAttnPagedPrefillDefaults();
  Tensor out, lse;
};

inline Tensor stemScores(DLDevice device, const TestBatch &batch, Shape shape,
                         int blockSize = 128, float lambda = 0.3f) {
  Runner runner(device);
  Tensor scores(kBF16, std::move(shape));
  SparseAttnStemScoresArgs args = sparseAttnStemScoresDefaults();
  runner.bind(batch, args.batch);
  args.batch.block_size = blockSize;
  args.lambda_mag = lambda;
  args.scores = runner.out(scores);
  EXPECT_OK(runner.run(sparseAttnStemScores, args));
  return scores;
}

inline SparseAttnPolicy toPolicy(const std::vector<Rule> &rules) {
  SparseAttnPolicy policy = {};
  for (const Rule &rule : rules) {
    auto countIf = [&](Rule::Kind kind) {
      return rule.kind == kind ? rule.count : 0;
    };
    SparseAttnPolicy one = {
        countIf(Rule::Kind::First),
        countIf(Rule::Kind::Window),
        countIf(Rule::Kind::AllUpTo),
        rule.kind == Rule::Kind::Diagonal,
        rule.kind >= Rule::Kind::TopK,
        {{rule.count, rule.schedule, rule.kind == Rule::Kind::Stem,
          rule.lowestIndex}}};
    sparseAttnPolicyUnite(&policy, &one);
  }
  return policy;
}

/// The bound on attention's relative error.
inline double tolerance(DLDataType type) {
  return sameType(type, kF16) ? 6e-4 : 4e-3;
}

inline bool isAllNaN(const Tensor &tensor) {
  return std::ranges::all_of(tensor.values(),
                             [](double value) { return std::isnan(value); });
}

} // namespace sparse_attn::test

#endif // SPARSEATTN_TEST_RUNTIME_OPS_H
