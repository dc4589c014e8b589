// A validated matmul whose output has elements, as both back ends take it.
#ifndef CPP_KERNELS_MATMUL_PLAN_H
#define CPP_KERNELS_MATMUL_PLAN_H

#include <nibkern/kernels/common/activation.h>

#include "cpp/kernels/common/weight/desc.h"

NBK_BEGIN_C

// Bytes from one entry of a batch to the next.
typedef struct nbk_batch_steps {
  int64_t x;
  int64_t out;
  int64_t residual;
} nbk_batch_steps;

typedef struct nbk_matmul_plan {
  int64_t tokens;   // M
  int32_t rows;     // N
  int32_t columns;  // K, which may be 0.
  nbk_rows out;
  nbk_rows x;
  nbk_rows residual;
  nbk_rows norm;
  float epsilon;
  nbk_activation activation;
  float limit;
  int32_t matrices;  // 2 with an `up`, which is the second.
  nbk_matrix matrix[2];
  nbk_rows bias[2];
  nbk_weight_layout layout;  // Of both.
  bool constant_weights;
  nbk_faults faults;  // Set only for a pair on a GPU.
  // With fp8 x: a row for each token, and a column for each `x_group` of K, a multiple of 128.
  nbk_rows x_scales;
  int32_t x_group;
  // Entry i of a batch takes N of the weight's rows from first_row + i * N. A bias, `out` and the
  // residual are indexed by the weight's row, so the steps of the last two allow for that.
  int32_t batch;
  int32_t first_row;
  int32_t weight_rows;
  nbk_batch_steps steps;
  // What is left of the workspace after the prepared x, at a multiple of 16. It may be nothing.
  uint8_t *spare;
  int64_t spare_bytes;
} nbk_matmul_plan;

// Whether a tensor map can describe the codes of one of the plan's matrices, in place.
static inline bool nbk_can_map_codes(const nbk_matmul_plan *plan, const nbk_rows *codes) {
  const int64_t width = (int64_t)plan->columns * nbk_dtype_bits(codes->dtype) / 8;
  return codes->has_packets && (plan->weight_rows == 1 ||
                                (codes->row_bytes >= width && codes->row_bytes < INT64_C(1) << 40));
}

// Whether the quant params of a matrix in place are a float for each row, or one for all.
static inline bool nbk_has_row_scales(const nbk_quantized_layout *quantized) {
  const nbk_grouped_axis *rows = &quantized->axes[1];
  return quantized->parts[NBK_PART_SCALES].format.bits >= 16 && quantized->axes[0].groups == 1 &&
         (rows->group == 1 || rows->groups == 1) && !quantized->parts[NBK_PART_ZERO_POINTS].data &&
         !quantized->parts[NBK_PART_OFFSETS].data;
}

// One entry of a batch, as a matmul of its own.
static inline nbk_matmul_plan nbk_batch_entry(const nbk_matmul_plan *plan, int32_t index) {
  nbk_matmul_plan entry = *plan;
  entry.batch = 1;
  entry.first_row += index * plan->rows;
  entry.out.data += index * plan->steps.out;
  if (plan->x.data) entry.x.data += index * plan->steps.x;
  if (plan->residual.data) entry.residual.data += index * plan->steps.residual;
  return entry;
}

// Checks that the ops which build on the matmul share. `codes` is the format of the weight `name`.
nbk_status nbk_check_fused_epsilon(const char *op, float epsilon, bool has_norm);
nbk_status nbk_check_x_format(const char *op, nbk_dtype x, const char *name, nbk_dtype codes);

// Refuses a pair whose tables or group indices differ.
nbk_status nbk_matmul_cpu(const char *op, const nbk_matmul_plan *plan);

nbk_status nbk_matmul_cuda(const nbk_matmul_plan *plan, const nbk_launch_context *context);
nbk_status nbk_matmul_cuda_load(nbk_queue queue);

NBK_END_C

#endif  // CPP_KERNELS_MATMUL_PLAN_H
