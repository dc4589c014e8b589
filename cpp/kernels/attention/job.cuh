// What the attention kernels are given, and how a block lays out its shared memory.
//
// A block takes a unit at a time: some rows of one KV head, over one chunk of a request. It goes
// over the chunk in legs of a few rounds, and in each round every warp has a tile of tokens.
#ifndef CPP_KERNELS_ATTENTION_JOB_CUH
#define CPP_KERNELS_ATTENTION_JOB_CUH

#include <algorithm>

#include "cpp/kernels/attention/split.h"
#include "cpp/kernels/common/index.cuh"
#include "cpp/kernels/common/launch.cuh"
#include "cpp/kernels/common/shared.cuh"

namespace nbk::attention {

constexpr int kWarps = NBK_ATTENDING_WARPS;
constexpr int kThreads = kWarps * kWarp;
constexpr int kTile = NBK_TILE_TOKENS;
constexpr int kRowTile = NBK_TILE_OF_ROWS;
constexpr int kOctet = 8;  // Consecutive elements of a head, which share a group.
constexpr int kRunGroups = 4;
constexpr int kLegRounds = 4;
constexpr int kLegTokens = kLegRounds * kTile;  // Of one warp.
constexpr int kLineFloats = 32;                 // In a line of L2.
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
struct Side {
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
  int levels_at;              // In a warp's shared memory.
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
  float missing_score;  // Of a token whose page the cache lacks: -infinity, or NaN to poison.
  int leg_rounds;
  int stages_at;    // In a warp's shared memory.
  int levels_step;  // From one group to the next.
  int warp_bytes;
  bool has_plain_table;  // Aligned i32, with contiguous rows.
  bool has_aligned_q;
  bool has_aligned_out;
  // Whether partial sums are held in L2 until they are read, and then dropped, which spares
  // the memory those that fit. Each row of them is then whole lines.
  bool discards_partials;
};

// Where a head is in the first slot of each array.
struct HeadStarts {
  const uint8_t *codes;
  const uint8_t *scales;
  const uint8_t *zero_points;
};

struct alignas(16) Unit {
  HeadStarts sides[2];
  int64_t first_entry;  // Its position in the table's view.
  int64_t partial;      // Of the first row, or negative if the request has one chunk.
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
  bool is_poisoned;  // By its length. It then has one chunk.
};

constexpr int kDealtUnits = kWarp;
constexpr int kCountedBytes = 56;  // That dealing needs for each thread.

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

  // The warps add up their sums in passes over this many rows, and octets of a lane.
  static constexpr int kPassRows = kRowTiles > 1 && kIsScaled ? 8 : 4;
  static constexpr int kPassOctets = kValueOctets < 2 ? kValueOctets : 2;
  static constexpr int kSumsPitch = kPassOctets * 8 * kOctet * 4 + 16;

  // Offsets in shared memory. Dealing borrows the room of the sums.
  static constexpr int kUnitsAt = 0;
  static constexpr int kRowFactsAt = kUnitsAt + kDealtUnits * sizeof(Unit);
  static constexpr int kQueriesAt = kRowFactsAt + 3 * kRows * 4;
  static constexpr int kQueryTileBytes = kRowTile * kHead * 2;
  static constexpr int kSumsAt = kQueriesAt + (kIsGeneral ? 2 : kRowTiles) * kQueryTileBytes;
  static constexpr int kWarpsAt =
      (kSumsAt + std::max(kWarps * kPassRows * kSumsPitch, kThreads *kCountedBytes) + 127) / 128 *
      128;

  // Offsets in a warp's own part, which starts with its ring and ends with its stages.
  static constexpr int kFactorsAt = 2 * kLegTokens * 2 * 8;
  static constexpr int kLevelsAt = kFactorsAt + (kIsScaled ? 2 * kLegTokens * 4 : 0);

  // A tile's K and then its V. The general kernel has no stages, and so fits on any card.
  static constexpr int kKeyBytes = kTile * kHead * bits_of(kKeys) / 8;
  static constexpr int kStageBytes =
      kIsGeneral ? 0 : kKeyBytes + kTile * kHead * bits_of(kValues) / 8;
  // 64 KB in flight for each multiprocessor keep the memory busy. More only leave less for L1.
  static constexpr int kStages =
      std::clamp(8192 / kBlocksPerSm / std::max(kStageBytes, 1), 1, kLegRounds);
  // About as much as memory delivers while the kernel before this one ends.
  static constexpr int kFirstTiles = !kIsGeneral && kStageBytes <= 4096 ? 2 : 1;
  // Blocks with many units start and end far apart, and the few that are running cannot keep the
  // memory busy by their stages alone. So a deal of many prefetches more at its start, and this
  // many tiles at its end. Smaller tiles are bound by their arithmetic.
  static constexpr int kManyUnits = 8;
  static constexpr int kLastTiles = kStageBytes < 4096 ? 0 : 16384 / std::max(kStageBytes, 1);
  static constexpr int kFirstTilesOfMany = std::max(kFirstTiles, std::min(kLastTiles, 2));
};

// A compiled variant, for the host.
struct Compiled {
  Kernel<Job> kernel;
  int rows;
  Codec keys;
  Codec values;
  bool is_grouped;
  int blocks_per_sm;
  int warps_at;
  int levels_at;
  int stages_bytes;
};

struct CompiledList {
  const Compiled *begin;
  const Compiled *end;
};

// For heads of up to that size. The first that can run a job and fits the card is used.
template <int kHead>
CompiledList compiled_variants();

nbk_status launch_combine(const Job &job, const nbk_site &site);
nbk_status load_combine(nbk_queue queue);

}  // namespace nbk::attention

#endif  // CPP_KERNELS_ATTENTION_JOB_CUH
