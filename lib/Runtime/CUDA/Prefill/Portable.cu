//===- Portable.cu - Block-sparse attention with mma.sync -----------------===//
//
// A block takes one task. All its warps load, so that the values of a tile
// arrive under its first product, and the next keys under its second.
//
//===----------------------------------------------------------------------===//

#include "CUDA/Prefill/Epilogue.cuh"
#include "CUDA/Prefill/Logits.cuh"
#include "CUDA/Prefill/Reserve.cuh"
#include "CUDA/Prefill/SmallCall.cuh"

using namespace sparse_attn;
using namespace sparse_attn::gpu;
using namespace sparse_attn::gpu::prefill;

namespace {

/// `IsLean` leaves out widening and shaping, which would cost it registers.
/// A small call gives a block one of the `Parts` of a task, for the same bits.
template <typename Element, int HeadSize, int Keys, bool IsLean, int Parts = 1>
class PortableAttention {
public:
  /// Two slices to a warp halve the reads of shared memory, if their sums fit.
  static constexpr int kOwnSlices = HeadSize == 256 || Parts > 1 ? 1 : 2;
  static constexpr int kWarps = kSlices / Parts / kOwnSlices,
                       kThreads = kWarps * kWarpSize;
  static constexpr int kKeys = Keys, kParts = Parts;
  static constexpr int kRowBytes = HeadSize * sizeof(Element);

  struct Storage {
    SharedTile<kTaskRows, kRowBytes> q;
    SharedTile<kKeys, kRowBytes> k, v;
    alignas(16) float keyScales[kKeys];
    float reserveReferences[kTaskRows];
    Task task;
  };

  SPARSE_ATTN_DEVICE PortableAttention(const PrefillProblem &problem,
                                       Storage &storage)
      : problem(problem), batch(problem.batch), storage(storage),
        task(storage.task) {}

  SPARSE_ATTN_DEVICE void run() {
    if (task.tiles > 0)
      attendTiles();
#pragma unroll
    for (int s = 0; s < kOwnSlices; ++s)
      storeSlice<Element>(problem, task, firstSlice + s, sums[s],
                          *reinterpret_cast<Staging *>(
                              storage.q.band(firstSlice * mma::kRows)));
  }

private:
  using Weigher = Softmax<Element, kKeys / 2>;
  static constexpr int kOwnRows = kOwnSlices * mma::kRows;
  /// A tile's rows are loaded by this many warps, eight or more each. Any
  /// others start their products meanwhile, which puts them out of step.
  static constexpr int kLoadWarps = 4, kLoadRows = kKeys / kLoadWarps;

  SPARSE_ATTN_DEVICE void attendTiles() {
    int firstRow = firstSlice * mma::kRows;
    copyQueries<Element, kOwnSlices>(storage.q, batch, task, firstSlice);
    TileCursor<kKeys> cursor(problem, task);
    Visit coming = cursor.next();
    Batch::Slot slot = lookUp(coming.firstKey).get(problem, task);
    loadKeys(slot);
    finishRows<Element>(storage.q, firstRow, kOwnRows, batch.queryType);

    for (int done = 0, tiles = uniform(task.tiles); done < tiles; ++done) {
      Visit visit = coming;
      bool isLast = done + 1 == tiles;
      if (!isLast)
        coming = cursor.next();
      PageLookup next = lookUp(coming.firstKey);
      share(storage.k);
      load(storage.v, batch.v, slot);
      typename Weigher::Logits logits[kOwnSlices] = {};
      multiplyRows<Element, kOwnSlices>(logits, storage.q, firstRow, storage.k);
#pragma unroll
      for (int s = 0; s < kOwnSlices; ++s)
        finishLogits<Element, !IsLean>(logits[s], problem, task, firstSlice + s,
                                       visit, storage.keyScales);

      typename Weigher::Weights weights[kOwnSlices];
#pragma unroll
      for (int s = 0; s < kOwnSlices; ++s) {
        float scale = problem.scale * kLog2E;
        Weigher softmax(IsLean ? float2{scale, scale}
                               : softmaxScales(task, firstSlice + s));
        softmax.template advance<0>(logits[s], weights[s], sums[s], [] {});
      }
      slot = next.get(problem, task);
      share(storage.v);
      if (!isLast)
        loadKeys(slot);
      mix(weights);
#pragma unroll
      for (int s = 0; s < kOwnSlices; ++s)
        reserve(s).template maintain<kKeys>(sums[s], done + 1);
    }
#pragma unroll
    for (int s = 0; s < kOwnSlices; ++s)
      reserve(s).template close<kKeys>(sums[s], task.tiles + 1);
  }

  SPARSE_ATTN_DEVICE Reserve<HeadSize> reserve(int s) const {
    return {problem, task, firstSlice + s, storage.reserveReferences};
  }

  SPARSE_ATTN_DEVICE FloatType cacheType() const {
    return IsLean ? FloatType::F16 : batch.cacheType;
  }

  SPARSE_ATTN_DEVICE bool loads() const {
    return kWarps == kLoadWarps || warp < kLoadWarps;
  }

  SPARSE_ATTN_DEVICE PageLookup lookUp(int firstKey) const {
    return {problem, task, firstKey + warp * kLoadRows + laneId() % kLoadRows,
            loads()};
  }

  SPARSE_ATTN_DEVICE void load(SharedTile<kKeys, kRowBytes> &tile,
                               const View<const char, 4> &cache,
                               Batch::Slot slot) const {
    if (loads())
      copyRows<Element, kLoadRows>(
          tile, warp * kLoadRows, rowAt(cache, slot, task.kvHead), cacheType());
  }

  SPARSE_ATTN_DEVICE void loadKeys(Batch::Slot slot) const {
    load(storage.k, batch.k, slot);
    if (!IsLean && batch.kScale.isPerToken && loads() && laneId() < kLoadRows)
      copyKeyScale(&storage.keyScales[warp * kLoadRows + laneId()], batch, slot,
                   task.kvHead);
  }

  /// Once a tile has arrived, all warps are also done with the other.
  SPARSE_ATTN_DEVICE void share(SharedTile<kKeys, kRowBytes> &tile) const {
    if (loads())
      finishRows<Element>(tile, warp * kLoadRows, kLoadRows, cacheType());
    __syncthreads();
  }

  SPARSE_ATTN_DEVICE void
  mix(const typename Weigher::Weights (&weights)[kOwnSlices]) {
#pragma unroll
    for (int key = 0; key < kKeys; key += mma::kDepth) {
#pragma unroll
      for (int step = 0; step < HeadSize / 16; ++step) {
        uint32_t values[4];
        mma::load<true>(values, storage.v.leftOperand(key, step));
#pragma unroll
        for (int s = 0; s < kOwnSlices; ++s) {
          const uint32_t *own = weights[s] + key / 4;
          float *mixed = sums[s].mixed + 8 * step;
          mma::multiplyAdd<Element>(mixed, {own[0], own[1], own[2], own[3]},
                                    {values[0], values[1]});
          mma::multiplyAdd<Element>(mixed + 4, {own[0], own[1], own[2], own[3]},
                                    {values[2], values[3]});
        }
      }
    }
  }

  const PrefillProblem &problem;
  const Batch &batch;
  Storage &storage;
  Task &task;
  const int warp = warpId(),
            firstSlice = (int(blockIdx.x % Parts) * kWarps + warp) * kOwnSlices;
  RowSums<HeadSize> sums[kOwnSlices];
};

} // namespace

template <typename Attention>
static __global__ __launch_bounds__(Attention::kThreads) void portableKernel(
    const __grid_constant__ PrefillProblem problem) {
  extern __shared__ __align__(1024) char shared[];
  auto &storage = *reinterpret_cast<typename Attention::Storage *>(shared);
  awaitInputs();
  bool isTaken = false;
  if (warpId() == 0)
    isTaken = !describeTask<Attention::kKeys, 2 * Attention::kRowBytes>(
        problem, problem.plan, int(blockIdx.x), storage.task);
  else if (warpId() == 1)
    fillPadding(problem, *problem.plan.header);
  if (!__syncthreads_or(isTaken) && storage.task.tiles >= 0)
    Attention(problem, storage).run();
}

/// The same with no plan ahead of it. The blocks after the first `wave` go in
/// reverse, so that the longest tasks share a multiprocessor with the shortest.
template <typename Attention>
static __global__ __launch_bounds__(Attention::kThreads) void smallKernel(
    const __grid_constant__ PrefillProblem problem, bool isPlain,
    unsigned wave) {
  extern __shared__ __align__(1024) char shared[];
  auto &storage = *reinterpret_cast<typename Attention::Storage *>(shared);
  static_assert(sizeof(OwnPlan) <= sizeof(storage.k));
  auto &own = reinterpret_cast<OwnPlan &>(storage.k);
  unsigned item =
      blockIdx.x < wave ? blockIdx.x : gridDim.x - 1 + wave - blockIdx.x;
  int number = int(item / Attention::kParts);
  awaitInputs();
  bool isDescribed = false, isTaken = false;
  if (warpId() == 0 && isPlain) {
    isDescribed = planInLanes<Attention::kKeys>(problem, [&](auto describe) {
      isTaken = !describe(number, storage.task);
    });
  } else if (warpId() == 1) {
    own.make(problem);
    fillPadding(problem, own.header);
  }
  if (!__syncthreads_or(isDescribed) && warpId() == 0)
    isTaken = !describeTask<Attention::kKeys, 2 * Attention::kRowBytes>(
        problem, own.get(problem), number, storage.task);
  if (!__syncthreads_or(isTaken) && storage.task.tiles >= 0)
    Attention(problem, storage).run();
}

/// Padding needs a block even if there is no room for a task.
template <typename Attention>
static Grid gridFor(const PrefillProblem &problem) {
  return {std::max<int64_t>(mostTasks(problem), 1) * Attention::kParts,
          Attention::kThreads, sizeof(typename Attention::Storage)};
}

template <typename Element, int HeadSize, int Keys, bool IsLean>
static void launchWith(Launcher &launcher, const PrefillProblem &problem,
                       bool validate) {
  if constexpr (IsLean && HeadSize < 256) {
    using Halved = PortableAttention<Element, HeadSize, Keys, IsLean, 2>;
    Grid grid = gridFor<Halved>(problem);
    int wave = launcher.getMultiprocessors() & -2;
    if (OwnPlan::suits(problem, validate, 2 * wave))
      return launcher.launch<smallKernel<Halved>>(
          grid, problem, problem.isPlain(),
          unsigned(grid.blocks <= 2 * wave ? wave : grid.blocks));
  }
  using Whole = PortableAttention<Element, HeadSize, Keys, IsLean>;
  if (!problem.isPrepared)
    launcher.makePlan(problem.lengths, problem.plan);
  launcher.launch<portableKernel<Whole>>(gridFor<Whole>(problem), problem);
}

void prefill::launchPortable(Launcher &launcher, const PrefillProblem &problem,
                             bool validate) {
  bool isLean = problem.batch.cacheType != FloatType::E4M3 &&
                problem.scale > 0 && !problem.shapesLogits();
  withHalfType(problem.outType, [&](auto element) {
    withHeadSize(problem.batch.headSize(), [&](auto size) {
      using Element = decltype(element);
      constexpr int kKeys = size == 256 ? 32 : 64;
      using Usual = PortableAttention<Element, size, kKeys, true>;
      static_assert(sizeof(typename Usual::Storage) <= kPortableSharedBytes);
      if (!isLean)
        return launchWith<Element, size, kKeys, false>(launcher, problem,
                                                       validate);
      // Larger tiles share out what each costs, where registers are left for
      // them.
      if constexpr (size != 128) {
        using Larger = PortableAttention<Element, size, 2 * kKeys, true>;
        if (2 * kKeys <= problem.blockSize.value &&
            int(sizeof(typename Larger::Storage)) <= launcher.getSharedLimit())
          return launchWith<Element, size, 2 * kKeys, true>(launcher, problem,
                                                            validate);
      }
      launchWith<Element, size, kKeys, true>(launcher, problem, validate);
    });
  });
}
