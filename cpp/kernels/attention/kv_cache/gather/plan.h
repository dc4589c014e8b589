// A validated gather that has elements, and the steps of it that both back ends share.
#ifndef CPP_KERNELS_ATTENTION_KV_CACHE_GATHER_PLAN_H
#define CPP_KERNELS_ATTENTION_KV_CACHE_GATHER_PLAN_H

#include "cpp/kernels/common/host/page_table.h"
#include "cpp/kernels/common/math/hadamard.h"
#include "cpp/kernels/common/math/scale_rules.h"

NBK_BEGIN_C

typedef struct nbk_gather_plan {
  nbk_strided out;
  nbk_cache_layout cache;
  nbk_table_layout table;
  int64_t tokens;  // That `out` has for each request.
} nbk_gather_plan;

NBK_INLINE void nbk_gather_write(const nbk_part *out, int64_t to, int64_t column, float value,
                                 nbk_overflow overflow) {
  nbk_write_bits(out->data, (to + column * out->step) * out->format.bits, out->format.bits,
                 nbk_encode(out->format, value, overflow, NBK_ROUND_NEAREST_EVEN));
}

// As nbk_dequantize gives a value in f32.
NBK_INLINE float nbk_gather_saturated(float value) { return nbk_clamp(value, -FLT_MAX, FLT_MAX); }

// For columns within one Hadamard block, all of which is read.
NBK_INLINE void nbk_gather_rotated(const nbk_gather_plan *plan, int64_t to, nbk_cache_row row,
                                   int64_t first, int64_t end) {
  const nbk_cache_layout *cache = &plan->cache;
  const int64_t start = first & -(int64_t)cache->hadamard;
  const int64_t from = nbk_cache_position(&cache->data, row, 0) + start;
  float values[NBK_LARGEST_HADAMARD];
  nbk_group group = {0.0F, 0.0F, 0.0F};
  for (int32_t i = 0; i < cache->hadamard; ++i) {
    // Groups start at multiples of 8.
    if (i % 8 == 0) group = nbk_cache_group(cache, row, (start + i) / cache->group);
    values[i] =
        nbk_gather_saturated(nbk_value_of(group, nbk_read_narrow(&cache->data.part, from + i)));
  }
  nbk_hadamard(values, cache->hadamard, cache->hadamard);
  for (int64_t column = first; column < end; ++column)
    nbk_gather_write(&plan->out.part, to, column, values[column - start], NBK_OVERFLOW_SATURATE);
}

// Fills columns `first` up to `end` of the head that starts at `to`. They share a Hadamard block if
// the cache has those, and otherwise a group or the tail. A negative page gives `missing`.
NBK_INLINE void nbk_gather_elements(const nbk_gather_plan *plan, int64_t to, nbk_cache_row row,
                                    int64_t first, int64_t end, float missing) {
  const nbk_cache_layout *cache = &plan->cache;
  if (row.page >= 0 && cache->hadamard) {
    nbk_gather_rotated(plan, to, row, first, end);
    return;
  }
  const bool is_tail = first >= cache->data_size;
  const nbk_strided *array = is_tail ? &cache->tail : &cache->data;
  const nbk_part out = plan->out.part;
  const nbk_part codes = array->part;
  const nbk_group unscaled = {1.0F, 0.0F, -0.0F};
  const nbk_group group =
      row.page < 0 || is_tail ? unscaled : nbk_cache_group(cache, row, first / cache->group);
  const int64_t from = nbk_cache_position(array, row, 0) - (is_tail ? cache->data_size : 0);
  const nbk_overflow overflow = is_tail ? NBK_OVERFLOW_NONFINITE : nbk_cache_overflow(cache);
  for (int64_t column = first; column < end; ++column) {
    const float value =
        row.page < 0 ? missing : nbk_value_of(group, nbk_read_narrow(&codes, from + column));
    nbk_gather_write(&out, to, column, value, overflow);
  }
}

void nbk_gather_cpu(const nbk_gather_plan *plan);
nbk_status nbk_gather_cuda(const nbk_gather_plan *plan, const nbk_launch_context *context);
nbk_status nbk_gather_cuda_load(nbk_queue queue);

NBK_END_C

#endif  // CPP_KERNELS_ATTENTION_KV_CACHE_GATHER_PLAN_H
