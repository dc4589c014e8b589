// nbk_argmax against a plain search, on rows full of ties and values that are not finite.

#include "tests/support/op.h"
#include "tests/support/oracle.h"
#include "tests/support/random.h"

TestSuite(argmax, .init = test_require_backend);
TestSuite(argmax_sweep, .init = test_require_backend);

typedef struct argmax {
  op_case which;
  test_tensor logits, out, scratch;
} argmax;

enum { LAST_WINS, TIES, ZEROS, NOTHING_FINITE, NEGATIVE, INFINITIES, KINDS };

static double draw_logit(int kind, bool is_marked, uint64_t *random) {
  const int32_t number = random_int(random, 1, 1000);
  if (is_marked && kind != NOTHING_FINITE) {
    const double peaks[KINDS] = {3, 3, number % 2 ? 0.0 : -0.0, 0, -0.5, INFINITY};
    return peaks[kind];
  }
  if (number % 50 == 0) return number % 100 ? NAN : -NAN;
  if (kind == NOTHING_FINITE) return -INFINITY;
  return kind == ZEROS || kind == NEGATIVE ? -number : 2 - number / 250.0;
}

static void fill(const test_call *call, uint64_t *random) {
  const argmax *self = call->parameters;
  const int32_t last = (int32_t)self->which.columns - 1;
  for (int64_t row = 0; row < self->which.rows; ++row) {
    const int kind = (int)(row % KINDS);
    const int32_t marks[] = {random_int(random, 0, last), random_int(random, 0, last)};
    for (int32_t i = 0; i <= last; ++i) {
      const bool is_marked = i == last || (kind != LAST_WINS && (i == marks[0] || i == marks[1]));
      set_value_at(&self->logits.expected, row, i, draw_logit(kind, is_marked, random));
    }
  }
}

static void predict(const test_call *call) {
  const argmax *self = call->parameters;
  for (int64_t row = 0; row < self->which.rows; ++row) {
    double peak = -INFINITY;
    test_set(&self->out.expected, row, 0);
    for (int64_t i = 0; i < self->which.columns; ++i) {
      const double logit = value_at(&self->logits.expected, row, i);
      if (isnan(logit)) test_predict_fault(NBK_FAULT_LOGITS);
      if (!(logit > peak)) continue;
      peak = logit;
      test_set(&self->out.expected, row, (uint64_t)i);
    }
    if (peak == -INFINITY) test_predict_fault(NBK_FAULT_LOGITS);
  }
}

static nbk_status run(const test_call *call, const nbk_exec *given) {
  const argmax *self = call->parameters;
  nbk_exec exec = given ? *given : nbk_exec_on(NULL);
  exec.workspace = (uint8_t *)self->scratch.view.data + self->scratch.view.offset;
  exec.workspace_bytes = (uint64_t)self->scratch.view.shape[0];
  return nbk_argmax(&exec, &self->out.view, &self->logits.view, NULL);
}

static test_call create(void *state, op_case which) {
  argmax *self = state;
  uint64_t bytes;
  REQUIRE_OK(nbk_argmax_workspace(&bytes, which.rows, which.columns, NULL));
  *self = (argmax){
      which, test_tensor_create(which.in, place_matrix(which.where, which.rows, which.columns)),
      test_tensor_create(which.out, place_vector(which.where, which.rows)),
      create_scratch(which.where, bytes)};
  test_call call = {"", self, {&self->logits}, {&self->out}, fill, predict, run};
  label_op_call(&call, "argmax", which);
  return call;
}

static void destroy(void *state) {
  argmax *self = state;
  test_tensor_verify_guards(&self->scratch, "the workspace");
  test_tensor *all[] = {&self->logits, &self->out, &self->scratch};
  for (int i = 0; i < COUNT_OF(all); ++i) test_tensor_destroy(all[i]);
}

static nbk_status run_with_options(const void *state, const void *options) {
  const argmax *self = state;
  return nbk_argmax(NULL, &self->out.view, &self->logits.view, options);
}

static const test_op op = {sizeof(argmax), create, destroy, run_with_options,
                           .options_bytes = sizeof(nbk_argmax_options)};

Test(argmax, in_every_way) {
  check_op_in_every_way(&op, (op_case){6, 4200, NBK_BF16, NBK_I32, .where = DENSE},
                        (op_case){6, 77, NBK_F32, NBK_I64, .where = STRIDED});
}

Test(argmax_sweep, empty_and_small_in_every_layout) {
  check_op_layouts(&op, (op_case){KINDS, 40, NBK_F16, .out = NBK_I32});
}

Test(argmax_sweep, formats_layouts_and_sizes) {
  const int64_t sizes[] = {1, 7, 8, 255, 2048, 2049, 4096, 5001};
  for (int i = 0; i < COUNT_OF(sizes) * PLACEMENTS; ++i)
    check_op(&op, (op_case){KINDS, sizes[i % COUNT_OF(sizes)], float_formats[i % 3],
                            i % 5 < 2 ? NBK_I32 : NBK_I64, .where = i % PLACEMENTS});
}

Test(argmax_sweep, long_rows_and_many_rows) {
  check_op(&op, (op_case){2, 128256, NBK_BF16, NBK_I32, .where = DENSE});
  check_op(&op, (op_case){2, 140001, NBK_F32, NBK_I64, .where = PADDED});
  check_op(&op, (op_case){65537, 3, NBK_F16, NBK_I32, .where = DENSE});
  check_op(&op, (op_case){0, 5000, NBK_F16, NBK_I32, .where = DENSE});
}

Test(argmax, refusals) {
  const op_case which = {2, 5000, NBK_F16, NBK_I32, .where = DENSE};
  check_op_options(&op, which);
  argmax self;
  create(&self, which);
  const nbk_view *out = &self.out.view;
  nbk_view logits = self.logits.view;
  uint64_t bytes;
  EXPECT_REFUSAL(nbk_argmax_workspace(&bytes, -1, 8, NULL), NBK_INVALID, "below 0");
  EXPECT_REFUSAL(nbk_argmax_workspace(&bytes, INT64_MAX, 8, NULL), NBK_TOO_LARGE, "2^56");
  EXPECT_REFUSAL(nbk_argmax(NULL, &logits, &logits, NULL), NBK_UNSUPPORTED, "i32 or i64");
  if (test_on_gpu()) EXPECT_REFUSAL(nbk_argmax(NULL, out, &logits, NULL), NBK_INVALID, "workspace");
  logits.shape[1] = 0;
  EXPECT_REFUSAL(nbk_argmax(NULL, out, &logits, NULL), NBK_INVALID, "no columns");
  destroy(&self);
}
