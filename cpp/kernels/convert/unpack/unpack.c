#include <nibkern/kernels/convert/cast/cast.h>
#include <nibkern/kernels/convert/unpack/unpack.h>

#include "cpp/kernels/convert/dequantize/plan.h"
#include "cpp/kernels/convert/unpack/plan.h"

static const char op[] = "nbk_weight_dequantize";

nbk_status nbk_weight_dequantize(const nbk_exec *exec, const nbk_view *out, const nbk_weight *in,
                                 const nbk_dequantize_options *options) {
  nbk_weight_desc desc;
  NBK_TRY(nbk_open_weight(op, "in", in, &desc));
  nbk_operands operands = {.op = op, .needs_disjoint_ranges = true};
  NBK_TRY(nbk_add_view(&operands, "out", out, true));
  NBK_TRY(nbk_add_weight(&operands, "in", &desc));
  nbk_unpack_plan plan = {.layout = desc.layout};
  NBK_TRY(nbk_check_dequantized(op, out, options, &plan.overflow));
  NBK_TRY(nbk_check_same_shape(op, out, &desc.views.codes));
  nbk_launch_context context;
  NBK_TRY(nbk_validate_operands(&operands, exec, &context));
  NBK_TRY(nbk_find_matrix(&context, "in", &desc, &plan.in));
  if (nbk_view_count(out) == 0) return NBK_OK;

  if (desc.layout.codec == NBK_CODEC_PLAIN && !plan.in.packed_tiles) {
    const nbk_cast_options rule = {.struct_size = sizeof rule, .overflow = plan.overflow};
    return nbk_cast(exec, out, &desc.views.codes, &rule);
  }
  if (!plan.in.packed_tiles) return nbk_dequantize(exec, out, &desc.views, options);
  plan.out = nbk_rows_of(out);
  return nbk_unpack_cuda(&plan, &context);
}
