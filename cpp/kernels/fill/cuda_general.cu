// The fills that the row kernels leave, element by element with a run-time rule and codec.
//
// A thread takes a group of consecutive steps of the walk. Eight elements fill whole bytes in every
// format, so groups of eight give each thread its own bytes of a sub-byte output. Other formats go
// in pairs, which often share a Philox block and still keep a warp's stores close.
#include <nibkern/types/arithmetic.h>

#include "cpp/kernels/common/element.cuh"
#include "cpp/kernels/common/index.cuh"
#include "cpp/kernels/common/launch.cuh"
#include "cpp/kernels/fill/launchers.cuh"
#include "cpp/kernels/fill/sample.h"

namespace nbk::fill {
namespace {

constexpr int kThreads = 256;
constexpr int kSubByteGroup = 8;

struct General {
  uint8_t *out;
  nbk_fill_rule rule;
  nbk_fill_source source;
  int group;
  int lead;  // The elements that each run's first group lacks.
  int64_t run;
  int64_t groups;
  Divisor groups_per_run;
  Walker walk;
};

__global__ void __launch_bounds__(kThreads) fill_general(const __grid_constant__ General job) {
  allow_next_kernel();
  wait_for_earlier_kernels();
  int64_t run = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  if (run >= job.groups) return;
  const int64_t unclipped = job.groups_per_run.split(run) * job.group - job.lead;
  const int64_t begin = nbk_max(unclipped, 0);
  const int count = static_cast<int>(nbk_min(unclipped + job.group, job.run) - begin);
  const int bits = job.rule.format.bits;
  nbk_stream stream = nbk_stream_open(&job.source);
  uint64_t packed = 0;
  nbk_place at = {};
#pragma unroll 1
  for (int i = count - 1; i >= 0; --i) {
    at = job.walk.at(run * job.run + begin + i);
    const uint64_t code = nbk_fill_code(&job.rule, &stream, at.in);
    if (bits >= 8) {
      write_element(job.out, at.out, bits, code);
    } else {
      packed = packed << bits | code;
    }
  }
  if (bits < 8) nbk_write_bits(job.out, at.out * bits, count * bits, packed);
}

}  // namespace

nbk_status launch_general(const nbk_fill_plan &plan, const nbk_site &site) {
  const int64_t count = nbk_walk_count(&plan.walk);
  const bool is_sub_byte = plan.rule.format.bits < 8;
  const int group = is_sub_byte ? kSubByteGroup : 2;
  const int64_t run = is_sub_byte ? plan.run : count;
  // A lone run may start anywhere, so its groups are cut at the output's multiples of their size.
  const int lead = run == count ? static_cast<int>(plan.walk.start.out & (group - 1)) : 0;
  const int64_t per_run = nbk_div_ceil(run + lead, group);
  const General job = {
      plan.out,         plan.rule,        plan.source, group, lead, run, per_run * (count / run),
      Divisor(per_run), Walker(plan.walk)};
  return launch(site, Kernel<General>{fill_general}, nbk_div_ceil(job.groups, kThreads), kThreads,
                job);
}

nbk_status preload_general(nbk_queue queue) {
  return preload(queue, Kernel<General>{fill_general});
}

}  // namespace nbk::fill
