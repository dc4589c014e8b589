// nbk_gate against its formula in double precision, on the two halves of one tensor.
#include <float.h>
#include <stdio.h>
#include <stdlib.h>

#include "tests/kernels/weights.h"
#include "tests/support/oracle.h"
#include "tests/support/random.h"
#include "tests/support/tolerances.h"

TestSuite(gate, .init = test_require_backend);
TestSuite(gate_sweep, .init = test_require_backend);

static const nbk_dtype formats[] = {NBK_F32, NBK_F16, NBK_BF16};

typedef struct gate_case {
  int64_t rows;
  int64_t columns;
  nbk_dtype in;
  nbk_dtype out;
  placement where;
  nbk_activation activation;
} gate_case;

typedef struct gate {
  gate_case which;
  test_tensor both, out;
} gate;

static nbk_view half_of(const nbk_view *both, int half) {
  nbk_view view = *both;
  view.shape[1] /= 2;
  view.offset += half * view.shape[1] * view.strides[1];
  return view;
}

static void fill(const test_call *call, uint64_t *random) {
  const gate *self = call->parameters;
  for (int64_t row = 0; row < self->which.rows; ++row) {
    // The second row goes past the range of an f32 exponential.
    for (int64_t i = 0; i < 2 * self->which.columns; ++i)
      set_value_at(&self->both.expected, row, i,
                   random_int(random, -6000, 6000) / (row == 1 ? 40.0 : 1e3));
  }
}

static double share(nbk_activation activation, double v) {
  if (activation == NBK_ACTIVATION_NONE) return 1;
  if (activation == NBK_ACTIVATION_SILU) return 1 / (1 + exp(-v));
  if (activation == NBK_ACTIVATION_GELU) return (1 + erf(v / sqrt(2))) / 2;
  return (1 + tanh(sqrt(2 / M_PI) * (v + 0.044715 * v * v * v))) / 2;
}

static void predict(const test_call *call) {
  const gate *self = call->parameters;
  const int64_t columns = self->which.columns;
  for (int64_t i = 0; i < self->which.rows * columns; ++i) {
    const double v = value_at(&self->both.expected, i / columns, i % columns);
    const double product = v * value_at(&self->both.expected, i / columns, columns + i % columns);
    const double value = product * share(self->which.activation, v);
    const double bound = fabs(product) * ACTIVATION_EPSILONS * FLT_EPSILON;
    self->out.estimates[i] = (test_estimate){
        value, product == 0 ? 0 : bound + oracle_spacing(self->which.out, fabs(value) + bound) / 2};
  }
}

static nbk_status run(const test_call *call, const nbk_exec *exec) {
  const gate *self = call->parameters;
  const nbk_view halves[] = {half_of(&self->both.view, 0), half_of(&self->both.view, 1)};
  return nbk_gate(exec, &self->out.view, &halves[0], &halves[1], self->which.activation, NULL);
}

static test_call create(gate *self, gate_case which) {
  *self = (gate){
      which, test_tensor_create(which.in, place_matrix(which.where, which.rows, 2 * which.columns)),
      test_tensor_create(which.out, place_matrix(which.where, which.rows, which.columns))};
  self->out.estimates = calloc((size_t)nbk_view_count(&self->out.view) + 1, sizeof(test_estimate));
  REQUIRE(self->out.estimates, "out of memory");
  test_call call = {"", self, {&self->both}, {&self->out}, fill, predict, run};
  snprintf(call.label, sizeof call.label, "gate: [%d, %d] of %s to %s, %s", (int)which.rows,
           (int)which.columns, nbk_dtype_name(which.in), nbk_dtype_name(which.out),
           placement_name(which.where));
  return call;
}

static void destroy(gate *self) {
  test_tensor *all[] = {&self->both, &self->out};
  for (int i = 0; i < COUNT_OF(all); ++i) test_tensor_destroy(all[i]);
}

static void check(gate_case which, void (*how)(const test_call *, uint64_t)) {
  gate self;
  const test_call call = create(&self, which);
  how(&call, (uint64_t)(which.rows + which.columns));
  destroy(&self);
}

Test(gate, in_every_way) {
  const gate_case cases[] = {{3, 1536, NBK_BF16, NBK_BF16, DENSE, NBK_ACTIVATION_SILU},
                             {2, 77, NBK_F32, NBK_F16, STRIDED, NBK_ACTIVATION_GELU}};
  gate both[2];
  test_call calls[2];
  for (int i = 0; i < 2; ++i) {
    check(cases[i], test_every_way);
    calls[i] = create(&both[i], cases[i]);
  }
  test_in_two_threads(&calls[0], &calls[1]);
  for (int i = 0; i < 2; ++i) destroy(&both[i]);
}

Test(gate_sweep, activations_formats_layouts_and_sizes) {
  const int64_t sizes[] = {0, 1, 7, 8, 16, 100, 576, 2048, 2049, 255, 64};
  for (int i = 0; i < 144; ++i)
    check((gate_case){i % 5, sizes[i % COUNT_OF(sizes)], formats[i % 3], formats[i / 3 % 3],
                      i % PLACEMENTS, i / 9 % 4},
          test_directly);
}

Test(gate, over_either_half_gives_the_same_bits) {
  for (int i = 0; i < 6; ++i) {
    gate self;
    const test_call call = create(&self, (gate_case){3, i < 3 ? 64 : 37, formats[i % 3],
                                                     formats[i % 3], DENSE, NBK_ACTIVATION_SILU});
    test_directly(&call, 1);
    const nbk_view halves[] = {half_of(&self.both.view, 0), half_of(&self.both.view, 1)};
    const nbk_view expected = half_of(&self.both.expected, i % 2);
    REQUIRE_OK(nbk_gate(NULL, &halves[i % 2], &halves[0], &halves[1], NBK_ACTIVATION_SILU, NULL));
    REQUIRE_OK(nbk_cast(NULL, &expected, &self.out.expected, NULL));
    test_tensor_verify(&self.both, call.label);
    destroy(&self);
  }
}

Test(gate, refusals) {
  gate self;
  create(&self, (gate_case){2, 8, NBK_F16, .out = NBK_F16});
  const nbk_view *out = &self.out.view;
  const nbk_view in = half_of(&self.both.view, 0);
  const nbk_gate_options options = {sizeof options, 1};
  EXPECT_REFUSAL(nbk_gate(NULL, out, &in, &in, 0, &options), NBK_UNSUPPORTED, "flags");
  EXPECT_REFUSAL(nbk_gate(NULL, out, &in, &in, 4, NULL), NBK_INVALID, "no activation");
  EXPECT_REFUSAL(nbk_gate(NULL, out, &in, &self.both.view, 0, NULL), NBK_INVALID, "8 along axis 1");
  nbk_view shifted = in;
  ++shifted.offset;
  EXPECT_REFUSAL(nbk_gate(NULL, &shifted, &in, out, 0, NULL), NBK_INVALID, "out and gate overlap");
  destroy(&self);
}
