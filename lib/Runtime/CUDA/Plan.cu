//===- Plan.cu - Reading a batch's lengths on the device ------------------===//

#include "CUDA/Device.cuh"

#include <cub/block/block_scan.cuh>

using namespace sparse_attn;
using namespace sparse_attn::gpu;

static constexpr int kThreads = 256;

static __global__ __launch_bounds__(kThreads) void planKernel(
    const __grid_constant__ Lengths lengths,
    const __grid_constant__ Plan plan) {
  using Scan = cub::BlockScan<Totals, kThreads, cub::BLOCK_SCAN_WARP_SCANS>;
  __shared__ Scan::TempStorage scanStorage;
  awaitInputs();
  if (threadIdx.x == 0)
    *plan.header = {};
  __syncthreads();

  Totals totals;
  bool spoiled = false;
  for (int64_t first = 0; first < lengths.requests; first += kThreads) {
    bool active = first + threadIdx.x < lengths.requests;
    int index = int(first + threadIdx.x);
    Request request;
    Fault fault = active ? lengths.read(index, request) : Fault();
    Totals before, chunk;
    Scan(scanStorage)
        .ExclusiveScan(lengths.sizeOf(request), before, Totals(),
                       cuda::std::plus<>(), chunk);
    if (active) {
      Fault misplaced = lengths.place(index, totals + before, request);
      plan.requests[index] = request;
      if (fault || misplaced)
        record(plan, fault ? fault : misplaced);
      atomicMax(&plan.header->longestKeys, request.keys);
    }
    totals = totals + chunk;
    spoiled |= __syncthreads_or(fault.kind == Fault::Offset) != 0;
  }

  if (threadIdx.x == 0) {
    plan.header->spoiled = spoiled;
    if (!spoiled)
      plan.finish(lengths, totals);
  }
  __syncthreads();
  plan.assignOwners(lengths.requests, int(threadIdx.x), kThreads);
}

void Launcher::makePlan(const Lengths &lengths, const Plan &plan) {
  launch<planKernel>({1, kThreads}, lengths, plan);
}
