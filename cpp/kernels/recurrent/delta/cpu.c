// The rows of a state are independent, so a tile of them stays on the stack for a whole request.
#include "cpp/kernels/recurrent/cpu.h"

#include <string.h>

#include "cpp/kernels/common/cpu/vector_loops.h"
#include "cpp/kernels/recurrent/delta/plan.h"

enum { TILE_FLOATS = 8192 };

_Static_assert((int)NBK_LARGEST_DELTA_HEAD <= (int)NBK_MOST_STREAMED, "a stream holds a head");

// Some rows of one head's state.
typedef struct tile {
  const nbk_delta_plan *plan;
  int32_t head;
  int32_t first_row;
  int32_t rows;
  float *values;  // [rows, K]
} tile;

static void load_tile(const tile *self, int64_t slot) {
  const int32_t size = self->plan->k_size;
  if (slot < 0) {
    for (int32_t i = 0; i < self->rows * size; ++i) self->values[i] = nbk_absent_state(slot);
    return;
  }
  const nbk_rows state = nbk_delta_state(self->plan, slot, self->head);
  float *next = self->values;
  for (int32_t row = self->first_row; row < self->first_row + self->rows; ++row) {
    for (int32_t i = 0; i < size; ++i) memcpy(next++, nbk_address_in(&state, row, i), sizeof *next);
  }
}

static void store_tile(const tile *self, int64_t slot) {
  if (slot < 0) return;
  const int32_t size = self->plan->k_size;
  const nbk_rows state = nbk_delta_state(self->plan, slot, self->head);
  const float *next = self->values;
  for (int32_t row = self->first_row; row < self->first_row + self->rows; ++row) {
    for (int32_t i = 0; i < size; ++i) memcpy(nbk_address_in(&state, row, i), next++, sizeof *next);
  }
}

static void read_unit_vector(nbk_conv_stream *stream, int32_t token, float scale, float *values) {
  nbk_read_conv_stream(stream, token, stream->x.dtype, values);
  const float squares = nbk_vector_loops_best()->dot(values, values, stream->channels);
  const float factor = nbk_l2_factor(squares) * scale;
  for (int32_t i = 0; i < stream->channels; ++i) values[i] *= factor;
}

static void read_decays(const nbk_delta_plan *plan, int32_t head, int32_t token, float *decays) {
  const nbk_rows a = nbk_rows_across(&plan->a, head);
  const float rate = nbk_delta_rate(plan, head);
  for (int32_t i = 0; i < plan->k_size; ++i) {
    decays[i] = i > 0 && !plan->has_channel_gates
                    ? decays[0]
                    : nbk_delta_decay(plan, rate, nbk_delta_dt_bias(plan, head, i),
                                      nbk_float_in(&a, token, i));
  }
}

// Writes o to `out`.
static void run_tile(const tile *self, int32_t request, nbk_span span) {
  const nbk_delta_plan *plan = self->plan;
  const nbk_vector_loops *loops = nbk_vector_loops_best();
  const int32_t size = plan->k_size;
  const int32_t k_head = self->head / plan->gva_ratio;
  const int64_t slot = nbk_start_slot(&plan->batch, request);
  const nbk_rows out = nbk_rows_across(&plan->out, self->head);
  nbk_rows v_rows = nbk_rows_across(&plan->v, self->head);
  v_rows.data = nbk_address_in(&v_rows, 0, self->first_row);
  nbk_conv_stream streams[3];
  nbk_open_conv_stream(&streams[0], &plan->conv, nbk_rows_across(&plan->q, k_head),
                       nbk_q_channel(plan, k_head), size, slot);
  nbk_open_conv_stream(&streams[1], &plan->conv, nbk_rows_across(&plan->k, k_head),
                       nbk_k_channel(plan, k_head), size, slot);
  nbk_open_conv_stream(&streams[2], &plan->conv, v_rows,
                       nbk_v_channel(plan, self->head) + self->first_row, self->rows, slot);
  load_tile(self, slot);
  for (int32_t token = span.first; token < span.first + span.count; ++token) {
    float q[NBK_LARGEST_DELTA_HEAD];
    float k[NBK_LARGEST_DELTA_HEAD];
    float v[NBK_LARGEST_DELTA_HEAD];
    float decays[NBK_LARGEST_DELTA_HEAD];
    read_unit_vector(&streams[0], token, plan->scale, q);
    read_unit_vector(&streams[1], token, 1, k);
    nbk_read_conv_stream(&streams[2], token, v_rows.dtype, v);
    read_decays(plan, self->head, token, decays);
    const float beta = nbk_delta_beta(nbk_float_in(&plan->b, token, self->head));
    for (int32_t row = 0; row < self->rows; ++row) {
      float *state = self->values + (ptrdiff_t)row * size;
      for (int32_t i = 0; i < size; ++i) state[i] *= decays[i];
      const float update = beta * (v[row] - loops->dot(state, k, size));
      for (int32_t i = 0; i < size; ++i) state[i] += update * k[i];
      nbk_set_float_in(&out, token, self->first_row + row, loops->dot(state, q, size),
                       NBK_OVERFLOW_NONFINITE);
    }
    store_tile(self, nbk_kept_slot(&plan->batch, token));
  }
  store_tile(self, nbk_final_slot(&plan->batch, request));
}

static void normalize(const nbk_delta_plan *plan, int32_t head, int32_t token) {
  const nbk_rows out = nbk_rows_across(&plan->out, head);
  const nbk_rows z = nbk_rows_across(&plan->z, head);
  float o[NBK_LARGEST_DELTA_HEAD] = {0};
  for (int32_t i = 0; i < plan->v_size; ++i) o[i] = nbk_float_in(&out, token, i);
  const float factor =
      nbk_delta_norm_factor(plan, nbk_vector_loops_best()->dot(o, o, plan->v_size));
  for (int32_t i = 0; i < plan->v_size; ++i) {
    const float value =
        o[i] * factor *
        nbk_delta_gain(plan, nbk_float_in(&plan->norm_weight, 0, i), nbk_float_in(&z, token, i));
    nbk_set_float_in(&out, token, i, value, NBK_OVERFLOW_NONFINITE);
  }
}

static void run_head(const nbk_delta_plan *plan, int32_t request, nbk_span span, int32_t head) {
  float values[TILE_FLOATS];
  const int32_t most_rows = TILE_FLOATS / plan->k_size;
  for (int32_t row = 0; row < plan->v_size; row += most_rows) {
    const tile part = {plan, head, row, (int32_t)nbk_min(plan->v_size - row, most_rows), values};
    run_tile(&part, request, span);
  }
  if (!plan->norm_weight.data) return;
  for (int32_t token = span.first; token < span.first + span.count; ++token)
    normalize(plan, head, token);
}

static void keep_conv_states(const nbk_delta_plan *plan, int32_t request, const nbk_matrices *x,
                             int32_t first_channel, int32_t heads, int32_t size) {
  for (int32_t head = 0; head < heads; ++head) {
    const nbk_rows rows = nbk_rows_across(x, head);
    nbk_keep_conv_states(&plan->conv, &plan->batch, request, &rows, first_channel + head * size,
                         size);
  }
}

static void run_request(const nbk_delta_plan *plan, int32_t request, nbk_span span) {
  for (int32_t head = 0; head < plan->v_heads; ++head) run_head(plan, request, span, head);
  if (plan->conv.width == 0) return;
  keep_conv_states(plan, request, &plan->q, nbk_q_channel(plan, 0), plan->k_heads, plan->k_size);
  keep_conv_states(plan, request, &plan->k, nbk_k_channel(plan, 0), plan->k_heads, plan->k_size);
  keep_conv_states(plan, request, &plan->v, nbk_v_channel(plan, 0), plan->v_heads, plan->v_size);
}

void nbk_delta_cpu(const nbk_delta_plan *plan) {
  for (int32_t index = 0; index < plan->batch.spans; ++index) {
    const nbk_span span = nbk_find_span(&plan->batch, index);
    if (span.is_request && span.count > 0) run_request(plan, index, span);
    for (int32_t head = 0; !span.is_request && head < plan->v_heads; ++head) {
      const nbk_rows out = nbk_rows_across(&plan->out, head);
      nbk_fill_span(&plan->batch, span, &out, plan->v_size);
    }
  }
}
