#include <nibkern/kernels/layers/gate/gate.h>

#include "cpp/kernels/common/host/activation_check.h"
#include "cpp/kernels/layers/gate/plan.h"

enum { FIRST_OPTIONS_SIZE = 8 };

// All but the output.
static nbk_status read_inputs(nbk_operands *operands, const nbk_view *gate, nbk_holds holds,
                              const nbk_view *up, nbk_activation activation,
                              const nbk_gate_options *options, nbk_gate_plan *plan) {
  const char *op = operands->op;
  nbk_gate_options known;
  NBK_TRY(nbk_read_flagged(op, "options", options, FIRST_OPTIONS_SIZE, &known, sizeof known, 0));
  NBK_TRY(nbk_check_activation(op, "activation", activation, true, &known.limit));
  NBK_TRY(nbk_add_operand(operands, gate, (nbk_role){NULL, "gate", holds, 2, {-1, -1}, false}));
  const int64_t rows = gate->shape[0];
  const int64_t columns = gate->shape[1];
  NBK_TRY(nbk_add_operand(operands, up,
                          (nbk_role){NULL, "up", NBK_HOLDS_FLOATS, 2, {rows, columns}, false}));
  *plan = (nbk_gate_plan){.gate = nbk_rows_of(gate),
                          .up = nbk_rows_of(up),
                          .rows = rows,
                          .columns = columns,
                          .activation = activation,
                          .limit = known.limit};
  return NBK_OK;
}

static nbk_status run(const nbk_operands *operands, const nbk_exec *exec,
                      const nbk_gate_plan *plan) {
  nbk_launch_context context;
  NBK_TRY(nbk_validate_operands(operands, exec, &context));
  if (plan->rows == 0 || plan->columns == 0) return NBK_OK;
  if (context.on_gpu) return nbk_gate_cuda(plan, &context);
  nbk_gate_cpu(plan);
  return NBK_OK;
}

nbk_status nbk_gate(const nbk_exec *exec, const nbk_view *out, const nbk_view *gate,
                    const nbk_view *up, nbk_activation activation,
                    const nbk_gate_options *options) {
  nbk_operands operands = {.op = __func__};
  nbk_gate_plan plan;
  NBK_TRY(read_inputs(&operands, gate, NBK_HOLDS_FLOATS, up, activation, options, &plan));
  const nbk_role role = {NULL, "out", NBK_HOLDS_FLOATS, 2, {plan.rows, plan.columns}, true};
  NBK_TRY(nbk_add_operand(&operands, out, role));
  nbk_allow_in_place(&operands, "out", "gate");
  nbk_allow_in_place(&operands, "out", "up");
  plan.out = nbk_rows_of(out);
  return run(&operands, exec, &plan);
}

nbk_status nbk_gate_quantized(const nbk_exec *exec, const nbk_quantized *out, const nbk_view *gate,
                              const nbk_view *up, nbk_activation activation,
                              const nbk_gate_options *options) {
  nbk_operands operands = {.op = __func__};
  nbk_gate_plan plan;
  NBK_TRY(read_inputs(&operands, gate, NBK_HOLDS_HALVES, up, activation, options, &plan));
  nbk_quantized_parts parts;
  NBK_TRY(nbk_add_fp8_output(&operands, out, "gate", gate, &parts));
  plan.out = nbk_rows_of(&parts.known.codes);
  plan.scales = nbk_rows_of(&parts.known.scales);
  plan.has_groups = nbk_has_fp8_groups(&parts.known);
  return run(&operands, exec, &plan);
}
