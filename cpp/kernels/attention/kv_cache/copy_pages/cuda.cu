// A thread moves one unit, the widest access that its part's addresses allow.
#include "cpp/kernels/attention/kv_cache/copy_pages/plan.h"
#include "cpp/kernels/common/device/index.cuh"
#include "cpp/kernels/common/device/launch.cuh"
#include "cpp/kernels/common/device/packet.cuh"

namespace nbk::copy_pages {
namespace {

constexpr int kThreads = 256;

// The threads of one part.
struct Section {
  Divisor units;  // Of one run.
  Divisor runs;
  int64_t first_block = INT64_MAX;
  int unit = 1;
};

struct Params {
  nbk_copy_pages_plan plan;
  Divisor heads;
  Divisor page_size;
  Section sections[NBK_PAGE_PARTS];
};

template <int kBytes>
__device__ __forceinline__ void move(uint8_t *out, const uint8_t *in) {
  *reinterpret_cast<Access<kBytes> *>(out) = *reinterpret_cast<const Access<kBytes> *>(in);
}

__global__ void __launch_bounds__(kThreads) copy_units(const __grid_constant__ Params params) {
  allow_next_kernel();
  const int which = (blockIdx.x >= params.sections[1].first_block) +
                    (blockIdx.x >= params.sections[2].first_block);
  const Section &section = params.sections[which];
  const nbk_page_part &part = params.plan.parts[which];
  int64_t index = (blockIdx.x - section.first_block) * kThreads + threadIdx.x;
  const int64_t byte = section.units.split(index) * section.unit;
  const int64_t run = section.runs.split(index);
  const int64_t head = params.heads.split(index);
  const int64_t token = params.page_size.split(index);
  wait_for_earlier_kernels();
  int64_t out_page;
  int64_t in_page;
  if (index >= params.plan.copies) return;
  const nbk_page_action action = nbk_find_pages(&params.plan, index, &out_page, &in_page);
  if (action == NBK_SKIP_PAGE) return;
  uint8_t *out = nbk_run_address(&part.out, out_page, token, head, run) + byte;
  if (action == NBK_POISON_PAGE) {
#pragma unroll 1
    for (int i = 0; i < section.unit; ++i) out[i] = 0xFF;
    return;
  }
  const uint8_t *in = nbk_run_address(&part.in, in_page, token, head, run) + byte;
  switch (section.unit) {
    case 16: return move<16>(out, in);
    case 8: return move<8>(out, in);
    case 4: return move<4>(out, in);
    case 2: return move<2>(out, in);
    default: return move<1>(out, in);
  }
}

int unit_of(const nbk_page_part &part) {
  uint64_t bits = reinterpret_cast<uintptr_t>(part.out.start) |
                  reinterpret_cast<uintptr_t>(part.in.start) |
                  static_cast<uint64_t>(part.width | kWidestAccess);
  for (int i = 0; i < (part.runs > 1 ? 4 : 3); ++i)
    bits |= static_cast<uint64_t>(part.out.steps[i] | part.in.steps[i]);
  return static_cast<int>(bits & -bits);
}

}  // namespace
}  // namespace nbk::copy_pages

nbk_status nbk_copy_pages_cuda(const nbk_copy_pages_plan *plan, const nbk_launch_context *context) {
  using namespace nbk;
  using namespace nbk::copy_pages;
  Params params = {*plan, Divisor(plan->heads), Divisor(plan->page_size), {}};
  int64_t blocks = 0;
  for (int i = 0; i < plan->part_count; ++i) {
    const nbk_page_part &part = plan->parts[i];
    const int unit = unit_of(part);
    params.sections[i] = {Divisor(part.width / unit), Divisor(part.runs), blocks, unit};
    blocks += nbk_div_ceil(
        plan->copies * plan->page_size * plan->heads * part.runs * (part.width / unit), kThreads);
  }
  return launch(*context, copy_units, blocks, kThreads, params);
}

nbk_status nbk_copy_pages_cuda_load(nbk_queue queue) {
  return nbk::preload(queue, nbk::copy_pages::copy_units);
}
