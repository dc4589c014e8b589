// The tile scheduler, for persistent blocks. Lengths are on the device, so every block counts the
// work tiles of all requests there, and takes each gridDim-th. Heads vary fastest, so blocks that
// run together read the same pages.
#ifndef CPP_KERNELS_ATTENTION_TILE_SCHEDULER_CUH
#define CPP_KERNELS_ATTENTION_TILE_SCHEDULER_CUH

#include "cpp/kernels/attention/params.cuh"

namespace nbk::attention {

// Where a head is in the first slot of each array.
struct HeadStarts {
  const uint8_t *codes;
  const uint8_t *scales;
  const uint8_t *zero_points;
};

// Some rows of one KV head, over one KV split of a request.
struct alignas(16) WorkTile {
  HeadStarts kv[2];
  int64_t first_entry;  // Its position in the table's view.
  int64_t partial;      // Of the first row, or negative if the request has one KV split.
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
  int splits;
  bool is_poisoned;  // By its length. It then has one KV split.
};

// A row's place in q and in the outputs.
struct Row {
  int token;
  int head;

  __device__ __forceinline__ static Row of(const Params &params, const WorkTile &work, int index) {
    uint32_t token = work.first_row + index;
    const auto head = static_cast<int>(params.gqa_ratio.split(token));
    return {work.first_token + static_cast<int>(token), work.head * params.plan.gqa_ratio + head};
  }
};

constexpr int kScheduledTiles = kWarp;  // The most in one batch.

struct CountedRequest {
  int64_t work_tiles_end;  // With those of the requests before it in the list.
  int64_t first_entry;
  int length;  // -1 for a bad one that poisons. Like 0, it gives one split with no tokens.
  int row_blocks;
  nbk_queries queries;
  nbk_kv_splits cut;
};

// Shared memory that is needed only while a batch is being scheduled.
template <int kThreads>
struct SchedulerStorage {
  CountedRequest requests[kThreads];
  int64_t warp_totals[kThreads / kWarp];
};

// Where a query is, for what it sees.
__device__ __forceinline__ int position_of(const Params &params, int first_position, uint32_t row) {
  params.gqa_ratio.split(row);
  return params.plan.is_causal ? first_position + static_cast<int>(row) : first_position;
}

__device__ __forceinline__ int64_t first_partial(const Params &params, int request,
                                                 nbk_queries queries, int head, int row,
                                                 int splits) {
  const int64_t rows_before = int64_t{head} * queries.count * params.plan.gqa_ratio + row;
  return queries.first * params.room.per_token + request * params.room.per_request +
         rows_before * splits;
}

// `Config` gives the block's kThreads, a work tile's kRows, whether the cache kIsScaled, and the
// offsets in shared memory of kScheduledTiles WorkTiles and of a SchedulerStorage: kWorkTilesAt and
// kSchedulerAt.
template <class Config>
class TileScheduler {
 public:
  // For the whole block: lists its next work tiles in shared memory, and returns how many.
  __device__ __forceinline__ int next_batch(const Params &params) {
    __syncthreads();
    count_requests(params);
    const int64_t total = counted(kThreads - 1).work_tiles_end;
    const int64_t own = next_ + int64_t{gridDim.x} * lane_index();
    const int scheduled = __popc(__ballot_sync(~0U, own < total));
    if (threadIdx.x < scheduled)
      shared<WorkTile>(shared_memory() + Config::kWorkTilesAt + threadIdx.x * sizeof(WorkTile)) =
          describe(params, own);
    next_ += int64_t{gridDim.x} * scheduled;
    if (uniform(next_ >= total)) {
      next_ -= total;
      first_request_ += kThreads;
    }
    __syncthreads();
    return scheduled;
  }

  __device__ __forceinline__ bool is_done(const Params &params) const {
    return first_request_ >= params.plan.table.batch;
  }

 private:
  static constexpr int kThreads = Config::kThreads;
  using Storage = SchedulerStorage<kThreads>;

  __device__ __forceinline__ static CountedRequest &counted(uint32_t index) {
    return shared<CountedRequest>(shared_memory() + Config::kSchedulerAt +
                                  index * sizeof(CountedRequest));
  }

  __device__ __forceinline__ void count_requests(const Params &params) const {
    const nbk_attention_plan &plan = params.plan;
    const int index = first_request_ + static_cast<int>(threadIdx.x);
    CountedRequest own = {};
    if (index < plan.table.batch) {
      own.queries = nbk_find_queries(&plan, index);
      const nbk_request request =
          nbk_find_request(&plan.table, plan.k.page_size, plan.longest, index);
      own.first_entry = request.first_entry;
      own.length =
          request.is_bad && plan.table.faults.poisons ? -1 : static_cast<int>(request.length);
    }
    if (own.queries.count) {
      own.cut = nbk_split_request(&plan, own.length, own.queries.count);
      own.row_blocks =
          static_cast<int>(nbk_parts(own.queries.count * plan.gqa_ratio, Config::kRows));
      own.work_tiles_end = plan.k.heads * own.row_blocks * own.cut.splits;
    }
#pragma unroll
    for (int distance = 1; distance < kWarp; distance *= 2) {
      const int64_t before = __shfl_up_sync(~0U, own.work_tiles_end, distance);
      if (lane_index() >= distance) own.work_tiles_end += before;
    }
    auto &totals = shared<Storage>(shared_memory() + Config::kSchedulerAt).warp_totals;
    if (lane_index() == kWarp - 1) totals[threadIdx.x / kWarp] = own.work_tiles_end;
    __syncthreads();
#pragma unroll 1
    for (uint32_t warp = 0; warp < threadIdx.x / kWarp; ++warp) own.work_tiles_end += totals[warp];
    counted(threadIdx.x) = own;
    __syncthreads();
  }

  __device__ __forceinline__ WorkTile describe(const Params &params, int64_t number) const {
    int index = 0;
#pragma unroll
    for (int step = kThreads / 2; step > 0; step /= 2) {
      if (counted(index + step - 1).work_tiles_end <= number) index += step;
    }
    const CountedRequest request = counted(index);
    auto rest = static_cast<uint32_t>(number - (index ? counted(index - 1).work_tiles_end : 0));
    WorkTile work = {};
    const nbk_strided &table = params.plan.table.pages;
    work.first_entry =
        nbk_row_start(&table, 0, 0, first_request_ + index) + request.first_entry * table.part.step;
    work.head = static_cast<int>(params.heads.split(rest));
    const auto start_in = [&](const Array &array) {
      return array.data + work.head * array.head_step;
    };
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const KvOperand &operand = params.kv[i];
      work.kv[i].codes = start_in(operand.codes);
      if (Config::kIsScaled) work.kv[i].scales = start_in(operand.scales);
      if (Config::kIsScaled) work.kv[i].zero_points = start_in(operand.zero_points);
    }
    const auto split = static_cast<int>(rest / request.row_blocks);
    const int rows = request.queries.count * params.plan.gqa_ratio;
    work.first_row = static_cast<int>(rest % request.row_blocks) * Config::kRows;
    work.rows = min(Config::kRows, rows - work.first_row);
    work.first_token = request.queries.first;
    work.position = request.length - (params.plan.is_causal ? request.queries.count : 1);
    work.splits = request.cut.splits;
    work.is_poisoned = request.length < 0;
    work.partial = work.splits == 1
                       ? -1
                       : split + first_partial(params, first_request_ + index, request.queries,
                                               work.head, work.first_row, work.splits);

    const int band = work.first_row & -NBK_BAND_ROWS;
    const int earliest = position_of(params, work.position, band);
    const int latest = position_of(params, work.position, min(band + NBK_BAND_ROWS, rows) - 1);
    const int split_begin = request.cut.start + split * request.cut.split_tokens;
    work.first_seen = nbk_sliding_window_start(&params.plan, earliest);
    work.begin = max(split_begin, work.first_seen & -kTile);
    work.end = max(min(split_begin + request.cut.split_tokens, latest + 1), 0);
    work.plain_begin = nbk_sliding_window_start(&params.plan, latest);
    work.plain_end = params.plan.soft_cap != 0 || params.plan.slopes.part.data ? 0 : earliest + 1;
    return work;
  }

  int first_request_ = 0;      // Of the kThreads that are counted together.
  int64_t next_ = blockIdx.x;  // Among their work tiles.
};

}  // namespace nbk::attention

#endif  // CPP_KERNELS_ATTENTION_TILE_SCHEDULER_CUH
