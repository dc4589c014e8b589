// The fp8 outputs of the norm and the gate, against the quantizer's oracle on the 16-bit output of
// the same back end, bit for bit.
#include <stdio.h>

#include "tests/kernels/common/quantize_oracle.h"
#include "tests/support/op.h"
#include "tests/support/random.h"

TestSuite(fp8_rows, .init = test_require_backend);
TestSuite(fp8_rows_sweep, .init = test_require_backend);

typedef enum producer { NORM, NORM_WITH_SUM, LAYER_NORM, GATE, PRODUCERS } producer;

typedef struct settings {
  producer producer;
  int64_t group;
} settings;

// The gate takes FIRST and SECOND as gate and up, and the norm as x and the residual.
enum { FIRST, SECOND, WEIGHT, INPUTS, SUM = INPUTS, CODES, SCALES, TENSORS };

typedef struct fp8_rows {
  op_case which;
  settings own;
  test_tensor tensors[TENSORS];
  test_tensor plain[SCALES];  // For the 16-bit call, whose output is in place of the codes.
} fp8_rows;

// Groups differ in size. Row 1 starts with a group of zeros, row 2 ends in an infinity, and row 3
// is so small in bf16 that the gate's quotients take the slow division.
static void fill(const test_call *call, uint64_t *random) {
  const fp8_rows *self = call->parameters;
  const int64_t columns = self->which.columns;
  for (int i = 0; i < INPUTS; ++i) fill_floats(&self->tensors[i].expected, 1, random_bits(random));
  for (int64_t row = 0; row < self->which.rows; ++row) {
    for (int64_t column = 0; column < columns; ++column) {
      double factor = row == 3 ? 1e-12 : 1 + (double)((row + column / 128) % 5);
      if (row == 1 && column < 128) factor = 0;
      if (row == 2 && column == columns - 1) factor = INFINITY;
      for (int i = FIRST; i <= SECOND; ++i) {
        const nbk_view *view = &self->tensors[i].expected;
        set_value_at(view, row, column, value_at(view, row, column) * factor);
      }
    }
  }
}

static nbk_quantized output_of(const fp8_rows *self, bool is_expected) {
  const test_tensor *codes = &self->tensors[CODES];
  const test_tensor *scales = &self->tensors[SCALES];
  return (nbk_quantized){sizeof(nbk_quantized), .group = {1, self->own.group},
                         .codes = is_expected ? codes->expected : codes->view,
                         .scales = is_expected ? scales->expected : scales->view};
}

// Without `out`, it is the 16-bit call.
static nbk_status produce(const fp8_rows *self, const nbk_exec *exec, const nbk_quantized *out) {
  const test_tensor *tensors = out ? self->tensors : self->plain;
  const nbk_view *plain = &self->plain[CODES].view;
  const nbk_view *first = &tensors[FIRST].view;
  const nbk_view *second = &tensors[SECOND].view;
  const nbk_view *weight = &tensors[WEIGHT].view;
  if (self->own.producer == GATE) {
    return out ? nbk_gate_quantized(exec, out, first, second, NBK_ACTIVATION_SILU, NULL)
               : nbk_gate(exec, plain, first, second, NBK_ACTIVATION_SILU, NULL);
  }
  const nbk_rms_norm_options options[] = {
      [NORM] = {sizeof *options, .flags = NBK_NORM_WEIGHT_PLUS_ONE},
      [NORM_WITH_SUM] = {sizeof *options, .residual = second, .sum = &tensors[SUM].view},
      [LAYER_NORM] = {sizeof *options, NBK_NORM_SUBTRACT_MEAN, .bias = weight}};
  const nbk_rms_norm_options *chosen = &options[self->own.producer];
  return out ? nbk_rms_norm_quantized(exec, out, first, weight, 1e-6F, chosen)
             : nbk_rms_norm(exec, plain, first, weight, 1e-6F, chosen);
}

static void predict(const test_call *call) {
  fp8_rows *self = (fp8_rows *)call->parameters;
  for (int i = 0; i <= CODES; ++i) {
    surround(&self->plain[i], 0);
    if (i < INPUTS)
      REQUIRE_OK(nbk_cast(NULL, &self->plain[i].expected, &self->tensors[i].expected, NULL));
    test_tensor_upload(&self->plain[i]);
  }
  REQUIRE_OK(produce(self, NULL, NULL));
  for (int i = SUM; i <= CODES; ++i) test_tensor_verify_guards(&self->plain[i], call->label);
  if (call->outputs[2])
    REQUIRE_OK(nbk_cast(NULL, &self->tensors[SUM].expected, &self->plain[SUM].expected, NULL));
  const nbk_quantized out = output_of(self, true);
  oracle_quantize(&out, &self->plain[CODES].expected, &(nbk_quantize_options){0});
}

static nbk_status run(const test_call *call, const nbk_exec *exec) {
  const nbk_quantized out = output_of(call->parameters, false);
  return produce(call->parameters, exec, &out);
}

static test_call create(void *state, op_case which) {
  fp8_rows *self = state;
  *self = (fp8_rows){.which = which, .own = *(const settings *)which.settings};
  test_tensor *tensors = self->tensors;
  for (int i = 0; i <= CODES; ++i) {
    tensors[i] =
        test_tensor_create(i == CODES ? NBK_F8_E4M3 : which.in,
                           i == WEIGHT ? place_vector(which.where, which.columns)
                                       : place_matrix(which.where, which.rows, which.columns));
    self->plain[i] = test_tensor_create(
        which.in, i == WEIGHT ? CONTIGUOUS(which.columns) : CONTIGUOUS(which.rows, which.columns));
  }
  // vLLM's scales are transposed, under codes that are not.
  const int64_t groups = self->own.group ? nbk_div_ceil(which.columns, self->own.group) : 1;
  tensors[SCALES] = test_tensor_create(
      NBK_F32, place_matrix(which.where == PADDED ? TRANSPOSED : which.where, which.rows, groups));
  test_call call = {"",
                    self,
                    {&tensors[FIRST], &tensors[SECOND], &tensors[WEIGHT]},
                    {&tensors[CODES], &tensors[SCALES],
                     self->own.producer == NORM_WITH_SUM ? &tensors[SUM] : NULL},
                    fill,
                    predict,
                    run};
  char name[48];
  snprintf(name, sizeof name, "producer %d, group %d", self->own.producer, (int)self->own.group);
  which.out = NBK_F8_E4M3;
  label_op_call(&call, name, which);
  return call;
}

static void destroy(void *state) {
  fp8_rows *self = state;
  for (int i = 0; i < TENSORS; ++i) test_tensor_destroy(&self->tensors[i]);
  for (int i = 0; i <= CODES; ++i) test_tensor_destroy(&self->plain[i]);
}

static const test_op op = {sizeof(fp8_rows), create, .destroy = destroy};

Test(fp8_rows, in_every_way) {
  for (int64_t group = 0; group <= 128; group += 128) {
    check_op_in_every_way(
        &op, (op_case){5, 2304, NBK_BF16, .settings = &(settings){NORM_WITH_SUM, group}},
        (op_case){5, 704, NBK_F16, .settings = &(settings){GATE, group}});
  }
}

Test(fp8_rows_sweep, empty_and_small_in_every_layout) {
  for (int i = 0; i < 2 * PRODUCERS; ++i)
    check_op_layouts(&op,
                     (op_case){4, 141, NBK_BF16, .settings = &(settings){i / 2, i % 2 ? 128 : 0}});
}

// The sizes have each of a GPU's kernels, partial groups, and more than the gate's block can keep.
Test(fp8_rows_sweep, sizes) {
  const int64_t sizes[] = {8, 128, 200, 256, 264, 2880, 8192, 24200};
  for (int i = 0; i < 2 * PRODUCERS * COUNT_OF(sizes); ++i) {
    const int64_t columns = sizes[i / 8];
    const settings own = {i / 2 % PRODUCERS, i % 2 ? 128 : 0};
    const int64_t rows = columns < 300 ? 19 : columns < 8192 ? 4 : 2;
    check_op(&op, (op_case){rows, columns, i % 3 ? NBK_BF16 : NBK_F16, .where = PADDED, &own});
  }
  check_op(&op, (op_case){512, 24, NBK_BF16, .settings = &(settings){GATE, 0}});
}

Test(fp8_rows, refusals) {
  for (producer which = NORM; which <= GATE; which += GATE) {
    fp8_rows self;
    create(&self, (op_case){2, 256, NBK_F16, .settings = &(settings){which, 128}});
    const nbk_quantized sound = output_of(&self, false);
    nbk_quantized out = sound;
    out.codes.dtype = NBK_I8;
    EXPECT_REFUSAL(produce(&self, NULL, &out), NBK_UNSUPPORTED, "must have f8_e4m3 and f32");
    out = sound;
    out.offsets = out.scales;
    EXPECT_REFUSAL(produce(&self, NULL, &out), NBK_UNSUPPORTED, "out->offsets");
    out = sound;
    out.group[1] = 160;
    EXPECT_REFUSAL(produce(&self, NULL, &out), NBK_UNSUPPORTED, "out->group is [1, 160]");
    out = sound;
    out.group[0] = 0;
    out.scales.shape[0] = 1;
    EXPECT_REFUSAL(produce(&self, NULL, &out), NBK_UNSUPPORTED, "must cover one row");
    out = sound;
    out.codes.shape[1] = 255;
    EXPECT_REFUSAL(produce(&self, NULL, &out), NBK_INVALID, "out->codes has shape [2, 255]");
    out = sound;
    out.codes.data = self.tensors[FIRST].view.data;
    EXPECT_REFUSAL(produce(&self, NULL, &out), NBK_INVALID, "overlap");
    self.tensors[FIRST].view.dtype = NBK_F32;
    EXPECT_REFUSAL(produce(&self, NULL, &sound), NBK_UNSUPPORTED, "must be f16 or bf16");
    destroy(&self);
  }
}
