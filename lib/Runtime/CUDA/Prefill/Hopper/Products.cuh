//===- Products.cuh - One warpgroup's two products -------------*- CUDA -*-===//

#ifndef SPARSEATTN_LIB_RUNTIME_CUDA_PREFILL_HOPPER_PRODUCTS_CUH
#define SPARSEATTN_LIB_RUNTIME_CUDA_PREFILL_HOPPER_PRODUCTS_CUH

#include "CUDA/Prefill/Hopper/Storage.cuh"
#include "CUDA/Prefill/Logits.cuh"

namespace sparse_attn::gpu::prefill {

/// The two warpgroups take turns at the tensor cores, so that the softmax of
/// one runs under the products of the other.
class Turns {
public:
  SPARSE_ATTN_DEVICE explicit Turns(int warpgroup) : warpgroup(warpgroup) {
    if (warpgroup == 1)
      pass();
  }
  SPARSE_ATTN_DEVICE void take() const {
    asm volatile("bar.sync %0, %1;" ::"r"(1 + warpgroup), "n"(kThreads));
  }
  SPARSE_ATTN_DEVICE void pass() const {
    asm volatile("bar.arrive %0, %1;" ::"r"(2 - warpgroup), "n"(kThreads));
  }
  /// Takes the turn that was passed last, so that no barrier is left half full.
  SPARSE_ATTN_DEVICE void finish() const {
    if (warpgroup == 0)
      take();
  }

private:
  static constexpr int kThreads = kComputeWarps * kWarpSize;
  const int warpgroup;
};

/// The tiles of a compute warp, as they pass through the tensor cores. `step`
/// is the tile whose values come next.
template <typename Storage>
class Products {
public:
  using Element = typename Storage::Element;
  using Logits = float[Storage::kKeys / 2];

  SPARSE_ATTN_DEVICE Products(const PrefillProblem &problem, Storage &storage,
                              int warp)
      : problem(problem), storage(storage), warp(warp),
        turns(warp / wgmma::kWarps) {}

  SPARSE_ATTN_DEVICE void loadQueries(const Task &task) {
    if (task.tiles > 0)
      copyQueries<Element, 1>(storage.q, problem.batch, task, warp);
  }

  /// Gives the logits of a task's first tile.
  SPARSE_ATTN_DEVICE void start(const Task &task, Logits &logits) {
    finishRows<Element>(storage.q, warp * mma::kRows, mma::kRows,
                        problem.batch.queryType);
    if constexpr (Storage::kHoldsQueries) {
      // Taking the turn is the warpgroup's barrier.
      fenceAsync();
    } else {
#pragma unroll
      for (int i = 0; i < kQuerySteps; ++i)
        mma::load<false>(queries[i],
                         storage.q.leftOperand(warp * mma::kRows, i));
    }
    storage.kPipe.awaitFull(step);
    turns.take();
    score(step, logits);
    turns.pass();
    takeLogits<0>(task, step, logits);
  }

  /// `advance` needs the keys of tile `step + 1`, and like `finish` the values
  /// of `step`. Waiting takes a while even if they are there, so it is done
  /// ahead, where the warp idles.
  SPARSE_ATTN_DEVICE void awaitKeys(int ahead, bool exist) {
    if (exist)
      storage.kPipe.awaitFull(step + ahead);
  }
  SPARSE_ATTN_DEVICE void awaitValues(int ahead) {
    storage.vPipe.awaitFull(step + ahead);
  }

  /// Starts the products of the next keys and of these values. `takeLogits` and
  /// `takeSums` must follow.
  template <typename Weights, typename Sums>
  SPARSE_ATTN_DEVICE void advance(Logits &logits, const Weights &weights,
                                  Sums &sums) {
    turns.take();
    score(step + 1, logits);
    mix(weights, sums);
    turns.pass();
  }

  SPARSE_ATTN_DEVICE void takeLogits(const Task &task, Logits &logits) {
    takeLogits<1>(task, step + 1, logits);
  }

  template <typename Sums>
  SPARSE_ATTN_DEVICE void takeSums(Sums &sums) {
    wgmma::wait<0>(sums);
    storage.vPipe.release(step++);
  }

  /// Multiplies the values of a task's last tile.
  template <typename Weights, typename Sums>
  SPARSE_ATTN_DEVICE void finish(const Weights &weights, Sums &sums) {
    turns.take();
    mix(weights, sums);
    turns.pass();
    takeSums(sums);
  }

  SPARSE_ATTN_DEVICE void close() const { turns.finish(); }

  const PrefillProblem &problem;
  Storage &storage;
  const int warp;

private:
  static constexpr int kQuerySteps = Storage::kRowBytes / wgmma::kDepthBytes;
  static constexpr int kKeySteps =
      Storage::kKeys * sizeof(Element) / wgmma::kDepthBytes;

  SPARSE_ATTN_DEVICE void score(unsigned at, Logits &logits) {
    wgmma::Descriptor keys(storage.k[storage.kPipe.stage(at)]);
    wgmma::Descriptor held(storage.q, warp / wgmma::kWarps * wgmma::kRows);
    wgmma::fence();
#pragma unroll
    for (int i = 0; i < kQuerySteps; ++i) {
      auto multiply = [&](auto left) {
        wgmma::multiply<Element, Storage::kKeys>(logits, left, keys.alongRow(i),
                                                 /*accumulate=*/i > 0);
      };
      if constexpr (Storage::kHoldsQueries)
        multiply(held.alongRow(i));
      else
        multiply(queries[i]);
    }
    wgmma::commit();
  }

  template <int Pending>
  SPARSE_ATTN_DEVICE void takeLogits(const Task &task, unsigned at,
                                     Logits &logits) {
    int stage = storage.kPipe.stage(at);
    Visit visit = storage.visits[stage];
    wgmma::wait<Pending>(logits);
    finishLogits<Element>(logits, problem, task, warp, visit,
                          storage.keyScales[stage]);
    storage.kPipe.release(at);
  }

  /// 16-bit products add to `sums`, and e4m3 ones replace them.
  template <typename Weights, int N>
  SPARSE_ATTN_DEVICE void mix(const Weights &weights, float (&sums)[N]) {
    wgmma::Descriptor values(storage.v[storage.vPipe.stage(step)]);
    wgmma::fence();
#pragma unroll
    for (int i = 0; i < kKeySteps; ++i) {
      if constexpr (Storage::kIsFp8)
        wgmma::multiply<Element, 2 * N>(
            sums, weights + 4 * i, values.alongRow(i), /*accumulate=*/i > 0);
      else
        wgmma::multiply<Element, 2 * N, /*TransposeB=*/true>(
            sums, weights + 4 * i, values.downRows(i), /*accumulate=*/true);
    }
    wgmma::commit();
  }

  const Turns turns;
  unsigned step = 0;
  uint32_t queries[kQuerySteps][4];
};

} // namespace sparse_attn::gpu::prefill

#endif // SPARSEATTN_LIB_RUNTIME_CUDA_PREFILL_HOPPER_PRODUCTS_CUH
