// A validated gather that has elements, and the steps of it that both back ends share.
#ifndef CPP_KERNELS_ATTENTION_KV_CACHE_GATHER_PLAN_H
#define CPP_KERNELS_ATTENTION_KV_CACHE_GATHER_PLAN_H

#include "cpp/kernels/common/host/page_table.h"

NBK_BEGIN_C

typedef struct nbk_gather_plan {
  nbk_strided out;
  nbk_cache_layout cache;
  nbk_table_layout table;
  int64_t tokens;  // That `out` has for each request.
} nbk_gather_plan;

// Fills columns `first` up to `end`, which share a group, of the head that starts at `to`. A
// negative page gives `missing`.
NBK_INLINE void nbk_gather_elements(const nbk_gather_plan *plan, int64_t to, nbk_cache_row row,
                                    int64_t first, int64_t end, float missing) {
  const nbk_cache_layout *cache = &plan->cache;
  const nbk_part out = plan->out.part;
  const nbk_part codes = cache->data.part;
  const nbk_group none = {0.0F, 0.0F, 0.0F};
  const nbk_group group = row.page < 0 ? none : nbk_cache_group(cache, row, first / cache->group);
  const int64_t from = nbk_cache_position(&cache->data, row, 0);
  const nbk_overflow overflow = nbk_cache_overflow(cache);
  for (int64_t column = first; column < end; ++column) {
    const float value =
        row.page < 0 ? missing : nbk_value_of(group, nbk_read_narrow(&codes, from + column));
    nbk_write_bits(out.data, (to + column * out.step) * out.format.bits, out.format.bits,
                   nbk_encode(out.format, value, overflow, NBK_ROUND_NEAREST_EVEN));
  }
}

void nbk_gather_cpu(const nbk_gather_plan *plan);
nbk_status nbk_gather_cuda(const nbk_gather_plan *plan, const nbk_launch_context *context);
nbk_status nbk_gather_cuda_load(nbk_queue queue);

NBK_END_C

#endif  // CPP_KERNELS_ATTENTION_KV_CACHE_GATHER_PLAN_H
