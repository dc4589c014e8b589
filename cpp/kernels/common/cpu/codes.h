// Moves a chunk of elements between a view's memory and an array of codes. In that array each
// element has whole bytes to itself: one for the sub-byte formats, else as many as it is long.
#ifndef CPP_KERNELS_COMMON_CPU_CODES_H
#define CPP_KERNELS_COMMON_CPU_CODES_H

#include <stdint.h>

// Elements position, position + step... of memory that holds `bits` bits for each.
typedef struct nbk_strip {
  int64_t position;
  int64_t step;
  int64_t count;
  int32_t bits;
} nbk_strip;

// Returns the strip's codes: in place if they already lie that way, else gathered into `scratch`.
const void *nbk_cpu_read_codes(const uint8_t *data, nbk_strip strip, void *scratch);

// Where to put codes that nbk_cpu_write_codes will be given: in place if possible, else `scratch`.
void *nbk_cpu_place_codes(uint8_t *data, nbk_strip strip, void *scratch);

void nbk_cpu_write_codes(uint8_t *data, nbk_strip strip, const void *codes);

#endif  // CPP_KERNELS_COMMON_CPU_CODES_H
