// A warp's list of where its tokens lie, for the leg that it is on and the next. Looking pages up a
// leg ahead lets the loads of the cache run on from one leg, and one unit, into the next.
#ifndef CPP_KERNELS_ATTENTION_RING_CUH
#define CPP_KERNELS_ATTENTION_RING_CUH

#include "cpp/kernels/attention/job.cuh"

namespace nbk::attention {

// Stands in for each token that is left out, so that no load depends on which they are.
static __device__ const uint4 kNothing[NBK_LARGEST_HEAD / kOctet] = {};

__device__ __forceinline__ const uint8_t *nothing() {
  return reinterpret_cast<const uint8_t *>(kNothing);
}

struct Leg {
  uint32_t unit_at;
  int begin;  // Of the block's first tile.
  int rounds;
  bool is_plain;  // Whether no score of this warp needs a mask or other change.

  __device__ __forceinline__ const Unit &unit() const { return shared<Unit>(unit_at); }
};

// Each lane looks after two of a leg's tokens: numbers `lane` and `lane + 32` of its warp's.
constexpr int kOwnTokens = kLegTokens / kWarp;

struct Slot {
  int page;  // Negative for a token that is left out.
  uint32_t token;
};

class Ring {
 public:
  __device__ __forceinline__ explicit Ring(uint32_t at) : at_(at) {}

  // The addresses of the heads of one side of a tile, counting from the current one.
  __device__ __forceinline__ uint32_t heads_at(int side, int tiles_ahead) const {
    return at_ + (current_ + tiles_ahead) % kTiles * kTileBytes + side * (kTileBytes / 2);
  }

  __device__ __forceinline__ uint32_t current() const { return current_; }

  // The tiles from the current one on.
  __device__ __forceinline__ int listed() const { return static_cast<int>(listed_ - current_); }
  __device__ __forceinline__ void advance() { ++current_; }

  __device__ __forceinline__ void list(const Job &job, Leg &leg, Slot (&slots)[kOwnTokens]) {
    const Unit &unit = leg.unit();
    const int tile = lane_index() / kTile;
    const int first =
        leg.begin + static_cast<int>(threadIdx.x / kWarp) * kTile + lane_index() % kTile;
    int tokens[kOwnTokens];
#pragma unroll
    for (int i = 0; i < kOwnTokens; ++i) {
      tokens[i] = first + (tile + 2 * i) * NBK_ROUND_TOKENS;
      if (tile + 2 * i >= leg.rounds || tokens[i] < unit.first_seen || tokens[i] >= unit.end)
        tokens[i] = -1;
    }
    find_slots(job, unit, tokens, slots);
    bool is_plain = true;
    __syncwarp();
#pragma unroll
    for (int i = 0; i < kOwnTokens; ++i) {
      if (tile + 2 * i >= leg.rounds) continue;
      is_plain &= slots[i].page >= 0 && tokens[i] >= unit.plain_begin && tokens[i] < unit.plain_end;
      const uint32_t to =
          at_ + (listed_ + tile + 2 * i) % kTiles * kTileBytes + lane_index() % kTile * 8;
#pragma unroll
      for (int side = 0; side < 2; ++side) {
        const uint8_t *head =
            job.sides[side].codes.at(unit.sides[side].codes, slots[i].page, slots[i].token);
        shared<const uint8_t *>(to + side * (kTileBytes / 2)) =
            slots[i].page < 0 ? nothing() : head;
      }
    }
    __syncwarp();
    leg.is_plain = __all_sync(~0U, is_plain);
    listed_ += leg.rounds;
  }

  // Takes tiles to L2, which is safe while earlier kernels may still write them. They count from
  // the current one.
  __device__ __forceinline__ void prefetch(const Job &job, int begin, int end) const {
    const int bytes = lane_index() < kTile ? job.sides[0].head_bytes : job.sides[1].head_bytes;
#pragma unroll 1
    for (int tile = begin; tile < min(end, listed()); ++tile) {
      const auto *head = shared<const uint8_t *>(heads_at(0, tile) + lane_index() * 8);
#pragma unroll 1
      for (int at = 0; at < bytes; at += 128) nbk::prefetch(head + at);
    }
  }

 private:
  static constexpr uint32_t kTiles = 2 * kLegRounds;
  static constexpr int kTileBytes = 2 * kTile * 8;

  __device__ __forceinline__ static void find_slots(const Job &job, const Unit &unit,
                                                    const int (&tokens)[kOwnTokens],
                                                    Slot (&slots)[kOwnTokens]) {
    const nbk_strided &table = job.plan.table.pages;
    uint32_t entries[kOwnTokens];
    int64_t pages[kOwnTokens] = {};
#pragma unroll
    for (int i = 0; i < kOwnTokens; ++i) {
      auto number = static_cast<uint32_t>(tokens[i]);
      slots[i].token = job.page_size.split(number);
      entries[i] = number;
    }
    if (job.has_plain_table) {
      const auto *row = reinterpret_cast<const int *>(table.part.data) + unit.first_entry;
      int narrow[kOwnTokens] = {};
#pragma unroll
      for (int i = 0; i < kOwnTokens; ++i) {
        if (tokens[i] >= 0) narrow[i] = row[entries[i]];
      }
#pragma unroll
      for (int i = 0; i < kOwnTokens; ++i) pages[i] = narrow[i];
    } else {
#pragma unroll
      for (int i = 0; i < kOwnTokens; ++i) {
        if (tokens[i] >= 0)
          pages[i] =
              nbk_load_index_at(&table.part, unit.first_entry + entries[i] * table.part.step);
      }
    }
    bool has_bad = false;
#pragma unroll
    for (int i = 0; i < kOwnTokens; ++i) {
      const bool is_cached = pages[i] >= 0 && pages[i] < job.plan.k.pages;
      has_bad |= tokens[i] >= 0 && !is_cached;
      slots[i].page = tokens[i] >= 0 && is_cached ? static_cast<int>(pages[i]) : -1;
    }
    if (has_bad) nbk_report_fault(job.plan.table.faults, NBK_BAD_PAGE);
  }

  uint32_t at_;
  // Counts of tiles.
  uint32_t current_ = 0;
  uint32_t listed_ = 0;
};

}  // namespace nbk::attention

#endif  // CPP_KERNELS_ATTENTION_RING_CUH
