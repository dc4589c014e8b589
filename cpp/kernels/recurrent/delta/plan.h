// A validated delta rule that has tokens, and the arithmetic that both back ends share.
#ifndef CPP_KERNELS_RECURRENT_DELTA_PLAN_H
#define CPP_KERNELS_RECURRENT_DELTA_PLAN_H

#include "cpp/kernels/common/math/rms.h"
#include "cpp/kernels/recurrent/conv/filter.h"

NBK_BEGIN_C

enum { NBK_LARGEST_DELTA_HEAD = 256, NBK_MOST_DELTA_HEADS = 1 << 16 };

// Absent views have no data.
typedef struct nbk_delta_plan {
  // These six are [tokens, heads, size]. nbk_rows_across gives one head's [tokens, size].
  nbk_matrices out;
  nbk_matrices q;
  nbk_matrices k;
  nbk_matrices v;
  nbk_matrices z;
  nbk_matrices a;        // With a gate for each head, its column_bytes is 0.
  nbk_rows b;            // [tokens, V heads]
  nbk_rows a_log;        // One row.
  nbk_rows dt_bias;      // [V heads, K], with a's columns.
  nbk_rows norm_weight;  // One row. It has data if there is a norm.
  nbk_matrices states;   // Slot 0's [V heads, V, K]. Its has_packets holds for every slot.
  int64_t slot_bytes;
  nbk_conv_filter conv;  // Of width 0 if there is none.
  nbk_batch_plan batch;
  int32_t k_heads;
  int32_t v_heads;
  int32_t gva_ratio;  // V heads for each K head.
  int32_t k_size;
  int32_t v_size;
  float scale;
  float norm_epsilon;
  nbk_activation gate;
  bool has_channel_gates;  // KDA.
  bool has_constant_states;
} nbk_delta_plan;

// One head's [V, K], in a slot that is not negative.
NBK_INLINE nbk_rows nbk_delta_state(const nbk_delta_plan *plan, int64_t slot, int32_t head) {
  nbk_rows state = nbk_matrix_at(&plan->states, head);
  state.data += slot * plan->slot_bytes;
  return state;
}

// The convolution's channel for the first element of a head of q, k and v.
NBK_INLINE int32_t nbk_q_channel(const nbk_delta_plan *plan, int32_t k_head) {
  return k_head * plan->k_size;
}

NBK_INLINE int32_t nbk_k_channel(const nbk_delta_plan *plan, int32_t k_head) {
  return (plan->k_heads + k_head) * plan->k_size;
}

NBK_INLINE int32_t nbk_v_channel(const nbk_delta_plan *plan, int32_t v_head) {
  return 2 * plan->k_heads * plan->k_size + v_head * plan->v_size;
}

// A GPU's has no branch, so the steps of several tokens or heads interleave.
NBK_INLINE float nbk_inverse_root(float value) {
#ifdef __CUDA_ARCH__
  return rsqrtf(value);
#else
  return 1.0F / sqrtf(value);
#endif
}

// What takes q or k to unit length.
NBK_INLINE float nbk_l2_factor(float squares) {
  return nbk_inverse_root(nbk_guard_squares(squares) + 1e-6F);
}

NBK_INLINE float nbk_delta_beta(float b) { return 1.0F / (1.0F + expf(-b)); }

// -exp(a_log) of a head, if the plan has a_log.
NBK_INLINE float nbk_delta_rate(const nbk_delta_plan *plan, int32_t head) {
  return plan->a_log.data ? -expf(nbk_float_in(&plan->a_log, 0, head)) : 0.0F;
}

NBK_INLINE float nbk_delta_dt_bias(const nbk_delta_plan *plan, int32_t head, int32_t column) {
  return plan->dt_bias.data ? nbk_float_in(&plan->dt_bias, head, column) : 0.0F;
}

// exp(g). Above 20, softplus is its argument to the last bit.
NBK_INLINE float nbk_delta_decay(const nbk_delta_plan *plan, float rate, float dt_bias, float a) {
  if (!plan->a_log.data) return expf(a);
  const float step = a + dt_bias;
  return expf(rate * (step > 20.0F ? step : log1pf(expf(step))));
}

// `squares` is the sum over a head's o, as rounded to out's format.
NBK_INLINE float nbk_delta_norm_factor(const nbk_delta_plan *plan, float squares) {
  return nbk_inverse_root(nbk_guard_squares(squares) / (float)plan->v_size + plan->norm_epsilon);
}

// What the norm multiplies one column by, besides that factor.
NBK_INLINE float nbk_delta_gain(const nbk_delta_plan *plan, float weight, float z) {
  return weight * ((plan->gate == NBK_ACTIVATION_SILU ? z : 1.0F) / (1.0F + expf(-z)));
}

void nbk_delta_cpu(const nbk_delta_plan *plan);
nbk_status nbk_delta_cuda(const nbk_delta_plan *plan, const nbk_launch_context *context);
nbk_status nbk_delta_cuda_load(nbk_queue queue);

NBK_END_C

#endif  // CPP_KERNELS_RECURRENT_DELTA_PLAN_H
