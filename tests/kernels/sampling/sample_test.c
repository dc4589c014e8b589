// nbk_sample against an oracle that sorts, in double precision, and against its distribution.
#include <float.h>
#include <stdlib.h>

#include "tests/support/op.h"
#include "tests/support/oracle.h"
#include "tests/support/random.h"
#include "tests/support/tolerances.h"

TestSuite(sample, .init = test_require_backend);
TestSuite(sample_sweep, .init = test_require_backend);

enum { LOGITS, SEEDS, POSITIONS, TEMPERATURE, TOP_K, TOP_P, INPUTS };

typedef struct sample {
  op_case which;
  bool has_defaults;  // The case's settings.
  test_tensor inputs[INPUTS];
  test_tensor out;
} sample;

// set_value_at and value_at stop at 32 bits.
static void set_element(const nbk_view *vector, int64_t index, double value) {
  test_set(vector, index,
           oracle_code(vector->dtype, value, NBK_OVERFLOW_DEFAULT, NBK_ROUND_NEAREST_EVEN));
}

// Odd rows, and long ones, have many ties. The others have logits that differ in the last bits
// only.
static double draw_logit(const op_case *which, int64_t row, uint64_t *random) {
  const int32_t number = random_int(random, 0, 19);
  if (number == 0) return NAN;
  if (number == 1 || row == 9) return -INFINITY;
  if (number == 2 && row == 13) return INFINITY;
  if (row % 2 || which->columns > 2000) return random_int(random, -128, 64) / 16.0;
  return row % 4 ? -1 - random_int(random, 0, 999) * 0x1p-23
                 : random_int(random, -9999, 9999) / 3e3;
}

static void fill(const test_call *call, uint64_t *random) {
  const sample *self = call->parameters;
  const test_tensor *inputs = self->inputs;
  const double temperatures[] = {0.7, 1, 2.5, 0.3, 1, INFINITY, 0, 1, -1, 1.5, NAN};
  const double top_ks[] = {50, 0, 5, 1, -3, 1e9, 900};
  const double top_ps[] = {0.9137, 0.7071, 1, 0.3183, 0, 0.9876, NAN, 2};
  for (int64_t row = 0; row < self->which.rows; ++row) {
    for (int64_t i = 0; i < self->which.columns; ++i)
      set_value_at(&inputs[LOGITS].expected, row, i, draw_logit(&self->which, row, random));
    test_set(&inputs[SEEDS].expected, row, random_bits(random));
    test_set(&inputs[POSITIONS].expected, row, (uint64_t)random_int(random, 0, 1 << 30));
    set_element(&inputs[TEMPERATURE].expected, row, temperatures[row % COUNT_OF(temperatures)]);
    set_element(&inputs[TOP_K].expected, row, top_ks[row % COUNT_OF(top_ks)]);
    set_element(&inputs[TOP_P].expected, row, top_ps[(row + row / 8) % COUNT_OF(top_ps)]);
  }
}

static double setting(const sample *self, int input, int64_t row) {
  if (self->has_defaults) return input == TOP_K ? 0 : 1;
  const nbk_view *vector = &self->inputs[input].expected;
  return oracle_double(vector->dtype, test_get(vector, row));
}

static double logit_at(const sample *self, int64_t row, int64_t token) {
  const double logit = value_at(&self->inputs[LOGITS].expected, row, token);
  if (isnan(logit)) test_predict_fault(NBK_FAULT_LOGITS);
  return isnan(logit) ? -INFINITY : logit;
}

static int descending(const void *a, const void *b) {
  return (*(const double *)a < *(const double *)b) - (*(const double *)a > *(const double *)b);
}

typedef struct law {
  double peak;
  double temperature;
  double least;  // Logit that is kept.
} law;

static double mass_of(law rule, double logit) {
  if (logit < rule.least || logit == -INFINITY) return 0;
  if (logit == rule.peak) return 1;
  return rule.peak == INFINITY ? 0 : exp((logit - rule.peak) / rule.temperature);
}

static law find_law(const sample *self, int64_t row) {
  const int64_t count = self->which.columns;
  double *sorted = calloc((size_t)count, sizeof *sorted);
  if (!sorted) abort();
  for (int64_t i = 0; i < count; ++i) sorted[i] = logit_at(self, row, i);
  qsort(sorted, (size_t)count, sizeof *sorted, descending);
  law rule = {sorted[0], setting(self, TEMPERATURE, row), -INFINITY};
  const int64_t k = (int64_t)setting(self, TOP_K, row);
  if (k > 0 && k < count) rule.least = sorted[k - 1];
  const double p = setting(self, TOP_P, row);
  double total = 0;
  for (int64_t i = 0; i < count; ++i) total += mass_of(rule, sorted[i]);
  int64_t last = 0;
  double sum = mass_of(rule, sorted[0]);
  while (last + 1 < count && sum < p * total) sum += mass_of(rule, sorted[++last]);
  if (p < 1) rule.least = sorted[last];
  free(sorted);
  return rule;
}

static double uniform_of(const sample *self, int64_t row) {
  const nbk_fill_options options = {.struct_size = sizeof options,
                                    .seed = test_get(&self->inputs[SEEDS].expected, row),
                                    .offset = 4 * test_get(&self->inputs[POSITIONS].expected, row)};
  uint64_t bits = 0;
  nbk_view view;
  REQUIRE_OK(nbk_view_init(&view, &bits, NBK_U64, nbk_cpu(), 1, (int64_t[]){1}, NULL));
  REQUIRE_OK(nbk_fill_bits(NULL, &view, &options));
  return (double)bits * 0x1p-64;
}

// Nearly always one token: there are more only if the draw falls within rounding of a boundary.
static test_estimate estimate(const sample *self, int64_t row) {
  const law rule = find_law(self, row);
  const int64_t count = self->which.columns;
  if (rule.peak == -INFINITY) test_predict_fault(NBK_FAULT_LOGITS);
  if (!(rule.temperature > 0) || rule.peak == -INFINITY) {
    int64_t first = 0;
    while (logit_at(self, row, first) != rule.peak) ++first;
    return (test_estimate){(double)first, 0};
  }
  double total = 0;
  for (int64_t i = 0; i < count; ++i) total += mass_of(rule, logit_at(self, row, i));
  const double place = uniform_of(self, row) * total;
  const double slack = total * SAMPLE_EPSILONS * FLT_EPSILON + (double)count * SAMPLE_MASS_STEP;
  double sum = 0;
  double low = 0;
  double high = 0;
  for (int64_t i = 0; i < count; ++i) {
    sum += mass_of(rule, logit_at(self, row, i));
    low += sum <= place - slack;
    high += sum <= place + slack;
  }
  return (test_estimate){(low + high) / 2, (high - low) / 2};
}

static void predict(const test_call *call) {
  const sample *self = call->parameters;
  for (int64_t row = 0; row < self->which.rows; ++row)
    self->out.estimates[row] = estimate(self, row);
}

static nbk_status run(const test_call *call, const nbk_exec *exec) {
  const sample *self = call->parameters;
  const test_tensor *in = self->inputs;
  const nbk_sample_options options = {sizeof options, 0, &in[TEMPERATURE].view, &in[TOP_K].view,
                                      &in[TOP_P].view};
  return nbk_sample(exec, &self->out.view, &in[LOGITS].view, &in[SEEDS].view, &in[POSITIONS].view,
                    self->has_defaults ? NULL : &options);
}

static test_call create(void *state, op_case which) {
  sample *self = state;
  const nbk_dtype dtypes[INPUTS] = {which.in, NBK_I64, which.out, which.in, which.out, NBK_F32};
  const test_layout vector = place_vector(which.where, which.rows);
  *self = (sample){.which = which,
                   .has_defaults = which.settings && *(const bool *)which.settings,
                   .out = test_tensor_create(which.out, vector)};
  allocate_estimates(&self->out);
  test_call call = {"", self, {NULL}, {&self->out}, fill, predict, run};
  for (int i = 0; i < INPUTS; ++i) {
    self->inputs[i] = test_tensor_create(
        dtypes[i], i == LOGITS ? place_matrix(which.where, which.rows, which.columns) : vector);
    call.inputs[i] = &self->inputs[i];
  }
  label_op_call(&call, "sample", which);
  return call;
}

static void destroy(void *state) {
  sample *self = state;
  for (int i = 0; i < INPUTS; ++i) test_tensor_destroy(&self->inputs[i]);
  test_tensor_destroy(&self->out);
}

static nbk_status run_with_options(const void *state, const void *options) {
  const sample *self = state;
  const test_tensor *in = self->inputs;
  return nbk_sample(NULL, &self->out.view, &in[LOGITS].view, &in[SEEDS].view, &in[POSITIONS].view,
                    options);
}

static const test_op op = {sizeof(sample), create, destroy, run_with_options,
                           .options_bytes = sizeof(nbk_sample_options)};

Test(sample, in_every_way) {
  check_op_in_every_way(&op, (op_case){7, 304, NBK_BF16, NBK_I32, .where = DENSE},
                        (op_case){4, 77, NBK_F32, NBK_I64, .where = STRIDED});
}

Test(sample_sweep, empty_and_small_in_every_layout) {
  check_op_layouts(&op, (op_case){5, 40, NBK_F16, .out = NBK_I32});
}

Test(sample_sweep, settings_formats_layouts_and_sizes) {
  const int64_t sizes[] = {1, 7, 64, 257, 1000};
  for (int i = 0; i < 30; ++i)
    check_op(&op, (op_case){48, sizes[i % COUNT_OF(sizes)], float_formats[i % 3],
                            i % 2 ? NBK_I32 : NBK_I64, i % PLACEMENTS, &(bool){i % 11 == 3}});
}

Test(sample_sweep, long_rows_and_none) {
  check_op(&op, (op_case){3, 128256, NBK_BF16, NBK_I32, .where = DENSE});
  check_op(&op, (op_case){8, 8201, NBK_F32, NBK_I64, .where = PADDED});
  check_op(&op, (op_case){0, 5, NBK_F16, NBK_I32, .where = DENSE});
}

// Top-k leaves masses of 8, 4, 2, 2 and 1.5. Of their 17.5, a top-p of 0.9 needs 15.75, which the
// first four have. Of all 18.5 it would have needed the fifth too.
Test(sample_sweep, frequencies_over_positions_and_over_seeds) {
  enum { DRAWS = 20000, TOKENS = 7 };
  const double masses[TOKENS] = {2, 0, 8, 1.5, 2, 1, 4};
  const double shares[TOKENS] = {0.125, 0, 0.5, 0, 0.125, 0, 0.25};
  const double settings[INPUTS] = {[TEMPERATURE] = 0.5, [TOP_K] = 5, [TOP_P] = 0.9};
  for (int varied = SEEDS; varied <= POSITIONS; ++varied) {
    sample self;
    const test_call call = create(&self, (op_case){DRAWS, TOKENS, NBK_F32, .out = NBK_I32});
    for (int input = 0; input < INPUTS; ++input) {
      test_tensor *tensor = &self.inputs[input];
      surround(tensor, 0);
      for (int64_t i = 0; input == LOGITS && i < TOKENS; ++i)
        set_value_at(&tensor->expected, 0, i, log(masses[i]) / 2);
      for (int64_t i = 0; input != LOGITS && i < DRAWS; ++i)
        set_element(&tensor->expected, i, input == varied ? (double)i : settings[input]);
      test_tensor_upload(tensor);
      if (input != varied) tensor->view.strides[0] = 0;
    }
    REQUIRE_OK(run(&call, NULL));
    REQUIRE_OK(nbk_copy(NULL, &self.out.expected, &self.out.view));
    REQUIRE_OK(nbk_synchronize(test_device(), NULL));
    for (uint64_t token = 0; token < TOKENS; ++token) {
      double count = 0;
      for (int64_t i = 0; i < DRAWS; ++i) count += test_get(&self.out.expected, i) == token;
      const double mean = DRAWS * shares[token];
      EXPECT(fabs(count - mean) <= STANDARD_ERRORS * sqrt(mean * (1 - shares[token])),
             "token %d was drawn %g times, not about %g", (int)token, count, mean);
    }
    destroy(&self);
  }
}

Test(sample, refusals) {
  const op_case which = {2, 8, NBK_F16, .out = NBK_I32};
  check_op_options(&op, which);
  sample self;
  create(&self, which);
  const nbk_view *out = &self.out.view;
  const nbk_view *logits = &self.inputs[LOGITS].view;
  const nbk_view *seeds = &self.inputs[SEEDS].view;
  EXPECT_REFUSAL(nbk_sample(NULL, out, logits, NULL, seeds, NULL), NBK_INVALID, "seeds is NULL");
  EXPECT_REFUSAL(nbk_sample(NULL, out, logits, seeds, out, NULL), NBK_INVALID,
                 "out and positions overlap");
  const nbk_sample_options options = {.struct_size = sizeof options, .top_p = seeds};
  EXPECT_REFUSAL(nbk_sample(NULL, out, logits, seeds, seeds, &options), NBK_UNSUPPORTED,
                 "options->top_p is i64");
  destroy(&self);
}
