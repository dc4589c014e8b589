#include <nibkern/kernels/sampling/sample/sample.h>

#include "cpp/kernels/sampling/sample/plan.h"

enum { FIRST_OPTIONS_SIZE = 32 };

nbk_status nbk_add_sampling(nbk_operands *operands, const nbk_view *out, const nbk_view *logits,
                            const nbk_view *seeds, const nbk_view *positions,
                            const nbk_sample_options *options, nbk_sample_plan *plan) {
  nbk_logits checked;
  NBK_TRY(nbk_add_logits(operands, logits, &checked));
  const int64_t rows = checked.rows;
  NBK_TRY(
      nbk_add_operand(operands, out, (nbk_role){NULL, "out", NBK_HOLDS_INDICES, 1, {rows}, true}));
  nbk_role role = {NULL, "seeds", NBK_HOLDS_INDICES, 1, {rows}, false};
  NBK_TRY(nbk_add_operand(operands, seeds, role));
  role.name = "positions";
  NBK_TRY(nbk_add_operand(operands, positions, role));
  NBK_TRY(nbk_add_setting(operands, options->temperature, "temperature", NBK_HOLDS_FLOATS, rows));
  NBK_TRY(nbk_add_setting(operands, options->top_k, "top_k", NBK_HOLDS_INDICES, rows));
  NBK_TRY(nbk_add_setting(operands, options->top_p, "top_p", NBK_HOLDS_FLOATS, rows));
  NBK_TRY(nbk_add_setting(operands, options->min_p, "min_p", NBK_HOLDS_FLOATS, rows));
  *plan = (nbk_sample_plan){.out = nbk_rows_of(out),
                            .logits = checked,
                            .seeds = nbk_strided_of(seeds),
                            .positions = nbk_strided_of(positions),
                            .top_k = nbk_strided_of(options->top_k),
                            .top_p = nbk_rows_of(options->top_p),
                            .min_p = nbk_rows_of(options->min_p),
                            .temperature = nbk_rows_of(options->temperature)};
  return NBK_OK;
}

nbk_status nbk_sample(const nbk_exec *exec, const nbk_view *out, const nbk_view *logits,
                      const nbk_view *seeds, const nbk_view *positions,
                      const nbk_sample_options *options) {
  nbk_sample_options known;
  NBK_TRY(
      nbk_read_flagged(__func__, "options", options, FIRST_OPTIONS_SIZE, &known, sizeof known, 0));
  nbk_operands operands = {.op = __func__};
  nbk_sample_plan plan;
  NBK_TRY(nbk_add_sampling(&operands, out, logits, seeds, positions, &known, &plan));
  nbk_launch_context context;
  NBK_TRY(nbk_validate_operands(&operands, exec, &context));
  if (plan.logits.rows == 0) return NBK_OK;
  NBK_TRY(nbk_watch_logits(&context, &plan.logits));
  if (context.on_gpu) return nbk_sample_cuda(&plan, &context);
  nbk_sample_cpu(&plan);
  return NBK_OK;
}
