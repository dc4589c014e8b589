#include <nibkern/kernels/sampling/sample/sample.h>

#include "cpp/kernels/sampling/sample/plan.h"

enum { FIRST_OPTIONS_SIZE = 32 };

static nbk_status add_setting(nbk_operands *operands, const nbk_view *view, const char *name,
                              nbk_holds holds, int64_t rows) {
  if (!view) return NBK_OK;
  return nbk_add_operand(operands, view, (nbk_role){"options", name, holds, 1, {rows}, false});
}

nbk_status nbk_sample(const nbk_exec *exec, const nbk_view *out, const nbk_view *logits,
                      const nbk_view *seeds, const nbk_view *positions,
                      const nbk_sample_options *options) {
  nbk_sample_options known;
  NBK_TRY(
      nbk_read_flagged(__func__, "options", options, FIRST_OPTIONS_SIZE, &known, sizeof known, 0));
  nbk_operands operands = {.op = __func__};
  nbk_choice choice;
  NBK_TRY(nbk_add_choice(&operands, out, logits, &choice));
  nbk_role role = {NULL, "seeds", NBK_HOLDS_INDICES, 1, {choice.rows}, false};
  NBK_TRY(nbk_add_operand(&operands, seeds, role));
  role.name = "positions";
  NBK_TRY(nbk_add_operand(&operands, positions, role));
  NBK_TRY(add_setting(&operands, known.temperature, "temperature", NBK_HOLDS_FLOATS, choice.rows));
  NBK_TRY(add_setting(&operands, known.top_k, "top_k", NBK_HOLDS_INDICES, choice.rows));
  NBK_TRY(add_setting(&operands, known.top_p, "top_p", NBK_HOLDS_FLOATS, choice.rows));
  nbk_launch_context context;
  NBK_TRY(nbk_validate_operands(&operands, exec, &context));
  if (choice.rows == 0) return NBK_OK;
  NBK_TRY(nbk_watch_choice(&context, &choice));

  const int32_t zero_bits = logits->dtype == NBK_BF16 ? 16 : logits->dtype == NBK_F16 ? 13 : 0;
  const nbk_sample_plan plan = {.choice = choice,
                                .seeds = nbk_strided_of(seeds),
                                .positions = nbk_strided_of(positions),
                                .top_k = nbk_strided_of(known.top_k),
                                .top_p = nbk_rows_of(known.top_p),
                                .temperature = nbk_rows_of(known.temperature),
                                .last_shift = zero_bits - zero_bits % NBK_DIGIT_BITS};
  if (context.on_gpu) return nbk_sample_cuda(&plan, &context);
  nbk_sample_cpu(&plan);
  return NBK_OK;
}
