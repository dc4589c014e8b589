// A label: a packed desc without its addresses. It is sealed as a handle is, but holds in other
// processes too.
#ifndef CPP_KERNELS_COMMON_WEIGHT_LABEL_H
#define CPP_KERNELS_COMMON_WEIGHT_LABEL_H

#include "cpp/kernels/common/weight/desc.h"

enum { NBK_LABEL_WORDS = 64 };

// Both are 0 for a weight.
typedef struct nbk_label_counts {
  int32_t experts;
  int32_t matrices;
} nbk_label_counts;

// The bytes from `first` to where packed data starts. The CPU asks no more than malloc gives, so
// that a copy of its buffer can be attached.
static inline int32_t nbk_bytes_before_packed(uintptr_t first, bool on_gpu) {
  return (int32_t)(-first % (on_gpu ? NBK_BUFFER_ALIGNMENT : 16));
}

// `desc` is packed in a checked `buffer`. With NULL it will be, in an aligned one, and has no
// addresses yet.
nbk_status nbk_write_label(const char *op, const nbk_weight_desc *desc, const nbk_view *buffer,
                           nbk_label_counts counts, uint64_t *words);

// The desc over a checked `buffer`. Its views have formats and shapes, and no data yet.
nbk_status nbk_read_label(const char *op, const uint64_t *words, bool is_stack,
                          const nbk_view *buffer, nbk_weight_desc *desc, nbk_label_counts *counts);

#endif  // CPP_KERNELS_COMMON_WEIGHT_LABEL_H
