// The tile scheduler, for persistent blocks. Lengths are on the device, so every block surveys the
// batch there, comes to the same cut of it into work tiles, and takes one of each gridDim. No cut
// changes a bit of the result.
#ifndef CPP_KERNELS_ATTENTION_TILE_SCHEDULER_CUH
#define CPP_KERNELS_ATTENTION_TILE_SCHEDULER_CUH

#include "cpp/kernels/attention/work_tile.cuh"

namespace nbk::attention {

constexpr int kListedTiles = 8;  // The most work tiles in one list.

struct alignas(16) Request {
  int64_t first_entry;
  int first_token;
  int queries;  // 0 if the launch leaves it out.
  int length;
  int row_blocks;
  int longest;  // The tokens of a row block, in whole KV tiles.
  bool is_poisoned;
};

struct alignas(16) Counts {
  int64_t work_tiles;
  int64_t partials;

  __device__ __forceinline__ Counts operator+(const Counts &other) const {
    return {work_tiles + other.work_tiles, partials + other.partials};
  }
};

struct alignas(16) Survey {
  float tokens;  // Of all work tiles, if no request is split.
  float work_tiles;
  int longest;
  int length;

  __device__ __forceinline__ void add(const Survey &other) {
    *this = {tokens + other.tokens, work_tiles + other.work_tiles, max(longest, other.longest),
             max(length, other.length)};
  }
};

// Shared memory that is needed only while a list is being made.
template <int kWarps>
struct SchedulerStorage {
  Request requests[kWarps * kWarp];
  Cut cuts[kWarps * kWarp];
  Counts ends[kWarps * kWarp];  // With those of the requests before.
  Counts warp_counts[kWarps];
  Survey warp_surveys[kWarps];
};

// Every function is for all of the block's first kWarps. A short call waits for this code, so each
// loop goes only as far as the batch needs.
template <int kTile, int kWarps>
class TileScheduler {
 public:
  __device__ __forceinline__ TileScheduler(const Params &params, uint32_t storage_at)
      : storage_at_(storage_at) {
    if (params.share.partials == 0 || params.cuts_finest) return;
    const Survey all = survey(params);
    choose_run(params, all);
    while (run_ < all.longest && count_partials(params) > params.share.partials) run_ *= 2;
  }

  __device__ __forceinline__ bool is_done(const Params &params) const {
    return first_request_ >= params.plan.table.batch;
  }

  // Lists the block's next work tiles, and returns how many.
  __device__ __forceinline__ int list(const Params &params, uint32_t list_at) {
    int listed = 0;
#pragma unroll 1
    while (listed < kListedTiles && !is_done(params)) {
      const Counts all = count(params, first_request_);
      const int64_t own = number_in(round_ + lane_index());
      const int taken =
          __popc(__ballot_sync(~0U, lane_index() < kListedTiles - listed && own < all.work_tiles));
      if (threadIdx.x < taken)
        shared<WorkTile>(list_at + (listed + threadIdx.x) * sizeof(WorkTile)) =
            describe(params, own);
      listed += taken;
      round_ += taken;
      if (number_in(round_) >= all.work_tiles) {
        before_ = before_ + all;
        first_request_ += kThreads;
      }
      sync_first_warps(kWarps);
    }
    holds_requests_ = false;
    return listed;
  }

 private:
  static constexpr int kUnsplit = NBK_MOST_ATTENDED;

  static constexpr int kThreads = kWarps * kWarp;

  __device__ __forceinline__ SchedulerStorage<kWarps> &storage() const {
    return shared<SchedulerStorage<kWarps>>(storage_at_);
  }

  // The requests that are counted together.
  __device__ __forceinline__ static int width(const Params &params) {
    return min(static_cast<int>(params.plan.table.batch), kThreads);
  }

  __device__ __forceinline__ static int first_seen(const Params &params, const Request &request) {
    return nbk_sliding_window_start(&params.plan, request.length - request.queries);
  }

  __device__ __forceinline__ static Request read(const Params &params, int index) {
    const nbk_attention_plan &plan = params.plan;
    if (index >= plan.table.batch) return {};
    // A sound length in the usual form takes far fewer instructions.
    nbk_request found = {index, 0, -1, false};
    if (params.plain_lengths) found.length = params.plain_lengths[index];
    nbk_queries queries = {index * plan.tokens_each, plan.tokens_each, false};
    if (!plan.tokens_each) queries = nbk_find_queries(&plan, index);
    if (found.length < 0 || found.length > plan.longest)
      found = nbk_find_request(&plan.table, plan.k.page_size, plan.longest, index);
    if (queries.count < params.share.fewest_queries || queries.count > params.share.most_queries)
      return {};
    Request request = {found.first_entry, queries.first, queries.count,
                       static_cast<int>(found.length)};
    request.is_poisoned = found.is_bad && plan.table.faults.poisons;
    uint32_t last_row = queries.count * plan.gqa_ratio - 1;
    params.tile_rows.split(last_row);
    request.row_blocks = static_cast<int>(last_row) + 1;
    const int span = request.length - (first_seen(params, request) & -kTile);
    const uint32_t window = (plan.is_causal ? 1U : 2U) * plan.sliding_window + 2 * kTile;
    request.longest =
        static_cast<int>(min(static_cast<uint32_t>(max(span, 1) + kTile - 1), window)) & -kTile;
    return request;
  }

  __device__ __forceinline__ Survey survey(const Params &params) {
    Survey all = {};
#pragma unroll 1
    for (auto index = static_cast<int>(threadIdx.x); index < params.plan.table.batch;
         index += kThreads) {
      const Request request = read(params, index);
      storage().requests[threadIdx.x] = request;
      const auto work_tiles = static_cast<float>(request.row_blocks * params.plan.k.heads);
      const int mean = request.length - (params.plan.is_causal ? request.queries / 2 : 0);
      all.add({work_tiles * static_cast<float>(min(request.longest, max(mean, kTile))), work_tiles,
               request.longest, request.length});
    }
    holds_requests_ = params.plan.table.batch <= kThreads;
#pragma unroll 1
    for (int distance = 1; distance < min(width(params), kWarp); distance *= 2) {
      const auto other = [&](auto value) { return __shfl_xor_sync(~0U, value, distance); };
      all.add({other(all.tokens), other(all.work_tiles), other(all.longest), other(all.length)});
    }
    if (lane_index() == 0) storage().warp_surveys[threadIdx.x / kWarp] = all;
    sync_first_warps(kWarps);
    all = storage().warp_surveys[0];
#pragma unroll 1
    for (int warp = 1; warp * kWarp < width(params); ++warp) all.add(storage().warp_surveys[warp]);
    return all;
  }

  // Partials cost time, so an even batch is cut only as far as it takes to give every block a work
  // tile. An uneven one is cut finely enough for the blocks to end together.
  __device__ __forceinline__ void choose_run(const Params &params, const Survey &all) {
    const auto blocks = static_cast<float>(gridDim.x);
    const auto longest = static_cast<float>(all.longest);
    const float fair = __fdividef(all.tokens, blocks);
    const auto limited = [](float tokens) { return static_cast<int>(fminf(tokens, 0x1p29F)); };
    unit_ = 1 << nbk_segment_shift(&params.plan, all.length - 1);
    fair_ = limited(fair);
    float time = ceilf(__fdividef(all.work_tiles - 0.5F, blocks)) * longest;
    if (all.work_tiles <= blocks) {
      const float runs = floorf(__fdividef(blocks + 0.5F, fmaxf(all.work_tiles, 1)));
      run_ = (max(limited(__fdividef(longest, runs)), 1) + unit_ - 1) & -unit_;
      time = fminf(static_cast<float>(run_), longest);
    }
    if (time > 1.25F * fair) run_ = min(run_, max(fair_ / 4 & -unit_, unit_));
  }

  // A prompt has many rows, whose partials cost more, and row blocks that even the load out anyway.
  __device__ __forceinline__ Cut cut(const Params &params, const Request &request) const {
    const int begin = first_seen(params, request);
    if (params.cuts_finest) return Cut::finest(params, begin, request.length);
    if (request.longest <= run_) return {};
    if (request.queries * params.plan.gqa_ratio > kMostRows &&
        (request.longest <= fair_ + fair_ / 4 + unit_ ||
         (request.length - begin) / 4 > request.longest))
      return {};
    return Cut::of(params, begin, request.length, unit_, run_);
  }

  // Of kThreads requests from this one, which it leaves in the storage.
  __device__ __forceinline__ Counts count(const Params &params, int first) const {
    const auto thread = static_cast<int>(threadIdx.x);
    Counts end = {};
    if (thread < width(params)) {
      if (!holds_requests_) storage().requests[thread] = read(params, first + thread);
      const Request request = storage().requests[thread];
      const Cut own = storage().cuts[thread] = cut(params, request);
      const uint32_t span = request.length - own.start;
      const uint32_t runs = own.run ? (span - 1) / own.run + 1 : 1;
      end = {params.plan.k.heads * request.row_blocks * runs,
             int64_t{request.queries} * params.plan.query_heads * own.partials};
    }
#pragma unroll 1
    for (int distance = 1; distance < min(width(params), kWarp); distance *= 2) {
      const Counts other = {__shfl_up_sync(~0U, end.work_tiles, distance),
                            __shfl_up_sync(~0U, end.partials, distance)};
      if (lane_index() >= distance) end = end + other;
    }
    if (lane_index() == kWarp - 1) storage().warp_counts[thread / kWarp] = end;
    sync_first_warps(kWarps);
    if (thread < width(params)) {
#pragma unroll 1
      for (int warp = 0; warp < thread / kWarp; ++warp) end = end + storage().warp_counts[warp];
      storage().ends[thread] = end;
    }
    sync_first_warps(kWarps);
    return storage().ends[width(params) - 1];
  }

  __device__ __forceinline__ int64_t count_partials(const Params &params) const {
    const nbk_attention_plan &plan = params.plan;
    // Bad query_starts can give a token to several requests.
    int64_t partials = int64_t{plan.tokens} * plan.query_heads * params.most_segments;
    if (plan.tokens_each && partials <= params.share.partials) return partials;
    partials = 0;
#pragma unroll 1
    for (int first = 0; first < plan.table.batch; first += kThreads)
      partials += count(params, first).partials;
    return partials;
  }

  // The block's work tile in this round, among those of the counted requests. Blocks go back and
  // forth, which evens out a prompt's row blocks, as these are listed longest first.
  __device__ __forceinline__ int64_t number_in(uint32_t round) const {
    return int64_t{round} * gridDim.x + (round % 2 ? gridDim.x - 1 - blockIdx.x : blockIdx.x) -
           before_.work_tiles;
  }

  // Neighbouring heads share cache lines and row blocks share all their tokens, so these vary
  // fastest, and run together.
  __device__ __forceinline__ WorkTile describe(const Params &params, int64_t number) const {
    const nbk_attention_plan &plan = params.plan;
    int index = 0;
#pragma unroll 1
    for (int step = (1 << (32 - __clz(width(params) - 1))) / 2; step > 0; step /= 2) {
      if (storage().ends[min(index + step, width(params)) - 1].work_tiles <= number) index += step;
    }
    const Request request = storage().requests[index];
    const Counts before = index ? storage().ends[index - 1] : Counts{};
    const Cut own = storage().cuts[index];
    auto rest = static_cast<uint32_t>(number - before.work_tiles);
    WorkTile work = {{0, own.partials, own.last_folded}};
    work.writes_splits = rest == 0 && params.splits && !params.cuts_finest;
    const uint32_t close_head = params.close_heads.split(rest);
    int row_block = 0;
    if (request.row_blocks > 1) {
      row_block = request.row_blocks - 1 - static_cast<int>(rest % request.row_blocks);
      rest /= request.row_blocks;
    }
    rest = rest * static_cast<uint32_t>(params.close_heads.value()) + close_head;
    work.head = static_cast<int>(params.heads.split(rest));
    const auto run = static_cast<int>(rest);
    work.request = first_request_ + index;
    work.first_entry = nbk_row_start(&plan.table.pages, 0, 0, work.request) +
                       request.first_entry * plan.table.pages.part.step;
    const int rows = request.queries * plan.gqa_ratio;
    work.first_row = row_block * static_cast<int>(params.tile_rows.value());
    work.rows = min(static_cast<int>(params.tile_rows.value()), rows - work.first_row);
    work.first_token = request.first_token;
    work.position = request.length - request.queries;
    work.length = request.length;
    work.is_poisoned = request.is_poisoned;
    work.is_read_once = request.row_blocks == 1;
    work.folds = run == 0;
    work.splits.first_partial =
        params.cuts_finest
            ? work.request * plan.query_heads * params.most_segments
            : params.share.first_partial + static_cast<int>(before_.partials + before.partials);
    work.partial =
        work.splits.first_partial + (work.head * rows + work.first_row) * work.splits.count;
    bound_tokens(params, own.start + run * own.run, own.run, work);
    return work;
  }

  __device__ __forceinline__ void bound_tokens(const Params &params, int run_begin, int run,
                                               WorkTile &work) const {
    const nbk_attention_plan &plan = params.plan;
    const int earliest = Row::of(params, work, 0).position;
    const int latest = Row::of(params, work, work.rows - 1).position;
    work.begin = max(nbk_sliding_window_start(&plan, earliest), run_begin);
    work.end = reach_end(plan, latest, work.position, work.length);
    if (run) work.end = min(work.end, run_begin + run);
    work.plain_begin = nbk_sliding_window_start(&plan, latest);
    work.plain_end = plan.mask_words ? work.position : seen_end(plan, earliest, work.length);
  }

  uint32_t storage_at_;
  int run_ = kUnsplit;           // A multiple of unit_,
  int unit_ = 1;                 // which is the batch's longest segment.
  int fair_ = 0;                 // The tokens of each block, if all had as many.
  bool holds_requests_ = false;  // Whether the storage has the whole batch.
  int first_request_ = 0;
  uint32_t round_ = 0;
  Counts before_ = {};  // Of the requests before first_request_.
};

}  // namespace nbk::attention

#endif  // CPP_KERNELS_ATTENTION_TILE_SCHEDULER_CUH
