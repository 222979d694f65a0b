//===- Team.cuh - The blocks that share one piece of work ------*- CUDA -*-===//

#ifndef SPARSEATTN_LIB_RUNTIME_CUDA_TEAM_CUH
#define SPARSEATTN_LIB_RUNTIME_CUDA_TEAM_CUH

#include "CUDA/Device.cuh"
#include "SparseAttn/Runtime/Dispatch.h"

#include <cooperative_groups.h>

namespace sparse_attn::gpu {

// These are two types so that no pointer may be either local or remote, which
// some versions of nvcc miscompile.

struct SoloTeam {
  static constexpr int kMaxSize = 1;

  SPARSE_ATTN_DEVICE static int index() { return int(blockIdx.x); }
  SPARSE_ATTN_DEVICE static int size() { return 1; }
  SPARSE_ATTN_DEVICE static int rank() { return 0; }
  SPARSE_ATTN_DEVICE static void sync() { __syncthreads(); }
  SPARSE_ATTN_DEVICE static void syncGlobal() { __syncthreads(); }
  template <typename T>
  SPARSE_ATTN_DEVICE static T &in(int, T &shared) {
    return shared;
  }
};

#if SPARSE_ATTN_HOPPER
struct ClusterTeam {
  static constexpr int kMaxSize = kMaxClusterSize;
  using Cluster = cooperative_groups::cluster_group;

  SPARSE_ATTN_DEVICE static int index() { return int(__clusterIdx().x); }
  SPARSE_ATTN_DEVICE static int size() { return int(Cluster::num_blocks()); }
  SPARSE_ATTN_DEVICE static int rank() { return int(Cluster::block_rank()); }
  /// Shows the others what each block wrote to its own shared memory. That is
  /// much quicker than `syncGlobal`, which waits for all memory.
  SPARSE_ATTN_DEVICE static void sync() {
    asm volatile("fence.release.sync_restrict::shared::cta.cluster;"
                 "barrier.cluster.arrive.relaxed;"
                 "barrier.cluster.wait;"
                 "fence.acquire.sync_restrict::shared::cluster.cluster;" ::
                     : "memory");
  }
  SPARSE_ATTN_DEVICE static void syncGlobal() { Cluster::sync(); }
  /// The copy of `shared` in another block.
  template <typename T>
  SPARSE_ATTN_DEVICE static T &in(int rank, T &shared) {
    return *Cluster::map_shared_rank(&shared, rank);
  }
};
#else
using ClusterTeam = SoloTeam;
#endif

} // namespace sparse_attn::gpu

#endif // SPARSEATTN_LIB_RUNTIME_CUDA_TEAM_CUH
