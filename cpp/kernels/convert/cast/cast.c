#include <nibkern/kernels/convert/cast/cast.h>

#include "cpp/kernels/common/host/operands.h"
#include "cpp/kernels/common/host/run.h"
#include "cpp/kernels/convert/cast/plan.h"

enum { FIRST_OPTIONS_SIZE = 12, SHORTEST_TILE_SIDE = 16 };

static const char op[] = "nbk_cast";

static nbk_status read_options(const nbk_cast_options *given, nbk_cast_plan *plan) {
  nbk_cast_options options;
  NBK_TRY(nbk_read_sized(op, "options", given, FIRST_OPTIONS_SIZE, &options, sizeof options));
  if (options.overflow < NBK_OVERFLOW_DEFAULT || options.overflow > NBK_OVERFLOW_NONFINITE) {
    return NBK_FAIL(NBK_INVALID, op, "options->overflow is %d, which is no rule", options.overflow);
  }
  if (options.rounding < NBK_ROUND_NEAREST_EVEN || options.rounding > NBK_ROUND_TOWARD_ZERO) {
    return NBK_FAIL(NBK_INVALID, op, "options->rounding is %d, which is no rule", options.rounding);
  }
  if (options.overflow == NBK_OVERFLOW_NONFINITE && !nbk_has_nan(plan->to)) {
    return NBK_FAIL(NBK_INVALID, op, "overflow is nonfinite, but %s has no infinity or NaN",
                    nbk_dtype_name(plan->to.dtype));
  }
  if (options.rounding == NBK_ROUND_TOWARD_ZERO && plan->to.kind == NBK_KIND_FLOAT) {
    return NBK_FAIL(NBK_UNSUPPORTED, op, "rounding toward zero is for integers, and out is %s",
                    nbk_dtype_name(plan->to.dtype));
  }
  plan->overflow = options.overflow;
  plan->rounding = options.rounding;
  return NBK_OK;
}

static void copy_bits_if_unchanged(nbk_cast_plan *plan) {
  const nbk_dtype plain = nbk_int_dtype(plan->to.bits, false);
  const bool clamps = nbk_has_infinity(plan->to) && nbk_saturates(plan->to, plan->overflow);
  if (plan->to.dtype == plan->from.dtype && !clamps && plain != NBK_DTYPE_NONE) {
    plan->to = plan->from = nbk_format_of(plain);
  }
}

static int32_t find_transposed_axis(const nbk_walk *walk) {
  const nbk_axis *inner = &walk->axes[0];
  if (inner->step.out != 1 || inner->step.in == 1 || inner->extent < SHORTEST_TILE_SIDE) return 0;
  for (int32_t axis = 1; axis < walk->rank; ++axis) {
    if (walk->axes[axis].step.in == 1 && walk->axes[axis].extent >= SHORTEST_TILE_SIDE) return axis;
  }
  return 0;
}

nbk_status nbk_cast(const nbk_exec *exec, const nbk_view *out, const nbk_view *in,
                    const nbk_cast_options *options) {
  nbk_operands operands = {.op = op, .needs_disjoint_ranges = true};
  NBK_TRY(nbk_add_view(&operands, "out", out, true));
  NBK_TRY(nbk_add_view(&operands, "in", in, false));
  NBK_TRY(nbk_check_same_shape(op, out, in));
  nbk_cast_plan plan = {.out = out->data,
                        .in = in->data,
                        .to = nbk_format_of(out->dtype),
                        .from = nbk_format_of(in->dtype),
                        .in_place = nbk_views_meet(out, in)};
  NBK_TRY(read_options(options, &plan));
  if (plan.in_place && !nbk_views_coincide(out, in)) {
    return NBK_FAIL(NBK_INVALID, op,
                    "out and in overlap; in place, they need the same start, strides and bits");
  }
  nbk_allow_in_place(&operands, "out", "in");
  nbk_launch_context context;
  NBK_TRY(nbk_validate_operands(&operands, exec, &context));
  if (nbk_view_count(in) == 0) return NBK_OK;

  plan.walk = nbk_walk_of(out, in);
  plan.transposed_axis = find_transposed_axis(&plan.walk);
  NBK_TRY(nbk_find_run(op, out, &plan.walk, &plan.run));
  copy_bits_if_unchanged(&plan);
  if (context.on_gpu) return nbk_cast_cuda(&plan, &context);
  nbk_cast_cpu(&plan);
  return NBK_OK;
}
