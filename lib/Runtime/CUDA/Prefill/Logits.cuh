//===- Logits.cuh - From products to logits --------------------*- CUDA -*-===//
//
// A lane has N products of a slice with a tile of 2N keys.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSEATTN_LIB_RUNTIME_CUDA_PREFILL_LOGITS_CUH
#define SPARSEATTN_LIB_RUNTIME_CUDA_PREFILL_LOGITS_CUH

#include "CUDA/Prefill/Task.cuh"

namespace sparse_attn::gpu::prefill {

/// What the softmax must multiply a row by, to get logits in base 2.
SPARSE_ATTN_DEVICE float2 softmaxScales(const Task &task, int slice) {
  const float *scales = task.scales + slice * mma::kRows + mma::group();
  return task.isShaped ? float2{kLog2E, kLog2E}
                       : float2{scales[0] * kLog2E, scales[8] * kLog2E};
}

/// Hides each row's keys after column `last`.
template <int N>
SPARSE_ATTN_DEVICE void mask(float (&logits)[N], const int (&last)[2]) {
#pragma unroll
  for (int i = 0; i < N; ++i)
    if (mma::columnOffset(i) > last[mma::rowHalf(i)] - mma::laneColumn())
      logits[i] = -INFINITY;
}

template <int N>
SPARSE_ATTN_DEVICE void scaleKeys(float (&logits)[N], const float *scales) {
#pragma unroll
  for (int i = 0; i < N; i += 2) {
    float2 pair = *reinterpret_cast<const float2 *>(
        scales + mma::columnOffset(i) + mma::laneColumn());
    logits[i] *= pair.x;
    logits[i + 1] *= pair.y;
  }
}

/// Caps `scales` times the logits. They are then `scales` times what it leaves,
/// plus what it returns.
template <typename Element, int N>
SPARSE_ATTN_DEVICE float softCap(float (&logits)[N], float (&scales)[2],
                                 float cap) {
  auto apply = [&](float inner, float outer, auto function) {
    for (float &scale : scales)
      scale *= __fdividef(inner, cap);
#pragma unroll
    for (int i = 0; i < N; ++i)
      logits[i] = function(logits[i] * scales[mma::rowHalf(i)]);
    scales[0] = scales[1] = outer * cap;
  };
  if constexpr (kIsE4M3<Element>) {
    // Good to 11 bits, which only weights in e4m3 can afford.
    apply(1, 1, [](float x) {
      asm("tanh.approx.f32 %0, %0;" : "+f"(x));
      return x;
    });
  } else if (cap > 128) [[unlikely]] {
    apply(1, 1, [](float x) { return tanhf(x); });
  } else {
    // tanh x = 1 - 2 / (e^2x + 1), which is off by about 2^-22 of the cap.
    apply(2 * kLog2E, -2, [](float x) {
      asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(fastExp2(x) + 1));
      return x;
    });
    return cap;
  }
  return 0;
}

/// What `shape` leaves out of each of the distances of one of the lane's rows.
SPARSE_ATTN_DEVICE int omittedDistance(const PrefillProblem &problem,
                                       const Slice &slice, int half) {
  return slice.nearest + (problem.causal ? mma::laneRow(half) : 0);
}

/// Applies the rows' scales, the soft cap and ALiBi.
template <typename Element, bool IsSloped = false, int N>
SPARSE_ATTN_DEVICE void shape(float (&logits)[N], const PrefillProblem &problem,
                              const Task &task, int index, int firstKey) {
  const Slice &slice = task.slices[index];
  const float *rowScales = task.scales + index * mma::kRows + mma::group();
  float scales[] = {rowScales[0], rowScales[8]}, slope = slice.slope;
  // From the slice's first query to the lane's first key.
  int lead = firstKey + mma::laneColumn() - slice.position,
      nearest = slice.nearest;
  float base = !IsSloped && problem.softcap > 0
                   ? softCap<Element>(logits, scales, problem.softcap)
                   : 0;
  if (IsSloped || problem.causal) {
    // All rows measure from that query, and so share each key's bias.
    base += slope * float(lead + nearest);
#pragma unroll
    for (int i = 0; i < N; ++i)
      logits[i] = fmaf(logits[i], scales[mma::rowHalf(i)],
                       fmaf(slope, float(mma::columnOffset(i)), base));
    return;
  }
  // Beyond the width of a tile, the sign of the distance is settled.
  lead -= mma::group();
  int near = clamp(lead, -4 * N, 4 * N);
  base -= slope * float(abs(lead - near) - nearest);
#pragma unroll
  for (int i = 0; i < N; ++i) {
    float distance =
        fabsf(float(near) + float(mma::columnOffset(i) - 8 * mma::rowHalf(i)));
    logits[i] =
        fmaf(logits[i], scales[mma::rowHalf(i)], fmaf(-slope, distance, base));
  }
}

/// Leaves logits that lack only the factor of `softmaxScales`.
template <typename Element, bool MayBeShaped = true, int N>
SPARSE_ATTN_DEVICE void
finishLogits(float (&logits)[N], const PrefillProblem &problem,
             const Task &task, int index, Visit visit, const float *keyScales) {
  if (visit.finished >> index & 1) [[likely]]
    return;
  if (MayBeShaped && !kIsE4M3<Element> && visit.sloped >> index & 1)
    return shape<Element, /*IsSloped=*/true>(logits, problem, task, index,
                                             visit.firstKey);
  // Scaling the keys once, ahead of this branch, makes the FP8 loop spill.
  if (MayBeShaped && (problem.shapesLogits() || task.isShaped)) {
    if (problem.batch.kScale.isPerToken)
      scaleKeys(logits, keyScales);
    shape<Element>(logits, problem, task, index, visit.firstKey);
  } else if (MayBeShaped && problem.batch.kScale.isPerToken) {
    scaleKeys(logits, keyScales);
  }
  if (visit.whole >> index & 1)
    return;
  int position = task.slices[index].position;
  auto lastColumn = [&](int row) {
    return visit.kept >> index & 1
               ? problem.lastVisible(position + row, task.keys) - visit.firstKey
               : -1;
  };
  if (lastColumn(0) < 2 * N - 1)
    mask(logits, {lastColumn(mma::laneRow(0)), lastColumn(mma::laneRow(1))});
}

} // namespace sparse_attn::gpu::prefill

#endif // SPARSEATTN_LIB_RUNTIME_CUDA_PREFILL_LOGITS_CUH
