//===- NarrowMixer.cuh - Loading tiles, and mixing them --------*- CUDA -*-===//

#ifndef SPARSEATTN_LIB_RUNTIME_CUDA_MLA_NARROWMIXER_CUH
#define SPARSEATTN_LIB_RUNTIME_CUDA_MLA_NARROWMIXER_CUH

#include "CUDA/Mla/Narrow.cuh"

namespace sparse_attn::gpu::mla {

template <typename Storage>
class NarrowMixer {
public:
  SPARSE_ATTN_DEVICE NarrowMixer(const MlaProblem &problem, Storage &storage,
                                 List list, int warp)
      : problem(problem), storage(storage), list(list), warp(warp) {}

  SPARSE_ATTN_DEVICE void loadFirstTiles() {
    int indices[kStages];
#pragma unroll
    for (int step = 0; step < kStages; ++step)
      indices[step] = indexIn(step);
#pragma unroll
    for (int step = 0; step < kStages; ++step)
      load(step, indices[step]);
  }

  SPARSE_ATTN_DEVICE void mix(unsigned step) {
    int stage = storage.pipe.stage(step), coming = indexIn(step + kStages);
    storage.pipe.awaitEmpty(step + kStages);
    float2 shrink = storage.shrinks[stage][mma::group()];
    if (__any_sync(kAllLanes, shrink.x != 1 || shrink.y != 1)) [[unlikely]]
      mma::scaleRows(mixed, {shrink.x, shrink.y});
    multiply(stage);
    syncWarps<Storage::kWarps>(kMixBarrier);
    load(step + kStages, coming);
  }

  /// A barrier must follow the scorers' `finish`.
  SPARSE_ATTN_DEVICE void store() {
    Task task = Task::get(problem, int(blockIdx.x));
    float2 factors = storage.factors[mma::group()];
    mma::scaleRows(mixed, {factors.x, factors.y});
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      int head = task.group * kNarrowHeads + mma::laneRow(half);
      if (head >= problem.heads())
        return;
      auto *pairs = reinterpret_cast<uint32_t *>(
          problem.out.at(task.part, task.token, head, warp * kGroupChannels));
#pragma unroll
      for (int step = 0; step < Storage::kGroupSteps; ++step, pairs += 8) {
        const float *own = mixed + 8 * step + 2 * half;
        auto pack = packPair<__nv_bfloat16>;
        if constexpr (kIsPacked) {
          reinterpret_cast<uint2 *>(pairs)[mma::member()] = {
              pack(own[0], own[4]), pack(own[1], own[5])};
        } else {
          pairs[mma::member()] = pack(own[0], own[1]);
          pairs[mma::member() + 4] = pack(own[4], own[5]);
        }
      }
    }
  }

private:
  static constexpr bool kIsPacked = Storage::kIsPacked;
  static constexpr int kStages = Storage::kStages, kSlots = Storage::kSlots,
                       kGroupVectors = Storage::kGroupVectors;
  static constexpr int kOwnSlots = kSlots / Storage::kWarps;
  using Element = Latent<kIsPacked>;

  SPARSE_ATTN_DEVICE int indexIn(unsigned step) const {
    return list.at(int(step) * kSlots + warp * kOwnSlots +
                   laneId() % kOwnSlots);
  }

  SPARSE_ATTN_DEVICE void load(unsigned step, int index) {
    if (int(step) * kSlots >= list.left)
      return;
    int stage = storage.pipe.stage(step), first = warp * kOwnSlots;
    if (laneId() < kOwnSlots)
      storage.biases[stage][first + laneId()] =
          biasOf(problem, int(blockIdx.x), index);
    if constexpr (kIsPacked)
      storage.tiles[stage].template copy<kOwnSlots>(first,
                                                    problem.slotAt(index));
    else
      copyRows<kOwnSlots, kSlotChannels * sizeof(Half)>(
          storage.tiles[stage], first, problem.slotAt(index));
    storage.pipe.publishCopies(step);
  }

  /// From packed slots, each two results are the even and the odd channels
  /// of 16.
  SPARSE_ATTN_DEVICE void multiply(int stage) {
#pragma unroll
    for (int first = 0; first < kSlots; first += mma::kDepth) {
      uint2 early = storage.weightsOf(stage, warp, first / mma::kColumns),
            late = storage.weightsOf(stage, warp, first / mma::kColumns + 1);
      uint32_t weights[] = {early.x, early.y, late.x, late.y};
      auto vectors = storage.vectorsOf(stage, first + laneId() % 16,
                                       warp * kGroupVectors + laneId() / 16);
#pragma unroll
      for (int vector = 0; vector < kGroupVectors; vector += 2) {
        uint32_t values[4];
        mma::load<true>(values, vectors(vector));
#pragma unroll
        for (int i = 0; i < 2; ++i) {
          if constexpr (kIsPacked) {
            uint2 low = widenQuad(__byte_perm(values[2 * i], 0, 0x3120)),
                  high = widenQuad(__byte_perm(values[2 * i + 1], 0, 0x3120));
            mma::multiplyAdd<Element>(mixed + 8 * (vector + i), weights,
                                      {low.x, high.x});
            mma::multiplyAdd<Element>(mixed + 8 * (vector + i) + 4, weights,
                                      {low.y, high.y});
          } else {
            mma::multiplyAdd<Element>(mixed + 4 * (vector + i), weights,
                                      {values[2 * i], values[2 * i + 1]});
          }
        }
      }
    }
  }

  const MlaProblem &problem;
  Storage &storage;
  const List list;
  const int warp;
  float mixed[kGroupChannels / 2] = {};
};

} // namespace sparse_attn::gpu::mla

#endif // SPARSEATTN_LIB_RUNTIME_CUDA_MLA_NARROWMIXER_CUH
