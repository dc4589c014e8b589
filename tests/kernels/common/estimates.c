#include "tests/kernels/common/estimates.h"

#include <float.h>

#include "tests/support/oracle.h"
#include "tests/support/tolerances.h"

double rounded_to(nbk_dtype dtype, double value) {
  if (!isfinite(value)) return value;
  const double spacing = oracle_spacing(dtype, value);
  return rint(value / spacing) * spacing;
}

test_estimate estimate_rounded(nbk_dtype dtype, test_estimate value) {
  const double low = rounded_to(dtype, value.value - value.bound);
  const double high = rounded_to(dtype, value.value + value.bound);
  return (test_estimate){(low + high) / 2, (high - low) / 2};
}

void estimate_norm(test_estimate *x, int64_t count, nbk_dtype dtype, const nbk_view *norm,
                   double epsilon) {
  double squares = 0;
  for (int64_t i = 0; i < count; ++i) squares += x[i].value * x[i].value;
  const double root = sqrt(squares / (double)count + epsilon);
  for (int64_t i = 0; i < count; ++i) {
    const double value = x[i].value * value_at(norm, 0, i) / root;
    x[i] = estimate_rounded(
        dtype, (test_estimate){value, MATMUL_NORM_EPSILONS * (double)FLT_EPSILON * fabs(value)});
  }
}

// A bound becomes what a product may be off by, for each unit of the weight's magnitude.
void allow_for_sums(test_estimate *x, int64_t count, double more) {
  const double share = MATMUL_SUM_EPSILONS(count) * FLT_EPSILON + more;
  for (int64_t i = 0; i < count; ++i) x[i].bound += share * (fabs(x[i].value) + x[i].bound);
}

static double quant_param(const test_weight *weight, int part, int64_t row, int64_t group,
                          double absent) {
  const nbk_view *view = &weight->parts[part].expected;
  return view->dtype ? value_at(view, row, group) : absent;
}

void estimate_weights(const test_weight *weight, nbk_dtype x, int64_t row, test_estimate *values) {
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
    if (scheme->has_table) level = rounded_to(x, quant_param(weight, TABLE, 0, (int64_t)level, 0));
    if (is_signs) level = 2 * level - 1;
    values[i] = (test_estimate){(level - zero) * scale + offset,
                                (fabs(level) + fabs(zero)) * fabs(scale) + fabs(offset)};
  }
}

test_estimate estimate_dot(const test_estimate *x, const test_estimate *weights, int64_t count) {
  test_estimate sum = {0, 0};
  for (int64_t i = 0; i < count; ++i) {
    sum.value += x[i].value * weights[i].value;
    sum.bound += x[i].bound * weights[i].bound;
  }
  return sum;
}

test_estimate estimate_sum(test_estimate a, test_estimate b) {
  const double value = a.value + b.value;
  return (test_estimate){value, a.bound + b.bound + FLT_EPSILON * fabs(value)};
}

test_estimate estimate_product(test_estimate a, test_estimate b) {
  const double value = a.value * b.value;
  return (test_estimate){value, a.bound * (fabs(b.value) + b.bound) + b.bound * fabs(a.value) +
                                    FLT_EPSILON * fabs(value)};
}

test_estimate estimate_plus(test_estimate sum, const test_tensor *addend, int64_t row,
                            int64_t column) {
  if (!addend->view.dtype) return sum;
  return estimate_sum(sum, (test_estimate){value_at(&addend->expected, row, column), 0});
}

static test_estimate activated(nbk_activation activation, test_estimate sum) {
  if (activation == NBK_ACTIVATION_NONE) return sum;
  const double v = sum.value;
  if (activation == NBK_ACTIVATION_RELU2) {
    if (v < 0) sum = (test_estimate){0, fmax(v + sum.bound, 0)};
    return estimate_product(sum, sum);
  }
  double gate = 1 / (1 + exp(activation == NBK_ACTIVATION_SWIGLU_OAI ? -1.702 * v : -v));
  if (activation == NBK_ACTIVATION_SIGMOID)
    return (test_estimate){gate,
                           sum.bound / 4 + ACTIVATION_EPSILONS * FLT_EPSILON * gate + FLT_MIN};
  if (activation == NBK_ACTIVATION_GELU) gate = (1 + erf(v / sqrt(2))) / 2;
  if (activation == NBK_ACTIVATION_GELU_TANH)
    gate = (1 + tanh(sqrt(2 / M_PI) * (v + 0.044715 * v * v * v))) / 2;
  return (test_estimate){
      v * gate, ACTIVATION_SLOPE * sum.bound + ACTIVATION_EPSILONS * FLT_EPSILON * fabs(v)};
}

test_estimate estimate_activation(nbk_activation activation, double limit, test_estimate gate,
                                  const test_estimate *up) {
  if (activation == NBK_ACTIVATION_SOFT_CAP) {
    const double capped = limit * tanh(gate.value / limit);
    return (test_estimate){capped, gate.bound + ACTIVATION_EPSILONS * FLT_EPSILON * fabs(capped)};
  }
  if (!up) return activated(activation, gate);
  const bool is_oai = activation == NBK_ACTIVATION_SWIGLU_OAI;
  if (limit == 0) limit = is_oai ? 7 : INFINITY;
  test_estimate factor = *up;
  if (gate.value > limit) gate.value = limit;
  if (factor.value > limit) factor.value = limit;
  if (factor.value < -limit) factor.value = -limit;
  if (is_oai) factor = estimate_sum(factor, (test_estimate){1, 0});
  return estimate_product(activated(activation, gate), factor);
}

test_estimate estimate_stored(nbk_dtype dtype, test_estimate result) {
  const double reach = fabs(result.value) + result.bound;
  const double max = dtype == NBK_F16 ? 65504 : FLT_MAX;
  result.bound += reach > max ? INFINITY : oracle_spacing(dtype, reach) / 2;
  return result;
}

const char *activation_word(nbk_activation activation) {
  static const char *const words[] = {"",       " silu",       " gelu",    " gelu_tanh",
                                      " relu2", " swiglu_oai", " sigmoid", " soft_cap"};
  return words[activation];
}
