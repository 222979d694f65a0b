//===- Attention.h - A running softmax over tiles of keys -------*- C++ -*-===//

#ifndef SPARSEATTN_LIB_RUNTIME_CPU_ATTENTION_H
#define SPARSEATTN_LIB_RUNTIME_CPU_ATTENTION_H

#include "Batch.h"
#include "CPU/Tiles.h"

#include <array>

namespace sparse_attn::cpu {

/// Attention of up to `kTileSide` rows, each one head of one token.
class TileAttention {
public:
  template <typename Problem>
  explicit TileAttention(const Problem &problem)
      : batch(problem.batch), out(problem.out), lse(problem.lse),
        slopes(problem.alibiSlopes), scale(problem.scale) {}

  void addRow(int token, int head, int position);
  void addKey(const Half *key, const Half *value, int position);
  /// Takes in the keys added since the last call. They must be in order, and at
  /// most `kTileSide`; the nearest keys must come in the first call.
  void attend();
  void store();

  /// Writes the rows that belong to no request.
  void storePadding(const PlanHeader &plan);

private:
  struct Row {
    int token, head, position;
  };
  float slopeOf(const Row &row) const { return slopes ? slopes[row.head] : 0; }

  const Batch &batch;
  const View<Half, 3> &out;
  const View<float, 2> &lse;
  const float *slopes;
  const float scale;

  std::array<Row, kTileSide> rows;
  std::array<int, kTileSide> positions;
  int count = 0, length = 0;
  /// ALiBi is measured from the nearest selected key, where f32 is precise.
  /// That shifts all logits of a query alike, so only the LSE must undo it.
  int origin = 0;
  Tile queries{kTileSide, batch.headSize()}, keys{kTileSide, batch.headSize()};
  Tile values{kTileSide, batch.headSize()}, mixed{kTileSide, batch.headSize()};
  Tile weights;
  Line top{kTileSide}, sum{kTileSide};
};

} // namespace sparse_attn::cpu

#endif // SPARSEATTN_LIB_RUNTIME_CPU_ATTENTION_H
