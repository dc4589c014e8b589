// A warp's list of where its tokens lie, for the prefetch window that it is on and the next.
// Looking pages up a window ahead lets the loads run on from one window, and one work tile, into
// the next.
#ifndef CPP_KERNELS_ATTENTION_DECODE_ADDRESSES_CUH
#define CPP_KERNELS_ATTENTION_DECODE_ADDRESSES_CUH

#include "cpp/kernels/attention/decode/params.cuh"

namespace nbk::attention::decode {

// Stands in for each token that is left out, so that no load depends on which they are.
static __device__ const uint4 kNothing[NBK_LARGEST_HEAD / kOctet] = {};

__device__ __forceinline__ const uint8_t *nothing() {
  return reinterpret_cast<const uint8_t *>(kNothing);
}

// A few iterations of one work tile.
struct PrefetchWindow {
  uint32_t work_at;
  int begin;  // Of the block's first tile.
  int iters;
  bool is_plain;  // Whether no score of this warp needs a mask or other change.

  __device__ __forceinline__ const WorkTile &work() const { return shared<WorkTile>(work_at); }
};

// Each lane looks after two of a window's tokens: numbers `lane` and `lane + 32` of its warp's.
constexpr int kOwnTokens = kWindowTokens / kWarp;

struct Slot {
  int page;  // Negative for a token that is left out.
  uint32_t token;
};

class AddressRing {
 public:
  __device__ __forceinline__ explicit AddressRing(uint32_t at) : at_(at) {}

  // The addresses of the heads of a tile's K or V, counting from the current one.
  __device__ __forceinline__ uint32_t heads_at(int operand, int tiles_ahead) const {
    return at_ + (current_ + tiles_ahead) % kTiles * kTileBytes + operand * (kTileBytes / 2);
  }

  __device__ __forceinline__ uint32_t current() const { return current_; }

  // The tiles from the current one on.
  __device__ __forceinline__ int listed() const { return static_cast<int>(listed_ - current_); }
  __device__ __forceinline__ void advance() { ++current_; }

  __device__ __forceinline__ void list(const Params &params, PrefetchWindow &window,
                                       Slot (&slots)[kOwnTokens]) {
    const WorkTile &work = window.work();
    const int tile = lane_index() / kTile;
    const int first =
        window.begin + static_cast<int>(threadIdx.x / kWarp) * kTile + lane_index() % kTile;
    int tokens[kOwnTokens];
#pragma unroll
    for (int i = 0; i < kOwnTokens; ++i) {
      tokens[i] = first + (tile + 2 * i) * NBK_ITER_TOKENS;
      if (tile + 2 * i >= window.iters || tokens[i] < work.first_seen || tokens[i] >= work.end)
        tokens[i] = -1;
    }
    find_slots(params, work, tokens, slots);
    bool is_plain = true;
    __syncwarp();
#pragma unroll
    for (int i = 0; i < kOwnTokens; ++i) {
      if (tile + 2 * i >= window.iters) continue;
      is_plain &= slots[i].page >= 0 && tokens[i] >= work.plain_begin && tokens[i] < work.plain_end;
      const uint32_t to =
          at_ + (listed_ + tile + 2 * i) % kTiles * kTileBytes + lane_index() % kTile * 8;
#pragma unroll
      for (int operand = 0; operand < 2; ++operand) {
        const uint8_t *head =
            params.kv[operand].codes.at(work.kv[operand].codes, slots[i].page, slots[i].token);
        shared<const uint8_t *>(to + operand * (kTileBytes / 2)) =
            slots[i].page < 0 ? nothing() : head;
      }
    }
    __syncwarp();
    window.is_plain = __all_sync(~0U, is_plain);
    listed_ += window.iters;
  }

  // Takes tiles to L2, which is safe while earlier kernels may still write them. They count from
  // the current one.
  __device__ __forceinline__ void prefetch(const Params &params, int begin, int end) const {
    const int bytes = lane_index() < kTile ? params.kv[0].head_bytes : params.kv[1].head_bytes;
#pragma unroll 1
    for (int tile = begin; tile < min(end, listed()); ++tile) {
      const auto *head = shared<const uint8_t *>(heads_at(0, tile) + lane_index() * 8);
#pragma unroll 1
      for (int at = 0; at < bytes; at += 128) nbk::prefetch(head + at);
    }
  }

 private:
  static constexpr uint32_t kTiles = 2 * kWindowIters;
  static constexpr int kTileBytes = sizeof(WarpStorage::addresses) / kTiles;

  __device__ __forceinline__ static void find_slots(const Params &params, const WorkTile &work,
                                                    const int (&tokens)[kOwnTokens],
                                                    Slot (&slots)[kOwnTokens]) {
    const nbk_strided &table = params.plan.table.pages;
    uint32_t entries[kOwnTokens];
    int64_t pages[kOwnTokens] = {};
#pragma unroll
    for (int i = 0; i < kOwnTokens; ++i) {
      auto number = static_cast<uint32_t>(tokens[i]);
      slots[i].token = params.page_size.split(number);
      entries[i] = number;
    }
    if (params.has_plain_table) {
      const auto *row = reinterpret_cast<const int *>(table.part.data) + work.first_entry;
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
              nbk_load_index_at(&table.part, work.first_entry + entries[i] * table.part.step);
      }
    }
    bool has_bad = false;
#pragma unroll
    for (int i = 0; i < kOwnTokens; ++i) {
      const bool is_cached = pages[i] >= 0 && pages[i] < params.plan.k.pages;
      has_bad |= tokens[i] >= 0 && !is_cached;
      slots[i].page = tokens[i] >= 0 && is_cached ? static_cast<int>(pages[i]) : -1;
    }
    if (has_bad) nbk_report_fault(params.plan.table.faults, NBK_BAD_PAGE);
  }

  uint32_t at_;
  // Counts of tiles.
  uint32_t current_ = 0;
  uint32_t listed_ = 0;
};

}  // namespace nbk::attention::decode

#endif  // CPP_KERNELS_ATTENTION_DECODE_ADDRESSES_CUH
