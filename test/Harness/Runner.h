//===- Runner.h - Running a test's calls on either device -------*- C++ -*-===//

#ifndef SPARSEATTN_TEST_HARNESS_RUNNER_H
#define SPARSEATTN_TEST_HARNESS_RUNNER_H

#include "Harness/Reference.h"

#include <deque>
#include <gtest/gtest.h>
#include <map>

namespace sparse_attn::test {

/// Mirrors host tensors on a device, and runs calls with a poisoned workspace
/// of exactly the size that they ask for.
class Runner {
public:
  using Op = std::function<SparseAttnStatus(const SparseAttnContext *)>;

  explicit Runner(DLDevice device);

  /// Gives null for no tensor.
  const DLTensor *in(const Tensor &tensor);
  /// Poisons the tensor, and reads it back after each call.
  const DLTensor *out(const Tensor &tensor);
  /// Reads the tensor back after each call.
  const DLTensor *inOut(const Tensor &tensor);
  void bind(const TestBatch &from, SparseAttnBatch &to);

  SparseAttnStatus run(const Op &op);
  template <typename Args>
  SparseAttnStatus run(SparseAttnStatus (*op)(const SparseAttnContext *,
                                              const Args *),
                       const Args &args) {
    return run([&](const SparseAttnContext *with) { return op(with, &args); });
  }

  /// The steps of `run`, for tests that come between them.
  SparseAttnStatus prepare(const Op &op);
  void collect();
  /// Copies a tensor that is already bound to the device again.
  void refresh(const Tensor &tensor);

  SparseAttnContext context;

private:
  std::deque<std::pair<Tensor, DLTensor>> bound;
  std::vector<Tensor> outputs;
  /// By the host memory that they mirror.
  std::map<const char *, Buffer> mirrors;
  Buffer workspace;
};

/// A prepared call, captured once in a CUDA graph. On the CPU, a replay is a
/// plain call.
class Graph {
public:
  Graph(Runner &runner, Runner::Op op);
  /// Also collects the results.
  void replay();

private:
  Runner &runner;
  Runner::Op op;
  std::shared_ptr<void> executable;
};

void skipUnlessUsable(DLDevice device);

/// A test that runs once on each back end.
class DeviceTest : public testing::TestWithParam<DLDeviceType> {
protected:
  void SetUp() override { skipUnlessUsable(device()); }
  static DLDevice device() { return {GetParam(), 0}; }
  static bool onGpu() { return GetParam() == kDLCUDA; }
};

#define INSTANTIATE_ON_BOTH_DEVICES(Suite)                                     \
  INSTANTIATE_TEST_SUITE_P(                                                    \
      , Suite, testing::Values(kDLCPU, kDLCUDA),                               \
      [](const auto &info) { return info.param == kDLCPU ? "cpu" : "cuda"; })

#define EXPECT_OK(status)                                                      \
  EXPECT_EQ(status, SparseAttnSuccess) << sparseAttnLastError()

} // namespace sparse_attn::test

#endif // SPARSEATTN_TEST_HARNESS_RUNNER_H
