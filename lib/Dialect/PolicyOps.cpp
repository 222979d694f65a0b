//===- PolicyOps.cpp - The algebra of policies ----------------------------===//

#include "SparseAttn/Dialect/Dialect.h"
#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace sparse_attn;

LogicalResult UnionOp::verify() {
  if (getPolicies().empty())
    return emitOpError("must have at least one operand, but has none");
  return success();
}

// union(a, a, ...) = a
OpFoldResult UnionOp::fold(FoldAdaptor) {
  return llvm::all_equal(getPolicies()) ? getPolicies().front() : Value();
}

namespace {

/// A union of rules, kept in normal form.
class RuleSet {
public:
  /// Returns false for an op that is no rule.
  bool add(Operation *op) {
    return TypeSwitch<Operation *, bool>(op)
        .Case([&](KeepFirstOp rule) {
          return raise(policy.first, rule.getCount());
        })
        .Case([&](KeepWindowOp rule) {
          return raise(policy.window, rule.getCount());
        })
        .Case([&](KeepAllUpToOp rule) {
          return raise(policy.all_up_to, rule.getCount());
        })
        .Case([&](KeepDiagonalOp) { return policy.diagonal = true; })
        .Case([&](KeepTopKOp rule) {
          return addTopK(rule.getBudget(), rule.getTies());
        })
        .Case([&](RetainOp rule) { return add(rule.getRules()); })
        .Default(false);
  }

  SparseAttnPolicy finish() const {
    SparseAttnPolicy result = policy;
    auto append = [&](int32_t budget, StemScheduleAttr schedule, bool lowest) {
      if (int i = result.num_top_k++; i < SPARSE_ATTN_MAX_TOP_K) {
        result.top_k[i].budget = budget;
        result.top_k[i].lowest_index = lowest;
        result.top_k[i].scheduled = bool(schedule);
        if (schedule)
          result.top_k[i].schedule = schedule.getValue();
      }
    };
    // top_k(k, all) holds top_k(j, lowest_index) if j <= k.
    if (keepingTies > 0)
      append(keepingTies, {}, false);
    if (breakingTies > keepingTies)
      append(breakingTies, {}, true);
    for (auto [schedule, ties] : schedules)
      append(0, schedule, ties == Ties::LowestIndex);
    return result;
  }

private:
  // Of two rules of one kind, the larger holds the smaller.
  static bool raise(int32_t &count, int64_t other) {
    count = std::max(count, int32_t(other));
    return true;
  }

  bool addTopK(Attribute budget, Ties ties) {
    if (auto count = dyn_cast<IntegerAttr>(budget))
      return raise(ties == Ties::All ? keepingTies : breakingTies,
                   count.getInt());
    Ties &merged = schedules.try_emplace(cast<StemScheduleAttr>(budget), ties)
                       .first->second;
    merged = ties == Ties::All ? ties : merged;
    return true;
  }

  bool add(RetentionAttr rules) {
    raise(policy.first, rules.getFirst());
    raise(policy.window, rules.getWindow());
    raise(policy.all_up_to, rules.getAllUpTo());
    policy.diagonal |= rules.getDiagonal();
    if (ArrayAttr topK = rules.getTopK())
      for (TopKAttr rule : topK.getAsRange<TopKAttr>())
        addTopK(rule.getBudget(), rule.getTies());
    return true;
  }

  SparseAttnPolicy policy = {};
  /// The largest constant budgets.
  int32_t keepingTies = 0, breakingTies = 0;
  llvm::MapVector<StemScheduleAttr, Ties> schedules;
};

} // namespace

std::optional<SparseAttnPolicy> sparse_attn::resolvePolicy(Value policy) {
  RuleSet rules;
  llvm::SmallSetVector<Value, 8> values;
  values.insert(policy);
  for (size_t i = 0; i < values.size(); ++i) {
    Operation *op = values[i].getDefiningOp();
    if (auto merged = dyn_cast_if_present<UnionOp>(op))
      values.insert_range(merged.getPolicies());
    else if (!op || !rules.add(op))
      return std::nullopt;
  }
  return rules.finish();
}
