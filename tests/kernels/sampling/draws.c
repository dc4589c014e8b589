#include "tests/kernels/sampling/draws.h"

#include <float.h>
#include <stdlib.h>

#include "tests/support/oracle.h"
#include "tests/support/random.h"
#include "tests/support/tolerances.h"

void create_draws(draws *self, op_case which, test_call *call) {
  const nbk_dtype dtypes[DRAW_INPUTS] = {which.in,  NBK_I64, which.out, which.in,
                                         which.out, NBK_F32, which.in};
  self->which = which;
  for (int i = 0; i < DRAW_INPUTS; ++i) {
    test_add_input(call, &self->inputs[i], dtypes[i],
                   i == LOGITS ? place_matrix(which.where, which.rows, which.columns)
                               : place_vector(which.where, which.rows));
  }
}

void destroy_draws(draws *self) {
  for (int i = 0; i < DRAW_INPUTS; ++i) test_tensor_destroy(&self->inputs[i]);
}

nbk_sample_options options_of(const draws *self) {
  const test_tensor *in = self->inputs;
  return (nbk_sample_options){sizeof(nbk_sample_options),
                              0,
                              &in[TEMPERATURE].view,
                              &in[TOP_K].view,
                              &in[TOP_P].view,
                              &in[MIN_P].view};
}

double element_of(const nbk_view *vector, int64_t index) {
  return oracle_double(vector->dtype, test_get(vector, index));
}

void set_element(const nbk_view *vector, int64_t index, double value) {
  test_set(vector, index,
           oracle_code(vector->dtype, value, NBK_OVERFLOW_DEFAULT, NBK_ROUND_NEAREST_EVEN));
}

void download(const test_tensor *tensor) {
  REQUIRE_OK(nbk_copy(NULL, &tensor->expected, &tensor->view));
  REQUIRE_OK(nbk_synchronize(test_device(), NULL));
}

// Odd rows, and long ones, have many ties. The others have logits that differ in the last bits
// only. A long row's few great logits are what top-k keeps.
static double draw_logit(int64_t row, int64_t columns, uint64_t *random) {
  const int32_t number = random_int(random, 0, 19);
  if (number == 0) return NAN;
  if (number == 1 || row == 9) return -INFINITY;
  if (number == 2 && row == 13) return INFINITY;
  if (number == 3 && columns > 2000 && random_int(random, 0, (int32_t)columns / 2000) == 0)
    return random_int(random, 4000, 9000) / 1e3;
  if (row % 2 || columns > 2000) return random_int(random, -128, 64) / 16.0;
  return row % 4 ? -1 - random_int(random, 0, 999) * 0x1p-23
                 : random_int(random, -9999, 9999) / 3e3;
}

void fill_logits(const nbk_view *logits, uint64_t *random) {
  for (int64_t row = 0; row < logits->shape[0]; ++row) {
    for (int64_t i = 0; i < logits->shape[1]; ++i)
      set_value_at(logits, row, i, draw_logit(row, logits->shape[1], random));
  }
}

void fill_draws(const draws *self, uint64_t *random) {
  const test_tensor *inputs = self->inputs;
  const double temperatures[] = {0.7, 1, 2.5, 0.3, 1, INFINITY, 0, 1, -1, 1.5, NAN};
  const double top_ks[] = {50, 0, 5, 1, -3, 1e9, 900, 1100, 0};
  const double top_ps[] = {0.9137, 0.7071, 1, 0.3183, 0, 0.9876, NAN, 2};
  const double min_ps[] = {0, 0, 0.21, NAN, 0.003, 1, -1, 0.05, 0, 0.6, 0, 7, 0};
  fill_logits(&inputs[LOGITS].expected, random);
  for (int64_t row = 0; row < self->which.rows; ++row) {
    test_set(&inputs[SEEDS].expected, row, random_bits(random));
    test_set(&inputs[POSITIONS].expected, row, (uint64_t)random_int(random, 0, 1 << 30));
    set_element(&inputs[TEMPERATURE].expected, row, temperatures[row % COUNT_OF(temperatures)]);
    set_element(&inputs[TOP_K].expected, row, top_ks[row % COUNT_OF(top_ks)]);
    set_element(&inputs[TOP_P].expected, row, top_ps[(row + row / 8) % COUNT_OF(top_ps)]);
    set_element(&inputs[MIN_P].expected, row, min_ps[row % COUNT_OF(min_ps)]);
  }
}

void upload_repeats(draws *self, const double *masses, const double settings[DRAW_INPUTS],
                    int varied) {
  for (int input = 0; input < DRAW_INPUTS; ++input) {
    test_tensor *tensor = &self->inputs[input];
    surround(tensor, 0);
    for (int64_t i = 0; input == LOGITS && i < self->which.columns; ++i)
      set_value_at(&tensor->expected, 0, i, log(masses[i]) / 2);
    for (int64_t i = 0; input != LOGITS && i < (input == varied ? self->which.rows : 1); ++i)
      set_element(&tensor->expected, i, input == varied ? (double)i : settings[input]);
    test_tensor_upload(tensor);
    if (input != varied) tensor->view.strides[0] = 0;
  }
}

static double setting(const draws *self, int input, int64_t row) {
  if (self->has_defaults) return input == TOP_K || input == MIN_P ? 0 : 1;
  return element_of(&self->inputs[input].expected, row);
}

double logit_at(const nbk_view *logits, int64_t row, int64_t token) {
  const double logit = value_at(logits, row, token);
  if (isnan(logit)) test_predict_fault(NBK_FAULT_LOGITS);
  return isnan(logit) ? -INFINITY : logit;
}

static int descending(const void *a, const void *b) {
  return (*(const double *)a < *(const double *)b) - (*(const double *)a > *(const double *)b);
}

typedef struct weighing {
  double peak;
  double temperature;
  double min_p;
  double least;  // Logit that is kept.
} weighing;

static double mass_of(weighing rule, double logit) {
  if (logit < rule.least || logit == -INFINITY) return 0;
  if (logit == rule.peak) return 1;
  const double mass = rule.peak == INFINITY ? 0 : exp((logit - rule.peak) / rule.temperature);
  return mass < 1 && mass < rule.min_p ? 0 : mass;
}

static weighing weigh(const draws *self, const double *sorted, int64_t row) {
  const int64_t count = self->which.columns;
  weighing rule = {sorted[0], setting(self, TEMPERATURE, row), setting(self, MIN_P, row),
                   -INFINITY};
  const int64_t k = (int64_t)setting(self, TOP_K, row);
  if (k > 0 && k < count) rule.least = sorted[k - 1];
  const double p = setting(self, TOP_P, row);
  double total = 0;
  for (int64_t i = 0; i < count; ++i) total += mass_of(rule, sorted[i]);
  int64_t last = 0;
  double sum = mass_of(rule, sorted[0]);
  while (last + 1 < count && sum < p * total) sum += mass_of(rule, sorted[++last]);
  if (p < 1) rule.least = sorted[last];
  return rule;
}

law find_law(const draws *self, const nbk_view *logits, int64_t row) {
  const int64_t count = self->which.columns;
  law found = {.shares = calloc((size_t)count, sizeof(double))};
  if (!found.shares) abort();
  for (int64_t i = 0; i < count; ++i) found.shares[i] = logit_at(logits, row, i);
  qsort(found.shares, (size_t)count, sizeof(double), descending);
  const weighing rule = weigh(self, found.shares, row);
  if (rule.peak == -INFINITY) test_predict_fault(NBK_FAULT_LOGITS);
  found.is_greedy = !(rule.temperature > 0) || rule.peak == -INFINITY;
  while (logit_at(logits, row, found.argmax) != rule.peak) ++found.argmax;
  double total = 0;
  for (int64_t i = 0; i < count; ++i) {
    found.shares[i] = found.is_greedy ? 0 : mass_of(rule, logit_at(logits, row, i));
    total += found.shares[i];
  }
  if (found.is_greedy) return found;
  for (int64_t i = 0; i < count; ++i) found.shares[i] /= total;
  found.error = SAMPLE_EPSILONS * FLT_EPSILON + (double)count * SAMPLE_MASS_STEP / total;
  return found;
}

uint64_t random_half(const draws *self, int64_t row, int half) {
  const nbk_fill_options options = {.struct_size = sizeof options,
                                    .seed = test_get(&self->inputs[SEEDS].expected, row),
                                    .offset = 4 * test_get(&self->inputs[POSITIONS].expected, row)};
  uint64_t bits[2] = {0};
  nbk_view view;
  REQUIRE_OK(nbk_view_init(&view, bits, NBK_U64, nbk_cpu(), 1, (int64_t[]){2}, NULL));
  REQUIRE_OK(nbk_fill_bits(NULL, &view, &options));
  return bits[half];
}

test_estimate token_at(const double *shares, int64_t count, double fraction, double error) {
  double total = 0;
  for (int64_t i = 0; i < count; ++i) total += shares[i];
  double sum = 0;
  double low = 0;
  double high = 0;
  for (int64_t i = 0; i < count; ++i) {
    sum += shares[i];
    low += sum <= fraction * total - error;
    high += sum <= fraction * total + error;
  }
  return (test_estimate){(low + high) / 2, (high - low) / 2};
}

test_estimate estimate_draw(const draws *self, int64_t row, const law *rule) {
  if (rule->is_greedy) return (test_estimate){(double)rule->argmax, 0};
  return token_at(rule->shares, self->which.columns, (double)random_half(self, row, 0) * 0x1p-64,
                  rule->error);
}

void expect_share(const char *what, int token, double count, double trials, double share) {
  const double mean = trials * share;
  EXPECT(fabs(count - mean) <= STANDARD_ERRORS * sqrt(mean * (1 - share)),
         "token %d was %s %g times, not about %g", token, what, count, mean);
}
