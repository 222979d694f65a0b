//===- Wide.cu - MLA for 64 heads at a time, on Hopper --------------------===//
//
// A persistent kernel of three warpgroups. One holds the queries in registers,
// which spares shared memory a quarter of its traffic, and turns tiles into
// weights. Each of the others has the sums of half the channels, and loads.
//
//===----------------------------------------------------------------------===//

#include "CUDA/Mla/Kernels.h"
#include "CUDA/Mla/WideLoader.cuh"

using namespace sparse_attn;
using namespace sparse_attn::gpu;
using namespace sparse_attn::gpu::mla;

static constexpr int kThreads = 3 * wgmma::kThreads;
static constexpr int kScoreRegisters = 184,
                     kMixRegisters = (504 - kScoreRegisters) / 2;

namespace {

template <bool IsPacked>
class Scorer {
public:
  SPARSE_ATTN_DEVICE Scorer(const MlaProblem &problem,
                            WideStorage<IsPacked> &storage, int warp)
      : problem(problem), storage(storage), pipe(storage.pipe),
        firstRow(warp * mma::kRows) {}

  SPARSE_ATTN_DEVICE void run() {
    await();
    for (int number = int(blockIdx.x); number < countTasks(problem);
         number += int(gridDim.x)) {
      takeQueries();
      pipe.release(step++);
      Softmax<IsPacked> softmax;
      bool isHeld = false;
      for (bool isLast = false; !isLast; ++step) {
        isLast = await() <= kMlaTileSlots;
        float logits[kMlaTileSlots / 2];
        multiply(logits);
        if (isHeld)
          pipe.release(step - 1);
        wgmma::wait<0>(logits);
        weigh(logits, softmax);
        // Weights wait until the next product has started. They are then mixed
        // under the next softmax, where the tensor cores would idle.
        isHeld = !IsPacked && !isLast && pipe.isFull(step + 1);
        if (!isHeld)
          pipe.release(step);
      }
      Task task = Task::get(problem, number);
      float factors[2];
      softmax.finish(problem, task, task.group * kWideHeads + firstRow,
                     /*writesLse=*/true, factors, [](float (&weights)[2]) {
                       for (float &weight : weights)
                         weight = mma::acrossRow(weight, cuda::std::plus<>());
                     });
      await();
      note(factors);
    }
    pipe.release(step);
  }

private:
  static constexpr int kHeldSteps = WideStorage<IsPacked>::kHeldSteps;

  SPARSE_ATTN_DEVICE int stage() const { return pipe.stage(step); }

  /// Gives the step's `slots`.
  SPARSE_ATTN_DEVICE int await() const {
    pipe.awaitFull(step);
    fenceAsync();
    return uniform(storage.steps[stage()].slots);
  }

  SPARSE_ATTN_DEVICE void note(const float (&factors)[2]) const {
    if (mma::member() < 2)
      storage.notes[stage()].factors[firstRow + mma::laneRow(mma::member())] =
          mma::member() ? factors[1] : factors[0];
  }

  SPARSE_ATTN_DEVICE void takeQueries() {
    WideTile &tile = storage.tiles[stage()];
#pragma unroll
    for (int i = 0; i < kLatentSteps; ++i)
      mma::load<false>(queries[i], tile.leftOperand(firstRow, i));
    Power powers[2] = {{1}, {1}};
    if constexpr (IsPacked)
      normalize(queries, powers);
#pragma unroll
    for (int i = kHeldSteps; i < kLatentSteps; ++i)
      mma::store(storage.lastQueries.leftOperand(firstRow, i - kHeldSteps),
                 queries[i]);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      scales[half] = problem.scale * kLog2E * powers[half].value;
      int row = firstRow + mma::laneRow(half);
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        uint4 values = *reinterpret_cast<uint4 *>(
            tile.at(row, 2 * mma::member(), kRopeVector + i));
        *reinterpret_cast<uint4 *>(
            storage.ropeQueries.at(row, 2 * mma::member(), i)) =
            IsPacked ? scaleVector(values, powers[half].inverse()) : values;
      }
    }
    fenceAsync();
    syncWarps<wgmma::kWarps>(kScoreBarrier);
  }

  SPARSE_ATTN_DEVICE void multiply(float (&logits)[kMlaTileSlots / 2]) {
    wgmma::Descriptor keys(storage.tiles[stage()]);
    wgmma::Descriptor rope(storage.ropeQueries);
    wgmma::fence();
#pragma unroll
    for (int i = 0; i < kRopeChannels / mma::kDepth; ++i)
      wgmma::multiply<__nv_bfloat16, kMlaTileSlots>(
          logits, rope.alongRow(i), keys.alongRow(kLatentSteps + i),
          /*accumulate=*/i > 0);
#pragma unroll
    for (int i = 0; i < kHeldSteps; ++i)
      wgmma::multiply<Latent<IsPacked>, kMlaTileSlots>(
          logits, queries[i], keys.alongRow(i), /*accumulate=*/true);
    wgmma::Descriptor last(storage.lastQueries);
#pragma unroll
    for (int i = kHeldSteps; i < kLatentSteps; ++i)
      wgmma::multiply<Latent<IsPacked>, kMlaTileSlots>(
          logits, last.alongRow(i - kHeldSteps), keys.alongRow(i),
          /*accumulate=*/true);
    wgmma::commit();
  }

  SPARSE_ATTN_DEVICE void weigh(float (&logits)[kMlaTileSlots / 2],
                                Softmax<IsPacked> &softmax) {
    const Column<IsPacked> *columns =
        storage.notes[stage()].columns + mma::laneColumn();
    if constexpr (IsPacked) {
#pragma unroll
      for (int i = 0; i < kMlaTileSlots / 2; ++i)
        logits[i] *= columns[mma::columnOffset(i)].power.value;
    }
    float shrink[2];
    softmax.finishLogits(logits, scales, columns);
    float best[] = {mma::bestOfRow<float>(logits, 0, fmaxf),
                    mma::bestOfRow<float>(logits, 1, fmaxf)};
    softmax.raise(best, shrink);
    softmax.weigh(logits, columns);
    uint32_t weights[kMlaTileSlots / mma::kDepth][4];
#pragma unroll
    for (int i = 0; i < kMlaTileSlots / 2; i += 2)
      weights[i / 8][i / 2 % 4] =
          packPair<Latent<IsPacked>>(logits[i], logits[i + 1]);
    // All are now done with what these overwrite.
    syncWarps<wgmma::kWarps>(kScoreBarrier);
#pragma unroll
    for (int i = 0; i < kMlaTileSlots / mma::kDepth; ++i)
      mma::store(storage.tiles[stage()].leftOperand(firstRow, kLatentSteps + i),
                 weights[i]);
    note(shrink);
    fenceAsync();
  }

  const MlaProblem &problem;
  WideStorage<IsPacked> &storage;
  decltype(WideStorage<IsPacked>::pipe) &pipe;
  const int firstRow;
  unsigned step = 0;
  uint32_t queries[kLatentSteps][4];
  float scales[2];
};

} // namespace

template <bool IsPacked>
SPARSE_ATTN_DEVICE static void mixAndLoad(const MlaProblem &problem,
                                          WideStorage<IsPacked> &storage,
                                          int warp) {
  constexpr int kStages = WideStorage<IsPacked>::kStages,
                kChannels = kLatentChannels / 2;
  int side = warp / wgmma::kWarps, firstRow = warp % wgmma::kWarps * mma::kRows;
  WideLoader<IsPacked> loader(problem, storage, warp);
  float mixed[kChannels / 2];
#pragma unroll 1
  for (int step = 0; step < kStages; ++step) {
    loader.prepare();
    loader.fill(step);
  }
  for (unsigned step = 0;; ++step) {
    int stage = storage.pipe.stage(step);
    storage.pipe.awaitEmpty(step + kStages);
    const float *noted = storage.notes[stage].factors + firstRow + mma::group();
    float factors[] = {noted[0], noted[8]};
    WideTile &tile = storage.tiles[stage];
    if (uniform(storage.steps[stage].slots) > 0) [[likely]] {
      if (__any_sync(kAllLanes, factors[0] != 1 || factors[1] != 1))
          [[unlikely]]
        mma::scaleRows(mixed, factors);
      wgmma::Descriptor weights(tile, 0, kRopePanel),
          values(tile, 0, side * kRopePanel / 2);
      wgmma::fence();
#pragma unroll
      for (int i = 0; i < kMlaTileSlots / mma::kDepth; ++i)
        wgmma::multiply<Latent<IsPacked>, kChannels, /*TransposeB=*/true>(
            mixed, weights.alongRow(i), values.downRows(i),
            /*accumulate=*/true);
      wgmma::commit();
      loader.prepare();
      wgmma::wait<0>(mixed);
    } else {
      int number = uniform(storage.steps[stage].task);
      if (step > 0) {
        Task task = Task::get(problem, number - int(gridDim.x));
        int head = task.group * kWideHeads + firstRow;
        // The warp's own band is free until it loads it again.
        storeRows<__nv_bfloat16>(
            mixed, factors,
            problem.out.at(task.part, task.token, head, side * kChannels),
            problem.out.stride[2], problem.heads() - head,
            *reinterpret_cast<Staging *>(tile.band(warp * kPanelRows)));
      }
      if (number >= countTasks(problem))
        return awaitCopies();
#pragma unroll
      for (float &sum : mixed)
        sum = 0;
      loader.prepare();
    }
    syncWarps<kMixWarps>(kMixBarrier);
    loader.fill(step + kStages);
  }
}

template <bool IsPacked>
static __global__ __launch_bounds__(kThreads, 1) void wideKernel(
    const __grid_constant__ MlaProblem problem) {
  extern __shared__ __align__(1024) char shared[];
  auto &storage = *reinterpret_cast<WideStorage<IsPacked> *>(shared);
  if (threadIdx.x == 0)
    storage.pipe.init(wgmma::kWarps, kMixWarps);
  shareBarriers();
  // Unlike `awaitInputs`, this holds the next kernel back. Its blocks would
  // crowd onto the few multiprocessors that this one leaves.
  cudaGridDependencySynchronize();
  if (int warp = warpId(); warp < kMixWarps) {
    shrinkRegisters<kMixRegisters>();
    mixAndLoad(problem, storage, warp);
  } else {
    growRegisters<kScoreRegisters>();
    Scorer<IsPacked>(problem, storage, warp - kMixWarps).run();
  }
}

template <bool IsPacked>
static void launchWith(Launcher &launcher, const MlaProblem &problem) {
  static_assert(sizeof(WideStorage<IsPacked>) <= 227 << 10);
  launcher.launch<wideKernel<IsPacked>>(
      {std::min(countTasks(problem), launcher.getMultiprocessors()), kThreads,
       sizeof(WideStorage<IsPacked>)},
      problem);
}

void mla::launchWide(Launcher &launcher, const MlaProblem &problem) {
  problem.isPacked ? launchWith<true>(launcher, problem)
                   : launchWith<false>(launcher, problem);
}
