//===- Tiles.h - f32 tiles of narrow tensors --------------------*- C++ -*-===//

#ifndef SPARSEATTN_LIB_RUNTIME_CPU_TILES_H
#define SPARSEATTN_LIB_RUNTIME_CPU_TILES_H

#include "Views.h"

#include <Eigen/Core>

namespace sparse_attn::cpu {

inline constexpr int kTileSide = 128, kMostChannels = 256;

/// Their largest size is fixed, so these live on the stack, and so do the
/// buffers of their products.
using Tile = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic,
                           Eigen::RowMajor, kTileSide, kMostChannels>;
using Line =
    Eigen::Array<float, 1, Eigen::Dynamic, Eigen::RowMajor, 1, kMostChannels>;
/// For what is larger.
using Matrix =
    Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
using LineRef = Eigen::Ref<Eigen::RowVectorXf>;

template <typename Element>
using Elements = Eigen::Matrix<Element, 1, Eigen::Dynamic>;

/// As f16, the bits of an e4m3 number are 2^-8 of its value.
inline float fromE4M3(uint8_t code) {
  auto bits = uint16_t((code & 0x80) << 8 | (code & 0x7f) << 7);
  return (code & 0x7f) == 0x7f
             ? NAN
             : 256 * float(Eigen::numext::bit_cast<Eigen::half>(bits));
}

/// Rounds to nearest, and saturates.
inline uint8_t toE4M3(float value) {
  if (std::isnan(value))
    return 0x7f;
  float magnitude = std::min(std::abs(value), kLargestE4M3);
  int exponent = std::ilogb(std::max(magnitude, 0x1p-6f));
  int code =
      8 * (exponent + 6) + int(std::rint(std::ldexp(magnitude, 3 - exponent)));
  return uint8_t(code | (std::signbit(value) ? 0x80 : 0));
}

inline void widen(const void *from, FloatType type, LineRef to) {
  auto elements = [&]<typename Element>(Element) {
    return Elements<Element>::Map(static_cast<const Element *>(from),
                                  to.size());
  };
  if (type == FloatType::E4M3)
    to = elements(uint8_t()).unaryExpr(&fromE4M3);
  else if (type == FloatType::BF16)
    to = elements(Eigen::bfloat16()).cast<float>();
  else
    to = elements(Eigen::half()).cast<float>();
}

template <typename Row>
void narrow(const Row &from, FloatType type, void *to) {
  auto elements = [&]<typename Element>(Element) {
    return Elements<Element>::Map(static_cast<Element *>(to), from.size());
  };
  if (type == FloatType::E4M3)
    elements(uint8_t()) = from.matrix().unaryExpr(&toE4M3);
  else if (type == FloatType::BF16)
    elements(Eigen::bfloat16()) =
        from.matrix().template cast<Eigen::bfloat16>();
  else
    elements(Eigen::half()) = from.matrix().template cast<Eigen::half>();
}

} // namespace sparse_attn::cpu

#endif // SPARSEATTN_LIB_RUNTIME_CPU_TILES_H
