//===- WideLoader.cuh - The ring of tiles of the wide kernel ---*- CUDA -*-===//
//
// A task's queries pass through the ring as a tile of their own, ahead of those
// of its slots.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSEATTN_LIB_RUNTIME_CUDA_MLA_WIDELOADER_CUH
#define SPARSEATTN_LIB_RUNTIME_CUDA_MLA_WIDELOADER_CUH

#include "CUDA/Mla/PackedTile.cuh"
#include "CUDA/Mla/Softmax.cuh"
#include "CUDA/Wgmma.cuh"

namespace sparse_attn::gpu::mla {

/// The warps that mix the values. Each also loads one band of every tile.
inline constexpr int kMixWarps = 2 * wgmma::kWarps;

using WideTile = SharedTile<kMlaTileSlots, kSlotChannels * sizeof(Half)>;
/// The panel of a tile that has the rope channels, and later its weights.
inline constexpr int kRopePanel =
    kLatentChannels * sizeof(Half) / kPanelRowBytes;
inline constexpr int kLatentSteps = kLatentChannels / mma::kDepth;
inline constexpr int kRopeVector = kLatentChannels / kVectorHalves;

/// A step with no slots has its task's queries, or marks the end.
struct alignas(8) Step {
  int task;
  /// Of the task, from this step on.
  int slots;
};

/// Multiplies bf16 values by a power of two.
SPARSE_ATTN_DEVICE uint32_t scalePair(uint32_t pair, float power) {
  asm("mul.bf16x2 %0, %0, %1;"
      : "+r"(pair)
      : "r"(packPair<__nv_bfloat16>(power, power)));
  return pair;
}
SPARSE_ATTN_DEVICE uint4 scaleVector(uint4 values, float power) {
  return {scalePair(values.x, power), scalePair(values.y, power),
          scalePair(values.z, power), scalePair(values.w, power)};
}

template <bool IsPacked>
struct WideStorage {
  static constexpr int kStages = IsPacked ? 2 : 3;
  /// The steps of the first product whose queries fit in registers.
  static constexpr int kHeldSteps = IsPacked ? 24 : 31;

  WideTile tiles[kStages];
  SharedTile<kWideHeads, kRopeChannels * sizeof(Half)> ropeQueries;
  SharedTile<kWideHeads, (kLatentSteps - kHeldSteps) * wgmma::kDepthBytes>
      lastQueries;
  /// Scoring turns the columns into a factor for each head's sums so far. On a
  /// step with no slots, that makes them the results of the task before.
  union {
    Column<IsPacked> columns[kMlaTileSlots];
    float factors[kWideHeads];
  } notes[kStages];
  Step steps[kStages];
  /// A stage is full once it is loaded, and counts as empty once it is scored.
  Pipeline<kStages> pipe;
  /// Packed slots, before they are widened.
  std::conditional_t<IsPacked, PackedTile<kMlaTileSlots>, char> packed;
};

/// One warp's part in filling the ring. It reads indices one step ahead.
template <bool IsPacked>
class WideLoader {
public:
  SPARSE_ATTN_DEVICE WideLoader(const MlaProblem &problem,
                                WideStorage<IsPacked> &storage, int warp)
      : problem(problem), storage(storage), warp(warp) {}

  /// Does what needs no free stage, so that it can run under a product.
  SPARSE_ATTN_DEVICE void prepare() {
    step = {uniform(coming.task), uniform(coming.slots)};
    source = nullptr;
    if (step.slots > 0) {
      bias = biasOf(problem, step.task, comingIndex);
      source = problem.slotAt(comingIndex);
      if constexpr (IsPacked)
        storage.packed.template copy<kPanelRows>(warp * kPanelRows, source);
      list.skip(kMlaTileSlots);
      coming.slots = std::max(list.left, 0);
      coming.task += coming.slots == 0 ? int(gridDim.x) : 0;
    } else if (step.task < countTasks(problem)) {
      Task task = Task::get(problem, step.task);
      list = List(problem, task);
      // Even an empty list has a tile, and its queries may hold anything.
      if (int head = task.group * kWideHeads + ownRow();
          head < problem.heads() && list.left > 0)
        source = problem.q.at(task.token, head);
      coming.slots = std::max(list.left, 1);
    }
    comingIndex = list.at(ownRow());
  }

  /// No other warp may still be reading the stage.
  SPARSE_ATTN_DEVICE void fill(unsigned number) {
    int stage = storage.pipe.stage(number);
    if (warp == 0 && laneId() == 0)
      storage.steps[stage] = step;
    Column<IsPacked> column = {bias};
    if (!IsPacked || step.slots == 0) {
      copyRows<kPanelRows, WideTile::kRowBytes>(storage.tiles[stage],
                                                warp * kPanelRows, source);
    } else if constexpr (IsPacked) {
      awaitCopies();
      column = Column<true>::get(bias, widen(storage.tiles[stage]));
      fenceAsync();
    }
    if (laneId() < kPanelRows)
      storage.notes[stage].columns[ownRow()] = column;
    storage.pipe.publishCopies(number);
  }

private:
  SPARSE_ATTN_DEVICE int ownRow() const {
    return warp * kPanelRows + laneId() % kPanelRows;
  }

  /// A lane does one group of one slot. Returns what that slot was divided by.
  SPARSE_ATTN_DEVICE Power widen(WideTile &tile) const {
    int row = ownRow(), group = laneId() / kPanelRows;
    // Addresses that the compiler worked out ahead would not fit in registers.
    asm volatile("" : "+r"(row), "+r"(group));
    auto slot = storage.packed.row(row);
    float scale =
        reinterpret_cast<const float *>(slot.at(kPackedScaleVector))[group];
    float most = fabsf(scale);
    for (int distance = kPanelRows; distance < kWarpSize; distance *= 2)
      most = fmaxf(most, __shfl_xor_sync(kAllLanes, most, distance));
    Power power = Power::below(most);
    // In two parts, so that only the product is rounded.
    scale *= power.inverse();
    __half2 high = __float2half2_rn(scale),
            low = __float2half2_rn(scale - __low2float(high));
    auto times = [&](uint32_t word) {
      __half2 pair = std::bit_cast<__half2_raw>(word);
      return std::bit_cast<uint32_t>(
          __half2_raw(__hfma2(pair, high, __hmul2(pair, low))));
    };
    auto dequantize = [&](uint32_t first, uint32_t second) {
      uint2 early = widenQuad(first), late = widenQuad(second);
      return uint4{times(early.x), times(early.y), times(late.x),
                   times(late.y)};
    };
    auto put = [&](int vector, int later, uint4 value) {
      *reinterpret_cast<uint4 *>(tile.at(row, vector, later)) = value;
    };
    constexpr int kVectors = kGroupChannels / kVectorBytes;
#pragma unroll
    for (int i = 0; i < kVectors; ++i) {
      uint4 codes = *slot.from(group * kVectors).at(i);
      put(2 * group * kVectors, 2 * i, dequantize(codes.x, codes.y));
      put(2 * group * kVectors, 2 * i + 1, dequantize(codes.z, codes.w));
    }
#pragma unroll
    for (int i = 0; i < 2; ++i)
      put(2 * group, kRopeVector + i,
          scaleVector(
              *slot.from(2 * group).at(kPackedRopeOffset / kVectorBytes + i),
              power.inverse()));
    return power;
  }

  const MlaProblem &problem;
  WideStorage<IsPacked> &storage;
  const int warp;
  Step step = {};
  const char *source = nullptr;
  float bias = 0;
  Step coming = {int(blockIdx.x), 0};
  int comingIndex = -1;
  List list;
};

} // namespace sparse_attn::gpu::mla

#endif // SPARSEATTN_LIB_RUNTIME_CUDA_MLA_WIDELOADER_CUH
