//===- Append.cu - New tokens into the cache, and their summaries ---------===//
//
// A warp takes one head of one page.
//
//===----------------------------------------------------------------------===//

#include "CUDA/Device.cuh"

using namespace sparse_attn;
using namespace sparse_attn::gpu;

static constexpr int kWarps = 4;

template <typename Combine>
SPARSE_ATTN_DEVICE static uint4 eachPair(uint4 a, uint4 b, Combine combine) {
  return {combine(a.x, b.x), combine(a.y, b.y), combine(a.z, b.z),
          combine(a.w, b.w)};
}

template <typename Element, int HeadSize>
static __global__ __launch_bounds__(kWarps *kWarpSize) void appendKernel(
    const __grid_constant__ AppendProblem problem, Divisor heads) {
  constexpr int kRowLanes = HeadSize / kVectorHalves;
  constexpr int kRowsAtOnce = kWarpSize / kRowLanes, kBatch = 16 / kRowsAtOnce;
  const PagedCache &cache = problem.cache;
  auto [number, head] = heads.divide(int(blockIdx.x) * kWarps + warpId());
  prepareAndAwaitInputs(problem);
  if (number >= problem.pieces())
    return;
  auto [page, firstNew, end, token] = problem.piece(
      number, [&](const Fault &fault) { record(problem.plan, fault); });
  if (page < 0)
    return;

  int channel = laneId() % kRowLanes * kVectorHalves;
  auto vector = []<typename T>(T *row) -> auto & {
    return *reinterpret_cast<std::conditional_t<std::is_const_v<T>, const uint4, uint4> *>(row);
  };
  bool summarizes = cache.summaries.data;
  uint32_t up = packPair<Element>(INFINITY, INFINITY), down = up | 0x80008000;
  uint4 least = {up, up, up, up}, most = {down, down, down, down};
  for (int first = (summarizes ? 0 : firstNew) + laneId() / kRowLanes;
       first < end; first += kBatch * kRowsAtOnce) {
    // All loads of a batch go before its stores, so that they overlap.
    uint4 keys[kBatch], values[kBatch];
    auto isNew = [&](int slot) { return problem.k.data && slot >= firstNew; };
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      int slot = first + i * kRowsAtOnce;
      if (slot < end)
        keys[i] = vector(isNew(slot) ? problem.k.at(token + slot, head, channel)
                                     : cache.k.at(page, head, slot, channel));
      if (slot < end && isNew(slot))
        values[i] = vector(problem.v.at(token + slot, head, channel));
    }
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      int slot = first + i * kRowsAtOnce;
      if (slot >= end)
        break;
      least = eachPair(least, keys[i], pairMin<Element>);
      most = eachPair(most, keys[i], pairMax<Element>);
      if (isNew(slot)) {
        vector(cache.k.at(page, head, slot, channel)) = keys[i];
        vector(cache.v.at(page, head, slot, channel)) = values[i];
      }
    }
  }
  if (!summarizes)
    return;

#pragma unroll
  for (int lanes = kRowLanes; lanes < kWarpSize; lanes *= 2) {
    least = eachPair(least, least, [&](uint32_t own, uint32_t) {
      return pairMin<Element>(own, __shfl_xor_sync(kAllLanes, own, lanes));
    });
    most = eachPair(most, most, [&](uint32_t own, uint32_t) {
      return pairMax<Element>(own, __shfl_xor_sync(kAllLanes, own, lanes));
    });
  }
  if (int side = laneId() / kRowLanes; side < 2)
    vector(cache.summaries.at(page, head, side, channel)) = side ? most : least;
}

void Launcher::append(const AppendProblem &problem) {
  const PagedCache &cache = problem.cache;
  Grid grid = {ceilDiv(problem.pieces() * cache.kvHeads(), kWarps),
               kWarps * kWarpSize};
  withTypeAndHeadSize(cache.isBF16, cache.headSize(), [&](auto element, auto size) {
    launch<appendKernel<decltype(element), size>>(grid, problem,
                                                  Divisor::of(cache.kvHeads()));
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
