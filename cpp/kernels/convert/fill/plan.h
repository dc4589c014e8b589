// A validated fill that has elements, as both back ends take it.
#ifndef CPP_KERNELS_CONVERT_FILL_PLAN_H
#define CPP_KERNELS_CONVERT_FILL_PLAN_H

#include "cpp/kernels/common/host/context.h"
#include "cpp/kernels/convert/fill/rule.h"
#include "cpp/tensor/walk.h"

NBK_BEGIN_C

// X(method, format): what has a GPU kernel of its own, beside the one for constants and the one for
// masked draws. An unsigned format serves its signed twin too.
// clang-format off
#define NBK_FILL_VARIANTS(X)                                                                 \
  X(UNIFORM, F32) X(UNIFORM, F16) X(UNIFORM, BF16) X(UNIFORM, F8_E4M3) X(UNIFORM, F8_E5M2)   \
  X(NORMAL, F32)  X(NORMAL, F16)  X(NORMAL, BF16)  X(NORMAL, F8_E4M3)  X(NORMAL, F8_E5M2)    \
  X(SCALED, U4)   X(SCALED, U8)   X(SCALED, U16)   X(SCALED, U32)      X(SCALED, U64)
// clang-format on

typedef struct nbk_fill_source {
  uint64_t seed;
  uint64_t offset;
  const uint8_t *added_offset;  // NULL, or 8 bytes at any alignment where the op runs.
} nbk_fill_source;

typedef struct nbk_fill_plan {
  uint8_t *out;
  nbk_fill_rule rule;
  nbk_fill_source source;
  nbk_walk walk;  // Its input side is the elements' indices.
  int64_t run;    // See nbk_find_run.
} nbk_fill_plan;

void nbk_fill_cpu(const nbk_fill_plan *plan);
nbk_status nbk_fill_cuda(const nbk_fill_plan *plan, const nbk_launch_context *context);
nbk_status nbk_fill_cuda_load(nbk_queue queue);

NBK_END_C

#endif  // CPP_KERNELS_CONVERT_FILL_PLAN_H
