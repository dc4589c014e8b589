// Keeps a private desc in a public handle, such as an nbk_weight, so that a change to it is seen.
// A handle has NBK_HANDLE_WORDS words: public fields, the desc from byte `at`, and last a checksum.
#ifndef CPP_KERNELS_COMMON_WEIGHT_SEAL_H
#define CPP_KERNELS_COMMON_WEIGHT_SEAL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { NBK_HANDLE_WORDS = 256 };

#define NBK_FITS_HANDLE(handle, desc)                       \
  (sizeof(handle) == NBK_HANDLE_WORDS * sizeof(uint64_t) && \
   offsetof(handle, opaque) + sizeof(desc) < sizeof(handle) - sizeof(uint64_t))

// `handle` has its public fields, and zeros after them.
void nbk_seal(void *handle, size_t at, const void *desc, size_t desc_bytes);

// Whether this process sealed such a handle, and it is unchanged. If so, copies the desc out.
bool nbk_unseal(const void *handle, size_t at, void *desc, size_t desc_bytes);

// A hash of `count` words, which no change to a single one leaves equal.
uint64_t nbk_checksum(uint64_t seed, const uint64_t *words, int count);

#endif  // CPP_KERNELS_COMMON_WEIGHT_SEAL_H
