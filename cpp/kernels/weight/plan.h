// Packing and dequantizing, validated and with elements, as the back ends take them.
#ifndef CPP_KERNELS_WEIGHT_PLAN_H
#define CPP_KERNELS_WEIGHT_PLAN_H

#include "cpp/kernels/weight/form.h"

NBK_BEGIN_C

typedef struct nbk_pack_plan {
  nbk_quantized_layout in;
  nbk_matrix out;
  nbk_tiling tiling;
} nbk_pack_plan;

typedef struct nbk_unpack_plan {
  nbk_matrix in;
  nbk_tiling tiling;
  nbk_rows out;
  nbk_overflow overflow;  // Never the default.
} nbk_unpack_plan;

// The CPU multiplies any quantized view, so its packing is a copy of each view.
int64_t nbk_cpu_packed_bytes(const nbk_quantized *in);
// `form` has its aligned buffer, and the views that `in` lays out. They become those of the copies.
nbk_status nbk_pack_cpu(const char *op, const nbk_quantized_layout *in, nbk_weight_form *form);

nbk_status nbk_pack_cuda(const nbk_pack_plan *plan, const nbk_site *site);
nbk_status nbk_unpack_cuda(const nbk_unpack_plan *plan, const nbk_site *site);
nbk_status nbk_pack_cuda_load(nbk_queue queue);
nbk_status nbk_unpack_cuda_load(nbk_queue queue);

NBK_END_C

#endif  // CPP_KERNELS_WEIGHT_PLAN_H
