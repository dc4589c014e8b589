// A thread has a packet of channels, and slides their windows down a run of tokens. There are two
// kinds of block:
// - One for each request takes its first tokens, the only ones that need the start state, and then
//   writes all of its states in order. So one thread reads and writes a given element of a slot.
// - One for each run of kRun tokens takes the later tokens and the padding. It reads only x.
#include "cpp/kernels/common/device/index.cuh"
#include "cpp/kernels/common/device/launch.cuh"
#include "cpp/kernels/recurrent/conv/channels.cuh"
#include "cpp/kernels/recurrent/conv/plan.h"
#include "cpp/kernels/recurrent/span.cuh"

namespace nbk::conv {
namespace {

constexpr int kThreads = 128;
constexpr int kPacket = 4;
constexpr int kAhead = 4;  // Tokens whose loads are in flight together.
constexpr int kRun = 32;
constexpr int kHead = NBK_CONV_HISTORY;  // The tokens of a request's own block.

struct Params {
  nbk_conv_plan plan;
  Divisor column_blocks;
};

template <nbk_dtype kX>
class Convolver {
 public:
  __device__ __forceinline__ Convolver(const nbk_conv_plan &plan, int64_t column)
      : plan_(plan),
        column_(column),
        channels_(plan.filter, plan.x, column, plan.channels, column) {
    channels_.load_taps();
  }

  __device__ __forceinline__ void start_request(int request) {
    static_assert(kHead <= kAhead);
    const nbk_span span = nbk_find_span(&plan_.batch, request);
    if (!span.is_request || span.count == 0) return;
    channels_.load_state(nbk_start_slot(&plan_.batch, request));
    convolve(span.first, min(span.count, kHead));
    channels_.keep_states(plan_.batch, request, span);
  }

  __device__ __forceinline__ void continue_requests(int token) {
    const nbk_batch_plan &batch = plan_.batch;
    const int run_end = min(token + kRun, batch.tokens);
    while (token < run_end) {
      const nbk_span span = span_of(batch, token);
      const int end = min(span.first + span.count, run_end);
      if (span.is_request) {
        token = max(token, span.first + kHead);
        if (token < end) channels_.load_inputs_before(token);
        for (; token < end; token += kAhead) convolve(token, min(end - token, kAhead));
      } else {
        for (; token < end; ++token) write(token, Own::all_of(nbk_filler(&batch, span)));
      }
      token = end;
    }
  }

 private:
  using Own = Channels<kX, kPacket>;

  // At most kAhead tokens.
  __device__ __forceinline__ void convolve(int first, int count) {
    typename Own::Codes x[kAhead];
    channels_.load(first, first + count - 1, x);
#pragma unroll
    for (int i = 0; i < kAhead; ++i) {
      if (i < count) write(first + i, channels_.step(x[i]));
    }
  }

  __device__ __forceinline__ void write(int token, const Floats<kPacket> &values) const {
    write_floats(plan_.out, nbk_address_in(&plan_.out, token, column_), channels_.count(), values,
                 NBK_OVERFLOW_NONFINITE);
  }

  const nbk_conv_plan &plan_;
  const int64_t column_;
  Own channels_;
};

template <nbk_dtype kX>
__global__ void __launch_bounds__(kThreads) convolve_runs(const __grid_constant__ Params params) {
  const nbk_conv_plan &plan = params.plan;
  allow_next_kernel();
  int64_t row = blockIdx.x;
  const int64_t column = (params.column_blocks.split(row) * kThreads + threadIdx.x) * kPacket;
  wait_for_earlier_kernels();
  Convolver<kX> convolver(plan, column);
  if (row < plan.batch.requests) {
    convolver.start_request(static_cast<int>(row));
  } else {
    convolver.continue_requests(static_cast<int>(row - plan.batch.requests) * kRun);
  }
}

Kernel<Params> kernel_of(nbk_dtype x) {
  if (x == NBK_F32) return convolve_runs<NBK_F32>;
  return x == NBK_F16 ? convolve_runs<NBK_F16> : convolve_runs<NBK_BF16>;
}

}  // namespace
}  // namespace nbk::conv

nbk_status nbk_conv_cuda(const nbk_conv_plan *plan, const nbk_launch_context *context) {
  using namespace nbk;
  using namespace nbk::conv;
  const nbk_batch_plan &batch = plan->batch;
  const bool has_runs = batch.query_starts.part.data || batch.tokens_each > kHead;
  const int64_t rows = batch.requests + (has_runs ? nbk_div_ceil(batch.tokens, kRun) : 0);
  const int64_t column_blocks = nbk_div_ceil(plan->channels, int64_t{kThreads} * kPacket);
  return launch(*context, kernel_of(plan->x.dtype), rows * column_blocks, kThreads,
                Params{*plan, Divisor(column_blocks)});
}

nbk_status nbk_conv_cuda_load(nbk_queue queue) {
  for (const nbk_dtype x : {NBK_F32, NBK_F16, NBK_BF16})
    NBK_TRY(nbk::preload(queue, nbk::conv::kernel_of(x)));
  return NBK_OK;
}
