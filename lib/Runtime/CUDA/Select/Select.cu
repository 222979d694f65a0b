//===- Select.cu - A whole policy in one kernel ---------------------------===//
//
// A team of threads takes one row, and each thread whole words of it. Scores
// are read once, into registers.
//
//===----------------------------------------------------------------------===//

#include "CUDA/Select/BitSlices.cuh"

using namespace sparse_attn;
using namespace sparse_attn::gpu;
using namespace sparse_attn::gpu::select;

namespace {

/// For rows of up to 1,024 blocks.
struct WarpTeam {
  static constexpr int kMaxThreads = 128;
  static constexpr int kTeamsPerBlock = kMaxThreads / kWarpSize;

  SPARSE_ATTN_DEVICE static int number() {
    return int(blockIdx.x) * kTeamsPerBlock + warpId();
  }
  SPARSE_ATTN_DEVICE static int size() { return kWarpSize; }
  SPARSE_ATTN_DEVICE static int member() { return laneId(); }
  SPARSE_ATTN_DEVICE static int sum(int value) { return warpSum(value); }
  /// The sum over the members before this one.
  SPARSE_ATTN_DEVICE static int sumBefore(int value) {
    return warpSumBefore(value);
  }
};

/// For longer rows. The block has as many warps as the row needs, which is why
/// CUB's block primitives do not fit.
struct BlockTeam {
  static constexpr int kMaxThreads = 1024;

  SPARSE_ATTN_DEVICE static int number() { return int(blockIdx.x); }
  SPARSE_ATTN_DEVICE static int size() { return int(blockDim.x); }
  SPARSE_ATTN_DEVICE static int member() { return int(threadIdx.x); }
  SPARSE_ATTN_DEVICE int sum(int value) {
    return sumOfWarps(value, size() / kWarpSize);
  }
  SPARSE_ATTN_DEVICE int sumBefore(int value) {
    return sumOfWarps(value, member() / kWarpSize) + warpSumBefore(value);
  }

private:
  SPARSE_ATTN_DEVICE int sumOfWarps(int value, int warps) {
    // Two buffers in turn need only one barrier a sum.
    __shared__ int partials[2][kWarpSize];
    int *partial = partials[turn ^= 1];
    int ownSum = warpSum(value);
    if (laneId() == 0)
      partial[member() / kWarpSize] = ownSum;
    __syncthreads();
    return warpSum(laneId() < warps ? partial[laneId()] : 0);
  }

  int turn = 0;
};

} // namespace

/// Adds the row's best scores to `kept`, this thread's words from `firstWord`.
template <typename Team, int Words>
SPARSE_ATTN_DEVICE static void keepBest(const Half *scores, int blocks,
                                        Budget budget, int firstWord,
                                        uint32_t (&kept)[Words]) {
  Team team;
  BitSlices slices[Words];
  // The scores that match the cutoff in all the bits found so far.
  uint32_t tied[Words];
#pragma unroll
  for (int w = 0; w < Words; ++w) {
    int first = (firstWord + w) * kWordBits;
    slices[w].load(scores + first, blocks - first);
    tied[w] = slices[w].finite() & bitsBelow(blocks, firstWord + w);
  }

  int above = 0;
#pragma unroll
  for (int bit = BitSlices::kPlanes - 1; bit >= 0; --bit) {
    int ones = 0;
#pragma unroll
    for (int w = 0; w < Words; ++w)
      ones += __popc(tied[w] & slices[w].planes[bit]);
    ones = team.sum(ones);
    bool cutoffHasBit = above + ones >= budget.total;
    above += cutoffHasBit ? 0 : ones;
#pragma unroll
    for (int w = 0; w < Words; ++w) {
      uint32_t withBit = tied[w] & slices[w].planes[bit];
      kept[w] |= cutoffHasBit ? 0 : withBit;
      tied[w] = cutoffHasBit ? withBit : tied[w] ^ withBit;
    }
  }

  if (int room = budget.tiesKept(above); room != INT32_MAX) {
    int mine = 0;
#pragma unroll
    for (uint32_t word : tied)
      mine += __popc(word);
    room -= team.sumBefore(mine);
#pragma unroll
    for (uint32_t &word : tied) {
      int count = __popc(word);
      word = lowestBits(word, room);
      room -= count;
    }
  }
#pragma unroll
  for (int w = 0; w < Words; ++w)
    kept[w] |= tied[w];
}

/// Writes the first `count` bits of `word` as bytes.
SPARSE_ATTN_DEVICE static void storeBytes(uint8_t *bytes, int count,
                                          uint32_t word) {
  if (count < kWordBits || reinterpret_cast<uintptr_t>(bytes) % 16 != 0) {
    for (int bit = 0; bit < std::min(count, +kWordBits); ++bit)
      bytes[bit] = word >> bit & 1;
    return;
  }
  // The product puts bit i of a nibble at the bottom of byte i.
  auto spread = [&](int nibble) {
    return (word >> 4 * nibble & 0xf) * 0x00204081u & 0x01010101u;
  };
  auto *vectors = reinterpret_cast<uint4 *>(bytes);
  vectors[0] = {spread(0), spread(1), spread(2), spread(3)};
  vectors[1] = {spread(4), spread(5), spread(6), spread(7)};
}

template <typename Team, int Words>
static __global__ __launch_bounds__(Team::kMaxThreads) void selectKernel(
    const __grid_constant__ SelectProblem problem, bool hasPlan) {
  awaitInputs();
  const RowTable &mask = problem.mask;
  const Lengths &lengths = problem.lengths;
  int number = Team::number();
  if (number >= TableRow::count(mask, lengths.requests))
    return;
  TableRow row =
      TableRow::get(mask, lengths, problem.plan, number, [&](int index) {
        Request request;
        lengths.read(index, request);
        return request;
      });
  bool poisoned =
      row.request.bad || (mask.packed && problem.plan.header->spoiled);
  if (!poisoned && row.row >= 0 && problem.hasPoisonedScores(row)) {
    poisoned = true;
    if (hasPlan)
      record(problem.plan, {Fault::Poisoned, row.index});
  }

  int firstWord = Team::member() * Words;
  uint32_t kept[Words] = {};
  if (!poisoned && row.row >= 0) {
    RowGeometry geometry = lengths.geometry(row.request, row.row);
#pragma unroll
    for (int w = 0; w < Words; ++w)
      kept[w] = keptByPosition(problem.policy, geometry, firstWord + w);
    if (Budget budget = problem.budget(row.request, geometry); budget.total > 0)
      keepBest<Team>(row.in<const Half>(problem.scores), geometry.keyBlocks,
                     budget, firstWord, kept);
  }

  // A mask can be wider than any request, and so than the team covers.
  int coveredWords = Team::size() * Words;
  if (mask.bits) {
    auto *header = row.in<uint32_t>(mask), *words = header + kMaskHeaderWords;
    int count = mask.columns - kMaskHeaderWords;
    if (Team::member() == 0)
      *header = poisoned ? ~0u : 0;
#pragma unroll
    for (int w = 0; w < Words; ++w)
      if (firstWord + w < count)
        words[firstWord + w] = kept[w];
    fillRow(words, coveredWords, count, 0u, Team::member(), Team::size());
  } else {
    auto *bytes = row.in<uint8_t>(mask);
#pragma unroll
    for (int w = 0; w < Words; ++w) {
      int first = (firstWord + w) * kWordBits;
      storeBytes(bytes + first, mask.columns - first, kept[w]);
    }
    fillRow(bytes, coveredWords * kWordBits, mask.columns, uint8_t(0),
            Team::member(), Team::size());
  }
}

Fault gpu::run(Verdict &verdict, const SparseAttnContext &context,
               const SelectProblem &problem) {
  Launcher launcher(verdict, context);
  const Lengths &lengths = problem.lengths;
  // A padded row finds its request by itself, which saves a launch.
  bool hasPlan = problem.mask.packed || context.validate;
  if (hasPlan)
    launcher.makePlan(lengths, problem.plan);

  int rows = TableRow::count(problem.mask, lengths.requests);
  int words = ceilDiv(lengths.maxKeyBlocks(), kWordBits);
  static_assert(kMaxKeyBlocks <= 2 * kWordBits * BlockTeam::kMaxThreads);
  if (words <= kWarpSize)
    launcher.launch<selectKernel<WarpTeam, 1>>(
        {ceilDiv(rows, WarpTeam::kTeamsPerBlock), WarpTeam::kMaxThreads},
        problem, hasPlan);
  else
    launcher.launch<selectKernel<BlockTeam, 2>>(
        {rows, ceilDiv(words, 2 * kWarpSize) * kWarpSize}, problem, hasPlan);
  return launcher.finish(problem.plan);
}
