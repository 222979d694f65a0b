//===- Kernels.h - The launches of MLA --------------------------*- C++ -*-===//

#ifndef SPARSEATTN_LIB_RUNTIME_CUDA_MLA_KERNELS_H
#define SPARSEATTN_LIB_RUNTIME_CUDA_MLA_KERNELS_H

#include "CUDA/Launch.h"

namespace sparse_attn::gpu::mla {

/// For Hopper alone.
void launchWide(Launcher &launcher, const MlaProblem &problem);

} // namespace sparse_attn::gpu::mla

#endif // SPARSEATTN_LIB_RUNTIME_CUDA_MLA_KERNELS_H
