// A view of up to four axes, as the cache's ops read it on either back end.
#ifndef CPP_KERNELS_COMMON_HOST_STRIDED_H
#define CPP_KERNELS_COMMON_HOST_STRIDED_H

#include "cpp/kernels/common/math/quantized_values.h"

NBK_BEGIN_C

// Missing axes are the first ones. They have a step of 0, as do those with one index.
typedef struct nbk_strided {
  nbk_part part;
  int64_t steps[3];  // Of the axes before the last.
} nbk_strided;

// All zeros for NULL.
nbk_strided nbk_strided_of(const nbk_view *view);

// Whether the last axis is contiguous, and each run of it starts at a multiple of `bytes`.
bool nbk_rows_align(const nbk_strided *array, int32_t bytes);

NBK_INLINE int64_t nbk_row_start(const nbk_strided *array, int64_t i, int64_t j, int64_t k) {
  return array->part.start + i * array->steps[0] + j * array->steps[1] + k * array->steps[2];
}

// One access on a GPU where the element is aligned.
NBK_INLINE uint32_t nbk_load_word(const uint8_t *data, int64_t position) {
#ifdef __CUDA_ARCH__
  if ((uintptr_t)data % 4 == 0) return ((const uint32_t *)data)[position];
#endif
  return (uint32_t)nbk_read_element(data, position, 32);
}

// Of f32, f16 or bf16.
NBK_INLINE float nbk_load_float(const nbk_part *part, int64_t position) {
  if (part->format.dtype == NBK_F32) return nbk_f32_from_bits(nbk_load_word(part->data, position));
  return part->format.dtype == NBK_F16 ? nbk_read_as(NBK_F16, part, position)
                                       : nbk_read_as(NBK_BF16, part, position);
}

// Of i32 or i64.
NBK_INLINE int64_t nbk_load_index_at(const nbk_part *part, int64_t position) {
  if (part->format.bits == 32) return (int32_t)nbk_load_word(part->data, position);
  return (int64_t)((uint64_t)nbk_load_word(part->data, 2 * position + 1) << 32 |
                   nbk_load_word(part->data, 2 * position));
}

NBK_INLINE int64_t nbk_load_index(const nbk_strided *array, int64_t row, int64_t column) {
  return nbk_load_index_at(&array->part,
                           nbk_row_start(array, 0, 0, row) + column * array->part.step);
}

// Refuses element `index` of a list of indices, which must be below `limit`.
nbk_status nbk_refuse_index(const char *op, const char *name, const nbk_strided *list,
                            int64_t index, int64_t limit, const char *of);

NBK_END_C

#endif  // CPP_KERNELS_COMMON_HOST_STRIDED_H
