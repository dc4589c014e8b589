#include <string.h>

#include "cpp/kernels/attention/kv_cache/copy_pages/plan.h"

static void copy_part(const nbk_copy_pages_plan *plan, const nbk_page_part *part, int64_t out,
                      int64_t in) {
  for (int64_t token = 0; token < plan->page_size; ++token) {
    for (int64_t head = 0; head < plan->heads; ++head) {
      for (int64_t run = 0; run < part->runs; ++run) {
        memmove(nbk_run_address(&part->out, out, token, head, run),
                nbk_run_address(&part->in, in, token, head, run), (size_t)part->width);
      }
    }
  }
}

void nbk_copy_pages_cpu(const nbk_copy_pages_plan *plan) {
  for (int64_t copy = 0; copy < plan->copies; ++copy) {
    int64_t out;
    int64_t in;
    if (nbk_find_pages(plan, copy, &out, &in) != NBK_COPY_PAGE) continue;
    for (int32_t i = 0; i < plan->part_count; ++i) copy_part(plan, &plan->parts[i], out, in);
  }
}
