// Any cast at all, with the formats known only at run time.
//
// A thread takes a group of consecutive steps of the walk. Eight elements fill whole bytes in every
// format, so groups of eight give each thread its own bytes of a sub-byte output, and move as one
// packet where they are contiguous and aligned. Otherwise groups of one keep a warp's accesses
// close.
#include "cpp/kernels/cast/variant.cuh"
#include "cpp/kernels/common/codec.cuh"
#include "cpp/kernels/common/element.h"

namespace nbk::cast {
namespace {

constexpr int kThreads = 256;
constexpr int kGroup = 8;

struct General {
  uint8_t *out;
  const uint8_t *in;
  nbk_format to;
  nbk_format from;
  nbk_overflow overflow;
  nbk_rounding rounding;
  int group;
  int lead;  // The elements that each run's first group lacks.
  int64_t run;
  int64_t groups;
  Divisor groups_per_run;
  bool has_packets;  // Whether every full group is one contiguous, aligned packet on both sides.
  Walker walk;
};

__device__ __forceinline__ bool is_natural(const void *data, int bits) {
  return bits >= 8 && (reinterpret_cast<uintptr_t>(data) & (bits / 8 - 1)) == 0;
}

__device__ __forceinline__ uint64_t read(const uint8_t *data, int64_t position, int bits) {
  if (!is_natural(data, bits) || bits == 8) return nbk_read_element(data, position, bits);
  if (bits == 16) return reinterpret_cast<const uint16_t *>(data)[position];
  if (bits == 32) return reinterpret_cast<const uint32_t *>(data)[position];
  return reinterpret_cast<const uint64_t *>(data)[position];
}

__device__ __forceinline__ void write(uint8_t *data, int64_t position, int bits, uint64_t code) {
  if (!is_natural(data, bits) || bits == 8) {
    nbk_write_bits(data, position * bits, bits, code);
  } else if (bits == 16) {
    reinterpret_cast<uint16_t *>(data)[position] = static_cast<uint16_t>(code);
  } else if (bits == 32) {
    reinterpret_cast<uint32_t *>(data)[position] = static_cast<uint32_t>(code);
  } else {
    reinterpret_cast<uint64_t *>(data)[position] = code;
  }
}

__device__ __forceinline__ void cast_packet(const General &job, int64_t first) {
  const nbk_place at = job.walk.at(first);
  float values[kGroup] = {};
  load_floats(job.from.dtype, job.in + (at.in * job.from.bits >> 3), values);
  if (job.rounding == NBK_ROUND_TOWARD_ZERO) {
#pragma unroll
    for (float &value : values) value = truncf(value);
  }
  store_floats(job.to.dtype, job.out + (at.out * job.to.bits >> 3), values, job.overflow);
}

__device__ __forceinline__ void cast_elements(const General &job, int64_t first, int count) {
  const int bits = job.to.bits;
  uint64_t packed = 0;
  nbk_place at = {};
#pragma unroll 1
  for (int i = count - 1; i >= 0; --i) {
    at = job.walk.at(first + i);
    const uint64_t code = nbk_convert(job.to, job.from, read(job.in, at.in, job.from.bits),
                                      job.overflow, job.rounding);
    if (bits >= 8) {
      write(job.out, at.out, bits, code);
    } else {
      packed = packed << bits | code;
    }
  }
  if (bits < 8) nbk_write_bits(job.out, at.out * bits, count * bits, packed);
}

__global__ void __launch_bounds__(kThreads) cast_general(const __grid_constant__ General job) {
  allow_next_kernel();
  wait_for_earlier_kernels();
  int64_t run = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  if (run >= job.groups) return;
  const int64_t unclipped = job.groups_per_run.split(run) * job.group - job.lead;
  const int64_t begin = nbk_max(unclipped, 0);
  const int count = static_cast<int>(nbk_min(unclipped + job.group, job.run) - begin);
  if (job.has_packets && count == kGroup) {
    cast_packet(job, run * job.run + begin);
  } else {
    cast_elements(job, run * job.run + begin, count);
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

nbk_status launch_general(const nbk_cast_plan &plan, const nbk_site &site) {
  const nbk_walk &walk = plan.walk;
  const int64_t count = nbk_walk_count(&walk);
  // A lone run may start anywhere, so its groups are cut at the output's multiples of eight.
  const int lead = plan.run == count ? static_cast<int>(walk.start.out & (kGroup - 1)) : 0;
  // Rows that are whole bytes of the output can be runs of their own, so that no packet spans two.
  const bool has_packets = is_packed(walk, &nbk_place::out, plan.out, plan.to, lead) &&
                           is_packed(walk, &nbk_place::in, plan.in, plan.from, lead) &&
                           (plan.to.bits >= 8 || walk.rank == 1 || lead == 0);
  General job = {plan.out,    plan.in,    plan.to,       plan.from,    plan.overflow, plan.rounding,
                 /*group=*/1, /*lead=*/0, /*run=*/count, /*groups=*/0, Divisor(),     has_packets,
                 Walker(walk)};
  if (has_packets || plan.to.bits < 8) {
    job.group = kGroup;
    job.lead = lead;
    job.run = has_packets ? walk.axes[0].extent : plan.run;
  }
  job.groups_per_run = Divisor(nbk_div_ceil(job.run + job.lead, job.group));
  job.groups = job.groups_per_run.value() * (count / job.run);
  return launch(site, Kernel<General>{cast_general}, nbk_div_ceil(job.groups, kThreads), kThreads,
                job);
}

nbk_status preload_general(nbk_queue queue) {
  return preload(queue, Kernel<General>{cast_general});
}

}  // namespace nbk::cast
