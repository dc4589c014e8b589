// Adds up each token's rows of y, in the order of its choices, and then the residual.
#include "cpp/kernels/common/device/rows.cuh"
#include "cpp/kernels/moe/params.cuh"

namespace nbk::moe {
namespace {

constexpr int kThreads = 128;
constexpr int kTogether = 8;  // Rows whose loads overlap.

struct Combination {
  const nbk_term *terms;
  nbk_rows y;
  nbk_rows out;
  nbk_rows residual;
  Divisor quads;  // Of a row.
  int32_t tokens;
  int32_t columns;
  int32_t per_token;
};

// A thread for each four outputs. The terms may be read at once: the sort has ended by the time
// that the kernel before this one starts.
__global__ void __launch_bounds__(kThreads) combine(const __grid_constant__ Combination params) {
  allow_next_kernel();
  int64_t token = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  const auto column = static_cast<int32_t>(params.quads.split(token) * 4);
  const int count = params.columns - column;
  const int pairs = token < params.tokens ? params.per_token : 0;
  const auto *own = reinterpret_cast<const int4 *>(params.terms + token * pairs);
  int2 terms[kTogether];  // The row, and the weight's bits.
  // Past the last the weight is -0, which leaves any sum as it is.
  const auto fetch = [&](int first) {
#pragma unroll
    for (int i = 0; i < kTogether; ++i) {
      terms[i] = first + i < pairs ? __ldcg(reinterpret_cast<const int2 *>(own + first + i))
                                   : int2{NBK_SKIPPED, INT32_MIN};
    }
  };
  fetch(0);
  wait_for_earlier_kernels();
  if (token >= params.tokens) return;
  Floats<4> sum = {};
  Floats<4> residual = {};
#pragma unroll 1
  for (int first = 0; first == 0 || first < pairs; first += kTogether) {
    if (first > 0) fetch(first);
    float4 y[kTogether];
#pragma unroll
    for (int i = 0; i < kTogether; ++i) {
      y[i] = {};
      if (terms[i].x >= 0)
        y[i] =
            __ldcs(reinterpret_cast<const float4 *>(nbk_address_in(&params.y, terms[i].x, column)));
    }
    if (first == 0 && params.residual.data) {
      residual =
          read_floats<4>(params.residual, nbk_address_in(&params.residual, token, column), count);
    }
#pragma unroll
    for (int i = 0; i < kTogether; ++i) {
      const float weight = __int_as_float(terms[i].y);
      sum = {fmaf(weight, y[i].x, sum.of[0]), fmaf(weight, y[i].y, sum.of[1]),
             fmaf(weight, y[i].z, sum.of[2]), fmaf(weight, y[i].w, sum.of[3])};
    }
  }
  for (int i = 0; i < 4; ++i) sum.of[i] = __fadd_rn(sum.of[i], residual.of[i]);
  write_floats(params.out, nbk_address_in(&params.out, token, column), count, sum,
               NBK_OVERFLOW_NONFINITE);
}

constexpr Kernel<Combination> kKernel = combine;

}  // namespace

nbk_status launch_combine(const nbk_moe_plan &plan, const nbk_moe_config &config,
                          const nbk_launch_context &context) {
  const int32_t quads = nbk_div_ceil(plan.down.rows, 4);
  const Combination params = {config.terms,   config.y,
                              plan.out,       plan.residual,
                              Divisor(quads), static_cast<int32_t>(plan.tokens),
                              plan.down.rows, nbk_pairs_per_token(&plan)};
  NBK_TRY(load_combine(context.queue));
  return launch(context, kKernel, nbk_div_ceil(plan.tokens * quads, kThreads), kThreads, params);
}

nbk_status load_combine(nbk_queue queue) {
  nbk_resources resources;
  return find_resources(queue, kKernel, NBK_FAVOUR_SHARED, &resources);
}

}  // namespace nbk::moe
