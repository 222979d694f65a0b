//===- HeadStart.cuh - Setting the memory to work at once ------*- CUDA -*-===//
//
// Checking a task and finding its rows takes a warp over a microsecond, which is
// much of a short call. So each block first guesses its first tiles, with few
// instructions, and asks the L2 for them. A wrong guess costs only time.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSEATTN_LIB_RUNTIME_CUDA_DECODE_HEADSTART_CUH
#define SPARSEATTN_LIB_RUNTIME_CUDA_DECODE_HEADSTART_CUH

#include "CUDA/Decode/Storage.cuh"

namespace sparse_attn::gpu::decode {

class HeadStart {
public:
  /// Touches no memory. The block's warps start at tile `firstTile`, and each
  /// then goes `step` tiles on.
  SPARSE_ATTN_DEVICE HeadStart(const DecodeProblem &problem,
                               const DecodeProblem::Cells &cells, int firstTile,
                               int step)
      : problem(problem), length(cells.lengths.keys) {
    const BlockLists &lists = problem.lists;
    int tile = firstTile + int(threadIdx.x) / kWarpSize + laneId() * step;
    auto [entry, rest] = problem.blockSize.divide(tile * kDecodeTileKeys);
    offset = rest;
    bool isDense = !lists.isPresent && problem.keepsAll;
    block = lists.ids.cell(cells.list + entry,
                           !lists.begins.data && entry < lists.width,
                           isDense ? entry : ~0u);
    table = problem.batch.blockTables.address(
        problem.tableOf(cells.index, cells.kvHead, /*isValues=*/false));
    keys = problem.batch.k.at(0, cells.kvHead);
    values = problem.batch.v.at(0, cells.kvHead);
    pin(length.address, block.address, table, keys, values);
  }

  template <int HeadSize>
  SPARSE_ATTN_DEVICE void run() const {
    if (!KNOB(0)) return;
    const Batch &batch = problem.batch;
    IndexCell::Loaded loaded[] = {block.load(), length.load()};
    uint32_t key = loaded[0].low * problem.blockSize.value + offset;
    bool isWanted = laneId() < KNOB(1) && key < std::min(+loaded[1].low, uint32_t(problem.lengths.keys.value));
    auto [entry, slot] = problem.pageSize.divide(int(key));
    IndexView row = {table, 0, batch.blockTables.type};
    uint32_t k = ~0u, v = ~0u;
    if (isWanted)
      k = *row.address(entry), v = *row.address(entry + problem.tableValueStride);
    isWanted = std::max(k, v) < uint32_t(batch.pages()) && laneId() >= KNOB(2);
    const Half *kRow = keys + k * batch.k.stride[0] + unsigned(slot) * batch.k.stride[2];
    const Half *vRow = values + v * batch.v.stride[0] + unsigned(slot) * batch.v.stride[2];
    if (KNOB(0) == 2) {
      if (isWanted) {
        asm volatile("cp.async.bulk.prefetch.L2.global [%0], 4096;" ::"l"(kRow));
        asm volatile("cp.async.bulk.prefetch.L2.global [%0], 4096;" ::"l"(vRow));
      }
      return;
    }
    if (KNOB(0) == 3) {
      if (isWanted) {
        asm volatile("cp.async.bulk.prefetch.L2.global.L2::cache_hint [%0], 4096, %1;" ::"l"(kRow), "l"(streamingPolicy()));
        asm volatile("cp.async.bulk.prefetch.L2.global.L2::cache_hint [%0], 4096, %1;" ::"l"(vRow), "l"(streamingPolicy()));
      }
      return;
    }
    for (uint32_t left = __ballot_sync(kAllLanes, isWanted); left; left &= left - 1) {
      int lane = __ffs(left) - 1;
      auto line = [&](const Half *first, int64_t stride) {
        prefetchRow<64>((const Half *)__shfl_sync(kAllLanes, uintptr_t(first), lane) + laneId() / 2 * stride + laneId() % 2 * 64);
      };
      line(kRow, batch.k.stride[2]);
      line(vRow, batch.v.stride[2]);
    }
  }

private:
  const DecodeProblem &problem;
  IndexCell length, block;
  int offset;
  const int32_t *table;
  const Half *keys, *values;
};

} // namespace sparse_attn::gpu::decode

#endif // SPARSEATTN_LIB_RUNTIME_CUDA_DECODE_HEADSTART_CUH
