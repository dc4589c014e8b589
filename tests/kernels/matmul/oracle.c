// The op as its header states it, with a bound on the error of each result.
#include <float.h>
#include <stdlib.h>

#include "tests/kernels/matmul/call.h"
#include "tests/support/oracle.h"
#include "tests/support/tolerances.h"

// Decoding a weight costs about as much as DECODING products.
enum { MOST_PRODUCTS = 3000000, DECODING = 8, EDGE_ROWS = 17 };

static double rounded(nbk_dtype dtype, double value) {
  const double spacing = oracle_spacing(dtype, value);
  return rint(value / spacing) * spacing;
}

// A bound here is what a product may be off by, for each unit of the weight's magnitude.
static void read_x(const matmul_call *self, int64_t token, test_estimate *x) {
  const matmul_case *which = &self->which;
  const double share =
      MATMUL_SUM_EPSILONS(which->k) * FLT_EPSILON +
      (which->x_scales && test_on_gpu() && !(which->flags & WHOLE_CODES) ? MATMUL_FP8_SUMS : 0);
  double squares = 0;
  for (int64_t i = 0; i < which->k; ++i) {
    double value = value_at(&self->x.expected, token, i);
    if (which->x_scales) {
      value *= value_at(&self->x_scales.expected, which->x_group[0] ? token : 0,
                        which->x_group[1] ? i / which->x_group[1] : 0);
    }
    x[i] = (test_estimate){value, share * fabs(value)};
    squares += value * value;
  }
  if (!self->options.norm) return;
  const double root = sqrt(squares / (double)which->k + self->options.epsilon);
  for (int64_t i = 0; i < which->k; ++i) {
    const double value = x[i].value * value_at(&self->norm.expected, 0, i) / root;
    const double low = rounded(which->x, value * (1 - MATMUL_NORM_EPSILONS * (double)FLT_EPSILON));
    const double high = rounded(which->x, value * (1 + MATMUL_NORM_EPSILONS * (double)FLT_EPSILON));
    x[i] = (test_estimate){(low + high) / 2, share * fabs(high) + fabs(high - low) / 2};
  }
}

static double quant_param(const test_weight *weight, int part, int64_t row, int64_t group,
                          double absent) {
  const nbk_view *view = &weight->parts[part].expected;
  return view->dtype ? value_at(view, row, group) : absent;
}

// A bound here is the sum of the magnitudes of a weight's terms.
static void read_row(const test_weight *weight, nbk_dtype x, int64_t row, test_estimate *values) {
  const weight_scheme *scheme = weight->scheme;
  const nbk_view *codes = &weight->parts[CODES].expected;
  const bool is_signs = scheme->codes == NBK_U1 && !scheme->has_table && !scheme->zero_points;
  const double tensor_scale = quant_param(weight, TENSOR_SCALE, 0, 0, 1);
  const int64_t band = group_of_row(weight, row);
  int64_t group = -1;
  double scale = 0;
  double zero = 0;
  double offset = 0;
  for (int64_t i = 0; i < codes->shape[1]; ++i) {
    const int64_t own = group_of_column(weight, i);
    if (own != group) {
      group = own;
      scale = quant_param(weight, SCALES, band, group, 1);
      scale = scheme->divides ? scale / tensor_scale : scale * tensor_scale;
      zero = quant_param(weight, ZERO_POINTS, band, group, 0);
      offset = quant_param(weight, OFFSETS, band, group, 0);
    }
    double level = value_at(codes, row, i);
    if (scheme->has_table) level = rounded(x, quant_param(weight, TABLE, 0, (int64_t)level, 0));
    if (is_signs) level = 2 * level - 1;
    values[i] = (test_estimate){(level - zero) * scale + offset,
                                (fabs(level) + fabs(zero)) * fabs(scale) + fabs(offset)};
  }
}

static test_estimate dot(const test_estimate *x, const test_estimate *weights, int64_t count) {
  test_estimate sum = {0, 0};
  for (int64_t i = 0; i < count; ++i) {
    sum.value += x[i].value * weights[i].value;
    sum.bound += x[i].bound * weights[i].bound;
  }
  return sum;
}

static test_estimate plus(test_estimate sum, const test_tensor *addend, int64_t row,
                          int64_t column) {
  if (!addend->view.dtype) return sum;
  const double value = sum.value + value_at(&addend->expected, row, column);
  return (test_estimate){value, sum.bound + FLT_EPSILON * fabs(value)};
}

static test_estimate times(test_estimate a, test_estimate b) {
  const double value = a.value * b.value;
  return (test_estimate){value, a.bound * (fabs(b.value) + b.bound) + b.bound * fabs(a.value) +
                                    FLT_EPSILON * fabs(value)};
}

static test_estimate activated(nbk_activation activation, test_estimate sum) {
  if (activation == NBK_ACTIVATION_NONE) return sum;
  const double v = sum.value;
  double gate = 1 / (1 + exp(-v));
  if (activation == NBK_ACTIVATION_GELU) gate = (1 + erf(v / sqrt(2))) / 2;
  if (activation == NBK_ACTIVATION_GELU_TANH)
    gate = (1 + tanh(sqrt(2 / M_PI) * (v + 0.044715 * v * v * v))) / 2;
  return (test_estimate){
      v * gate, ACTIVATION_SLOPE * sum.bound + ACTIVATION_EPSILONS * FLT_EPSILON * fabs(v)};
}

static test_estimate stored(const matmul_call *self, test_estimate result) {
  const nbk_dtype dtype = self->which.out;
  const double max = dtype == NBK_F16 ? 65504 : FLT_MAX;
  if (self->which.flags & EXACT) {
    const double value = rounded(dtype, result.value);
    return (test_estimate){fabs(value) > max ? value * INFINITY : value, 0};
  }
  REQUIRE(isfinite(result.value), "%s: the oracle's result is not finite", self->call.label);
  const double reach = fabs(result.value) + result.bound;
  result.bound += reach > max ? INFINITY : oracle_spacing(dtype, reach) / 2;
  return result;
}

static void predict_row(const matmul_call *self, const test_estimate *x, int64_t row,
                        test_estimate *scratch) {
  const matmul_case *which = &self->which;
  test_estimate *up = scratch + which->k;
  read_row(&self->weights[0], which->x, row, scratch);
  if (self->options.up) read_row(&self->weights[1], which->x, row, up);
  for (int64_t token = 0; token < which->m; ++token, x += which->k) {
    test_estimate result =
        activated(which->activation, plus(dot(x, scratch, which->k), &self->biases[0], 0, row));
    if (self->options.up)
      result = times(result, plus(dot(x, up, which->k), &self->biases[1], 0, row));
    self->out.estimates[token * which->n + row] =
        stored(self, plus(result, &self->residual, token, row));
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
