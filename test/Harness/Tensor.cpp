//===- Tensor.cpp - Tensors for tests -------------------------------------===//

#include "Harness/Tensor.h"

#include <Eigen/Core>
#include <algorithm>
#include <numeric>

using namespace sparse_attn;
using namespace sparse_attn::test;

namespace {
/// e4m3 by its definition: 3 bits of fraction, a bias of 7, and no infinity.
struct E4M3 {
  explicit E4M3(float value) : code(0x7f) {
    if (std::isnan(value))
      return;
    double size = std::min<double>(std::abs(value), magnitudes.back());
    auto above = std::ranges::lower_bound(magnitudes, size);
    code = uint8_t(above - magnitudes.begin());
    if (code > 0) {
      double midpoint = (above[0] + above[-1]) / 2;
      code -= size < midpoint || (size == midpoint && code % 2);
    }
    code |= std::signbit(value) << 7;
  }
  explicit operator double() const {
    return code % 128 == 0x7f ? NAN
                              : magnitudes[code % 128] * (code < 128 ? 1 : -1);
  }
  static inline const std::vector<double> magnitudes = [] {
    std::vector<double> all(0x7f);
    for (int code = 0; code < 0x7f; ++code)
      all[code] = code < 8 ? code / 512.0
                           : std::ldexp(1 + code % 8 / 8.0, code / 8 - 7);
    return all;
  }();

  uint8_t code;
};
} // namespace

/// Calls `visit` with a reference to the element at `address`.
template <typename Visit>
static void visitElement(DLDataType type, char *address, Visit visit) {
  if (sameType(type, kF16))
    visit(*reinterpret_cast<Eigen::half *>(address));
  else if (sameType(type, kBF16))
    visit(*reinterpret_cast<Eigen::bfloat16 *>(address));
  else if (sameType(type, kE4M3))
    visit(*reinterpret_cast<E4M3 *>(address));
  else if (sameType(type, kF32))
    visit(*reinterpret_cast<float *>(address));
  else if (sameType(type, kI32))
    visit(*reinterpret_cast<int32_t *>(address));
  else if (sameType(type, kU32))
    visit(*reinterpret_cast<uint32_t *>(address));
  else if (sameType(type, kI64))
    visit(*reinterpret_cast<int64_t *>(address));
  else
    visit(*reinterpret_cast<uint8_t *>(address));
}

static double load(DLDataType type, char *address) {
  double value = 0;
  visitElement(type, address, [&](auto element) { value = double(element); });
  return value;
}

static void store(DLDataType type, char *address, double value) {
  visitElement(type, address, [&]<typename T>(T &element) {
    if constexpr (std::is_integral_v<T>)
      element = T(int64_t(value));
    else
      element = T(float(value));
  });
}

Tensor::Tensor(DLDataType type, Shape shape)
    : type(type), shape(std::move(shape)), strides(this->shape.size()) {
  int64_t count = 1;
  for (size_t i = strides.size(); i-- > 0; count *= this->shape[i])
    strides[i] = count;
  Verdict verdict;
  memory = Buffer(verdict, {kDLCPU, 0}, count * type.bits / 8);
  if (verdict.failed())
    throw std::runtime_error(verdict.getMessage());
}

Tensor Tensor::vector(DLDataType type, const std::vector<int64_t> &values) {
  return of(type, {int64_t(values.size())}, values);
}

Tensor Tensor::of(DLDataType type, Shape shape,
                  const std::vector<int64_t> &values) {
  Tensor tensor(type, std::move(shape));
  tensor.fill([next = values.begin()]() mutable { return double(*next++); });
  return tensor;
}

Tensor Tensor::normal(DLDataType type, Shape shape, Random &random, double mean,
                      double deviation) {
  Tensor tensor(type, std::move(shape));
  std::normal_distribution<float> draw;
  tensor.fill([&] { return mean + deviation * draw(random); });
  return tensor;
}

char *Tensor::address(std::initializer_list<int64_t> index) const {
  int64_t element =
      std::inner_product(index.begin(), index.end(), strides.begin(), offset);
  return memory.data() + element * (type.bits / 8);
}

double Tensor::get(std::initializer_list<int64_t> index) const {
  return load(type, address(index));
}

void Tensor::set(std::initializer_list<int64_t> index, double value) const {
  store(type, address(index), value);
}

void Tensor::forEach(const std::function<void(char *)> &visit) const {
  auto walk = [&](auto &self, size_t dimension, char *start) -> void {
    if (dimension == shape.size())
      return visit(start);
    for (int64_t i = 0; i < shape[dimension]; ++i)
      self(self, dimension + 1, start + i * strides[dimension] * type.bits / 8);
  };
  walk(walk, 0, address({}));
}

std::vector<double> Tensor::values() const {
  std::vector<double> result;
  forEach([&](char *element) { result.push_back(load(type, element)); });
  return result;
}

void Tensor::fill(const std::function<double()> &next) const {
  forEach([&](char *element) { store(type, element, next()); });
}

void Tensor::fill(double value) const {
  fill([&] { return value; });
}

Tensor Tensor::slice(int dimension, int64_t start, int64_t size) const {
  Tensor view = *this;
  view.offset += start * strides[dimension];
  view.shape[dimension] = size;
  return view;
}

Tensor Tensor::transposed(int a, int b) const {
  Tensor view = *this;
  std::swap(view.shape[a], view.shape[b]);
  std::swap(view.strides[a], view.strides[b]);
  return view;
}

Tensor Tensor::assign(const Tensor &other) const {
  std::vector<double> source = other.values();
  fill([next = source.begin()]() mutable { return *next++; });
  return *this;
}

double test::relativeError(const std::vector<double> &found,
                           const std::vector<double> &expected) {
  if (found.size() != expected.size())
    return HUGE_VAL;
  double error = 0, norm = 0;
  for (size_t i = 0; i < found.size(); ++i) {
    if (std::isfinite(expected[i])) {
      error += (found[i] - expected[i]) * (found[i] - expected[i]);
      norm += expected[i] * expected[i];
    } else if (found[i] != expected[i]) {
      return HUGE_VAL;
    }
  }
  return error == 0 ? 0 : std::sqrt(error / norm);
}
