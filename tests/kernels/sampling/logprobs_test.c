// nbk_logprobs against an oracle that sorts, in double precision, and against itself in other
// batches.
#include <float.h>
#include <stdlib.h>

#include "tests/kernels/sampling/draws.h"
#include "tests/support/oracle.h"
#include "tests/support/random.h"
#include "tests/support/tolerances.h"

TestSuite(logprobs, .init = test_require_backend);
TestSuite(logprobs_sweep, .init = test_require_backend);
TestSuite(logprobs_bits, .init = test_require_backend);

typedef struct settings {
  int64_t top;  // With 0, the call has no options.
  bool has_bad_tokens;
} settings;

enum { IN_LOGITS, IN_TOKENS, IN_TEMPERATURE, OUT, TOP_TOKENS, TOP_LOGPROBS, TENSORS };

typedef struct logprobs {
  op_case which;
  settings settings;
  test_tensor tensors[TENSORS];
} logprobs;

// Row 1 has fewer tokens that are not masked than most calls ask for.
static void fill(const test_call *call, uint64_t *random) {
  const logprobs *self = call->parameters;
  const test_tensor *in = self->tensors;
  const int32_t columns = (int32_t)self->which.columns;
  const double temperatures[] = {1, 0.7, 0, 2.5, NAN, INFINITY, 0.05, -1, 1};
  fill_logits(&in[IN_LOGITS].expected, random);
  for (int64_t row = 0; row < self->which.rows; ++row) {
    for (int64_t i = 0; row == 1 && i < columns; ++i) {
      if (random_int(random, 0, columns / 3))
        set_value_at(&in[IN_LOGITS].expected, row, i, -INFINITY);
    }
    int32_t token = row % 7 == 5 ? -1 : random_int(random, 0, columns - 1);
    if (self->settings.has_bad_tokens && row % 4 == 2) token = columns;
    set_element(&in[IN_TOKENS].expected, row, token);
    set_element(&in[IN_TEMPERATURE].expected, row, temperatures[row % COUNT_OF(temperatures)]);
  }
}

typedef struct entry {
  double logit;
  int64_t token;
} entry;

static int likeliest_first(const void *first, const void *second) {
  const entry *a = first;
  const entry *b = second;
  if (a->logit != b->logit) return a->logit > b->logit ? -1 : 1;
  return a->token < b->token ? -1 : 1;
}

static double exponent_of(double logit, double peak, double temperature) {
  if (logit == -INFINITY || (peak == INFINITY && logit < peak)) return -INFINITY;
  return logit == peak ? 0 : (logit - peak) / temperature;
}

// The logarithm's error is the relative error of the total, which is that of a draw's. The result's
// own three roundings and the logarithm's cost less than four epsilons of it.
static test_estimate estimate(nbk_dtype dtype, double exponent, double total) {
  if (exponent == -INFINITY) return (test_estimate){-INFINITY, 0};
  const double value = exponent - log(total);
  const double error =
      (SAMPLE_EPSILONS * (1 - 1 / total) + 4 * fabs(value)) * FLT_EPSILON + SAMPLE_MASS_STEP;
  return (test_estimate){value, error + oracle_spacing(dtype, value) / 2};
}

static void predict_row(const logprobs *self, int64_t row, entry *sorted) {
  const test_tensor *all = self->tensors;
  const nbk_view *logits = &all[IN_LOGITS].expected;
  const int64_t columns = self->which.columns;
  const int64_t top = self->settings.top;
  for (int64_t i = 0; i < columns; ++i) sorted[i] = (entry){logit_at(logits, row, i), i};
  qsort(sorted, (size_t)columns, sizeof *sorted, likeliest_first);
  const double peak = sorted[0].logit;
  if (peak == -INFINITY) test_predict_fault(NBK_FAULT_LOGITS);
  double temperature = element_of(&all[IN_TEMPERATURE].expected, row);
  if (top == 0 || !(temperature > 0)) temperature = 1;
  double total = 0;
  for (int64_t i = 0; i < columns; ++i)
    total += exp(exponent_of(sorted[i].logit, peak, temperature));

  const int64_t token = (int64_t)element_of(&all[IN_TOKENS].expected, row);
  if (token >= columns) test_predict_fault(NBK_FAULT_INDEX);
  all[OUT].estimates[row] =
      token >= 0 && token < columns
          ? estimate(self->which.out, exponent_of(logit_at(logits, row, token), peak, temperature),
                     total)
          : (test_estimate){token >= 0 && test_poisons() ? NAN : 0, 0};
  for (int64_t i = 0; i < top; ++i) {
    test_set(&all[TOP_TOKENS].expected, row * top + i, (uint64_t)sorted[i].token);
    all[TOP_LOGPROBS].estimates[row * top + i] =
        estimate(self->which.out, exponent_of(sorted[i].logit, peak, temperature), total);
  }
}

static void predict(const test_call *call) {
  const logprobs *self = call->parameters;
  entry *sorted = calloc((size_t)self->which.columns, sizeof *sorted);
  if (!sorted) abort();
  for (int64_t row = 0; row < self->which.rows; ++row) predict_row(self, row, sorted);
  free(sorted);
}

static nbk_status call_op(const logprobs *self, const nbk_exec *exec, const void *options) {
  const test_tensor *all = self->tensors;
  return nbk_logprobs(exec, &all[OUT].view, &all[IN_LOGITS].view, &all[IN_TOKENS].view, options);
}

static nbk_status run(const test_call *call, const nbk_exec *exec) {
  const logprobs *self = call->parameters;
  const test_tensor *all = self->tensors;
  const nbk_logprobs_options options = {sizeof options, 0, &all[IN_TEMPERATURE].view,
                                        &all[TOP_TOKENS].view, &all[TOP_LOGPROBS].view};
  return call_op(self, exec, self->settings.top ? &options : NULL);
}

static test_call create(void *state, op_case which) {
  logprobs *self = state;
  *self = (logprobs){.which = which, .settings = *(const settings *)which.settings};
  test_tensor *all = self->tensors;
  const nbk_dtype indices = which.where % 2 ? NBK_I64 : NBK_I32;
  const test_layout vector = place_vector(which.where, which.rows);
  const test_layout top = place_matrix(which.where, which.rows, self->settings.top);
  test_call call = {"",   self,    {NULL}, {&all[OUT], &all[TOP_TOKENS], &all[TOP_LOGPROBS]},
                    fill, predict, run};
  test_add_input(&call, &all[IN_LOGITS], which.in,
                 place_matrix(which.where, which.rows, which.columns));
  test_add_input(&call, &all[IN_TOKENS], indices, vector);
  test_add_input(&call, &all[IN_TEMPERATURE], which.in, vector);
  all[OUT] = test_tensor_create(which.out, vector);
  all[TOP_TOKENS] = test_tensor_create(indices, top);
  all[TOP_LOGPROBS] = test_tensor_create(which.out, top);
  allocate_estimates(&all[OUT]);
  allocate_estimates(&all[TOP_LOGPROBS]);
  label_op_call(&call, "logprobs", which);
  return call;
}

static void destroy(void *state) {
  for (int i = 0; i < TENSORS; ++i) test_tensor_destroy(&((logprobs *)state)->tensors[i]);
}

static nbk_status run_with_options(const void *state, const void *options) {
  return call_op(state, NULL, options);
}

static const test_op op = {sizeof(logprobs), create, destroy, run_with_options,
                           .options_bytes = sizeof(nbk_logprobs_options)};

Test(logprobs, in_every_way) {
  check_op_in_every_way(&op, (op_case){4, 304, NBK_BF16, NBK_F32, DENSE, &(settings){5, true}},
                        (op_case){3, 77, NBK_F32, NBK_F16, STRIDED, &(settings){0}});
}

Test(logprobs, rows_that_a_cluster_shares) {
  check_op(&op, (op_case){2, 16411, NBK_F16, NBK_F32, PADDED, &(settings){.top = 300}});
}

Test(logprobs_sweep, empty_and_small_in_every_layout) {
  check_op_layouts(&op, (op_case){5, 40, NBK_F16, NBK_F32, DENSE, &(settings){.top = 3}});
}

Test(logprobs_sweep, formats_layouts_and_sizes) {
  const int64_t sizes[] = {1, 7, 64, 257, 1030};
  const int64_t tops[] = {20, 0, 1, 1024};
  for (int i = 0; i < 20; ++i) {
    const int64_t columns = sizes[i % COUNT_OF(sizes)];
    const settings given = {nbk_min(tops[i % COUNT_OF(tops)], columns), i % 3 == 0};
    check_op(&op, (op_case){15, columns, float_formats[i % 3], float_formats[i / 3 % 3],
                            i % PLACEMENTS, &given});
  }
}

Test(logprobs_sweep, long_rows) {
  check_op(&op, (op_case){2, 128256, NBK_BF16, NBK_F32, DENSE, &(settings){.top = 20}});
  check_op(&op, (op_case){10, 8201, NBK_F32, NBK_F32, SHIFTED, &(settings){.top = 1024}});
}

// On a GPU, the size of a batch decides how many blocks share a row.
Test(logprobs_bits, a_row_has_the_same_in_any_batch) {
  enum { TOP = 9 };
  const int64_t batches[] = {198, 50, 24, 2, 1};
  uint64_t first[1 + 2 * TOP];
  bool is_first = true;
  for (int i = test_on_gpu() ? 0 : 3; i < COUNT_OF(batches); ++i, is_first = false) {
    logprobs self;
    const test_call call = create(
        &self, (op_case){batches[i], 32003, NBK_F32, NBK_F32, DENSE, &(settings){.top = TOP}});
    const test_tensor *all = self.tensors;
    REQUIRE_OK(nbk_fill_normal(NULL, &all[IN_LOGITS].view, 0, 3, NULL));
    REQUIRE_OK(nbk_fill_constant(NULL, &all[IN_TOKENS].view, 31000));
    REQUIRE_OK(nbk_fill_constant(NULL, &all[IN_TEMPERATURE].view, 0.9));
    REQUIRE_OK(run(&call, NULL));
    for (int tensor = OUT, at = 0; tensor < TENSORS; ++tensor) {
      download(&all[tensor]);
      for (int column = 0; column < (tensor == OUT ? 1 : TOP); ++column, ++at) {
        const uint64_t code = test_get(&all[tensor].expected, column);
        if (is_first) first[at] = code;
        EXPECT(code == first[at], "result %d in a batch of %d", at, (int)batches[i]);
      }
    }
    destroy(&self);
  }
}

Test(logprobs, refusals) {
  const op_case which = {2, 8, NBK_F16, NBK_F32, DENSE, &(settings){.top = 1025}};
  check_op_options(&op, which);
  logprobs self;
  const test_call call = create(&self, which);
  test_tensor *all = self.tensors;
  EXPECT_REFUSAL(run(&call, NULL), NBK_TOO_LARGE, "the limit is 1024");
  all[TOP_TOKENS].view.shape[1] = 9;
  EXPECT_REFUSAL(run(&call, NULL), NBK_INVALID, "9 columns, and logits only 8");
  all[TOP_TOKENS].view.shape[1] = 8;
  EXPECT_REFUSAL(run(&call, NULL), NBK_INVALID, "options->top_logprobs has shape");
  const nbk_logprobs_options options = {.struct_size = sizeof options,
                                        .top_tokens = &all[TOP_TOKENS].view};
  EXPECT_REFUSAL(call_op(&self, NULL, &options), NBK_INVALID, "or neither");
  if (!test_on_gpu()) {
    REQUIRE_OK(nbk_fill_constant(NULL, &all[IN_LOGITS].view, 0));
    REQUIRE_OK(nbk_fill_constant(NULL, &all[IN_TOKENS].view, 8));
    EXPECT_REFUSAL(call_op(&self, NULL, NULL), NBK_INVALID, "tokens[0] is 8");
  }
  destroy(&self);
}
