// A validated attention call, and the reading of its requests that both back ends share.
#ifndef CPP_KERNELS_ATTENTION_PLAN_H
#define CPP_KERNELS_ATTENTION_PLAN_H

#include "cpp/kernels/common/host/page_table.h"

NBK_BEGIN_C

enum { NBK_LARGEST_KEY = 576, NBK_LARGEST_VALUE = 512, NBK_MOST_ATTENDED = 1 << 30 };

// Absent views have no data.
typedef struct nbk_attention_plan {
  nbk_strided out;
  nbk_strided lse;
  nbk_strided q;
  nbk_strided query_starts;
  nbk_strided sinks;
  nbk_strided slopes;
  nbk_strided mask;
  nbk_strided gate;
  nbk_cache_layout k;
  nbk_cache_layout v;
  nbk_table_layout table;
  int32_t tokens;       // Of q.
  int32_t tokens_each;  // Without query_starts.
  int32_t query_heads;
  int32_t gqa_ratio;       // Query heads for each KV head.
  int32_t longest;         // Request that is allowed.
  int32_t sliding_window;  // NBK_MOST_ATTENDED for none.
  int32_t mask_words;      // In a row. Those past 2^25 are left out, as no request reaches them.
  float scale;
  float soft_cap;  // 0 for none.
  bool is_causal;
  bool is_base_2;
  bool is_table_constant;
  int32_t short_segments_end;  // See split.h.
} nbk_attention_plan;

// The tokens of q that one request has.
typedef struct nbk_queries {
  int32_t first;
  int32_t count;
  bool is_bad;
} nbk_queries;

// Starts that are outside q or in the wrong order are reported, and give none.
NBK_INLINE nbk_queries nbk_find_queries(const nbk_attention_plan *plan, int32_t request) {
  nbk_queries queries = {request * plan->tokens_each, plan->tokens_each, false};
  if (!plan->query_starts.part.data) return queries;
  const int64_t first = nbk_load_index(&plan->query_starts, 0, request);
  const int64_t end = nbk_load_index(&plan->query_starts, 0, request + 1);
  if (first >= 0 && first <= end && end <= plan->tokens) {
    queries.first = (int32_t)first;
    queries.count = (int32_t)(end - first);
  } else {
    queries.is_bad = true;
    nbk_report_fault(plan->table.faults, NBK_BAD_QUERY_START);
  }
  return queries;
}

// A sink or a slope.
NBK_INLINE float nbk_head_value(const nbk_strided *values, int32_t head) {
  return nbk_load_float(&values->part, values->part.start + head * values->part.step);
}

void nbk_attention_cpu(const nbk_attention_plan *plan);
nbk_status nbk_attention_cuda(const nbk_attention_plan *plan, const nbk_launch_context *context);
nbk_status nbk_attention_cuda_load(nbk_queue queue);

NBK_END_C

#endif  // CPP_KERNELS_ATTENTION_PLAN_H
