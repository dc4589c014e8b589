// nbk_ordered_sum against additions of floats, bit for bit.
#include <math.h>

#include "tests/support/addends.h"
#include "tests/support/op.h"

TestSuite(ordered_sum, .init = test_require_backend);
TestSuite(ordered_sum_sweep, .init = test_require_backend);

typedef struct sum_settings {
  int64_t count;
  nbk_dtype residual;  // Or none.
  int64_t gap;         // Unused rows between two terms.
} sum_settings;

typedef struct sum {
  op_case which;
  sum_settings settings;
  test_tensor rows, residual, out;  // `rows` has the terms, one under another.
} sum;

static int64_t term_rows(const sum *self) { return self->which.rows + self->settings.gap; }

static nbk_view terms_of(const sum *self) {
  nbk_view view = self->rows.view;
  view.rank = 3;
  memcpy(view.shape, (int64_t[]){self->settings.count, self->which.rows, self->which.columns},
         3 * sizeof *view.shape);
  view.strides[2] = view.strides[1];
  view.strides[1] = view.strides[0];
  view.strides[0] *= term_rows(self);
  return view;
}

static void fill(const test_call *call, uint64_t *random) {
  for (test_tensor *const *input = call->inputs; *input; ++input) {
    const nbk_view *view = &(*input)->expected;
    for (int64_t i = 0; i < nbk_view_count(view); ++i)
      test_set(view, i, addend_code(view->dtype, random));
  }
}

static void predict(const test_call *call) {
  const sum *self = call->parameters;
  for (int64_t i = 0; i < self->which.rows * self->which.columns; ++i) {
    const int64_t row = i / self->which.columns;
    const int64_t column = i % self->which.columns;
    float total = 0;
    for (int64_t term = 0; term < self->settings.count; ++term) {
      const float value =
          (float)value_at(&self->rows.expected, term * term_rows(self) + row, column);
      total = term == 0 ? value : total + value;
    }
    if (self->settings.residual) total += (float)value_at(&self->residual.expected, row, column);
    test_set(&self->out.expected, i,
             oracle_code(self->which.out, total, NBK_OVERFLOW_NONFINITE, NBK_ROUND_NEAREST_EVEN));
  }
}

static nbk_status run(const test_call *call, const nbk_exec *exec) {
  const sum *self = call->parameters;
  const nbk_view terms = terms_of(self);
  const nbk_ordered_sum_options options = {sizeof options, .residual = &self->residual.view};
  return nbk_ordered_sum(exec, &self->out.view, &terms, self->settings.residual ? &options : NULL);
}

static test_call create(void *state, op_case which) {
  sum *self = state;
  const test_layout layout = place_matrix(which.where, which.rows, which.columns);
  *self = (sum){which, *(const sum_settings *)which.settings,
                .out = test_tensor_create(which.out, layout)};
  test_call call = {"", self, {NULL}, {&self->out}, fill, predict, run};
  test_add_input(&call, &self->rows, which.in,
                 place_matrix(which.where, self->settings.count * term_rows(self), which.columns));
  if (self->settings.residual)
    test_add_input(&call, &self->residual, self->settings.residual, layout);
  label_op_call(&call, "ordered_sum", which);
  return call;
}

static void destroy(void *state) {
  sum *self = state;
  test_tensor *all[] = {&self->rows, &self->residual, &self->out};
  for (int i = 0; i < COUNT_OF(all); ++i) test_tensor_destroy(all[i]);
}

static nbk_status run_with_options(const void *state, const void *options) {
  const sum *self = state;
  const nbk_view terms = terms_of(self);
  return nbk_ordered_sum(NULL, &self->out.view, &terms, options);
}

static const test_op op = {sizeof(sum), create, destroy, run_with_options,
                           .options_bytes = sizeof(nbk_ordered_sum_options)};
static const sum_settings usual = {5, .residual = NBK_BF16};

Test(ordered_sum, in_every_way) {
  check_op_in_every_way(&op, (op_case){3, 1536, NBK_F32, NBK_BF16, DENSE, &usual},
                        (op_case){2, 77, NBK_F16, NBK_F32, STRIDED, &(sum_settings){.count = 3}});
}

Test(ordered_sum, terms_that_start_between_packets) {
  check_op(&op, (op_case){1, 77, NBK_F32, NBK_BF16, DENSE, &usual});
}

Test(ordered_sum_sweep, empty_and_small_in_every_layout) {
  check_op_layouts(&op, (op_case){3, 40, NBK_F32, NBK_F16, .settings = &usual});
}

Test(ordered_sum_sweep, counts_formats_layouts_and_sizes) {
  const int64_t sizes[] = {0, 1, 7, 8, 16, 100, 576, 1024, 1025, 255, 64};
  const nbk_dtype residuals[] = {NBK_DTYPE_NONE, NBK_F32, NBK_F16, NBK_BF16};
  for (int i = 0; i < 252; ++i) {
    check_op(&op, (op_case){1 + i % 4, sizes[i % COUNT_OF(sizes)], float_formats[i % 3],
                            float_formats[i / 3 % 3], i % PLACEMENTS,
                            &(sum_settings){i % 13, residuals[i / 9 % 4], i % 5 / 3}});
  }
}

static void fill_with_special_values(const test_call *call, uint64_t *random) {
  const double values[] = {-0.0, -0.0, 0, 0x1p-149, 3e38, -3e38, INFINITY, -INFINITY, NAN};
  const nbk_view *view = &call->inputs[0]->expected;
  for (int64_t i = 0; i < nbk_view_count(view); ++i) {
    const double value = values[random_int(random, 0, COUNT_OF(values) - 1)];
    test_set(view, i, oracle_code(NBK_F32, value, NBK_OVERFLOW_NONFINITE, NBK_ROUND_NEAREST_EVEN));
  }
}

Test(ordered_sum, zeros_subnormals_and_overflow) {
  for (int i = 0; i < COUNT_OF(float_formats); ++i) {
    sum self;
    test_call call = create(
        &self, (op_case){2, 512, NBK_F32, float_formats[i], DENSE, &(sum_settings){.count = 2}});
    call.fill = fill_with_special_values;
    test_directly(&call, 1);
    destroy(&self);
  }
}

Test(ordered_sum, over_the_residual_gives_the_same_bits) {
  sum self;
  const test_call call = create(&self, (op_case){3, 75, NBK_F32, NBK_BF16, PADDED, &usual});
  test_directly(&call, 1);
  const nbk_view terms = terms_of(&self);
  const nbk_ordered_sum_options options = {sizeof options, .residual = &self.residual.view};
  REQUIRE_OK(nbk_ordered_sum(NULL, &self.residual.view, &terms, &options));
  REQUIRE_OK(nbk_cast(NULL, &self.residual.expected, &self.out.expected, NULL));
  test_tensor_verify(&self.residual, call.label);
  destroy(&self);
}

Test(ordered_sum, refusals) {
  const op_case which = {2, 8, NBK_F32, NBK_F32, .settings = &usual};
  check_op_options(&op, which);
  sum self;
  create(&self, which);
  const nbk_view *out = &self.out.view;
  nbk_view terms = terms_of(&self);
  const nbk_view first = nbk_view_range(self.rows.view, 0, 0, 2);
  const nbk_ordered_sum_options tall = {sizeof tall, .residual = &self.rows.view};
  EXPECT_REFUSAL(nbk_ordered_sum(NULL, out, &first, NULL), NBK_INVALID, "must have rank 3");
  EXPECT_REFUSAL(nbk_ordered_sum(NULL, out, &terms, &tall), NBK_INVALID, "options->residual has");
  EXPECT_REFUSAL(nbk_ordered_sum(NULL, &first, &terms, NULL), NBK_INVALID, "out and terms overlap");
  terms.dtype = NBK_I32;
  EXPECT_REFUSAL(nbk_ordered_sum(NULL, out, &terms, NULL), NBK_UNSUPPORTED, "terms is i32");
  destroy(&self);
}
