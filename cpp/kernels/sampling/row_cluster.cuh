// The blocks that share a row of logits: a thread block cluster, or one block where there are none.
// README.md has the design.
#ifndef CPP_KERNELS_SAMPLING_ROW_CLUSTER_CUH
#define CPP_KERNELS_SAMPLING_ROW_CLUSTER_CUH

#include <nibkern/types/arithmetic.h>

#include "cpp/kernels/common/device/launch.cuh"
#include "cpp/kernels/common/device/ptx/cluster.cuh"
#include "cpp/kernels/sampling/logits.cuh"

namespace nbk {

constexpr int kRowThreads = kWarp * kWarp;
constexpr int kMostRowBlocks = 8;
constexpr int kMostPosted = 256;  // Values that a block shows the others at once.

template <class Plan>
struct RowParams {
  Plan plan;
  int64_t first_row;
  int blocks;  // Of a row.
};

// A thread's part, when all threads' amounts are laid end to end.
struct Span {
  uint64_t start;
  uint64_t length;
  uint64_t total;

  __device__ bool holds(uint64_t place) const { return place >= start && place - start < length; }
};

// The arrays have two halves that take turns, so one barrier for each use is enough.
struct ClusterMemory {
  uint64_t posted[2][kMostPosted];  // What other blocks read.
  uint64_t of_warps[2][kWarp];
  // From the thread that holds a place, to its block.
  uint64_t found_index;
  uint64_t found_place;
};

// All threads of all its blocks make the same calls, but for post, fetch and lay_out_in_block.
struct RowCluster {
  ClusterMemory &memory;
  int blocks;
  int rank;
  int64_t row;
  int posted_half = 0;
  int warps_half = 0;

  template <class Plan>
  __device__ RowCluster(ClusterMemory &memory, const RowParams<Plan> &params)
      : memory(memory),
        blocks(params.blocks),
        rank(static_cast<int>(blockIdx.x % params.blocks)),
        row(params.first_row + blockIdx.x / params.blocks) {}

  __device__ bool is_leader() const { return rank == 0 && threadIdx.x == 0; }

  // What block `other` has where this block has `own`.
  template <class T>
  __device__ __forceinline__ T &in([[maybe_unused]] int other, T &own) const {
#if __CUDA_ARCH__ >= 900
    if (blocks > 1) return in_block(other, own);
#endif
    return own;
  }

  __device__ __forceinline__ void sync() const {
#if __CUDA_ARCH__ >= 900
    if (blocks > 1) {
      __syncwarp();
      return cluster_sync();
    }
#endif
    __syncthreads();
  }

  // A block must stay while others may fetch from it. Unlike `sync`, this waits for no store.
  __device__ __forceinline__ void leave() const {
#if __CUDA_ARCH__ >= 900
    __syncwarp();
    if (blocks > 1) {
      cluster_arrive_relaxed();
      cluster_wait();
    }
#endif
  }

  // What is posted before a `publish` can be fetched until the next one.
  __device__ void post(int slot, uint64_t value) const { memory.posted[posted_half][slot] = value; }

  __device__ __forceinline__ void publish() {
    sync();
    posted_half ^= 1;
  }

  // 0 for a block past the last.
  __device__ __forceinline__ uint64_t fetch(int other, int slot) const {
    return other < blocks ? in(other, memory.posted[posted_half ^ 1][slot]) : 0;
  }

  // For a whole block. Lane i gets the value of warp i's last lane.
  __device__ __forceinline__ uint64_t gather_warps(uint64_t value) {
    uint64_t *of_warps = memory.of_warps[warps_half];
    warps_half ^= 1;
    if (lane_index() == kWarp - 1) of_warps[threadIdx.x / kWarp] = value;
    __syncthreads();
    return of_warps[lane_index()];
  }

  __device__ __forceinline__ Span lay_out_in_block(uint64_t amount) {
    const uint64_t in_warp = warp_inclusive_scan(amount);
    const uint64_t of_warp = gather_warps(in_warp);
    const uint64_t of_warps = warp_inclusive_scan(of_warp);
    const uint64_t before = __shfl_sync(~0U, of_warps - of_warp, warp_index());
    return {before + in_warp - amount, amount, __shfl_sync(~0U, of_warps, kWarp - 1)};
  }

  __device__ __forceinline__ Span lay_out(uint64_t amount) {
    const Span span = lay_out_in_block(amount);
    if (threadIdx.x == 0) post(0, span.total);
    publish();
    const uint64_t of_block = fetch(lane_index(), 0);
    const uint64_t of_blocks = warp_inclusive_scan(of_block);
    return {span.start + __shfl_sync(~0U, of_blocks - of_block, rank), amount,
            __shfl_sync(~0U, of_blocks, kWarp - 1)};
  }
};

// As many blocks for each row as can all run at once.
template <class Plan>
nbk_status count_row_blocks(nbk_queue queue, Kernel<RowParams<Plan>> kernel,
                            const nbk_logits &logits, int *blocks) {
  constexpr int kFewestLogits = 2048;  // Of a block.
  nbk_resources resources;
  NBK_TRY(find_resources(queue, kernel, NBK_FAVOUR_L1, &resources));
  for (*blocks = resources.architecture >= 90 ? kMostRowBlocks : 1; *blocks > 1; *blocks /= 2) {
    if (logits.rows > resources.multiprocessors / *blocks ||
        logits.vocabulary < *blocks * kFewestLogits)
      continue;
    const nbk_launch request = {reinterpret_cast<const void *>(kernel),
                                nullptr,
                                logits.rows * *blocks,
                                kRowThreads,
                                false,
                                0,
                                *blocks};
    int32_t clusters;
    NBK_TRY(nbk_runtime_resident_clusters(queue, &request, &clusters));
    if (clusters >= logits.rows) break;
  }
  return NBK_OK;
}

template <class Plan>
nbk_status launch_rows(const nbk_launch_context &context, Kernel<RowParams<Plan>> kernel,
                       const Plan &plan, const nbk_logits &logits) {
  int blocks;
  NBK_TRY(count_row_blocks(context.queue, kernel, logits, &blocks));
  for (int64_t done = 0; done < logits.rows; done += INT32_MAX) {
    NBK_TRY(launch(context, kernel, nbk_min(logits.rows - done, INT32_MAX) * blocks, kRowThreads,
                   RowParams<Plan>{plan, done, blocks}, 0, blocks));
  }
  return NBK_OK;
}

template <class Plan>
nbk_status preload_rows(nbk_queue queue, Kernel<RowParams<Plan>> kernel) {
  nbk_resources resources;
  return find_resources(queue, kernel, NBK_FAVOUR_L1, &resources);
}

}  // namespace nbk

#endif  // CPP_KERNELS_SAMPLING_ROW_CLUSTER_CUH
