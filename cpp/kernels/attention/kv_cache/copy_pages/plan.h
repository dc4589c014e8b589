// A validated list of page copies, in bytes, as both back ends take it.
#ifndef CPP_KERNELS_ATTENTION_KV_CACHE_COPY_PAGES_PLAN_H
#define CPP_KERNELS_ATTENTION_KV_CACHE_COPY_PAGES_PLAN_H

#include "cpp/kernels/common/host/cache_layout.h"

NBK_BEGIN_C

// No cache has both zero points and a tail.
enum { NBK_PAGE_PARTS = 3 };

typedef struct nbk_page_bytes {
  uint8_t *start;
  int64_t steps[4];  // By page, token, head and run.
} nbk_page_bytes;

// Data, scales, zero points or a tail. Each head has `runs` of `width` consecutive bytes.
typedef struct nbk_page_part {
  nbk_page_bytes out;
  nbk_page_bytes in;
  int64_t runs;
  int64_t width;
} nbk_page_part;

typedef struct nbk_copy_pages_plan {
  nbk_page_part parts[NBK_PAGE_PARTS];
  nbk_strided out_pages;
  nbk_strided in_pages;
  int64_t out_limit;
  int64_t in_limit;
  int64_t copies;
  int64_t page_size;
  int64_t heads;
  nbk_faults faults;
  int32_t part_count;
} nbk_copy_pages_plan;

typedef enum nbk_page_action { NBK_SKIP_PAGE, NBK_COPY_PAGE, NBK_POISON_PAGE } nbk_page_action;

NBK_INLINE nbk_page_action nbk_find_pages(const nbk_copy_pages_plan *plan, int64_t copy,
                                          int64_t *out, int64_t *in) {
  *out = nbk_load_index(&plan->out_pages, 0, copy);
  *in = nbk_load_index(&plan->in_pages, 0, copy);
  if (*out < 0 || *in < 0) return NBK_SKIP_PAGE;
  if (*out < plan->out_limit && *in < plan->in_limit) return NBK_COPY_PAGE;
  nbk_report_fault(plan->faults, NBK_BAD_PAGE);
  return plan->faults.poisons && *out < plan->out_limit ? NBK_POISON_PAGE : NBK_SKIP_PAGE;
}

NBK_INLINE uint8_t *nbk_run_address(const nbk_page_bytes *bytes, int64_t page, int64_t token,
                                    int64_t head, int64_t run) {
  return bytes->start + (page * bytes->steps[0] + token * bytes->steps[1] + head * bytes->steps[2] +
                         run * bytes->steps[3]);
}

void nbk_copy_pages_cpu(const nbk_copy_pages_plan *plan);
nbk_status nbk_copy_pages_cuda(const nbk_copy_pages_plan *plan, const nbk_launch_context *context);
nbk_status nbk_copy_pages_cuda_load(nbk_queue queue);

NBK_END_C

#endif  // CPP_KERNELS_ATTENTION_KV_CACHE_COPY_PAGES_PLAN_H
