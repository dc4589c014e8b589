// One side of a cache, checked, as both back ends take it.
#ifndef CPP_KERNELS_COMMON_HOST_CACHE_LAYOUT_H
#define CPP_KERNELS_COMMON_HOST_CACHE_LAYOUT_H

#include <nibkern/kernels/common/cache.h>

#include "cpp/kernels/common/host/operands.h"
#include "cpp/kernels/common/host/strided.h"

NBK_BEGIN_C

#define NBK_CACHE_FORMATS(X) \
  X(NBK_F8_E4M3) X(NBK_BF16) X(NBK_F16) X(NBK_U4) X(NBK_I8) X(NBK_I4) X(NBK_F8_E5M2)

typedef struct nbk_cache_layout {
  // Each is indexed by page, token and head. Scales that tokens or heads share have steps of 0.
  nbk_strided data;
  nbk_strided scales;
  nbk_strided zero_points;
  nbk_strided tail;
  int64_t pages;
  int64_t page_size;
  int64_t heads;
  int64_t head_size;  // With the tail.
  int64_t data_size;  // Without.
  int64_t group;      // From 1 to data_size.
  int64_t groups;
  int32_t hadamard;  // The size of the rotation's blocks, or 0 for none.
  bool is_per_token;
} nbk_cache_layout;

// One head of one token.
typedef struct nbk_cache_row {
  int64_t page;
  int64_t token;
  int64_t head;
} nbk_cache_row;

// Copies the caller's struct to `known`, checks it, and lists the views of `known`.
nbk_status nbk_read_cache(nbk_operands *operands, const char *name, const nbk_cache *given,
                          bool is_written, nbk_cache *known, nbk_cache_layout *layout);

// The same, but it refuses what only K may have: a rotation or a tail.
nbk_status nbk_read_v_cache(nbk_operands *operands, const char *name, const nbk_cache *given,
                            bool is_written, nbk_cache *known, nbk_cache_layout *layout);

NBK_INLINE bool nbk_cache_has_tail(const nbk_cache_layout *cache) {
  return cache->head_size > cache->data_size;
}

NBK_INLINE int64_t nbk_cache_position(const nbk_strided *array, nbk_cache_row row, int64_t index) {
  return nbk_row_start(array, row.page, row.token, row.head) + index * array->part.step;
}

NBK_INLINE bool nbk_cache_is_quantized(const nbk_cache_layout *cache) {
  return cache->data.part.format.bits < 16;
}

// Codes and their values saturate, as in nbk_quantize; 16-bit data converts as in nbk_cast.
NBK_INLINE nbk_overflow nbk_cache_overflow(const nbk_cache_layout *cache) {
  return nbk_cache_is_quantized(cache) ? NBK_OVERFLOW_SATURATE : NBK_OVERFLOW_NONFINITE;
}

NBK_INLINE nbk_group nbk_cache_group(const nbk_cache_layout *cache, nbk_cache_row row,
                                     int64_t index) {
  nbk_group group = {1.0F, 0.0F, -0.0F};
  if (cache->scales.part.data)
    group.scale =
        nbk_load_float(&cache->scales.part, nbk_cache_position(&cache->scales, row, index));
  if (cache->zero_points.part.data) {
    group.zero_point = nbk_read_narrow(&cache->zero_points.part,
                                       nbk_cache_position(&cache->zero_points, row, index));
  }
  return group;
}

NBK_END_C

#endif  // CPP_KERNELS_COMMON_HOST_CACHE_LAYOUT_H
