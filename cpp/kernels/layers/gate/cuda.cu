#include "cpp/kernels/common/device/index.cuh"
#include "cpp/kernels/common/device/launch.cuh"
#include "cpp/kernels/common/device/rows.cuh"
#include "cpp/kernels/layers/gate/plan.h"

namespace nbk::gate {
namespace {

constexpr int kThreads = 256;
constexpr int kPacket = 8;

struct Params {
  nbk_gate_plan plan;
  Divisor packets;  // Of a row.
};

__global__ void __launch_bounds__(kThreads) gate_packets(const __grid_constant__ Params params) {
  const nbk_gate_plan &plan = params.plan;
  allow_next_kernel();
  int64_t row = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  const int64_t column = params.packets.split(row) * kPacket;
  const auto count = static_cast<int>(nbk_min(plan.columns - column, kPacket));
  wait_for_earlier_kernels();
  if (row >= plan.rows) return;
  auto values = read_floats<kPacket>(plan.gate, nbk_address_in(&plan.gate, row, column), count);
  const auto up = read_floats<kPacket>(plan.up, nbk_address_in(&plan.up, row, column), count);
#pragma unroll
  for (int i = 0; i < kPacket; ++i)
    values.of[i] = nbk_activate_pair(plan.activation, plan.limit, values.of[i], up.of[i]);
  write_floats(plan.out, nbk_address_in(&plan.out, row, column), count, values,
               NBK_OVERFLOW_NONFINITE);
}

constexpr Kernel<Params> kKernel = gate_packets;

}  // namespace
}  // namespace nbk::gate

nbk_status nbk_gate_cuda(const nbk_gate_plan *plan, const nbk_launch_context *context) {
  using namespace nbk;
  using namespace nbk::gate;
  const int64_t packets = nbk_div_ceil(plan->columns, kPacket);
  return launch(*context, kKernel, nbk_div_ceil(plan->rows * packets, kThreads), kThreads,
                Params{*plan, Divisor(packets)});
}

nbk_status nbk_gate_cuda_load(nbk_queue queue) { return nbk::preload(queue, nbk::gate::kKernel); }
