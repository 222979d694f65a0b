//===- Attention.h - A running softmax over tiles of keys -------*- C++ -*-===//

#ifndef SPARSEATTN_LIB_RUNTIME_CPU_ATTENTION_H
#define SPARSEATTN_LIB_RUNTIME_CPU_ATTENTION_H

#include "AttentionProblem.h"
#include "CPU/Tiles.h"

#include <array>

namespace sparse_attn::cpu {

/// Attention of up to `kTileSide` rows, each one head of one token.
class TileAttention {
public:
  TileAttention(const AttentionProblem &problem, int kvHead)
      : problem(problem), batch(problem.batch), kvHead(kvHead) {}

  void addRow(int token, int head, int position);
  void addKey(Batch::Slot key, Batch::Slot value, int position);
  /// Takes in the keys added since the last call. They must be in order, and at
  /// most `kTileSide`; the last keys must come in the first call.
  void attend();
  void store();

private:
  struct Row {
    int token, head, position;
  };
  int nearestOf(const Row &row) const {
    return problem.nearestDistance(row.position, lastKey);
  }

  const AttentionProblem &problem;
  const Batch &batch;
  const int kvHead;

  std::array<Row, kTileSide> rows;
  std::array<int, kTileSide> positions;
  int count = 0, length = 0;
  int lastKey = 0;
  Tile queries{kTileSide, batch.headSize()}, keys{kTileSide, batch.headSize()};
  Tile values{kTileSide, batch.headSize()}, mixed{kTileSide, batch.headSize()};
  Tile weights;
  Line keyScales{kTileSide}, top{kTileSide}, sum{kTileSide};
};

/// Writes the rows that belong to no request.
void storePadding(const AttentionProblem &problem);

} // namespace sparse_attn::cpu

#endif // SPARSEATTN_LIB_RUNTIME_CPU_ATTENTION_H
