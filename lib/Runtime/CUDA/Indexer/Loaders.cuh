//===- Loaders.cuh - The warps that load for the indexer -------*- CUDA -*-===//

#ifndef SPARSEATTN_LIB_RUNTIME_CUDA_INDEXER_LOADERS_CUH
#define SPARSEATTN_LIB_RUNTIME_CUDA_INDEXER_LOADERS_CUH

#include "CUDA/Indexer/Storage.cuh"

namespace sparse_attn::gpu::indexer {

/// Each window of tokens is cut into `parts`, and the blocks take those in
/// turn. Many have no keys, so the lanes look at 32 tokens at once.
template <typename Storage>
SPARSE_ATTN_DEVICE void handOutTasks(const IndexerProblem &problem,
                                     Storage &storage, int parts) {
  unsigned step = 0;
  int items = ceilDiv(problem.tokens(), problem.window) * parts;
  int ownItems = ceilDiv(items - int(blockIdx.x), int(gridDim.x));
  for (int first = 0; first < ownItems * problem.window; first += kWarpSize) {
    unsigned look = first + laneId();
    unsigned item = blockIdx.x + look / problem.window * gridDim.x;
    Task own = {int(item / parts * problem.window + look % problem.window)};
    if (own.token < problem.tokens())
      own.run = problem.runs[own.token];
    // Short runs have fewer parts, which start at another block for each.
    auto units = unsigned(ceilDiv(own.run.keys, kPartKeys));
    auto border = [&](uint64_t part) {
      return std::min(int((units * part + item / parts % parts) / parts) *
                          kPartKeys,
                      own.run.keys);
    };
    own.begin = border(item % parts);
    own.end = border(item % parts + 1);

    for (unsigned left = __ballot_sync(kAllLanes, own.begin < own.end); left;
         left &= left - 1, ++step) {
      int stage = storage.taskPipe.stage(step);
      storage.taskPipe.awaitEmpty(step);
      if (laneId() == __ffs(int(left)) - 1)
        storage.tasks[stage] = own;
      storage.taskPipe.publish(step);
      __syncwarp();
      const Task &task = storage.tasks[stage];
#pragma unroll 1
      for (int row = 0; row < task.run.tokens * Storage::kHeads;
           row += kWarpSize) {
        int token = task.token + row / Storage::kHeads,
            head = row % Storage::kHeads + laneId();
        copyRows<kWarpSize, kIndexerHeadSize>(storage.q[stage], row,
                                              problem.q.at(token, head));
        copyFloatOrZero(&storage.weights[stage][row + laneId()],
                        problem.weights.at(token, head), /*isZero=*/false);
      }
      storage.queryPipe.publishCopies(step);
    }
  }
  storage.taskPipe.awaitEmpty(step);
  if (laneId() == 0)
    storage.tasks[storage.taskPipe.stage(step)].run.tokens = 0;
  storage.taskPipe.publish(step);
  awaitCopies();
}

/// Loads tile `tile` of every stage.
template <typename Storage>
SPARSE_ATTN_DEVICE void loadKeys(const IndexerProblem &problem,
                                 Storage &storage, int tile) {
  unsigned step = 0;
  storage.forEachTask([&](const Task &task, unsigned) {
    for (int first = task.begin; first < task.end;
         first += Storage::kStageTiles * kTileKeys, ++step) {
      Batch::Slot slots[kTileKeys / kWarpSize];
#pragma unroll
      for (int i = 0; i < kTileKeys / kWarpSize; ++i) {
        int key = first + tile * kTileKeys + i * kWarpSize + laneId();
        slots[i] = key >= task.end
                       ? Batch::Slot{-1, 0}
                       : problem.locate(task.token, task.run, key,
                                        [&](const Fault &fault) {
                                          record(problem.plan, fault);
                                        });
      }
      int stage = storage.keyPipe.stage(step);
      storage.keyPipe.awaitEmpty(step);
#pragma unroll
      for (int i = 0; i < kTileKeys / kWarpSize; ++i) {
        auto [page, offset] = slots[i];
        copyRows<kWarpSize, kIndexerHeadSize>(
            storage.k[stage][tile], i * kWarpSize,
            page < 0 ? nullptr : problem.k.at(page, offset));
        copyFloatOrZero(&storage.scales[stage][tile][i * kWarpSize + laneId()],
                        problem.kScale.at(page, offset), page < 0);
      }
      storage.keyPipe.publishCopies(step);
    }
  });
  awaitCopies();
}

} // namespace sparse_attn::gpu::indexer

#endif // SPARSEATTN_LIB_RUNTIME_CUDA_INDEXER_LOADERS_CUH
