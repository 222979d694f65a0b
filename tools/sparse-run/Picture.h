//===- Picture.h - A mask as an SVG -----------------------------*- C++ -*-===//

#ifndef SPARSEATTN_TOOLS_SPARSE_RUN_PICTURE_H
#define SPARSEATTN_TOOLS_SPARSE_RUN_PICTURE_H

#include "llvm/ADT/Twine.h"

namespace sparse_attn {

/// `mask` starts with `rows` rows of `columns` bytes.
std::string drawMask(llvm::StringRef mask, int64_t rows, int64_t columns,
                     const llvm::Twine &title);

} // namespace sparse_attn

#endif // SPARSEATTN_TOOLS_SPARSE_RUN_PICTURE_H
