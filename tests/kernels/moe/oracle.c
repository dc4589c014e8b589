// The op as its header states it, with a bound on the error of each result. The errors of h, and
// the roundings that they leave open, pass through down as those of a normalised x do through up.
#include <float.h>
#include <stdlib.h>

#include "tests/kernels/common/estimates.h"
#include "tests/kernels/moe/call.h"
#include "tests/support/tolerances.h"

// A GPU has more ways to go wrong for some tokens only, so it gets the larger sample.
enum { MOST_PRODUCTS_ON_GPU = 60000000, MOST_PRODUCTS_ON_CPU = 2000000, EDGE_TOKENS = 2 };

// The sampled tokens' choices of one expert, and their rows of x and h.
typedef struct batch {
  int32_t expert;
  int64_t count;
  int64_t *pairs;  // Places in `y`.
  test_estimate *x;
  test_estimate *h;
} batch;

typedef struct sample {
  int64_t count;
  int64_t *tokens;
  int64_t each;      // The choices of a token, and the shared experts.
  test_estimate *y;  // [count * each, N]
} sample;

static void *allocate(int64_t count, size_t size) {
  void *memory = calloc((size_t)count + 1, size);
  if (!memory) abort();
  return memory;
}

static void read_x(const moe_call *self, int64_t token, test_estimate *x) {
  const moe_case *which = &self->which;
  for (int64_t i = 0; i < which->k; ++i)
    x[i] = (test_estimate){value_at(&self->x.expected, token, i), 0};
  if (self->options.norm)
    estimate_norm(x, which->k, which->x, &self->norm.expected, self->options.epsilon);
  allow_for_sums(x, which->k, 0);
}

static void read_row(const test_stack *stack, int32_t expert, int matrix, int64_t row,
                     test_estimate *values) {
  const source_rows rows = test_stack_matrix(stack, expert, matrix);
  estimate_weights(rows.source, stack->which.x, rows.first + row * rows.step, values);
}

static void find_h(const moe_call *self, const batch *own, test_estimate *weights) {
  const moe_case *which = &self->which;
  const int matrices = which->gating == UNGATED ? 1 : 2;
  const test_tensor *biases = self->biases + 2 - matrices;
  for (int64_t row = 0; row < which->width; ++row) {
    for (int j = 0; j < matrices; ++j)
      read_row(&self->up, own->expert, j, row, weights + j * which->k);
    for (int64_t i = 0; i < own->count; ++i) {
      test_estimate sums[2];
      for (int j = 0; j < matrices; ++j) {
        sums[j] = estimate_dot(own->x + i * which->k, weights + j * which->k, which->k);
        sums[j] = estimate_plus(sums[j], &biases[j], own->expert, row);
      }
      const test_estimate h = estimate_activation(which->activation, which->limit, sums[0],
                                                  matrices == 2 ? &sums[1] : NULL);
      REQUIRE(which->x != NBK_F16 || !(fabs(h.value) + h.bound > 65504), "%s: h overflows",
              self->call.label);
      own->h[i * which->width + row] = estimate_rounded(which->x, h);
    }
  }
  for (int64_t i = 0; i < own->count; ++i)
    allow_for_sums(own->h + i * which->width, which->width, 0);
}

static void find_y(const moe_call *self, const sample *chosen, int32_t expert) {
  const moe_case *which = &self->which;
  batch own = {expert, .pairs = allocate(chosen->count * chosen->each, sizeof *own.pairs)};
  for (int64_t i = 0; i < chosen->count * chosen->each; ++i) {
    if (moe_expert_of(self, chosen->tokens[i / chosen->each], i % chosen->each) == expert)
      own.pairs[own.count++] = i;
  }
  own.x = allocate(own.count * which->k, sizeof *own.x);
  own.h = allocate(own.count * which->width, sizeof *own.h);
  test_estimate *weights = allocate(2 * which->k + which->width, sizeof *weights);
  for (int64_t i = 0; i < own.count; ++i)
    read_x(self, chosen->tokens[own.pairs[i] / chosen->each], own.x + i * which->k);
  if (own.count > 0) find_h(self, &own, weights);
  for (int64_t row = 0; own.count > 0 && row < which->n; ++row) {
    read_row(&self->down, expert, 0, row, weights);
    for (int64_t i = 0; i < own.count; ++i) {
      const test_estimate sum = estimate_dot(own.h + i * which->width, weights, which->width);
      chosen->y[own.pairs[i] * which->n + row] = estimate_plus(sum, &self->biases[2], expert, row);
    }
  }
  free(weights);
  free(own.h);
  free(own.x);
  free(own.pairs);
}

static test_estimate weight_of(const moe_call *self, int64_t token, int64_t choice) {
  if (choice < self->which.choices)
    return (test_estimate){value_at(&self->weights.expected, token, choice), 0};
  if (!self->options.shared_gate) return (test_estimate){1, 0};
  return (test_estimate){1 / (1 + exp(-value_at(&self->shared_gate.expected, 0, token))),
                         ACTIVATION_EPSILONS * FLT_EPSILON};
}

static void add_up(const moe_call *self, int64_t token, const test_estimate *y) {
  const moe_case *which = &self->which;
  test_estimate *out = self->out.estimates + token * which->n;
  memset(out, 0, (size_t)which->n * sizeof *out);
  for (int64_t choice = 0; choice < which->choices + which->shared; ++choice, y += which->n) {
    if (moe_expert_of(self, token, choice) < 0) continue;
    const test_estimate weight = weight_of(self, token, choice);
    for (int64_t i = 0; i < which->n; ++i)
      out[i] = estimate_sum(out[i], estimate_product(weight, y[i]));
  }
  const bool adds_x = which->flags & OVER_X && which->flags & OVER_RESIDUAL;
  for (int64_t i = 0; i < which->n; ++i) {
    out[i] = estimate_plus(out[i], adds_x ? &self->x : &self->residual, token, i);
    if (isnan(out[i].value) && which->flags & HAS_NAN) continue;
    REQUIRE(isfinite(out[i].value), "%s: the oracle's result is not finite", self->call.label);
    out[i] = estimate_stored(which->out, out[i]);
  }
}

// Predicts the token's faults, and returns whether they make its row NaN.
static bool is_poisoned(const moe_call *self, int64_t token) {
  bool is_nan = false;
  for (int64_t choice = 0; choice < self->which.choices + self->which.shared; ++choice) {
    const int32_t expert = moe_expert_of(self, token, choice);
    const bool is_spoiled = expert >= 0 && expert == self->spoiled_expert;
    if (expert == BAD_CHOICE) test_predict_fault(NBK_FAULT_INDEX);
    if (is_spoiled) test_predict_fault(self->spoiled_fault);
    is_nan |= is_spoiled || (expert == BAD_CHOICE && test_poisons());
  }
  return is_nan;
}

static int64_t count_products(const moe_call *self) {
  const moe_case *which = &self->which;
  int64_t pairs = 0;
  for (int64_t token = 0; token < which->tokens; ++token) {
    for (int64_t choice = 0; choice < which->choices + which->shared; ++choice)
      pairs += moe_expert_of(self, token, choice) >= 0;
  }
  return pairs * which->width * (2 * which->k + which->n);
}

void oracle_moe(const moe_call *self) {
  const moe_case *which = &self->which;
  const int64_t most = test_on_gpu() ? MOST_PRODUCTS_ON_GPU : MOST_PRODUCTS_ON_CPU;
  // An odd period meets every place in a tile.
  const int64_t period = which->flags & HAS_NAN ? 1 : count_products(self) / most | 1;
  sample chosen = {.tokens = allocate(which->tokens, sizeof *chosen.tokens),
                   .each = which->choices + which->shared};
  for (int64_t token = 0; token < which->tokens; ++token) {
    const test_estimate unless_sampled =
        is_poisoned(self, token) ? (test_estimate){NAN, 0} : (test_estimate){0, DBL_MAX};
    for (int64_t i = 0; i < which->n; ++i)
      self->out.estimates[token * which->n + i] = unless_sampled;
    if (!isnan(unless_sampled.value) &&
        (token % period == 0 || token >= which->tokens - EDGE_TOKENS))
      chosen.tokens[chosen.count++] = token;
  }
  chosen.y = allocate(chosen.count * chosen.each * which->n, sizeof *chosen.y);
  for (int32_t expert = 0; expert < which->routed + which->shared; ++expert)
    find_y(self, &chosen, expert);
  for (int64_t i = 0; i < chosen.count; ++i)
    add_up(self, chosen.tokens[i], chosen.y + i * chosen.each * which->n);
  free(chosen.y);
  free(chosen.tokens);
}
