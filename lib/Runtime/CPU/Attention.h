//===- Attention.h - A running softmax over tiles of keys -------*- C++ -*-===//

#ifndef SPARSEATTN_LIB_RUNTIME_CPU_ATTENTION_H
#define SPARSEATTN_LIB_RUNTIME_CPU_ATTENTION_H

#include "AttentionProblem.h"
#include "CPU/Tiles.h"

#include <array>

namespace sparse_attn::cpu {

/// Turns one row's logits into weights, and adds those to `sum`. That and
/// `mixed` are relative to exp(`top`), which rises with the logits.
template <typename Logits>
void weighLogits(Logits &&logits, float &top, float &sum, LineRef mixed) {
  if (float peak = logits.maxCoeff(); peak > top) {
    float shrink = std::exp(top - peak);
    mixed *= shrink;
    sum *= shrink;
    top = peak;
  }
  // Subnormal weights would slow the product down many times over.
  constexpr float kLeastExponent = -64;
  logits = (logits - top).max(kLeastExponent).exp();
  sum += logits.sum();
}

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
