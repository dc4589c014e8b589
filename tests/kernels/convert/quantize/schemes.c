#include "tests/kernels/convert/quantize/schemes.h"

#include <stdio.h>

#include "tests/kernels/common/quantize_oracle.h"
#include "tests/support/oracle.h"
#include "tests/support/random.h"

// clang-format off
const scheme schemes[] = {
    {"int8 per tensor", NBK_I8, NBK_F32, {0, 0}, .rule = 0},
    {"int8 per row", NBK_I8, NBK_BF16, {1, 0}, .rule = 0},
    {"int8 per column", NBK_I8, NBK_F32, {0, 1}, .rule = 0},
    {"int8 with zero points", NBK_I8, NBK_F32, {1, 0}, .zero_points = NBK_I8},
    {"int4", NBK_I4, NBK_F16, {1, 64}, .rule = 0},
    {"int4, full range", NBK_I4, NBK_BF16, {1, 48}, .rule = NBK_SCALE_FULL_RANGE},
    {"uint4", NBK_U4, NBK_F16, {1, 128}, .zero_points = NBK_U8},
    {"uint4 per tensor", NBK_U4, NBK_F32, {0, 0}, .zero_points = NBK_I16},
    {"uint4, fractional zero", NBK_U4, NBK_F32, {1, 32}, .zero_points = NBK_F16},
    {"int2", NBK_I2, NBK_F32, {1, 16}, .rule = 0},
    {"uint2, odd groups", NBK_U2, NBK_F32, {3, 7}, .zero_points = NBK_F32},
    {"uint1", NBK_U1, NBK_F32, {1, 32}, .zero_points = NBK_BF16},
    {"signs", NBK_U1, NBK_F32, {1, 64}, .rule = 0},
    {"signs per tensor", NBK_U1, NBK_F16, {0, 0}, .rule = 0},
    {"fp8 per row", NBK_F8_E4M3, NBK_F32, {1, 0}, .rule = 0},
    {"fp8 blocks", NBK_F8_E4M3, NBK_F32, {128, 128}, .rule = 0},
    {"e5m2 small blocks", NBK_F8_E5M2, NBK_BF16, {2, 32}, .rule = 0},
    {"fnuz", NBK_F8_E4M3FNUZ, NBK_F32, {1, 128}, .rule = 0},
    {"mxfp8", NBK_F8_E4M3, NBK_F8_E8M0, {1, 32}, .rule = 0},
    {"mxfp8, round up", NBK_F8_E5M2, NBK_F8_E8M0, {1, 32}, .rule = NBK_SCALE_ROUND_UP},
    {"mxfp6", NBK_F6_E2M3, NBK_F8_E8M0, {1, 32}, .rule = 0},
    {"mxfp6, round up", NBK_F6_E3M2, NBK_F8_E8M0, {1, 32}, .rule = NBK_SCALE_ROUND_UP},
    {"mxfp4", NBK_F4_E2M1, NBK_F8_E8M0, {1, 32}, .rule = 0},
    {"mxfp4, round up", NBK_F4_E2M1, NBK_F8_E8M0, {1, 32}, .rule = NBK_SCALE_ROUND_UP},
    {"nvfp4", NBK_F4_E2M1, NBK_F8_E4M3, {1, 16}, .tensor_scale = NBK_F32},
    {"nvfp4, dividing", NBK_F4_E2M1, NBK_F8_E4M3, {1, 16}, .tensor_scale = NBK_F32, .view_flags = NBK_QUANTIZED_DIVIDES},
    {"nvfp4, calibrated", NBK_F4_E2M1, NBK_F8_E4M3, {1, 16}, .tensor_scale = NBK_BF16,
     .flags = NBK_QUANTIZE_SUPPLIED_TENSOR_SCALE},
    {"nf4", NBK_U4, NBK_F32, {1, 64}, .table = NBK_F32},
    {"supplied fp8", NBK_F8_E4M3, NBK_F32, {0, 0}, .rule = NBK_SCALE_SUPPLIED},
    {"supplied, with offsets", NBK_U4, NBK_F32, {1, 32}, .zero_points = NBK_U4, .offsets = NBK_F16, .rule = NBK_SCALE_SUPPLIED},
    {"supplied act-order", NBK_U8, NBK_F16, {1, 32}, .zero_points = NBK_U8, .group_index = NBK_I32, .rule = NBK_SCALE_SUPPLIED},
    {0},
};
// clang-format on

const scheme *scheme_named(const char *name) {
  const scheme *found = schemes;
  while (found->name && strcmp(found->name, name) != 0) ++found;
  REQUIRE(found->name, "there is no scheme \"%s\"", name);
  return found;
}

static test_layout scatter(test_layout layout, bool scattered) {
  for (int32_t axis = 0; scattered && axis < layout.rank; ++axis) layout.strides[axis] *= -3;
  layout.byte_shift = scattered;
  return layout;
}

static nbk_quantized assemble(const scheme_tensors *self, const int64_t *group, bool expected) {
  nbk_quantized whole = {.struct_size = sizeof whole, .flags = self->scheme->view_flags};
  nbk_view *views[PARTS] = {
      NULL,           &whole.codes,        &whole.scales,      &whole.zero_points,
      &whole.offsets, &whole.tensor_scale, &whole.group_index, &whole.table};
  for (int i = CODES; i < PARTS; ++i)
    *views[i] = expected ? self->parts[i].expected : self->parts[i].view;
  memcpy(whole.group, group, sizeof whole.group);
  return whole;
}

void scheme_tensors_init(scheme_tensors *self, const scheme *which, nbk_dtype plain,
                         test_layout plain_layout, test_layout code_layout, bool scattered) {
  const int32_t rank = plain_layout.rank;
  int64_t group[NBK_MAX_RANK] = {0};
  int64_t groups[NBK_MAX_RANK];
  for (int32_t axis = 0; axis < rank; ++axis) {
    group[axis] =
        axis >= rank - 2 ? which->group[axis - (rank - 2)] : which->group[0] + which->group[1] != 0;
    groups[axis] = group[axis] ? nbk_div_ceil(plain_layout.shape[axis], group[axis]) : 1;
  }
  const test_layout per_group = scatter(contiguous(rank, groups), scattered);
  const nbk_dtype dtypes[PARTS] = {
      plain,          which->codes,        which->scales,      which->zero_points,
      which->offsets, which->tensor_scale, which->group_index, which->table};
  const test_layout layouts[PARTS] = {
      plain_layout,
      code_layout,
      per_group,
      per_group,
      per_group,
      scatter(CONTIGUOUS(1), scattered),
      scatter(CONTIGUOUS(plain_layout.shape[nbk_max(rank - 1, 0)]), scattered),
      scatter(CONTIGUOUS(16), scattered)};
  *self = (scheme_tensors){.scheme = which,
                           .options = {sizeof self->options, which->flags, which->rule}};
  for (int i = 0; i < PARTS; ++i) {
    if (dtypes[i]) self->parts[i] = test_tensor_create(dtypes[i], layouts[i]);
  }
  self->on_backend = assemble(self, group, false);
  self->expected = assemble(self, group, true);
  uint64_t bytes;
  REQUIRE_OK(nbk_quantize_workspace(&bytes, &self->on_backend, &self->options));
  // It starts as noise, at an odd address.
  uint64_t random = 1;
  test_tensor noise = test_tensor_create(NBK_U8, (test_layout){1, {(int64_t)bytes}, {1}, 0, 1});
  test_tensor_scramble(&noise, &random);
  test_tensor_upload(&noise);
  self->workspace = nbk_tensor_move(&noise.buffer);
  self->workspace.view = noise.view;
  test_tensor_destroy(&noise);
}

void scheme_tensors_destroy(scheme_tensors *self) {
  for (int i = 0; i < PARTS; ++i) test_tensor_destroy(&self->parts[i]);
  nbk_tensor_destroy(&self->workspace);
}

static void set_value(const nbk_view *view, int64_t index, long double value) {
  test_set(view, index,
           oracle_code(view->dtype, value, NBK_OVERFLOW_DEFAULT, NBK_ROUND_NEAREST_EVEN));
}

static long double random_unit(uint64_t *random) {
  return random_int(random, -1000000, 1000000) / 1e6L;
}

// Ordinary values, exact ties, stretches at both ends of the format's range, or a few non-finite
// ones.
static void fill_plain(const nbk_view *plain, uint64_t *random) {
  const int kind = random_int(random, 0, 3);
  const nbk_limits limits = nbk_limits_of(nbk_format_of(plain->dtype));
  const long double sizes[] = {
      0, 1, 1e-3L, limits.max, limits.max / 3, limits.min_normal, limits.min_positive * 9, 1e-18L};
  long double size = 3;
  for (int64_t i = 0; i < nbk_view_count(plain); ++i) {
    if (kind >= 2 && i % 96 == 0) size = sizes[random_int(random, 0, COUNT_OF(sizes) - 1)];
    long double value = kind == 1 ? random_int(random, -14, 14) / 4.0L : size * random_unit(random);
    if (kind == 2 && i % 96 == 5) value = -size;
    const bool is_special = kind == 3 && random_int(random, 0, 499) == 0;
    if (is_special) value = i % 2 ? NAN : -INFINITY;
    set_value(plain, i, value);
  }
}

// The parts that a call reads, other than the plain one.
static void fill_inputs(const test_call *call, uint64_t *random) {
  static const float levels[] = NBK_NF4_LEVELS;
  const scheme_tensors *self = call->parameters;
  for (test_tensor *const *input = call->inputs;
       input < call->inputs + TEST_MOST_OPERANDS && *input; ++input) {
    const nbk_view *view = &(*input)->expected;
    const int part = (int)(*input - self->parts);
    if (part == PLAIN) fill_plain(view, random);
    for (int64_t i = 0; part > CODES && i < nbk_view_count(view); ++i) {
      long double value = random_unit(random) * (part == ZERO_POINTS ? 15 : 0.3L);
      if (part == TENSOR_SCALE) value = fabsl(value) / 64 + 1e-5L;
      if (part == SCALES && i % 7 == 6) value = 0;
      if (part == SCALES && (view->dtype == NBK_F8_E8M0 || i % 5 != 4)) value = fabsl(value);
      if (part == GROUP_INDEX)
        value = random_int(
            random, 0, (int32_t)self->expected.scales.shape[self->expected.scales.rank - 1] - 1);
      set_value(view, i, part == TABLE ? levels[i] : value);
    }
  }
}

static void predict_quantized(const test_call *call) {
  const scheme_tensors *self = call->parameters;
  oracle_quantize(&self->expected, &self->parts[PLAIN].expected, &self->options);
}

static void predict_plain(const test_call *call) {
  const scheme_tensors *self = call->parameters;
  oracle_dequantize(&self->parts[PLAIN].expected, &self->expected);
}

static nbk_status run_quantize(const test_call *call, const nbk_exec *given) {
  const scheme_tensors *self = call->parameters;
  nbk_exec exec = given ? *given : nbk_exec_on(NULL);
  exec.workspace = self->workspace.view.data;
  exec.workspace_bytes = (uint64_t)self->workspace.view.shape[0];
  return nbk_quantize(&exec, &self->on_backend, &self->parts[PLAIN].view, &self->options);
}

static nbk_status run_dequantize(const test_call *call, const nbk_exec *exec) {
  const scheme_tensors *self = call->parameters;
  return nbk_dequantize(exec, &self->parts[PLAIN].view, &self->on_backend, NULL);
}

static const test_call *make_call(scheme_tensors *self, const char *op, unsigned outputs) {
  test_call *call = &self->call;
  int counts[2] = {0, 0};
  for (int i = 0; i < PARTS; ++i) {
    const unsigned is_output = outputs >> i & 1;
    if (self->parts[i].view.dtype)
      (is_output ? call->outputs : call->inputs)[counts[is_output]++] = &self->parts[i];
  }
  const nbk_view *plain = &self->parts[PLAIN].view;
  snprintf(call->label, sizeof call->label, "%s %s, %s of rank %d and %lld elements", op,
           self->scheme->name, nbk_dtype_name(plain->dtype), plain->rank,
           (long long)nbk_view_count(plain));
  call->parameters = self;
  call->fill = fill_inputs;
  return call;
}

const test_call *as_quantize(scheme_tensors *self) {
  unsigned outputs = 1U << CODES;
  if (self->options.rule != NBK_SCALE_SUPPLIED) {
    outputs |= 1U << SCALES | 1U << ZERO_POINTS | (self->options.flags ? 0 : 1U << TENSOR_SCALE);
  }
  self->call = (test_call){.predict = predict_quantized, .run = run_quantize};
  return make_call(self, "quantize", outputs);
}

const test_call *as_dequantize(scheme_tensors *self) {
  self->call = (test_call){.predict = predict_plain, .run = run_dequantize};
  return make_call(self, "dequantize", 1U << PLAIN);
}
