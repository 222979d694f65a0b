//===- Narrow.cuh - What the narrow kernel shares --------------*- CUDA -*-===//
//
// A block takes one task of 16 heads, with mma.sync. Each of four warps holds
// all the queries, and weighs eight slots of a tile. Each of four then mixes
// one group of channels. Packed slots are widened in registers, which is exact.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSEATTN_LIB_RUNTIME_CUDA_MLA_NARROW_CUH
#define SPARSEATTN_LIB_RUNTIME_CUDA_MLA_NARROW_CUH

#include "CUDA/Mla/PackedTile.cuh"
#include "CUDA/Mla/Softmax.cuh"
#include "CUDA/Tile.cuh"

namespace sparse_attn::gpu::mla {

template <bool IsPacked, int Stages>
struct NarrowStorage {
  static constexpr bool kIsPacked = IsPacked;
  static constexpr int kWarps = kScaleGroups, kSlots = kWarps * mma::kColumns,
                       kStages = Stages;
  static constexpr int kGroupSteps = kGroupChannels / mma::kDepth;
  static constexpr int kGroupVectors =
      kGroupChannels * (IsPacked ? 1 : 2) / kVectorBytes;

  std::conditional_t<IsPacked, PackedTile<kSlots>,
                     SharedTile<kSlots, kSlotChannels * sizeof(Half)>>
      tiles[Stages];
  /// Each group of packed channels has weights of its own.
  std::conditional_t<IsPacked, uint2[kScaleGroups][kWarps][kWarpSize], char>
      weights[Stages];
  uint4 ropeQueries[kRopeChannels / mma::kDepth][kWarpSize];
  alignas(8) float biases[Stages][kSlots];
  /// These have a value for each of a lane's two rows.
  float2 shrinks[Stages][mma::kRows / 2], factors[mma::kRows / 2],
      exchange[kWarps][mma::kRows / 2];
  /// A stage is full once it is loaded, and counts as empty once it is weighed.
  Pipeline<Stages> pipe;

  /// The lane's operand for a band of eight slots. Those of bf16 slots take the
  /// place of their rope channels, which leaves room for another stage.
  SPARSE_ATTN_DEVICE uint2 &weightsOf(int stage, int group, int band) {
    if constexpr (IsPacked)
      return weights[stage][group][band][laneId()];
    else
      return reinterpret_cast<uint2 *>(tiles[stage].at(
          band * kPanelRows, kLatentChannels / kVectorHalves))[laneId()];
  }

  /// Gives a function from a constant to the vector of a slot that is that far
  /// past `first`. The two must have no bit in common.
  SPARSE_ATTN_DEVICE auto vectorsOf(int stage, int slot, int first) {
    if constexpr (IsPacked)
      return [row = tiles[stage].row(slot).from(first)](int later) {
        return row.at(later);
      };
    else
      return [tile = &tiles[stage], slot, first](int later) {
        return tile->at(slot, first, later);
      };
  }
};

} // namespace sparse_attn::gpu::mla

#endif // SPARSEATTN_LIB_RUNTIME_CUDA_MLA_NARROW_CUH
