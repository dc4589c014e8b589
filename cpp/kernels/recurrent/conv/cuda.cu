// A thread has a packet of channels, and slides their windows down a run of tokens. There are two
// kinds of block:
// - One for each request takes its first tokens, the only ones that need the start state, and then
//   writes all of its states in order. So one thread reads and writes a given element of a slot.
// - One for each run of kRun tokens takes the later tokens and the padding. It reads only x.
#include "cpp/kernels/common/device/index.cuh"
#include "cpp/kernels/common/device/launch.cuh"
#include "cpp/kernels/common/device/rows.cuh"
#include "cpp/kernels/recurrent/conv/plan.h"

namespace nbk::conv {
namespace {

constexpr int kThreads = 128;
constexpr int kPacket = 4;
constexpr int kAhead = 4;  // Tokens whose loads are in flight together.
constexpr int kRun = 32;
constexpr int kHead = NBK_CONV_TAPS;  // The tokens of a request's own block.

using Values = Floats<kPacket>;

struct Params {
  nbk_conv_plan plan;
  Divisor column_blocks;
};

// A thread past the last channel has none, and stays for its warp's votes.
class Channels {
 public:
  __device__ Channels(const nbk_conv_plan &plan, int64_t first)
      : plan_(plan),
        first_(first),
        count_(static_cast<int>(nbk_min(nbk_max(plan.channels - first, 0), kPacket))) {}

  __device__ __forceinline__ void load_taps() {
    const nbk_conv_filter &filter = plan_.filter;
    const nbk_rows &weight = filter.weight;
    const int64_t size = weight.dtype == NBK_F32 ? 4 : 2;
    const bool is_dense = filter.width == NBK_CONV_TAPS && weight.column_bytes == size &&
                          weight.row_bytes == NBK_CONV_TAPS * size &&
                          reinterpret_cast<uintptr_t>(weight.data) % 16 == 0 && count_ == kPacket;
    if (is_dense) {
      const auto all =
          read_packet<kPacket * NBK_CONV_TAPS>(nbk_address_in(&weight, first_, 0), weight.dtype);
#pragma unroll
      for (int i = 0; i < kPacket * NBK_CONV_TAPS; ++i)
        taps_[i / NBK_CONV_TAPS].of[i % NBK_CONV_TAPS] = all.of[i];
    } else {
#pragma unroll
      for (int tap = 0; tap < NBK_CONV_TAPS; ++tap) {
        const int column = tap - (NBK_CONV_TAPS - filter.width);
        const Values some =
            read_apart<kPacket>(nbk_address_in(&weight, first_, column), weight.row_bytes,
                                weight.dtype, column < 0 ? 0 : count_);
#pragma unroll
        for (int i = 0; i < kPacket; ++i) taps_[i].of[tap] = some.of[i];
      }
    }
    const Values bias = filter.bias.data ? read(filter.bias, 0) : Values{};
#pragma unroll
    for (int i = 0; i < kPacket; ++i) taps_[i].bias = bias.of[i];
  }

  __device__ __forceinline__ void load_state(int64_t slot) {
    const int unused = NBK_CONV_TAPS - plan_.filter.width;
    Values history[NBK_CONV_HISTORY];
    read_rows(nbk_matrix_at(&plan_.filter.states, nbk_max(slot, 0)), -unused, unused,
              slot < 0 ? 0 : NBK_CONV_HISTORY, history);
#pragma unroll
    for (int age = 0; age < NBK_CONV_HISTORY; ++age)
      set_window(age, slot < 0 ? all_of(nbk_absent_state(slot)) : history[age]);
  }

  __device__ __forceinline__ void store_state(int64_t slot) const {
#pragma unroll
    for (int age = 0; age < NBK_CONV_HISTORY; ++age) {
      const int row = age - (NBK_CONV_TAPS - plan_.filter.width);
      Values values;
#pragma unroll
      for (int i = 0; i < kPacket; ++i) values.of[i] = windows_[i].of[age];
      if (slot >= 0 && row >= 0) write(nbk_matrix_at(&plan_.filter.states, slot), row, values);
    }
  }

  // Makes the windows those before `token`. Its request has a whole window of earlier tokens.
  __device__ __forceinline__ void load_inputs_before(int token) {
    Values history[NBK_CONV_HISTORY];
    read_rows(plan_.x, token - NBK_CONV_HISTORY, 0, NBK_CONV_HISTORY, history);
#pragma unroll
    for (int age = 0; age < NBK_CONV_HISTORY; ++age) set_window(age, history[age]);
  }

  // Takes at most kAhead tokens. With `keeps`, also writes the state after each to its kept slot.
  __device__ __forceinline__ void convolve(int first, int count, bool keeps) {
    Values x[kAhead];
    read_rows(plan_.x, first, 0, count, x);
#pragma unroll
    for (int t = 0; t < kAhead; ++t) {
      if (t >= count) break;
      Values out;
#pragma unroll
      for (int i = 0; i < kPacket; ++i) {
        out.of[i] = nbk_conv_step(plan_.filter.width, plan_.filter.activation, &taps_[i],
                                  &windows_[i], x[t].of[i]);
      }
      write(plan_.out, first + t, out);
      if (keeps) store_state(nbk_kept_slot(&plan_.batch, first + t));
    }
  }

  __device__ __forceinline__ void fill(int token, float value) const {
    write(plan_.out, token, all_of(value));
  }

 private:
  static __device__ __forceinline__ Values all_of(float value) {
    Values values;
#pragma unroll
    for (float &each : values.of) each = value;
    return values;
  }

  __device__ __forceinline__ Values read(const nbk_rows &rows, int64_t row) const {
    return read_floats<kPacket>(rows, nbk_address_in(&rows, row, first_), count_);
  }

  // values[i] is row first_row + i for i from `begin` up to `end`, and otherwise zeros. There is
  // one branch on the format for all, or each load would wait for the one before.
  template <int kRows>
  __device__ __forceinline__ void read_rows(const nbk_rows &rows, int first_row, int begin, int end,
                                            Values (&values)[kRows]) const {
    const uint8_t *address = nbk_address_in(&rows, first_row, first_);
    if (__builtin_expect(!rows.has_packets || count_ < kPacket, 0)) {
#pragma unroll
      for (int i = 0; i < kRows; ++i) {
        values[i] = read_apart<kPacket>(address + i * rows.row_bytes, rows.column_bytes, rows.dtype,
                                        i >= begin && i < end ? count_ : 0);
      }
      return;
    }
    with_float_format(rows.dtype, [&](auto id) {
      Packet<nbk_dtype_bits(id.value), kPacket> packets[kRows];
#pragma unroll
      for (int i = 0; i < kRows; ++i) {
        if (i >= begin && i < end) packets[i].load(address + i * rows.row_bytes);
      }
#pragma unroll
      for (int i = 0; i < kRows; ++i) nbk_unpack(id.value, values[i].of, packets[i].words, kPacket);
    });
  }

  __device__ __forceinline__ void write(const nbk_rows &rows, int64_t row,
                                        const Values &values) const {
    write_floats(rows, nbk_address_in(&rows, row, first_), count_, values, NBK_OVERFLOW_NONFINITE);
  }

  __device__ __forceinline__ void set_window(int age, const Values &values) {
#pragma unroll
    for (int i = 0; i < kPacket; ++i) windows_[i].of[age] = values.of[i];
  }

  const nbk_conv_plan &plan_;
  const int64_t first_;
  const int count_;
  nbk_conv_taps taps_[kPacket];
  nbk_conv_window windows_[kPacket];
};

// Few tokens of a prompt keep a state, so a warp looks at 32 of them at once.
__device__ __forceinline__ void keep_later_states(const nbk_batch_plan &batch, Channels &channels,
                                                  int first, int end) {
  const int lane = static_cast<int>(threadIdx.x) % 32;
  for (; first < end; first += 32) {
    const int64_t slot = first + lane < end ? nbk_kept_slot(&batch, first + lane) : NBK_NO_SLOT;
    for (unsigned keepers = __ballot_sync(~0U, slot >= 0); keepers; keepers &= keepers - 1) {
      const int keeper = __ffs(static_cast<int>(keepers)) - 1;
      channels.load_inputs_before(first + keeper + 1);
      channels.store_state(__shfl_sync(~0U, slot, keeper));
    }
  }
}

__device__ __forceinline__ void start_request(const nbk_batch_plan &batch, Channels &channels,
                                              int request) {
  static_assert(kHead <= kAhead && kHead >= NBK_CONV_HISTORY);
  const nbk_span span = nbk_find_span(&batch, request);
  if (!span.is_request || span.count == 0) return;
  const int64_t start_slot = nbk_start_slot(&batch, request);
  const int64_t final_slot = nbk_final_slot(&batch, request);
  const bool keeps = batch.kept_slots.part.data != nullptr;
  channels.load_state(start_slot);
  channels.convolve(span.first, min(span.count, kHead), keeps);
  if (span.count > kHead) {
    const int end = span.first + span.count;
    if (keeps) keep_later_states(batch, channels, span.first + kHead, end);
    channels.load_inputs_before(end);
  }
  channels.store_state(final_slot);
}

// A span that has `token`, and is a request if any good one has it. The bisection keeps a start at
// or before the token and one after it, so it ends on such a pair even if they are out of order.
__device__ __forceinline__ nbk_span span_of(const nbk_batch_plan &batch, int token) {
  if (!batch.query_starts.part.data) return nbk_find_span(&batch, token / batch.tokens_each);
  int low = 0;
  int high = batch.requests;
  if (token < nbk_query_start(&batch, low)) {
    low = batch.requests;
  } else if (token >= nbk_query_start(&batch, high)) {
    low = batch.requests + 1;
  }
  while (high - low > 1) {
    const int middle = low + (high - low) / 2;
    (nbk_query_start(&batch, middle) <= token ? low : high) = middle;
  }
  nbk_span span = nbk_find_span(&batch, low);
  if (!span.is_bad) return span;
  const int request = nbk_scan_for_request(&batch, token);
  if (request >= 0) return nbk_find_span(&batch, request);
  // A good request may have the next token.
  span.first = token;
  span.count = 1;
  return span;
}

__device__ __forceinline__ void continue_requests(const nbk_batch_plan &batch, Channels &channels,
                                                  int token) {
  const int run_end = min(token + kRun, batch.tokens);
  while (token < run_end) {
    const nbk_span span = span_of(batch, token);
    const int end = min(span.first + span.count, run_end);
    if (span.is_request) {
      token = max(token, span.first + kHead);
      if (token < end) channels.load_inputs_before(token);
      for (; token < end; token += kAhead)
        channels.convolve(token, min(end - token, kAhead), false);
    } else {
      for (; token < end; ++token) channels.fill(token, nbk_filler(&batch, span));
    }
    token = end;
  }
}

__global__ void __launch_bounds__(kThreads) convolve_runs(const __grid_constant__ Params params) {
  const nbk_conv_plan &plan = params.plan;
  allow_next_kernel();
  int64_t row = blockIdx.x;
  Channels channels(plan, (params.column_blocks.split(row) * kThreads + threadIdx.x) * kPacket);
  wait_for_earlier_kernels();
  channels.load_taps();
  if (row < plan.batch.requests) {
    start_request(plan.batch, channels, static_cast<int>(row));
  } else {
    continue_requests(plan.batch, channels, static_cast<int>(row - plan.batch.requests) * kRun);
  }
}

constexpr Kernel<Params> kKernel = convolve_runs;

}  // namespace
}  // namespace nbk::conv

nbk_status nbk_conv_cuda(const nbk_conv_plan *plan, const nbk_launch_context *context) {
  using namespace nbk;
  using namespace nbk::conv;
  const nbk_batch_plan &batch = plan->batch;
  const bool has_runs = batch.query_starts.part.data || batch.tokens_each > kHead;
  const int64_t rows = batch.requests + (has_runs ? nbk_div_ceil(batch.tokens, kRun) : 0);
  const int64_t column_blocks = nbk_div_ceil(plan->channels, int64_t{kThreads} * kPacket);
  return launch(*context, kKernel, rows * column_blocks, kThreads,
                Params{*plan, Divisor(column_blocks)});
}

nbk_status nbk_conv_cuda_load(nbk_queue queue) { return nbk::preload(queue, nbk::conv::kKernel); }
