//===- Mma.cuh - One warp's 16 x 8 x 16 matrix product ---------*- CUDA -*-===//
//
// A lane is in a group of four. It holds rows `group` and `group + 8` of A and
// of the result, column `group` of B, and columns 2 * `member` and the next of
// the result.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSEATTN_LIB_RUNTIME_CUDA_MMA_CUH
#define SPARSEATTN_LIB_RUNTIME_CUDA_MMA_CUH

#include "CUDA/Elements.cuh"

namespace sparse_attn::gpu::mma {

inline constexpr int kRows = 16, kColumns = 8, kDepth = 16;

SPARSE_ATTN_DEVICE int group() { return laneId() / 4; }
SPARSE_ATTN_DEVICE int member() { return laneId() % 4; }

/// With results side by side in one array, as WGMMA has them too, says whether
/// value `i` is in the lane's upper or lower row.
SPARSE_ATTN_DEVICE constexpr int rowHalf(int i) { return i / 2 % 2; }
SPARSE_ATTN_DEVICE int laneRow(int half) { return group() + half * 8; }
/// Its column is the sum of these two.
SPARSE_ATTN_DEVICE constexpr int columnOffset(int i) {
  return i / 4 * kColumns + i % 2;
}
SPARSE_ATTN_DEVICE int laneColumn() { return member() * 2; }
SPARSE_ATTN_DEVICE int column(int i) { return laneColumn() + columnOffset(i); }

/// Combines a value over the four lanes that hold one row.
template <typename T, typename Combine>
SPARSE_ATTN_DEVICE T acrossRow(T value, Combine combine) {
  value = combine(value, __shfl_xor_sync(kAllLanes, value, 1));
  return combine(value, __shfl_xor_sync(kAllLanes, value, 2));
}

template <int N>
SPARSE_ATTN_DEVICE void scaleRows(float (&values)[N],
                                  const float (&factors)[2]) {
#pragma unroll
  for (int i = 0; i < N; ++i)
    values[i] *= factors[rowHalf(i)];
}

/// The best of `values` in one of the lane's rows, over the whole row.
template <typename T, int N, typename Better>
SPARSE_ATTN_DEVICE T bestOfRow(const float (&values)[N], int half,
                               Better better) {
  auto at = [&](int i) { return std::bit_cast<T>(values[i + 2 * half]); };
  T even = at(0), odd = at(1);
#pragma unroll
  for (int i = 4; i < N; i += 4) {
    even = better(even, at(i));
    odd = better(odd, at(i + 1));
  }
  return acrossRow(better(even, odd), better);
}

/// Adds to the four values at `sum`.
template <typename Element>
SPARSE_ATTN_DEVICE void multiplyAdd(float *sum, const uint32_t (&a)[4],
                                    const uint32_t (&b)[2]) {
#define SPARSE_ATTN_MMA(type)                                                  \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type ".f32 "           \
      "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"                  \
      : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])                 \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))
  if constexpr (kIsBF16<Element>)
    SPARSE_ATTN_MMA("bf16");
  else
    SPARSE_ATTN_MMA("f16");
#undef SPARSE_ATTN_MMA
}

/// Loads four 8 x 8 matrices. Each lane gives the address of one row.
template <bool Transposed>
SPARSE_ATTN_DEVICE void load(uint32_t (&to)[4], const void *row) {
#define SPARSE_ATTN_LDMATRIX(modifier)                                         \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" modifier                        \
               ".shared.b16 {%0,%1,%2,%3}, [%4];"                              \
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])            \
               : "r"(sharedAddress(row))                                       \
               : "memory")
  if constexpr (Transposed)
    SPARSE_ATTN_LDMATRIX(".trans");
  else
    SPARSE_ATTN_LDMATRIX("");
#undef SPARSE_ATTN_LDMATRIX
}

/// The reverse, on Hopper.
SPARSE_ATTN_DEVICE void store(void *row, const uint32_t (&from)[4]) {
  asm volatile(
      "stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1,%2,%3,%4};" ::"r"(
          sharedAddress(row)),
      "r"(from[0]), "r"(from[1]), "r"(from[2]), "r"(from[3])
      : "memory");
}

SPARSE_ATTN_DEVICE uint32_t transpose(uint32_t matrix) {
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(matrix));
  return matrix;
}

} // namespace sparse_attn::gpu::mma

#endif // SPARSEATTN_LIB_RUNTIME_CUDA_MMA_CUH
