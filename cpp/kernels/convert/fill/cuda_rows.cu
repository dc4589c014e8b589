// Fills whose output is made of contiguous rows of consecutive indices: flat, sliced or sharded.
//
// Each row is cut where the output is aligned, so all stores but a row's first and last are whole
// packets. Instructions bound these kernels as much as memory does, so a thread finds its row once
// and then makes several of its packets, which all start at the same bit of a Philox block.
#include <nibkern/types/arithmetic.h>

#include "cpp/kernels/common/device/index.cuh"
#include "cpp/kernels/common/device/launch.cuh"
#include "cpp/kernels/convert/fill/launchers.cuh"
#include "cpp/kernels/convert/fill/samplers.cuh"

namespace nbk::fill {
namespace {

constexpr int kThreads = 256;
// Left alone, the compiler aims for 32 registers and rebuilds its constants for every packet.
constexpr int kBlocksPerMultiprocessor = 4;
constexpr unsigned kWholeWarp = 0xFFFFFFFF;
constexpr int kMostPacketsPerThread = 16;
// Threads take more packets only once there are enough of them to occupy a large GPU.
constexpr int64_t kEnoughThreads = 1 << 17;

// A row is cut into spans of `lanes` * `turns` packets, and a thread takes every `lanes`th of one.
struct Rows {
  uint8_t *out;
  Parameters parameters;
  nbk_fill_source source;
  int element_shift;  // The logarithm of an element's bits.
  int draw_bits;
  int lane_shift;  // And of `lanes`.
  int turns;
  int block_step;  // In the stream, from one of a thread's packets to the next.
  int64_t row_bits;
  int64_t threads;
  Divisor spans_per_row;
  Walker rows;
};

// Stores the bits from `begin` to `end` - 1 of a packet.
__device__ __noinline__ void store_part(uint8_t *out, Words packet, int begin, int end) {
#pragma unroll
  for (int i = 0; i < kPacketBits / 32; ++i) {
    const int from = nbk_max(begin, 32 * i);
    const int bits = nbk_min(end, 32 * i + 32) - from;
    if (bits > 0)
      nbk_write_bits(out, from, bits, packet.words[i] >> from % 32 & nbk_low_bits(bits));
  }
}

template <class S>
__global__ void __launch_bounds__(kThreads, kBlocksPerMultiprocessor)
    fill_rows(const __grid_constant__ Rows params) {
  allow_next_kernel();
  const int64_t thread = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  int64_t row = thread >> params.lane_shift;
  const int64_t span = params.spans_per_row.split(row);
  const int lane = static_cast<int>(thread) & ((1 << params.lane_shift) - 1);
  const nbk_place start = params.rows.at(row);
  const int64_t start_bit = start.out * params.parameters.rule.format.bits;
  const auto lead =
      static_cast<int>((reinterpret_cast<uintptr_t>(params.out) * 8 + start_bit) % kPacketBits);
  // Where the thread's first packet starts in its row. Only a row's own first one starts before it.
  const int64_t bit = ((span * params.turns << params.lane_shift) + lane) * kPacketBits - lead;
  const int64_t index = start.in + (bit >> params.element_shift);
  const int step = kPacketBits << params.lane_shift;
  uint8_t *out = params.out + ((start_bit + bit) >> 3);
  int begin = bit < 0 ? lead : 0;
  const int all_turns = params.turns * step;
  int left =
      thread < params.threads ? static_cast<int>(nbk_min(params.row_bits - bit, all_turns)) : 0;

  wait_for_earlier_kernels();
  Draws draws = {params.source.seed,
                 nbk_stream_advance(nbk_stream_start(&params.source), index * params.draw_bits),
                 (index & 1) != 0};
  // Most warps have only whole packets that start a block. Their loop is the same for every lane,
  // so the round keys stay in uniform registers instead of being derived for each packet.
  const bool plain = begin == 0 && left == all_turns && draws.first.bit == 0 && !draws.odd;
  if (__all_sync(kWholeWarp, plain)) {
#pragma unroll 1
    for (int turn = 0; turn < params.turns; ++turn) {
      const nbk_stream_place first = {
          draws.first.block + static_cast<uint32_t>(turn * params.block_step), 0};
      S::sample(params.parameters, {draws.seed, first, false})
          .store(out + static_cast<uint32_t>(turn * (step / 8)));
    }
    return;
  }
#pragma unroll 1
  for (; left > 0; left -= step) {
    const Words packet = S::sample(params.parameters, draws);
    if (begin == 0 && left >= kPacketBits) {
      packet.store(out);
    } else {
      store_part(out, packet, begin, left);
      begin = 0;
    }
    out += step / 8;
    draws.first.block += params.block_step;
  }
}

struct Variant {
  bool (*serves)(const nbk_fill_rule &);
  Kernel<Rows> kernel;

  template <class S>
  static constexpr Variant of() {
    return {S::serves, fill_rows<S>};
  }
};

#define NBK_VARIANT(method, dtype) Variant::of<Sampler<NBK_FILL_##method, NBK_##dtype>>(),
constexpr Variant kVariants[] = {Variant::of<ConstantSampler>(), Variant::of<MaskedSampler>(),
                                 NBK_FILL_VARIANTS(NBK_VARIANT)};
#undef NBK_VARIANT

Kernel<Rows> find_kernel(const nbk_fill_rule &rule) {
  for (const Variant &variant : kVariants) {
    if (variant.serves(rule)) return variant.kernel;
  }
  return nullptr;
}

// The most bits that lie between an aligned address and the start of a row.
int64_t longest_lead(const nbk_fill_plan &plan, const nbk_walk &rows) {
  const int bits = plan.rule.format.bits;
  for (int i = 0; i < rows.rank; ++i) {
    if (rows.axes[i].step.out * bits % kPacketBits != 0) return kPacketBits - bits;
  }
  const auto start_bit = static_cast<uintptr_t>(rows.start.out * bits);
  return static_cast<int64_t>((reinterpret_cast<uintptr_t>(plan.out) * 8 + start_bit) %
                              kPacketBits);
}

}  // namespace

bool suits_rows(const nbk_fill_plan &plan) {
  const nbk_walk &walk = plan.walk;
  const int bits = plan.rule.format.bits;
  bool suits = find_kernel(plan.rule) && kPacketBits % bits == 0 &&
               reinterpret_cast<uintptr_t>(plan.out) * 8 % bits == 0 &&
               walk.axes[0].step.out == 1 && walk.axes[0].step.in == 1;
  // No two rows may share a byte.
  for (int i = 1; i < walk.rank; ++i) {
    suits &= walk.start.out * bits % 8 == 0 && walk.axes[i].step.out * bits % 8 == 0;
  }
  return suits;
}

nbk_status launch_rows(const nbk_fill_plan &plan, const nbk_launch_context &context) {
  const int bits = plan.rule.format.bits;
  const int draw_bits = nbk_fill_draw_bits(plan.rule.method, plan.rule.format);
  nbk_walk rows = plan.walk;
  const int64_t row_bits = nbk_walk_take(&rows, 0).extent * bits;
  const int64_t row_count = nbk_walk_count(&rows);
  const int64_t packets = nbk_div_ceil(row_bits + longest_lead(plan, rows), kPacketBits);
  const int64_t most_turns =
      nbk_min(nbk_max(packets * row_count / kEnoughThreads, 2), kMostPacketsPerThread);
  // At least two lanes, which fill a sector of 32 bytes.
  int lane_shift = packets > 1 ? 1 : 0;
  while (1 << lane_shift < kThreads && most_turns << lane_shift < packets) ++lane_shift;
  const int64_t spans = nbk_div_ceil(packets, most_turns << lane_shift);
  const Rows params = {plan.out,
                       Parameters(plan.rule),
                       plan.source,
                       /*element_shift=*/__builtin_ctz(bits),
                       draw_bits,
                       lane_shift,
                       /*turns=*/static_cast<int>(nbk_div_ceil(packets, spans << lane_shift)),
                       /*block_step=*/draw_bits / bits << lane_shift,
                       row_bits,
                       /*threads=*/row_count * spans << lane_shift,
                       Divisor(spans),
                       Walker(rows)};
  return launch(context, find_kernel(plan.rule), nbk_div_ceil(params.threads, kThreads), kThreads,
                params);
}

nbk_status preload_rows(nbk_queue queue) {
  for (const Variant &variant : kVariants) NBK_TRY(preload(queue, variant.kernel));
  return NBK_OK;
}

}  // namespace nbk::fill
