// What every matmul kernel is given. A variant adds its own fields to these.
#ifndef CPP_KERNELS_MATMUL_PARAMS_CUH
#define CPP_KERNELS_MATMUL_PARAMS_CUH

#include "cpp/kernels/common/device/index.cuh"
#include "cpp/kernels/common/device/launch.cuh"
#include "cpp/kernels/common/device/pipeline.cuh"
#include "cpp/kernels/common/device/rms.cuh"
#include "cpp/kernels/matmul/plan.h"
#include "cpp/kernels/matmul/shared_storage.h"

namespace nbk::matmul {

// The scales, zero points or offsets of a matrix that is used in place.
struct QuantPart {
  nbk_part part;
  int64_t row_step;
};

struct Matrix {
  nbk_rows source;  // The codes, or the packed tiles as one row.
  bool has_tensor_map;
  nbk_rows bias;
  nbk_rows row_scales;  // With scales_at_end.
  nbk_part tensor_scale;
  bool divides;
  nbk_part table;
  Divisor group_rows;
  Divisor group_columns;
  QuantPart scales;
  QuantPart zero_points;
  QuantPart offsets;
};

struct Params {
  nbk_weight_layout layout;
  int32_t rows;  // Of the whole weight.
  int32_t columns;
  int32_t matrices;
  bool constant_weights;
  bool is_packed;
  bool scales_at_end;  // One for each row, in place: waiting for them would stall the start.
  bool is_signs;
  nbk_activation activation;
  float limit;
  RmsInput input;
  nbk_rows out;
  nbk_rows residual;
  nbk_format codes;
  nbk_faults faults;
  Matrix matrix[2];
  nbk_tensor_map tensor_maps[2];
};

// For a kernel compiled for that architecture. From 90 on, matrices in place get tensor maps whose
// box is `box_rows` rows of one K tile.
nbk_status make_params(const nbk_matmul_plan &plan, nbk_queue queue, int32_t architecture,
                       int box_rows, Params &params);

// Whether x must go through the workspace, unless the kernel applies the norm itself.
inline bool needs_prepared_x(const nbk_matmul_plan &plan) {
  return plan.columns > 0 && (plan.norm.data || plan.layout.group_slots > 0);
}

// Launches the kernel that writes x to the workspace, normalised and in the order of the slots, and
// makes that the input of `params`.
nbk_status prepare_x(const nbk_matmul_plan &plan, const nbk_launch_context &context,
                     Params &params);
nbk_status load_prepare_x(nbk_queue queue);

// The addresses of the fields of nbk_matmul_shared.
struct SharedStorage {
  __device__ __forceinline__ static Stage stage(int index) {
    return Stage{shared_memory() + uint32_t{offsetof(nbk_matmul_shared, stages)}}.after(index);
  }
  __device__ __forceinline__ static Stage extra_barriers() {
    return {shared_memory() + uint32_t{offsetof(nbk_matmul_shared, extra_barriers)}};
  }
  __device__ __forceinline__ static uint32_t affines() {
    return shared_memory() + uint32_t{offsetof(nbk_matmul_shared, affines)};
  }
  __device__ __forceinline__ static uint32_t table() {
    return shared_memory() + uint32_t{offsetof(nbk_matmul_shared, table)};
  }
};

}  // namespace nbk::matmul

#endif  // CPP_KERNELS_MATMUL_PARAMS_CUH
