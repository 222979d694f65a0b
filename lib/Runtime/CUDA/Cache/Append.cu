//===- Append.cu - New tokens into the cache, and their summaries ---------===//
//
// A block takes one head of one page.
//
//===----------------------------------------------------------------------===//

#include "CUDA/Elements.cuh"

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

namespace {
/// Eight channels of a key in the type of the summaries, rounded down and up.
struct Bounds {
  uint4 low, high;
};

/// Eight channels of one head of one slot. The token is negative unless new.
struct Place {
  int page, head, slot, channel, token;
};
} // namespace

SPARSE_ATTN_DEVICE static Bounds copySlot(const AppendProblem &problem,
                                          Place at) {
  auto load = [](const char *from) {
    return __ldcg(reinterpret_cast<const uint4 *>(from));
  };
  // nvcc would split a plain store into four.
  auto store = [](char *to, uint4 vector) {
    asm volatile("st.global.v4.u32 [%0], {%1,%2,%3,%4};" ::"l"(to),
                 "r"(vector.x), "r"(vector.y), "r"(vector.z), "r"(vector.w)
                 : "memory");
  };
  auto [page, head, slot, channel, token] = at;
  int offset = channel * int(sizeof(Half));
  char *cached = problem.cache.k.at(page, head, slot) + offset;
  uint4 key = load(token < 0 ? cached : problem.k.at(token, head) + offset);
  if (token >= 0) {
    store(problem.cache.v.at(page, head, slot) + offset,
          load(problem.v.at(token, head) + offset));
    store(cached, key);
  }
  return {key, key};
}

SPARSE_ATTN_DEVICE static uint2 quantize(const float (&values)[8],
                                         float scale) {
  auto four = [&](int i) {
    return __nv_fp8x4_e4m3(float4{values[i] / scale, values[i + 1] / scale,
                                  values[i + 2] / scale, values[i + 3] / scale})
        .__x;
  };
  return {four(0), four(4)};
}

template <typename Summary, int RowLanes>
SPARSE_ATTN_DEVICE static Bounds quantizeSlot(const AppendProblem &problem,
                                              Place at) {
  const PagedCache &cache = problem.cache;
  auto *cached = reinterpret_cast<uint2 *>(
      cache.k.at(at.page, at.head, at.slot, at.channel));
  float *cachedScale = cache.kScale.at(at.page, at.head, at.slot);
  float keys[8], values[8], scale = *cachedScale;
  uint2 codes;
  if (at.token < 0) {
    codes = *cached;
  } else {
    withType(problem.tokenType, [&]<typename Token>(Token) {
      loadValues<Token, 8>(problem.k.at(at.token, at.head, at.channel), keys);
      loadValues<Token, 8>(problem.v.at(at.token, at.head, at.channel), values);
    });
    if (cache.kScale.isPerToken) {
      float largest = 0;
      for (float key : keys)
        largest = fmaxf(largest, fabsf(key));
      unsigned row = kAllLanes >> (kWarpSize - RowLanes)
                                      << (laneId() & -RowLanes);
      scale = AppendProblem::scaleFor(
          __uint_as_float(__reduce_max_sync(row, __float_as_uint(largest))));
      if (at.channel == 0)
        *cachedScale = scale;
    }
    bool isCoded = problem.tokenType == FloatType::E4M3;
    *cached = codes = quantize(keys, isCoded ? 1 : scale);
    *reinterpret_cast<uint2 *>(
        cache.v.at(at.page, at.head, at.slot, at.channel)) =
        quantize(values, isCoded ? 1 : cache.vScale.ofHead(at.head));
  }
  if (!cache.summaries.data)
    return {};

  unpackVector<E4M3>(codes, keys);
  auto pair = [&](int i, bool isUp) {
    auto round = [&](float key) -> uint32_t {
      if constexpr (kIsBF16<Summary>)
        return __bfloat16_as_ushort(isUp ? __float2bfloat16_ru(key)
                                         : __float2bfloat16_rd(key));
      else
        return __half_as_ushort(isUp ? __float2half_ru(key)
                                     : __float2half_rd(key));
    };
    return round(keys[i] * scale) | round(keys[i + 1] * scale) << 16;
  };
  auto bound = [&](bool isUp) {
    return uint4{pair(0, isUp), pair(2, isUp), pair(4, isUp), pair(6, isUp)};
  };
  return {bound(false), bound(true)};
}

/// `Element` is the type of the summaries.
template <typename Element, int HeadSize, bool Quantizes>
static __global__
__launch_bounds__(kRows *HeadSize / kVectorHalves) void appendKernel(
    const __grid_constant__ AppendProblem problem, Divisor heads) {
  constexpr int kRowLanes = HeadSize / kVectorHalves;
  const PagedCache &cache = problem.cache;
  auto [number, head] = heads.divide(int(blockIdx.x));
  int row = int(threadIdx.x / kRowLanes), lane = int(threadIdx.x % kRowLanes);
  prepareAndAwaitInputs(problem);
  auto [page, firstNew, end, token] =
      problem.piece(findOwner(problem, number), number,
                    [&](const Fault &fault) { record(problem.plan, fault); });
  if (page < 0)
    return;

  bool summarizes = cache.summaries.data;
  uint32_t top = packPair<Element>(INFINITY, INFINITY);
  uint4 least = {top, top, top, top}, negatedMost = least;
#pragma unroll 1
  for (int slot = (summarizes ? 0 : firstNew) + row; slot < end;
       slot += kRows) {
    Place place = {page, head, slot, lane * kVectorHalves,
                   problem.k.data && slot >= firstNew ? token + slot : -1};
    Bounds key = Quantizes ? quantizeSlot<Element, kRowLanes>(problem, place)
                           : copySlot(problem, place);
    lower<Element>(least, key.low, 0);
    lower<Element>(negatedMost, key.high, kSigns);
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
  Divisor heads = Divisor::of(cache.kvHeads());
  withHalfType(cache.summaryType, [&](auto element) {
    withHeadSize(cache.headSize(), [&](auto size) {
      if (cache.type == FloatType::E4M3)
        launch<appendKernel<decltype(element), size, true>>(grid, problem,
                                                            heads);
      else
        launch<appendKernel<decltype(element), size, false>>(grid, problem,
                                                             heads);
    });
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
