//===- Launch.h - Enqueueing the kernels of one call ------------*- C++ -*-===//

#ifndef SPARSEATTN_LIB_RUNTIME_CUDA_LAUNCH_H
#define SPARSEATTN_LIB_RUNTIME_CUDA_LAUNCH_H

#include "Backends.h"

#include <atomic>
#include <cuda.h>
#include <cuda_runtime_api.h>

namespace sparse_attn::gpu {

struct Grid {
  int64_t blocks;
  int threads;
  /// The same for every launch of a kernel.
  int sharedBytes = 0;
};

/// Makes the call's device current for its lifetime. After an error, which goes
/// to the verdict, it launches nothing more.
class Launcher {
public:
  Launcher(Verdict &verdict, const SparseAttnContext &context);
  ~Launcher();
  Launcher(const Launcher &) = delete;
  Launcher &operator=(const Launcher &) = delete;

  int getMultiprocessors() const { return multiprocessors; }

  /// The kernel may start before the one ahead of it ends, so it must call
  /// `awaitInputs` before it touches global memory.
  template <auto Kernel, typename... Arguments>
  void launch(Grid grid, const Arguments &...arguments) {
    static_assert(std::is_same_v<decltype(Kernel), void (*)(Arguments...)>);
    static std::atomic<uint64_t> configuredDevices;
    const void *pointers[] = {&arguments...};
    enqueue(reinterpret_cast<const void *>(Kernel), grid, pointers,
            configuredDevices);
  }

  void makePlan(const Lengths &lengths, const Plan &plan);

  /// If validating, waits for the device and returns the plan's fault.
  Fault finish(const Plan &plan);

private:
  bool succeeded(cudaError_t error);
  void enqueue(const void *kernel, Grid grid, const void **arguments,
               std::atomic<uint64_t> &configuredDevices);

  Verdict &verdict;
  const SparseAttnContext &context;
  int previousDevice = -1;
  int multiprocessors = 0;
};

/// One pattern of the 128-byte swizzle, in 16-bit values.
inline constexpr int kPanelRows = 8, kPanelColumns = 64;

struct TmaDimension {
  int64_t size, stride;
  int box;
};

/// Describes a tensor to TMA, innermost dimension first. Returns false if TMA
/// cannot address it.
bool describeToTma(CUtensorMap &map, const Half *data,
                   std::initializer_list<TmaDimension> dimensions);

} // namespace sparse_attn::gpu

#endif // SPARSEATTN_LIB_RUNTIME_CUDA_LAUNCH_H
