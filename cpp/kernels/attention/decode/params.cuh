// The decode kernel's arguments, its compiled configurations, and its shared memory.
#ifndef CPP_KERNELS_ATTENTION_DECODE_PARAMS_CUH
#define CPP_KERNELS_ATTENTION_DECODE_PARAMS_CUH

#include <algorithm>
#include "cpp/kernels/attention/params.cuh"
#include "cpp/kernels/attention/tile_scheduler.cuh"

namespace nbk::attention::decode {

constexpr int kWarps = NBK_ATTENDING_WARPS;
constexpr int kThreads = kWarps * kWarp;
constexpr int kRowTile = NBK_TILE_OF_ROWS;
constexpr int kWindowIters = 4;                      // The most in a prefetch window.
constexpr int kWindowTokens = kWindowIters * kTile;  // Of one warp.

struct Params : attention::Params {
  int window_iters;
  // In a warp's part of shared memory.
  int quant_params_at[2];
  int quant_params_step;  // From one group to the next.
  int stages_at;
  int warp_bytes;
};

// What each row's scores need.
template <int kRows>
struct RowParams {
  float factors[kRows];  // From a dot product to a score. All scores are in base 2.
  int positions[kRows];
  float slopes[kRows];
};

// The start of a warp's part of shared memory. Its quant params follow, and then its stages.
struct WarpStorage {
  const uint8_t *addresses[2 * kWindowIters][2][kTile];  // Of K's and V's heads, for two windows.
  float factors[2][kWindowTokens];                       // Left out for a cache of 16 bits.
};

// One compiled kernel.
template <int kHeadSize, int kTilesOfRows, Codec kKeyCodec, Codec kValueCodec, bool kHasGroups>
struct KernelConfig {
  static constexpr int kThreads = decode::kThreads;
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

  // The warps add up their accumulators in passes over this many rows, and octets of a lane.
  static constexpr int kPassRows = kRowTiles > 1 && kIsScaled ? 8 : 4;
  static constexpr int kPassOctets = kValueOctets < 2 ? kValueOctets : 2;
  static constexpr int kSumsPitch = kPassOctets * 8 * kOctet * 4 + 16;

  static constexpr int kQueryTileBytes = kRowTile * kHead * 2;

  // The block's shared memory. Each warp's own part follows.
  struct alignas(128) SharedStorage {
    WorkTile work_tiles[kScheduledTiles];
    RowParams<kRows> row_params;
    uint4 queries[kIsGeneral ? 2 : kRowTiles][kQueryTileBytes / 16];
    union {
      uint8_t sums[kWarps][kPassRows][kSumsPitch];
      SchedulerStorage<kThreads> scheduler;
    };
  };
  static constexpr int kWorkTilesAt = offsetof(SharedStorage, work_tiles);
  static constexpr int kRowParamsAt = offsetof(SharedStorage, row_params);
  static constexpr int kQueriesAt = offsetof(SharedStorage, queries);
  static constexpr int kSumsAt = offsetof(SharedStorage, sums);
  static constexpr int kSchedulerAt = offsetof(SharedStorage, scheduler);
  static constexpr int kWarpsAt = sizeof(SharedStorage);

  static constexpr int kFactorsAt = offsetof(WarpStorage, factors);
  static constexpr int kQuantParamsAt = kIsScaled ? sizeof(WarpStorage) : kFactorsAt;

  // A tile's K and then its V. The general kernel has no stages, and so fits on any card.
  static constexpr int kKeyBytes = kTile * kHead * bits_of(kKeys) / 8;
  static constexpr int kStageBytes =
      kIsGeneral ? 0 : kKeyBytes + kTile * kHead * bits_of(kValues) / 8;
  // 64 KB in flight for each multiprocessor keep the memory busy. More only leave less for L1.
  static constexpr int kStages =
      std::clamp(8192 / kBlocksPerSm / std::max(kStageBytes, 1), 1, kWindowIters);
  // About as much as memory delivers while the kernel before this one ends.
  static constexpr int kFirstTiles = !kIsGeneral && kStageBytes <= 4096 ? 2 : 1;
  // Blocks with many work tiles start and end far apart, and the few that are running cannot keep
  // the memory busy by their stages alone. So a batch of many prefetches more at its start, and
  // this many tiles at its end. Smaller tiles are bound by their arithmetic.
  static constexpr int kManyWorkTiles = 8;
  static constexpr int kLastTiles = kStageBytes < 4096 ? 0 : 16384 / std::max(kStageBytes, 1);
  static constexpr int kFirstTilesOfMany = std::max(kFirstTiles, std::min(kLastTiles, 2));
};

// A compiled kernel, for the host.
struct CompiledKernel {
  Kernel<Params> kernel;
  int rows;
  Codec keys;
  Codec values;
  bool is_grouped;
  int blocks_per_sm;
  int warps_at;
  int quant_params_at;
  int stages_bytes;
};

struct KernelList {
  const CompiledKernel *begin;
  const CompiledKernel *end;
};

// For heads of up to that size. The first that can run a call and fits the card is used.
template <int kHead>
KernelList compiled_kernels();

}  // namespace nbk::attention::decode

#endif  // CPP_KERNELS_ATTENTION_DECODE_PARAMS_CUH
