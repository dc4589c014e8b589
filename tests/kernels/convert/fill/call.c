#include "tests/kernels/convert/fill/call.h"

#include <stdio.h>

static int64_t as_argument(long double bound) {
  return bound < 0 ? (int64_t)bound : (int64_t)(uint64_t)bound;
}

nbk_status run_recipe(const fill_recipe *recipe, const nbk_exec *exec, const nbk_view *out,
                      const nbk_fill_options *options) {
  const long double first = recipe->first;
  const long double second = recipe->second;
  switch (recipe->kind) {
    case CONSTANT: return nbk_fill_constant(exec, out, (double)first);
    case BITS: return nbk_fill_bits(exec, out, options);
    case UNIFORM: return nbk_fill_uniform(exec, out, (double)first, (double)second, options);
    case INTEGERS:
      return nbk_fill_integers(exec, out, as_argument(first), as_argument(second), options);
    default: return nbk_fill_normal(exec, out, (double)first, (double)second, options);
  }
}

fill_recipe usual_recipe(fill_kind kind, nbk_dtype dtype) {
  const nbk_format format = nbk_format_of(dtype);
  const bool is_float = format.kind == NBK_KIND_FLOAT;
  const bool has_sign = nbk_limits_of(format).lowest < 0;
  const long double low = nbk_int_min(format);
  const long double max = nbk_int_max(format);
  switch (kind) {
    case CONSTANT: return (fill_recipe){kind, dtype, has_sign ? -1.3 : 1.3, 0};
    case UNIFORM:
      // A power of two of integers, from an odd one, so that sums carry.
      if (!is_float && format.bits > 1) {
        const long double count = ldexpl(1, nbk_min(format.bits - 1, 40));
        return (fill_recipe){kind, dtype, has_sign ? -1 : 1, count + (has_sign ? -1 : 1)};
      }
      return (fill_recipe){kind, dtype, has_sign ? -0.7 : (is_float ? 0.1 : 0), 1.9};
    case INTEGERS:
      if (is_float) return (fill_recipe){kind, dtype, has_sign ? -3 : 1, 2};
      return (fill_recipe){kind, dtype, low + floorl((max - low) / 3), max};
    default: return (fill_recipe){kind, dtype, 0.4, is_float ? 1.7 : (double)max / 3};
  }
}

// The harness has scrambled the device offset, which is all the input there is.
static void keep_inputs(const test_call *call, uint64_t *random) {
  (void)call;
  (void)random;
}

static int64_t index_of(const fill_call *self, int64_t element) {
  const nbk_view *out = &self->out.view;
  const int64_t *strides = self->options.index_strides;
  int64_t index = strides ? 0 : element;
  for (int32_t axis = out->rank - 1; strides && axis >= 0; --axis) {
    index += element % out->shape[axis] * strides[axis];
    element /= out->shape[axis];
  }
  return self->options.first_index + index;
}

static void predict(const test_call *call) {
  const fill_call *self = call->parameters;
  const nbk_view *out = &self->out.expected;
  uint64_t offset = self->options.offset;
  if (self->options.device_offset) offset += test_get(&self->device_offset.expected, 0);
  for (int64_t i = 0; i < nbk_view_count(out); ++i) {
    test_set(out, i, oracle_fill(&self->recipe, self->options.seed, offset, index_of(self, i)));
  }
}

static nbk_status run(const test_call *call, const nbk_exec *exec) {
  const fill_call *self = call->parameters;
  return run_recipe(&self->recipe, exec, &self->out.view, &self->options);
}

void fill_call_init(fill_call *self, fill_recipe recipe, test_layout layout, const char *name) {
  static const char *const kinds[] = {"constant", "bits", "uniform", "integers", "normal"};
  *self = (fill_call){.call = {.parameters = self,
                               .outputs = {&self->out},
                               .fill = keep_inputs,
                               .predict = predict,
                               .run = run},
                      .recipe = recipe,
                      .options = {sizeof self->options, .seed = 0x0123456789ABCDEF},
                      .out = test_tensor_create(recipe.dtype, layout)};
  snprintf(self->call.label, sizeof self->call.label, "%s(%Lg, %Lg) in %s, %s", kinds[recipe.kind],
           recipe.first, recipe.second, nbk_dtype_name(recipe.dtype), name);
}

void fill_call_add_device_offset(fill_call *self, int32_t byte_shift) {
  self->device_offset =
      test_tensor_create(NBK_U64, (test_layout){.offset = 1, .byte_shift = byte_shift});
  self->call.inputs[0] = &self->device_offset;
  self->options.device_offset = &self->device_offset.view;
}

void fill_call_destroy(fill_call *self) {
  test_tensor_destroy(&self->out);
  if (self->options.device_offset) test_tensor_destroy(&self->device_offset);
}

nbk_tensor copy_to_host(const nbk_view *view) {
  nbk_tensor copy;
  REQUIRE_OK(nbk_tensor_create(&copy, view->dtype, nbk_cpu(), view->rank, view->shape, NULL));
  REQUIRE_OK(nbk_copy(NULL, &copy.view, view));
  REQUIRE_OK(nbk_synchronize(view->device, NULL));
  return copy;
}

nbk_tensor fill_on_backend(fill_recipe recipe, int64_t count, uint64_t seed, uint64_t offset) {
  const nbk_fill_options options = {sizeof options, .seed = seed, .offset = offset};
  nbk_tensor out;
  REQUIRE_OK(nbk_tensor_create(&out, recipe.dtype, test_device(), 1, &count, NULL));
  REQUIRE_OK(run_recipe(&recipe, NULL, &out.view, &options));
  const nbk_tensor copy = copy_to_host(&out.view);
  nbk_tensor_destroy(&out);
  return copy;
}
