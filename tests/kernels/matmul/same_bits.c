// Compares the bits of calls that share rows.
#include <inttypes.h>

#include "tests/kernels/matmul/call.h"

void expect_same_rows(const matmul_call *reference, const nbk_view *got, int64_t first,
                      const char *label) {
  for (int64_t row = 0; row < got->shape[0]; ++row) {
    for (int64_t column = 0; column < got->shape[1]; ++column) {
      const nbk_view *wanted = &reference->out.expected;
      if (code_at(got, row, column) == code_at(wanted, first + row, column)) continue;
      cr_expect_fail("%s: as a batch of %" PRId64 " from row %" PRId64 ", [%" PRId64 ", %" PRId64
                     "] is %a, and was %a",
                     label, got->shape[0], first, first + row, column, value_at(got, row, column),
                     value_at(wanted, first + row, column));
      return;
    }
  }
}

static nbk_view rows_of(const nbk_view *view, int64_t first, int64_t count) {
  nbk_view rows;
  REQUIRE_OK(nbk_view_slice(&rows, view, 0, first, count, 1));
  return rows;
}

// Each run has an output full of NaN.
void expect_same_in_batch(const matmul_call *call, int64_t first, int64_t count, int repeats) {
  const nbk_exec exec = matmul_exec(call, NULL);
  const nbk_view x = rows_of(&call->x.view, first, count);
  nbk_matmul_options options = call->options;
  nbk_view residual;
  if (options.residual) {
    residual = rows_of(&call->residual.view, first, count);
    options.residual = &residual;
  }
  test_tensor outs =
      test_tensor_create(call->which.out, CONTIGUOUS(repeats * count, call->which.n));
  surround(&outs, 0);
  test_tensor_upload(&outs);
  for (int i = 0; i < repeats; ++i) {
    const nbk_view out = rows_of(&outs.view, i * count, count);
    REQUIRE(call_matmul(call, &exec, &out, &x, first, &options) == NBK_OK, "%s: %s",
            call->call.label, nbk_last_error());
  }
  test_tensor_verify_guards(&outs, call->call.label);
  for (int i = 0; i < repeats; ++i) {
    const nbk_view out = rows_of(&outs.expected, i * count, count);
    expect_same_rows(call, &out, first, call->call.label);
  }
  test_tensor_destroy(&outs);
}
