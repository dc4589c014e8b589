#include <nibkern/kernels/layers/gate/gate.h>

#include "cpp/kernels/common/host/activation_check.h"
#include "cpp/kernels/layers/gate/plan.h"

enum { FIRST_OPTIONS_SIZE = 8 };

nbk_status nbk_gate(const nbk_exec *exec, const nbk_view *out, const nbk_view *gate,
                    const nbk_view *up, nbk_activation activation,
                    const nbk_gate_options *options) {
  nbk_gate_options known;
  NBK_TRY(
      nbk_read_flagged(__func__, "options", options, FIRST_OPTIONS_SIZE, &known, sizeof known, 0));
  NBK_TRY(nbk_check_activation(__func__, "activation", activation, true, &known.limit));
  nbk_operands operands = {.op = __func__};
  NBK_TRY(nbk_add_operand(&operands, gate,
                          (nbk_role){NULL, "gate", NBK_HOLDS_FLOATS, 2, {-1, -1}, false}));
  const int64_t rows = gate->shape[0];
  const int64_t columns = gate->shape[1];
  NBK_TRY(nbk_add_operand(&operands, up,
                          (nbk_role){NULL, "up", NBK_HOLDS_FLOATS, 2, {rows, columns}, false}));
  NBK_TRY(nbk_add_operand(&operands, out,
                          (nbk_role){NULL, "out", NBK_HOLDS_FLOATS, 2, {rows, columns}, true}));
  nbk_allow_in_place(&operands, "out", "gate");
  nbk_allow_in_place(&operands, "out", "up");
  nbk_launch_context context;
  NBK_TRY(nbk_validate_operands(&operands, exec, &context));
  if (nbk_view_count(out) == 0) return NBK_OK;

  const nbk_gate_plan plan = {nbk_rows_of(out), nbk_rows_of(gate), nbk_rows_of(up), rows,
                              columns,          activation,        known.limit};
  if (context.on_gpu) return nbk_gate_cuda(&plan, &context);
  nbk_gate_cpu(&plan);
  return NBK_OK;
}
