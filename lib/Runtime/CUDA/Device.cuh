//===- Device.cuh - What every kernel uses ---------------------*- CUDA -*-===//

#ifndef SPARSEATTN_LIB_RUNTIME_CUDA_DEVICE_CUH
#define SPARSEATTN_LIB_RUNTIME_CUDA_DEVICE_CUH

#include "CUDA/Launch.h"

#include <bit>
#include <cub/warp/warp_scan.cuh>

#define SPARSE_ATTN_DEVICE __device__ __forceinline__

namespace sparse_attn::gpu {

/// Whether this pass compiles for Hopper. All other GPUs run the code of
/// compute capability 8.0.
#if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ >= 900
#define SPARSE_ATTN_HOPPER 1
#else
#define SPARSE_ATTN_HOPPER 0
#endif

inline constexpr int kWarpSize = 32;
inline constexpr unsigned kAllLanes = ~0u;
inline constexpr int kVectorBytes = 16;
inline constexpr int kVectorHalves = kVectorBytes / sizeof(Half);

SPARSE_ATTN_DEVICE int laneId() { return int(threadIdx.x % kWarpSize); }

/// Tells the compiler that the whole warp agrees on `value`.
SPARSE_ATTN_DEVICE int uniform(int value) {
  return __shfl_sync(kAllLanes, value, 0);
}

SPARSE_ATTN_DEVICE int warpId() {
  return uniform(int(threadIdx.x / kWarpSize));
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
#if SPARSE_ATTN_HOPPER
  cudaGridDependencySynchronize();
  cudaTriggerProgrammaticLaunchCompletion();
#endif
}

/// In place of `awaitInputs`, lets a kernel run beside the one ahead of it. It
/// sees what that one has waited for, and must still call `awaitInputs` before
/// it ends, or the next would not.
SPARSE_ATTN_DEVICE void startBesidePrevious() {
#if SPARSE_ATTN_HOPPER
  __threadfence();
  cudaTriggerProgrammaticLaunchCompletion();
#endif
}

/// As `awaitInputs`, for a whole block that is bound by latency. While it waits
/// it reads its parameters into the constant cache, and the barrier keeps the
/// compiler from putting earlier work after the wait.
template <typename Parameters>
SPARSE_ATTN_DEVICE void prepareAndAwaitInputs(const Parameters &parameters) {
  constexpr size_t kLineWords = 16;
  uint32_t mixed = 0;
#pragma unroll
  for (size_t i = 0; i < sizeof(Parameters) / sizeof(uint32_t); i += kLineWords)
    mixed ^= reinterpret_cast<const uint32_t *>(&parameters)[i];
  __syncthreads_or(int(mixed));
  awaitInputs();
}

/// Makes the compiler have these 64-bit values ready at this point.
template <typename... Values>
SPARSE_ATTN_DEVICE void pin(Values &...values) {
  auto one = [](auto &value) { asm volatile("" : "+l"(value)); };
  (one(values), ...);
}

/// Keeps the first fault of a call, for `validate` to read.
SPARSE_ATTN_DEVICE void record(const Plan &plan, const Fault &fault) {
  Fault &first = plan.header->fault;
  if (atomicCAS(reinterpret_cast<int *>(&first.kind), Fault::None,
                fault.kind) == Fault::None)
    first = fault;
}

/// For a request that `Lengths::load` found bad.
__device__ __noinline__ inline void
recordBadRequest(const Plan &plan, const Lengths &lengths, int index) {
  Request request;
  record(plan, lengths.read(index, request));
}

/// Sets `row[begin, end)` to `value`, as one of `size` threads.
template <typename T>
SPARSE_ATTN_DEVICE void fillRow(T *row, int begin, int end, T value, int member,
                                int size) {
  for (unsigned i = begin + member; i < unsigned(end); i += size)
    row[i] = value;
}

SPARSE_ATTN_DEVICE uint32_t sharedAddress(const void *pointer) {
  return uint32_t(__cvta_generic_to_shared(pointer));
}

/// Starts a copy to shared memory. With `isZero` it reads nothing.
SPARSE_ATTN_DEVICE void copyFloatOrZero(float *to, const float *from,
                                        bool isZero) {
  asm volatile(
      "cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(sharedAddress(to)),
      "l"(from), "r"(isZero ? 0 : 4)
      : "memory");
}

SPARSE_ATTN_DEVICE void copyVectorOrZero(uint32_t to, uint64_t from,
                                         bool isZero) {
  // Unlike a size of 0, a predicate leaves constant offsets in the instruction.
  asm volatile("{.reg .pred skip; setp.ne.u32 skip, %2, 0;"
               "cp.async.cg.shared.global [%0], [%1], 16, skip;}" ::"r"(to),
               "l"(from), "r"(int(isZero))
               : "memory");
}

inline constexpr float kLog2E = 1.4426950408889634f;

SPARSE_ATTN_DEVICE float fastExp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

/// Asks the L2 for a row.
SPARSE_ATTN_DEVICE void prefetchRow(const char *row, int bytes) {
  for (int line = 0; line < bytes; line += 128)
    asm volatile("prefetch.global.L2 [%0];" ::"l"(row + line));
}

/// Tells the L2 that what is read under it will not be wanted again soon.
SPARSE_ATTN_DEVICE uint64_t streamingPolicy() {
  uint64_t policy;
  asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
  return policy;
}

} // namespace sparse_attn::gpu

#endif // SPARSEATTN_LIB_RUNTIME_CUDA_DEVICE_CUH
