//===- Team.cpp - The threads of one call on the CPU ----------------------===//

#include "CPU/Team.h"
#include "Backends.h"

#include <atomic>
#include <sched.h>
#include <system_error>
#include <thread>
#include <vector>

using namespace sparse_attn;
using namespace sparse_attn::cpu;

void cpu::checkDevice([[maybe_unused]] Verdict &verdict) {
#ifdef __x86_64__
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma"))
    verdict.fail(SparseAttnDeviceError,
                 "the CPU back end needs AVX2 and FMA, which this CPU lacks");
#endif
}

Team::Team(const SparseAttnContext &context) : threads(context.num_threads) {
  if (threads > 0)
    return;
  cpu_set_t allowed;
  threads = sched_getaffinity(0, sizeof(allowed), &allowed) == 0
                ? CPU_COUNT(&allowed)
                : int(std::thread::hardware_concurrency());
}

void Team::forEach(int64_t count, int grain,
                   const std::function<void(int)> &body) {
  std::atomic<int64_t> next = 0;
  auto work = [&] {
    for (int64_t begin; (begin = next.fetch_add(grain)) < count;)
      for (int64_t i = begin; i < std::min(begin + grain, count); ++i)
        body(int(i));
  };
  std::vector<std::jthread> helpers;
  try {
    for (int i = 1; i < std::min<int64_t>(threads, ceilDiv(count, grain)); ++i)
      helpers.emplace_back(work);
  } catch (const std::system_error &) {
    // The system has no more threads to give, so these do all the work.
    threads = int(helpers.size()) + 1;
  }
  work();
}

void Team::report(const Fault &found) {
  std::scoped_lock lock(mutex);
  if (!fault || std::pair(found.request, found.detail) <
                    std::pair(fault.request, fault.detail))
    fault = found;
}

Fault cpu::makePlan(const Lengths &lengths, const Plan &plan) {
  Totals totals;
  for (int index = 0; index < lengths.requests; ++index) {
    Request &request = plan.requests[index];
    if (Fault fault = lengths.read(index, request))
      return fault;
    if (Fault fault = lengths.place(index, totals, request))
      return fault;
    totals = totals + lengths.sizeOf(request);
  }
  plan.finish(lengths, totals, /*spoiled=*/false, /*member=*/0, /*size=*/1);
  return {};
}
