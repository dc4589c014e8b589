// The codec's loops, one for each format. Inlined, they take on their caller's instruction set.
#ifndef CPP_KERNELS_COMMON_CPU_CODEC_LOOPS_H
#define CPP_KERNELS_COMMON_CPU_CODEC_LOOPS_H

#include "cpp/kernels/common/cpu/encoding.h"

// Typed accesses vectorise, where a memcpy of part of an integer does not.
typedef uint16_t nbk_any_u16 __attribute__((aligned(1), may_alias));
typedef uint32_t nbk_any_u32 __attribute__((aligned(1), may_alias));
typedef uint64_t nbk_any_u64 __attribute__((aligned(1), may_alias));
typedef float nbk_any_f32 __attribute__((aligned(1), may_alias));

NBK_INLINE uint64_t nbk_get_code(const void *codes, int64_t i, int32_t bits) {
  if (bits <= 8) return ((const uint8_t *)codes)[i];
  if (bits == 16) return ((const nbk_any_u16 *)codes)[i];
  return bits == 32 ? ((const nbk_any_u32 *)codes)[i] : ((const nbk_any_u64 *)codes)[i];
}

NBK_INLINE void nbk_set_code(void *codes, int64_t i, int32_t bits, uint64_t code) {
  if (bits <= 8) ((uint8_t *)codes)[i] = (uint8_t)code;
  if (bits == 16) ((nbk_any_u16 *)codes)[i] = (uint16_t)code;
  if (bits == 32) ((nbk_any_u32 *)codes)[i] = (uint32_t)code;
  if (bits == 64) ((nbk_any_u64 *)codes)[i] = code;
}

NBK_INLINE void nbk_decode_loop(nbk_format format, void *restrict floats,
                                const void *restrict codes, int64_t count) {
  for (int64_t i = 0; nbk_is_narrow(format) && i < count; ++i) {
    ((nbk_any_f32 *)floats)[i] = nbk_decode(format, (uint32_t)nbk_get_code(codes, i, format.bits));
  }
}

NBK_INLINE void nbk_encode_loop(nbk_format format, nbk_encoding encoding, void *restrict codes,
                                const void *restrict floats, int64_t count) {
  for (int64_t i = 0; nbk_is_narrow(format) && i < count; ++i) {
    const float value = ((const nbk_any_f32 *)floats)[i];
    nbk_set_code(codes, i, format.bits,
                 nbk_encode(format, value, encoding.overflow, encoding.rounding));
  }
}

NBK_INLINE void nbk_decode_loops(nbk_dtype dtype, void *floats, const void *codes, int64_t count) {
#define NBK_CASE(ID, id, ...) \
  case id: nbk_decode_loop(nbk_format_of(id), floats, codes, count); break;
  switch (dtype) {
    NBK_FORMATS(NBK_CASE)
    default: break;
  }
#undef NBK_CASE
}

NBK_INLINE void nbk_encode_loops(nbk_encoding encoding, void *codes, const void *floats,
                                 int64_t count) {
#define NBK_CASE(ID, id, ...) \
  case id: nbk_encode_loop(nbk_format_of(id), encoding, codes, floats, count); break;
  switch (encoding.dtype) {
    NBK_FORMATS(NBK_CASE)
    default: break;
  }
#undef NBK_CASE
}

#endif  // CPP_KERNELS_COMMON_CPU_CODEC_LOOPS_H
