// The sort's arguments, and its shared memory.
#ifndef CPP_KERNELS_MOE_SORT_PARAMS_CUH
#define CPP_KERNELS_MOE_SORT_PARAMS_CUH

#include "cpp/kernels/moe/params.cuh"

namespace nbk::moe::sort {

constexpr int kWarps = 16;
constexpr int kThreads = kWarps * kWarp;

// Where each region of shared memory starts. All hold words.
struct Regions {
  int32_t counts;        // [counting warps][experts], as Counts
  int32_t starts;        // [experts + 1], as Extents: what the experts before each have.
  int32_t tokens;        // [experts]
  int32_t cursors;       // [experts]: the row of this block's next pair.
  int32_t warp_totals;   // [kWarps], as Extents
  int32_t rows;          // [the block's pairs]
  int32_t experts;       // [the block's pairs]
  int32_t rms_partials;  // [the block's tokens][NBK_RMS_PARTIALS]
  int32_t end;
};

struct Params {
  int32_t experts;
  int32_t counting_warps;
  int32_t pairs;
  int32_t block_tokens;
  Divisor per_token;
  Divisor tile_tokens;
  Divisor pieces;  // Of a sorted row of x.
  Regions at;
  RmsInput input;
  nbk_moe_plan plan;
  nbk_moe_config config;
};

__device__ __forceinline__ uint32_t &word(int32_t region, int index) {
  return shared<uint32_t>(shared_memory() + region + index * 4);
}

// Two counts in a word, which add up together.
template <int kLowBits>
struct TwoCounts {
  __device__ __forceinline__ static uint32_t of(uint32_t low, uint32_t high) {
    return low + (high << kLowBits);
  }
  __device__ __forceinline__ static int low(uint32_t both) {
    return static_cast<int>(both & (1U << kLowBits) - 1);
  }
  __device__ __forceinline__ static int high(uint32_t both) {
    return static_cast<int>(both >> kLowBits);
  }
};

using Counts = TwoCounts<16>;   // A warp's pairs of one expert, and those before the block's own.
using Extents = TwoCounts<17>;  // Sorted rows, and token blocks.
static_assert(NBK_MOST_PAIRS + NBK_SWIZZLE_ROWS * NBK_MOST_EXPERTS < 1 << 17);

// The tokens whose rows a block writes.
struct OwnTokens {
  int first;
  int count;
  int first_pair;
  int pairs;

  __device__ __forceinline__ explicit OwnTokens(const Params &params) {
    const auto tokens = static_cast<int>(params.plan.tokens);
    first = nbk_min(static_cast<int>(blockIdx.x) * params.block_tokens, tokens);
    count = nbk_min(tokens - first, params.block_tokens);
    first_pair = first * nbk_pairs_per_token(&params.plan);
    pairs = count * nbk_pairs_per_token(&params.plan);
  }
};

}  // namespace nbk::moe::sort

#endif  // CPP_KERNELS_MOE_SORT_PARAMS_CUH
