//===- Indexer.cu - The kernels of DeepSeek's indexer ---------------------===//

#include "CUDA/Indexer/Loaders.cuh"
#include "CUDA/Indexer/Scoring.cuh"

using namespace sparse_attn;
using namespace sparse_attn::gpu;
using namespace sparse_attn::gpu::indexer;

static constexpr int kRowThreads = 256;

/// Every block checks all requests, since one bad offset spoils them all.
static __global__ __launch_bounds__(kRowThreads) void rangesKernel(
    const __grid_constant__ RangesProblem problem) {
  awaitInputs();
  bool spoiled = false;
  for (unsigned index = threadIdx.x; index < unsigned(problem.lengths.requests);
       index += kRowThreads) {
    Request request;
    if (Fault fault = problem.lengths.read(int(index), request)) {
      record(problem.plan, fault);
      spoiled |= fault.kind == Fault::Offset;
    }
  }
  spoiled = __syncthreads_or(spoiled);
  if (int token = int(blockIdx.x * kRowThreads + threadIdx.x);
      token < problem.tokens())
    problem.place(token, spoiled);
}

Fault gpu::run(Verdict &verdict, const SparseAttnContext &context,
               const RangesProblem &problem) {
  Launcher launcher(verdict, context);
  launcher.clearFault(problem.plan);
  launcher.launch<rangesKernel>(
      {std::max(ceilDiv(problem.tokens(), kRowThreads), 1), kRowThreads},
      problem);
  return launcher.finish(problem.plan);
}

template <typename Storage>
static __global__ __launch_bounds__(kThreads, 1) void indexerKernel(
    const __grid_constant__ IndexerProblem problem, int parts) {
  if constexpr (Storage::kIsForHopper == bool(SPARSE_ATTN_HOPPER)) {
    extern __shared__ __align__(1024) char shared[];
    auto &storage = *reinterpret_cast<Storage *>(shared);
    if (threadIdx.x == 0)
      storage.init();
    shareBarriers();
    awaitInputs();
    int warp = warpId();
    if (warp < kComputeWarps) {
      growRegisters<kComputeRegisters>();
      score(problem, storage, warp);
    } else {
      shrinkRegisters<kLoadRegisters>();
      if (warp - kComputeWarps < Storage::kStageTiles)
        loadKeys(problem, storage, warp - kComputeWarps);
      else if (warp == kThreads / kWarpSize - 1)
        handOutTasks(problem, storage, parts);
    }
  }
}

/// A row has `parts` blocks.
static __global__ __launch_bounds__(kRowThreads) void completeKernel(
    const __grid_constant__ IndexerProblem problem, int parts) {
  awaitInputs();
  problem.completeRow(int(blockIdx.x / parts),
                      int(blockIdx.x % parts * kRowThreads + threadIdx.x),
                      parts * kRowThreads);
}

/// Enough to even out runs of different lengths.
static constexpr int kItemsEachBlock = 32;

template <typename Storage>
static void launchWith(Launcher &launcher, const IndexerProblem &problem) {
  static_assert(sizeof(Storage) <=
                (Storage::kIsForHopper ? 227 << 10 : kPortableSharedBytes));
  int windows = ceilDiv(problem.tokens(), problem.window),
      blocks = launcher.getMultiprocessors();
  int parts =
      std::clamp(kItemsEachBlock * blocks / windows, 1,
                 std::clamp(ceilDiv(problem.width(), kPartKeys), 1, blocks));
  launcher.launch<indexerKernel<Storage>>(
      {std::min(windows * parts, blocks), kThreads, sizeof(Storage)}, problem,
      parts);
}

template <int Heads>
static void launchFor(Launcher &launcher, const IndexerProblem &problem) {
  launcher.isHopper() ? launchWith<Storage<Heads, true>>(launcher, problem)
                      : launchWith<Storage<Heads, false>>(launcher, problem);
}

Fault gpu::run(Verdict &verdict, const SparseAttnContext &context,
               const IndexerProblem &problem) {
  if (problem.tokens() == 0)
    return {};
  Launcher launcher(verdict, context);
  launcher.clearFault(problem.plan);
  problem.heads() == 32 ? launchFor<32>(launcher, problem)
                        : launchFor<64>(launcher, problem);
  if (problem.completesRows) {
    int parts =
        std::max(4 * launcher.getMultiprocessors() / problem.tokens(), 1);
    launcher.launch<completeKernel>(
        {int64_t(problem.tokens()) * parts, kRowThreads}, problem, parts);
  }
  return launcher.finish(problem.plan);
}
