// One layer's random experts: as stacks, and as the weights of a dense matmul that checks them.
#ifndef BENCH_MOE_EXPERTS_H
#define BENCH_MOE_EXPERTS_H

#include "bench/matmul/matrices.h"

typedef struct expert_sizes {
  int32_t routed;
  int32_t shared;
  int32_t choices;
  int64_t hidden;
  int64_t width;
  nbk_activation activation;
} expert_sizes;

typedef struct expert_stacks {
  nbk_tensor buffers[2];
  nbk_stack up;
  nbk_stack down;
} expert_stacks;

typedef struct experts {
  const expert_sizes *sizes;
  int64_t bytes;           // Of one expert.
  matrices gates_and_ups;  // All gates, then all ups.
  matrices downs;
  int copies;  // Of the stacks: enough to keep the caches cold when calls take them in turn.
  expert_stacks *stacks;
} experts;

// The stacks are still to be packed.
experts create_experts(const expert_sizes *sizes, const matrix_scheme *scheme, nbk_device device);
void destroy_experts(experts *self);

void pack_experts(const experts *self, const nbk_exec *exec, int copy);

// Adds `weight` times one expert's output for x, [1, hidden], to `sums`. It uses nbk_matmul.
void add_expert_output(const experts *self, int32_t expert, const nbk_view *x, double weight,
                       double *sums);

#endif  // BENCH_MOE_EXPERTS_H
