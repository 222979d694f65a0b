//===- Mixture.h - Attention over part of the keys --------------*- C++ -*-===//

#ifndef SPARSEATTN_LIB_RUNTIME_MIXTURE_H
#define SPARSEATTN_LIB_RUNTIME_MIXTURE_H

#include "Views.h"

#include <cfloat>

namespace sparse_attn {

/// Some channels of one query's weighted sum of values. Weights are relative to
/// exp(`top`). A `sum` of NaN is poison.
template <int Channels>
struct Mixture {
  float top = -FLT_MAX, sum = 0;
  float values[Channels] = {};

  /// Measures the weights from `higher` instead.
  SPARSE_ATTN_SHARED void raise(float higher) {
    float shrink = exponential(top - higher);
    top = higher;
    sum *= shrink;
    for (float &value : values)
      value *= shrink;
  }

  SPARSE_ATTN_SHARED void add(Mixture other) {
    float higher = fmaxf(top, other.top);
    raise(higher);
    other.raise(higher);
    sum += other.sum;
    for (int i = 0; i < Channels; ++i)
      values[i] += other.values[i];
  }

  /// Adds a logit that has no value. One of -inf changes nothing.
  SPARSE_ATTN_SHARED void addSink(float sink) {
    if (sink != -INFINITY)
      add({sink, 1});
  }

  /// The sum of `part(i)` for each i below `count`, with no chain through the
  /// exponentials.
  template <typename Part>
  SPARSE_ATTN_SHARED static Mixture sumOf(int count, Part part) {
    Mixture whole;
    for (int i = 0; i < count; ++i)
      whole.top = fmaxf(whole.top, part(i).top);
    for (int i = 0; i < count; ++i) {
      Mixture one = part(i);
      float weight = exponential(one.top - whole.top);
      whole.sum += weight * one.sum;
      for (int c = 0; c < Channels; ++c)
        whole.values[c] += weight * one.values[c];
    }
    return whole;
  }

  /// With no key, these two give 0 and -inf.
  SPARSE_ATTN_SHARED float output(int channel) const {
    return sum == 0 ? 0 : values[channel] * reciprocal(sum);
  }
  SPARSE_ATTN_SHARED float lse() const { return top + logarithm(sum); }

private:
#ifdef __CUDA_ARCH__
  __device__ static float exponential(float x) {
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(x * 1.44269504f));
    return x;
  }
  __device__ static float logarithm(float x) { return __logf(x); }
  __device__ static float reciprocal(float x) { return __fdividef(1, x); }
#else
  static float exponential(float x) { return expf(x); }
  static float logarithm(float x) { return logf(x); }
  static float reciprocal(float x) { return 1 / x; }
#endif
};

} // namespace sparse_attn

#endif // SPARSEATTN_LIB_RUNTIME_MIXTURE_H
