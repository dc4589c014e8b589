// The arguments of the matmul kernels.
#ifndef CPP_KERNELS_MATMUL_JOB_CUH
#define CPP_KERNELS_MATMUL_JOB_CUH

#include "cpp/kernels/common/index.cuh"
#include "cpp/kernels/common/launch.cuh"
#include "cpp/kernels/matmul/geometry.h"

namespace nbk {

struct Input {
  nbk_rows x;
  nbk_rows norm;
  int32_t columns;
  float per_column;
  float epsilon;
};

inline Input input_of(const nbk_matmul_plan &plan) {
  return {plan.x, plan.norm, plan.columns, 1.0F / static_cast<float>(plan.columns), plan.epsilon};
}

// The scales, zero points or offsets of a matrix that is used in place.
struct Factors {
  nbk_part part;
  int64_t row_step;
};

struct Matrix {
  nbk_rows source;  // The codes, or the records as one row.
  bool has_tile_map;
  nbk_rows bias;
  nbk_rows row_scales;  // With scales_at_end.
  nbk_part tensor_scale;
  bool divides;
  nbk_part table;
  Divisor group_rows;
  Divisor group_columns;
  Factors scales;
  Factors zero_points;
  Factors offsets;
};

struct Job {
  nbk_geometry geometry;
  nbk_tiling tiling;
  Divisor token_blocks;
  Divisor quads;  // Runs of four in a block's part of a row of `out`.
  int64_t tokens;
  int32_t rows;
  int32_t columns;
  int32_t matrices;
  int32_t token_stride;    // Between the tokens that one thread finishes.
  int32_t whole_x_rounds;  // That take one bulk copy for each token.
  bool constant_weights;
  bool is_packed;
  bool scales_at_end;   // One for each row, in place: waiting for them would stall the start.
  bool streams_scales;  // A float for each row and step, in place, and nothing else.
  bool gathers_codes;
  bool gathers_factors;  // Any others in place that change along a row.
  bool is_signs;
  nbk_activation activation;
  Input input;
  nbk_rows out;
  nbk_rows residual;
  nbk_format codes;
  nbk_faults faults;
  Matrix matrix[2];
  nbk_tile_map tile_maps[2];
};

// Twice the place in NBK_MATMUL_VARIANTS, plus one for 4-bit weights.
Kernel<Job> f16_kernel(int index);
Kernel<Job> bf16_kernel(int index);

// Writes x to `to`, normalised and in the order of the slots.
nbk_status prepare_input(const nbk_matmul_plan &plan, const nbk_site &site, const nbk_rows &to);
nbk_status preload_prepare_input(nbk_queue queue);

}  // namespace nbk

#endif  // CPP_KERNELS_MATMUL_JOB_CUH
