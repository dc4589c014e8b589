// A validated packing that has elements, as the back ends take it.
#ifndef CPP_KERNELS_MATMUL_PACK_PLAN_H
#define CPP_KERNELS_MATMUL_PACK_PLAN_H

#include "cpp/kernels/common/weight/desc.h"

NBK_BEGIN_C

// Some rows of a matrix, for rows 0 to 7 of the packed tiles or for rows 8 to 15. A lane then has a
// row of each half, which lets a stack of experts put a gate beside its up.
typedef struct nbk_half_rows {
  int32_t half;
  int32_t first;
  int32_t step;  // 0 packs all rows as they are.
  int32_t count;
} nbk_half_rows;

typedef struct nbk_pack_plan {
  nbk_quantized_layout in;
  nbk_matrix out;
  nbk_weight_layout layout;
  nbk_half_rows only;
} nbk_pack_plan;

// The CPU multiplies any quantized view, so its packing is a copy of each view.
int64_t nbk_cpu_packed_bytes(const nbk_quantized *in);
// `desc` has its aligned buffer, and the views that `in` lays out. They become those of the copies.
nbk_status nbk_pack_cpu(const char *op, const nbk_quantized_layout *in, nbk_weight_desc *desc);

// Its steps. The first refuses a group index that overfills a group, and the second moves the
// desc's views into its buffer. The third copies between host views of one format and shape.
nbk_status nbk_check_group_sizes(const char *op, const nbk_quantized_layout *in);
void nbk_cpu_place_views(nbk_weight_desc *desc);
void nbk_cpu_copy_codes(const nbk_view *to, const nbk_view *from);

nbk_status nbk_check_buffer(const char *op, const nbk_view *buffer);
// Gives `desc` its home, and the `bytes` of a checked `buffer` from its first aligned address on.
// `what` is the thing that needs them, for the message.
nbk_status nbk_take_buffer(const char *op, const char *what, const nbk_view *buffer, int64_t bytes,
                           bool on_gpu, nbk_weight_desc *desc);

nbk_status nbk_pack_cuda(const nbk_pack_plan *plan, const nbk_launch_context *context);
nbk_status nbk_pack_cuda_load(nbk_queue queue);

NBK_END_C

#endif  // CPP_KERNELS_MATMUL_PACK_PLAN_H
