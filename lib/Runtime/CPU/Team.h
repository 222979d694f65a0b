//===- Team.h - The threads of one call on the CPU --------------*- C++ -*-===//

#ifndef SPARSEATTN_LIB_RUNTIME_CPU_TEAM_H
#define SPARSEATTN_LIB_RUNTIME_CPU_TEAM_H

#include "Plan.h"

#include <functional>
#include <mutex>

namespace sparse_attn::cpu {

/// Threads live for one loop, so the library keeps no state and survives fork.
class Team {
public:
  explicit Team(const SparseAttnContext &context);

  /// Runs `body` on every index below `count`, handing out `grain` at a time.
  void forEach(int64_t count, int grain, const std::function<void(int)> &body);

  /// Keeps the fault of the earliest request, whichever thread finds it first.
  void report(const Fault &found);
  auto reporter() {
    return [this](const Fault &found) { report(found); };
  }
  Fault getFault() const { return fault; }

private:
  int threads;
  std::mutex mutex;
  Fault fault;
};

/// Fills in `plan`, or returns the first bad length.
Fault makePlan(const Lengths &lengths, const Plan &plan);

} // namespace sparse_attn::cpu

#endif // SPARSEATTN_LIB_RUNTIME_CPU_TEAM_H
