//===- Scoring.cuh - The indexer's products --------------------*- CUDA -*-===//
//
// A persistent kernel. The queries of a run stay in shared memory, and its keys
// stream past. Keys are the rows of each product, so that a lane adds up the
// heads of a token nearly alone.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSEATTN_LIB_RUNTIME_CUDA_INDEXER_SCORING_CUH
#define SPARSEATTN_LIB_RUNTIME_CUDA_INDEXER_SCORING_CUH

#include "CUDA/Wgmma.cuh"

namespace sparse_attn::gpu::indexer {

/// Each of these warpgroups has 128 heads of the run. If one would have all,
/// each takes its own tiles of keys instead. One more warpgroup loads.
inline constexpr int kGroups = 3, kGroupHeads = kRunHeads / kGroups;
inline constexpr int kComputeWarps = kGroups * wgmma::kWarps;
inline constexpr int kThreads = (kGroups + 1) * wgmma::kThreads;
inline constexpr int kTileKeys = wgmma::kRows;
/// A run is cut into parts at multiples of this.
inline constexpr int kPartKeys = kGroups * kTileKeys;

/// Some of the keys of one run.
struct Task {
  int token;
  /// Has no tokens when no task is left.
  Run run;
  int begin, end;
};

template <int HeadCount, bool ForHopper>
struct Storage {
  static constexpr int kHeads = HeadCount;
  static constexpr bool kIsForHopper = ForHopper;
  static constexpr int kStageTiles = ForHopper ? kGroups : 1;
  static constexpr int kKeyStages = 5, kTaskStages = ForHopper ? 2 : 1;

  SharedTile<kRunHeads, kIndexerHeadSize> q[kTaskStages];
  SharedTile<kTileKeys, kIndexerHeadSize> k[kKeyStages][kStageTiles];
  float scales[kKeyStages][kStageTiles][kTileKeys];
  alignas(8) float weights[kTaskStages][kRunHeads];
  Task tasks[kTaskStages];
  Pipeline<kKeyStages> keyPipe;
  /// These two hand over the same stage: its task at once, and its queries
  /// later.
  Pipeline<kTaskStages> taskPipe, queryPipe;

  SPARSE_ATTN_DEVICE void init() {
    keyPipe.init(kComputeWarps, kStageTiles);
    taskPipe.init(kComputeWarps + kStageTiles);
    queryPipe.init(1);
  }

  /// Runs `body(task, step)` on each task that is handed out.
  template <typename Body>
  SPARSE_ATTN_DEVICE void forEachTask(Body body) {
    for (unsigned step = 0;; ++step) {
      taskPipe.awaitFull(step);
      const Task &task = tasks[taskPipe.stage(step)];
      if (uniform(task.run.tokens) == 0)
        return;
      body(task, step);
      taskPipe.release(step);
    }
  }
};

/// Each window of tokens is cut into `parts`, and the blocks take those in
/// turn. Many have no keys, so the lanes look at 32 tokens at once.
template <typename Storage>
SPARSE_ATTN_DEVICE void handOutTasks(const IndexerProblem &problem,
                                     Storage &storage, int parts) {
  unsigned step = 0;
  int items = ceilDiv(problem.tokens(), problem.window) * parts;
  int ownItems = ceilDiv(items - int(blockIdx.x), int(gridDim.x));
  for (int first = 0; first < ownItems * problem.window; first += kWarpSize) {
    unsigned look = first + laneId();
    unsigned item = blockIdx.x + look / problem.window * gridDim.x;
    Task own = {int(item / parts * problem.window + look % problem.window)};
    if (own.token < problem.tokens())
      own.run = problem.runs[own.token];
    // Short runs have fewer parts, which start at another block for each.
    auto units = unsigned(ceilDiv(own.run.keys, kPartKeys));
    auto border = [&](uint64_t part) {
      return std::min(int((units * part + item / parts % parts) / parts) *
                          kPartKeys,
                      own.run.keys);
    };
    own.begin = border(item % parts);
    own.end = border(item % parts + 1);

    for (unsigned left = __ballot_sync(kAllLanes, own.begin < own.end); left;
         left &= left - 1, ++step) {
      int stage = storage.taskPipe.stage(step);
      storage.taskPipe.awaitEmpty(step);
      if (laneId() == __ffs(int(left)) - 1)
        storage.tasks[stage] = own;
      storage.taskPipe.publish(step);
      __syncwarp();
      const Task &task = storage.tasks[stage];
#pragma unroll 1
      for (int row = 0; row < task.run.tokens * Storage::kHeads;
           row += kWarpSize) {
        int token = task.token + row / Storage::kHeads,
            head = row % Storage::kHeads + laneId();
        copyRows<kWarpSize, kIndexerHeadSize>(storage.q[stage], row,
                                              problem.q.at(token, head));
        copyFloatOrZero(&storage.weights[stage][row + laneId()],
                        problem.weights.at(token, head), /*isZero=*/false);
      }
      storage.queryPipe.publishCopies(step);
    }
  }
  storage.taskPipe.awaitEmpty(step);
  if (laneId() == 0)
    storage.tasks[storage.taskPipe.stage(step)].run.tokens = 0;
  storage.taskPipe.publish(step);
  awaitCopies();
}

/// Loads tile `tile` of every stage.
template <typename Storage>
SPARSE_ATTN_DEVICE void loadKeys(const IndexerProblem &problem,
                                 Storage &storage, int tile) {
  unsigned step = 0;
  storage.forEachTask([&](const Task &task, unsigned) {
    for (int first = task.begin; first < task.end;
         first += Storage::kStageTiles * kTileKeys, ++step) {
      Batch::Slot slots[kTileKeys / kWarpSize];
#pragma unroll
      for (int i = 0; i < kTileKeys / kWarpSize; ++i) {
        int key = first + tile * kTileKeys + i * kWarpSize + laneId();
        slots[i] = key >= task.end
                       ? Batch::Slot{-1, 0}
                       : problem.locate(task.token, task.run, key,
                                        [&](const Fault &fault) {
                                          record(problem.plan, fault);
                                        });
      }
      int stage = storage.keyPipe.stage(step);
      storage.keyPipe.awaitEmpty(step);
#pragma unroll
      for (int i = 0; i < kTileKeys / kWarpSize; ++i) {
        auto [page, offset] = slots[i];
        copyRows<kWarpSize, kIndexerHeadSize>(
            storage.k[stage][tile], i * kWarpSize,
            page < 0 ? nullptr : problem.k.at(page, offset));
        copyFloatOrZero(&storage.scales[stage][tile][i * kWarpSize + laneId()],
                        problem.kScale.at(page, offset), page < 0);
      }
      storage.keyPipe.publishCopies(step);
    }
  });
  awaitCopies();
}

using Products = float[kGroupHeads / 2];

/// Multiplies a tile by the heads from `firstHead` on. `warp` is within its
/// group.
template <typename Keys, typename Queries>
SPARSE_ATTN_DEVICE void multiply(Products &products, Keys &keys,
                                 Queries &queries, int firstHead,
                                 [[maybe_unused]] int warp) {
  constexpr int kSteps = kIndexerHeadSize / wgmma::kDepthBytes;
#if SPARSE_ATTN_HOPPER
  wgmma::Descriptor rows(keys);
  wgmma::Descriptor columns(queries, firstHead);
  wgmma::fence();
#pragma unroll
  for (int step = 0; step < kSteps; ++step)
    wgmma::multiply<E4M3, kGroupHeads>(products, rows.alongRow(step),
                                       columns.alongRow(step),
                                       /*accumulate=*/step > 0);
  wgmma::commit();
  wgmma::wait<0>(products);
#else
  for (float &product : products)
    product = 0;
#pragma unroll 1
  for (int step = 0; step < kSteps; ++step) {
    uint32_t rows[4];
    mma::load<false>(rows, keys.leftOperand(warp * mma::kRows, step));
#pragma unroll
    for (int first = 0; first < kGroupHeads; first += 16) {
      uint32_t columns[4];
      mma::load<false>(columns, queries.rightOperand(firstHead + first, step));
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        // Both sides have their channels in the same new order.
        uint2 upper = widenQuad(rows[i % 2 * 2]),
              lower = widenQuad(rows[i % 2 * 2 + 1]);
        uint2 head = widenQuad(columns[i]);
        mma::multiplyAdd<__half>(products + first / 2 + i / 2 * 4,
                                 {upper.x, lower.x, upper.y, lower.y},
                                 {head.x, head.y});
      }
    }
  }
#endif
}

/// For each two tokens, gives the sum over the heads of token `member / 2` for
/// the lane's row `member % 2`.
template <int Heads>
SPARSE_ATTN_DEVICE void addHeads(const Products &products,
                                 const float (&weights)[kGroupHeads / 4],
                                 float (&totals)[kGroupHeads / Heads / 2]) {
  float sums[kGroupHeads / Heads][2] = {};
#pragma unroll
  for (int i = 0; i < kGroupHeads / 2; ++i) {
    float positive;
    asm("max.NaN.f32 %0, %1, 0f00000000;" : "=f"(positive) : "f"(products[i]));
    float &sum = sums[i / (Heads / 2)][mma::rowHalf(i)];
    sum = fmaf(positive, weights[i / 4 * 2 + i % 2], sum);
  }
  // A lane keeps one of two sums, and its partner the other.
  auto trade = [](float first, float second, int distance) {
    bool keepsSecond = laneId() & distance;
    return (keepsSecond ? second : first) +
           __shfl_xor_sync(kAllLanes, keepsSecond ? first : second, distance);
  };
#pragma unroll
  for (int i = 0; i < kGroupHeads / Heads; i += 2)
    totals[i / 2] = trade(trade(sums[i][0], sums[i][1], 1),
                          trade(sums[i + 1][0], sums[i + 1][1], 1), 2);
}

template <typename Storage>
SPARSE_ATTN_DEVICE void score(const IndexerProblem &problem, Storage &storage,
                              int warp) {
  constexpr int kTokens = kGroupHeads / Storage::kHeads;
  int group = warp / wgmma::kWarps;
  int row = warp % wgmma::kWarps * mma::kRows + mma::laneRow(mma::member() % 2);
  unsigned step = 0;
  storage.forEachTask([&](const Task &task, unsigned taskStep) {
    int tokens = uniform(task.run.tokens), end = uniform(task.end);
    bool sharesKeys = tokens <= kTokens;
    int firstToken = sharesKeys ? 0 : group * kTokens,
        firstHead = firstToken * Storage::kHeads;
    int taskStage = storage.taskPipe.stage(taskStep),
        token = firstToken + mma::member() / 2;
    float *scores = problem.scores.at(task.token + token, row);
    int seen = task.run.keys - (tokens - 1 - token) - row;
    storage.queryPipe.awaitFull(taskStep);
    float weights[kGroupHeads / 4];
#pragma unroll
    for (int i = 0; i < kGroupHeads / 4; ++i)
      weights[i] =
          storage
              .weights[taskStage][firstHead + mma::column(i / 2 * 4 + i % 2)];

    for (int first = uniform(task.begin); first < end; ++step) {
      int stage = storage.keyPipe.stage(step);
      storage.keyPipe.awaitFull(step);
      fenceAsync();
#pragma unroll
      for (int tile = 0; tile < Storage::kStageTiles;
           ++tile, first += kTileKeys) {
        int turn = Storage::kStageTiles == kGroups
                       ? tile
                       : first / kTileKeys % kGroups;
        if (sharesKeys ? turn != group : firstToken >= tokens)
          continue;
        Products products;
        float scale = storage.scales[stage][tile][row], totals[kTokens / 2];
        multiply(products, storage.k[stage][tile], storage.q[taskStage],
                 firstHead, warp % wgmma::kWarps);
        addHeads<Storage::kHeads>(products, weights, totals);
#pragma unroll
        for (int i = 0; i < kTokens; i += 2)
          if (token + i < tokens && first < seen + i)
            scores[i * problem.scores.stride[0] + first] =
                totals[i / 2] * scale;
      }
      storage.keyPipe.release(step);
    }
  });
}

} // namespace sparse_attn::gpu::indexer

#endif // SPARSEATTN_LIB_RUNTIME_CUDA_INDEXER_SCORING_CUH
