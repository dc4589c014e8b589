// Converts arrays of codes (see codes.h) to and from arrays of values. No pointer needs any
// alignment, and an output does not overlap its input. Callers set the default floating-point
// environment.
#ifndef CPP_KERNELS_COMMON_CPU_CODEC_H
#define CPP_KERNELS_COMMON_CPU_CODEC_H

#include "cpp/kernels/common/cpu/encoding.h"

// The narrow formats and f32, for one instruction set.
typedef struct nbk_cpu_codec {
  void (*decode)(nbk_dtype dtype, void *floats, const void *codes, int64_t count);
  void (*encode)(nbk_encoding encoding, void *codes, const void *floats, int64_t count);
  // The same as decode, for an output too large to cache. NULL where nothing is gained.
  void (*decode_streaming)(nbk_dtype dtype, void *floats, const void *codes, int64_t count);
} nbk_cpu_codec;

const nbk_cpu_codec *nbk_cpu_codec_portable(void);

// AVX2 and F16C where the CPU has them, else the portable one.
const nbk_cpu_codec *nbk_cpu_codec_best(void);

// Any format and 64-bit values, as nbk_decode_wide and nbk_encode_wide.
void nbk_cpu_decode_wide(nbk_dtype dtype, uint64_t *values, const void *codes, int64_t count);
void nbk_cpu_encode_wide(nbk_encoding encoding, void *codes, nbk_kind kind, const uint64_t *values,
                         int64_t count);

#endif  // CPP_KERNELS_COMMON_CPU_CODEC_H
