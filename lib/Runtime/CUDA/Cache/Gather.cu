//===- Gather.cu - Short page tables for each head ------------------------===//
//
// A block marks the pages of one list in a bit set, and copies their entries.
//
//===----------------------------------------------------------------------===//

#include "CUDA/Device.cuh"

using namespace sparse_attn;
using namespace sparse_attn::gpu;

static constexpr int kWarps = 4, kThreads = kWarps * kWarpSize;
/// A longer table takes several rounds.
static constexpr int kSetWords = 2048;

/// Marks the listed pages from `first` on, in `words` words.
SPARSE_ATTN_DEVICE static void markPages(const GatherProblem &problem,
                                         const Request &request, int head,
                                         int first, int words,
                                         uint32_t *marks) {
  constexpr int kBatch = 2;
#pragma unroll 1
  for (unsigned i = threadIdx.x; i < unsigned(request.queries);
       i += kBatch * kThreads) {
    IndexCell::Loaded listed[kBatch];
#pragma unroll
    for (int j = 0; j < kBatch; ++j)
      listed[j] = problem.listed(request, head, int(i + j * kThreads)).load();
#pragma unroll
    for (IndexCell::Loaded block : listed) {
      auto [begin, end] = problem.touched(request, block.get());
      end = std::min(end - first, words * kWordBits);
#pragma unroll 1
      for (int page = std::max(begin - first, 0); page < end;
           page = (page | 31) + 1)
        atomicOr(&marks[unsigned(page) / kWordBits],
                 ~0u >> std::max(kWordBits - (end - page), 0) << (page & 31));
    }
  }
}

template <typename Entry>
static __global__ __launch_bounds__(kThreads) void gatherKernel(
    const __grid_constant__ GatherProblem problem, Divisor heads) {
  __shared__ alignas(16) uint32_t marks[kSetWords];
  auto clear = [&] {
#pragma unroll
    for (int i = 0; i < kSetWords / 4; i += kThreads)
      reinterpret_cast<uint4 *>(marks)[i + threadIdx.x] = {};
  };
  auto [index, head] = heads.divide(int(blockIdx.x));
  Lengths::Cells lengths = problem.lengths.locate(index);
  auto row = problem.row<Entry>(index, head);
  pin(lengths.begin.address, lengths.end.address, lengths.keys.address);
  clear();
  prepareAndAwaitInputs(problem);

  Request request = problem.lengths.interpret(lengths.load());
  if (request.bad) [[unlikely]]
    recordBadRequest(problem.plan, problem.lengths, index);
  int pages = problem.pageSize.divideUp(request.keys);
  int count = 0, shortfall = 0;
  for (int first = 0; first < pages; first += kSetWords * kWordBits) {
    if (first > 0) [[unlikely]] {
      __syncthreads();
      clear();
      __syncthreads();
    }
    int words = std::min((pages - first + kWordBits - 1) >> 5, +kSetWords);
    markPages(problem, request, head, first, words, marks);
    __syncthreads();

    // Every warp counts all words, and copies the pages of two at a time.
    for (int base = 0; base < words; base += kWarpSize) {
      uint32_t own = marks[base + laneId()];
#pragma unroll 1
      for (int pair = int(threadIdx.x / kWarpSize) * 2;
           pair < std::min(words - base, +kWarpSize); pair += 2 * kWarps) {
        int place = count + warpSum(laneId() < pair ? __popc(own) : 0);
        int page = first + (base + pair) * kWordBits + laneId();
        uint32_t bits[] = {marks[base + pair], marks[base + pair + 1]};
        Entry k[2], v[2];
#pragma unroll
        for (int i = 0; i < 2; ++i)
          if (bits[i] >> laneId() & 1)
            k[i] = row.fromK[page + i * kWordBits],
            v[i] = row.fromV[page + i * kWordBits];
#pragma unroll
        for (int i = 0; i < 2; place += __popc(bits[i++]))
          if (int to = place + __popc(bits[i] & ((1u << laneId()) - 1));
              bits[i] >> laneId() & 1)
            row.toK[to] = k[i], row.toV[to] = v[i];
      }
      count += warpSum(__popc(own));
    }
    if (unsigned last = pages - 1 - first;
        last < kSetWords * kWordBits &&
        marks[last / kWordBits] >> last % kWordBits & 1)
      shortfall = problem.shortfall(request, pages - 1);
  }
  row.close(count,
            request.bad
                ? -1
                : int(int64_t(count) * problem.pageSize.value - shortfall),
            int(threadIdx.x), kThreads);
}

Fault gpu::run(Verdict &verdict, const SparseAttnContext &context,
               const GatherProblem &problem) {
  Launcher launcher(verdict, context);
  launcher.clearFault(problem.plan);
  Grid grid = {problem.rows(), kThreads};
  Divisor heads = Divisor::of(std::max(problem.heads, 1));
  if (problem.isWide())
    launcher.launch<gatherKernel<int64_t>>(grid, problem, heads);
  else
    launcher.launch<gatherKernel<int32_t>>(grid, problem, heads);
  return launcher.finish(problem.plan);
}
