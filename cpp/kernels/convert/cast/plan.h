// A validated cast that has elements, as both back ends take it.
#ifndef CPP_KERNELS_CONVERT_CAST_PLAN_H
#define CPP_KERNELS_CONVERT_CAST_PLAN_H

#include <nibkern/types/scalar.h>

#include "cpp/kernels/common/host/context.h"
#include "cpp/tensor/walk.h"

NBK_BEGIN_C

// X(from, to): the pairs with GPU kernels of their own.
// clang-format off
#define NBK_CAST_VARIANTS(X)                                           \
  X(F16, F32)      X(BF16, F32)     X(F8_E4M3, F32)  X(F8_E5M2, F32)   \
  X(F32, F16)      X(BF16, F16)     X(F8_E4M3, F16)  X(F8_E5M2, F16)   \
  X(F32, BF16)     X(F16, BF16)     X(F8_E4M3, BF16) X(F8_E5M2, BF16)  \
  X(F32, F8_E4M3)  X(F16, F8_E4M3)  X(BF16, F8_E4M3)                   \
  X(F32, F8_E5M2)  X(F16, F8_E5M2)  X(BF16, F8_E5M2)                   \
  X(U8, U8)        X(U16, U16)      X(U32, U32)      X(U64, U64)

// X(from bits, to bits): all other pairs of whole bytes share kernels with a run-time codec.
#define NBK_CAST_SIZE_VARIANTS(X)       \
  X(8, 8)  X(16, 8)  X(32, 8)  X(64, 8)  \
  X(8, 16) X(16, 16) X(32, 16) X(64, 16) \
  X(8, 32) X(16, 32) X(32, 32) X(64, 32) \
  X(8, 64) X(16, 64) X(32, 64) X(64, 64)
// clang-format on

typedef struct nbk_cast_plan {
  uint8_t *out;
  const uint8_t *in;
  // A cast that only copies bits has the unsigned format of that size on both sides. fp6 has no
  // such twin, and needs none: it has no NaN, so converting it keeps its bits.
  nbk_format to;
  nbk_format from;
  nbk_overflow overflow;
  nbk_rounding rounding;
  nbk_walk walk;
  // How many steps of the walk write consecutive elements. If that is not all of them and `to` is
  // sub-byte, each such run starts a byte.
  int64_t run;
  // The axis along which the input is contiguous, if the output is so along axis 0 and both are
  // long enough to pay for going tile by tile; else 0.
  int32_t transposed_axis;
  bool in_place;
} nbk_cast_plan;

void nbk_cast_cpu(const nbk_cast_plan *plan);
nbk_status nbk_cast_cuda(const nbk_cast_plan *plan, const nbk_launch_context *context);
nbk_status nbk_cast_cuda_load(nbk_queue queue);

NBK_END_C

#endif  // CPP_KERNELS_CONVERT_CAST_PLAN_H
