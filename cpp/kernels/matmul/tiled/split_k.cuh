// The split-K reduction, where a turn is one split. Each block of a cluster owns a part of the work
// tile's tokens, gets the others' sums of them, and adds the splits in order. A thread trades only
// with the same thread of the other blocks. Blocks that are no cluster leave the adding to
// sm90a/add_splits.cu.
#ifndef CPP_KERNELS_MATMUL_TILED_SPLIT_K_CUH
#define CPP_KERNELS_MATMUL_TILED_SPLIT_K_CUH

#include "cpp/kernels/common/device/ptx/cluster.cuh"
#include "cpp/kernels/common/device/ptx/tma.cuh"
#include "cpp/kernels/matmul/tiled/params.cuh"

namespace nbk::matmul::tiled {

constexpr int kConsumerThreads = NBK_CONSUMER_WARPS * kWarp;

__device__ __forceinline__ float4 plus(float4 a, float4 b) {
  return {a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w};
}

// The `tokens` of a turn's work tile that this block stores. It may have none.
__device__ __forceinline__ BatchTile own_part(const Params &params, uint32_t turn, int tokens) {
  BatchTile work = params.scheduler.tile(turn);
  const int first = params.scheduler.rank() * tokens;
  work.first_token += first;
  work.tokens = nbk_min(work.tokens - first, tokens);
  return work;
}

// A consumer thread's first quad in the workspace.
__device__ __forceinline__ float4 *split_sums_of(const Params &params, uint32_t turn, int split) {
  const nbk_tiled_config &config = params.config;
  const uint32_t part = params.scheduler.index_of(turn) * config.splits + split;
  return params.split_sums + (part * config.grid.tokens * (kConsumerThreads / 8) + threadIdx.x);
}

template <class Tile>
class SplitK {
 public:
  using Sums = float[Tile::kTokens / 2];

  // For a whole warp, before the cluster first meets.
  __device__ __forceinline__ static void init(const Params &params) {
    if (params.config.split_shift == 0 || lane_index() >= NBK_CONSUMER_WARPS) return;
    const Stage own = barriers(params, lane_index());
    own.full().init(1);
    own.empty().init(0, (1 << params.config.split_shift) - 1);
  }

  // `sums` has the turn's, and gets the total so far of this block's tokens, at its start.
  __device__ __forceinline__ static void add(const Params &params, uint32_t turn, Sums &sums) {
    if constexpr (Tile::kKind == Kind::kFp8) {
      if (params.config.split_shift == 0) return add_among<1>(params, turn, sums);
    }
    if constexpr (Tile::kTokens >= 4 * NBK_FEWEST_OWN_TOKENS) {
      if (params.config.split_shift == 2) return add_among<4>(params, turn, sums);
    }
    add_among<2>(params, turn, sums);
  }

  __device__ __forceinline__ static void write(const Params &params, uint32_t turn,
                                               const Sums &sums) {
    float4 *to = split_sums_of(params, turn, params.scheduler.k_range(turn).first_split);
    const float zero = params.minus_zero;  // As in add_among.
#pragma unroll
    for (int i = 0; i < Tile::kTokens / 8; ++i)
      to[size_t{kConsumerThreads} * i] = plus(quad_of(sums, i), {zero, zero, zero, zero});
  }

 private:
  static constexpr int kQuadPitch = kConsumerThreads * 16;

  // *Full* counts the bytes that a warp gets, and *empty* the blocks that have read what it sent.
  __device__ __forceinline__ static Stage barriers(const Params &params, int warp) {
    return Stage{shared_memory() + params.config.split_barriers_at}.after(warp);
  }

  __device__ __forceinline__ static float4 quad_of(const Sums &sums, size_t i) {
    return {sums[4 * i], sums[4 * i + 1], sums[4 * i + 2], sums[4 * i + 3]};
  }

  __device__ __forceinline__ static void set_quad(Sums &sums, size_t i, float4 quad) {
    __builtin_memcpy(&sums[4 * i], &quad, sizeof quad);
  }

  template <int kBlocks>
  __device__ __forceinline__ static void add_among([[maybe_unused]] const Params &params,
                                                   [[maybe_unused]] uint32_t turn,
                                                   [[maybe_unused]] Sums &sums) {
#if __CUDA_ARCH__ >= 900
    constexpr int kQuads = Tile::kTokens / 8 / kBlocks;
    const int rank = static_cast<int>(blockIdx.x % kBlocks);
    const Stage own = barriers(params, warp_index());
    // There is a place for the quads from each block. A block's own has the total so far.
    const uint32_t first =
        pin_register(shared_memory() + params.config.split_sums_at + threadIdx.x * 16);
    const auto place = [&](int block, int i) { return first + (block * kQuads + i) * kQuadPitch; };
    // Adding this changes no value, and stands for a move. Without it the mainloop would have to
    // keep its total in aligned quads of registers, and would spill.
    const float zero = params.minus_zero;
    const float4 nothing = {zero, zero, zero, zero};
    if constexpr (kBlocks > 1) {
      own.empty().wait(turn % 2 ^ 1);
#pragma unroll
      for (int i = 0; i < kBlocks * kQuads; ++i) {
        const float4 quad = plus(quad_of(sums, i), nothing);
        if (i / kQuads == rank) {
          set_quad(sums, i % kQuads, quad);
        } else {
          store_in_block(i / kQuads, place(rank, i % kQuads), quad, own.full());
        }
      }
      if (lane_index() == 0) expect_bytes(own.full(), (kBlocks - 1) * kQuads * kWarp * 16);
      own.full().arrive();
      own.full().wait(turn % 2);
    }
    const bool is_first = params.scheduler.round(turn) == 0;
#pragma unroll
    for (int i = 0; i < kQuads; ++i) {
      float4 &kept = shared<float4>(place(rank, i));
      float4 total = nothing;
      if (!is_first) total = kept;
#pragma unroll
      for (int block = 0; block < kBlocks; ++block) {
        float4 next = quad_of(sums, i);
        if (block != rank) next = shared<float4>(place(block, i));
        total = plus(total, next);
      }
      kept = total;
      set_quad(sums, i, plus(total, nothing));
    }
    __syncwarp();
    if (lane_index() < kBlocks && lane_index() != rank) arrive_in_block(lane_index(), own.empty());
#endif
  }
};

}  // namespace nbk::matmul::tiled

#endif  // CPP_KERNELS_MATMUL_TILED_SPLIT_K_CUH
