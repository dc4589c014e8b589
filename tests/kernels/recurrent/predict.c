// The recurrent ops in double precision, with a running bound on an op's error.
#include <float.h>
#include <stdlib.h>

#include "tests/kernels/common/estimates.h"
#include "tests/kernels/recurrent/layer.h"
#include "tests/support/tolerances.h"

static const double epsilon = FLT_EPSILON;

static test_estimate *allocate(int64_t count) {
  test_estimate *estimates = calloc((size_t)count + 1, sizeof *estimates);
  if (!estimates) abort();
  return estimates;
}

static test_estimate stored(nbk_dtype dtype, test_estimate result) {
  return isnan(result.value) ? result : estimate_stored(dtype, result);
}

// Slots that no request writes must stay as they are.
static void expect_unchanged(test_tensor *pool) {
  if (!pool->view.dtype) return;
  if (!pool->estimates) allocate_estimates(pool);
  test_estimate *next = pool->estimates;
  for (int64_t row = 0; row < pool->view.shape[0]; ++row) {
    for (int64_t i = 0; i < pool->view.shape[1]; ++i)
      *next++ = (test_estimate){value_at(&pool->expected, row, i), 0};
  }
}

// One request's state, and the pool that it comes from and goes to.
typedef struct state {
  test_estimate *pool;
  int64_t slots;
  int64_t count;
  test_estimate *of;
} state;

static state load_state(const layer *self, const test_tensor *pool, int64_t count, int64_t slot) {
  const state loaded = {pool->estimates, self->batch.slots, count, allocate(count)};
  if (slot >= loaded.slots) test_predict_fault(NBK_FAULT_INDEX);
  for (int64_t i = 0; slot >= 0 && i < count; ++i) {
    if (slot < loaded.slots) loaded.of[i] = loaded.pool[slot * count + i];
    if (slot >= loaded.slots && test_poisons()) loaded.of[i].value = NAN;
  }
  return loaded;
}

static void store_state(const state *self, int64_t slot) {
  if (slot >= self->slots) test_predict_fault(NBK_FAULT_INDEX);
  for (int64_t i = 0; slot >= 0 && slot < self->slots && i < self->count; ++i)
    self->pool[slot * self->count + i] = self->of[i];
}

// `history` is [width - 1, channels].
static test_estimate convolve(const layer *self, test_estimate *history, int64_t token,
                              int64_t channel) {
  const int64_t width = self->which.width;
  const double x = value_at(&self->x.expected, token, channel);
  if (width == 0) return (test_estimate){x, 0};
  test_estimate sum = estimate_plus((test_estimate){0, 0}, &self->bias, 0, channel);
  for (int64_t i = 0; i < width; ++i) {
    const double input = i + 1 < width ? history[i * self->channels + channel].value : x;
    if (i > 0) history[(i - 1) * self->channels + channel].value = input;
    sum =
        estimate_sum(sum, (test_estimate){input * value_at(&self->weight.expected, channel, i), 0});
  }
  return estimate_activation(self->which.activation, 0, sum, NULL);
}

// Returns a bound on the length of the result's error.
static double to_unit_length(test_estimate *x, int64_t count) {
  double squares = 1e-6;
  double errors = 0;
  for (int64_t i = 0; i < count; ++i) {
    squares += x[i].value * x[i].value;
    errors += x[i].bound * x[i].bound;
  }
  for (int64_t i = 0; i < count; ++i) x[i].value /= sqrt(squares);
  return 2 * sqrt(errors / squares);
}

static double decay_of(const layer *self, int64_t token, int64_t head, int64_t column) {
  const int64_t at = self->which.is_kda ? head * self->which.k_size + column : head;
  double a = value_at(&self->a.expected, token, at);
  if (self->which.decay == GIVEN_G) return exp(a);
  if (self->which.decay == WITH_DT_BIAS) a += value_at(&self->dt_bias.expected, 0, at);
  return pow(1 + exp(a), -exp(value_at(&self->a_log.expected, 0, head)));
}

// A step takes a row's error through a matrix whose norm is at most the largest decay. So each
// element of a row has, as its bound, one on the length of the whole row's error.
static void step_head(const layer *self, int64_t token, int64_t head, const test_estimate *inputs,
                      test_estimate *rows, test_estimate *o) {
  const layer_case *which = &self->which;
  const int64_t size = which->k_size;
  const int64_t k_head = head * which->k_heads / which->v_heads;
  test_estimate q[256];
  test_estimate k[256];
  double decays[256];
  double slowest = 0;
  for (int64_t i = 0; i < size; ++i) {
    q[i] = inputs[k_head * size + i];
    k[i] = inputs[(which->k_heads + k_head) * size + i];
    decays[i] = i > 0 && !which->is_kda ? decays[0] : decay_of(self, token, head, i);
    slowest = fmax(slowest, decays[i]);
  }
  const double rounding = DELTA_STEP_EPSILONS(size) * epsilon;
  const double q_error = to_unit_length(q, size) + rounding;
  const double k_error = 2 * to_unit_length(k, size) + rounding;
  const double scale = which->scale > 0 ? which->scale : 1 / sqrt((double)size);
  const double beta = 1 / (1 + exp(-value_at(&self->b.expected, token, head)));
  for (int64_t r = 0; r < which->v_size; ++r) {
    const test_estimate v = inputs[2 * which->k_heads * size + head * which->v_size + r];
    test_estimate *row = rows + r * size;
    double squares = 0;
    double recalled = 0;
    for (int64_t i = 0; i < size; ++i) {
      squares += row[i].value * row[i].value;
      row[i].value *= decays[i];
      recalled += row[i].value * k[i].value;
    }
    const double reach = sqrt(squares) + fabs(v.value);
    const double bound = slowest * row->bound + k_error * reach + v.bound;
    double sum = 0;
    for (int64_t i = 0; i < size; ++i) {
      row[i] = (test_estimate){row[i].value + beta * (v.value - recalled) * k[i].value, bound};
      sum += row[i].value * q[i].value;
    }
    o[r] = (test_estimate){scale * sum, scale * (bound + q_error * reach)};
  }
}

void estimate_gated_norm(const layer *self, int64_t token, int64_t head, test_estimate *o) {
  const int64_t size = self->which.v_size;
  double squares = LAYER_EPSILON;
  double errors = 0;
  for (int64_t i = 0; i < size; ++i) {
    squares += o[i].value * o[i].value / (double)size;
    errors += o[i].bound * o[i].bound / (double)size;
  }
  const double root = sqrt(squares);
  const double least = fmax(root - sqrt(errors), sqrt((double)LAYER_EPSILON));
  const test_estimate factor = {1 / root, (1 + MATMUL_NORM_EPSILONS * epsilon) / least - 1 / root};
  for (int64_t i = 0; i < size; ++i) {
    const test_estimate z = {value_at(&self->z.expected, token, head * size + i), 0};
    const test_estimate weight = {value_at(&self->norm_weight.expected, 0, i), 0};
    o[i] = estimate_product(estimate_product(o[i], factor),
                            estimate_activation(self->which.gate, 0, z, &weight));
  }
}

static void step_heads(const layer *self, int64_t token, test_estimate *inputs, test_estimate *rows,
                       test_estimate *out) {
  const layer_case *which = &self->which;
  for (int64_t i = 0; which->width && i < self->channels; ++i)
    inputs[i] = estimate_rounded(which->in, inputs[i]);
  for (int64_t head = 0; head < which->v_heads; ++head) {
    test_estimate *o = out + head * which->v_size;
    step_head(self, token, head, inputs, rows + head * which->v_size * which->k_size, o);
    if (!which->gate) continue;
    for (int64_t i = 0; i < which->v_size; ++i) o[i] = estimate_rounded(which->out, o[i]);
    estimate_gated_norm(self, token, head, o);
  }
}

static void predict_request(const layer *self, int64_t request) {
  const layer_case *which = &self->which;
  const schedule *batch = &self->batch;
  const int64_t columns = self->out.view.shape[1];
  const int64_t slot = batch->start_slots[request];
  const state history =
      load_state(self, &self->conv_states, nbk_max(which->width - 1, 0) * self->channels, slot);
  const state rows = load_state(self, &self->states, columns * which->k_size, slot);
  test_estimate *inputs = allocate(self->channels);
  for (int64_t t = batch->query_starts[request]; t < batch->query_starts[request + 1]; ++t) {
    test_estimate *out = self->out.estimates + t * columns;
    for (int64_t i = 0; i < self->channels; ++i)
      (which->v_heads ? inputs : out)[i] = convolve(self, history.of, t, i);
    if (which->v_heads) step_heads(self, t, inputs, rows.of, out);
    for (int64_t i = 0; i < columns; ++i) out[i] = stored(which->out, out[i]);
    store_state(&history, batch->kept_slots[t]);
    store_state(&rows, batch->kept_slots[t]);
  }
  store_state(&history, batch->final_slots[request]);
  store_state(&rows, batch->final_slots[request]);
  free(inputs);
  free(history.of);
  free(rows.of);
}

static bool is_good(const schedule *batch, int64_t request) {
  const int64_t *starts = batch->query_starts + request;
  return starts[0] >= 0 && starts[0] <= starts[1] && starts[1] <= batch->tokens;
}

// A case with bad query_starts has no padding of its own, and no requests that overlap.
void predict_layer(const test_call *call) {
  layer *self = (layer *)call->parameters;
  const schedule *batch = &self->batch;
  expect_unchanged(&self->conv_states);
  expect_unchanged(&self->states);
  if (!self->out.estimates) allocate_estimates(&self->out);
  bool has_fault = false;
  for (int64_t i = 0; i < batch->requests; ++i) has_fault |= !is_good(batch, i);
  if (has_fault) test_predict_fault(NBK_FAULT_INDEX);
  for (int64_t i = 0; i < nbk_view_count(&self->out.view); ++i)
    self->out.estimates[i] = (test_estimate){has_fault && test_poisons() ? NAN : 0, 0};
  for (int64_t i = 0; i < batch->requests; ++i) {
    if (is_good(batch, i) && batch->query_starts[i] < batch->query_starts[i + 1])
      predict_request(self, i);
  }
}
