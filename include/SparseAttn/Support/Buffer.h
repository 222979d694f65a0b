//===- Buffer.h - Memory and timing for the tools and tests -----*- C++ -*-===//
//
// The runtime allocates nothing, so its callers here do.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSEATTN_SUPPORT_BUFFER_H
#define SPARSEATTN_SUPPORT_BUFFER_H

#include "SparseAttn/Runtime/Checks.h"

#include <functional>
#include <memory>

namespace sparse_attn {

/// Owns memory on the CPU or on the current CUDA device.
class Buffer {
public:
  Buffer() = default;
  Buffer(Verdict &verdict, DLDevice device, size_t bytes);

  char *data() const { return memory.get(); }
  size_t size() const { return bytes; }

  /// These copy the whole buffer from and to the host, and wait.
  void upload(Verdict &verdict, const void *from);
  void download(Verdict &verdict, void *to) const;

private:
  void copy(Verdict &verdict, void *to, const void *from) const;

  std::shared_ptr<char> memory;
  size_t bytes = 0;
  bool onGpu = false;
};

/// The milliseconds that `work` takes. On CUDA it must use the default stream,
/// and the time is that between two events there.
double timeOn(Verdict &verdict, DLDevice device,
              const std::function<void()> &work);

/// "NVIDIA H200", or "CPU".
std::string deviceName(DLDevice device);

} // namespace sparse_attn

#endif // SPARSEATTN_SUPPORT_BUFFER_H
