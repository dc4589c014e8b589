#include "tests/kernels/convert/cast/call.h"

#include <stdio.h>

#include "tests/support/oracle.h"

static void fill(const test_call *call, uint64_t *random) {
  const cast_call *self = call->parameters;
  const nbk_view *in = &self->in.expected;
  for (int64_t i = 0; i < nbk_view_count(in); ++i) {
    test_set(in, i, oracle_hard_code(in->dtype, self->out.view.dtype, random));
  }
}

static void predict(const test_call *call) {
  const cast_call *self = call->parameters;
  const nbk_view *in = &self->in.expected;
  const nbk_view *out = &self->out.expected;
  // Even the bits that tf32 ignores are copied.
  const bool copies = in->dtype == out->dtype && self->options.overflow != NBK_OVERFLOW_SATURATE;
  for (int64_t i = 0; i < nbk_view_count(in); ++i) {
    const uint64_t code = test_get(in, i);
    test_set(out, i,
             copies ? code
                    : oracle_code(out->dtype, oracle_value(in->dtype, code), self->options.overflow,
                                  self->options.rounding));
  }
}

static nbk_status run(const test_call *call, const nbk_exec *exec) {
  const cast_call *self = call->parameters;
  return nbk_cast(exec, &self->out.view, &self->in.view, &self->options);
}

void cast_call_init(cast_call *self, nbk_dtype to, nbk_dtype from, const test_layouts *layouts,
                    nbk_overflow overflow, nbk_rounding rounding) {
  const nbk_format format = nbk_format_of(to);
  if (overflow == NBK_OVERFLOW_NONFINITE && !nbk_has_nan(format)) overflow = NBK_OVERFLOW_DEFAULT;
  if (format.kind == NBK_KIND_FLOAT) rounding = NBK_ROUND_NEAREST_EVEN;
  *self = (cast_call){.call = {.parameters = self,
                               .inputs = {&self->in},
                               .outputs = {&self->out},
                               .fill = fill,
                               .predict = predict,
                               .run = run},
                      .out = test_tensor_create(to, layouts->out),
                      .in = test_tensor_create(from, layouts->in),
                      .options = {sizeof self->options, overflow, rounding}};
  snprintf(self->call.label, sizeof self->call.label, "%s to %s, %s, overflow %d, rounding %d",
           nbk_dtype_name(from), nbk_dtype_name(to), layouts->name, overflow, rounding);
}

void cast_call_destroy(cast_call *self) {
  test_tensor_destroy(&self->out);
  test_tensor_destroy(&self->in);
}

nbk_tensor cast_on_backend(nbk_dtype to, const nbk_view *in, nbk_overflow overflow) {
  const nbk_cast_options options = {.struct_size = sizeof options, .overflow = overflow};
  nbk_tensor source;
  nbk_tensor target;
  nbk_tensor result;
  REQUIRE_OK(nbk_tensor_create(&source, in->dtype, test_device(), in->rank, in->shape, NULL));
  REQUIRE_OK(nbk_tensor_create(&target, to, test_device(), in->rank, in->shape, NULL));
  REQUIRE_OK(nbk_tensor_create(&result, to, nbk_cpu(), in->rank, in->shape, NULL));
  REQUIRE_OK(nbk_copy(NULL, &source.view, in));
  REQUIRE_OK(nbk_cast(NULL, &target.view, &source.view, &options));
  REQUIRE_OK(nbk_copy(NULL, &result.view, &target.view));
  REQUIRE_OK(nbk_synchronize(test_device(), NULL));
  nbk_tensor_destroy(&source);
  nbk_tensor_destroy(&target);
  return result;
}
