//===- MlaOps.cpp - Sparse MLA in the C ABI -------------------------------===//

#include "Call.h"
#include "SparseAttn/Runtime/Dispatch.h"

using namespace sparse_attn;

/// Gives the parts room for their results, and has a merge write the call's.
static void mergeParts(Call &call, MlaProblem &problem) {
  MergeProblem &merge = problem.merge;
  merge.out = problem.out.front().as<char>();
  merge.lse = problem.lse.front();
  int parts = problem.parts.value;
  problem.out = call.allocate<Half>(parts, problem.tokens(), problem.heads(),
                                    kLatentChannels);
  problem.lse = call.allocate<float>(parts, problem.tokens(), problem.heads());
  merge.count = 1;
  merge.stacks[0] = {problem.out.as<const char>(),
                     problem.lse.as<const float>()};
  merge.type = FloatType::BF16;
}

static void execute(Call &call, const SparseAttnSparseMlaArgs &args) {
  MlaProblem problem;
  problem.q = call.view<const char, 3>("q", args.q);
  problem.pool = call.view<const char, 2>("pool", args.pool);
  problem.indices = call.view<const int32_t, 2>("indices", args.indices);
  problem.out = call.view<Half, 4>("out", args.out);
  problem.lse = call.view<float, 3>("lse", args.lse);
  problem.isPacked = !sameType(args.pool->dtype, kBF16);
  problem.scale = args.scale;
  call.limitCount("heads, over all tokens",
                  double(problem.tokens()) * problem.heads());
  call.limitCount("indices for each token", problem.listLength());
  if (call.verdict.failed())
    return;

  int tiles = std::max(ceilDiv(problem.listLength(), kMlaTileSlots), 1);
  int each = call.context.device.device_type == kDLCPU
                 ? tiles
                 : chooseMlaPartTiles(problem.tokens(), problem.heads(), tiles,
                                      Target());
  problem.parts = Divisor::of(ceilDiv(tiles, each));
  problem.partLength = each * kMlaTileSlots;
  if (each < tiles)
    mergeParts(call, problem);
  problem.plan = call.allocatePlan(0, 0, 0);
  call.run(problem, Lengths(), lastPageOf(problem.pool.size[0]));
}

SparseAttnStatus sparseAttnSparseMla(const SparseAttnContext *context,
                                     const SparseAttnSparseMlaArgs *args) {
  return enter("sparse_mla", context, args, execute);
}
