// Keeps a private desc in a public handle, such as an nbk_weight, so that a change to it is seen.
// A handle has NBK_HANDLE_WORDS words: public fields, the desc from byte `at`, and last a checksum.
// A label is the same for a packed desc without its addresses, and holds in other processes too.
#ifndef CPP_KERNELS_COMMON_WEIGHT_SEAL_H
#define CPP_KERNELS_COMMON_WEIGHT_SEAL_H

#include "cpp/kernels/common/weight/desc.h"

enum { NBK_HANDLE_WORDS = 256, NBK_LABEL_WORDS = 64 };

#define NBK_FITS_HANDLE(handle, desc)                       \
  (sizeof(handle) == NBK_HANDLE_WORDS * sizeof(uint64_t) && \
   offsetof(handle, opaque) + sizeof(desc) < sizeof(handle) - sizeof(uint64_t))

// `handle` has its public fields, and zeros after them.
void nbk_seal(void *handle, size_t at, const void *desc, size_t desc_bytes);

// Whether this process sealed such a handle, and it is unchanged. If so, copies the desc out.
bool nbk_unseal(const void *handle, size_t at, void *desc, size_t desc_bytes);

// A hash of `count` words, which no change to a single one leaves equal.
uint64_t nbk_checksum(uint64_t seed, const uint64_t *words, int count);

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

#endif  // CPP_KERNELS_COMMON_WEIGHT_SEAL_H
