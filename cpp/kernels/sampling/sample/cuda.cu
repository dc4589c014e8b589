// A block for each row. It reads the row once for its peak, once for each digit of each cut, and
// once to draw.
#include <nibkern/types/arithmetic.h>

#include "cpp/kernels/common/device/launch.cuh"
#include "cpp/kernels/sampling/best.cuh"
#include "cpp/kernels/sampling/sample/plan.h"

namespace nbk::sample {
namespace {

constexpr int kThreads = kWarp * kWarp;
constexpr int kStride = kThreads * kLogits;
constexpr int kCopies =
    16;  // Of each bin: most logits share a first digit, and would queue for it.

struct Params {
  nbk_sample_plan plan;
  int64_t first_row;
};

struct Shared {
  // In halves, because shared memory has no 64-bit atomic add.
  uint32_t low[NBK_DIGITS * kCopies];
  uint32_t high[NBK_DIGITS * kCopies];
  uint64_t of_warps[kWarp];
  uint64_t place;  // Within the chosen bin.
  uint32_t digit;
};

// A thread's share, when all threads' amounts are laid end to end.
struct Span {
  uint64_t start;
  uint64_t length;
  uint64_t total;

  __device__ bool holds(uint64_t place) const { return place >= start && place - start < length; }
};

__device__ __forceinline__ uint64_t sum_up_to_lane(uint64_t amount) {
#pragma unroll
  for (int distance = 1; distance < kWarp; distance *= 2) {
    const uint64_t earlier = __shfl_up_sync(~0U, amount, distance);
    if (lane_index() >= distance) amount += earlier;
  }
  return amount;
}

// For the whole block, with a barrier between one call and the next.
__device__ __forceinline__ Span lay_out(Shared &memory, uint64_t amount) {
  const int warp = warp_index();
  const uint64_t in_warp = sum_up_to_lane(amount);
  if (lane_index() == kWarp - 1) memory.of_warps[warp] = in_warp;
  __syncthreads();
  const uint64_t of_warp = memory.of_warps[lane_index()];
  const uint64_t of_warps = sum_up_to_lane(of_warp);
  const uint64_t before_warp = __shfl_sync(~0U, of_warps - of_warp, warp);
  return {before_warp + in_warp - amount, amount, __shfl_sync(~0U, of_warps, kWarp - 1)};
}

__device__ __forceinline__ void add_to_bin(Shared &memory, uint32_t digit, uint64_t amount) {
  const uint32_t at = digit * kCopies + threadIdx.x % kCopies;
  const uint32_t before = atomicAdd(&memory.low[at], static_cast<uint32_t>(amount));
  const auto carry = static_cast<uint32_t>((before + amount) >> 32);
  if (carry) atomicAdd(&memory.high[at], carry);
}

// Each lane starts at its own copy, to spread them over the banks.
__device__ __forceinline__ uint64_t read_bin(const Shared &memory, uint32_t digit) {
  uint64_t sum = 0;
#pragma unroll 4
  for (uint32_t copy = 0; copy < kCopies; ++copy) {
    const uint32_t at = digit * kCopies + (copy + digit / 2) % kCopies;
    sum += uint64_t{memory.high[at]} << 32 | memory.low[at];
  }
  return sum;
}

__device__ __forceinline__ uint32_t find_cut(const nbk_sample_plan &plan, const nbk_sample_row &row,
                                             nbk_cut cut, Shared &memory) {
  const auto thread = static_cast<int>(threadIdx.x);
  uint32_t prefix = 0;
  uint64_t place = 0;
  for (int shift = NBK_FIRST_SHIFT; shift >= plan.last_shift; shift -= NBK_DIGIT_BITS) {
    for (int at = thread; at < NBK_DIGITS * kCopies; at += kThreads)
      memory.low[at] = memory.high[at] = 0;
    __syncthreads();
    for_logits(plan.choice, row.index, thread * kLogits, plan.choice.vocabulary, kStride,
               [&](float logit, int) {
                 const uint64_t amount = nbk_amount_of(&row, cut, prefix, shift, logit);
                 if (amount) add_to_bin(memory, nbk_digit_of(logit, shift), amount);
               });
    __syncthreads();
    const int digit = NBK_DIGITS - 1 - thread;
    const Span span = lay_out(memory, digit >= 0 ? read_bin(memory, digit) : 0);
    if (shift == NBK_FIRST_SHIFT) place = nbk_place_of_cut(&row, cut, span.total);
    if (span.holds(place)) {
      memory.digit = digit;
      memory.place = place - span.start;
    }
    __syncthreads();
    prefix |= memory.digit << shift;
    place = memory.place;
  }
  return prefix;
}

// Each thread adds up a stretch of tokens, and the one that holds the drawn place reads its again.
__device__ __forceinline__ void draw(const nbk_sample_plan &plan, const nbk_sample_row &row,
                                     Shared &memory) {
  const nbk_choice &choice = plan.choice;
  const int stretch = (choice.vocabulary + kStride - 1) / kStride * kLogits;
  const int first = static_cast<int>(threadIdx.x) * stretch;
  const auto end = static_cast<int>(nbk_min(first + stretch, choice.vocabulary));
  uint64_t sum = 0;
  for_logits(choice, row.index, first, end, kLogits,
             [&](float logit, int) { sum += nbk_mass_of(&row, logit); });
  const Span span = lay_out(memory, sum);
  const uint64_t place = nbk_place_of_draw(&plan, row.index, span.total);
  if (!span.holds(place)) return;
  int drawn = first;
  sum = span.start;
  for_logits(choice, row.index, first, end, kLogits, [&](float logit, int token) {
    if (sum <= place) drawn = token;
    sum += nbk_mass_of(&row, logit);
  });
  nbk_write_choice(&choice, row.index, drawn);
}

__global__ void __launch_bounds__(kThreads) sample_rows(const __grid_constant__ Params params) {
  __shared__ Shared memory;
  const nbk_sample_plan &plan = params.plan;
  allow_next_kernel();
  const int64_t index = params.first_row + blockIdx.x;
  wait_for_earlier_kernels();
  const uint64_t best =
      block_best<kThreads>(plan.choice, index, static_cast<int>(threadIdx.x) * kLogits, kStride);
  nbk_sample_row row = nbk_open_sample_row(&plan, index, best);
  if (nbk_is_greedy(&row)) {
    if (threadIdx.x == 0) nbk_write_choice(&plan.choice, index, nbk_best_token(&plan.choice, best));
    return;
  }
  if (row.top_k > 0) row.cut = find_cut(plan, row, NBK_CUT_TOP_K, memory);
  if (row.top_p < 1) row.cut = find_cut(plan, row, NBK_CUT_TOP_P, memory);
  draw(plan, row, memory);
}

constexpr Kernel<Params> kKernel = sample_rows;

}  // namespace
}  // namespace nbk::sample

nbk_status nbk_sample_cuda(const nbk_sample_plan *plan, const nbk_launch_context *context) {
  using namespace nbk;
  using namespace nbk::sample;
  for (int64_t done = 0; done < plan->choice.rows; done += INT32_MAX) {
    NBK_TRY(launch(*context, kKernel, nbk_min(plan->choice.rows - done, INT32_MAX), kThreads,
                   Params{*plan, done}));
  }
  return NBK_OK;
}

nbk_status nbk_sample_cuda_load(nbk_queue queue) {
  return nbk::preload(queue, nbk::sample::kKernel);
}
