#include <nibkern/kernels/convert/dequantize/dequantize.h>

#include "cpp/kernels/convert/dequantize/plan.h"

enum { FIRST_OPTIONS_SIZE = 8 };

nbk_status nbk_check_dequantized(const char *op, const nbk_view *out,
                                 const nbk_dequantize_options *options, nbk_overflow *overflow) {
  nbk_dequantize_options known;
  NBK_TRY(nbk_read_sized(op, "options", options, FIRST_OPTIONS_SIZE, &known, sizeof known));
  if (known.overflow < NBK_OVERFLOW_DEFAULT || known.overflow > NBK_OVERFLOW_NONFINITE) {
    return NBK_FAIL(NBK_INVALID, op, "options->overflow is %d, which is no rule", known.overflow);
  }
  const nbk_format format = nbk_format_of(out->dtype);
  if (format.kind != NBK_KIND_FLOAT || format.bits < 8) {
    return NBK_FAIL(NBK_UNSUPPORTED, op, "out is %s, and must be a float format of 8 bits or more",
                    nbk_dtype_name(out->dtype));
  }
  *overflow = known.overflow == NBK_OVERFLOW_DEFAULT ? NBK_OVERFLOW_SATURATE : known.overflow;
  return NBK_OK;
}

nbk_status nbk_dequantize(const nbk_exec *exec, const nbk_view *out, const nbk_quantized *in,
                          const nbk_dequantize_options *options) {
  const char *op = __func__;
  nbk_quantized_parts quantized;
  NBK_TRY(nbk_read_quantized(op, "in", in, &quantized));
  quantized.parts[NBK_PART_PLAIN].view = out;
  nbk_operands operands = {.op = op};
  nbk_dequantize_plan plan;
  nbk_launch_context context;
  NBK_TRY(nbk_plan_quantized(&operands, exec, &quantized, 1U << NBK_PART_PLAIN, &plan.layout,
                             &context));
  NBK_TRY(nbk_check_dequantized(op, out, options, &plan.overflow));
  if (plan.layout.rows == 0) return NBK_OK;
  if (context.on_gpu) return nbk_dequantize_cuda(&plan, &context);
  nbk_dequantize_cpu(&plan);
  return NBK_OK;
}
