//===- Narrow.cuh - MLA for 16 heads at a time, with mma.sync --*- CUDA -*-===//
//
// A block takes one task. Each warp holds all its queries, and loads and weighs a
// quarter of a tile's slots. The warps then exchange their weights, and each mixes
// one group of channels. Packed slots are widened in registers, which is exact.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSEATTN_LIB_RUNTIME_CUDA_MLA_NARROW_CUH
#define SPARSEATTN_LIB_RUNTIME_CUDA_MLA_NARROW_CUH

#include "CUDA/Mla/PackedTile.cuh"
#include "CUDA/Mla/Softmax.cuh"
#include "CUDA/Tile.cuh"

namespace sparse_attn::gpu::mla {

template <bool IsPacked>
class NarrowAttention {
public:
  static constexpr int kWarps = kScaleGroups, kThreads = kWarps * kWarpSize;
  static constexpr int kSlots = IsPacked ? SLOTS : 32, kStages = 2;
  using Tile = std::conditional_t<IsPacked, PackedTile<kSlots>, SharedTile<kSlots, kSlotChannels * sizeof(Half)>>;

  struct Storage {
    Tile tiles[kStages];
    /// The weights as operands, for each group of channels that has its own.
    uint2 weights[IsPacked ? kScaleGroups : 1][kSlots / mma::kColumns][kWarpSize];
    uint4 ropeQueries[kRopeChannels / mma::kDepth][kWarpSize];
    Column<IsPacked> columns[kStages][kSlots];
    float2 exchange[kWarps][mma::kRows / 2];
  };

  SPARSE_ATTN_DEVICE NarrowAttention(const MlaProblem &problem, Storage &storage)
      : problem(problem), storage(storage) {}

  SPARSE_ATTN_DEVICE void run() {
    List list(problem, task);
    int tiles = ceilDiv(list.left, kSlots), ownSlot = firstSlot + laneId() % kOwnSlots;
    int first = list.at(ownSlot), second = list.at(kSlots + ownSlot);
    fetch(0, first);
    fetch(1, second);
    loadQueries();
    for (int step = 0; step < tiles; ++step) {
      int stage = step % kStages, coming = list.at((step + kStages) * kSlots + ownSlot);
      asm volatile("cp.async.wait_group %0;" ::"n"(kStages - 1) : "memory");
      __syncwarp();
      Logits logits;
      score(stage, logits);
      weigh(stage, logits);
      __syncthreads();
      mix(storage.tiles[stage]);
      __syncthreads();
      fetch(stage, coming);
    }
    awaitCopies();
    store();
  }

private:
  using Element = Latent<IsPacked>;
  static constexpr int kOwnSlots = kSlots / kWarps, kOwnBands = kOwnSlots / mma::kColumns;
  static constexpr int kGroupSteps = kGroupChannels / mma::kDepth;
  static constexpr int kGroupVectors = kGroupChannels * (IsPacked ? 1 : 2) / kVectorBytes;
  static constexpr int kRopeVector =
      (IsPacked ? kPackedRopeOffset : kLatentChannels * sizeof(Half)) / kVectorBytes;
  using Logits = float[4 * kOwnBands];

  SPARSE_ATTN_DEVICE void fetch(int stage, int index) {
    if (laneId() < kOwnSlots)
      storage.columns[stage][firstSlot + laneId()].bias = biasOf(problem, int(blockIdx.x), index);
    if constexpr (IsPacked)
      storage.tiles[stage].template copy<kOwnSlots>(firstSlot, problem.slotAt(index));
    else
      copyRows<kOwnSlots, Tile::kRowBytes>(storage.tiles[stage], firstSlot, problem.slotAt(index));
    asm volatile("cp.async.commit_group;" ::: "memory");
  }

  SPARSE_ATTN_DEVICE void loadQueries() {
    uint32_t rope[4];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      int head = std::min(firstHead + mma::laneRow(half), problem.heads() - 1);
      const auto *pairs = reinterpret_cast<const uint32_t *>(problem.q.at(task.token, head));
      // A lane has four neighbours of an e4m3 key, and so needs those of a query.
#pragma unroll
      for (int step = 0; step < kScaleGroups * kGroupSteps; ++step) {
        const uint32_t *own = pairs + step * 8;
        uint2 words = IsPacked ? reinterpret_cast<const uint2 *>(own)[mma::member()]
                               : uint2{own[mma::member()], own[mma::member() + 4]};
        queries[step][half] = words.x;
        queries[step][half + 2] = words.y;
      }
      pairs += (kLatentChannels + warp * mma::kDepth) / 2 + mma::member();
      rope[half] = pairs[0];
      rope[half + 2] = pairs[4];
    }
    storage.ropeQueries[warp][laneId()] = {rope[0], rope[1], rope[2], rope[3]};
    if constexpr (IsPacked)
      normalize(queries, queryPowers);
    __syncthreads();
  }

  /// Gives a function from a constant to the vector of a slot that is that far
  /// past `first`. The two must have no bit in common.
  SPARSE_ATTN_DEVICE static auto vectorsOf(Tile &tile, int slot, int first) {
    if constexpr (IsPacked)
      return [row = tile.row(slot).from(first)](int later) { return row.at(later); };
    else
      return [&tile, slot, first](int later) { return tile.at(slot, first, later); };
  }

  /// Adds the products with four vectors of each of eight slots.
  template <typename Type>
  SPARSE_ATTN_DEVICE static void multiply(float *sums, const uint32_t (*rows)[4], const void *vector) {
    uint32_t keys[4];
    mma::load<false>(keys, vector);
#pragma unroll
    for (int i = 0; i < (kIsE4M3<Type> ? 4 : 2); ++i) {
      if constexpr (kIsE4M3<Type>) {
        uint2 wide = widenQuad(keys[i]);
        mma::multiplyAdd<__half>(sums, rows[i], {wide.x, wide.y});
      } else {
        mma::multiplyAdd<Type>(sums, rows[i], {keys[2 * i], keys[2 * i + 1]});
      }
    }
  }

  SPARSE_ATTN_DEVICE float4 scalesOf(int stage, int i) const {
    if constexpr (IsPacked)
      return *reinterpret_cast<const float4 *>(
          storage.tiles[stage].row(firstSlot + mma::column(i)).at(Tile::kScaleVector));
    else
      return {1, 1, 1, 1};
  }

  SPARSE_ATTN_DEVICE void score(int stage, Logits &logits) {
    Column<IsPacked> *columns = storage.columns[stage] + firstSlot;
    if constexpr (IsPacked) {
      if (laneId() < kOwnSlots) {
        uint4 bits = *storage.tiles[stage].row(firstSlot + laneId()).at(Tile::kScaleVector);
        columns[laneId()] = Column<true>::get(columns[laneId()].bias,
            Power::below(std::max({bits.x << 1, bits.y << 1, bits.z << 1, bits.w << 1}) >> 1));
      }
      __syncwarp();
    }
#pragma unroll
    for (int band = 0; band < kOwnBands; ++band) {
      auto vectors = vectorsOf(storage.tiles[stage], firstSlot + band * mma::kColumns + laneId() % 8, laneId() / 8);
      float products[kScaleGroups][4] = {}, rope[4] = {};
#pragma unroll
      for (int vector = 0; vector < kGroupVectors; vector += 4) {
#pragma unroll
        for (int g = 0; g < kScaleGroups; ++g)
          multiply<std::conditional_t<IsPacked, E4M3, Element>>(
              products[g], queries + g * kGroupSteps + vector * kGroupSteps / kGroupVectors,
              vectors(g * kGroupVectors + vector));
      }
#pragma unroll
      for (int step = 0; step < kRopeChannels / mma::kDepth; step += 2) {
        uint32_t rows[2][4];
#pragma unroll
        for (int i = 0; i < 2; ++i)
          *reinterpret_cast<uint4 *>(rows[i]) = storage.ropeQueries[step + i][laneId()];
        multiply<__nv_bfloat16>(rope, rows, vectors(kRopeVector + 2 * step));
      }
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        float4 scales = scalesOf(stage, 4 * band + i);
        float latent = products[0][i] * scales.x + products[1][i] * scales.y +
                       products[2][i] * scales.z + products[3][i] * scales.w;
        logits[4 * band + i] = fmaf(latent, queryPowers[mma::rowHalf(i)].value, rope[i]);
      }
    }
    float scale = problem.scale * kLog2E;
    softmax.finishLogits(logits, {scale, scale}, columns);
  }

  /// Combines two values over the rows that they are of, in all warps.
  template <typename Combine>
  SPARSE_ATTN_DEVICE void acrossWarps(float (&values)[2], Combine combine) {
    storage.exchange[warp][mma::group()] = {mma::acrossRow(values[0], combine), mma::acrossRow(values[1], combine)};
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kWarps; ++i) {
      float2 other = storage.exchange[i][mma::group()];
      values[0] = i ? combine(values[0], other.x) : other.x;
      values[1] = i ? combine(values[1], other.y) : other.y;
    }
  }

  SPARSE_ATTN_DEVICE void weigh(int stage, Logits &logits) {
    float best[] = {-INFINITY, -INFINITY};
#pragma unroll
    for (int i = 0; i < 4 * kOwnBands; ++i)
      best[mma::rowHalf(i)] = fmaxf(best[mma::rowHalf(i)], logits[i]);
    if (__syncthreads_or(softmax.isTooHigh(best[0], 0) || softmax.isTooHigh(best[1], 1))) [[unlikely]] {
      float shrink[2];
      acrossWarps(best, fmaxf);
      softmax.raise(best, shrink);
      mma::scaleRows(mixed, shrink);
    }
    const Column<IsPacked> *columns = storage.columns[stage] + firstSlot;
    softmax.weigh(logits, columns);
#pragma unroll
    for (int band = 0; band < kOwnBands; ++band) {
      float *own = logits + 4 * band;
      float4 even = scalesOf(stage, 4 * band), odd = scalesOf(stage, 4 * band + 1);
      if constexpr (IsPacked) {
#pragma unroll
        for (int i = 0; i < 4; ++i)
          own[i] *= columns[mma::column(4 * band + i)].power.inverse();
      }
      float2 scales[] = {{even.x, odd.x}, {even.y, odd.y}, {even.z, odd.z}, {even.w, odd.w}};
#pragma unroll
      for (int g = 0; g < (IsPacked ? kScaleGroups : 1); ++g)
        storage.weights[g][warp * kOwnBands + band][laneId()] = {
            packPair<Element>(own[0] * scales[g].x, own[1] * scales[g].y),
            packPair<Element>(own[2] * scales[g].x, own[3] * scales[g].y)};
    }
  }

  /// From packed slots, each two results are the even and the odd channels of 16.
  SPARSE_ATTN_DEVICE void mix(Tile &tile) {
#pragma unroll
    for (int first = 0; first < kSlots; first += mma::kDepth) {
      auto *bands = storage.weights[IsPacked ? warp : 0] + first / mma::kColumns;
      uint2 early = bands[0][laneId()], late = bands[1][laneId()];
      uint32_t weights[] = {early.x, early.y, late.x, late.y};
      auto vectors = vectorsOf(tile, first + laneId() % 16, warp * kGroupVectors + laneId() / 16);
#pragma unroll
      for (int vector = 0; vector < kGroupVectors; vector += 2) {
        uint32_t values[4];
        mma::load<true>(values, vectors(vector));
#pragma unroll
        for (int i = 0; i < 2; ++i) {
          if constexpr (IsPacked) {
            uint2 low = widenQuad(__byte_perm(values[2 * i], 0, 0x3120)),
                  high = widenQuad(__byte_perm(values[2 * i + 1], 0, 0x3120));
            mma::multiplyAdd<Element>(mixed + 8 * (vector + i), weights, {low.x, high.x});
            mma::multiplyAdd<Element>(mixed + 8 * (vector + i) + 4, weights, {low.y, high.y});
          } else {
            mma::multiplyAdd<Element>(mixed + 4 * (vector + i), weights, {values[2 * i], values[2 * i + 1]});
          }
        }
      }
    }
  }

  SPARSE_ATTN_DEVICE void store() {
    float factors[2];
    softmax.finish(problem, task, firstHead, /*writesLse=*/warp == 0, factors,
                   [&](float (&weights)[2]) { acrossWarps(weights, cuda::std::plus<>()); });
    mma::scaleRows(mixed, factors);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      int head = firstHead + mma::laneRow(half);
      if (head >= problem.heads())
        return;
      auto *pairs = reinterpret_cast<uint32_t *>(problem.out.at(task.part, task.token, head, warp * kGroupChannels));
#pragma unroll
      for (int step = 0; step < kGroupSteps; ++step, pairs += 8) {
        const float *own = mixed + 8 * step + 2 * half;
        auto pack = packPair<__nv_bfloat16>;
        if constexpr (IsPacked) {
          reinterpret_cast<uint2 *>(pairs)[mma::member()] = {pack(own[0], own[4]), pack(own[1], own[5])};
        } else {
          pairs[mma::member()] = pack(own[0], own[1]);
          pairs[mma::member() + 4] = pack(own[4], own[5]);
        }
      }
    }
  }

  const MlaProblem &problem;
  Storage &storage;
  const Task task = Task::get(problem, int(blockIdx.x));
  const int warp = warpId(), firstSlot = warp * kOwnSlots;
  const int firstHead = task.group * kNarrowHeads;
  uint32_t queries[kScaleGroups * kGroupSteps][4];
  Power queryPowers[2] = {{1}, {1}};
  Softmax<IsPacked> softmax;
  float mixed[kGroupChannels / 2] = {};
};

} // namespace sparse_attn::gpu::mla

#endif // SPARSEATTN_LIB_RUNTIME_CUDA_MLA_NARROW_CUH
