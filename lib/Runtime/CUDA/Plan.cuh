//===- Plan.cuh - Reading a batch's lengths on the device ------*- CUDA -*-===//

#ifndef SPARSEATTN_LIB_RUNTIME_CUDA_PLAN_CUH
#define SPARSEATTN_LIB_RUNTIME_CUDA_PLAN_CUH

#include "CUDA/Device.cuh"

#include <cub/block/block_scan.cuh>

namespace sparse_attn::gpu {

/// Fills in `plan` with one whole block of threads, but for the header's fault
/// and counter. Each word is written with its final value only, so several
/// blocks may do this at once.
template <int Threads>
SPARSE_ATTN_DEVICE void planInBlock(const Lengths &lengths, const Plan &plan) {
  using Scan = cub::BlockScan<Totals, Threads, cub::BLOCK_SCAN_WARP_SCANS>;
  __shared__ typename Scan::TempStorage scanStorage;
  Totals totals;
  bool spoiled = false;
  for (int64_t first = 0; first < lengths.requests; first += Threads) {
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
      if (fault)
        record(plan, fault);
      else if (misplaced)
        record(plan, misplaced);
    }
    totals = totals + chunk;
    spoiled |= __syncthreads_or(fault.kind == Fault::Offset) != 0;
  }
  plan.finish(lengths, totals, spoiled, int(threadIdx.x), Threads);
}

} // namespace sparse_attn::gpu

#endif // SPARSEATTN_LIB_RUNTIME_CUDA_PLAN_CUH
