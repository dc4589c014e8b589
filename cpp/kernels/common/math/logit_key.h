// The order of logits, as integers.
#ifndef CPP_KERNELS_COMMON_MATH_LOGIT_KEY_H
#define CPP_KERNELS_COMMON_MATH_LOGIT_KEY_H

#include <math.h>
#include <nibkern/types/words.h>

// Keys are ordered as their logits are, with both zeros equal and NaN as -infinity. They end in as
// many zero bits as the logit does.
NBK_INLINE uint32_t nbk_key_of(float logit) {
  const uint32_t bits = nbk_f32_bits(logit != logit ? -INFINITY : logit);
  return bits >> 31 ? 0U - bits : bits + 0x80000000U;
}

NBK_INLINE float nbk_logit_of(uint32_t key) {
  return nbk_f32_from_bits(key >> 31 ? key - 0x80000000U : 0U - key);
}

#endif  // CPP_KERNELS_COMMON_MATH_LOGIT_KEY_H
