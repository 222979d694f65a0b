//===- PrefillProblems.h - Scoring, selection and prefill -------*- C++ -*-===//

#ifndef SPARSEATTN_LIB_RUNTIME_PREFILLPROBLEMS_H
#define SPARSEATTN_LIB_RUNTIME_PREFILLPROBLEMS_H

#include "Batch.h"

namespace sparse_attn {

inline constexpr Half kBF16MinusInfinity = 0xff80;
/// The NaN in scores that marks bad data. Arithmetic never yields it.
inline constexpr Half kPoisonedScore = 0xffa5;

/// One row of a table, by its number in storage order, and whose it is.
struct TableRow {
  int index = 0, head = 0, slot = 0;
  Request request;
  /// Its place in the request; -1 if it is padding.
  int row = -1;

  SPARSE_ATTN_SHARED static int count(const RowTable &table, int requests) {
    return (table.packed ? 1 : requests) * table.heads * table.rows;
  }

  /// `fetch(index)` gives a request; only a packed table needs the plan.
  template <typename Fetch>
  SPARSE_ATTN_SHARED static TableRow
  get(const RowTable &table, const Lengths &lengths, const Plan &plan,
      int number, Fetch fetch) {
    TableRow found;
    found.slot = number % table.rows;
    found.head = number / table.rows % table.heads;
    if (!table.packed) {
      found.index = number / table.rows / table.heads;
      found.request = fetch(found.index);
      if (found.slot < lengths.rowsOf(found.request))
        found.row = found.slot;
    } else if (found.slot < plan.header->rows) {
      found.index = plan.rowOwners[found.slot];
      found.request = plan.requests[found.index];
      found.row = found.slot - found.request.firstRow;
    }
    return found;
  }

  template <typename T>
  SPARSE_ATTN_SHARED T *in(const RowTable &table) const {
    return table.at<T>(index, head, slot);
  }
};

/// Scoring pools each block to one bf16 vector of `depth()` values, and then
/// multiplies those of the queries by those of the keys.
struct ScoresProblem {
  /// The side of one tile of that product.
  static constexpr int kTile = 128;

  Batch batch;
  Lengths lengths;
  Plan plan;
  RowTable scores;
  float lambda = 0;
  /// [KV heads, row capacity x group size, depth]
  View<Half, 3> pooledQueries;
  /// [KV heads, key block capacity, depth], with the offsets in reverse order.
  View<Half, 3> pooledKeys;
  /// [KV heads, key block capacity, runs]: the log of each run's largest norm.
  View<float, 3> magnitudes;
  /// [KV heads, key block capacity]
  View<float, 2> biases;

  SPARSE_ATTN_SHARED int runs() const {
    return lengths.blockSize / kStemStride;
  }
  SPARSE_ATTN_SHARED int depth() const {
    return kStemStride * batch.headSize();
  }

  SPARSE_ATTN_SHARED Half *pooledQuery(int row, int head) const {
    int group = batch.groupSize();
    return pooledQueries.at(head / group, row * group + head % group);
  }

  SPARSE_ATTN_SHARED static float magnitude(float squaredNorm) {
    return logf(sqrtf(squaredNorm) + 1e-6f);
  }

  /// The bias of one block, from the mean of its request's `count` magnitudes
  /// and the sum of their squared deviations.
  SPARSE_ATTN_SHARED float bias(const float *blockMagnitudes, double mean,
                                double deviations, int count) const {
    double spread = sqrt(deviations / std::max(count - 1, 1)) + 1e-6;
    double sum = 0;
    for (int run = 0; run < runs(); ++run) {
      double excess = blockMagnitudes[run] - mean;
      sum += excess < 0 ? 0 : excess;
    }
    return float(lambda * sum / (spread * runs()));
  }

  /// Up to `kTile` pooled queries of one request and KV head. Each is an entry:
  /// a row and a head of the group.
  struct Strip {
    int request, firstEntry, entries;
  };

  /// No batch has more strips for each KV head than this.
  SPARSE_ATTN_SHARED int stripCapacity() const {
    return pooledQueries.size[1] / kTile + lengths.requests;
  }

  int columnTiles() const { return ceilDiv(lengths.maxKeyBlocks(), kTile); }

  /// Strips are numbered with gaps, which spares a prefix sum. One in a gap or
  /// of a bad request has no entries.
  SPARSE_ATTN_SHARED Strip strip(int index) const {
    int group = batch.groupSize();
    auto start = [&](int i) {
      return int64_t(plan.requests[i].firstRow) * group / kTile + i;
    };
    if (plan.header->rows == 0)
      return {};
    int owner = Plan::findOwner(lengths.requests, index, start);
    const Request &request = plan.requests[owner];
    int first = int(index - start(owner)) * kTile;
    int left = request.bad ? 0 : lengths.rowsOf(request) * group - first;
    return {owner, first, std::clamp(left, 0, +kTile)};
  }

  /// The blocks that entry `entry` of a request has finite scores for.
  SPARSE_ATTN_SHARED int scoredBlocks(const Request &request, int entry) const {
    return lengths.geometry(request, entry / batch.groupSize()).visibleBlocks();
  }

  SPARSE_ATTN_SHARED TableRow tableRow(int number) const {
    return TableRow::get(scores, lengths, plan, number,
                         [&](int index) { return plan.requests[index]; });
  }

  SPARSE_ATTN_SHARED Half *scoreRow(int index, const Request &request,
                                    int kvHead, int entry) const {
    int group = batch.groupSize();
    return rowOf<Half>(scores, index, request, kvHead * group + entry % group,
                       entry / group);
  }
};

struct SelectProblem {
  Lengths lengths;
  Plan plan;
  RowTable scores, mask;
  SparseAttnPolicy policy = {};
  bool propagatePoison = false;

  SPARSE_ATTN_SHARED Budget budget(const Request &request,
                                   const RowGeometry &row) const {
    return Budget::get(policy, ceilDiv(request.promptTokens, lengths.blockSize),
                       row.position);
  }

  SPARSE_ATTN_SHARED bool hasPoisonedScores(const TableRow &row) const {
    return propagatePoison && scores.data && scores.columns > 0 &&
           *row.in<const Half>(scores) == kPoisonedScore;
  }
};

/// The blocks that one head of one row attends to.
struct RowSelection {
  RowGeometry geometry;
  /// The row of the mask, if there is one.
  const void *mask;
};

struct PrefillProblem {
  Batch batch;
  Lengths lengths;
  Plan plan;
  /// If `mask` has no heads, the policy selects. Dense is a policy too.
  RowTable mask;
  SparseAttnPolicy policy = {};
  const float *alibiSlopes = nullptr;
  float scale = 0;
  View<Half, 3> out;
  View<float, 2> lse;

  SPARSE_ATTN_SHARED RowSelection select(int index, const Request &request,
                                         int head, int row) const {
    RowSelection selection = {lengths.geometry(request, row), nullptr};
    if (mask.heads)
      selection.mask = rowOf<const char>(
          mask, index, request, head / (batch.heads() / mask.heads), row);
    return selection;
  }

  SPARSE_ATTN_SHARED bool isPoisoned(const RowSelection &row) const {
    return mask.bits && *static_cast<const int32_t *>(row.mask) != 0;
  }

  /// One word of the blocks that are both selected and visible. `word` must
  /// have a visible block.
  SPARSE_ATTN_SHARED uint32_t attended(const RowSelection &row,
                                       int word) const {
    int visible = row.geometry.visibleBlocks();
    uint32_t kept = 0;
    if (!mask.heads) {
      kept = keptByPosition(policy, row.geometry, word);
    } else if (mask.bits) {
      kept = static_cast<const uint32_t *>(row.mask)[kMaskHeaderWords + word];
    } else {
      const auto *bytes =
          static_cast<const uint8_t *>(row.mask) + word * kWordBits;
      int count = std::min(visible - word * kWordBits, +kWordBits);
      for (int bit = 0; bit < count; ++bit)
        kept |= uint32_t(bytes[bit] != 0) << bit;
    }
    return kept & bitsBelow(visible, word);
  }
};

} // namespace sparse_attn

#endif // SPARSEATTN_LIB_RUNTIME_PREFILLPROBLEMS_H
