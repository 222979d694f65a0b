//===- Pool.cuh - Reducing blocks to what scoring reads --------*- CUDA -*-===//

#ifndef SPARSEATTN_LIB_RUNTIME_CUDA_SCORES_POOL_CUH
#define SPARSEATTN_LIB_RUNTIME_CUDA_SCORES_POOL_CUH

#include "CUDA/Prefill/Gather.cuh"

#include <cub/block/block_reduce.cuh>

namespace sparse_attn::gpu::scores {

/// A thread takes one vector of the tokens at one offset modulo the stride.
template <typename Element, int HeadSize>
class Pooler {
public:
  static constexpr int kValues = kVectorBytes / sizeof(Element);
  static constexpr int kRowVectors = HeadSize / kValues;
  static constexpr int kThreads = kStemStride * kRowVectors;

  SPARSE_ATTN_DEVICE explicit Pooler(const ScoresProblem &problem)
      : problem(problem), batch(problem.batch), plan(problem.plan) {}

  SPARSE_ATTN_DEVICE void poolQueries(int packedRow, int head) {
    const Request &request = plan.requests[plan.rowOwners[packedRow]];
    int first = (packedRow - request.firstRow) * problem.lengths.blockSize;
    int count = std::min(request.queries - first, problem.lengths.blockSize);
    first += request.firstQuery;
    float sums[kValues] = {};
    for (int base = offset; base < count; base += kBatch * kStemStride) {
      uint4 loaded[kBatch];
      float scales[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        int token = base + i * kStemStride;
        loaded[i] = load(token < count, batch.q.at(first + token, head));
        scales[i] =
            loadScale(token < count, batch.qScale.at(first + token, head));
      }
#pragma unroll
      for (int i = 0; i < kBatch; ++i)
        add(sums, loaded[i], scales[i]);
    }
    store(sums, problem.pooledQuery(packedRow, head, offset));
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

    float sums[kValues] = {};
    for (int base = 0; base < runs; base += kKeyBatch) {
      uint4 keys[kKeyBatch], values[kKeyBatch];
      float scales[kKeyBatch];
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
        scales[i] =
            loadScale(found, batch.kScale.at(slot.page, kvHead, slot.offset));
      }
#pragma unroll
      for (int i = 0; i < kKeyBatch; ++i) {
        add(sums, keys[i], scales[i]);
        // As integers the squares keep their order, and a NaN wins.
        uint32_t norm = __reduce_max_sync(
            kAllLanes, __float_as_uint(squaredNorm(values[i])));
        if (laneId() == 0 && base + i < runs)
          atomicMax(&largest[base + i], norm);
      }
    }
    store(sums, problem.pooledKey(block, kvHead, offset));
    __syncthreads();
    if (int(threadIdx.x) < runs)
      *problem.magnitudes.at(kvHead, block, int(threadIdx.x)) =
          problem.magnitude(__uint_as_float(largest[threadIdx.x]), kvHead);
  }

private:
  /// The loads that a thread has in flight.
  static constexpr int kBatch = 8, kKeyBatch = kBatch / 2;

  SPARSE_ATTN_DEVICE uint4 load(bool exists, const char *row) const {
    return exists ? __ldcs(reinterpret_cast<const uint4 *>(row) + vector)
                  : uint4();
  }
  SPARSE_ATTN_DEVICE static float loadScale(bool exists, const float *scale) {
    return kIsE4M3<Element> && exists ? *scale : 1;
  }

  SPARSE_ATTN_DEVICE static void add(float (&sums)[kValues], uint4 vector,
                                     float scale) {
    float values[kValues];
    unpackVector<Element>(vector, values);
#pragma unroll
    for (int i = 0; i < kValues; ++i)
      sums[i] = fmaf(values[i], scale, sums[i]);
  }

  /// Of the whole row that this thread has a vector of.
  SPARSE_ATTN_DEVICE static float squaredNorm(uint4 vector) {
    float values[kValues], norm = 0;
    unpackVector<Element>(vector, values);
#pragma unroll
    for (float value : values)
      norm = fmaf(value, value, norm);
#pragma unroll
    for (int lanes = 1; lanes < kRowVectors; lanes *= 2)
      norm += __shfl_xor_sync(kAllLanes, norm, lanes);
    return norm;
  }

  /// Stores means, which cannot overflow and carry the score's 1 / m^2.
  SPARSE_ATTN_DEVICE void store(const float (&sums)[kValues], Half *row) const {
    float share = 1 / float(problem.runs());
    auto pair = [&](int i) {
      return packPair<__nv_bfloat16>(sums[i] * share, sums[i + 1] * share);
    };
#pragma unroll
    for (int i = 0; i < kValues; i += kVectorHalves)
      *reinterpret_cast<uint4 *>(row + vector * kValues + i) = {
          pair(i), pair(i + 2), pair(i + 4), pair(i + 6)};
  }

  const ScoresProblem &problem;
  const Batch &batch;
  const Plan &plan;
  const int vector = int(threadIdx.x) % kRowVectors;
  const int offset = int(threadIdx.x) / kRowVectors;
};

/// What one launch pools: all that is of its type.
struct PoolParts {
  bool keys, queries;
};

/// With `Gathers`, a block of keys is first copied to its tiles, and so is in
/// the L2 when it is pooled.
template <typename Element, int HeadSize, bool Gathers>
__global__ __launch_bounds__(
    Pooler<Element, HeadSize>::kThreads,
    (kIsE4M3<Element> ? 768 : 1024) /
        Pooler<Element,
               HeadSize>::kThreads) void poolKernel(const __grid_constant__
                                                        ScoresProblem problem,
                                                    PoolParts parts) {
  extern __shared__ __align__(1024) char shared[];
  __shared__ uint32_t largest[kMaxStemBlockSize / kStemStride];
  awaitInputs();
  Pooler<Element, HeadSize> pooler(problem);
  const PlanHeader &header = *problem.plan.header;
  unsigned heads = problem.batch.heads(), kvHeads = problem.batch.kvHeads();
  unsigned keyItems = parts.keys ? header.keyBlocks * kvHeads : 0;
  unsigned items = keyItems + (parts.queries ? header.rows * heads : 0);
  for (unsigned item = blockIdx.x; item < items; item += gridDim.x) {
    if (item >= keyItems) {
      pooler.poolQueries(int((item - keyItems) / heads),
                         int((item - keyItems) % heads));
      continue;
    }
    int block = int(item / kvHeads), kvHead = int(item % kvHeads);
    if constexpr (Gathers)
      prefill::gatherBlock<HeadSize>(problem, block, kvHead, shared);
    pooler.poolKeys(block, kvHead, largest);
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
