//===- Outlets.cuh - Where the rows of a block go --------------*- CUDA -*-===//
//
// An outlet takes up to `kWarpRows` rows at a time from a whole block.
// `item(row, channel)` gives the block's sum for some channels of one of them.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSEATTN_LIB_RUNTIME_CUDA_DECODE_OUTLETS_CUH
#define SPARSEATTN_LIB_RUNTIME_CUDA_DECODE_OUTLETS_CUH

#include "CUDA/Decode/Results.cuh"
#include "CUDA/Team.cuh"

#include <cuda/ptx>

namespace sparse_attn::gpu::decode {

/// To the output, or to a slot of the workspace if the block has only part of
/// its task.
template <typename Element, int HeadSize>
struct BlockOutlet {
  struct Shared {};

  SPARSE_ATTN_DEVICE explicit BlockOutlet(Shared &) {}

  template <typename Items>
  SPARSE_ATTN_DEVICE void take(const DecodeProblem &problem,
                               const DecodeParts::Merge &task, int firstRow,
                               int rows, Items item) {
    constexpr unsigned kRowItems = HeadSize / kItemChannels;
    const DecodeParts &parts = problem.parts;
    int slot = task.slot;
    for (unsigned i = threadIdx.x; i < rows * kRowItems; i += kThreads) {
      int row = firstRow + i / kRowItems,
          channel = i % kRowItems * kItemChannels;
      Item sum = item(i / kRowItems, channel);
      if (slot < 0) {
        storeRow<Element>(problem, task, row, channel, sum);
        continue;
      }
      *reinterpret_cast<float4 *>(parts.values.at(slot, row, channel)) = {
          sum.values[0], sum.values[1], sum.values[2], sum.values[3]};
      if (channel == 0)
        *reinterpret_cast<float2 *>(parts.totals.at(slot, row)) = {sum.top,
                                                                   sum.sum};
    }
  }
};

/// Rows are cut into strips of 32 channels, which the blocks of the cluster own
/// in turn. Each block sends each owner its sum, and merges what it is sent, so
/// nothing waits for the cluster as a whole.
template <typename Element, int HeadSize>
class ClusterOutlet {
  static constexpr unsigned kRowStrips = HeadSize / kWarpSize;
  static constexpr unsigned kStripItems = kWarpSize / kItemChannels;

  using Team = ClusterTeam;

public:
  /// For each strip that the block owns, one entry for each block.
  struct Shared {
    alignas(16) float values[kWarpRows * kRowStrips][kWarpSize];
    float2 totals[kWarpRows * kRowStrips];
    uint64_t arrived;
  };

  SPARSE_ATTN_DEVICE explicit ClusterOutlet(Shared &inbox) : inbox(inbox) {
    if (threadIdx.x == 0) {
      cuda::ptx::mbarrier_init(&inbox.arrived, 1);
      cuda::ptx::fence_mbarrier_init(cuda::ptx::sem_release,
                                     cuda::ptx::scope_cluster);
    }
    Team::sync();
  }

  template <typename Items>
  SPARSE_ATTN_DEVICE void take(const DecodeProblem &problem,
                               const DecodeParts::Merge &task, int firstRow,
                               int rows, Items item) {
    if (rounds > 0)
      Team::sync();
    unsigned strips = rows * kRowStrips;
    unsigned owned = (strips + size - 1 - rank) & -size;
    if (threadIdx.x == 0)
      cuda::ptx::mbarrier_arrive_expect_tx(
          cuda::ptx::sem_relaxed, cuda::ptx::scope_cluster,
          cuda::ptx::space_shared, &inbox.arrived,
          owned * uint32_t(sizeof(inbox.values[0]) + sizeof(float2)));
    for (unsigned i = threadIdx.x; i < strips * kStripItems; i += kThreads)
      send(i / kStripItems, i % kStripItems,
           item(i / (kStripItems * kRowStrips),
                i % (kStripItems * kRowStrips) * kItemChannels));
    while (!cuda::ptx::mbarrier_try_wait_parity(cuda::ptx::sem_acquire,
                                                cuda::ptx::scope_cta,
                                                &inbox.arrived, rounds % 2)) {
    }
    ++rounds;

    for (unsigned first = threadIdx.x / kWarpSize * size; first < owned;
         first += kWarps * size) {
      auto part = [&](int source) {
        auto [top, sum] = inbox.totals[first + source];
        return Mixture<1>{top, sum, {inbox.values[first + source][laneId()]}};
      };
      unsigned strip = first + rank;
      storeRow<Element>(problem, task, firstRow + strip / kRowStrips,
                        strip % kRowStrips * kWarpSize + laneId(),
                        size == 8   ? Mixture<1>::sumOf(8, part)
                        : size == 4 ? Mixture<1>::sumOf(4, part)
                                    : Mixture<1>::sumOf(2, part));
    }
  }

private:
  SPARSE_ATTN_DEVICE void send(unsigned strip, unsigned place,
                               const Item &sum) {
    unsigned owner = strip & (size - 1), entry = strip - owner + rank;
    auto at = [&](const void *own) {
      uint32_t address;
      asm("mapa.shared::cluster.u32 %0, %1, %2;"
          : "=r"(address)
          : "r"(sharedAddress(own)), "r"(owner));
      return address;
    };
    asm volatile(
        "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 "
        "[%0], {%2,%3,%4,%5}, [%1];" ::"r"(
            at(&inbox.values[entry][place * kItemChannels])),
        "r"(at(&inbox.arrived)), "f"(sum.values[0]), "f"(sum.values[1]),
        "f"(sum.values[2]), "f"(sum.values[3])
        : "memory");
    if (place == 0)
      asm volatile(
          "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v2.f32 "
          "[%0], {%2,%3}, [%1];" ::"r"(at(&inbox.totals[entry])),
          "r"(at(&inbox.arrived)), "f"(sum.top), "f"(sum.sum)
          : "memory");
  }

  Shared &inbox;
  const unsigned size = Team::size(), rank = Team::rank();
  unsigned rounds = 0;
};

} // namespace sparse_attn::gpu::decode

#endif // SPARSEATTN_LIB_RUNTIME_CUDA_DECODE_OUTLETS_CUH
