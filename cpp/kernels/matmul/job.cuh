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
  float epsilon;
};

// The scales, zero points or offsets of a matrix that is used in place.
struct Factors {
  nbk_part part;
  int64_t row_step;
};

struct Matrix {
  nbk_rows source;  // The codes, or a row of records for each tile.
  nbk_rows bias;
  nbk_part tensor_scale;
  bool divides;
  nbk_part table;
  Divisor group_rows;
  Divisor group_columns;
  Factors scales;
  Factors zero_points;
  Factors offsets;
};

// What a producer copies in each round, as bytes of one row.
struct Feed {
  int32_t to;
  int32_t to_pitch;
  int32_t stage_bytes;
  int32_t round_bytes;
  int32_t last_bytes;
  int32_t last_padded_bytes;
};

struct Job {
  nbk_geometry geometry;
  nbk_tiling tiling;
  Feed feeds[2];  // The weights, and x.
  Divisor token_blocks;
  Divisor quads;  // Runs of four in a block's part of a row of `out`.
  int64_t tokens;
  int32_t rows;
  int32_t columns;
  int32_t matrices;
  bool constant_weights;
  bool is_packed;
  bool gathers_codes;
  bool gathers_factors;  // At every step: they are in place, and change along a row.
  bool is_signs;
  nbk_activation activation;
  Input input;
  nbk_rows out;
  nbk_rows residual;
  nbk_format codes;
  uint32_t *device_status;
  Matrix matrix[2];
};

// One of NBK_MATMUL_VARIANTS, by its place in that list.
Kernel<Job> f16_kernel(int variant);
Kernel<Job> bf16_kernel(int variant);

// Writes x to `to`, normalised and in the order of the slots.
nbk_status prepare_input(const nbk_matmul_plan &plan, const nbk_site &site, const nbk_rows &to);
nbk_status preload_prepare_input(nbk_queue queue);

}  // namespace nbk

#endif  // CPP_KERNELS_MATMUL_JOB_CUH
