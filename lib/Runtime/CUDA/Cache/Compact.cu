//===- Compact.cu - Keeping only the listed tokens of a cache -------------===//
//
// Tokens only move down, so a run of slots can be written once its sources are
// read. A cluster walks one head's keys or values in such runs.
//
//===----------------------------------------------------------------------===//

#include "CUDA/Elements.cuh"
#include "CUDA/Team.cuh"

using namespace sparse_attn;
using namespace sparse_attn::gpu;

static constexpr int kThreads = 256;

/// Unlike a memset, this lets the next kernel start early.
static __global__ __launch_bounds__(kThreads) void clearKernel(uint64_t *words,
                                                               int64_t count) {
  awaitInputs();
  if (int64_t i = int64_t(blockIdx.x) * kThreads + threadIdx.x; i < count)
    words[i] = 0;
}

static __global__ __launch_bounds__(kThreads) void claimKernel(
    const __grid_constant__ CompactProblem problem, Divisor blocksEach) {
  auto [index, block] = blocksEach.divide(int(blockIdx.x));
  prepareAndAwaitInputs(problem);
  problem.claim(index, block * kThreads + int(threadIdx.x),
                blocksEach.value * kThreads,
                [](uint64_t &claim, uint64_t value) {
                  return atomicCAS(
                      reinterpret_cast<unsigned long long *>(&claim), 0, value);
                });
}

static __global__ __launch_bounds__(kThreads) void checkKernel(
    const __grid_constant__ CompactProblem problem, Divisor blocksEach) {
  auto [index, block] = blocksEach.divide(int(blockIdx.x));
  prepareAndAwaitInputs(problem);
  problem.check(index, block * kThreads + int(threadIdx.x),
                blocksEach.value * kThreads, [&](const Fault &fault) {
                  problem.refused[index] = 1;
                  record(problem.plan, fault);
                });
}

namespace {
/// The rows of K and V, or those of a single float: the keys' scales.
template <int RowBytes>
struct Walk {
  static constexpr bool kIsScales = RowBytes == sizeof(float);
  using Vector = std::conditional_t<kIsScales, uint32_t, uint4>;
  static constexpr int kTensors = kIsScales ? 1 : 2;
  static constexpr int kRowLanes = RowBytes / sizeof(Vector);
  /// What each thread has in flight.
  static constexpr int kVectors = std::min(4 * kRowLanes, 16);
  static constexpr int kRows = kThreads * kVectors / kRowLanes;
};
} // namespace

/// With `allOrNothing`, any fault stops every request: the caller gets an
/// error, and so no new lengths.
template <typename Walk>
static __global__ __launch_bounds__(kThreads, 2) void moveKernel(
    const __grid_constant__ CompactProblem problem, bool allOrNothing) {
  using Vector = typename Walk::Vector;
  constexpr int kRowLanes = Walk::kRowLanes, kVectors = Walk::kVectors,
                kRows = Walk::kRows;
  __shared__ CompactProblem::Move moves[2][kRows];
  const PagedCache &cache = problem.cache;
  int walk = ClusterTeam::index(), walks = Walk::kTensors * cache.kvHeads();
  int index = walk / walks, head = walk % walks / Walk::kTensors;
  prepareAndAwaitInputs(problem);
  Request request = problem.lengths.load(index);
  bool isRefused =
      problem.refused[index] || (allOrNothing && problem.plan.header->fault);
  if (walk % walks == 0 && ClusterTeam::rank() == 0 && threadIdx.x == 0)
    problem.newLengths.set(index, isRefused ? -1 : request.queries);
  if (isRefused)
    return;

  auto plan = [&](int firstSlot, CompactProblem::Move *rows) {
    for (int row = int(threadIdx.x); row < kRows; row += kThreads) {
      int slot = firstSlot + ClusterTeam::rank() * kRows + row;
      rows[row] = slot >= request.queries ? CompactProblem::Move()
                  : Walk::kIsScales
                      ? problem.move(cache.kScale, index, request, head, slot)
                      : problem.move(walk % 2 ? cache.v : cache.k, index,
                                     request, head, slot);
    }
  };
  int run = ClusterTeam::size() * kRows, lane = int(threadIdx.x) % kRowLanes;
  plan(0, moves[0]);
  for (int first = 0, turn = 0; first < request.queries;
       first += run, turn ^= 1) {
    __syncthreads();
    const CompactProblem::Move *own = moves[turn] + threadIdx.x / kRowLanes;
    Vector vectors[kVectors];
#pragma unroll
    for (int i = 0; i < kVectors; ++i)
      if (auto [from, to] = own[i * kThreads / kRowLanes]; from != to)
        vectors[i] = __ldcs(reinterpret_cast<const Vector *>(from) + lane);
    plan(first + run, moves[turn ^ 1]);
    ClusterTeam::syncGlobal();
#pragma unroll
    for (int i = 0; i < kVectors; ++i)
      if (auto [from, to] = own[i * kThreads / kRowLanes]; from != to)
        reinterpret_cast<Vector *>(to)[lane] = vectors[i];
  }
}

template <typename Walk>
static void launchMove(Launcher &launcher, const CompactProblem &problem,
                       bool allOrNothing) {
  int64_t walks = Walk::kTensors * int64_t(problem.lengths.requests) *
                  problem.cache.kvHeads();
  Grid grid = {0, kThreads};
  int64_t usualRuns =
      problem.lengths.tokens.value / problem.lengths.requests / Walk::kRows;
  grid.clusterSize = launcher.maxClusterSize<moveKernel<Walk>>(
      grid, int(std::clamp<int64_t>(usualRuns, 1, kMaxClusterSize)));
  grid.blocks = walks * grid.clusterSize;
  launcher.launch<moveKernel<Walk>>(grid, problem, allOrNothing);
}

Fault gpu::run(Verdict &verdict, const SparseAttnContext &context,
               const CompactProblem &problem) {
  int requests = problem.lengths.requests;
  if (requests == 0)
    return {};
  Launcher launcher(verdict, context);
  launcher.clearFault(problem.plan);
  int64_t words = int64_t(problem.cache.pages()) + requests;
  launcher.launch<clearKernel>({ceilDiv(words, kThreads), kThreads},
                               problem.claims, words);
  Divisor blocksEach =
      Divisor::of(ceilDiv(4 * launcher.getMultiprocessors(), requests));
  Grid grid = {int64_t(requests) * blocksEach.value, kThreads};
  launcher.launch<claimKernel>(grid, problem, blocksEach);
  launcher.launch<checkKernel>(grid, problem, blocksEach);
  withTypeAndHeadSize(problem.cache.type, problem.cache.headSize(),
                      [&](auto element, auto size) {
                        launchMove<Walk<size * sizeof(element)>>(
                            launcher, problem, context.validate);
                      });
  if (problem.cache.kScale.isPerToken)
    launchMove<Walk<sizeof(float)>>(launcher, problem, context.validate);
  if (problem.cache.summaries.data)
    launcher.append(problem.refresh);
  return launcher.finish(problem.plan);
}
