// The op as its header states it, with a bound on the error of each result.
#include <float.h>
#include <stdlib.h>

#include "tests/kernels/common/estimates.h"
#include "tests/kernels/matmul/call.h"
#include "tests/support/tolerances.h"

// Decoding a weight costs about as much as DECODING products.
enum { MOST_PRODUCTS = 3000000, DECODING = 8, EDGE_ROWS = 17 };

static void read_x(const matmul_call *self, int64_t token, test_estimate *x) {
  const matmul_case *which = &self->which;
  for (int64_t i = 0; i < which->k; ++i) {
    x[i] = (test_estimate){value_at(&self->x.expected, token, i), 0};
    if (!which->x_scales) continue;
    x[i].value *= value_at(&self->x_scales.expected, which->x_group[0] ? token : 0,
                           which->x_group[1] ? i / which->x_group[1] : 0);
  }
  if (self->options.norm)
    estimate_norm(x, which->k, which->x, &self->norm.expected, self->options.epsilon);
  const bool has_fp8_sums = which->x_scales && test_on_gpu() && !(which->flags & WHOLE_CODES);
  allow_for_sums(x, which->k, has_fp8_sums ? MATMUL_FP8_SUMS : 0);
}

static test_estimate stored(const matmul_call *self, test_estimate result) {
  const nbk_dtype dtype = self->which.out;
  if (self->which.flags & EXACT) {
    const double value = rounded_to(dtype, result.value);
    const double max = dtype == NBK_F16 ? 65504 : FLT_MAX;
    return (test_estimate){fabs(value) > max ? value * INFINITY : value, 0};
  }
  REQUIRE(isfinite(result.value), "%s: the oracle's result is not finite", self->call.label);
  return estimate_stored(dtype, result);
}

static void predict_row(const matmul_call *self, const test_estimate *x, int64_t row,
                        test_estimate *scratch) {
  const matmul_case *which = &self->which;
  const int matrices = self->options.up ? 2 : 1;
  for (int i = 0; i < matrices; ++i)
    estimate_weights(&self->weights[i], which->x, row, scratch + i * which->k);
  for (int64_t token = 0; token < which->m; ++token, x += which->k) {
    test_estimate sums[2];
    for (int i = 0; i < matrices; ++i)
      sums[i] = estimate_plus(estimate_dot(x, scratch + i * which->k, which->k), &self->biases[i],
                              0, row);
    const test_estimate result = estimate_activation(which->activation, which->limit, sums[0],
                                                     self->options.up ? &sums[1] : NULL);
    self->out.estimates[token * which->n + row] =
        stored(self, estimate_plus(result, &self->residual, token, row));
  }
}

void oracle_matmul(const matmul_call *self) {
  const matmul_case *which = &self->which;
  test_estimate *x = calloc((size_t)((which->m + 2) * which->k) + 1, sizeof *x);
  REQUIRE(x, "out of memory");
  for (int64_t token = 0; token < which->m; ++token) read_x(self, token, x + token * which->k);
  // An odd period meets every row of a tile.
  const int64_t products = (which->m + DECODING) * which->n * which->k;
  const int64_t period = which->flags & EXACT ? 1 : products / MOST_PRODUCTS | 1;
  for (int64_t row = 0; row < which->n; ++row) {
    if (row % period == 0 || row >= which->n - EDGE_ROWS) {
      predict_row(self, x, row, x + which->m * which->k);
      continue;
    }
    for (int64_t token = 0; token < which->m; ++token)
      self->out.estimates[token * which->n + row] = (test_estimate){0, DBL_MAX};
  }
  free(x);
}
