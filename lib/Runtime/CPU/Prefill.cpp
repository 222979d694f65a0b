//===- Prefill.cpp - Block-sparse attention on the CPU --------------------===//

#include "Backends.h"
#include "CPU/Attention.h"
#include "CPU/Team.h"

#include <bit>

using namespace sparse_attn;
using namespace sparse_attn::cpu;

/// One head of one block of queries.
static void attendRow(const PrefillProblem &problem, Team &team, int packedRow,
                      int head) {
  const Batch &batch = problem.batch;
  int index = problem.plan.rowOwners[packedRow];
  const Request &request = problem.plan.requests[index];
  int row = packedRow - request.firstRow, kvHead = head / batch.groupSize();
  RowSelection selection = problem.select(index, request, head, row);
  if (problem.isPoisoned(selection))
    return team.report({Fault::Poisoned, index});

  TileAttention attention(problem);
  int firstPosition = request.keys - request.queries;
  int end = std::min(request.queries, (row + 1) * kBlockSize);
  for (int i = row * kBlockSize; i < end; ++i)
    attention.addRow(request.firstQuery + i, head, firstPosition + i);

  int words = ceilDiv(selection.geometry.visibleBlocks(), kWordBits);
  for (int word = words - 1; word >= 0; --word) {
    for (uint32_t bits = problem.attended(selection, word); bits;) {
      int bit = int(std::bit_width(bits)) - 1;
      bits ^= 1u << bit;
      int key = (word * kWordBits + bit) * kBlockSize;
      for (int stop = std::min(key + kBlockSize, firstPosition + end);
           key < stop; ++key) {
        auto [page, offset] = batch.locate(index, key, team.reporter());
        if (page < 0)
          return;
        attention.addKey(batch.k.at(page, kvHead, offset),
                         batch.v.at(page, kvHead, offset), key);
      }
      attention.attend();
    }
  }
  attention.store();
}

Fault cpu::run(const SparseAttnContext &context,
               const PrefillProblem &problem) {
  if (Fault fault = makePlan(problem.lengths, problem.plan))
    return fault;
  const PlanHeader &header = *problem.plan.header;
  TileAttention(problem).storePadding(header);

  Team team(context);
  int heads = problem.batch.heads();
  team.forEach(int64_t(header.rows) * heads, 1, [&](int tile) {
    // Last rows first: they take longest.
    attendRow(problem, team, header.rows - 1 - tile / heads, tile % heads);
  });
  return team.getFault();
}
