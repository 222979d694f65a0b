//===- Wgmma.cuh - Hopper's warpgroup matrix products ----------*- CUDA -*-===//
//
// A warpgroup computes 64 x N outputs over a depth of 32 bytes. Warp w holds
// rows [16w, 16w + 16), laid out as in Mma.cuh.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSEATTN_LIB_RUNTIME_CUDA_WGMMA_CUH
#define SPARSEATTN_LIB_RUNTIME_CUDA_WGMMA_CUH

#include "CUDA/Pipeline.cuh"
#include "CUDA/Tile.cuh"

namespace sparse_attn::gpu::wgmma {

inline constexpr int kWarps = 4;
inline constexpr int kThreads = kWarps * kWarpSize;
inline constexpr int kRows = kWarps * mma::kRows;
inline constexpr int kDepthBytes = 32;

/// Names an operand in a tile, from row `firstRow` and a panel on.
template <typename Tile>
class Descriptor {
public:
  SPARSE_ATTN_DEVICE explicit Descriptor(Tile &tile, int firstRow = 0,
                                         int firstPanel = 0)
      : address(
            (sharedAddress(tile.band(firstRow)) + firstPanel * kPanelBytes) >>
            4) {}

  /// The operand of step `step` when the depth runs along a row.
  SPARSE_ATTN_DEVICE uint64_t alongRow(int step) const {
    constexpr int kSteps = Tile::kSpan / kDepthBytes;
    return at(step / kSteps * kPanelBytes + step % kSteps * kDepthBytes);
  }
  /// The same when it runs down rows of 16-bit values.
  /// The product must transpose.
  SPARSE_ATTN_DEVICE uint64_t downRows(int step) const {
    return at(step * mma::kDepth * Tile::kRowBytes);
  }

private:
  static constexpr int kPanelBytes = kPanelRows * Tile::kSpan;

  SPARSE_ATTN_DEVICE uint64_t at(int bytes) const {
    constexpr uint32_t kPanelStride = (kPanelBytes >> 4) << 16;
    constexpr uint64_t kBandStride = uint64_t(kPanelRows * Tile::kRowBytes >> 4)
                                     << 32;
    constexpr uint64_t kSwizzle =
        uint64_t(std::min(kPanelRowBytes / Tile::kSpan, 3)) << 62;
    return (address + kPanelStride + (bytes >> 4)) | kBandStride | kSwizzle;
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
#define WGMMA_OUT4(c, i) c(d[i]), c(d[(i) + 1]), c(d[(i) + 2]), c(d[(i) + 3])
#define WGMMA_OUT16(c, i) WGMMA_OUT4(c, i), WGMMA_OUT4(c, (i) + 4), WGMMA_OUT4(c, (i) + 8), WGMMA_OUT4(c, (i) + 12)
#define WGMMA_OUTS64(c) WGMMA_OUT16(c, 0), WGMMA_OUT16(c, 16)
#define WGMMA_OUTS72(c) WGMMA_OUTS64(c), WGMMA_OUT4(c, 32)
#define WGMMA_OUTS128(c) WGMMA_OUTS64(c), WGMMA_OUT16(c, 32), WGMMA_OUT16(c, 48)
#define WGMMA_OUTS136(c) WGMMA_OUTS128(c), WGMMA_OUT4(c, 64)
#define WGMMA_OUTS256(c) WGMMA_OUTS128(c), WGMMA_OUT16(c, 64), WGMMA_OUT16(c, 80), WGMMA_OUT16(c, 96), WGMMA_OUT16(c, 112)
#define WGMMA_SUMS64                                                           \
  "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,"                     \
  "%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31"
#define WGMMA_SUMS72 WGMMA_SUMS64 ",%32,%33,%34,%35"
#define WGMMA_SUMS128 WGMMA_SUMS72                                             \
  ",%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47,"                          \
  "%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63"
#define WGMMA_SUMS136 WGMMA_SUMS128 ",%64,%65,%66,%67"
#define WGMMA_SUMS256 WGMMA_SUMS136                                            \
  ",%68,%69,%70,%71,%72,%73,%74,%75,%76,%77,%78,%79"                           \
  ",%80,%81,%82,%83,%84,%85,%86,%87,%88,%89,%90,%91"                           \
  ",%92,%93,%94,%95,%96,%97,%98,%99,%100,%101,%102,%103"                       \
  ",%104,%105,%106,%107,%108,%109,%110,%111,%112,%113,%114,%115"               \
  ",%116,%117,%118,%119,%120,%121,%122,%123,%124,%125,%126,%127"
#define WGMMA_ASM(n, c, types, operands)                                       \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #n types                    \
               " {" WGMMA_SUMS##n "}, " operands ";"                           \
               : WGMMA_OUTS##n(c)                                              \
               : "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3]),   \
                 "l"(inShared), "l"(b), "n"(int(TransposeB)))
#define WGMMA_START(n, types, operands, transposes)                            \
  if (accumulate)                                                              \
    WGMMA_ASM(n, "+f", types, operands ", 1, 1, 1" transposes);                \
  else                                                                         \
    WGMMA_ASM(n, "=f", types, operands ", 0, 1, 1" transposes)
#define WGMMA_TYPES(n, operands, transposes)                                   \
  if constexpr (kIsE4M3<Element>) {                                            \
    WGMMA_START(n, "k32.f32.e4m3.e4m3", operands, "");                         \
  } else if constexpr (kIsBF16<Element>) {                                     \
    WGMMA_START(n, "k16.f32.bf16.bf16", operands, transposes);                 \
  } else {                                                                     \
    WGMMA_START(n, "k16.f32.f16.f16", operands, transposes);                   \
  }
#define WGMMA(n, words, inShared, b, transpose)                                \
  if constexpr (N == (n) && std::is_pointer_v<Left>) {                         \
    WGMMA_TYPES(n, "{" words "}, " b, ", " transpose)                          \
  } else if constexpr (N == (n)) {                                             \
    WGMMA_TYPES(n, inShared ", " b, ", 0, " transpose)                         \
  }

/// d (+)= a x b over N columns. `a` is four registers or a descriptor, and
/// `accumulate` must be known to the compiler.
template <typename Element, int N, bool TransposeB = false, typename Left>
SPARSE_ATTN_DEVICE void multiply(float *d, Left a, uint64_t b, bool accumulate) {
  static_assert(N == 64 || N == 72 || N == 128 || N == 136 || N == 256);
  uint32_t words[4] = {};
  uint64_t inShared = 0;
  if constexpr (std::is_pointer_v<Left>)
    words[0] = a[0], words[1] = a[1], words[2] = a[2], words[3] = a[3];
  else
    inShared = a;
  WGMMA(64, "%32,%33,%34,%35", "%36", "%37", "%38")
  WGMMA(72, "%36,%37,%38,%39", "%40", "%41", "%42")
  WGMMA(128, "%64,%65,%66,%67", "%68", "%69", "%70")
  WGMMA(136, "%68,%69,%70,%71", "%72", "%73", "%74")
  WGMMA(256, "%128,%129,%130,%131", "%132", "%133", "%134")
}
// clang-format on

} // namespace sparse_attn::gpu::wgmma

#endif // SPARSEATTN_LIB_RUNTIME_CUDA_WGMMA_CUH
