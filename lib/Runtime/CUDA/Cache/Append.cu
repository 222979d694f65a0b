//===- Append.cu - New tokens into the cache, and their summaries ---------===//
//
// A block takes one head of one page.
//
//===----------------------------------------------------------------------===//

#include "CUDA/Device.cuh"

using namespace sparse_attn;
using namespace sparse_attn::gpu;

/// The slots that a block takes at once.
static constexpr int kRows = 16;
/// The sign bits of a pair. Maxima are kept negated, so that all are minima.
static constexpr uint32_t kSigns = 0x80008000;

template <typename Element>
SPARSE_ATTN_DEVICE static void lower(uint4 &least, uint4 pairs, uint32_t flip) {
  least = {pairMin<Element>(least.x, pairs.x ^ flip),
           pairMin<Element>(least.y, pairs.y ^ flip),
           pairMin<Element>(least.z, pairs.z ^ flip),
           pairMin<Element>(least.w, pairs.w ^ flip)};
}

/// As `Plan::findOwner`, with each lane at one request, for fewer loads in a
/// row.
SPARSE_ATTN_DEVICE static int findOwner(const AppendProblem &problem,
                                        int number) {
  int first = 0;
  for (int count = problem.lengths.requests; count > 1;) {
    int step = ceilDiv(count, kWarpSize), own = laneId() * step;
    bool hasStarted =
        own > 0 && own < count && problem.firstPieceOf(first + own) <= number;
    int skipped = __popc(__ballot_sync(kAllLanes, hasStarted)) * step;
    first += skipped;
    count = std::min(step, count - skipped);
  }
  return first;
}

template <typename Element, int HeadSize>
static __global__
__launch_bounds__(kRows *HeadSize / kVectorHalves) void appendKernel(
    const __grid_constant__ AppendProblem problem, Divisor heads) {
  constexpr int kRowLanes = HeadSize / kVectorHalves;
  const PagedCache &cache = problem.cache;
  auto [number, head] = heads.divide(int(blockIdx.x));
  int row = int(threadIdx.x / kRowLanes), lane = int(threadIdx.x % kRowLanes);
  int channel = lane * kVectorHalves;
  prepareAndAwaitInputs(problem);
  auto [page, firstNew, end, token] =
      problem.piece(findOwner(problem, number), number,
                    [&](const Fault &fault) { record(problem.plan, fault); });
  if (page < 0)
    return;

  auto load = [](const Half *from) {
    return __ldcg(reinterpret_cast<const uint4 *>(from));
  };
  // nvcc would split a plain store into four.
  auto store = [](Half *to, uint4 vector) {
    asm volatile("st.global.v4.u32 [%0], {%1,%2,%3,%4};" ::"l"(to),
                 "r"(vector.x), "r"(vector.y), "r"(vector.z), "r"(vector.w)
                 : "memory");
  };
  bool summarizes = cache.summaries.data;
  uint32_t top = packPair<Element>(INFINITY, INFINITY);
  uint4 least = {top, top, top, top}, negatedMost = least;
#pragma unroll 1
  for (int slot = (summarizes ? 0 : firstNew) + row; slot < end;
       slot += kRows) {
    bool isNew = problem.k.data && slot >= firstNew;
    Half *cached = cache.k.at(page, head, slot, channel);
    uint4 key =
        load(isNew ? problem.k.at(token + slot, head, channel) : cached);
    if (isNew) {
      store(cache.v.at(page, head, slot, channel),
            load(problem.v.at(token + slot, head, channel)));
      store(cached, key);
    }
    lower<Element>(least, key, 0);
    lower<Element>(negatedMost, key, kSigns);
  }
  if (!summarizes)
    return;

  __shared__ uint4 bounds[kRows][2][kRowLanes];
  bounds[row][0][lane] = least;
  bounds[row][1][lane] = negatedMost;
  __syncthreads();
  if (threadIdx.x >= HeadSize)
    return;
  uint32_t pair = top;
#pragma unroll
  for (auto &ofRow : bounds)
    pair = pairMin<Element>(pair,
                            reinterpret_cast<uint32_t *>(ofRow)[threadIdx.x]);
  unsigned side = threadIdx.x / (HeadSize / 2);
  *reinterpret_cast<uint32_t *>(cache.summaries.at(
      page, head, side, threadIdx.x * 2 % HeadSize)) = pair ^ side * kSigns;
}

void Launcher::append(const AppendProblem &problem) {
  const PagedCache &cache = problem.cache;
  Grid grid = {int64_t(problem.pieces()) * cache.kvHeads(),
               kRows * cache.headSize() / kVectorHalves};
  withTypeAndHeadSize(cache.isBF16, cache.headSize(),
                      [&](auto element, auto size) {
                        launch<appendKernel<decltype(element), size>>(
                            grid, problem, Divisor::of(cache.kvHeads()));
                      });
}

Fault gpu::run(Verdict &verdict, const SparseAttnContext &context,
               const AppendProblem &problem) {
  Launcher launcher(verdict, context);
  // The kernel only skips a bad request, so the plan must name it.
  if (context.validate)
    launcher.makePlan(problem.lengths, problem.plan);
  launcher.append(problem);
  return launcher.finish(problem.plan);
}
