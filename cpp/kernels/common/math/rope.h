// Rotary position embedding (RoPE), for both back ends.
#ifndef CPP_KERNELS_COMMON_MATH_ROPE_H
#define CPP_KERNELS_COMMON_MATH_ROPE_H

#include "cpp/kernels/common/host/strided.h"

typedef struct nbk_rotation {
  nbk_strided positions;
  nbk_strided cos;
  nbk_strided sin;
  nbk_strided q;
  nbk_strided q_out;
  int64_t table_rows;
  int64_t pairs;    // 0 without RoPE.
  int64_t q_heads;  // 0 without q.
  bool interleaves;
  int64_t offset;    // Of the first rotated element, in a head of k
  int64_t q_offset;  // and of q.
  int64_t q_size;
} nbk_rotation;

// One element of a rotated pair. No product is fused, so the back ends agree.
NBK_INLINE float nbk_rope_rotate(float own, float partner, float cosine, float sine,
                                 bool is_first) {
  const float kept = nbk_product(own, cosine);
  const float taken = nbk_product(partner, is_first ? -sine : sine);
  return kept + taken;
}

#endif  // CPP_KERNELS_COMMON_MATH_ROPE_H
