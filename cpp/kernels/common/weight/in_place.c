// Makes weights of matrices that stay where they are.
#include "cpp/kernels/common/weight/desc.h"

nbk_status nbk_weight_init(nbk_weight *out, const nbk_view *in) {
  NBK_REQUIRE_POINTER(__func__, out);
  NBK_TRY(nbk_check_view(__func__, "in", in));
  if (in->dtype != NBK_F16 && in->dtype != NBK_BF16 && in->dtype != NBK_F32) {
    return NBK_FAIL(NBK_UNSUPPORTED, __func__,
                    "in is %s, and must be f16, bf16 or f32; cast it, or give it scales and use "
                    "nbk_weight_init_quantized",
                    nbk_dtype_name(in->dtype));
  }
  nbk_weight_desc desc;
  NBK_TRY(nbk_init_weight_desc(__func__, &(nbk_quantized){.codes = *in}, true, &desc));
  nbk_seal_weight(out, &desc);
  return NBK_OK;
}

nbk_status nbk_weight_init_quantized(nbk_weight *out, const nbk_quantized *in) {
  NBK_REQUIRE_POINTER(__func__, out);
  nbk_quantized_parts quantized;
  NBK_TRY(nbk_read_quantized(__func__, "in", in, &quantized));
  nbk_weight_desc desc;
  NBK_TRY(nbk_init_weight_desc(__func__, &quantized.known, true, &desc));
  quantized.parts[NBK_PART_PLAIN].name = NULL;
  nbk_operands operands = {.op = __func__};
  nbk_quantized_layout layout;
  nbk_launch_context context;
  NBK_TRY(nbk_plan_quantized(&operands, NULL, &quantized, 0, &layout, &context));
  nbk_seal_weight(out, &desc);
  return NBK_OK;
}
