//===- Mainloop.cuh - The warps that compute attention ---------*- CUDA -*-===//

#ifndef SPARSEATTN_LIB_RUNTIME_CUDA_PREFILL_HOPPER_MAINLOOP_CUH
#define SPARSEATTN_LIB_RUNTIME_CUDA_PREFILL_HOPPER_MAINLOOP_CUH

#include "CUDA/Prefill/CodedSoftmax.cuh"
#include "CUDA/Prefill/Hopper/Products.cuh"
#include "CUDA/Prefill/Reserve.cuh"

namespace sparse_attn::gpu::prefill {

/// With 16-bit weights the sums stay in the tensor cores' accumulators.
template <typename Storage>
  requires(!Storage::kIsFp8)
SPARSE_ATTN_DEVICE void attendTiles(Products<Storage> &products,
                                    const Task &task, int tiles,
                                    RowSums<Storage::kHeadSize> &sums) {
  constexpr int kKeys = Storage::kKeys;
  using Softmax = Softmax<typename Storage::Element, kKeys / 2>;
  // With only two stages, the next values cannot be there a whole tile early.
  constexpr bool kHasValuesEarly = Storage::kValueStages > 2;
  Softmax softmax(softmaxScales(task, products.warp));
  Reserve<Storage::kHeadSize> reserve(products.problem, task, products.warp,
                                      products.storage.reserveReferences);
  typename Softmax::Logits logits;
  typename Softmax::Weights weights;

  products.start(task, logits);
  softmax.start(logits, weights, sums);
  products.awaitKeys(1, tiles > 1);
  products.awaitValues(0);
  for (unsigned done = 1; done != unsigned(tiles); ++done) {
    products.advance(logits, weights, sums.mixed);
    products.takeLogits(task, logits);
    // Half of the weights fit in spare registers, and so run under the product.
    softmax.template advance<kKeys / 8>(logits, weights, sums, [&] {
      // This loop also keeps the compiler from waiting for the sums sooner.
      products.awaitKeys(2, done + 1 != unsigned(tiles));
      if (kHasValuesEarly)
        products.awaitValues(1);
      products.takeSums(sums.mixed);
    });
    if (!kHasValuesEarly)
      products.awaitValues(0);
    reserve.template maintain<kKeys>(sums, done);
  }
  products.finish(weights, sums.mixed);
  reserve.template close<kKeys>(sums, tiles);
}

template <typename Storage>
  requires(Storage::kIsFp8)
SPARSE_ATTN_DEVICE void attendTiles(Products<Storage> &products,
                                    const Task &task, int tiles,
                                    RowSums<Storage::kHeadSize> &sums) {
  using Softmax = CodedSoftmax<Storage::kHeadSize>;
  Softmax softmax(softmaxScales(task, products.warp));
  typename Softmax::Logits logits;
  typename Softmax::Weights weights;
  typename Softmax::Products added;

  products.start(task, logits);
  float2 offsets = softmax.encode(logits);
  softmax.pack(logits, weights);
  products.awaitKeys(1, tiles > 1);
  products.awaitValues(0);
  while (--tiles > 0) {
    products.advance(logits, weights, added);
    products.awaitKeys(2, tiles > 1);
    products.awaitValues(1);
    products.takeLogits(task, logits);
    float2 next = softmax.encode(logits);
    products.takeSums(added);
    softmax.pack(logits, weights);
    softmax.add(added, offsets, sums);
    offsets = next;
  }
  products.finish(weights, added);
  softmax.add(added, offsets, sums);
}

template <typename Storage>
SPARSE_ATTN_DEVICE void compute(const PrefillProblem &problem, Storage &storage,
                                int warp) {
  Products<Storage> products(problem, storage, warp);
  products.loadQueries(storage.awaitTask(0));
  for (unsigned step = 0;; ++step) {
    const Task &task = storage.tasks[storage.taskPipe.stage(step)];
    int tiles = uniform(task.tiles);
    if (tiles < 0)
      break;
    RowSums<Storage::kHeadSize> sums;
    if (tiles > 0)
      attendTiles(products, task, tiles, sums);
    products.loadQueries(storage.awaitTask(step + 1));
    auto store = [&](auto element) {
      storeSlice<decltype(element)>(problem, task, warp, sums,
                                    storage.staging[warp]);
    };
    if constexpr (Storage::kIsFp8)
      withHalfType(problem.outType, store);
    else
      store(typename Storage::Element());
    storage.taskPipe.release(step);
  }
  products.close();
}

} // namespace sparse_attn::gpu::prefill

#endif // SPARSEATTN_LIB_RUNTIME_CUDA_PREFILL_HOPPER_MAINLOOP_CUH
