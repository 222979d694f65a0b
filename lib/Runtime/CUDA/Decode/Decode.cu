//===- Decode.cu - Attention for a few queries a request ------------------===//
//
// Every warp streams tiles of 16 keys through a ring of its own, so nothing but
// the memory holds it up. The variants differ only in their schedules.
//
//===----------------------------------------------------------------------===//

#include "CUDA/Decode/MergeParts.cuh"
#include "CUDA/Decode/Schedules.cuh"

using namespace sparse_attn;
using namespace sparse_attn::gpu;
using namespace sparse_attn::gpu::decode;

/// Bad offsets own the rows between them, so that no row stays unwritten.
template <typename Element, int HeadSize>
__device__ __noinline__ static void poison(const DecodeProblem &problem,
                                           int index, int kvHead) {
  record(problem.plan, problem.explain(index, kvHead));
  int begin = problem.lengths.clampedOffset(index);
  int end = problem.lengths.clampedOffset(index + 1);
  int group = problem.groupSize.value;
  for (int token = std::min(begin, end); token < std::max(begin, end); ++token)
    fillToken<Element, HeadSize>(problem, token, kvHead * group, group,
                                 /*isPoisoned=*/true);
}

template <typename Element, int HeadSize>
__device__ __noinline__ static void fillPadding(const DecodeProblem &problem) {
  const Lengths &lengths = problem.lengths;
  int first = lengths.clampedOffset(0);
  int used = std::max(lengths.clampedOffset(lengths.requests) - first, 0);
  for (int i = int(blockIdx.x); i < problem.batch.tokens() - used;
       i += int(gridDim.x))
    fillToken<Element, HeadSize>(problem, i < first ? i : i + used, 0,
                                 problem.batch.heads(), /*isPoisoned=*/false);
}

namespace {
template <typename Element, int HeadSize, typename Schedule>
struct Shared {
  using Outlet = typename Schedule::template Outlet<Element, HeadSize>;
  Storage<Element, HeadSize> storage;
  typename Outlet::Shared outlet;
};
} // namespace

template <typename Element, int HeadSize, typename Schedule>
SPARSE_ATTN_DEVICE static void decodeInBlock(const DecodeProblem &problem,
                                             const Schedule &schedule) {
  extern __shared__ __align__(1024) char bytes[];
  auto &shared =
      *reinterpret_cast<Shared<Element, HeadSize, Schedule> *>(bytes);
  typename Shared<Element, HeadSize, Schedule>::Outlet outlet(shared.outlet);
  // Two lanes look at the two ends of the batch, for padding.
  bool isEnd = threadIdx.x % 2;
  IndexCell edgeCell =
      problem.lengths.offsetCell(isEnd ? problem.lengths.requests : 0);
  IndexCell::Loaded edge;

  auto start = [&] {
    pin(edgeCell.address);
    prepareAndAwaitInputs(problem);
    edge = edgeCell.load();
  };
  schedule.template run<HeadSize * sizeof(Element)>(
      problem, start, [&](const DecodeTask &task, Segment segment, int parts) {
        if (task.request.bad && parts) [[unlikely]]
          poison<Element, HeadSize>(problem, task.index, task.kvHead);
        DecodeParts::Merge merge =
            attendSegment(problem, shared.storage, outlet, task, segment);
        merge.parts = parts;
        DecodeParts::Merge *entry = schedule.mergeOf(problem, task);
        if (entry && parts && threadIdx.x == 0)
          *entry = merge;
      });
  if (__any_sync(kAllLanes,
                 edge.get() != uint32_t(isEnd ? problem.batch.tokens() : 0)))
    fillPadding<Element, HeadSize>(problem);
}

template <typename Element, int HeadSize, typename Schedule>
static __global__
__launch_bounds__(kThreads, kDecodeBlocksPerMultiprocessor) void decodeKernel(
    const __grid_constant__ DecodeProblem problem, Schedule schedule) {
  // Only Hopper launches clusters.
  if constexpr (SPARSE_ATTN_HOPPER ||
                !std::is_same_v<Schedule, OnePassSchedule>)
    decodeInBlock<Element, HeadSize>(problem, schedule);
}

template <typename Element, int HeadSize>
static void launchDecode(Launcher &launcher, const DecodeProblem &problem) {
  constexpr auto kOnePass = decodeKernel<Element, HeadSize, OnePassSchedule>;
  constexpr auto kSplit = decodeKernel<Element, HeadSize, SplitSchedule>;
  constexpr auto kAdaptive = decodeKernel<Element, HeadSize, AdaptiveSchedule>;
  Grid grid = {0, kThreads, sizeof(Shared<Element, HeadSize, SplitSchedule>)};
  static_assert(sizeof(Shared<Element, HeadSize, SplitSchedule>) <
                kPortableSharedBytes);
  Grid clusters = {0, kThreads,
                   sizeof(Shared<Element, HeadSize, OnePassSchedule>)};
  // The workspace has room for only so many blocks.
  Target target = {
      std::min(launcher.getMultiprocessors(),
               DecodeParts::kMostBlocks / kDecodeBlocksPerMultiprocessor),
      launcher.maxClusterSize<kOnePass>(clusters, problem.maxClusterSize)};
  SparseAttnDecodeVariant variant = problem.variant;
  if (variant == SparseAttnDecodeAuto)
    variant =
        chooseDecodeVariant(problem.sizes, problem.splitSize, target).variant;
  auto merge = [&](int64_t merges, int parts, int gap) {
    int64_t threads = std::max<int64_t>(problem.sizes.mostRows, 1) *
                          (HeadSize / kItemChannels)
                      << mergeLaneBits(parts);
    // Blocks that the GPU cannot hold at once would mostly find nothing to do.
    int64_t blocks = std::min<int64_t>(
        ceilDiv(threads, kMergeThreads),
        std::max<int64_t>(target.multiprocessors *
                              kMergeBlocksPerMultiprocessor / merges,
                          kFewestMergeBlocks));
    launcher.launch<mergeKernel<Element, HeadSize>>(
        {merges * blocks, kMergeThreads}, problem, Divisor::of(int(blocks)),
        gap);
  };

  int64_t tasks = problem.tasks();
  if (variant == SparseAttnDecodeAdaptive && tasks > 0) {
    int64_t resident = target.multiprocessors * kDecodeBlocksPerMultiprocessor;
    grid.blocks = resident;
    launcher.launch<kAdaptive>(grid, problem,
                               AdaptiveSchedule{tasks > resident});
    // One request may have nearly all keys.
    return merge(std::min(tasks, resident),
                 ceilDiv(int(resident), problem.kvHeads.value),
                 AdaptiveSchedule::kSlotGap);
  }

  // More blocks than this would leave their warps without a tile.
  int64_t useful = std::max(
      ceilDiv(int(problem.sizes.usualKeys), kWarps * kDecodeTileKeys), 1);
  SplitSchedule split = {1, problem.splitSize / kDecodeTileKeys};
  if (tasks == 0) {
    // Padding needs a block all the same.
  } else if (problem.splitSize) {
    split.parts =
        std::max(ceilDiv(int(problem.sizes.mostKeys), problem.splitSize), 1);
  } else if (variant == SparseAttnDecodeSplit) {
    int64_t reads = problem.sizes.readsFor(problem.sizes.mostRows);
    split.parts =
        int(std::min<int64_t>(fillingParts(tasks, reads, target), useful));
  } else {
    target.maxClusterSize = std::min(target.maxClusterSize, useful);
    int size = fillingClusterSize(tasks, target);
    if (size > 1) {
      clusters.blocks = tasks * (clusters.clusterSize = size);
      return launcher.launch<kOnePass>(clusters, problem, OnePassSchedule());
    }
  }
  grid.blocks = std::max<int64_t>(tasks * split.parts, 1);
  launcher.launch<kSplit>(grid, problem, split);
  if (split.parts > 1)
    merge(tasks, split.parts, /*gap=*/0);
}

Fault gpu::run(Verdict &verdict, const SparseAttnContext &context,
               const DecodeProblem &problem) {
  Launcher launcher(verdict, context);
  launcher.clearFault(problem.plan);
  withTypeAndHeadSize(problem.batch.cacheType, problem.batch.headSize(),
                      [&](auto element, auto size) {
                        launchDecode<decltype(element), size>(launcher,
                                                              problem);
                      });
  return launcher.finish(problem.plan);
}
