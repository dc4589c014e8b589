// nbk_sample against an oracle, against its distribution, and against itself in other batches.
#include <stdlib.h>

#include "tests/kernels/sampling/draws.h"

TestSuite(sample, .init = test_require_backend);
TestSuite(sample_sweep, .init = test_require_backend);
TestSuite(sample_bits, .init = test_require_backend);

typedef struct sample {
  draws draws;  // The case's settings are has_defaults.
  test_tensor out;
} sample;

static void fill(const test_call *call, uint64_t *random) {
  fill_draws(&((const sample *)call->parameters)->draws, random);
}

static void predict(const test_call *call) {
  const sample *self = call->parameters;
  for (int64_t row = 0; row < self->draws.which.rows; ++row) {
    const law rule = find_law(&self->draws, &self->draws.inputs[LOGITS].expected, row);
    self->out.estimates[row] = estimate_draw(&self->draws, row, &rule);
    free(rule.shares);
  }
}

static nbk_status run(const test_call *call, const nbk_exec *exec) {
  const sample *self = call->parameters;
  const test_tensor *in = self->draws.inputs;
  const nbk_sample_options options = options_of(&self->draws);
  return nbk_sample(exec, &self->out.view, &in[LOGITS].view, &in[SEEDS].view, &in[POSITIONS].view,
                    self->draws.has_defaults ? NULL : &options);
}

static test_call create(void *state, op_case which) {
  sample *self = state;
  *self = (sample){.draws.has_defaults = which.settings && *(const bool *)which.settings,
                   .out = test_tensor_create(which.out, place_vector(which.where, which.rows))};
  allocate_estimates(&self->out);
  test_call call = {"", self, {NULL}, {&self->out}, fill, predict, run};
  create_draws(&self->draws, which, &call);
  label_op_call(&call, "sample", which);
  return call;
}

static void destroy(void *state) {
  sample *self = state;
  destroy_draws(&self->draws);
  test_tensor_destroy(&self->out);
}

static nbk_status run_with_options(const void *state, const void *options) {
  const sample *self = state;
  const test_tensor *in = self->draws.inputs;
  return nbk_sample(NULL, &self->out.view, &in[LOGITS].view, &in[SEEDS].view, &in[POSITIONS].view,
                    options);
}

static const test_op op = {sizeof(sample), create, destroy, run_with_options,
                           .options_bytes = sizeof(nbk_sample_options)};

Test(sample, in_every_way) {
  check_op_in_every_way(&op, (op_case){7, 304, NBK_BF16, NBK_I32, .where = DENSE},
                        (op_case){4, 77, NBK_F32, NBK_I64, .where = STRIDED});
}

Test(sample, rows_that_a_cluster_shares) {
  check_op(&op, (op_case){3, 16411, NBK_F16, NBK_I32, .where = PADDED});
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
  check_op(&op, (op_case){14, 8201, NBK_F32, NBK_I64, .where = PADDED});
  check_op(&op, (op_case){8, 4099, NBK_BF16, NBK_I64, .where = REVERSED});
  check_op(&op, (op_case){0, 5, NBK_F16, NBK_I32, .where = DENSE});
}

static void expect_frequencies(const double *masses, const double *settings, const double *shares) {
  enum { DRAWS = 20000, TOKENS = 7 };
  for (int varied = SEEDS; varied <= POSITIONS; ++varied) {
    sample self;
    const test_call call = create(&self, (op_case){DRAWS, TOKENS, NBK_F32, .out = NBK_I32});
    upload_repeats(&self.draws, masses, settings, varied);
    REQUIRE_OK(run(&call, NULL));
    download(&self.out);
    for (int token = 0; token < TOKENS; ++token) {
      double count = 0;
      for (int64_t i = 0; i < DRAWS; ++i)
        count += test_get(&self.out.expected, i) == (uint64_t)token;
      expect_share("drawn", token, count, DRAWS, shares[token]);
    }
    destroy(&self);
  }
}

// Top-k leaves masses of 8, 4, 2, 2 and 1.5. Of their 17.5, a top-p of 0.9 needs 15.75, which the
// first four have. Of all 18.5 it would have needed the fifth too.
Test(sample_sweep, frequencies_over_positions_and_over_seeds) {
  expect_frequencies((double[]){2, 0, 8, 1.5, 2, 1, 4},
                     (double[DRAW_INPUTS]){[TEMPERATURE] = 0.5, [TOP_K] = 5, [TOP_P] = 0.9},
                     (double[]){0.125, 0, 0.5, 0, 0.125, 0, 0.25});
}

// Min-p leaves 8, 4, 2 and 2, and a top-p of 0.7 then needs two. In the other order all four stay.
Test(sample_sweep, min_p_comes_before_top_p) {
  expect_frequencies((double[]){2, 0, 8, 1.5, 2, 1, 4},
                     (double[DRAW_INPUTS]){[TEMPERATURE] = 0.5, [TOP_P] = 0.7, [MIN_P] = 0.2},
                     (double[]){0, 0, 2 / 3.0, 0, 0, 0, 1 / 3.0});
}

// On a GPU, the size of a batch decides how many blocks share a row. All rows have the same logits,
// with few ties. In the longer ones a thread has more packets than it has bits to track them.
static void expect_same_in_batches(int64_t columns, nbk_dtype dtype) {
  const int64_t rows = test_on_gpu() ? 198 : 3;
  sample self;
  const test_call call = create(&self, (op_case){rows, 1, dtype, .out = NBK_I32});
  fill(&call, &(uint64_t){1});
  test_tensor *in = self.draws.inputs;
  for (int i = 0; i < DRAW_INPUTS; ++i) test_tensor_upload(&in[i]);
  test_tensor_destroy(&in[LOGITS]);
  in[LOGITS] = test_tensor_create(dtype, CONTIGUOUS(1, columns));
  REQUIRE_OK(nbk_fill_normal(NULL, &in[LOGITS].view, 0, 2, NULL));
  in[LOGITS].view.strides[0] = 0;
  in[LOGITS].view.shape[0] = rows;
  REQUIRE_OK(run(&call, NULL));
  download(&self.out);
  uint64_t tokens[198];
  for (int64_t row = 0; row < rows; ++row) tokens[row] = test_get(&self.out.expected, row);
  const int64_t batches[] = {50, 24, 11, 2};
  for (int i = 0; i < COUNT_OF(batches); ++i) {
    if (batches[i] > rows) continue;
    REQUIRE_OK(nbk_fill_constant(NULL, &self.out.view, -1));
    for (int input = 0; input < DRAW_INPUTS; ++input) in[input].view.shape[0] = batches[i];
    self.out.view.shape[0] = self.out.expected.shape[0] = batches[i];
    REQUIRE_OK(run(&call, NULL));
    download(&self.out);
    for (int64_t row = 0; row < batches[i]; ++row) {
      EXPECT(test_get(&self.out.expected, row) == tokens[row], "row %d of %d, with %d of %s",
             (int)row, (int)batches[i], (int)columns, nbk_dtype_name(dtype));
    }
  }
  destroy(&self);
}

Test(sample_bits, a_row_draws_the_same_in_any_batch) {
  for (int i = 0; i < COUNT_OF(float_formats); ++i) expect_same_in_batches(32003, float_formats[i]);
  expect_same_in_batches(400008, NBK_BF16);
}

Test(sample, refusals) {
  const op_case which = {2, 8, NBK_F16, .out = NBK_I32};
  check_op_options(&op, which);
  sample self;
  create(&self, which);
  const nbk_view *out = &self.out.view;
  const nbk_view *logits = &self.draws.inputs[LOGITS].view;
  const nbk_view *seeds = &self.draws.inputs[SEEDS].view;
  EXPECT_REFUSAL(nbk_sample(NULL, out, logits, NULL, seeds, NULL), NBK_INVALID, "seeds is NULL");
  EXPECT_REFUSAL(nbk_sample(NULL, out, logits, seeds, out, NULL), NBK_INVALID,
                 "out and positions overlap");
  nbk_sample_options options = {.struct_size = sizeof options, .top_p = seeds};
  EXPECT_REFUSAL(nbk_sample(NULL, out, logits, seeds, seeds, &options), NBK_UNSUPPORTED,
                 "options->top_p is i64");
  options = (nbk_sample_options){.struct_size = sizeof options, .min_p = logits};
  EXPECT_REFUSAL(nbk_sample(NULL, out, logits, seeds, seeds, &options), NBK_INVALID,
                 "options->min_p has shape");
  destroy(&self);
}
