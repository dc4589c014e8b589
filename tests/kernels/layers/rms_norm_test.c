// nbk_rms_norm against its formula in double precision, and against the matmul's norm.
#include <float.h>

#include "tests/kernels/common/weights.h"
#include "tests/support/op.h"
#include "tests/support/oracle.h"
#include "tests/support/random.h"
#include "tests/support/tolerances.h"

TestSuite(rms_norm, .init = test_require_backend);
TestSuite(rms_norm_sweep, .init = test_require_backend);

typedef struct settings {
  nbk_dtype residual;  // 0 for none.
  bool lacks_sum;
} settings;

typedef struct rms_norm {
  op_case which;
  settings own;
  test_tensor x, weight, residual, sum, out;
} rms_norm;

// Large enough to show in every format.
static const float epsilon = 0.125F;

static void fill(const test_call *call, uint64_t *random) {
  const rms_norm *self = call->parameters;
  for (int i = 0; call->inputs[i]; ++i)
    fill_floats(&call->inputs[i]->expected, 1, random_bits(random));
  // Rows that differ in size show a norm that was taken from the wrong one.
  for (int64_t row = 0; self->which.columns > 0 && row < self->which.rows; ++row)
    set_value_at(&self->x.expected, row, self->which.columns - 1, 8.0 * (double)row);
}

static double input_at(const rms_norm *self, int64_t row, int64_t column) {
  const double x = value_at(&self->x.expected, row, column);
  const nbk_dtype dtype = self->own.residual;
  if (!dtype) return x;
  const float sum = (float)(x + value_at(&self->residual.expected, row, column));
  return oracle_double(dtype,
                       oracle_code(dtype, sum, NBK_OVERFLOW_DEFAULT, NBK_ROUND_NEAREST_EVEN));
}

static void predict(const test_call *call) {
  const rms_norm *self = call->parameters;
  const int64_t columns = self->which.columns;
  for (int64_t row = 0; row < self->which.rows; ++row) {
    double squares = 0;
    for (int64_t i = 0; i < columns; ++i) squares += pow(input_at(self, row, i), 2);
    for (int64_t i = 0; i < columns; ++i) {
      const double input = input_at(self, row, i);
      const double value = input * value_at(&self->weight.expected, 0, i) /
                           sqrt(squares / (double)columns + epsilon);
      const double bound = fabs(value) * MATMUL_NORM_EPSILONS * FLT_EPSILON;
      self->out.estimates[row * columns + i] = (test_estimate){
          value, value == 0 ? 0 : bound + oracle_spacing(self->which.out, fabs(value) + bound) / 2};
      if (call->outputs[1]) set_value_at(&self->sum.expected, row, i, input);
    }
  }
}

static nbk_status run(const test_call *call, const nbk_exec *exec) {
  const rms_norm *self = call->parameters;
  const nbk_rms_norm_options options = {sizeof options, 0, &self->residual.view,
                                        call->outputs[1] ? &self->sum.view : NULL};
  return nbk_rms_norm(exec, &self->out.view, &self->x.view, &self->weight.view, epsilon,
                      self->own.residual ? &options : NULL);
}

static test_call create(void *state, op_case which) {
  rms_norm *self = state;
  const settings own = which.settings ? *(const settings *)which.settings : (settings){0};
  const test_layout layout = place_matrix(which.where, which.rows, which.columns);
  const nbk_dtype residual = own.residual ? own.residual : NBK_F32;
  *self = (rms_norm){which,
                     own,
                     test_tensor_create(which.in, layout),
                     test_tensor_create(float_formats[which.columns % 3],
                                        place_vector(which.where, which.columns)),
                     test_tensor_create(residual, layout),
                     test_tensor_create(residual, layout),
                     test_tensor_create(which.out, layout)};
  allocate_estimates(&self->out);
  test_call call = {"",
                    self,
                    {&self->x, &self->weight, own.residual ? &self->residual : NULL},
                    {&self->out, own.residual && !own.lacks_sum ? &self->sum : NULL},
                    fill,
                    predict,
                    run};
  label_op_call(&call, "rms_norm", which);
  return call;
}

static void destroy(void *state) {
  rms_norm *self = state;
  test_tensor *all[] = {&self->x, &self->weight, &self->residual, &self->sum, &self->out};
  for (int i = 0; i < COUNT_OF(all); ++i) test_tensor_destroy(all[i]);
}

static nbk_status run_with_options(const void *state, const void *options) {
  const rms_norm *self = state;
  return nbk_rms_norm(NULL, &self->out.view, &self->x.view, &self->weight.view, 0, options);
}

static const test_op op = {sizeof(rms_norm), create, destroy, run_with_options,
                           .options_bytes = sizeof(nbk_rms_norm_options)};

Test(rms_norm, in_every_way) {
  check_op_in_every_way(
      &op, (op_case){3, 2304, NBK_BF16, NBK_BF16, DENSE, &(settings){.residual = NBK_BF16}},
      (op_case){2, 77, NBK_F32, NBK_F16, .where = STRIDED});
}

Test(rms_norm_sweep, empty_and_small_in_every_layout) {
  check_op_layouts(
      &op, (op_case){3, 40, NBK_F16, NBK_BF16, .settings = &(settings){.residual = NBK_F32}});
}

Test(rms_norm_sweep, formats_layouts_and_sizes) {
  const int64_t sizes[] = {0, 1, 7, 8, 100, 576, 2048, 2049, 4100, 8192, 255};
  for (int i = 0; i < 108; ++i) {
    const settings own = {i / 9 % 4 ? float_formats[i / 9 % 4 - 1] : 0, i % 4 == 3};
    check_op(&op, (op_case){i % 5, sizes[i % COUNT_OF(sizes)], float_formats[i % 3],
                            float_formats[i / 3 % 3], i % PLACEMENTS, &own});
  }
}

// Each row is a call of its own, which overwrites x and the residual.
Test(rms_norm, alone_and_in_place_gives_the_same_bits) {
  for (int i = 0; i < 2 * PLACEMENTS; ++i) {
    rms_norm self;
    const nbk_dtype dtype = float_formats[i % 3];
    const test_call call =
        create(&self, (op_case){3, 2500, dtype, dtype, i / 2, &(settings){.residual = dtype}});
    test_directly(&call, 1);
    test_tensor *inputs[] = {&self.x, &self.residual};
    for (int64_t row = 0; row < 3; ++row) {
      nbk_view rows[2];
      for (int j = 0; j < 2; ++j)
        REQUIRE_OK(nbk_view_slice(&rows[j], &inputs[j]->view, 0, row, 1, 1));
      const nbk_rms_norm_options options = {sizeof options, 0, &rows[1], &rows[1 - i % 2]};
      REQUIRE_OK(nbk_rms_norm(NULL, &rows[i % 2], &rows[0], &self.weight.view, epsilon, &options));
    }
    REQUIRE_OK(nbk_cast(NULL, &inputs[i % 2]->expected, &self.out.expected, NULL));
    REQUIRE_OK(nbk_cast(NULL, &inputs[1 - i % 2]->expected, &self.sum.expected, NULL));
    for (int j = 0; j < 2; ++j) test_tensor_verify(inputs[j], call.label);
    destroy(&self);
  }
}

Test(rms_norm_sweep, gives_the_bits_of_the_matmuls_norm) {
  for (int i = 0; i < 4; ++i) {
    rms_norm self;
    const nbk_dtype dtype = float_formats[1 + i % 2];
    const op_case which = {i < 2 ? 3 : 24, i < 2 ? 4096 : 4500, dtype, .out = dtype};
    const test_call call = create(&self, which);
    test_directly(&call, 1);
    test_weight matrix;
    test_weight_init(&matrix, weight_scheme_named("plain"), dtype, 16, which.columns, DENSE, 1);
    REQUIRE_OK(test_weight_make(&matrix, true, NULL));
    const nbk_matmul_options fused = {
        .struct_size = sizeof fused, .norm = &self.weight.view, .epsilon = epsilon};
    nbk_exec exec = nbk_exec_on(NULL);
    REQUIRE_OK(nbk_matmul_workspace(&exec.workspace_bytes, which.rows, &matrix.weight, &fused));
    test_tensor scratch = create_scratch(DENSE, exec.workspace_bytes);
    exec.workspace = (uint8_t *)scratch.view.data + scratch.view.offset;
    test_tensor product = test_tensor_create(NBK_F32, CONTIGUOUS(which.rows, 16));
    surround(&product, 0);
    test_tensor_upload(&product);
    REQUIRE_OK(nbk_matmul(NULL, &product.view, &self.out.view, &matrix.weight, NULL));
    test_tensor_verify_guards(&product, call.label);
    REQUIRE_OK(nbk_fill_constant(NULL, &product.view, NAN));
    REQUIRE_OK(nbk_matmul(&exec, &product.view, &self.x.view, &matrix.weight, &fused));
    test_tensor_verify(&product, call.label);
    test_tensor_destroy(&product);
    test_tensor_destroy(&scratch);
    test_weight_destroy(&matrix);
    destroy(&self);
  }
}

// Scaled by 1 / infinity, the row would be zeros, and its logits would choose token 0.
Test(rms_norm, a_row_whose_squares_overflow_is_nan) {
  enum { COLUMNS = 64, OUTPUTS = 16 };
  test_weight matrix;
  test_weight_init(&matrix, weight_scheme_named("plain"), NBK_BF16, OUTPUTS, COLUMNS, DENSE, 1);
  REQUIRE_OK(test_weight_make(&matrix, true, NULL));
  // A GPU's matmul normalises a few rows itself, and more in a kernel ahead of it.
  for (int64_t rows = 2; rows <= 8; rows += 6) {
    rms_norm self;
    const test_call call = create(&self, (op_case){rows, COLUMNS, NBK_BF16, .out = NBK_F32});
    test_directly(&call, 1);
    set_value_at(&self.x.expected, 1, 5, 1e20);
    test_tensor_upload(&self.x);
    for (int64_t i = 0; i < COLUMNS; ++i) self.out.estimates[COLUMNS + i] = (test_estimate){NAN, 0};
    REQUIRE_OK(run(&call, NULL));
    test_tensor_verify(&self.out, call.label);

    const nbk_matmul_options fused = {.struct_size = sizeof fused, .norm = &self.weight.view};
    nbk_exec exec = nbk_exec_on(NULL);
    REQUIRE_OK(nbk_matmul_workspace(&exec.workspace_bytes, rows, &matrix.weight, &fused));
    test_tensor scratch = create_scratch(DENSE, exec.workspace_bytes);
    exec.workspace = (uint8_t *)scratch.view.data + scratch.view.offset;
    const nbk_view product = nbk_view_range(self.out.view, 1, 0, OUTPUTS);
    REQUIRE_OK(nbk_matmul(&exec, &product, &self.x.view, &matrix.weight, &fused));
    REQUIRE_OK(nbk_copy(NULL, &self.out.expected, &self.out.view));
    REQUIRE_OK(nbk_synchronize(test_device(), NULL));
    for (int64_t row = 0; row < rows; ++row)
      cr_expect_eq(isnan(value_at(&self.out.expected, row, 0)) != 0, row == 1);
    test_tensor_destroy(&scratch);
    destroy(&self);
  }
  test_weight_destroy(&matrix);
}

Test(rms_norm, refusals) {
  const op_case which = {2, 8, NBK_F16, NBK_F16, DENSE, &(settings){.residual = NBK_F32}};
  check_op_options(&op, which);
  rms_norm self;
  create(&self, which);
  const nbk_view *out = &self.out.view;
  const nbk_view *x = &self.x.view;
  const nbk_view *weight = &self.weight.view;
  EXPECT_REFUSAL(nbk_rms_norm(NULL, out, x, weight, NAN, NULL), NBK_INVALID, "epsilon");
  EXPECT_REFUSAL(nbk_rms_norm(NULL, out, x, weight, -1, NULL), NBK_INVALID, "epsilon");
  EXPECT_REFUSAL(nbk_rms_norm(NULL, out, x, x, 0, NULL), NBK_INVALID, "rank 1");
  nbk_rms_norm_options options = {sizeof options, 0, NULL, x};
  EXPECT_REFUSAL(nbk_rms_norm(NULL, out, x, weight, 0, &options), NBK_INVALID, "no options->res");
  options.residual = &self.residual.view;
  EXPECT_REFUSAL(nbk_rms_norm(NULL, out, x, weight, 0, &options), NBK_INVALID, "sum is f16");
  options.residual = out;
  EXPECT_REFUSAL(nbk_rms_norm(NULL, x, x, weight, 0, &options), NBK_INVALID, "overlap");
  destroy(&self);
}
