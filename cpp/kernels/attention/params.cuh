// What every attention kernel is given. A variant adds its own fields to these.
#ifndef CPP_KERNELS_ATTENTION_PARAMS_CUH
#define CPP_KERNELS_ATTENTION_PARAMS_CUH

#include "cpp/kernels/attention/split.h"
#include "cpp/kernels/common/device/index.cuh"
#include "cpp/kernels/common/device/launch.cuh"
#include "cpp/kernels/common/device/shared.cuh"

namespace nbk::attention {

constexpr int kTile = NBK_TILE_TOKENS;
constexpr int kOctet = 8;  // Consecutive elements of a head, which share a group.
constexpr int kRunGroups = 4;
constexpr int kLineFloats = 32;  // In a line of L2.
constexpr float kLog2E = 1.4426950408889634F;

// kAny is any of the others, chosen as the kernel runs.
enum class Codec { kBf16, kF16, kE4m3, kE5m2, kInt8, kInt4, kAny };

__host__ __device__ constexpr int bits_of(Codec codec) {
  if (codec == Codec::kInt4) return 4;
  return codec == Codec::kBf16 || codec == Codec::kF16 ? 16 : 8;
}

__host__ __device__ constexpr bool is_integer(Codec codec) {
  return codec == Codec::kInt8 || codec == Codec::kInt4;
}

// The compiler cannot tell where an address that went through shared memory points.
template <class T>
__device__ __forceinline__ T load_global(const void *from) {
  __builtin_assume(__isGlobal(from));
  return *static_cast<const T *>(from);
}

// Codes, scales or zero points. Steps are in bytes.
struct Array {
  const uint8_t *data;
  int64_t page_step;
  int64_t token_step;
  int64_t head_step;
  int64_t group_step;
  nbk_dtype dtype;
  int element_bytes;  // 0 if it is absent.
  bool is_aligned;    // Codes: in whole pieces of 16 bytes. The others: to their size.
  bool has_words;     // Codes: aligned to four bytes.

  // `first` is where this head is in the first slot.
  __device__ __forceinline__ const uint8_t *at(const uint8_t *first, uint32_t page,
                                               uint32_t token) const {
    return first + page * page_step + token * token_step;
  }
};

// K or V.
struct KvOperand {
  Array codes;
  Array scales;
  Array zero_points;
  Codec codec;
  int head_bytes;
  int groups;
  bool has_runs;  // Whether one access takes a head's few scales, and one its zero points.
  uint32_t group_reciprocal;  // An octet's group is its number times this, over 2^16.
  uint32_t flip;              // Makes a word's signed codes unsigned,
  float bias;                 // by adding this to each.
};

struct Params {
  nbk_attention_plan plan;
  KvOperand kv[2];
  nbk_partial_room room;
  float *partial_sums;     // [partials, V's head size]
  float2 *partial_scales;  // Each one's row max and total.
  Divisor page_size;
  Divisor gqa_ratio;
  Divisor heads;
  float cap;  // In base 2.
  float inverse_cap;
  float missing_score;   // Of a token whose page the cache lacks: -infinity, or NaN to poison.
  bool has_plain_table;  // Aligned i32, with contiguous rows.
  bool has_aligned_q;
  bool has_aligned_out;
  // Whether partial sums are held in L2 until they are read, and then dropped, which spares
  // the memory those that fit. Each row of them is then whole lines.
  bool discards_partials;
};

Params make_params(const nbk_attention_plan &plan, void *workspace);

// Follows a variant's kernel. It launches nothing if no request can have several splits or padding.
nbk_status launch_merge_splits(const Params &params, const nbk_launch_context &context);
nbk_status load_merge_splits(nbk_queue queue);

}  // namespace nbk::attention

#endif  // CPP_KERNELS_ATTENTION_PARAMS_CUH
