// The fills that the row kernels leave, element by element with a run-time rule and codec.
//
// A thread takes a group of consecutive steps of the walk. Eight elements fill whole bytes in every
// format, so groups of eight give each thread its own bytes of a sub-byte output. Other formats go
// in pairs, which often share a Philox block and still keep a warp's stores close.
#include <nibkern/types/arithmetic.h>

#include "cpp/kernels/common/device/element.cuh"
#include "cpp/kernels/common/device/index.cuh"
#include "cpp/kernels/common/device/launch.cuh"
#include "cpp/kernels/convert/fill/launchers.cuh"
#include "cpp/kernels/convert/fill/sample.h"

namespace nbk::fill {
namespace {

constexpr int kThreads = 256;

struct General {
  uint8_t *out;
  nbk_fill_rule rule;
  nbk_fill_source source;
  Groups groups;
  Walker walk;
};

__global__ void __launch_bounds__(kThreads) fill_general(const __grid_constant__ General params) {
  allow_next_kernel();
  wait_for_earlier_kernels();
  const int64_t thread = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  if (thread >= params.groups.count()) return;
  const auto [first, count] = params.groups.at(thread);
  const int bits = params.rule.format.bits;
  nbk_stream stream = nbk_stream_open(&params.source);
  uint64_t packed = 0;
  nbk_place at = {};
#pragma unroll 1
  for (int i = count - 1; i >= 0; --i) {
    at = params.walk.at(first + i);
    const uint64_t code = nbk_fill_code(&params.rule, &stream, at.in);
    if (bits >= 8) {
      write_element(params.out, at.out, bits, code);
    } else {
      packed = packed << bits | code;
    }
  }
  if (bits < 8) nbk_write_bits(params.out, at.out * bits, count * bits, packed);
}

}  // namespace

nbk_status launch_general(const nbk_fill_plan &plan, const nbk_launch_context &context) {
  const int64_t count = nbk_walk_count(&plan.walk);
  const bool is_sub_byte = plan.rule.format.bits < 8;
  const int size = is_sub_byte ? kWholeByteGroup : 2;
  const int64_t run = is_sub_byte ? plan.run : count;
  const Groups groups(count, run, size, Groups::lead_for(count, run, size, plan.walk.start.out));
  const General params = {plan.out, plan.rule, plan.source, groups, Walker(plan.walk)};
  return launch(context, Kernel<General>{fill_general}, nbk_div_ceil(groups.count(), kThreads),
                kThreads, params);
}

nbk_status preload_general(nbk_queue queue) {
  return preload(queue, Kernel<General>{fill_general});
}

}  // namespace nbk::fill
