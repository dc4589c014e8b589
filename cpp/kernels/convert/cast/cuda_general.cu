// The casts that the other kernels leave: sub-byte elements, elements that are not aligned to their
// own size, strided outputs, and more rows than 31 bits can count.
//
// A thread takes a group of consecutive steps of the walk. Eight elements fill whole bytes in every
// format, so groups of eight give each thread its own bytes of a sub-byte output, and move as one
// packet where they are contiguous and aligned. Otherwise groups of one keep a warp's accesses
// close.
#include "cpp/kernels/common/device/element.cuh"
#include "cpp/kernels/convert/cast/variant.cuh"

namespace nbk::cast {
namespace {

constexpr int kThreads = 256;
// With one small load in flight for each thread, only many threads keep memory busy.
constexpr int kBlocksPerMultiprocessor = 6;
constexpr int kGroup = kWholeByteGroup;

struct General {
  uint8_t *out;
  const uint8_t *in;
  Conversion conversion;
  Groups groups;
  bool stores_packets;  // Whether each full group lies in one row, as an aligned packet of output.
  bool loads_packets;   // And of input.
  int64_t in_step;
  Walker walk;
};

__device__ __forceinline__ void cast_packet(const General &params, int64_t first) {
  const Conversion &how = params.conversion;
  const nbk_place at = params.walk.at(first);
  float values[kGroup] = {};
  with_constant_bits(how.from.bits, [&](auto bits) {
    Packet<decltype(bits)::value, kGroup> packet;
    if (params.loads_packets) {
      packet.load(params.in + (at.in * decltype(bits)::value >> 3));
    } else {
#pragma unroll
      for (int i = 0; i < kGroup; ++i) {
        packet.set(i,
                   nbk_read_element(params.in, at.in + i * params.in_step, decltype(bits)::value));
      }
    }
    decode(how.from.dtype, packet, values);
  });
  with_constant_bits(how.to.bits, [&](auto bits) {
    encode<decltype(bits)::value>(how.to.dtype, values, how.overflow, how.rounding)
        .store(params.out + (at.out * decltype(bits)::value >> 3));
  });
}

__device__ __forceinline__ void cast_elements(const General &params, int64_t first, int count) {
  const Conversion &how = params.conversion;
  const int bits = how.to.bits;
  uint64_t packed = 0;
  nbk_place at = {};
#pragma unroll 1
  for (int i = count - 1; i >= 0; --i) {
    at = params.walk.at(first + i);
    const uint64_t code =
        nbk_convert(how.to, how.from, read_element(params.in, at.in, how.from.bits), how.overflow,
                    how.rounding);
    if (bits >= 8) {
      write_element(params.out, at.out, bits, code);
    } else {
      packed = packed << bits | code;
    }
  }
  if (bits < 8) nbk_write_bits(params.out, at.out * bits, count * bits, packed);
}

__global__ void __launch_bounds__(kThreads, kBlocksPerMultiprocessor)
    cast_general(const __grid_constant__ General params) {
  allow_next_kernel();
  wait_for_earlier_kernels();
  const int64_t thread = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  if (thread >= params.groups.count()) return;
  const auto [first, count] = params.groups.at(thread);
  if (params.stores_packets && count == kGroup) {
    cast_packet(params, first);
  } else {
    cast_elements(params, first, count);
  }
}

// Whether one side is contiguous along axis 0, with each group of each row aligned as a packet.
bool is_packed(const nbk_walk &walk, int64_t nbk_place::*side, const void *data, nbk_format format,
               int lead) {
  const int alignment_bits = 8 * nbk_gcd(format.bits, kWidestAccess);
  const uintptr_t first_bit = reinterpret_cast<uintptr_t>(data) * 8 +
                              static_cast<uintptr_t>((walk.start.*side - lead) * format.bits);
  bool packed =
      nbk_is_narrow(format) && walk.axes[0].step.*side == 1 && first_bit % alignment_bits == 0;
  for (int i = 1; i < walk.rank; ++i) {
    packed &= walk.axes[i].step.*side * format.bits % alignment_bits == 0;
  }
  return packed;
}

}  // namespace

nbk_status launch_general(const nbk_cast_plan &plan, const nbk_launch_context &context) {
  const nbk_walk &walk = plan.walk;
  const int64_t count = nbk_walk_count(&walk);
  const int lead = Groups::lead_for(count, plan.run, kGroup, walk.start.out);
  // Rows that share no byte of the output can be runs of their own, so that no packet spans two.
  const bool stores_packets = nbk_is_narrow(plan.from) &&
                              is_packed(walk, &nbk_place::out, plan.out, plan.to, lead) &&
                              (plan.to.bits >= 8 || walk.rank == 1 || lead == 0);
  const int64_t run = stores_packets ? walk.axes[0].extent : plan.run;
  const Groups groups = stores_packets || plan.to.bits < 8
                            ? Groups(count, run, kGroup, lead)
                            : Groups(count, /*run=*/count, /*size=*/1, /*lead=*/0);
  const General params = {plan.out,
                          plan.in,
                          Conversion(plan),
                          groups,
                          stores_packets,
                          is_packed(walk, &nbk_place::in, plan.in, plan.from, lead),
                          walk.axes[0].step.in,
                          Walker(walk)};
  return launch(context, Kernel<General>{cast_general}, nbk_div_ceil(groups.count(), kThreads),
                kThreads, params);
}

nbk_status preload_general(nbk_queue queue) {
  return preload(queue, Kernel<General>{cast_general});
}

}  // namespace nbk::cast
