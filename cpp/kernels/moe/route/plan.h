// A validated routing whose outputs have elements, as both back ends take it.
#ifndef CPP_KERNELS_MOE_ROUTE_PLAN_H
#define CPP_KERNELS_MOE_ROUTE_PLAN_H

#include "cpp/kernels/common/host/context.h"
#include "cpp/kernels/common/math/row_floats.h"

NBK_BEGIN_C

enum { NBK_ROUTE_MOST_EXPERTS = 1024, NBK_ROUTE_MOST_CHOICES = 64 };

typedef struct nbk_route_plan {
  nbk_rows logits;
  nbk_rows ids;
  nbk_rows weights;
  nbk_rows selection_bias;  // One row.
  nbk_rows expert_scales;   // One row.
  int64_t tokens;
  int32_t experts;
  int32_t choices;
  int32_t groups;  // 0 if none is left out.
  int32_t kept_groups;
  int32_t score;  // An nbk_route_score.
  float scale;
  bool renormalises;
  bool sums_best_two;
  bool has_given_ids;
  nbk_faults faults;
} nbk_route_plan;

// The experts that each lane of a warp has. It sets the order of a row's sum.
NBK_CONSTEXPR int32_t nbk_owned_experts(int32_t experts) {
  return experts <= 32 ? 1 : experts <= 128 ? 4 : experts <= 256 ? 8 : experts <= 512 ? 16 : 32;
}

// Whether a lane's experts are one packet of these rows, or none.
static inline bool nbk_has_whole_packets(const nbk_route_plan *plan, const nbk_rows *rows) {
  return rows->has_packets && plan->experts % nbk_owned_experts(plan->experts) == 0;
}

NBK_INLINE int32_t nbk_id_bits(const nbk_route_plan *plan) {
  return plan->ids.dtype == NBK_I32 ? 32 : 64;
}

NBK_INLINE int64_t nbk_given_id(const nbk_route_plan *plan, int64_t token, int32_t choice) {
  const uint8_t *address = nbk_address_in(&plan->ids, token, choice);
  return plan->ids.dtype == NBK_I32 ? (int32_t)nbk_read_element(address, 0, 32)
                                    : (int64_t)nbk_read_element(address, 0, 64);
}

void nbk_route_cpu(const nbk_route_plan *plan);
nbk_status nbk_route_cuda(const nbk_route_plan *plan, const nbk_launch_context *context);
nbk_status nbk_route_cuda_load(nbk_queue queue);

NBK_END_C

#endif  // CPP_KERNELS_MOE_ROUTE_PLAN_H
