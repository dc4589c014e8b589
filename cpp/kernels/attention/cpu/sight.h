// Which of its request's tokens a query sees, by the causal rule, the window and the mask.
#ifndef CPP_KERNELS_ATTENTION_CPU_SIGHT_H
#define CPP_KERNELS_ATTENTION_CPU_SIGHT_H

#include "cpp/kernels/attention/plan.h"

// Neither `first` nor `end` falls as the position rises.
typedef struct nbk_sight {
  int32_t position;
  int32_t first;         // It sees no token before this one,
  int32_t end;           // and none from this one on.
  int32_t masked_first;  // The mask decides from this token, which may be negative,
  int32_t masked_end;    // up to this one.
  int32_t token;         // Of q.
} nbk_sight;

// For query `index` of a request.
nbk_sight nbk_find_sight(const nbk_attention_plan *plan, int32_t length, nbk_queries queries,
                         int32_t index);

// Bit t is set if the query sees token start + t.
uint32_t nbk_seen_in_block(const nbk_attention_plan *plan, const nbk_sight *sight, int32_t start);

#endif  // CPP_KERNELS_ATTENTION_CPU_SIGHT_H
