// The RMS norm of a head of Q, K or V, with the same bits on both back ends and in every kernel.
//
// Runs of 8 elements go to 64 partial sums of squares in turn. The upper half of those is then
// added to the lower, until one is left. Partial sums past a short head are 0, and may be skipped.
#ifndef CPP_KERNELS_ATTENTION_KV_CACHE_APPEND_HEAD_NORM_H
#define CPP_KERNELS_ATTENTION_KV_CACHE_APPEND_HEAD_NORM_H

#include "cpp/kernels/common/host/strided.h"
#include "cpp/kernels/common/math/rms.h"

enum { NBK_HEAD_RUN = 8, NBK_HEAD_PARTIALS = 64 };

typedef struct nbk_head_norm {
  nbk_strided weights;  // With no data, they count as 0.
  int64_t size;         // The first elements of a head that it covers. 0 if there is no norm.
  float epsilon;
  float weight_offset;  // 1, or -0, which changes no weight.
} nbk_head_norm;

// `in` has the head from position `start` on.
NBK_INLINE float nbk_partial_squares(const nbk_head_norm *norm, const nbk_part *in, int64_t start,
                                     int64_t partial) {
  float sum = 0;
  for (int64_t run = partial * NBK_HEAD_RUN; run < norm->size;
       run += (int64_t)NBK_HEAD_PARTIALS * NBK_HEAD_RUN) {
    for (int64_t i = run; i < run + NBK_HEAD_RUN && i < norm->size; ++i) {
      const float value = nbk_load_float(in, start + i * in->step);
      sum = fmaf(value, value, sum);
    }
  }
  return sum;
}

NBK_INLINE float nbk_inverse_rms(const nbk_head_norm *norm, float squares) {
  const float mean = nbk_guard_squares(squares) / (float)norm->size + norm->epsilon;
#ifdef __CUDA_ARCH__
  return __frcp_rn(__fsqrt_rn(mean));
#else
  return 1.0F / sqrtf(mean);
#endif
}

NBK_INLINE float nbk_normalised(const nbk_head_norm *norm, float value, float inverse_rms,
                                float weight) {
  return nbk_product(nbk_product(value, inverse_rms), weight + norm->weight_offset);
}

#endif  // CPP_KERNELS_ATTENTION_KV_CACHE_APPEND_HEAD_NORM_H
