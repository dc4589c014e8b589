#include <inttypes.h>
#include <nibkern/kernels/convert/fill/fill.h>

#include "cpp/kernels/common/cpu/float_mode.h"
#include "cpp/kernels/common/host/operands.h"
#include "cpp/kernels/common/host/run.h"
#include "cpp/kernels/convert/fill/plan.h"

enum { FIRST_OPTIONS_SIZE = 48 };

// Below it, the position of the widest draw fits an int64_t.
static const int64_t index_end = INT64_C(1) << 55;

typedef enum fill_kind { CONSTANT, BITS, UNIFORM, INTEGERS, NORMAL } fill_kind;

// One public call, with its parameters in their order.
typedef struct request {
  const char *op;
  fill_kind kind;
  double reals[2];
  int64_t integers[2];
} request;

static nbk_status make_rule(const request *call, nbk_fill_rule *rule) {
  switch (call->kind) {
    case CONSTANT:
      rule->method = NBK_FILL_CONSTANT;
      rule->base = nbk_encode_wide(rule->format, NBK_KIND_FLOAT, nbk_f64_bits(call->reals[0]),
                                   NBK_OVERFLOW_DEFAULT, NBK_ROUND_NEAREST_EVEN);
      return NBK_OK;
    case BITS:
      rule->method = NBK_FILL_MASKED;
      rule->last = nbk_low_bits(rule->format.bits);
      return NBK_OK;
    case UNIFORM: return nbk_fill_uniform_rule(call->op, call->reals[0], call->reals[1], rule);
    case INTEGERS:
      return nbk_fill_integers_rule(call->op, call->integers[0], call->integers[1], rule);
    default: return nbk_fill_normal_rule(call->op, call->reals[0], call->reals[1], rule);
  }
}

static nbk_status find_source(const char *op, const nbk_fill_options *options,
                              nbk_fill_source *source) {
  *source = (nbk_fill_source){options->seed, options->offset, NULL};
  const nbk_view *added = options->device_offset;
  if (!added) return NBK_OK;
  if ((added->dtype != NBK_U64 && added->dtype != NBK_I64) || nbk_view_count(added) != 1) {
    return NBK_FAIL(NBK_INVALID, op,
                    "options->device_offset is %s of shape %s; it must be one u64 or i64",
                    nbk_dtype_name(added->dtype), nbk_list_text(added->shape, added->rank).text);
  }
  source->added_offset = (const uint8_t *)added->data + added->offset * 8;
  return NBK_OK;
}

// Makes a view whose positions are the indices of the elements of `out`, which has some.
static nbk_status find_indices(const char *op, const nbk_view *out, const nbk_fill_options *options,
                               nbk_view *indices) {
  NBK_TRY(nbk_contiguous_layout(op, indices, out->dtype, out->device, out->rank, out->shape));
  indices->offset = options->first_index;
  int64_t ends[2] = {indices->offset, indices->offset};
  bool overflows = false;
  for (int32_t axis = 0; axis < out->rank; ++axis) {
    if (options->index_strides) indices->strides[axis] = options->index_strides[axis];
    int64_t *end = &ends[indices->strides[axis] > 0];
    int64_t reach;
    overflows |= __builtin_mul_overflow(out->shape[axis] - 1, indices->strides[axis], &reach) ||
                 __builtin_add_overflow(*end, reach, end);
  }
  if (!overflows && ends[0] >= 0 && ends[1] < index_end) return NBK_OK;
  return NBK_FAIL(ends[0] < 0 && !overflows ? NBK_INVALID : NBK_TOO_LARGE, op,
                  "options->first_index is %" PRId64
                  " and the index strides are %s; every index must be from 0 to 2^55 - 1",
                  indices->offset, nbk_list_text(indices->strides, out->rank).text);
}

static nbk_status plan_and_run(const request *call, const nbk_exec *exec, const nbk_view *out,
                               const nbk_fill_options *given) {
  const char *op = call->op;
  nbk_fill_options options;
  NBK_TRY(nbk_read_sized(op, "options", given, FIRST_OPTIONS_SIZE, &options, sizeof options));
  if (options.flags != 0) {
    return NBK_FAIL(NBK_UNSUPPORTED, op, "options->flags is %u, not 0", options.flags);
  }
  nbk_operands operands = {.op = op, .needs_disjoint_ranges = true};
  NBK_TRY(nbk_add_view(&operands, "out", out, true));
  if (options.device_offset)
    NBK_TRY(nbk_add_view(&operands, "options->device_offset", options.device_offset, false));
  nbk_fill_plan plan = {.out = out->data, .rule.format = nbk_format_of(out->dtype)};
  NBK_TRY(make_rule(call, &plan.rule));
  NBK_TRY(find_source(op, &options, &plan.source));
  nbk_launch_context context;
  NBK_TRY(nbk_validate_operands(&operands, exec, &context));
  if (nbk_view_count(out) == 0) return NBK_OK;

  // A constant has no indices, and so nothing that would keep axes from merging.
  nbk_view indices = *out;
  if (call->kind != CONSTANT) NBK_TRY(find_indices(op, out, &options, &indices));
  plan.walk = nbk_walk_of(out, &indices);
  NBK_TRY(nbk_find_run(op, out, &plan.walk, &plan.run));
  if (context.on_gpu) return nbk_fill_cuda(&plan, &context);
  nbk_fill_cpu(&plan);
  return NBK_OK;
}

// The rule is computed on the host for a GPU too, so the caller's rounding and flush-to-zero modes
// must reach neither back end.
static nbk_status fill(request call, const nbk_exec *exec, const nbk_view *out,
                       const nbk_fill_options *options) {
  const fenv_t callers = nbk_enter_default_mode();
  const nbk_status status = plan_and_run(&call, exec, out, options);
  fesetenv(&callers);
  return status;
}

nbk_status nbk_fill_constant(const nbk_exec *exec, const nbk_view *out, double value) {
  return fill((request){__func__, CONSTANT, .reals = {value}}, exec, out, NULL);
}

nbk_status nbk_fill_bits(const nbk_exec *exec, const nbk_view *out,
                         const nbk_fill_options *options) {
  return fill((request){.op = __func__, .kind = BITS}, exec, out, options);
}

nbk_status nbk_fill_uniform(const nbk_exec *exec, const nbk_view *out, double low, double high,
                            const nbk_fill_options *options) {
  return fill((request){__func__, UNIFORM, .reals = {low, high}}, exec, out, options);
}

nbk_status nbk_fill_integers(const nbk_exec *exec, const nbk_view *out, int64_t low, int64_t max,
                             const nbk_fill_options *options) {
  return fill((request){__func__, INTEGERS, .integers = {low, max}}, exec, out, options);
}

nbk_status nbk_fill_normal(const nbk_exec *exec, const nbk_view *out, double mean, double deviation,
                           const nbk_fill_options *options) {
  return fill((request){__func__, NORMAL, .reals = {mean, deviation}}, exec, out, options);
}
