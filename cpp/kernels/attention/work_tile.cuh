// A work tile, and which tokens its rows see. A row is one query head of one token, and the rows of
// a KV head are numbered token by token.
#ifndef CPP_KERNELS_ATTENTION_WORK_TILE_CUH
#define CPP_KERNELS_ATTENTION_WORK_TILE_CUH

#include "cpp/kernels/attention/params.cuh"

namespace nbk::attention {

// Some rows of one KV head, over whole segments of a request. It has at least one KV tile.
struct alignas(16) WorkTile {
  nbk_kv_splits splits;  // The request's.
  int64_t first_entry;   // Its position in the table's view.
  int request;
  int head;
  int begin;  // The tokens that any row may see.
  int end;
  int plain_begin;  // Those that all rows see.
  int plain_end;
  int first_row;
  int rows;
  int first_token;  // The request's, in q,
  int position;     // and where that query is.
  int length;
  int partial;        // The first of the first row.
  bool folds;         // Whether it has the request's first segments, and so sums them up itself.
  bool is_read_once;  // Its K and V: no other work tile has them.
  bool writes_splits;
  bool is_poisoned;  // By its length.
};

// A row's place in q and in the outputs, and its query's in the request.
struct Row {
  int token;
  int head;
  int position;

  // Rows past the work tile's last stand for that one.
  __device__ __forceinline__ static Row of(const Params &params, const WorkTile &work, int index) {
    uint32_t query = work.first_row + min(index, work.rows - 1);
    const auto head = static_cast<int>(params.gqa_ratio.split(query));
    return {work.first_token + static_cast<int>(query), work.head * params.plan.gqa_ratio + head,
            work.position + static_cast<int>(query)};
  }
};

// The end of the tokens that a query sees, leaving a mask aside.
__device__ __forceinline__ int seen_end(const nbk_attention_plan &plan, int position, int length) {
  return plan.is_causal ? position + 1 : min(length, position + plan.sliding_window);
}

// The end of the new tokens that a mask has bits for.
__device__ __forceinline__ int mask_end(const nbk_attention_plan &plan, int first_position,
                                        int length) {
  return min(length, first_position + 32 * plan.mask_words);
}

// The end of the tokens that a query may see, whatever a mask holds.
__device__ __forceinline__ int reach_end(const nbk_attention_plan &plan, int position,
                                         int first_position, int length) {
  return max(seen_end(plan, position, length), mask_end(plan, first_position, length));
}

// Which of a row's partials has this token.
__device__ __forceinline__ int partial_at(const Params &params, const nbk_kv_splits &splits,
                                          int position) {
  return max(nbk_segment_at(&params.plan, position) - splits.last_folded, 0);
}

__device__ __forceinline__ int segment_end(const Params &params, int position) {
  return (position | ((1 << nbk_segment_shift(&params.plan, position)) - 1)) + 1;
}

// A block's way through the KV tiles of a list of work tiles in shared memory.
template <int kTile>
struct TileWalk {
  uint32_t work_at;
  int first;  // Token of the KV tile.
  int end;    // The work tile's.

  __device__ __forceinline__ static TileWalk of(uint32_t work_at) {
    const WorkTile &work = shared<WorkTile>(work_at);
    return {work_at, work.begin & -kTile, work.end};
  }

  __device__ __forceinline__ const WorkTile &work() const { return shared<WorkTile>(work_at); }
  __device__ __forceinline__ bool ends_work() const { return first + kTile >= end; }

  // Whether these tokens have one that the work tile loads, and that not all its rows see.
  __device__ __forceinline__ bool differs_by_row(int from, int count) const {
    const int low = max(work().begin, from);
    const int high = min(end, from + count);
    return low < high && (low < work().plain_begin || high > work().plain_end);
  }

  // Returns whether there is another.
  __device__ __forceinline__ bool advance(uint32_t list_end) {
    if (!ends_work()) {
      first += kTile;
      return true;
    }
    work_at += sizeof(WorkTile);
    if (work_at == list_end) return false;
    *this = of(work_at);
    return true;
  }
};

// A split request is cut into runs of equally many tokens from `start`.
struct alignas(16) Cut {
  int start;
  int run;       // 0 if it is not split.
  int partials;  // Of each row.
  int last_folded;

  // `unit` is at least the request's longest segment, and divides `run`.
  __device__ __forceinline__ static Cut of(const Params &params, int first_seen, int length,
                                           int unit, int run) {
    const int start = first_seen & -unit;
    if (length - start <= run) return {};
    const int last_folded = nbk_segment_at(&params.plan, start + run - 1);
    return {start, run, 1 + nbk_segment_at(&params.plan, length - 1) - last_folded, last_folded};
  }

  __device__ __forceinline__ static Cut finest(const Params &params, int first_seen, int length) {
    const int unit = 1 << nbk_segment_shift(&params.plan, length - 1);
    return of(params, first_seen, length, unit, unit);
  }
};

}  // namespace nbk::attention

#endif  // CPP_KERNELS_ATTENTION_WORK_TILE_CUH
