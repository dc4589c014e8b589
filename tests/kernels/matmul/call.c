#include "tests/kernels/matmul/call.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "tests/kernels/common/estimates.h"
#include "tests/support/random.h"

static void fill(const test_call *call, uint64_t *unused) {
  (void)unused;
  matmul_call *self = (matmul_call *)call->parameters;
  const bool is_huge = self->which.seed % 4 == 3;
  uint64_t random = self->which.seed + (++self->fills << 32);
  for (test_tensor *const *input = call->inputs; *input; ++input) {
    surround(*input, is_huge);
    // A norm must have something to undo.
    const int exponent = *input == &self->x && self->which.flags & NORM ? 3 : 1;
    fill_floats(&(*input)->expected, exponent, random_bits(&random));
  }
  surround(&self->out, is_huge);
  if (self->which.edit_x) self->which.edit_x(&self->x.expected);
}

static void predict(const test_call *call) { oracle_matmul(call->parameters); }

nbk_exec matmul_exec(const matmul_call *self, const nbk_exec *given) {
  return exec_with_workspace(given, &self->workspace);
}

nbk_status call_matmul(const matmul_call *self, const nbk_exec *exec, const nbk_view *out,
                       const nbk_view *x, int64_t first, const nbk_matmul_options *options) {
  const matmul_case *which = &self->which;
  if (!which->x_scales) return nbk_matmul(exec, out, x, &self->weights[0].weight, options);
  nbk_quantized quantized = {
      .struct_size = sizeof quantized, .codes = *x, .scales = self->x_scales.view};
  if (x->rank == 2) quantized.group[0] = which->x_group[0];
  quantized.group[x->rank - 1] = which->x_group[1];
  if (quantized.group[0] == 1)
    REQUIRE_OK(nbk_view_slice(&quantized.scales, &self->x_scales.view, 0, first, x->shape[0], 1));
  return nbk_matmul_quantized(exec, out, &quantized, &self->weights[0].weight, options);
}

static nbk_status run(const test_call *call, const nbk_exec *given) {
  const matmul_call *self = call->parameters;
  const nbk_exec exec = matmul_exec(self, given);
  if (self->which.flags & ACCUMULATE && nbk_view_count(&self->out.view) > 0) {
    const nbk_view *residual = &self->residual.buffer.view;
    test_copy_late(exec.stream, self->out.buffer.view.data, residual->data, residual->shape[0]);
  }
  return call_matmul(self, &exec, &self->out.view, &self->x.view, 0, &self->options);
}

static void write_label(matmul_call *self) {
  static const char *const flags[] = {" bias", " residual", " accumulate", " up",    " up_bias",
                                      " norm", " in-place", " constant",   " vector"};
  const matmul_case *which = &self->which;
  char words[128];
  int used = snprintf(words, sizeof words, "%s", activation_word(which->activation));
  if (which->limit > 0)
    used += snprintf(words + used, sizeof words - (size_t)used, " limit=%g", (double)which->limit);
  for (int i = 0; i < COUNT_OF(flags); ++i) {
    if (which->flags >> i & 1)
      used += snprintf(words + used, sizeof words - (size_t)used, "%s", flags[i]);
  }
  snprintf(self->call.label, sizeof self->call.label,
           "\"%s\"%s%s M=%" PRId64 " N=%" PRId64 " K=%" PRId64
           " %s->%s%s (x %s, w %s, out %s, rest %s, seed %" PRIu64 ")",
           which->scheme, which->up_scheme ? " with " : "",
           which->up_scheme ? which->up_scheme : "", which->m, which->n, which->k,
           nbk_dtype_name(which->x), nbk_dtype_name(which->out), words, placement_name(which->x_at),
           placement_name(which->weight_at), placement_name(which->out_at),
           placement_name(which->rest_at), which->seed);
}

static test_layout place_rows(const matmul_case *which, placement where, int64_t columns) {
  return which->flags & VECTOR ? place_vector(where, columns)
                               : place_matrix(where, which->m, columns);
}

static nbk_dtype optional_format(const matmul_case *which, uint64_t *random) {
  static const nbk_dtype formats[] = {NBK_BF16, NBK_F16, NBK_F32};
  return which->rest ? which->rest : formats[random_int(random, 0, 2)];
}

static void add_options(matmul_call *self) {
  static const float epsilons[] = {1e-5F, 0.75F, 0};
  const matmul_case *which = &self->which;
  nbk_matmul_options *options = &self->options;
  uint64_t random = which->seed;
  *options =
      (nbk_matmul_options){.struct_size = sizeof *options,
                           .flags = which->flags & CONSTANT ? NBK_MATMUL_CONSTANT_WEIGHTS : 0,
                           .up = which->flags & UP ? &self->weights[1].weight : NULL,
                           .activation = which->activation,
                           .limit = which->limit};
  const test_layout per_row = place_vector(which->rest_at, which->n);
  if (which->flags & BIAS)
    options->bias =
        test_add_input(&self->call, &self->biases[0], optional_format(which, &random), per_row);
  if (which->flags & UP_BIAS) {
    options->up_bias =
        test_add_input(&self->call, &self->biases[1], optional_format(which, &random), per_row);
  }
  if (which->flags & NORM) {
    options->norm = test_add_input(&self->call, &self->norm, optional_format(which, &random),
                                   place_vector(which->rest_at, which->k));
    options->epsilon = epsilons[random_int(&random, 0, 2)];
  }
  self->biases[0].is_constant = self->biases[1].is_constant = self->norm.is_constant =
      which->flags & CONSTANT;
  if (which->flags & ACCUMULATE) {
    test_add_input(&self->call, &self->residual, which->out,
                   place_rows(which, which->out_at, which->n));
    options->residual = &self->out.view;
  } else if (which->flags & RESIDUAL) {
    options->residual =
        test_add_input(&self->call, &self->residual, optional_format(which, &random),
                       place_rows(which, which->rest_at, which->n));
  }
}

static void add_weight(matmul_call *self, int index, const char *scheme) {
  const matmul_case *which = &self->which;
  test_weight *weight = &self->weights[index];
  test_weight_init(weight, weight_scheme_named(scheme), which->x, which->n, which->k,
                   which->weight_at, which->seed + ((uint64_t)index << 48));
  if (which->edit_weight) which->edit_weight(weight);
  REQUIRE(test_weight_make(weight, which->flags & IN_PLACE, NULL) == NBK_OK,
          "%s: making the weight: %s", self->call.label, nbk_last_error());
}

void matmul_call_init(matmul_call *self, matmul_case which) {
  if (!which.x) which.x = which.x_scales ? NBK_F8_E4M3 : NBK_BF16;
  if (!which.out) which.out = NBK_F32;
  if (!works_in_place(weight_scheme_named(which.scheme))) which.flags &= ~(unsigned)IN_PLACE;
  *self = (matmul_call){.which = which,
                        .call = {.parameters = self,
                                 .outputs = {&self->out},
                                 .fill = fill,
                                 .predict = predict,
                                 .run = run}};
  write_label(self);
  add_weight(self, 0, which.scheme);
  if (which.flags & UP) add_weight(self, 1, which.up_scheme ? which.up_scheme : which.scheme);
  test_add_input(&self->call, &self->x, which.x, place_rows(&which, which.x_at, which.k));
  if (which.x_scales) {
    const int64_t groups = which.x_group[1] ? nbk_div_ceil(which.k, which.x_group[1]) : 1;
    test_add_input(&self->call, &self->x_scales, which.x_scales,
                   which.flags & VECTOR
                       ? place_vector(which.rest_at, groups)
                       : place_matrix(which.rest_at, which.x_group[0] ? which.m : 1, groups));
  }
  add_options(self);
  self->out = test_tensor_create(which.out, place_rows(&which, which.out_at, which.n));
  self->out.estimates = calloc((size_t)(which.m * which.n) + 1, sizeof(test_estimate));
  REQUIRE(self->out.estimates, "out of memory");
  uint64_t bytes;
  REQUIRE(nbk_matmul_workspace(&bytes, which.m, &self->weights[0].weight, &self->options) == NBK_OK,
          "%s: %s", self->call.label, nbk_last_error());
  if (bytes > 0 && !(which.flags & NO_WORKSPACE))
    self->workspace = create_scratch(which.rest_at, bytes);
}

void matmul_call_destroy(matmul_call *self) {
  if (self->workspace.view.data) test_tensor_verify_guards(&self->workspace, self->call.label);
  for (test_tensor **input = self->call.inputs; *input; ++input) test_tensor_destroy(*input);
  for (int i = 0; i < 2; ++i) test_weight_destroy(&self->weights[i]);
  test_tensor_destroy(&self->out);
  test_tensor_destroy(&self->workspace);
}

void check_matmul(matmul_case which, void (*way)(const test_call *, uint64_t)) {
  matmul_call call;
  matmul_call_init(&call, which);
  way(&call.call, which.seed);
  matmul_call_destroy(&call);
}
