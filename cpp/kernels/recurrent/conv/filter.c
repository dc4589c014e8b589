#include "cpp/kernels/recurrent/conv/filter.h"

#include <inttypes.h>

enum { FIRST_CONV_SIZE = 40 };

nbk_status nbk_read_conv(nbk_operands *operands, const char *name, const nbk_conv *given,
                         int64_t channels, nbk_dtype dtype, nbk_conv_filter *filter) {
  const char *op = operands->op;
  if (!given) return NBK_FAIL(NBK_INVALID, op, "%s is NULL", name);
  nbk_conv conv;
  NBK_TRY(nbk_read_flagged(op, name, given, FIRST_CONV_SIZE, &conv, sizeof conv, 0));
  if (conv.reserved) return NBK_FAIL(NBK_INVALID, op, "%s->reserved must be 0", name);
  if (conv.activation != NBK_ACTIVATION_NONE && conv.activation != NBK_ACTIVATION_SILU) {
    return NBK_FAIL(NBK_UNSUPPORTED, op,
                    "%s->activation is %d, and must be NBK_ACTIVATION_NONE or NBK_ACTIVATION_SILU",
                    name, conv.activation);
  }
  NBK_TRY(nbk_add_operand(operands, conv.weight,
                          (nbk_role){name, "weight", NBK_HOLDS_FLOATS, 2, {channels, -1}, false}));
  const int64_t width = conv.weight->shape[1];
  if (width < 1 || width > NBK_CONV_TAPS) {
    return NBK_FAIL(NBK_UNSUPPORTED, op,
                    "%s->weight has a width of %" PRId64 "; it must be 1 to %d", name, width,
                    NBK_CONV_TAPS);
  }
  NBK_TRY(nbk_add_operand(
      operands, conv.states,
      (nbk_role){name, "states", NBK_HOLDS_FLOATS, 3, {-1, channels, width - 1}, true}));
  if (conv.states->dtype != dtype) {
    return NBK_FAIL(NBK_UNSUPPORTED, op, "%s->states is %s, and must be %s, as the inputs are",
                    name, nbk_dtype_name(conv.states->dtype), nbk_dtype_name(dtype));
  }
  if (conv.bias) {
    NBK_TRY(nbk_add_operand(operands, conv.bias,
                            (nbk_role){name, "bias", NBK_HOLDS_FLOATS, 1, {channels}, false}));
  }
  *filter = (nbk_conv_filter){.weight = nbk_rows_of(conv.weight),
                              .bias = nbk_rows_of(conv.bias),
                              .states = nbk_matrices_of(conv.states, 0, 2, 1),
                              .slots = conv.states->shape[0],
                              .width = (int32_t)width,
                              .activation = conv.activation};
  return NBK_OK;
}
