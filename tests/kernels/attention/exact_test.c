// Results that are known without the oracle.
#include <fenv.h>
#include <inttypes.h>

#include "tests/kernels/attention/call.h"

TestSuite(attention_exact, .init = test_require_backend);

static void set_all(const nbk_view *view, double value) {
  for (int64_t i = 0; i < nbk_view_count(view); ++i) test_set_value(view, i, value);
}

static void expect_row(const attention_call *call, int64_t row, double value) {
  for (int64_t i = row * call->v.size; i < (row + 1) * call->v.size; ++i) {
    const double got = attention_value(&call->out.expected, i);
    if (got == value) continue;
    cr_expect_fail("%s: element %" PRId64 " is %.9g, not %g", call->call.label, i, got, value);
    return;
  }
}

static void run(attention_call *call, attention_case which) {
  attention_call_init(call, which);
  test_directly(&call->call, 1);
}

static void check_constant(attention_case which, double value) {
  attention_call call;
  run(&call, which);
  for (int64_t row = 0; row < nbk_view_count(&call.lse.view); ++row) expect_row(&call, row, value);
  attention_call_destroy(&call);
}

Test(attention_exact, an_empty_request) {
  attention_call call;
  run(&call, (attention_case){"5 0 3", "bf16", NULL, 128, 1, .gqa_ratio = 1});
  expect_row(&call, 1, 0);
  cr_expect(attention_value(&call.lse.expected, 1) == -INFINITY);
  attention_call_destroy(&call);
}

static void store_two_by_a_half(attention_call *self) {
  set_all(&self->v.host.data, 2);
  set_all(&self->v.host.scales, 0.5);
  if (self->v.host.zero_points.dtype) set_all(&self->v.host.zero_points, 0);
}

static void store_zero_scales(attention_call *self) { set_all(&self->v.host.scales, 0); }

Test(attention_exact, scales_of_a_half_and_of_zero) {
  for (const attention_scheme *scheme = attention_schemes; scheme->name; ++scheme) {
    if (!scheme->cache.scales) continue;
    attention_case which = {"1", scheme->name, NULL, 128, 2, 2, .out = NBK_F16};
    which.edit = store_two_by_a_half;
    check_constant(which, 1);
    which.requests = "1 140";
    which.edit = store_zero_scales;
    check_constant(which, 0);
  }
}

static const double small_scale = 0x1.8p-14;

static void store_unequal_groups(attention_call *self) {
  set_all(&self->v.host.data, 3);
  set_all(&self->v.host.zero_points, 0);
  for (int64_t i = 0; i < nbk_view_count(&self->v.host.scales); ++i)
    test_set_value(&self->v.host.scales, i, i % 2 ? small_scale : 1);
}

Test(attention_exact, a_group_far_smaller_than_its_neighbour) {
  attention_call call;
  run(&call, (attention_case){"1", "u4 g32", NULL, 64, 1, 1, .edit = store_unequal_groups});
  for (int i = 0; i < 64; ++i)
    cr_expect(attention_value(&call.out.expected, i) == (i < 32 ? 3 : 3 * small_scale));
  attention_call_destroy(&call);
}

static void store_head_numbers(attention_call *self) {
  const nbk_view *data = &self->v.host.data;
  for (int64_t i = 0; i < nbk_view_count(data); ++i)
    test_set_value(data, i, (double)(i / data->shape[3] % data->shape[2]));
}

// Rounding to bf16 hides that of the weights to f16.
Test(attention_exact, seven_query_heads_to_a_kv_head) {
  attention_call call;
  run(&call, (attention_case){"150 20", "f16", NULL, 64, 4, 7, .out = NBK_BF16,
                              .edit = store_head_numbers});
  for (int row = 0; row < 2 * 28; ++row) {
    const int kv_head = row % 28 / 7;
    expect_row(&call, row, kv_head);
  }
  attention_call_destroy(&call);
}

static void store_the_limit(attention_call *self) {
  set_all(&self->q.expected, 65504);
  set_all(&self->k.host.data, 65504);
  set_all(&self->v.host.data, -65504);
}

static void store_past_the_limit(attention_call *self) { set_all(&self->v.host.data, 1e6); }

Test(attention_exact, the_limits_of_f16) {
  attention_case which = {"300 1", "f16", NULL, 256, 1, 2, UNCHECKED, .out = NBK_F16};
  which.edit = store_the_limit;
  check_constant(which, -65504);
  which.k = "bf16";
  which.edit = store_past_the_limit;
  check_constant(which, 65504);
}

static void store_infinity(attention_call *self) { set_all(&self->v.host.data, INFINITY); }

static void close_the_sinks(attention_call *self) { set_all(&self->sinks.expected, -INFINITY); }

static void spoil_one_query(attention_call *self) { test_set_value(&self->q.expected, 3, NAN); }

Test(attention_exact, values_that_are_not_finite) {
  attention_case which = {"1", "f16", NULL, 64, 1, 2, UNCHECKED, .out = NBK_F16};
  which.edit = store_infinity;
  check_constant(which, INFINITY);
  check_attention((attention_case){"0 140", "f16", NULL, 64, 1, 2, SINKS, .edit = close_the_sinks},
                  test_directly);
  attention_call call;
  run(&call, (attention_case){"140", "bf16", NULL, 64, 1, 2, UNCHECKED, .edit = spoil_one_query});
  for (int64_t i = 0; i < 2 * call.v.size; ++i) {
    EXPECT((bool)isnan(attention_value(&call.out.expected, i)) == (i < call.v.size),
           "element %" PRId64 " of a NaN query's row and the next", i);
  }
  attention_call_destroy(&call);
}

Test(attention_exact, the_callers_rounding_mode_changes_nothing) {
  attention_call call;
  run(&call, (attention_case){"140", "u4", NULL, 72, 1, .gqa_ratio = 2});
  attention_call_pin(&call);
  for (int i = 0; i < 2; ++i) {
    const int mode = i ? FE_UPWARD : FE_DOWNWARD;
    fesetround(mode);
    REQUIRE_OK(call.call.run(&call.call, NULL));
    cr_expect(fegetround() == mode);
    fesetround(FE_TONEAREST);
    test_tensor_verify(&call.out, call.call.label);
  }
  attention_call_destroy(&call);
}
