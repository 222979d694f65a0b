//===- Launch.cpp - Enqueueing the kernels of one call --------------------===//

#include "CUDA/Launch.h"
#include "SparseAttn/Runtime/Dispatch.h"

using namespace sparse_attn;
using namespace sparse_attn::gpu;

void gpu::checkDevice(Verdict &verdict, int device) {
  int count = 0, major = 0, minor = 0;
  cudaError_t error = cudaGetDeviceCount(&count);
  if (error == cudaSuccess && (device < 0 || device >= count))
    error = cudaErrorInvalidDevice;
  if (error == cudaSuccess)
    error = cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor,
                                   device);
  if (error == cudaSuccess)
    error = cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor,
                                   device);
  if (error != cudaSuccess)
    verdict.fail(SparseAttnDeviceError, "cannot use cuda:%d: %s", device,
                 cudaGetErrorString(error));
  else if (major < 8)
    verdict.fail(
        SparseAttnDeviceError,
        "cuda:%d must have compute capability 8.0 or later, but has %d.%d",
        device, major, minor);
}

Launcher::Launcher(Verdict &verdict, const SparseAttnContext &context)
    : verdict(verdict), context(context) {
  int current = 0, device = context.device.device_id;
  // Also when the device is current: a new thread needs this for a context.
  if (succeeded(cudaGetDevice(&current)) && succeeded(cudaSetDevice(device)) &&
      current != device)
    previousDevice = current;
  succeeded(cudaDeviceGetAttribute(&multiprocessors,
                                   cudaDevAttrMultiProcessorCount, device));
  findArchitecture();
}

/// Asks which code was loaded and not what the device is: later GPUs, and
/// Hopper itself under CUDA_FORCE_PTX_JIT, run that of compute capability 8.0.
void Launcher::findArchitecture() {
  static KernelFacts known;
  auto device = size_t(context.device.device_id);
  int version = device < std::size(known) ? int(known[device]) : 0;
  cudaFuncAttributes attributes;
  if (!version && succeeded(cudaFuncGetAttributes(&attributes, anyKernel()))) {
    version = attributes.ptxVersion;
    if (device < std::size(known))
      known[device] = version;
  }
  hopper = version == 90;
}

int Launcher::getSharedLimit() {
  int bytes = 0;
  succeeded(cudaDeviceGetAttribute(&bytes,
                                   cudaDevAttrMaxSharedMemoryPerBlockOptin,
                                   context.device.device_id));
  return bytes;
}

Launcher::~Launcher() {
  if (previousDevice >= 0)
    succeeded(cudaSetDevice(previousDevice));
}

bool Launcher::succeeded(cudaError_t error) {
  if (error != cudaSuccess)
    verdict.fail(SparseAttnDeviceError, "CUDA reported: %s",
                 cudaGetErrorString(error));
  return !verdict.failed();
}

cudaLaunchConfig_t Launcher::configure(Grid grid) const {
  return {dim3(unsigned(grid.blocks)),
          dim3(grid.threads),
          size_t(grid.sharedBytes),
          static_cast<cudaStream_t>(context.stream),
          nullptr,
          0};
}

bool Launcher::grantSharedMemory(const void *kernel, Grid grid) {
  return succeeded(cudaFuncSetAttribute(
      kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, grid.sharedBytes));
}

int Launcher::prepare(const void *kernel, Grid grid, KernelFacts &known) {
  auto device = size_t(context.device.device_id);
  int size = device < std::size(known) ? int(known[device]) : 0;
  if (size)
    return size;
  grid.blocks = kMaxClusterSize;
  cudaLaunchConfig_t config = configure(grid);
  if (!grantSharedMemory(kernel, grid) ||
      (hopper && !succeeded(cudaOccupancyMaxPotentialClusterSize(&size, kernel,
                                                                 &config))))
    return 1;
  size = int(std::bit_floor(unsigned(std::clamp(size, 1, kMaxClusterSize))));
  if (device < std::size(known))
    known[device] = size;
  return size;
}

void Launcher::enqueue(const void *kernel, Grid grid, const void **arguments,
                       KernelFacts &known) {
  if (grid.sharedBytes)
    prepare(kernel, grid, known);
  if (verdict.failed() || grid.blocks == 0)
    return;
  cudaLaunchAttribute attributes[2] = {};
  attributes[0].id = cudaLaunchAttributeProgrammaticStreamSerialization;
  attributes[0].val.programmaticStreamSerializationAllowed = grid.overlaps;
  attributes[1].id = cudaLaunchAttributeClusterDimension;
  attributes[1].val.clusterDim = {unsigned(grid.clusterSize), 1, 1};
  cudaLaunchConfig_t config = configure(grid);
  config.attrs = attributes;
  config.numAttrs = !hopper ? 0 : grid.clusterSize ? 2 : 1;
  auto launch = [&] {
    return cudaLaunchKernelExC(&config, kernel, const_cast<void **>(arguments));
  };
  cudaError_t error = launch();
  // A reset of the device may take back the shared memory that was granted.
  if (error == cudaErrorInvalidValue && grantSharedMemory(kernel, grid))
    error = launch();
  succeeded(error);
}

void Launcher::clearFault(const Plan &plan) {
  if (context.validate && !verdict.failed())
    succeeded(cudaMemsetAsync(&plan.header->fault, 0, sizeof(Fault),
                              static_cast<cudaStream_t>(context.stream)));
}

Fault Launcher::finish(const Plan &plan) {
  Fault fault;
  if (!context.validate || verdict.failed())
    return fault;
  auto *stream = static_cast<cudaStream_t>(context.stream);
  cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
  if (succeeded(cudaStreamIsCapturing(stream, &capture)) &&
      capture != cudaStreamCaptureStatusNone)
    verdict.fail(SparseAttnInvalidArgument,
                 "'validate' waits for the device, so a CUDA graph cannot "
                 "capture it");
  else if (succeeded(cudaMemcpyAsync(&fault, &plan.header->fault, sizeof(fault),
                                     cudaMemcpyDeviceToHost, stream)))
    succeeded(cudaStreamSynchronize(stream));
  return fault;
}
