// Deals out the units. Every block counts those of all requests from the lengths on the device, and
// takes each gridDim-th. Heads vary fastest, so blocks that run together read the same pages.
#ifndef CPP_KERNELS_ATTENTION_UNITS_CUH
#define CPP_KERNELS_ATTENTION_UNITS_CUH

#include "cpp/kernels/attention/job.cuh"

namespace nbk::attention {

struct Counted {
  int64_t units_end;  // With those of the requests before it in the list.
  int64_t first_entry;
  int length;  // -1 for a bad one that poisons. Like 0, it gives one chunk with no tokens.
  int row_blocks;
  nbk_queries queries;
  nbk_chunks split;
};

// Where a query is, for what it sees.
__device__ __forceinline__ int position_of(const Job &job, int first_position, uint32_t row) {
  job.ratio.split(row);
  return job.plan.is_causal ? first_position + static_cast<int>(row) : first_position;
}

__device__ __forceinline__ int64_t first_partial(const Job &job, int request, nbk_queries queries,
                                                 int head, int row, int chunks) {
  const int64_t rows_before = int64_t{head} * queries.count * job.plan.ratio + row;
  return queries.first * job.room.per_token + request * job.room.per_request + rows_before * chunks;
}

template <class V>
class Dealer {
 public:
  // For the whole block: lists its next units in shared memory, and returns how many.
  __device__ __forceinline__ int deal(const Job &job) {
    __syncthreads();
    count_requests(job);
    const int64_t total = counted(kThreads - 1).units_end;
    const int64_t own = next_ + int64_t{gridDim.x} * lane_index();
    const int dealt = __popc(__ballot_sync(~0U, own < total));
    if (threadIdx.x < dealt)
      shared<Unit>(shared_memory() + V::kUnitsAt + threadIdx.x * sizeof(Unit)) = describe(job, own);
    next_ += int64_t{gridDim.x} * dealt;
    if (uniform(next_ >= total)) {
      next_ -= total;
      first_request_ += kThreads;
    }
    __syncthreads();
    return dealt;
  }

  __device__ __forceinline__ bool is_done(const Job &job) const {
    return first_request_ >= job.plan.table.batch;
  }

 private:
  static constexpr int kTotalsAt = V::kSumsAt + kThreads * sizeof(Counted);
  static_assert(kTotalsAt + kWarps * 8 <= V::kWarpsAt);

  __device__ __forceinline__ static Counted &counted(uint32_t index) {
    return shared<Counted>(shared_memory() + V::kSumsAt + index * sizeof(Counted));
  }

  __device__ __forceinline__ void count_requests(const Job &job) const {
    const nbk_attention_plan &plan = job.plan;
    const int index = first_request_ + static_cast<int>(threadIdx.x);
    Counted own = {};
    if (index < plan.table.batch) {
      own.queries = nbk_find_queries(&plan, index);
      const nbk_request request =
          nbk_find_request(&plan.table, plan.k.page_size, plan.longest, index);
      own.first_entry = request.first_entry;
      own.length =
          request.is_bad && plan.table.faults.poisons ? -1 : static_cast<int>(request.length);
    }
    if (own.queries.count) {
      own.split = nbk_split_request(&plan, own.length, own.queries.count);
      own.row_blocks = static_cast<int>(nbk_parts(own.queries.count * plan.ratio, V::kRows));
      own.units_end = plan.k.heads * own.row_blocks * own.split.chunks;
    }
#pragma unroll
    for (int distance = 1; distance < kWarp; distance *= 2) {
      const int64_t before = __shfl_up_sync(~0U, own.units_end, distance);
      if (lane_index() >= distance) own.units_end += before;
    }
    auto &totals = shared<int64_t[kWarps]>(shared_memory() + kTotalsAt);
    if (lane_index() == kWarp - 1) totals[threadIdx.x / kWarp] = own.units_end;
    __syncthreads();
#pragma unroll 1
    for (uint32_t warp = 0; warp < threadIdx.x / kWarp; ++warp) own.units_end += totals[warp];
    counted(threadIdx.x) = own;
    __syncthreads();
  }

  __device__ __forceinline__ Unit describe(const Job &job, int64_t number) const {
    int index = 0;
#pragma unroll
    for (int step = kThreads / 2; step > 0; step /= 2) {
      if (counted(index + step - 1).units_end <= number) index += step;
    }
    const Counted request = counted(index);
    auto rest = static_cast<uint32_t>(number - (index ? counted(index - 1).units_end : 0));
    Unit unit = {};
    const nbk_strided &table = job.plan.table.pages;
    unit.first_entry =
        nbk_row_start(&table, 0, 0, first_request_ + index) + request.first_entry * table.part.step;
    unit.head = static_cast<int>(job.heads.split(rest));
    const auto start_in = [&](const Array &array) {
      return array.data + unit.head * array.head_step;
    };
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const Side &side = job.sides[i];
      unit.sides[i].codes = start_in(side.codes);
      if (V::kIsScaled) unit.sides[i].scales = start_in(side.scales);
      if (V::kIsScaled) unit.sides[i].zero_points = start_in(side.zero_points);
    }
    const auto chunk = static_cast<int>(rest / request.row_blocks);
    const int rows = request.queries.count * job.plan.ratio;
    unit.first_row = static_cast<int>(rest % request.row_blocks) * V::kRows;
    unit.rows = min(V::kRows, rows - unit.first_row);
    unit.first_token = request.queries.first;
    unit.position = request.length - (job.plan.is_causal ? request.queries.count : 1);
    unit.chunks = request.split.chunks;
    unit.is_poisoned = request.length < 0;
    unit.partial = unit.chunks == 1
                       ? -1
                       : chunk + first_partial(job, first_request_ + index, request.queries,
                                               unit.head, unit.first_row, unit.chunks);

    const int band = unit.first_row & -NBK_BAND_ROWS;
    const int earliest = position_of(job, unit.position, band);
    const int latest = position_of(job, unit.position, min(band + NBK_BAND_ROWS, rows) - 1);
    const int chunk_begin = request.split.start + chunk * request.split.chunk_tokens;
    unit.first_seen = nbk_window_start(&job.plan, earliest);
    unit.begin = max(chunk_begin, unit.first_seen & -kTile);
    unit.end = max(min(chunk_begin + request.split.chunk_tokens, latest + 1), 0);
    unit.plain_begin = nbk_window_start(&job.plan, latest);
    unit.plain_end = job.plan.soft_cap != 0 || job.plan.slopes.part.data ? 0 : earliest + 1;
    return unit;
  }

  int first_request_ = 0;      // Of the kThreads that are counted together.
  int64_t next_ = blockIdx.x;  // Among their units.
};

}  // namespace nbk::attention

#endif  // CPP_KERNELS_ATTENTION_UNITS_CUH
