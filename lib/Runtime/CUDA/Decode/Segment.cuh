//===- Segment.cuh - One block's run of the tiles of a task ----*- CUDA -*-===//

#ifndef SPARSEATTN_LIB_RUNTIME_CUDA_DECODE_SEGMENT_CUH
#define SPARSEATTN_LIB_RUNTIME_CUDA_DECODE_SEGMENT_CUH

#include "CUDA/Decode/KeyStream.cuh"
#include "CUDA/Decode/Outlets.cuh"
#include "CUDA/Decode/Survey.cuh"
#include "CUDA/Decode/WarpAttention.cuh"

namespace sparse_attn::gpu::decode {

struct Segment {
  int beginTile = 0, endTile = 0;
  /// It is block `rank` of `blocks` that take turns at those tiles.
  int rank = 0, blocks = 1;
  /// Its place in the workspace, or -1 if the team has the whole task.
  int slot = -1;
};

/// Streams a warp's tiles past its rows. Returns what ALiBi left out of each
/// distance.
template <int Bands, typename Storage>
SPARSE_ATTN_DEVICE int
attendTiles(const DecodeProblem &problem, const DecodeTask &task, int firstRow,
            TileRange tiles, KeyStream<Storage> &stream, Surveyor &surveyor,
            WarpResult<Storage::kHeadSize> &result) {
  constexpr int kStages = Storage::kStages;
  WarpAttention<Storage, Bands> attention(problem, task, firstRow);
  int nearest = 0;
#pragma unroll 1
  for (int turn = 1 - kStages;; ++turn) {
    int tile = tiles.first + turn * tiles.step;
    if (tile + (kStages - 1) * tiles.step < tiles.end)
      stream.fill(turn + kStages - 1);
    if (turn == 0)
      nearest =
          problem.nearestDistance(task.request.position, surveyor.finish());
    stream.advance();
    if (turn < 0)
      continue;
    if (tile >= tiles.end)
      break;
    int row = laneId() % kDecodeTileKeys;
    int key = surveyor.unlessRepeated(stream.keyOf(turn, row),
                                      tile * kDecodeTileKeys + row);
    if (__any_sync(kAllLanes, key < kNoKey))
      attention.attend(stream.tile(turn), key, nearest,
                       stream.hasScales() ? stream.scales(turn) : nullptr);
    __syncwarp();
    if (tile + tiles.step >= tiles.end)
      break;
  }
  attention.store(result, stream.metBadPage());
  return nearest;
}

/// Warps take turns at the tiles. When one warp cannot hold all
/// rows, two or four read the same tiles, which the L2 then serves. Returns
/// what a merge needs, but for the number of parts.
template <typename Storage, typename Outlet>
SPARSE_ATTN_DEVICE DecodeParts::Merge
attendSegment(const DecodeProblem &problem, Storage &storage, Outlet &outlet,
              const DecodeTask &task, Segment segment) {
  DecodeParts::Merge merge = {0,
                              segment.slot,
                              task.kvHead,
                              task.request.firstQuery,
                              task.request.queries,
                              0};
  int warp = int(threadIdx.x / kWarpSize);
  int allRows = task.request.queries * problem.groupSize.value;
  for (int firstRow = 0; firstRow < allRows; firstRow += kWarps * kWarpRows) {
    int rows = std::min(allRows - firstRow, kWarps * kWarpRows);
    // 2^`shareBits` neighbouring warps share the rows out.
    int shareBits = rows > 2 * kWarpRows ? 2 : rows > kWarpRows ? 1 : 0;
    TileRange tiles = {segment.beginTile +
                           ((segment.rank * kWarps + warp) >> shareBits),
                       segment.blocks * kWarps >> shareBits, segment.endTile};
    KeyStream stream(problem, task, tiles, storage, warp);
    // The barrier also keeps the rings from copies while results are read.
    Surveyor::clear(storage.survey);
    __syncthreads();
    Surveyor surveyor(problem, task, storage.survey);
    auto attend = [&](auto bands) {
      return attendTiles<bands>(
          problem, task, firstRow + (warp & ((1 << shareBits) - 1)) * kWarpRows,
          tiles, stream, surveyor, storage.warps[warp].result);
    };
    if (rows <= mma::kColumns) [[likely]]
      merge.nearest = attend(std::integral_constant<int, 1>());
    else
      merge.nearest = attend(std::integral_constant<int, 2>());
    __syncthreads();

    for (int share = 0; share * kWarpRows < rows; ++share)
      outlet.take(problem, merge, firstRow + share * kWarpRows,
                  std::min(rows - share * kWarpRows, +kWarpRows),
                  [&](int row, int channel) {
                    return Item::sumOf(kWarps, [&](int other) {
                      const auto &result = storage.warps[other].result;
                      Item part = loadItem(&result.totals[row].x,
                                           &result.values[row][channel]);
                      return (other & ((1 << shareBits) - 1)) == share ? part
                                                                       : Item();
                    });
                  });
  }
  return merge;
}

} // namespace sparse_attn::gpu::decode

#endif // SPARSEATTN_LIB_RUNTIME_CUDA_DECODE_SEGMENT_CUH
