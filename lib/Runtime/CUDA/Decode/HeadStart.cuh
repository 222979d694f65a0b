//===- HeadStart.cuh - Setting the memory to work at once ------*- CUDA -*-===//
//
// Checking a task and finding its rows takes a warp over a microsecond, which
// is much of a short call. So each warp first guesses its first tile, with few
// instructions, and asks the L2 for it. A wrong guess costs only time. Asking
// for more tiles would hold up the warp's own loads.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSEATTN_LIB_RUNTIME_CUDA_DECODE_HEADSTART_CUH
#define SPARSEATTN_LIB_RUNTIME_CUDA_DECODE_HEADSTART_CUH

#include "CUDA/Decode/Storage.cuh"

namespace sparse_attn::gpu::decode {

/// Half of a warp takes the rows of K, and half those of V.
class HeadStart {
public:
  /// Touches no memory. The block's warps start at tile `firstTile`.
  SPARSE_ATTN_DEVICE HeadStart(const DecodeProblem &problem,
                               const DecodeProblem::Cells &cells, int firstTile)
      : problem(problem), length(cells.lengths.keys) {
    const BlockLists &lists = problem.lists;
    int tile = firstTile + int(threadIdx.x) / kWarpSize;
    auto [entry, rest] = problem.blockSize.divide(tile * kDecodeTileKeys +
                                                  laneId() % kDecodeTileKeys);
    offset = rest;
    bool isDense = !lists.isPresent && problem.keepsAll;
    block = lists.ids.cell(cells.list + entry,
                           !lists.begins.data && entry < lists.width,
                           isDense ? entry : ~0u);
    bool isValues = laneId() >= kDecodeTileKeys;
    table = problem.batch.blockTables.address(
        problem.tableOf(cells.index, cells.kvHead, isValues));
    const View<const char, 4> &cache =
        isValues ? problem.batch.v : problem.batch.k;
    rows = cache.at(0, cells.kvHead);
    pageStride = cache.stride[0];
    slotStride = cache.stride[2];
    pin(length.address, block.address, table, rows, pageStride, slotStride);
  }

  template <int RowBytes>
  SPARSE_ATTN_DEVICE void run() const {
    IndexCell::Loaded loaded[] = {block.load(), length.load()};
    uint32_t key = loaded[0].low * problem.blockSize.value + offset;
    if (key >= std::min(+loaded[1].low, uint32_t(problem.lengths.keys.value)))
      return;
    auto [entry, slot] = problem.pageSize.divide(int(key));
    uint32_t page =
        *IndexView{table, 0, problem.batch.blockTables.type}.address(entry);
    if (page < uint32_t(problem.batch.pages()))
      prefetchRow(rows + page * pageStride + unsigned(slot) * slotStride,
                  RowBytes);
  }

private:
  const DecodeProblem &problem;
  IndexCell length, block;
  int offset;
  const int32_t *table;
  const char *rows;
  int64_t pageStride, slotStride;
};

} // namespace sparse_attn::gpu::decode

#endif // SPARSEATTN_LIB_RUNTIME_CUDA_DECODE_HEADSTART_CUH
