//===- Wgmma.cuh - Hopper's warpgroup matrix products ----------*- CUDA -*-===//
//
// A warpgroup computes 64 x N outputs over a depth of 16. Warp w holds rows
// [16w, 16w + 16), and accumulator i of a lane is in row
// `accumulatorRow(rowHalf(i))` of those, at `laneColumn() + columnOffset(i)`.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSEATTN_LIB_RUNTIME_CUDA_WGMMA_CUH
#define SPARSEATTN_LIB_RUNTIME_CUDA_WGMMA_CUH

#include "CUDA/Pipeline.cuh"

namespace sparse_attn::gpu::wgmma {

inline constexpr int kWarps = 4;
inline constexpr int kThreads = kWarps * kWarpSize;
inline constexpr int kWarpRows = 16;
inline constexpr int kRows = kWarps * kWarpRows;
inline constexpr int kDepth = 16;

/// A lane holds parts of two rows. Says which of them accumulator `i` is in.
SPARSE_ATTN_DEVICE constexpr int rowHalf(int i) { return i / 2 % 2; }
SPARSE_ATTN_DEVICE int accumulatorRow(int half) {
  return laneId() / 4 + half * 8;
}
/// The column is the sum of a part fixed by `i` and a part fixed by the lane.
SPARSE_ATTN_DEVICE constexpr int columnOffset(int i) {
  return i / 4 * 8 + i % 2;
}
SPARSE_ATTN_DEVICE int laneColumn() { return laneId() % 4 * 2; }

/// Names an operand in a tile, from row `firstRow` on.
template <int Columns>
class Descriptor {
public:
  SPARSE_ATTN_DEVICE explicit Descriptor(SharedTile<Columns> &tile,
                                         int firstRow = 0)
      : address(sharedAddress(tile.band(firstRow)) >> 4) {}

  /// The operand of step `step` when the depth runs along a row.
  SPARSE_ATTN_DEVICE uint64_t alongRow(int step) const {
    constexpr int kSteps = kPanelColumns / kDepth;
    return at(step / kSteps * kPanelBytes + step % kSteps * kDepth * 2);
  }
  /// The same when it runs down the rows; the product must transpose.
  SPARSE_ATTN_DEVICE uint64_t downRows(int step) const {
    return at(step * kDepth / kPanelRows * kBandBytes);
  }

private:
  static constexpr int kBandBytes = SharedTile<Columns>::kBandBytes;

  SPARSE_ATTN_DEVICE uint64_t at(int bytes) const {
    constexpr uint32_t kPanelStride = (kPanelBytes >> 4) << 16;
    constexpr uint64_t kBandStride = uint64_t(kBandBytes >> 4) << 32;
    constexpr uint64_t kSwizzle128 = uint64_t(1) << 62;
    return (address + kPanelStride + (bytes >> 4)) | kBandStride | kSwizzle128;
  }

  uint32_t address;
};

/// Must precede the first product that uses registers which the thread wrote.
SPARSE_ATTN_DEVICE void fence() {
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}
SPARSE_ATTN_DEVICE void commit() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

/// Keeps the compiler from moving uses of `values` across this point.
template <int N>
SPARSE_ATTN_DEVICE void pin(float (&values)[N]) {
#pragma unroll
  for (float &value : values)
    asm volatile("" : "+f"(value)::"memory");
}

/// Waits until at most `Pending` groups are in flight, and so for `results`.
template <int Pending, int N>
SPARSE_ATTN_DEVICE void wait(float (&results)[N]) {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
  pin(results);
}

// clang-format off
#define WGMMA_OUT4(i) "+f"(d[i]), "+f"(d[(i) + 1]), "+f"(d[(i) + 2]), "+f"(d[(i) + 3])
#define WGMMA_OUT16(i) WGMMA_OUT4(i), WGMMA_OUT4((i) + 4), WGMMA_OUT4((i) + 8), WGMMA_OUT4((i) + 12)
#define WGMMA_OUT32(i) WGMMA_OUT16(i), WGMMA_OUT16((i) + 16)
#define WGMMA_FIRST32                                                          \
  "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,"                     \
  "%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31"
#define WGMMA_FIRST64 WGMMA_FIRST32 ","                                        \
  "%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47,"           \
  "%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63"
#define WGMMA_INPUTS                                                           \
  "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "r"(int(accumulate)),    \
  "n"(int(TransposeB))
#define WGMMA_N64(type)                                                        \
  asm volatile("{.reg .pred p; setp.ne.b32 p, %37, 0;"                         \
               "wgmma.mma_async.sync.aligned.m64n64k16.f32." type "." type     \
               "{" WGMMA_FIRST32 "}, {%32,%33,%34,%35}, %36, p, 1, 1, %38;}"   \
               : WGMMA_OUT32(0) : WGMMA_INPUTS)
#define WGMMA_N128(type)                                                       \
  asm volatile("{.reg .pred p; setp.ne.b32 p, %69, 0;"                         \
               "wgmma.mma_async.sync.aligned.m64n128k16.f32." type "." type    \
               "{" WGMMA_FIRST64 "}, {%64,%65,%66,%67}, %68, p, 1, 1, %70;}"   \
               : WGMMA_OUT32(0), WGMMA_OUT32(32) : WGMMA_INPUTS)

/// d (+)= a x b, with `a` in four registers.
template <typename Element, bool TransposeB, int N>
SPARSE_ATTN_DEVICE void multiply(float (&d)[N], const uint32_t *a, uint64_t b,
                                 bool accumulate) {
  static_assert(N == 32 || N == 64);
  if constexpr (N == 32 && kIsBF16<Element>)
    WGMMA_N64("bf16");
  else if constexpr (N == 32)
    WGMMA_N64("f16");
  else if constexpr (kIsBF16<Element>)
    WGMMA_N128("bf16");
  else
    WGMMA_N128("f16");
}

/// d += a x b in bf16, with both in shared memory.
SPARSE_ATTN_DEVICE void multiplyShared(float (&d)[64], uint64_t a, uint64_t b) {
  asm volatile("wgmma.mma_async.sync.aligned.m64n128k16.f32.bf16.bf16"
               "{" WGMMA_FIRST64 "}, %64, %65, 1, 1, 1, 0, 0;"
               : WGMMA_OUT32(0), WGMMA_OUT32(32) : "l"(a), "l"(b));
}
// clang-format on

#undef WGMMA_OUT4
#undef WGMMA_OUT16
#undef WGMMA_OUT32
#undef WGMMA_FIRST32
#undef WGMMA_FIRST64
#undef WGMMA_INPUTS
#undef WGMMA_N64
#undef WGMMA_N128

} // namespace sparse_attn::gpu::wgmma

#endif // SPARSEATTN_LIB_RUNTIME_CUDA_WGMMA_CUH
