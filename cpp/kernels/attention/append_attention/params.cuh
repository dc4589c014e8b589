// The fused kernel's arguments, sizes and shared memory. README.md explains the terms.
#ifndef CPP_KERNELS_ATTENTION_APPEND_ATTENTION_PARAMS_CUH
#define CPP_KERNELS_ATTENTION_APPEND_ATTENTION_PARAMS_CUH

#include "cpp/kernels/attention/append_attention/plan.h"
#include "cpp/kernels/attention/params.cuh"
#include "cpp/kernels/common/device/dispatch.cuh"

namespace nbk::attention::fused {

constexpr int kWarps = 8;
constexpr int kTileWarps = 4;  // That share a KV tile's tokens.
constexpr int kRows = 8;       // Of a cluster.
constexpr int kMostRequests = 8;
constexpr int kMostBlocks = 8;      // Of a cluster.
constexpr int kShortSegment = 256;  // See split.h.
constexpr int kQueries = NBK_SIDES;

// Aligned i32 or i64. Steps are in words.
struct Indices {
  const int *first;
  int step;
  bool is_wide;

  __device__ __forceinline__ int64_t operator[](int index) const {
    const int *at = first + ptrdiff_t{index} * step;
    const int low = load_global<int>(at);
    const int high = is_wide ? load_global<int>(at + 1) : low >> 31;
    return static_cast<int64_t>(uint64_t{static_cast<uint32_t>(high)} << 32 |
                                static_cast<uint32_t>(low));
  }
};

// Rows of a head or a table. Steps are in bytes.
struct Rows {
  uint8_t *first;
  uint32_t step;
  uint32_t head_step;

  __device__ __forceinline__ uint8_t *at(uint32_t index, uint32_t head = 0) const {
    return first + uint64_t{index} * step + uint64_t{head} * head_step;
  }
};

// K, V or q, as the call gives it.
struct Input {
  Rows heads;
  const uint8_t *norm_weights;
  nbk_dtype norm_format;
  float epsilon;
  float weight_offset;
  bool is_normed;
  int pairs;  // That RoPE rotates.
};

// A block runs its code once, so every instruction shows in its time. These restate the plans in
// 32 bits, without the cases that the host has ruled out.
struct OwnParams {
  int cluster_shift;
  bool has_constant_indices;  // The table, the slots and RoPE's angles.
  bool has_constant_cache;    // Those, and all else but the inputs, the slopes and the gate.
  bool warms_icache;
  bool has_norms;
  bool interleaves;
  bool has_f32_angles;
  int requests;
  int entries;  // Of a request.
  int pages;
  int capacity;  // In slots.
  int angle_rows;
  Divisor groups;  // Of up to kRows query heads, for each KV head.
  Indices lengths;
  Indices slots;
  Indices positions;
  Rows table;
  Rows cos;
  Rows sin;
  Rows q_out;
  Rows out;
  Rows gate;
  Input inputs[kQueries + 1];
};

struct Params : OwnParams, attention::Params {};

template <int kHeadSize, nbk_dtype kFormat>
struct KernelConfig {
  static constexpr int kHead = kHeadSize;
  static constexpr nbk_dtype kHalf = kFormat;
  static constexpr int kTile = Shape<kHead, kHead>::kTile;
  static constexpr int kWarpTokens = kTile / kTileWarps;
  static constexpr int kStage = kWarps * kWarpTokens;
  static constexpr int kStages = kHead == 64 ? 2 : 1;  // With one, V takes the place of K.
  static constexpr int kLanes = kHead / kOctet;        // That share a head, a piece each.
  static constexpr int kPitch = 2 * kHead + kPiece;    // Spreads ldmatrix's rows over all banks.
  static constexpr int kColumns = kHead / kWarps;      // Of V, for each warp.
  static constexpr int kSums = kColumns / 4;           // Of a lane.
  static constexpr int kQuads = kSums / 4 + 1;  // That hold those, the row max and the total.

  struct SharedStorage {
    uint8_t stage[kStages][kStage][kPitch];
    uint8_t rows[kRows + NBK_SIDES * kMostRequests][kPitch];  // q, then each request's K and V.
    uint4 weights[kStage / 32][kWarp];
    float4 maxes[2][kRows];
    float4 totals[2][kWarp];
    // With seven blocks, the first folds for two warps.
    float4 partials[2 * (kMostBlocks - 1)][kQuads][kWarp];
    uint32_t needs[kWarps];
    uint64_t barriers[kWarps];
  };

  __device__ __forceinline__ static SharedStorage &storage() {
    return shared<SharedStorage>(shared_memory());
  }

  __device__ __forceinline__ static uint32_t address_of(const void *member) {
    return static_cast<uint32_t>(__cvta_generic_to_shared(member));
  }

  __device__ __forceinline__ static uint32_t row_at(int index) {
    return address_of(storage().rows) + index * kPitch;
  }

  // Nothing writes this until all warps have warmed the i-cache.
  __device__ __forceinline__ static uint32_t harmless() { return address_of(storage().weights); }

  __device__ __forceinline__ static uint32_t new_row_at(int request, int side) {
    return row_at(kRows + NBK_SIDES * request + side);
  }
};

__device__ __forceinline__ int warp() { return static_cast<int>(threadIdx.x / kWarp); }

struct CompiledKernel {
  Kernel<Params> kernel;
  int shared_bytes;
};

// For heads of 64, 128 or 256, in f16 or bf16.
CompiledKernel compiled_kernel(int head_size, nbk_dtype format);

extern const Variant<nbk_append_attention_plan> kVariant;

// The kernels of the two ops, one after another.
nbk_status launch_in_turn(const nbk_append_attention_plan &plan, const nbk_launch_context &context);

}  // namespace nbk::attention::fused

#endif  // CPP_KERNELS_ATTENTION_APPEND_ATTENTION_PARAMS_CUH
