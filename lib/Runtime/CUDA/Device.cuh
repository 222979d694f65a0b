//===- Device.cuh - What every kernel uses ---------------------*- CUDA -*-===//

#ifndef SPARSEATTN_LIB_RUNTIME_CUDA_DEVICE_CUH
#define SPARSEATTN_LIB_RUNTIME_CUDA_DEVICE_CUH

#include "CUDA/Launch.h"

#include <bit>
#include <cub/warp/warp_scan.cuh>
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#define SPARSE_ATTN_DEVICE __device__ __forceinline__

namespace sparse_attn::gpu {

inline constexpr int kWarpSize = 32;
inline constexpr unsigned kAllLanes = ~0u;
/// The 16-bit values in a 16-byte vector.
inline constexpr int kVectorHalves = 8;

SPARSE_ATTN_DEVICE int laneId() { return int(threadIdx.x % kWarpSize); }

/// The shuffle tells the compiler that the whole warp agrees.
SPARSE_ATTN_DEVICE int warpId() {
  return __shfl_sync(kAllLanes, int(threadIdx.x / kWarpSize), 0);
}

SPARSE_ATTN_DEVICE int warpSum(int value) {
  return __reduce_add_sync(kAllLanes, value);
}

/// The sum over the lanes before this one.
template <typename T>
SPARSE_ATTN_DEVICE T warpSumBefore(T value) {
  // It scans by shuffles, and leaves this untouched.
  typename cub::WarpScan<T>::TempStorage unused;
  T before = 0;
  cub::WarpScan<T>(unused).ExclusiveSum(value, before);
  return before;
}

/// The lowest `count` bits that are set in `bits`: the ties that a top-k keeps.
SPARSE_ATTN_DEVICE uint32_t lowestBits(uint32_t bits, int count) {
  if (count <= 0)
    return 0;
  for (int excess = __popc(bits) - count; excess > 0; --excess)
    bits ^= 0x80000000u >> __clz(int(bits));
  return bits;
}

/// Waits for the kernels ahead in the stream, and lets the next one start up.
SPARSE_ATTN_DEVICE void awaitInputs() {
  cudaGridDependencySynchronize();
  cudaTriggerProgrammaticLaunchCompletion();
}

/// Keeps the first fault of a call, for `validate` to read.
SPARSE_ATTN_DEVICE void record(const Plan &plan, const Fault &fault) {
  Fault &first = plan.header->fault;
  if (atomicCAS(reinterpret_cast<int *>(&first.kind), Fault::None,
                fault.kind) == Fault::None)
    first = fault;
}

/// Sets `row[begin, end)` to `value`, as one of `size` threads.
template <typename T>
SPARSE_ATTN_DEVICE void fillRow(T *row, int begin, int end, T value, int member,
                                int size) {
  for (unsigned i = begin + member; i < unsigned(end); i += size)
    row[i] = value;
}

template <typename Element>
inline constexpr bool kIsBF16 = std::is_same_v<Element, __nv_bfloat16>;

template <typename Element>
SPARSE_ATTN_DEVICE uint32_t packPair(float low, float high) {
  if constexpr (kIsBF16<Element>)
    return std::bit_cast<uint32_t>(
        __nv_bfloat162_raw(__floats2bfloat162_rn(low, high)));
  else
    return std::bit_cast<uint32_t>(__half2_raw(__floats2half2_rn(low, high)));
}

template <typename Element>
SPARSE_ATTN_DEVICE float2 unpackPair(uint32_t pair) {
  if constexpr (kIsBF16<Element>)
    return {__uint_as_float(pair << 16), __uint_as_float(pair & 0xffff0000)};
  else
    return __half22float2(std::bit_cast<__half2_raw>(pair));
}

} // namespace sparse_attn::gpu

#endif // SPARSEATTN_LIB_RUNTIME_CUDA_DEVICE_CUH
