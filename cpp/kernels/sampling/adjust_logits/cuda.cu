// A block owns a slice of a row. It reads the request's whole lists, and marks the slice's tokens
// in shared memory with integer atomics, whose order changes nothing.
#include <nibkern/types/arithmetic.h>

#include "cpp/kernels/common/device/launch.cuh"
#include "cpp/kernels/sampling/adjust_logits/plan.h"
#include "cpp/kernels/sampling/logits.cuh"

namespace nbk::adjust_logits {
namespace {

// Each block reads all of a history, so slices are as long as static shared memory allows.
constexpr int kThreads = 512;
constexpr int kPackets = 2;  // Of a thread.
constexpr int kSlice = kThreads * kPackets * kLogits;

struct Params {
  nbk_adjust_logits_plan plan;
  int64_t first_row;
  int slices;  // Of a row.
};

__device__ __forceinline__ int start_of_packet(int packet) {
  return (packet * kThreads + static_cast<int>(threadIdx.x)) * kLogits;
}

// A word for each token of the slice. A thread clears and reads those of its own packets.
struct Marks {
  alignas(16) uint32_t words[kSlice];

  __device__ __forceinline__ Packet<32, kLogits> read(int packet) const {
    Packet<32, kLogits> marks;
    marks.load(&words[start_of_packet(packet)]);
    return marks;
  }

  // For the whole block. Clears the words, and calls mark(word, entry) for each of a list's entries
  // that is in the slice. Returns whether any is past the vocabulary.
  template <class Mark>
  __device__ __forceinline__ bool fill(const nbk_strided &lists, int64_t slot, int count, int first,
                                       int vocabulary, Mark mark) {
#pragma unroll
    for (int packet = 0; packet < kPackets; ++packet) {
      auto *own = reinterpret_cast<uint4 *>(&words[start_of_packet(packet)]);
      own[0] = own[1] = uint4{};
    }
    __syncthreads();
    bool is_bad = false;
    const auto visit = [&](auto token, int entry) NBK_INLINE_LAMBDA {
      is_bad |= token >= vocabulary;
      if (token >= first && token < first + kSlice) mark(&words[token - first], entry);
    };
    auto entry = static_cast<int>(threadIdx.x);
    const nbk_part &part = lists.part;
    if (part.format.bits == 32 && part.step == 1 && is_natural(part.data, 32)) {
      // Several loads in flight, for a long history.
      constexpr int kLoads = 8;
      const int32_t *tokens =
          reinterpret_cast<const int32_t *>(part.data) + nbk_row_start(&lists, 0, 0, slot);
#pragma unroll 1
      for (; entry < count; entry += kLoads * kThreads) {
        int32_t some[kLoads];
#pragma unroll
        for (int i = 0; i < kLoads; ++i)
          some[i] = entry + i * kThreads < count ? tokens[entry + i * kThreads] : -1;
#pragma unroll
        for (int i = 0; i < kLoads; ++i) visit(some[i], entry + i * kThreads);
      }
    }
#pragma unroll 1
    for (; entry < count; entry += kThreads) visit(nbk_load_index(&lists, slot, entry), entry);
    return __syncthreads_or(is_bad);
  }
};

// Out of line, since few logits are marked.
__device__ __noinline__ float penalize(nbk_penalties penalties, uint32_t mark, float logit) {
  return nbk_penalize(&penalties, mark, logit);
}

__device__ __noinline__ float read_bias(const uint8_t *address, nbk_dtype dtype) {
  return read_float(address, dtype);
}

// For the whole block: the bias, and then the penalties. Returns whether a list has a bad token.
__device__ __forceinline__ bool apply_lists(const nbk_adjust_logits_plan &plan,
                                            const nbk_request &request, int first, Marks &marks,
                                            Floats<kLogits> (&values)[kPackets]) {
  const auto for_marked = [&](auto change) NBK_INLINE_LAMBDA {
#pragma unroll
    for (int packet = 0; packet < kPackets; ++packet) {
      const auto own = marks.read(packet);
#pragma unroll
      for (int i = 0; i < kLogits; ++i) {
        if (own.words[i]) values[packet].of[i] = change(own.words[i], values[packet].of[i]);
      }
    }
  };

  bool has_bad_token = false;
  if (request.biases > 0) {
    has_bad_token |= marks.fill(
        plan.bias_tokens, request.slot, request.biases, first, plan.logits.vocabulary,
        [](uint32_t *word, int entry) { atomicMax(word, static_cast<uint32_t>(entry) + 1); });
    for_marked([&](uint32_t mark, float logit) NBK_INLINE_LAMBDA {
      return logit + read_bias(nbk_address_in(&plan.bias, request.slot, mark - 1), plan.bias.dtype);
    });
  }
  if (request.length > 0) {
    const nbk_penalties penalties = nbk_penalties_of(&plan, request.slot);
    has_bad_token |=
        marks.fill(plan.history, request.slot, request.length, first, plan.logits.vocabulary,
                   [&](uint32_t *word, int entry) NBK_INLINE_LAMBDA {
                     if (entry < request.prompt_length) {
                       atomicOr(word, NBK_IN_PROMPT);
                     } else {
                       atomicAdd(word, 1U);
                     }
                   });
    for_marked([&](uint32_t mark, float logit) { return penalize(penalties, mark, logit); });
  }
  return has_bad_token;
}

__global__ void __launch_bounds__(kThreads, 2)
    adjust_slices(const __grid_constant__ Params params) {
  __shared__ Marks marks;
  const nbk_adjust_logits_plan &plan = params.plan;
  const nbk_logits &logits = plan.logits;
  allow_next_kernel();
  const int64_t row = params.first_row + blockIdx.x / params.slices;
  const int first = static_cast<int>(blockIdx.x % params.slices) * kSlice;
#pragma unroll
  for (int packet = 0; packet < kPackets; ++packet) {
    const int token = first + start_of_packet(packet);
    if (token < logits.vocabulary) prefetch(nbk_address_in(&logits.values, row, token));
  }
  wait_for_earlier_kernels();
  const nbk_request request = nbk_request_of(&plan, row);
  Floats<kLogits> values[kPackets] = {};
#pragma unroll
  for (int packet = 0; packet < kPackets; ++packet) {
    const int token = first + start_of_packet(packet);
    if (token < logits.vocabulary) values[packet] = read_logits(logits, row, token);
  }
  const bool has_bad_token = apply_lists(plan, request, first, marks, values);
  if (first == 0 && threadIdx.x == 0) {
    nbk_report_request(logits.faults, &request);
    if (has_bad_token) nbk_report_fault(logits.faults, NBK_BAD_TOKEN_ID);
  }
  const bool poisons =
      logits.faults.poisons && (has_bad_token || request.has_bad_slot || request.has_bad_length);
#pragma unroll
  for (int packet = 0; packet < kPackets; ++packet) {
    const int token = first + start_of_packet(packet);
    if (token >= logits.vocabulary) continue;
    const uint32_t allowed = poisons ? 0 : nbk_allowed_from(&plan, row, token);
#pragma unroll
    for (int i = 0; i < kLogits; ++i) {
      if (!(allowed >> i & 1)) values[packet].of[i] = poisons ? NAN : -INFINITY;
    }
    write_floats(plan.out, nbk_address_in(&plan.out, row, token), logits.vocabulary - token,
                 values[packet], NBK_OVERFLOW_NONFINITE);
  }
}

constexpr Kernel<Params> kKernel = adjust_slices;

}  // namespace
}  // namespace nbk::adjust_logits

nbk_status nbk_adjust_logits_cuda(const nbk_adjust_logits_plan *plan,
                                  const nbk_launch_context *context) {
  using namespace nbk;
  using namespace nbk::adjust_logits;
  const int slices = nbk_div_ceil(plan->logits.vocabulary, kSlice);
  const int64_t most_rows = INT32_MAX / slices;
  for (int64_t done = 0; done < plan->logits.rows; done += most_rows) {
    const int64_t rows = nbk_min(plan->logits.rows - done, most_rows);
    NBK_TRY(launch(*context, kKernel, rows * slices, kThreads, Params{*plan, done, slices}));
  }
  return NBK_OK;
}

nbk_status nbk_adjust_logits_cuda_load(nbk_queue queue) {
  return nbk::preload(queue, nbk::adjust_logits::kKernel);
}
