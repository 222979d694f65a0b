//===- Plan.cuh - Reading a batch's lengths on the device ------*- CUDA -*-===//

#ifndef SPARSEATTN_LIB_RUNTIME_CUDA_PLAN_CUH
#define SPARSEATTN_LIB_RUNTIME_CUDA_PLAN_CUH

#include "CUDA/Device.cuh"

#include <cub/block/block_scan.cuh>

namespace sparse_attn::gpu {

/// Fills in `plan`, but for the header's fault and counter, with one whole
/// block of threads or with one warp. Faults go to `report`.
template <int Threads, typename Report>
SPARSE_ATTN_DEVICE void planWith(const Lengths &lengths, const Plan &plan,
                                 Report report) {
  constexpr bool kIsWarp = Threads == kWarpSize;
  using Scan = std::conditional_t<
      kIsWarp, cub::WarpScan<Totals>,
      cub::BlockScan<Totals, Threads, cub::BLOCK_SCAN_WARP_SCANS>>;
  __shared__ typename Scan::TempStorage scanStorage;
  int member = int(threadIdx.x % Threads);
  Totals totals;
  bool spoiled = false;
  for (int64_t first = 0; first < lengths.requests; first += Threads) {
    // With one request, all threads read it and need no scan.
    bool isAlone = lengths.requests == 1;
    bool active = first + member < lengths.requests;
    int index = isAlone ? 0 : int(first + member);
    Request request;
    Fault fault = active || isAlone ? lengths.read(index, request) : Fault();
    Totals before, chunk = lengths.sizeOf(request);
    if (!isAlone)
      Scan(scanStorage)
          .ExclusiveScan(Totals(chunk), before, Totals(), cuda::std::plus<>(),
                         chunk);
    if (active) {
      Fault misplaced = lengths.place(index, totals + before, request);
      plan.requests[index] = request;
      if (fault || misplaced)
        report(fault ? fault : misplaced);
    }
    totals = totals + chunk;
    bool isSpoiled = fault.kind == Fault::Offset;
    __syncwarp();
    spoiled |= kIsWarp ? __any_sync(kAllLanes, isSpoiled)
                       : __syncthreads_or(isSpoiled);
  }
  plan.finish(lengths, totals, spoiled, member, Threads);
  __syncwarp();
}

} // namespace sparse_attn::gpu

#endif // SPARSEATTN_LIB_RUNTIME_CUDA_PLAN_CUH
