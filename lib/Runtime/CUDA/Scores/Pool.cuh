//===- Pool.cuh - Reducing blocks to what scoring reads --------*- CUDA -*-===//

#ifndef SPARSEATTN_LIB_RUNTIME_CUDA_SCORES_POOL_CUH
#define SPARSEATTN_LIB_RUNTIME_CUDA_SCORES_POOL_CUH

#include "CUDA/Device.cuh"

#include <cub/block/block_reduce.cuh>

namespace sparse_attn::gpu::scores {

/// A thread takes one vector of the tokens at one offset modulo the stride.
template <typename Element, int HeadSize>
class Pooler {
public:
  static constexpr int kRowVectors = HeadSize / kVectorHalves;
  static constexpr int kThreads = kStemStride * kRowVectors;

  SPARSE_ATTN_DEVICE explicit Pooler(const ScoresProblem &problem)
      : problem(problem), batch(problem.batch), plan(problem.plan) {}

  SPARSE_ATTN_DEVICE void poolQueries(int packedRow, int head) {
    const Request &request = plan.requests[plan.rowOwners[packedRow]];
    int first = (packedRow - request.firstRow) * problem.lengths.blockSize;
    int count = std::min(request.queries - first, problem.lengths.blockSize);
    const Half *queries = batch.q.at(request.firstQuery + first, head);
    float sums[kVectorHalves] = {};
    for (int base = offset; base < count; base += kBatch * kStemStride) {
      uint4 loaded[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        int token = base + i * kStemStride;
        loaded[i] = load(token < count, queries + token * batch.q.stride[0]);
      }
#pragma unroll
      for (const uint4 &values : loaded)
        add(sums, values);
    }
    store(sums, problem.pooledQuery(packedRow, head) + offset * HeadSize);
  }

  /// `largest` is shared memory for one word a run.
  SPARSE_ATTN_DEVICE void poolKeys(int block, int kvHead, uint32_t *largest) {
    int index = plan.keyBlockOwners[block];
    Request &request = plan.requests[index];
    int first = (block - request.firstKeyBlock) * problem.lengths.blockSize;
    int count = std::min(request.keys - first, problem.lengths.blockSize);
    int runs = problem.runs();
    if (int(threadIdx.x) < runs)
      largest[threadIdx.x] = 0;
    __syncthreads();

    float sums[kVectorHalves] = {};
    for (int base = 0; base < runs; base += kKeyBatch) {
      uint4 keys[kKeyBatch], values[kKeyBatch];
#pragma unroll
      for (int i = 0; i < kKeyBatch; ++i) {
        int token = (base + i) * kStemStride + offset;
        Batch::Slot slot = {-1, 0};
        if (token < count)
          slot = batch.locate(index, first + token, [&](const Fault &fault) {
            request.bad = true;
            record(plan, fault);
          });
        bool found = slot.page >= 0;
        keys[i] = load(found, batch.k.at(slot.page, kvHead, slot.offset));
        values[i] = load(found, batch.v.at(slot.page, kvHead, slot.offset));
      }
#pragma unroll
      for (int i = 0; i < kKeyBatch; ++i) {
        add(sums, keys[i]);
        // As integers the squares keep their order, and a NaN wins.
        uint32_t norm = __reduce_max_sync(
            kAllLanes, __float_as_uint(squaredNorm(values[i])));
        if (laneId() == 0 && base + i < runs)
          atomicMax(&largest[base + i], norm);
      }
    }
    store(sums, problem.pooledKeys.at(kvHead, block) +
                    (kStemStride - 1 - offset) * HeadSize);
    __syncthreads();
    if (int(threadIdx.x) < runs)
      *problem.magnitudes.at(kvHead, block, int(threadIdx.x)) =
          ScoresProblem::magnitude(__uint_as_float(largest[threadIdx.x]));
  }

private:
  /// The loads that a thread has in flight.
  static constexpr int kBatch = 8, kKeyBatch = kBatch / 2;

  SPARSE_ATTN_DEVICE uint4 load(bool exists, const Half *row) const {
    return exists ? __ldcs(reinterpret_cast<const uint4 *>(row) + vector)
                  : uint4();
  }

  SPARSE_ATTN_DEVICE static void add(float (&sums)[kVectorHalves],
                                     uint4 values) {
    const uint32_t pairs[] = {values.x, values.y, values.z, values.w};
#pragma unroll
    for (int i = 0; i < kVectorHalves / 2; ++i) {
      float2 pair = unpackPair<Element>(pairs[i]);
      sums[2 * i] += pair.x;
      sums[2 * i + 1] += pair.y;
    }
  }

  /// Of the whole row that this thread has a vector of.
  SPARSE_ATTN_DEVICE static float squaredNorm(uint4 values) {
    float norm = 0;
#pragma unroll
    for (uint32_t word : {values.x, values.y, values.z, values.w}) {
      float2 pair = unpackPair<Element>(word);
      norm = fmaf(pair.x, pair.x, fmaf(pair.y, pair.y, norm));
    }
#pragma unroll
    for (int lanes = 1; lanes < kRowVectors; lanes *= 2)
      norm += __shfl_xor_sync(kAllLanes, norm, lanes);
    return norm;
  }

  /// Stores means, which cannot overflow and carry the score's 1 / m^2.
  SPARSE_ATTN_DEVICE void store(const float (&sums)[kVectorHalves],
                                Half *row) const {
    float share = 1 / float(problem.runs());
    auto pair = [&](int i) {
      return packPair<__nv_bfloat16>(sums[i] * share, sums[i + 1] * share);
    };
    reinterpret_cast<uint4 *>(row)[vector] = {pair(0), pair(2), pair(4),
                                              pair(6)};
  }

  const ScoresProblem &problem;
  const Batch &batch;
  const Plan &plan;
  const int vector = int(threadIdx.x) % kRowVectors;
  const int offset = int(threadIdx.x) / kRowVectors;
};

template <typename Element, int HeadSize>
__global__ __launch_bounds__(
    Pooler<Element, HeadSize>::kThreads,
    1024 /
        Pooler<Element,
               HeadSize>::kThreads) void poolKernel(const __grid_constant__
                                                        ScoresProblem problem) {
  __shared__ uint32_t largest[kMaxStemBlockSize / kStemStride];
  awaitInputs();
  Pooler<Element, HeadSize> pooler(problem);
  unsigned heads = problem.batch.heads(), kvHeads = problem.batch.kvHeads();
  unsigned keyItems = problem.plan.header->keyBlocks * kvHeads;
  unsigned items = keyItems + problem.plan.header->rows * heads;
  for (unsigned item = blockIdx.x; item < items; item += gridDim.x) {
    if (item < keyItems)
      pooler.poolKeys(int(item / kvHeads), int(item % kvHeads), largest);
    else
      pooler.poolQueries(int((item - keyItems) / heads),
                         int((item - keyItems) % heads));
  }
}

inline constexpr int kBiasThreads = 512;

/// One block for each request and KV head.
static __global__ __launch_bounds__(kBiasThreads) void biasKernel(
    const __grid_constant__ ScoresProblem problem) {
  using Reduce = cub::BlockReduce<double, kBiasThreads>;
  __shared__ Reduce::TempStorage reduceStorage;
  __shared__ double total;
  awaitInputs();
  int kvHeads = problem.batch.kvHeads(), kvHead = int(blockIdx.x) % kvHeads;
  const Request &request = problem.plan.requests[blockIdx.x / kvHeads];
  int blocks = problem.lengths.keyBlocksOf(request);
  if (request.bad || problem.plan.header->spoiled || blocks == 0)
    return;

  int count = blocks * problem.runs();
  const float *magnitudes =
      problem.magnitudes.at(kvHead, request.firstKeyBlock);
  auto sumOf = [&](auto term) {
    double sum = 0;
#pragma unroll 4
    for (int i = int(threadIdx.x); i < count; i += kBiasThreads)
      sum += term(magnitudes[i]);
    sum = Reduce(reduceStorage).Sum(sum);
    if (threadIdx.x == 0)
      total = sum;
    __syncthreads();
    return total;
  };
  double mean = sumOf([](double z) { return z; }) / count;
  double deviations = sumOf([&](double z) { return (z - mean) * (z - mean); });
  for (int block = int(threadIdx.x); block < blocks; block += kBiasThreads)
    *problem.biases.at(kvHead, request.firstKeyBlock + block) = problem.bias(
        magnitudes + block * problem.runs(), mean, deviations, count);
}

} // namespace sparse_attn::gpu::scores

#endif // SPARSEATTN_LIB_RUNTIME_CUDA_SCORES_POOL_CUH
