//===- Mainloop.cuh - The warps that compute attention ---------*- CUDA -*-===//

#ifndef SPARSEATTN_LIB_RUNTIME_CUDA_PREFILL_MAINLOOP_CUH
#define SPARSEATTN_LIB_RUNTIME_CUDA_PREFILL_MAINLOOP_CUH

#include "CUDA/Prefill/Epilogue.cuh"
#include "CUDA/Prefill/Reserve.cuh"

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

/// `Biased` adds ALiBi, and also takes a scale that is not positive.
template <typename Element, int HeadSize, bool Biased>
class Mainloop {
public:
  SPARSE_ATTN_DEVICE Mainloop(const PrefillProblem &problem,
                              Storage<HeadSize> &storage, int warp)
      : problem(problem), storage(storage), turns(warp / wgmma::kWarps),
        firstRow(warp * wgmma::kWarpRows) {}

  SPARSE_ATTN_DEVICE void run() {
    storage.forEachTask([&](const Task &task) { attend(task); });
    turns.finish();
  }

private:
  static constexpr int kQuerySteps = HeadSize / wgmma::kDepth;
  static constexpr int kKeySteps = kBlockSize / wgmma::kDepth;

  SPARSE_ATTN_DEVICE void attend(const Task &task) {
    float scale = problem.scale * kLog2E;
    float slope =
        Biased && problem.alibiSlopes ? problem.alibiSlopes[task.head] : 0;
    Softmax<Element> softmax(Biased ? 1 : scale);
#pragma unroll
    for (float &value : mixed)
      value = 0;
    // ALiBi is measured from the nearest selected block, where f32 is precise.
    int origin = 0;

    // Broadcast, so that the compiler sees the loop as uniform.
    if (int blocks = __shfl_sync(kAllLanes, task.blocks, 0)) {
      int position = task.position + firstRow;
      auto adjust = [&](int firstKey) {
        if constexpr (Biased)
          addAlibi(logits, scale, slope * kLog2E, firstKey - origin);
        if (firstKey + kBlockSize - 1 > position)
          maskFuture(logits, position - firstKey);
      };

      loadQueries();
      origin = awaitKeys(step);
      turns.take();
      score(step);
      turns.pass();
      wgmma::wait<0>(logits);
      storage.kPipe.release(step);
      adjust(origin);
      softmax.start(logits, weights);

      Reserve reserve(storage, firstRow);
      for (unsigned done = 1; done != unsigned(blocks); ++done, ++step) {
        int firstKey = awaitKeys(step + 1);
        storage.vPipe.awaitFull(step);
        turns.take();
        score(step + 1);
        mix(step);
        turns.pass();
        wgmma::wait<1>(logits);
        storage.kPipe.release(step + 1);
        adjust(firstKey);
        wgmma::wait<0>(mixed);
        storage.vPipe.release(step);
        wgmma::pin(logits);
        softmax.advance(logits, weights, mixed);
        if (done % reserve.kPeriod == 0) [[unlikely]] {
          if (done > reserve.kPeriod)
            reserve.withdraw(mixed, softmax.references());
          reserve.deposit(mixed, softmax.references());
        }
      }

      storage.vPipe.awaitFull(step);
      turns.take();
      mix(step);
      turns.pass();
      wgmma::wait<0>(mixed);
      storage.vPipe.release(step++);
      if (blocks > reserve.kPeriod)
        reserve.withdraw(mixed, softmax.references());
    }
    storeRows(problem, task, firstRow, storage.out, mixed, softmax, slope,
              origin);
  }

  /// Q stays in registers, which halves the first product's shared traffic.
  SPARSE_ATTN_DEVICE void loadQueries() {
    storage.qPipe.awaitFull(queryStep);
#pragma unroll
    for (int i = 0; i < kQuerySteps; ++i)
      asm volatile(
          "ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
          : "=r"(queries[i][0]), "=r"(queries[i][1]), "=r"(queries[i][2]),
            "=r"(queries[i][3])
          : "r"(fragmentAddress(storage.q, firstRow, i))
          : "memory");
    storage.qPipe.release(queryStep++);
  }

  /// Returns the position of the block's first key.
  SPARSE_ATTN_DEVICE int awaitKeys(unsigned at) {
    storage.kPipe.awaitFull(at);
    return storage.blockOf[storage.kPipe.stage(at)] * kBlockSize;
  }

  SPARSE_ATTN_DEVICE void score(unsigned at) {
    wgmma::Descriptor keys(storage.k[storage.kPipe.stage(at)]);
    wgmma::fence();
#pragma unroll
    for (int i = 0; i < kQuerySteps; ++i)
      wgmma::multiply<Element, false>(logits, queries[i], keys.alongRow(i),
                                      /*accumulate=*/i > 0);
    wgmma::commit();
  }

  SPARSE_ATTN_DEVICE void mix(unsigned at) {
    wgmma::Descriptor values(storage.v[storage.vPipe.stage(at)]);
    wgmma::fence();
#pragma unroll
    for (int i = 0; i < kKeySteps; ++i)
      wgmma::multiply<Element, true>(mixed, weights + 4 * i, values.downRows(i),
                                     /*accumulate=*/true);
    wgmma::commit();
  }

  const PrefillProblem &problem;
  Storage<HeadSize> &storage;
  const Turns turns;
  const int firstRow;
  unsigned step = 0, queryStep = 0;
  uint32_t queries[kQuerySteps][4];
  Logits logits;
  Weights weights;
  float mixed[HeadSize / 2];
};

} // namespace sparse_attn::gpu::prefill

#endif // SPARSEATTN_LIB_RUNTIME_CUDA_PREFILL_MAINLOOP_CUH
