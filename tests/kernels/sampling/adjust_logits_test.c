// nbk_adjust_logits against an oracle with dense counts, bit for bit.
#include <stdlib.h>

#include "tests/kernels/sampling/draws.h"
#include "tests/support/random.h"

TestSuite(adjust_logits, .init = test_require_backend);
TestSuite(adjust_logits_sweep, .init = test_require_backend);

// The optional views, in the order of the options, and then the others.
enum {
  SLOTS,
  HISTORY,
  LENGTHS,
  PROMPTS,
  REPETITION,
  FREQUENCY,
  PRESENCE,
  BIAS_TOKENS,
  BIAS,
  MASK,
  IN,
  OUT,
  TENSORS
};
enum { ALL = (1 << IN) - 1, BIASES = 1 << BIAS_TOKENS | 1 << BIAS, BIAS_COLUMNS = 40 };

typedef struct settings {
  int given;  // A bit for each optional view.
  int64_t history;
  bool has_faults;
  bool is_in_place;
  int missing_words;  // Of the mask.
} settings;

typedef struct adjust {
  op_case which;
  settings settings;
  int64_t slots;
  test_tensor tensors[TENSORS];
} adjust;

static bool has(const adjust *self, int tensor) { return self->settings.given >> tensor & 1; }

static double element_or(const adjust *self, int tensor, int64_t index, double absent) {
  return has(self, tensor) ? element_of(&self->tensors[tensor].expected, index) : absent;
}

// Many repeats, some padding, and both ends of the vocabulary.
static void fill_tokens(const adjust *self, int tensor, uint64_t *random) {
  const nbk_view *view = &self->tensors[tensor].expected;
  const int32_t columns = (int32_t)self->which.columns;
  for (int64_t i = 0; i < nbk_view_count(view); ++i) {
    const int32_t kind = random_int(random, 0, 9);
    int32_t token = random_int(random, 0, columns - 1);
    if (kind < 5) token = (columns - 1) * random_int(random, 0, 6) / 6;
    if (kind == 5) token = -1;
    if (self->settings.has_faults && i == (tensor == HISTORY ? 1 : BIAS_COLUMNS + 3))
      token = columns;
    set_element(view, i, token);
  }
}

static void fill(const test_call *call, uint64_t *random) {
  const adjust *self = call->parameters;
  const test_tensor *all = self->tensors;
  const int32_t history = (int32_t)self->settings.history;
  const bool has_faults = self->settings.has_faults;
  fill_logits(&all[IN].expected, random);
  fill_tokens(self, HISTORY, random);
  fill_tokens(self, BIAS_TOKENS, random);
  fill_floats(&all[BIAS].expected, 3, random_bits(random));
  const double repetitions[] = {1.3, 0.8, 1.1, 0, NAN, 1};
  for (int64_t slot = 0; slot < self->slots; ++slot) {
    set_element(&all[PROMPTS].expected, slot,
                has_faults && slot == 3 ? -1 : random_int(random, 0, history + 1));
    set_element(&all[REPETITION].expected, slot, repetitions[slot % COUNT_OF(repetitions)]);
    set_element(&all[FREQUENCY].expected, slot, random_int(random, -200, 200) / 100.0);
    set_element(&all[PRESENCE].expected, slot, random_int(random, -200, 200) / 100.0);
  }
  for (int64_t row = 0; row < self->which.rows; ++row) {
    int64_t slot = row % 6 == 4 ? -1 : row * 3 % self->slots;
    int32_t length = row % 3 ? random_int(random, 0, history) : history;
    if (has_faults && row == 5) slot = self->slots;
    if (has_faults && row > 5 && row < 8) length = row == 6 ? history + 1 : -1;
    set_element(&all[SLOTS].expected, row, (double)slot);
    set_element(&all[LENGTHS].expected, row, length);
  }
  for (int64_t i = 0; i < nbk_view_count(&all[MASK].expected); ++i) {
    const uint64_t some = random_bits(random);
    test_set(&all[MASK].expected, i, (uint32_t)(some | some >> 32));
  }
}

typedef struct tally {
  bool is_seen;
  bool has_bias;
  int count;
  float bias;
} tally;

// Returns whether the row has a fault.
static bool count_tokens(const adjust *self, int64_t row, int64_t slot, tally *tallies) {
  if (slot < 0) return false;
  if (slot >= self->slots) return true;
  const int64_t columns = has(self, HISTORY) ? self->settings.history : 0;
  const int64_t length = (int64_t)element_or(self, LENGTHS, row, (double)columns);
  const int64_t prompt = (int64_t)element_or(self, PROMPTS, slot, 0);
  if (length < 0 || length > columns || prompt < 0) return true;
  bool is_bad = false;
  for (int64_t i = 0; i < length; ++i) {
    const int64_t token = (int64_t)element_or(self, HISTORY, slot * columns + i, -1);
    is_bad |= token >= self->which.columns;
    if (token < 0 || token >= self->which.columns) continue;
    tallies[token].is_seen = true;
    tallies[token].count += i >= prompt;
  }
  for (int64_t i = slot * BIAS_COLUMNS; i < (slot + 1) * BIAS_COLUMNS; ++i) {
    const int64_t token = (int64_t)element_or(self, BIAS_TOKENS, i, -1);
    is_bad |= token >= self->which.columns;
    if (token < 0 || token >= self->which.columns) continue;
    tallies[token].has_bias = true;
    tallies[token].bias = (float)element_or(self, BIAS, i, 0);
  }
  return is_bad;
}

static float adjusted(const adjust *self, int64_t slot, tally token, float logit) {
  if (token.has_bias) logit += token.bias;
  if (!token.is_seen) return logit;
  const float repetition = (float)element_or(self, REPETITION, slot, 1);
  if (repetition > 0) logit = logit > 0 ? logit / repetition : logit * repetition;
  if (token.count == 0) return logit;
  logit = fmaf((float)token.count, -(float)element_or(self, FREQUENCY, slot, 0), logit);
  return logit - (float)element_or(self, PRESENCE, slot, 0);
}

static void predict(const test_call *call) {
  const adjust *self = call->parameters;
  const nbk_view *mask = &self->tensors[MASK].expected;
  for (int64_t row = 0; row < self->which.rows; ++row) {
    tally *tallies = calloc((size_t)self->which.columns, sizeof *tallies);
    if (!tallies) abort();
    const int64_t slot = (int64_t)element_or(self, SLOTS, row, (double)row);
    const bool is_bad = count_tokens(self, row, slot, tallies);
    if (is_bad) test_predict_fault(NBK_FAULT_INDEX);
    for (int64_t i = 0; i < self->which.columns; ++i) {
      double logit =
          adjusted(self, slot, tallies[i], (float)value_at(&self->tensors[IN].expected, row, i));
      if (has(self, MASK) &&
          (i >= 32 * mask->shape[1] || !(code_at(mask, row, i / 32) >> i % 32 & 1)))
        logit = -INFINITY;
      set_value_at(&self->tensors[OUT].expected, row, i, is_bad && test_poisons() ? NAN : logit);
    }
    free(tallies);
  }
}

static nbk_status run(const test_call *call, const nbk_exec *exec) {
  const adjust *self = call->parameters;
  const nbk_view *views[TENSORS];
  for (int i = 0; i < TENSORS; ++i)
    views[i] = i >= IN || has(self, i) ? &self->tensors[i].view : NULL;
  const nbk_adjust_logits_options options = {sizeof options,    0,
                                             views[SLOTS],      views[HISTORY],
                                             views[LENGTHS],    views[PROMPTS],
                                             views[REPETITION], views[FREQUENCY],
                                             views[PRESENCE],   views[BIAS_TOKENS],
                                             views[BIAS],       views[MASK]};
  if (self->settings.is_in_place) {
    const nbk_status copied = nbk_cast(exec, views[OUT], views[IN], NULL);
    if (copied != NBK_OK) return copied;
    views[IN] = views[OUT];
  }
  return nbk_adjust_logits(exec, views[OUT], views[IN], &options);
}

static test_call create(void *state, op_case which) {
  adjust *self = state;
  *self = (adjust){.which = which, .settings = *(const settings *)which.settings};
  const int64_t slots = self->slots = has(self, SLOTS) ? 5 : which.rows;
  const nbk_dtype indices = which.in == NBK_F16 ? NBK_I64 : NBK_I32;
  const int64_t words = nbk_max(nbk_div_ceil(which.columns, 32) - self->settings.missing_words, 0);
  const struct {
    nbk_dtype dtype;
    int64_t rows;
    int64_t columns;  // Negative for a vector.
  } shapes[OUT] = {[SLOTS] = {indices, which.rows, -1},
                   [HISTORY] = {indices, slots, self->settings.history},
                   [LENGTHS] = {indices, which.rows, -1},
                   [PROMPTS] = {indices, slots, -1},
                   [REPETITION] = {NBK_F32, slots, -1},
                   [FREQUENCY] = {which.in, slots, -1},
                   [PRESENCE] = {which.out, slots, -1},
                   [BIAS_TOKENS] = {indices, slots, BIAS_COLUMNS},
                   [BIAS] = {which.out, slots, BIAS_COLUMNS},
                   [MASK] = {which.where % 2 ? NBK_U32 : NBK_I32, which.rows, words},
                   [IN] = {which.in, which.rows, which.columns}};
  test_call call = {"", self, {NULL}, {&self->tensors[OUT]}, fill, predict, run};
  for (int i = 0; i < OUT; ++i) {
    test_add_input(&call, &self->tensors[i], shapes[i].dtype,
                   shapes[i].columns < 0
                       ? place_vector(which.where, shapes[i].rows)
                       : place_matrix(which.where, shapes[i].rows, shapes[i].columns));
  }
  self->tensors[OUT] =
      test_tensor_create(which.out, place_matrix(which.where, which.rows, which.columns));
  label_op_call(&call, "adjust_logits", which);
  return call;
}

static void destroy(void *state) {
  for (int i = 0; i < TENSORS; ++i) test_tensor_destroy(&((adjust *)state)->tensors[i]);
}

static nbk_status run_with_options(const void *state, const void *options) {
  const test_tensor *all = ((const adjust *)state)->tensors;
  return nbk_adjust_logits(NULL, &all[OUT].view, &all[IN].view, options);
}

static const test_op op = {sizeof(adjust), create, destroy, run_with_options,
                           .options_bytes = sizeof(nbk_adjust_logits_options)};

Test(adjust_logits, in_every_way) {
  check_op_in_every_way(
      &op, (op_case){3, 304, NBK_BF16, NBK_F32, DENSE, &(settings){.given = ALL, .history = 50}},
      (op_case){9, 77, NBK_F16, NBK_BF16, STRIDED,
                &(settings){.given = ALL, .history = 20, .has_faults = true}});
}

Test(adjust_logits, long_rows_and_histories) {
  const settings given = {.given = ALL, .history = 9001, .is_in_place = true, .missing_words = 3};
  check_op(&op, (op_case){3, 16411, NBK_F32, NBK_F32, PADDED, &given});
}

Test(adjust_logits_sweep, empty_and_small_in_every_layout) {
  check_op_layouts(
      &op, (op_case){5, 40, NBK_BF16, NBK_F16, DENSE, &(settings){.given = ALL, .history = 9}});
  check_op(&op, (op_case){3, 40, NBK_F32, NBK_F32, DENSE,
                          &(settings){.given = ALL, .missing_words = 2}});
}

Test(adjust_logits_sweep, each_option_in_formats_and_sizes) {
  const int history = 1 << HISTORY;
  const int sets[] = {0,
                      1 << MASK,
                      BIASES,
                      BIASES | 1 << SLOTS,
                      history | 1 << REPETITION,
                      history | 1 << FREQUENCY | 1 << LENGTHS,
                      history | 1 << PRESENCE | 1 << PROMPTS,
                      ALL & ~(1 << SLOTS),
                      ALL};
  const int64_t sizes[] = {1, 33, 257, 8200};
  for (int i = 0; i < 36; ++i) {
    const nbk_dtype in = float_formats[i / 2 % 3];
    const bool is_in_place = i % 5 == 1;
    const settings given = {sets[i % COUNT_OF(sets)], 30 + 20 * i, !is_in_place && i % 5 < 3,
                            is_in_place, i % 7 == 3};
    check_op(&op, (op_case){9, sizes[i % COUNT_OF(sizes)], in,
                            is_in_place ? in : float_formats[i / 5 % 3], i % PLACEMENTS, &given});
  }
}

Test(adjust_logits, refusals) {
  const op_case which = {2, 8, NBK_F32, NBK_F32, DENSE, &(settings){.given = ALL, .history = 4}};
  check_op_options(&op, which);
  adjust self;
  const test_call call = create(&self, which);
  const struct {
    int given;
    const char *message;
  } cases[] = {{1 << PRESENCE, "no history"},
               {1 << HISTORY, "no penalty"},
               {1 << SLOTS | 1 << MASK, "neither a history nor a bias"},
               {1 << SLOTS | 1 << BIAS, "both bias_tokens and bias"},
               {ALL & ~(1 << SLOTS), "options->history has shape [5, 4], and must have 2"}};
  for (int i = 0; i < COUNT_OF(cases); ++i) {
    self.settings.given = cases[i].given;
    EXPECT_REFUSAL(run(&call, NULL), NBK_INVALID, cases[i].message);
  }
  self.settings.given = 1 << MASK;
  self.tensors[MASK].view.dtype = NBK_U8;
  EXPECT_REFUSAL(run(&call, NULL), NBK_UNSUPPORTED, "a bit for each token");
  destroy(&self);
}
