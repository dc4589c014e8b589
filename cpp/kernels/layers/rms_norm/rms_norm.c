#include <float.h>
#include <inttypes.h>
#include <nibkern/kernels/layers/rms_norm/rms_norm.h>

#include "cpp/kernels/layers/rms_norm/plan.h"

enum { FIRST_OPTIONS_SIZE = 24, MOST_COLUMNS = 1 << 30 };

typedef struct request {
  nbk_operands operands;
  const nbk_view *views[NBK_NORM_VIEWS];
  nbk_rms_norm_plan plan;
} request;

static nbk_status refuse_if(const char *op, bool is_wrong, const char *why) {
  return is_wrong ? NBK_FAIL(NBK_INVALID, op, "%s", why) : NBK_OK;
}

static nbk_status read_formula(const char *op, bool has_weight, float epsilon,
                               const nbk_rms_norm_options *options, nbk_norm_formula *formula) {
  if (!(epsilon >= 0 && epsilon <= FLT_MAX)) {
    return NBK_FAIL(NBK_INVALID, op, "epsilon is %g; it must be finite and not negative",
                    (double)epsilon);
  }
  if (!isfinite(options->scale)) {
    return NBK_FAIL(NBK_INVALID, op, "options->scale is %g; it must be finite",
                    (double)options->scale);
  }
  const bool adds_one = options->flags & NBK_NORM_WEIGHT_PLUS_ONE;
  const bool adds_last = options->flags & NBK_NORM_BEFORE_RESIDUAL;
  NBK_TRY(refuse_if(op, options->reserved, "options->reserved must be 0"));
  NBK_TRY(refuse_if(op, adds_one && !has_weight,
                    "NBK_NORM_WEIGHT_PLUS_ONE is set, but weight is NULL"));
  NBK_TRY(refuse_if(op, options->sum && !options->residual,
                    "there is an options->sum, but no options->residual"));
  NBK_TRY(refuse_if(op, adds_last && (!options->residual || options->sum),
                    "NBK_NORM_BEFORE_RESIDUAL needs an options->residual, and no options->sum"));
  *formula = (nbk_norm_formula){.epsilon = epsilon,
                                .weight_offset = adds_one || !has_weight ? 1.0F : -0.0F,
                                .scale = options->scale == 0 ? 1 : options->scale,
                                .subtracts_mean = options->flags & NBK_NORM_SUBTRACT_MEAN,
                                .adds_first = options->residual && !adds_last,
                                .adds_last = adds_last};
  return NBK_OK;
}

// Lists a view that has x's shape.
static nbk_status add_like_x(request *self, int which, const char *name, const nbk_view *view) {
  const nbk_view *x = self->views[NBK_NORM_X];
  const nbk_role role = {NULL, name, NBK_HOLDS_FLOATS, -1, {0}, which != NBK_NORM_RESIDUAL};
  NBK_TRY(nbk_add_operand(&self->operands, view, role));
  self->views[which] = view;
  return nbk_check_shaped_like(self->operands.op, (nbk_operand){name, view}, (nbk_operand){"x", x});
}

static nbk_status add_vector(request *self, const char *name, const nbk_view *view,
                             nbk_rows *rows) {
  if (!view) return NBK_OK;
  NBK_TRY(
      nbk_add_operand(&self->operands, view,
                      (nbk_role){NULL, name, NBK_HOLDS_FLOATS, 1, {self->plan.columns}, false}));
  *rows = nbk_rows_of(view);
  return NBK_OK;
}

static nbk_status add_residual(request *self, const nbk_view *residual, const nbk_view *sum) {
  if (residual) NBK_TRY(add_like_x(self, NBK_NORM_RESIDUAL, "options->residual", residual));
  if (!residual || !sum) return NBK_OK;
  NBK_TRY(add_like_x(self, NBK_NORM_SUM, "options->sum", sum));
  if (sum->dtype != residual->dtype) {
    return NBK_FAIL(NBK_INVALID, self->operands.op,
                    "options->sum is %s and options->residual %s; they must be equal",
                    nbk_dtype_name(sum->dtype), nbk_dtype_name(residual->dtype));
  }
  nbk_allow_in_place(&self->operands, "options->sum", "x");
  nbk_allow_in_place(&self->operands, "options->sum", "options->residual");
  return NBK_OK;
}

// All but the output.
static nbk_status read_request(request *self, const nbk_view *x, nbk_holds holds,
                               const nbk_view *weight, float epsilon,
                               const nbk_rms_norm_options *given) {
  const char *op = self->operands.op;
  nbk_rms_norm_options options;
  NBK_TRY(nbk_read_flagged(
      op, "options", given, FIRST_OPTIONS_SIZE, &options, sizeof options,
      NBK_NORM_WEIGHT_PLUS_ONE | NBK_NORM_BEFORE_RESIDUAL | NBK_NORM_SUBTRACT_MEAN));
  NBK_TRY(read_formula(op, weight != NULL, epsilon, &options, &self->plan.formula));
  NBK_TRY(nbk_add_operand(&self->operands, x, (nbk_role){NULL, "x", holds, -1, {0}, false}));
  NBK_TRY(refuse_if(op, x->rank == 0, "x has shape [], and must have an axis"));
  const int64_t columns = x->shape[x->rank - 1];
  if (columns > MOST_COLUMNS)
    return NBK_FAIL(NBK_TOO_LARGE, op, "x has %" PRId64 " columns, more than 2^30", columns);
  self->views[NBK_NORM_X] = x;
  self->plan.columns = (int32_t)columns;
  NBK_TRY(add_vector(self, "weight", weight, &self->plan.weight));
  NBK_TRY(add_vector(self, "options->bias", options.bias, &self->plan.bias));
  return add_residual(self, options.residual, options.sum);
}

static void lay_out_rows(const nbk_view *const *views, nbk_rms_norm_plan *plan) {
  const nbk_view *x = views[NBK_NORM_X];
  for (int i = 0; i < NBK_NORM_VIEWS; ++i) plan->views[i] = nbk_rows_of(views[i]);
  plan->rows = plan->axes[0].extent = plan->rank = 1;
  for (int32_t axis = x->rank - 2; axis >= 0; --axis) {
    if (x->shape[axis] == 1) continue;
    nbk_norm_axis next = {.extent = x->shape[axis]};
    nbk_norm_axis *last = &plan->axes[plan->rank - 1];
    bool continues = true;
    for (int i = 0; i < NBK_NORM_VIEWS; ++i) {
      if (views[i]) next.bytes[i] = views[i]->strides[axis] * (nbk_dtype_bits(views[i]->dtype) / 8);
      plan->views[i].has_packets &= next.bytes[i] % 16 == 0;
      continues &= next.bytes[i] == last->bytes[i] * last->extent;
    }
    if (plan->rows == 1) {
      *last = next;
    } else if (continues) {
      last->extent *= next.extent;
    } else {
      plan->axes[plan->rank++] = next;
    }
    plan->rows *= next.extent;
  }
}

static nbk_status run(request *self, const nbk_exec *exec) {
  nbk_launch_context context;
  NBK_TRY(nbk_validate_operands(&self->operands, exec, &context));
  if (nbk_view_count(self->views[NBK_NORM_X]) == 0) return NBK_OK;
  lay_out_rows(self->views, &self->plan);
  if (context.on_gpu) return nbk_rms_norm_cuda(&self->plan, &context);
  nbk_rms_norm_cpu(&self->plan);
  return NBK_OK;
}

nbk_status nbk_rms_norm(const nbk_exec *exec, const nbk_view *out, const nbk_view *x,
                        const nbk_view *weight, float epsilon,
                        const nbk_rms_norm_options *options) {
  request self = {.operands.op = __func__};
  NBK_TRY(read_request(&self, x, NBK_HOLDS_FLOATS, weight, epsilon, options));
  NBK_TRY(add_like_x(&self, NBK_NORM_OUT, "out", out));
  nbk_allow_in_place(&self.operands, "out", "x");
  nbk_allow_in_place(&self.operands, "out", "options->residual");
  return run(&self, exec);
}

nbk_status nbk_rms_norm_quantized(const nbk_exec *exec, const nbk_quantized *out, const nbk_view *x,
                                  const nbk_view *weight, float epsilon,
                                  const nbk_rms_norm_options *options) {
  request self = {.operands.op = __func__};
  NBK_TRY(read_request(&self, x, NBK_HOLDS_HALVES, weight, epsilon, options));
  nbk_quantized_parts parts;
  NBK_TRY(nbk_add_fp8_output(&self.operands, out, "x", x, &parts));
  self.views[NBK_NORM_OUT] = &parts.known.codes;
  self.views[NBK_NORM_SCALES] = &parts.known.scales;
  self.plan.has_groups = nbk_has_fp8_groups(&parts.known);
  return run(&self, exec);
}
