// One element of an nbk_rows of f32, f16 or bf16. Kernels have wider accesses in rows.cuh.
#ifndef CPP_KERNELS_COMMON_MATH_ROW_FLOATS_H
#define CPP_KERNELS_COMMON_MATH_ROW_FLOATS_H

#include <nibkern/types/words.h>

#include "cpp/kernels/common/host/rows.h"
#include "cpp/kernels/common/math/element.h"

// The branches let the codec fold down to each format.
NBK_INLINE float nbk_float_of_code(nbk_dtype dtype, uint32_t code) {
  float value = nbk_f32_from_bits(code);
  if (dtype == NBK_F16) nbk_unpack(NBK_F16, &value, &code, 1);
  if (dtype == NBK_BF16) nbk_unpack(NBK_BF16, &value, &code, 1);
  return value;
}

NBK_INLINE uint32_t nbk_code_of_float(nbk_dtype dtype, float value, nbk_overflow overflow) {
  uint32_t code = 0;
  if (dtype == NBK_F32) nbk_pack(NBK_F32, &code, &value, 1, overflow);
  if (dtype == NBK_F16) nbk_pack(NBK_F16, &code, &value, 1, overflow);
  if (dtype == NBK_BF16) nbk_pack(NBK_BF16, &code, &value, 1, overflow);
  return code;
}

NBK_INLINE float nbk_float_in(const nbk_rows *rows, int64_t row, int64_t column) {
  const uint64_t code =
      nbk_read_element(nbk_address_in(rows, row, column), 0, rows->dtype == NBK_F32 ? 32 : 16);
  return nbk_float_of_code(rows->dtype, (uint32_t)code);
}

NBK_INLINE void nbk_set_float_in(const nbk_rows *rows, int64_t row, int64_t column, float value,
                                 nbk_overflow overflow) {
  nbk_write_bits(nbk_address_in(rows, row, column), 0, rows->dtype == NBK_F32 ? 32 : 16,
                 nbk_code_of_float(rows->dtype, value, overflow));
}

#endif  // CPP_KERNELS_COMMON_MATH_ROW_FLOATS_H
