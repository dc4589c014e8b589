// What the attention kernels are given, and how a block lays out its shared memory.
//
// A block takes a unit at a time: some rows of one KV head, over one chunk of a request. It goes
// over the chunk in legs of a few rounds, and in each round every warp has a tile of tokens.
#ifndef CPP_KERNELS_ATTENTION_JOB_CUH
#define CPP_KERNELS_ATTENTION_JOB_CUH

#define TUNING
#include "cpp/kernels/attention/split.h"
#include "cpp/kernels/common/index.cuh"
#include "cpp/kernels/common/launch.cuh"
#include "cpp/kernels/common/shared.cuh"

namespace nbk::attention {

constexpr int kWarps = NBK_ATTENDING_WARPS;
constexpr int kThreads = kWarps * kWarp;
constexpr int kTile = NBK_TILE_TOKENS;
constexpr int kRowTile = 8;  // The rows of one tensor-core instruction.
constexpr int kOctet = 8;    // Consecutive elements of a head, which share a group.
constexpr int kLegRounds = 4;
constexpr int kLegTokens = kLegRounds * kTile;  // Of one warp.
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

// Codes, scales or zero points. Steps are in bytes.
struct Array {
  const uint8_t *data;
  int64_t page_step;
  int64_t token_step;
  int64_t head_step;
  int64_t group_step;
  nbk_dtype dtype;
  int element_bytes;  // 0 if it is absent.
  bool is_aligned;    // Codes: to their widest access. The others: to their size.
  bool has_words;     // Codes: aligned to four bytes.

  __device__ __forceinline__ const uint8_t *at(uint32_t page, uint32_t token, uint32_t head) const {
    return data + page * page_step + token * token_step + head * head_step;
  }
};

// K or V.
struct Side {
  Array codes;
  Array scales;
  Array zero_points;
  Codec codec;
  int head_bytes;
  int groups;
  uint32_t group_reciprocal;  // An octet's group is its number times this, over 2^16.
  uint32_t flip;              // Makes a word's signed codes unsigned,
  float bias;                 // by adding this to each.
  int levels_at;              // Of warp 0, in shared memory.
};

struct Job {
  nbk_attention_plan plan;
  Side sides[2];
  nbk_partial_room room;
  float *partial_sums;     // [partials, V's head size]
  float2 *partial_scales;  // Each one's largest score and total.
  Divisor page_size;
  Divisor ratio;
  Divisor heads;
  float cap;  // In base 2.
  float inverse_cap;
  int leg_rounds;
  int prefetched_tiles;
  int levels_step;  // From one group to the next.
  int levels_per_warp;
  bool has_plain_table;  // Aligned i32.
  bool has_aligned_q;
  bool has_aligned_out;
#ifdef TUNING
  int prefetch_stride, signal, early;
#endif
};

struct alignas(16) Unit {
  int64_t first_entry;
  int64_t partial;  // Of the first row, or negative if the request has one chunk.
  int request;
  int head;
  int begin;  // Of the first tile.
  int end;
  int first_seen;
  // The tokens whose scores need no mask or other change in any row.
  int plain_begin;
  int plain_end;
  int first_row;
  int rows;
  int first_token;  // The request's, in q,
  int position;     // and where that query is.
  int chunks;
};

constexpr int kPlannedUnits = kWarp;

// One compiled variant.
template <int kHeadSize, int kTilesOfRows, Codec kKeyCodec, Codec kValueCodec, bool kHasGroups>
struct Variant {
  static constexpr int kHead = kHeadSize;
  static constexpr int kRowTiles = kTilesOfRows;
  static constexpr int kRows = kRowTiles * kRowTile;
  static constexpr Codec kKeys = kKeyCodec;
  static constexpr Codec kValues = kValueCodec;
  static constexpr bool kIsGrouped = kHasGroups;
  static constexpr bool kIsGeneral = kKeys == Codec::kAny;
  static constexpr bool kIsScaled = bits_of(kKeys) < 16;

  static constexpr int kKeyOctets = kHead / kOctet / 4;  // That one lane has of a token.
  static constexpr int kValueOctets = kHead / kOctet / 8;
  static constexpr int kBlocksPerSm = kHead * kRowTiles <= 128 ? 2 : 1;
  // Whether the registers have room for the next tile.
#ifdef NO_PIPE
  static constexpr bool kLoadsAhead = false;
#else
  static constexpr bool kLoadsAhead = !kIsGeneral && (kHead * kRowTiles <= 256);
#endif

  // The warps add up their sums in passes of one tile of rows and this many of a lane's octets.
  static constexpr int kPassOctets = kValueOctets < 2 ? kValueOctets : 2;
  static constexpr int kSumsPitch = kPassOctets * 8 * kOctet * 4 + 16;

  // Offsets in shared memory. Planning borrows the room of the sums.
  static constexpr int kUnitsAt = 0;
  static constexpr int kRowFactsAt = kUnitsAt + kPlannedUnits * sizeof(Unit);
  static constexpr int kQueriesAt = kRowFactsAt + 3 * kRows * 4;
  static constexpr int kQueryTileBytes = kRowTile * kHead * 2;
  static constexpr int kRingAt = kQueriesAt + (kIsGeneral ? 2 : kRowTiles) * kQueryTileBytes;
  static constexpr int kSumsAt = kRingAt + kWarps * 2 * kLegTokens * 2 * 8;
  static constexpr int kFactorsAt = kSumsAt + kWarps * kRowTile * kSumsPitch;
  static constexpr int kLevelsAt = kFactorsAt + (kIsScaled ? kWarps * 2 * kLegTokens * 4 : 0);
};

// A compiled variant, for the host.
struct Compiled {
  Kernel<Job> kernel;
  int rows;
  Codec keys;
  Codec values;
  bool is_grouped;
  int blocks_per_sm;
  int levels_at;
};

struct CompiledList {
  const Compiled *begin;
  const Compiled *end;
};

// For heads of up to that size. The most special come first.
template <int kHead>
CompiledList compiled_variants();

nbk_status launch_combine(const Job &job, const nbk_site &site);
nbk_status load_combine(nbk_queue queue);

}  // namespace nbk::attention

#endif  // CPP_KERNELS_ATTENTION_JOB_CUH
