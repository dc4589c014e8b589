// nbk_gate against its formula in double precision, on the two halves of one tensor.
#include <float.h>

#include "tests/kernels/common/estimates.h"
#include "tests/support/op.h"
#include "tests/support/random.h"
#include "tests/support/tolerances.h"

TestSuite(gate, .init = test_require_backend);
TestSuite(gate_sweep, .init = test_require_backend);

typedef struct gate_settings {
  nbk_activation activation;
  float limit;
} gate_settings;

static const gate_settings silu = {.activation = NBK_ACTIVATION_SILU};
static const gate_settings gelu = {.activation = NBK_ACTIVATION_GELU};

typedef struct gate {
  op_case which;
  gate_settings settings;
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
  if (activation == NBK_ACTIVATION_SILU || activation == NBK_ACTIVATION_SIGMOID)
    return 1 / (1 + exp(-v));
  if (activation == NBK_ACTIVATION_SWIGLU_OAI) return 1 / (1 + exp(-1.702 * v));
  if (activation == NBK_ACTIVATION_RELU2) return fmax(v, 0);
  if (activation == NBK_ACTIVATION_GELU) return (1 + erf(v / sqrt(2))) / 2;
  return (1 + tanh(sqrt(2 / M_PI) * (v + 0.044715 * v * v * v))) / 2;
}

static void predict(const test_call *call) {
  const gate *self = call->parameters;
  const int64_t columns = self->which.columns;
  const bool is_oai = self->settings.activation == NBK_ACTIVATION_SWIGLU_OAI;
  const double limit = self->settings.limit > 0 ? self->settings.limit : is_oai ? 7 : INFINITY;
  for (int64_t i = 0; i < self->which.rows * columns; ++i) {
    const double v = fmin(value_at(&self->both.expected, i / columns, i % columns), limit);
    const double up = value_at(&self->both.expected, i / columns, columns + i % columns);
    const double factor = self->settings.activation == NBK_ACTIVATION_SIGMOID ? 1 : v;
    const double product = factor * (fmax(-limit, fmin(up, limit)) + is_oai);
    const double value = product * share(self->settings.activation, v);
    const double bound = fmax(fabs(product), fabs(value)) * ACTIVATION_EPSILONS * FLT_EPSILON;
    self->out.estimates[i] = product == 0
                                 ? (test_estimate){0, 0}
                                 : estimate_stored(self->which.out, (test_estimate){value, bound});
  }
}

static nbk_status run(const test_call *call, const nbk_exec *exec) {
  const gate *self = call->parameters;
  const nbk_view halves[] = {half_of(&self->both.view, 0), half_of(&self->both.view, 1)};
  const nbk_gate_options options = {sizeof options, .limit = self->settings.limit};
  return nbk_gate(exec, &self->out.view, &halves[0], &halves[1], self->settings.activation,
                  options.limit > 0 ? &options : NULL);
}

static test_call create(void *state, op_case which) {
  gate *self = state;
  *self =
      (gate){which, *(const gate_settings *)which.settings,
             test_tensor_create(which.in, place_matrix(which.where, which.rows, 2 * which.columns)),
             test_tensor_create(which.out, place_matrix(which.where, which.rows, which.columns))};
  allocate_estimates(&self->out);
  test_call call = {"", self, {&self->both}, {&self->out}, fill, predict, run};
  label_op_call(&call, "gate", which);
  return call;
}

static void destroy(void *state) {
  gate *self = state;
  test_tensor *all[] = {&self->both, &self->out};
  for (int i = 0; i < COUNT_OF(all); ++i) test_tensor_destroy(all[i]);
}

static nbk_status run_with_options(const void *state, const void *options) {
  const gate *self = state;
  const nbk_view in = half_of(&self->both.view, 0);
  return nbk_gate(NULL, &self->out.view, &in, &in, 0, options);
}

static const test_op op = {sizeof(gate), create, destroy, run_with_options,
                           .options_bytes = sizeof(nbk_gate_options)};

Test(gate, in_every_way) {
  check_op_in_every_way(&op, (op_case){3, 1536, NBK_BF16, NBK_BF16, DENSE, &silu},
                        (op_case){2, 77, NBK_F32, NBK_F16, STRIDED, &gelu});
}

Test(gate_sweep, empty_and_small_in_every_layout) {
  check_op_layouts(&op, (op_case){3, 40, NBK_BF16, NBK_F16, .settings = &silu});
}

Test(gate_sweep, activations_formats_layouts_and_sizes) {
  const int64_t sizes[] = {0, 1, 7, 8, 16, 100, 576, 2048, 2049, 255, 64};
  const float limits[] = {0, 2.5F, INFINITY};
  for (int i = 0; i < 378; ++i)
    check_op(&op, (op_case){i % 5, sizes[i % COUNT_OF(sizes)], float_formats[i % 3],
                            float_formats[i / 3 % 3], i % PLACEMENTS,
                            &(gate_settings){i / 9 % 7, limits[i / 63 % 3]}});
}

Test(gate, over_either_half_gives_the_same_bits) {
  for (int i = 0; i < 6; ++i) {
    gate self;
    const test_call call = create(&self, (op_case){3, i < 3 ? 64 : 37, float_formats[i % 3],
                                                   float_formats[i % 3], DENSE, &silu});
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
  const op_case which = {2, 8, NBK_F16, NBK_F16, .settings = &silu};
  check_op_options(&op, which);
  gate self;
  create(&self, which);
  const nbk_view *out = &self.out.view;
  const nbk_view in = half_of(&self.both.view, 0);
  EXPECT_REFUSAL(nbk_gate(NULL, out, &in, &in, 8, NULL), NBK_INVALID, "no activation");
  EXPECT_REFUSAL(nbk_gate(NULL, out, &in, &in, NBK_ACTIVATION_SOFT_CAP, NULL), NBK_INVALID,
                 "takes no up");
  const nbk_gate_options negative = {sizeof negative, .limit = -2};
  EXPECT_REFUSAL(nbk_gate(NULL, out, &in, &in, 0, &negative), NBK_INVALID, "limit is -2");
  EXPECT_REFUSAL(nbk_gate(NULL, out, &in, &self.both.view, 0, NULL), NBK_INVALID, "8 along axis 1");
  nbk_view shifted = in;
  ++shifted.offset;
  EXPECT_REFUSAL(nbk_gate(NULL, &shifted, &in, out, 0, NULL), NBK_INVALID, "out and gate overlap");
  destroy(&self);
}
