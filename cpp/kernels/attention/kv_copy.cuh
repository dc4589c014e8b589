// Finds a KV tile's tokens in the paged cache, and copies their heads to shared memory. Each warp
// takes kWarpTokens of the tile, and a lane looks after one token.
#ifndef CPP_KERNELS_ATTENTION_KV_COPY_CUH
#define CPP_KERNELS_ATTENTION_KV_COPY_CUH

#include "cpp/kernels/attention/work_tile.cuh"
#include "cpp/kernels/common/device/ptx/cp_async.cuh"

namespace nbk::attention {

constexpr int kLine = 128;  // Bytes.
constexpr int kLinePieces = kLine / kPiece;

// Rows in shared memory, with their pieces in an order that spares ldmatrix and wgmma any bank
// conflict: the 128-byte swizzle. Longer rows are cut into panels, each with one line of every row.
template <int kRows, int kRowBytes>
struct Swizzled {
  static constexpr int kWidth = kRowBytes < kLine ? kRowBytes : kLine;
  static constexpr int kPanelPieces = kWidth / kPiece;
  static constexpr int kPanelBytes = kRows * kWidth;
  static constexpr int kPanels = kRowBytes / kWidth;
  static constexpr int kBytes = kRows * kRowBytes;

  __device__ __forceinline__ static uint32_t at(uint32_t row, uint32_t piece) {
    return piece / kPanelPieces * kPanelBytes + row * kWidth +
           ((piece ^ row * kWidth / kLine) % kPanelPieces) * kPiece;
  }

  // From a piece's address to that of one further on. Their numbers must have no bit in common.
  __device__ __forceinline__ static uint32_t moved(uint32_t address, int pieces) {
    return (address ^ (pieces % kPanelPieces * kPiece)) + pieces / kPanelPieces * kPanelBytes;
  }
};

// In its KV tile. With 16 to a warp, two lanes have each.
template <int kWarpTokens>
__device__ __forceinline__ int own_token() {
  return static_cast<int>(threadIdx.x / kWarp) * kWarpTokens + lane_index() % kWarpTokens;
}

// A lane's token, once its page is known.
struct Token {
  Slot slot;
  int head;
  uint32_t missing;  // A bit for each of the warp's tokens whose page the cache lacks.
  bool is_whole;     // Whether all of the warp's tokens are loaded.
};

// Making one starts the load of a token's page, which nothing waits for until `slot`.
class PageLookup {
 public:
  PageLookup() = default;

  __device__ __forceinline__ PageLookup(const Params &params, const WorkTile &work, int position,
                                        bool is_known_plain = false)
      : is_wanted_((position >= work.begin) & (position < work.end)) {
    const nbk_part &table = params.plan.table.pages.part;
    auto entry = static_cast<uint32_t>(position);
    slot_.token = params.page_size.split(entry);
    if (is_known_plain || params.has_plain_table) {
      const int *row = reinterpret_cast<const int *>(table.data) + work.first_entry;
      if (is_wanted_) slot_.page = row[entry];
    } else if (is_wanted_) {
      const int64_t page = nbk_load_index_at(&table, work.first_entry + entry * table.step);
      slot_.page = page == static_cast<int>(page) ? static_cast<int>(page) : -1;
    }
  }

  __device__ __forceinline__ Slot slot(const Params &params) const {
    return {slot_.page < static_cast<int>(params.plan.k.pages) ? slot_.page : -1, slot_.token};
  }

  // For a whole warp. It reports the pages that the cache lacks.
  template <int kWarpTokens>
  __device__ __forceinline__ Token token(const Params &params, const WorkTile &work) const {
    const uint32_t missing = __ballot_sync(~0U, is_wanted_ && slot(params).page < 0);
    if (missing) nbk_report_fault(params.plan.table.faults, NBK_BAD_PAGE);
    return {slot(params), work.head, missing & (~0U >> (kWarp - kWarpTokens)),
            __ballot_sync(~0U, slot(params).page >= 0) == ~0U};
  }

 private:
  Slot slot_ = {-1, 0};
  bool is_wanted_ = false;
};

enum class CacheHint { kNone, kReadOnce, kWholeLine };

// A warp's copy of its tokens' heads. Making one finds the addresses. `own` is this lane's token's.
template <class Layout, int kWarpTokens>
class HeadCopy {
 public:
  __device__ __forceinline__ HeadCopy(const uint8_t *own, Slot slot)
      : present_(__ballot_sync(~0U, slot.page >= 0)) {
#pragma unroll
    for (int turn = 0; turn < kTurns; ++turn) {
      const uintptr_t head =
          __shfl_sync(~0U, reinterpret_cast<uintptr_t>(own), token() + turn * kTogether);
      // NOLINTNEXTLINE(performance-no-int-to-ptr): a shuffle takes only numbers.
      from_[turn] = reinterpret_cast<const uint8_t *>(head) + int64_t{piece()} * kPiece;
    }
  }

  // The same from an offset in pieces, which takes half the shuffles. K's and V's share those.
  using Offsets = uint32_t[kWarpTokens * Layout::kPanelPieces / kWarp];

  __device__ __forceinline__ static void spread(uint32_t own, Offsets &offsets) {
#pragma unroll
    for (int turn = 0; turn < kTurns; ++turn)
      offsets[turn] = __shfl_sync(~0U, own, token() + turn * kTogether) + piece();
  }

  __device__ __forceinline__ HeadCopy(const Array &array, const Offsets &offsets, uint32_t present)
      : present_(present) {
#pragma unroll
    for (int turn = 0; turn < kTurns; ++turn)
      from_[turn] = SharedSteps<kPiece>::at(array, offsets[turn]);
  }

  // Fills `pieces` of each row. Tokens that are left out, and what is past the end of a head,
  // become zeros.
  template <CacheHint kHint>
  __device__ __forceinline__ void start(uint32_t to, int head_bytes, int pieces = kPieces) const {
    start_as<kHint, false>(to, head_bytes, pieces);
  }

  // Whether start_whole will do, which has fewer instructions.
  __device__ __forceinline__ bool is_whole(int head_bytes) const {
    return present_ == ~0U && head_bytes == kPieces * kPiece;
  }

  template <CacheHint kHint>
  __device__ __forceinline__ void start_whole(uint32_t to) const {
    start_as<kHint, true>(to, 0, kPieces);
  }

 private:
  static constexpr int kPieces = Layout::kPanels * Layout::kPanelPieces;

  template <CacheHint kHint, bool kIsWhole>
  __device__ __forceinline__ void start_as(uint32_t to, int head_bytes, int pieces) const {
    const int first = static_cast<int>(threadIdx.x / kWarp) * kWarpTokens + token();
    // Given a sum with a term that all lanes share, CUDA 13.0 turns a copy that has a cache policy
    // into an illegal instruction. So the swizzle's XOR comes last.
    const uint32_t line = to + first * Layout::kWidth;
#pragma unroll
    for (int panel = 0; panel < Layout::kPanels; ++panel) {
      const int index = panel * kLinePieces + piece();
      if (index >= pieces) break;
      const uint32_t read = kIsWhole ? ~0U : index * kPiece < head_bytes ? present_ >> token() : 0;
#pragma unroll
      for (int turn = 0; turn < kTurns; ++turn) {
        const int row = turn * kTogether;
        const uint32_t at = (line ^ Layout::at(first + row % 8, piece()) % Layout::kWidth) +
                            row * Layout::kWidth + panel * Layout::kPanelBytes;
        const uint8_t *from = from_[turn] + int64_t{panel} * kLine;
        if constexpr (kHint == CacheHint::kReadOnce) {
          cp_async_16_evict_first(at, from, read & (1U << row));
        } else if constexpr (kHint == CacheHint::kWholeLine) {
          cp_async_16_whole_line(at, from, read & (1U << row));
        } else {
          cp_async_16(at, from, read & (1U << row));
        }
      }
    }
  }

  static constexpr int kTogether = kWarp / Layout::kPanelPieces;
  static constexpr int kTurns = kWarpTokens / kTogether;

  __device__ __forceinline__ static int token() { return lane_index() / Layout::kPanelPieces; }
  __device__ __forceinline__ static int piece() { return lane_index() % Layout::kPanelPieces; }

  uint32_t present_;
  const uint8_t *from_[kTurns];
};

// The same for any alignment, a word at a time.
template <class Layout, int kWarpTokens>
__device__ __forceinline__ void gather_heads(uint32_t to, const Array &array, Slot slot, int head,
                                             int pieces) {
  const uint8_t *from = array.at(slot, head);
  const int bytes = slot.page < 0 ? 0 : array.head_bytes;
#pragma unroll 1
  for (int piece = lane_index() / kWarpTokens; piece < pieces; piece += kWarp / kWarpTokens) {
    uint32_t words[4] = {};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int at = piece * kPiece + i * 4;
      if (at >= bytes) continue;
      words[i] = array.has_words ? load_global<uint32_t>(from + at)
                                 : static_cast<uint32_t>(nbk_read_element(from + at, 0, 32));
    }
    shared<uint4>(to + Layout::at(own_token<kWarpTokens>(), piece)) = {words[0], words[1], words[2],
                                                                       words[3]};
  }
}

// Takes a token's head of up to kBytes to L2, which is safe while earlier kernels may still write
// it.
template <int kBytes, bool kIsNear>
__device__ __forceinline__ void prefetch_head(const Array &array, Slot slot, int head) {
  const uint8_t *from = array.at<kIsNear>(slot, head);
#pragma unroll
  for (int at = 0; at < kBytes; at += kLine) {
    if (slot.page >= 0 && at < array.head_bytes) prefetch(from + at);
  }
}

}  // namespace nbk::attention

#endif  // CPP_KERNELS_ATTENTION_KV_COPY_CUH
