// The search for the least logit that top-k or top-p keeps, as both back ends do it: a radix select
// on the logits' keys. Masses are integers, so no sum depends on its order.
#ifndef CPP_KERNELS_SAMPLING_CUT_H
#define CPP_KERNELS_SAMPLING_CUT_H

#include <float.h>

#include "cpp/kernels/sampling/logits.h"

NBK_BEGIN_C

enum { NBK_BIN_BITS = 8, NBK_BINS = 1 << NBK_BIN_BITS };

// A row's softmax, over the logits from `least` up to `peak`. `least` is never -infinity.
typedef struct nbk_softmax {
  float peak;
  float temperature;
  float least;
} nbk_softmax;

// Top-k if that is above 0, and otherwise top-p.
typedef struct nbk_cut {
  int32_t top_k;
  float top_p;
} nbk_cut;

// The cut is a key from `low` to `high`. Bin 0 has the greatest 2^shift of them.
typedef struct nbk_search {
  uint32_t low;
  uint32_t high;
  int32_t shift;
  int32_t zero_bits;  // That every key of the logits' format ends in.
} nbk_search;

// From 0 to 1, in units of 2^-32. NaN gives 0.
NBK_INLINE uint64_t nbk_fixed_point(float value) {
  return (uint64_t)llrintf((value > 0 ? value : 0) * 0x1p32F);
}

NBK_INLINE uint64_t nbk_mass_of(const nbk_softmax *softmax, float logit) {
  if (!(logit >= softmax->least)) return 0;
  const float mass = expf((logit - softmax->peak) / softmax->temperature);
  return nbk_fixed_point(logit == softmax->peak ? 1 : mass);  // The peak may be infinite.
}

// What a logit adds to its bin.
NBK_INLINE uint64_t nbk_amount_of(const nbk_softmax *softmax, nbk_cut cut, float logit) {
  return cut.top_k > 0 ? 1 : nbk_mass_of(softmax, logit);
}

// With all amounts laid end to end from the greatest key down, the last place that is kept. It is
// below `total`, unless there are fewer logits than top-k.
NBK_INLINE uint64_t nbk_place_of_cut(nbk_cut cut, uint64_t total) {
  if (cut.top_k > 0) return (uint64_t)cut.top_k - 1;
  return cut.top_p > 0 ? (uint64_t)ceil((double)cut.top_p * (double)total) - 1 : 0;
}

// Makes the bins as narrow as they can be.
NBK_INLINE void nbk_fit_bins(nbk_search *search) {
  const uint32_t width = (search->high - search->low) | 1;
#ifdef __CUDA_ARCH__
  const int32_t shift = 32 - NBK_BIN_BITS - __clz((int)width);
#else
  const int32_t shift = 32 - NBK_BIN_BITS - __builtin_clz(width);
#endif
  search->shift = shift > search->zero_bits ? shift : search->zero_bits;
}

// The peak is above -infinity.
NBK_INLINE nbk_search nbk_open_search(const nbk_softmax *softmax, nbk_dtype dtype) {
  const int32_t zero_bits = dtype == NBK_BF16 ? 16 : dtype == NBK_F16 ? 13 : 0;
  nbk_search search = {nbk_key_of(softmax->least), nbk_key_of(softmax->peak), 0, zero_bits};
  nbk_fit_bins(&search);
  return search;
}

NBK_INLINE uint32_t nbk_bin_of(const nbk_search *search, float logit) {
  return (search->high - nbk_key_of(logit)) >> search->shift;
}

// Goes on within one bin. If that holds a single key, returns true, and the cut is `high`.
NBK_INLINE bool nbk_narrow_search(nbk_search *search, uint32_t bin) {
  const uint32_t width = (1U << search->shift) - 1;
  search->high -= bin << search->shift;
  if (search->shift == search->zero_bits) return true;
  if (search->high - search->low > width) search->low = search->high - width;
  nbk_fit_bins(search);
  return false;
}

// Raises softmax->least to the cut. Returns false, and leaves it, if fewer logits than top-k are
// left.
bool nbk_cut_cpu(const nbk_logits *logits, int64_t row, nbk_cut cut, nbk_softmax *softmax);

NBK_END_C

#endif  // CPP_KERNELS_SAMPLING_CUT_H
