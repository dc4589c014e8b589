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
  uint32_t flags;
  nbk_dtype vectors;  // The format of the weight and the bias. With 0, it follows from the size.
  bool lacks_weight;
  bool has_bias;
  float scale;
} settings;

typedef struct rms_norm {
  op_case which;
  settings own;
  test_tensor x, weight, bias, residual, sum, out;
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
  if (!dtype || self->own.flags & NBK_NORM_BEFORE_RESIDUAL) return x;
  const float sum = (float)(x + value_at(&self->residual.expected, row, column));
  return oracle_double(dtype,
                       oracle_code(dtype, sum, NBK_OVERFLOW_DEFAULT, NBK_ROUND_NEAREST_EVEN));
}

static double weight_at(const rms_norm *self, int64_t column) {
  if (self->own.lacks_weight) return 1;
  return value_at(&self->weight.expected, 0, column) +
         (self->own.flags & NBK_NORM_WEIGHT_PLUS_ONE ? 1 : 0);
}

static void predict(const test_call *call) {
  const rms_norm *self = call->parameters;
  const settings *own = &self->own;
  const int64_t columns = self->which.columns;
  const double scale = own->scale ? own->scale : 1;
  for (int64_t row = 0; row < self->which.rows; ++row) {
    double mean = 0;
    double mean_magnitude = 0;  // The mean's error is in proportion to this.
    for (int64_t i = 0; own->flags & NBK_NORM_SUBTRACT_MEAN && i < columns; ++i) {
      mean += input_at(self, row, i) / (double)columns;
      mean_magnitude += fabs(input_at(self, row, i)) / (double)columns;
    }
    double squares = 0;
    for (int64_t i = 0; i < columns; ++i) squares += pow(input_at(self, row, i) - mean, 2);
    for (int64_t i = 0; i < columns; ++i) {
      const double input = input_at(self, row, i);
      const double factor = weight_at(self, i) / sqrt(squares / (double)columns + epsilon);
      const double bias = own->has_bias ? value_at(&self->bias.expected, 0, i) : 0;
      const double late =
          own->flags & NBK_NORM_BEFORE_RESIDUAL ? value_at(&self->residual.expected, row, i) : 0;
      const double value = ((input - mean) * factor + bias + late) * scale;
      const double terms =
          (fabs(input - mean) + mean_magnitude) * fabs(factor) + fabs(bias) + fabs(late);
      const double bound = terms * fabs(scale) * MATMUL_NORM_EPSILONS * FLT_EPSILON;
      self->out.estimates[row * columns + i] = (test_estimate){
          value, terms == 0 ? 0 : bound + oracle_spacing(self->which.out, fabs(value) + bound) / 2};
      if (call->outputs[1]) set_value_at(&self->sum.expected, row, i, input);
    }
  }
}

static nbk_status run(const test_call *call, const nbk_exec *exec) {
  const rms_norm *self = call->parameters;
  const settings *own = &self->own;
  const nbk_rms_norm_options options = {sizeof options,
                                        own->flags,
                                        own->residual ? &self->residual.view : NULL,
                                        call->outputs[1] ? &self->sum.view : NULL,
                                        own->has_bias ? &self->bias.view : NULL,
                                        .scale = own->scale};
  return nbk_rms_norm(exec, &self->out.view, &self->x.view,
                      own->lacks_weight ? NULL : &self->weight.view, epsilon,
                      self->which.settings ? &options : NULL);
}

static test_call create(void *state, op_case which) {
  rms_norm *self = state;
  const settings own = which.settings ? *(const settings *)which.settings : (settings){0};
  const test_layout layout = place_matrix(which.where, which.rows, which.columns);
  const nbk_dtype residual = own.residual ? own.residual : NBK_F32;
  const nbk_dtype vectors = own.vectors ? own.vectors : float_formats[which.columns % 3];
  const test_layout vector = place_vector(which.where, which.columns);
  *self = (rms_norm){which,
                     own,
                     test_tensor_create(which.in, layout),
                     test_tensor_create(vectors, vector),
                     test_tensor_create(vectors, vector),
                     test_tensor_create(residual, layout),
                     test_tensor_create(residual, layout),
                     test_tensor_create(which.out, layout)};
  allocate_estimates(&self->out);
  test_call call = {"",
                    self,
                    {&self->x, &self->weight, &self->bias, own.residual ? &self->residual : NULL},
                    {&self->out, own.residual && !own.lacks_sum ? &self->sum : NULL},
                    fill,
                    predict,
                    run};
  label_op_call(&call, "rms_norm", which);
  return call;
}

static void destroy(void *state) {
  rms_norm *self = state;
  test_tensor *all[] = {&self->x,        &self->weight, &self->bias,
                        &self->residual, &self->sum,    &self->out};
  for (int i = 0; i < COUNT_OF(all); ++i) test_tensor_destroy(all[i]);
}

static nbk_status run_with_options(const void *state, const void *options) {
  const rms_norm *self = state;
  return nbk_rms_norm(NULL, &self->out.view, &self->x.view, &self->weight.view, 0, options);
}

static const test_op op = {
    sizeof(rms_norm),
    create,
    destroy,
    run_with_options,
    .options_bytes = sizeof(nbk_rms_norm_options),
    .known_flags = NBK_NORM_WEIGHT_PLUS_ONE | NBK_NORM_BEFORE_RESIDUAL | NBK_NORM_SUBTRACT_MEAN};

Test(rms_norm, in_every_way) {
  check_op_in_every_way(&op,
                        (op_case){3, 2304, NBK_BF16, NBK_BF16, DENSE,
                                  &(settings){.residual = NBK_BF16, .vectors = NBK_BF16}},
                        (op_case){2, 77, NBK_F32, NBK_F16, .where = STRIDED});
}

Test(rms_norm_sweep, empty_and_small_in_every_layout) {
  check_op_layouts(
      &op, (op_case){3, 40, NBK_F16, NBK_BF16, .settings = &(settings){.residual = NBK_F32}});
}

Test(rms_norm_sweep, formats_layouts_and_sizes) {
  const int64_t sizes[] = {0, 1, 7, 8, 100, 576, 2048, 2049, 4100, 8192, 255};
  for (int i = 0; i < 108; ++i) {
    const settings own = {i / 9 % 4 ? float_formats[i / 9 % 4 - 1] : 0, .lacks_sum = i % 4 == 3};
    check_op(&op, (op_case){i % 5, sizes[i % COUNT_OF(sizes)], float_formats[i % 3],
                            float_formats[i / 3 % 3], i % PLACEMENTS, &own});
  }
}

enum { FORMS = 9 };

static settings form_of(int form, nbk_dtype dtype) {
  const settings forms[FORMS] = {
      {.vectors = dtype},
      {dtype, .vectors = dtype, .flags = NBK_NORM_WEIGHT_PLUS_ONE},
      {.vectors = dtype, .lacks_weight = true},
      {dtype, true, .vectors = NBK_F32, .flags = NBK_NORM_WEIGHT_PLUS_ONE},
      {dtype, true, NBK_NORM_BEFORE_RESIDUAL | NBK_NORM_WEIGHT_PLUS_ONE, .vectors = dtype},
      {dtype, true, NBK_NORM_BEFORE_RESIDUAL, dtype, .scale = -0.3F},
      {dtype, false, NBK_NORM_SUBTRACT_MEAN, dtype, .has_bias = true},
      {0, false, NBK_NORM_SUBTRACT_MEAN, NBK_F32, true, .has_bias = true},
      {.vectors = dtype, .scale = 3}};
  return forms[form];
}

// On each side of every change of a GPU's kernel, and with idle lanes and warps.
static const int64_t edges[] = {8, 24, 72, 128, 256, 264, 1152, 2048, 2056, 4096, 4104, 8192, 8200};

// A GPU has a kernel in registers for the padded call, and another for the shifted one.
Test(rms_norm_sweep, every_form_and_size_has_the_same_bits_at_any_alignment) {
  for (int i = 0; i < FORMS * COUNT_OF(edges); ++i) {
    const int64_t columns = edges[i / FORMS];
    const nbk_dtype dtype = float_formats[1 + i % 2];
    const settings own = form_of(i % FORMS, dtype);
    op_case which = {columns <= 256 ? 19 : 2, columns, dtype, dtype, PADDED, &own};
    rms_norm aligned;
    const test_call call = create(&aligned, which);
    test_directly(&call, 1);
    rms_norm shifted;
    which.where = SHIFTED;
    const test_call other = create(&shifted, which);
    for (int j = 0; call.inputs[j]; ++j) {
      REQUIRE_OK(nbk_cast(NULL, &other.inputs[j]->view, &call.inputs[j]->view, NULL));
    }
    fill_with_noise(&shifted.out);
    REQUIRE_OK(run(&other, NULL));
    REQUIRE_OK(nbk_cast(NULL, &shifted.out.expected, &aligned.out.expected, NULL));
    test_tensor_verify(&shifted.out, other.label);
    destroy(&aligned);
    destroy(&shifted);
  }
}

Test(rms_norm_sweep, every_form_in_every_layout) {
  for (int i = 0; i < FORMS * PLACEMENTS; ++i) {
    const settings own = form_of(i % FORMS, float_formats[i % 2]);
    check_op(&op, (op_case){3, i % 4 ? 77 : 300, float_formats[i / 2 % 3], float_formats[i / 4 % 3],
                            i / FORMS, &own});
  }
}

Test(rms_norm, other_forms_in_every_way) {
  const settings late = form_of(5, NBK_BF16);
  const settings centred = form_of(6, NBK_F16);
  check_op_in_every_way(&op, (op_case){3, 1152, NBK_BF16, NBK_BF16, DENSE, &late},
                        (op_case){5, 64, NBK_F16, NBK_F16, DENSE, &centred});
}

// Rows in four leading axes, of which `merged` inner pairs could be one axis.
static test_layout with_gaps(int merged, int64_t columns) {
  test_layout layout = CONTIGUOUS(2, 3, 1, 5, columns);
  if (merged < 2) layout.strides[1] = 8 * columns;
  layout.strides[0] = merged < 1 ? -32 * columns : 3 * layout.strides[1];
  return layout;
}

// As for the heads of Q in a fused QKV tensor, against the same rows in a matrix.
Test(rms_norm, leading_axes_give_the_bits_of_a_matrix) {
  for (int i = 0; i < 9; ++i) {
    const int64_t columns = (const int64_t[]){128, 512, 20}[i / 3];
    const settings own = form_of(1, NBK_BF16);
    rms_norm self;
    const test_call flat = create(&self, (op_case){30, columns, NBK_BF16, NBK_BF16, DENSE, &own});
    test_directly(&flat, 1);
    const test_tensor *matrices[] = {&self.x, &self.residual, &self.out, &self.sum};
    test_tensor tensors[4];
    uint64_t random = 1;
    for (int j = 0; j < 4; ++j) {
      tensors[j] = test_tensor_create(NBK_BF16, with_gaps(j == i % 4 ? i % 3 : 2, columns));
      test_tensor_scramble(&tensors[j], &random);
      if (j >= 2) test_tensor_upload(&tensors[j]);
      for (int64_t k = 0; k < 30 * columns; ++k)
        test_set(&tensors[j].expected, k, test_get(&matrices[j]->expected, k));
      if (j < 2) test_tensor_upload(&tensors[j]);
    }
    const nbk_rms_norm_options options = {sizeof options, own.flags, &tensors[1].view,
                                          .sum = &tensors[3].view};
    REQUIRE_OK(nbk_rms_norm(NULL, &tensors[2].view, &tensors[0].view, &self.weight.view, epsilon,
                            &options));
    for (int j = 0; j < 4; ++j) {
      test_tensor_verify(&tensors[j], flat.label);
      test_tensor_destroy(&tensors[j]);
    }
    destroy(&self);
  }
}

static nbk_view row_of(const nbk_view *matrix, int64_t row) {
  nbk_view vector = *matrix;
  vector.rank = 1;
  vector.offset += row * matrix->strides[0];
  vector.shape[0] = matrix->shape[1];
  vector.strides[0] = matrix->strides[1];
  return vector;
}

// Each row is a call of its own with no leading axis, which overwrites x and the residual.
Test(rms_norm, alone_and_in_place_gives_the_same_bits) {
  for (int i = 0; i < 2 * PLACEMENTS; ++i) {
    rms_norm self;
    const nbk_dtype dtype = float_formats[(i + 1) % 3];
    const test_call call = create(
        &self,
        (op_case){3, 2504, dtype, dtype, i / 2, &(settings){.residual = dtype, .vectors = dtype}});
    test_directly(&call, 1);
    test_tensor *inputs[] = {&self.x, &self.residual};
    for (int64_t row = 0; row < 3; ++row) {
      nbk_view rows[2];
      for (int j = 0; j < 2; ++j) rows[j] = row_of(&inputs[j]->view, row);
      const nbk_rms_norm_options options = {sizeof options, 0, &rows[1], .sum = &rows[1 - i % 2]};
      REQUIRE_OK(nbk_rms_norm(NULL, &rows[i % 2], &rows[0], &self.weight.view, epsilon, &options));
    }
    REQUIRE_OK(nbk_cast(NULL, &inputs[i % 2]->expected, &self.out.expected, NULL));
    REQUIRE_OK(nbk_cast(NULL, &inputs[1 - i % 2]->expected, &self.sum.expected, NULL));
    for (int j = 0; j < 2; ++j) test_tensor_verify(inputs[j], call.label);
    destroy(&self);
  }
}

Test(rms_norm_sweep, gives_the_bits_of_the_matmuls_norm) {
  const int64_t sizes[] = {4096, 4500, 64, 1152, 8192};
  for (int i = 0; i < 2 * COUNT_OF(sizes); ++i) {
    rms_norm self;
    const nbk_dtype dtype = float_formats[1 + i % 2];
    const op_case which = {i / 2 % 2 ? 24 : 3,
                           sizes[i / 2],
                           dtype,
                           dtype,
                           DENSE,
                           &(settings){.vectors = i % 3 ? dtype : NBK_F32}};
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
  nbk_rms_norm_options options = {sizeof options, .sum = x};
  EXPECT_REFUSAL(nbk_rms_norm(NULL, out, x, weight, 0, &options), NBK_INVALID, "no options->res");
  options.residual = &self.residual.view;
  EXPECT_REFUSAL(nbk_rms_norm(NULL, out, x, weight, 0, &options), NBK_INVALID, "sum is f16");
  options.residual = out;
  EXPECT_REFUSAL(nbk_rms_norm(NULL, x, x, weight, 0, &options), NBK_INVALID, "overlap");
  const nbk_view row = row_of(x, 0);
  nbk_view scalar = row;
  scalar.rank = 0;
  EXPECT_REFUSAL(nbk_rms_norm(NULL, out, &row, weight, 0, NULL), NBK_INVALID, "and x has [8]");
  EXPECT_REFUSAL(nbk_rms_norm(NULL, &scalar, &scalar, NULL, 0, NULL), NBK_INVALID, "an axis");
  const struct {
    nbk_rms_norm_options options;
    const char *words;
  } cases[] = {{{.flags = NBK_NORM_WEIGHT_PLUS_ONE}, "weight is NULL"},
               {{.flags = NBK_NORM_BEFORE_RESIDUAL}, "needs an options->residual"},
               {{0, NBK_NORM_BEFORE_RESIDUAL, x, .sum = x}, "no options->sum"},
               {{.bias = x}, "options->bias has shape"},
               {{.scale = INFINITY}, "options->scale is inf"},
               {{.reserved = 1}, "options->reserved"}};
  for (int i = 0; i < COUNT_OF(cases); ++i) {
    options = cases[i].options;
    options.struct_size = sizeof options;
    EXPECT_REFUSAL(nbk_rms_norm(NULL, out, x, NULL, 0, &options), NBK_INVALID, cases[i].words);
  }
  destroy(&self);
}
