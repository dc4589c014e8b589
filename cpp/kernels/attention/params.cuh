// What every attention kernel is given. A kernel adds its own fields to these.
#ifndef CPP_KERNELS_ATTENTION_PARAMS_CUH
#define CPP_KERNELS_ATTENTION_PARAMS_CUH

#include "cpp/kernels/attention/split.h"
#include "cpp/kernels/common/device/index.cuh"
#include "cpp/kernels/common/device/launch.cuh"
#include "cpp/kernels/common/device/shared.cuh"

namespace nbk::attention {

constexpr int kOctet = 8;       // Consecutive elements of a head, which share a group.
constexpr int kPiece = 16;      // The bytes of one copy, and of a row of ldmatrix.
constexpr int kMostRows = 128;  // Of a work tile.
constexpr float kLog2E = 1.4426950408889634F;

// The head sizes that a kernel is compiled for. Smaller heads are padded with zeros.
template <int kKeySize, int kValueSize>
struct Shape {
  static constexpr int kKey = kKeySize;
  static constexpr int kValue = kValueSize;
  // The tokens of a KV tile. All kernels of a shape agree on it, as it sets the order of summation.
  static constexpr int kTile = kValue <= 128 ? 128 : 64;
};

enum class Codec { kBf16, kF16, kE4m3, kE5m2, kInt8, kInt4 };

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

// Where a token is in the cache.
struct Slot {
  int page;  // Negative for a token that is left out.
  uint32_t token;
};

// Codes, scales, zero points or a tail. Steps are in bytes.
struct Array {
  const uint8_t *data;
  int64_t page_step;
  int64_t token_step;
  int64_t head_step;
  int64_t group_step;
  nbk_dtype dtype;
  int element_bytes;  // 0 if it is absent.
  int head_bytes;     // Of codes or a tail.
  bool is_aligned;    // Codes or a tail: in whole pieces. The others: to their size.
  bool is_near;       // Its steps fit a uint32_t.
  bool has_words;     // Codes or a tail: aligned to four bytes.

  // With kIsNear, which needs is_near, each term is one instruction.
  template <bool kIsNear = false>
  __device__ __forceinline__ const uint8_t *at(Slot slot, uint32_t head) const {
    const auto term = [](uint32_t index, int64_t step) {
      return kIsNear ? uint64_t{index} * static_cast<uint32_t>(step) : index * step;
    };
    return data + term(head, head_step) + term(slot.page, page_step) + term(slot.token, token_step);
  }
};

// The steps that several arrays share, in units of kUnit bytes, if no offset is past 32 bits. One
// offset then serves them all.
template <int kUnit>
struct SharedSteps {
  uint32_t page;
  uint32_t token;
  uint32_t head;
  bool exist;

  __device__ __forceinline__ uint32_t offset(Slot slot, uint32_t index) const {
    return slot.page * page + slot.token * token + index * head;
  }

  __device__ __forceinline__ static const uint8_t *at(const Array &array, uint32_t offset) {
    return array.data + uint64_t{offset} * kUnit;
  }
};

// How a cache's scales reach the result.
enum class Scaling {
  kNone,
  kHead,    // One for all tokens: on the row's scores, or on its sums.
  kToken,   // Each token has a factor, on its scores or its probabilities. See scales.cuh.
  kValues,  // On each value, which is then rounded to bf16 to go with a tail.
};

// K or V.
struct KvOperand {
  Array codes;
  Array scales;
  Array zero_points;
  Codec codec;
  Scaling scaling;
  bool is_bf16;  // On the tensor cores. Otherwise it is f16 there.
  int groups;
  uint32_t group_reciprocal;  // An octet's group is its number times this, over 2^16.
  uint32_t flip;              // Makes a word's signed codes unsigned,
  float bias;                 // by adding this to each.
  uint32_t shared_params;     // The quant params of every token, with Scaling::kHead.
  float inverse_unit;         // Of a widened code of 1.
};

// The part of a call that one launch takes.
struct Share {
  int fewest_queries;  // Of its requests.
  int most_queries;
  int first_partial;
  int partials;
};

struct Params {
  nbk_attention_plan plan;
  KvOperand kv[2];
  Array tail;
  SharedSteps<kPiece> code_steps;  // Of K and V.
  SharedSteps<2> scale_steps;      // Of their scales and zero points.
  Share share;
  Divisor tile_rows;  // The most rows of a work tile.
  int key_size;       // Of the Shape.
  int value_size;
  int most_segments;
  nbk_kv_splits *splits;     // Of each request. NULL if none can be split.
  float *partial_sums;       // [partials, value_size]
  float2 *partial_scales;    // Each one's row max and total.
  const int *plain_lengths;  // A dense table's, if they are aligned, contiguous i32.
  Divisor page_size;
  Divisor gqa_ratio;
  Divisor heads;
  Divisor close_heads;  // KV heads whose work tiles run side by side.
  float cap;            // In base 2.
  float inverse_cap;
  float query_factor;  // From a dot product to a score in base 2.
  int first_top;       // See OnlineSoftmax.
  int query_terms;     // 2 for an f16 q against bf16, which is then split in two.
  // A few decodes are always cut as finely as their segments allow, with room for the most
  // partials each. The merge then knows where they are without waiting for `splits`.
  bool cuts_finest;
  bool shares_stage;     // V is the start of K, as in MLA, so one copy serves both.
  bool has_half_groups;  // K and V have 16-bit scales and zero points.
  bool adjusts_scores;   // By a soft cap or slopes.
  bool has_plain_table;  // Aligned i32, with contiguous rows.
  bool has_aligned_q;
  bool has_aligned_out;
  bool has_out_pieces;  // 16-bit, and aligned to whole pieces.
  bool is_cramped;      // The decode kernel has room for only one tile of V.
};

Params make_params(const nbk_attention_plan &plan, const nbk_launch_context &context,
                   const nbk_gpu &gpu);

// Sets a launch's tile_rows, and returns how many blocks it should have of those that fit the card.
int64_t size_grid(Params &params, int tile_rows, int64_t resident_blocks);

// Follows the other kernels. It launches nothing if no request can be split and none has padding.
nbk_status launch_merge_splits(const Params &params, const nbk_launch_context &context);
nbk_status load_merge_splits(nbk_queue queue);

}  // namespace nbk::attention

#endif  // CPP_KERNELS_ATTENTION_PARAMS_CUH
