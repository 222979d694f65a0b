//===- Tiles.h - f32 tiles of 16-bit tensors --------------------*- C++ -*-===//

#ifndef SPARSEATTN_LIB_RUNTIME_CPU_TILES_H
#define SPARSEATTN_LIB_RUNTIME_CPU_TILES_H

#include "Views.h"

#include <Eigen/Core>

namespace sparse_attn::cpu {

inline constexpr int kTileSide = 128;

/// Their largest size is fixed, so these live on the stack, and so do the
/// buffers of their products.
using Tile = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic,
                           Eigen::RowMajor, kTileSide, kTileSide>;
using Line =
    Eigen::Array<float, 1, Eigen::Dynamic, Eigen::RowMajor, 1, kTileSide>;
using LineRef = Eigen::Ref<Eigen::RowVectorXf>;

template <typename Element>
using Elements = Eigen::Matrix<Element, 1, Eigen::Dynamic>;

/// Fills `to` from 16-bit values.
inline void widen(const Half *from, bool isBF16, LineRef to) {
  auto as = [&]<typename Element>(Element) {
    to = Elements<Element>::Map(reinterpret_cast<const Element *>(from),
                                to.size())
             .template cast<float>();
  };
  isBF16 ? as(Eigen::bfloat16()) : as(Eigen::half());
}

/// Rounds `from` to 16-bit values.
inline void narrow(const Line &from, bool isBF16, Half *to) {
  auto as = [&]<typename Element>(Element) {
    Elements<Element>::Map(reinterpret_cast<Element *>(to), from.size()) =
        from.matrix().cast<Element>();
  };
  isBF16 ? as(Eigen::bfloat16()) : as(Eigen::half());
}

} // namespace sparse_attn::cpu

#endif // SPARSEATTN_LIB_RUNTIME_CPU_TILES_H
