//===- Tensor.h - Tensors for tests -----------------------------*- C++ -*-===//

#ifndef SPARSEATTN_TEST_HARNESS_TENSOR_H
#define SPARSEATTN_TEST_HARNESS_TENSOR_H

#include "SparseAttn/Support/Buffer.h"

#include <random>
#include <vector>

namespace sparse_attn::test {

using Shape = std::vector<int64_t>;
using Random = std::mt19937;

inline int uniform(Random &random, int low, int high) {
  return std::uniform_int_distribution(low, high)(random);
}

template <typename T>
T oneOf(Random &random, std::initializer_list<T> choices) {
  return choices.begin()[uniform(random, 0, int(choices.size()) - 1)];
}

/// A strided view of host memory, read and written as doubles. Copies share the
/// memory.
class Tensor {
public:
  Tensor() = default;
  /// Starts as zeros.
  Tensor(DLDataType type, Shape shape);
  static Tensor vector(DLDataType type, const std::vector<int64_t> &values);
  static Tensor of(DLDataType type, Shape shape,
                   const std::vector<int64_t> &values);
  static Tensor normal(DLDataType type, Shape shape, Random &random,
                       double mean = 0, double deviation = 1);

  explicit operator bool() const { return !shape.empty(); }

  /// Indices left out at the end are 0.
  double get(std::initializer_list<int64_t> index) const;
  void set(std::initializer_list<int64_t> index, double value) const;
  /// All values, in row-major order.
  std::vector<double> values() const;
  void fill(const std::function<double()> &next) const;
  void fill(double value) const;

  Tensor slice(int dimension, int64_t start, int64_t size) const;
  Tensor transposed(int a, int b) const;
  /// Copies `other` in, and returns this view.
  Tensor assign(const Tensor &other) const;
  /// A contiguous copy with memory of its own.
  Tensor clone() const { return Tensor(type, shape).assign(*this); }

  DLDataType type = {};
  Shape shape, strides;
  int64_t offset = 0;
  Buffer memory;

private:
  char *address(std::initializer_list<int64_t> index) const;
  void forEach(const std::function<void(char *)> &visit) const;
};

/// The relative L2 error over the finite expected values. It is infinite if any
/// other value differs, and NaN if one of those found is.
double relativeError(const std::vector<double> &found,
                     const std::vector<double> &expected);

} // namespace sparse_attn::test

#endif // SPARSEATTN_TEST_HARNESS_TENSOR_H
