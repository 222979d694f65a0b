//===- Buffer.cpp - Memory and timing for the tools and tests -------------===//

#include "SparseAttn/Support/Buffer.h"

#include <chrono>
#include <cstdlib>
#include <cstring>

#ifdef SPARSE_ATTN_WITH_CUDA
#include <cuda_runtime_api.h>
#endif

using namespace sparse_attn;

#ifdef SPARSE_ATTN_WITH_CUDA
static void expectSuccess(Verdict &verdict, cudaError_t error) {
  if (error != cudaSuccess)
    verdict.fail(SparseAttnDeviceError, "CUDA reported: %s",
                 cudaGetErrorString(error));
}
#endif

Buffer::Buffer(Verdict &verdict, DLDevice device, size_t bytes)
    : bytes(bytes), onGpu(device.device_type == kDLCUDA) {
  if (bytes == 0)
    return;
  if (!onGpu)
    memory.reset(static_cast<char *>(std::calloc(bytes, 1)), std::free);
#ifdef SPARSE_ATTN_WITH_CUDA
  else if (void *pointer = nullptr; cudaMalloc(&pointer, bytes) == cudaSuccess)
    memory.reset(static_cast<char *>(pointer), cudaFree);
#endif
  if (!memory)
    verdict.fail(SparseAttnDeviceError, "cannot allocate %zu bytes on %s",
                 bytes, describe(device).c_str());
}

void Buffer::upload(Verdict &verdict, const void *from) {
  copy(verdict, data(), from);
}

void Buffer::download(Verdict &verdict, void *to) const {
  copy(verdict, to, data());
}

void Buffer::copy(Verdict &verdict, void *to, const void *from) const {
  if (verdict.failed() || bytes == 0)
    return;
#ifdef SPARSE_ATTN_WITH_CUDA
  if (onGpu) {
    expectSuccess(verdict, cudaMemcpy(to, from, bytes, cudaMemcpyDefault));
    return expectSuccess(verdict, cudaStreamSynchronize(nullptr));
  }
#endif
  std::memcpy(to, from, bytes);
}

double sparse_attn::timeOn(Verdict &verdict, DLDevice device,
                           const std::function<void()> &work) {
#ifdef SPARSE_ATTN_WITH_CUDA
  if (device.device_type == kDLCUDA) {
    cudaEvent_t start = nullptr, stop = nullptr;
    float milliseconds = 0;
    expectSuccess(verdict, cudaEventCreate(&start));
    expectSuccess(verdict, cudaEventCreate(&stop));
    expectSuccess(verdict, cudaEventRecord(start));
    work();
    expectSuccess(verdict, cudaEventRecord(stop));
    expectSuccess(verdict, cudaEventSynchronize(stop));
    expectSuccess(verdict, cudaEventElapsedTime(&milliseconds, start, stop));
    cudaEventDestroy(start);
    cudaEventDestroy(stop);
    return milliseconds;
  }
#endif
  using Clock = std::chrono::steady_clock;
  Clock::time_point start = Clock::now();
  work();
  return std::chrono::duration<double, std::milli>(Clock::now() - start)
      .count();
}

std::string sparse_attn::deviceName(DLDevice device) {
#ifdef SPARSE_ATTN_WITH_CUDA
  cudaDeviceProp properties;
  if (device.device_type == kDLCUDA &&
      cudaGetDeviceProperties(&properties, device.device_id) == cudaSuccess)
    return properties.name;
#endif
  return device.device_type == kDLCPU ? "CPU" : describe(device);
}
