//===- Select.cu - A whole policy in one kernel ---------------------------===//

#include "CUDA/Select/Best.cuh"

using namespace sparse_attn;
using namespace sparse_attn::gpu;
using namespace sparse_attn::gpu::select;

/// Adds the row's best scores to `kept`, this thread's words from `firstWord`.
template <typename Team, int Words>
SPARSE_ATTN_DEVICE static void
rankScores(Team &team, const Half *scores, int blocks, Budget budget,
           int firstWord, uint32_t (&kept)[Words]) {
  BitSlices slices[Words];
  uint32_t finite[Words];
#pragma unroll
  for (int w = 0; w < Words; ++w) {
    int first = (firstWord + w) * kWordBits;
    slices[w].load(scores + first, blocks - first);
    finite[w] = slices[w].finite() & bitsBelow(blocks, firstWord + w);
  }
  keepBest(team, slices, finite, budget, kept);
}

/// Writes the first `count` bits of `word` as bytes, at a multiple of 16.
SPARSE_ATTN_DEVICE static void storeBytes(uint8_t *bytes, int count,
                                          uint32_t word) {
  if (count < kWordBits) {
    for (int bit = 0; bit < count; ++bit)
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

/// Writes the words of a warp, from `firstWord` in this lane, to a row of
/// bytes.
template <int Words>
SPARSE_ATTN_DEVICE static void storeWords(uint8_t *bytes, int columns,
                                          int firstWord,
                                          const uint32_t (&words)[Words]) {
  if (reinterpret_cast<uintptr_t>(bytes) % 16 == 0) {
#pragma unroll
    for (int w = 0; w < Words; ++w) {
      int first = (firstWord + w) * kWordBits;
      storeBytes(bytes + first, columns - first, words[w]);
    }
    return;
  }
  // The lanes share each word, so that their single bytes are neighbours.
  int first = (firstWord - laneId() * Words) * kWordBits;
  for (int lane = 0; lane < kWarpSize && first < columns; ++lane)
#pragma unroll
    for (int w = 0; w < Words; ++w, first += kWordBits) {
      uint32_t word = __shfl_sync(kAllLanes, words[w], lane);
      if (first + laneId() < columns)
        bytes[first + laneId()] = word >> laneId() & 1;
    }
}

template <typename Team, int Words, bool HasTopP>
static __global__ __launch_bounds__(Team::kMaxThreads) void selectKernel(
    const __grid_constant__ SelectProblem problem, bool hasPlan) {
  Team team;
  if constexpr (std::is_same_v<Team, BlockTeam>)
    __syncthreads();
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
    Budget budget = problem.budget(row.request, geometry);
    const auto *scores = row.in<const Half>(problem.scores);
    if constexpr (HasTopP)
      addTopP<Words>(team, problem.policy.top_p, scores, geometry.keyBlocks,
                     budget);
    if (budget.total > 0)
      rankScores(team, scores, geometry.keyBlocks, budget, firstWord, kept);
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
    storeWords(bytes, mask.columns, firstWord, kept);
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
  if (hasPlan && !problem.isPrepared)
    launcher.makePlan(lengths, problem.plan);

  int rows = TableRow::count(problem.mask, lengths.requests);
  int words = ceilDiv(lengths.maxKeyBlocks(), kWordBits);
  static_assert(kMaxKeyBlocks <= 2 * kWordBits * BlockTeam::kMaxThreads);
  withFlag(hasTopP(problem.policy), [&](auto topP) {
    if (words <= kWarpSize)
      launcher.launch<selectKernel<WarpTeam, 1, topP>>(
          {ceilDiv(rows, WarpTeam::kTeamsPerBlock), WarpTeam::kMaxThreads},
          problem, hasPlan);
    else
      launcher.launch<selectKernel<BlockTeam, 2, topP>>(
          {rows, ceilDiv(words, 2 * kWarpSize) * kWarpSize}, problem, hasPlan);
  });
  return launcher.finish(problem.plan);
}
