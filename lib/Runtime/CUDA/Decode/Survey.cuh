//===- Survey.cuh - One look at a whole list of blocks ---------*- CUDA -*-===//
//
// A block that is listed twice counts once, and ALiBi needs the last key. Both
// are found while the first tiles are on their way.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSEATTN_LIB_RUNTIME_CUDA_DECODE_SURVEY_CUH
#define SPARSEATTN_LIB_RUNTIME_CUDA_DECODE_SURVEY_CUH

#include "CUDA/Decode/Storage.cuh"

namespace sparse_attn::gpu::decode {

class Surveyor {
public:
  /// A barrier must follow.
  SPARSE_ATTN_DEVICE static void clear(ListSurvey &survey) {
#pragma unroll
    for (int i = 0; i < ListSurvey::kWords / 4; i += kThreads)
      reinterpret_cast<uint4 *>(survey.seen)[i + threadIdx.x] =
          reinterpret_cast<uint4 *>(survey.seenAgain)[i + threadIdx.x] = {};
    if (threadIdx.x == 0)
      survey.lastKey = 0;
  }

  /// Does all its loads now, since later ones would wait for the tiles.
  SPARSE_ATTN_DEVICE Surveyor(const DecodeProblem &problem,
                              const DecodeTask &task, ListSurvey &survey)
      : problem(problem), task(task), survey(survey) {
    auto load = [&](int entry) {
      return problem.lists.ids.cell(task.list + entry, entry < task.entries)
          .load();
    };
#pragma unroll
    for (int i = 0; i < kHeld; ++i)
      held[i] = load(i * kThreads + int(threadIdx.x));
    for (int first = kHeld * kThreads; first < task.entries;
         first += kHeld * kThreads) {
      markHeld();
#pragma unroll
      for (int i = 0; i < kHeld; ++i)
        held[i] = load(first + i * kThreads + int(threadIdx.x));
    }
  }

  /// The whole block calls this. Returns the last key that is attended to.
  SPARSE_ATTN_DEVICE int finish() {
    if (!problem.lists.isPresent)
      return DecodeProblem::keyInRanges(task, task.places - 1);
    markHeld();
    if (problem.alibiSlopes)
      atomicMax(&survey.lastKey, lastKey);
    mayRepeat = __syncthreads_or(mayRepeat);
    return survey.lastKey;
  }

  /// Gives `kNoKey` for a key that an earlier entry lists too.
  SPARSE_ATTN_DEVICE int unlessRepeated(int key, int place) const {
    if (!mayRepeat) [[likely]]
      return key;
    int block = problem.blockSize.divide(key).quotient;
    int entry = problem.blockSize.divide(place).quotient;
    uint32_t suspects = __ballot_sync(
        kAllLanes,
        key < kNoKey && (wordOf(survey.seenAgain, block) & bitOf(block)));
    while (suspects) {
      int lane = __ffs(int(suspects)) - 1;
      int wanted = __shfl_sync(kAllLanes, block, lane);
      int end = __shfl_sync(kAllLanes, entry, lane);
      bool found = false;
      for (int i = laneId(); i < end; i += kWarpSize)
        found |= problem.lists.ids[task.list + i] == wanted;
      if (__any_sync(kAllLanes, found) && entry == end)
        key = kNoKey;
      suspects &= ~__ballot_sync(kAllLanes, entry == end);
    }
    return key;
  }

private:
  static constexpr int kHeld = 3;

  SPARSE_ATTN_DEVICE static uint32_t &wordOf(uint32_t *words, unsigned block) {
    return words[block / kWordBits % ListSurvey::kWords];
  }
  SPARSE_ATTN_DEVICE static uint32_t bitOf(unsigned block) {
    return 1u << block % kWordBits;
  }

  SPARSE_ATTN_DEVICE void markHeld() {
#pragma unroll
    for (IndexCell::Loaded block : held)
      mark(block.get());
  }

  SPARSE_ATTN_DEVICE void mark(uint32_t block) {
    int first = problem.keyInBlock(task, block, 0);
    if (first == kNoKey)
      return;
    lastKey = std::max(lastKey, first +
                                    std::min(problem.blockSize.value,
                                             task.request.keys - first) -
                                    1);
    if (atomicOr(&wordOf(survey.seen, block), bitOf(block)) & bitOf(block)) {
      atomicOr(&wordOf(survey.seenAgain, block), bitOf(block));
      mayRepeat = true;
    }
  }

  const DecodeProblem &problem;
  const DecodeTask &task;
  ListSurvey &survey;
  IndexCell::Loaded held[kHeld];
  int lastKey = 0;
  bool mayRepeat = false;
};

} // namespace sparse_attn::gpu::decode

#endif // SPARSEATTN_LIB_RUNTIME_CUDA_DECODE_SURVEY_CUH
