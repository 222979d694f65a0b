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

  TileAttention attention(problem, kvHead);
  int blockSize = problem.blockSize.value, first = row * blockSize;
  int end = first + std::min(request.queries - first, blockSize);
  for (int i = first; i < end; ++i)
    attention.addRow(request.firstQuery + i, head,
                     problem.positionOf(request, i));

  int lastKey =
      problem.lastVisible(problem.positionOf(request, end - 1), request.keys);
  int words = ceilDiv(selection.visible, kWordBits);
  for (int word = words - 1; word >= 0; --word) {
    for (uint32_t bits = problem.attended(selection, word); bits;) {
      int bit = int(std::bit_width(bits)) - 1;
      bits ^= 1u << bit;
      int key = (word * kWordBits + bit) * blockSize;
      for (int stop = std::min(key + blockSize, lastKey + 1); key < stop;
           ++key) {
        Batch::Slot slot = batch.locate(index, key, team.reporter());
        if (slot.page < 0)
          return;
        attention.addKey(slot, slot, key);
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
  storePadding(problem);

  Team team(context);
  int heads = problem.batch.heads();
  team.forEach(int64_t(header.rows) * heads, 1, [&](int tile) {
    // Last rows first: they take longest.
    attendRow(problem, team, header.rows - 1 - tile / heads, tile % heads);
  });
  return team.getFault();
}
