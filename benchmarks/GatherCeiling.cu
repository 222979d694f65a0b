//===- GatherCeiling.cu - How fast a GPU gathers slots --------------------===//
//
// Reads the slots of the MLA benchmark and does nothing with them: 2,048 random
// ones for each of 4,096 tokens.
//
//===----------------------------------------------------------------------===//

#include <algorithm>
#include <cstdio>
#include <random>
#include <thrust/device_vector.h>
#include <vector>

static constexpr int kListed = 4096 * 2048, kThreads = 256, kWarpSize = 32;

/// A warp reads one slot at a time, for each 32 indices.
template <int Vectors>
__global__ __launch_bounds__(kThreads) void gather(const uint4 *pool,
                                                   const int *indices,
                                                   unsigned *sink) {
  unsigned lane = threadIdx.x % kWarpSize, mixed = 0;
  int own = indices[blockIdx.x * kThreads + threadIdx.x];
#pragma unroll 8
  for (int i = 0; i < kWarpSize; ++i) {
    const uint4 *slot = pool + int64_t(__shfl_sync(~0u, own, i)) * Vectors;
#pragma unroll
    for (int first = 0; first < Vectors; first += kWarpSize) {
      uint4 words =
          first + lane < Vectors ? __ldcg(slot + first + lane) : uint4();
      mixed ^= words.x ^ words.y ^ words.z ^ words.w;
    }
  }
  if (mixed == 1)
    *sink = mixed;
}

template <int Bytes>
static void measure(int slots) {
  std::mt19937 random(slots);
  std::vector<unsigned> words(size_t(slots) * Bytes / sizeof(unsigned));
  std::ranges::generate(words, std::ref(random));
  std::vector<int> listed(kListed);
  std::ranges::generate(listed, [&] { return int(random() % slots); });
  thrust::device_vector<unsigned> pool(words), sink(1);
  thrust::device_vector<int> indices(listed);

  cudaEvent_t start, stop;
  cudaEventCreate(&start);
  cudaEventCreate(&stop);
  float best = INFINITY, milliseconds = 0;
  for (int round = 0; round < 9; ++round) {
    cudaEventRecord(start);
    gather<Bytes / sizeof(uint4)><<<kListed / kThreads, kThreads>>>(
        reinterpret_cast<const uint4 *>(pool.data().get()),
        indices.data().get(), sink.data().get());
    cudaEventRecord(stop);
    cudaEventSynchronize(stop);
    cudaEventElapsedTime(&milliseconds, start, stop);
    best = std::min(best, milliseconds);
  }
  printf("%d slots of %d bytes: %.3f ms, %.2f TB/s\n", slots, Bytes, best,
         double(kListed) * Bytes / best / 1e9);
}

int main() try {
  for (int slots : {32768, 131072}) {
    measure<1152>(slots);
    measure<656>(slots);
  }
  return cudaGetLastError() != cudaSuccess;
} catch (const std::exception &error) {
  fprintf(stderr, "%s\n", error.what());
  return 1;
}
