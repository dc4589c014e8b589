#include "tests/kernels/recurrent/layer.h"

#include <stdio.h>
#include <stdlib.h>

#include "tests/support/random.h"

schedule even_schedule(int64_t requests, int64_t tokens_each) {
  schedule self = {requests, requests * tokens_each, .slots = requests + 1};
  for (int64_t i = 0; i <= requests; ++i) self.query_starts[i] = i * tokens_each;
  for (int64_t i = 0; i < requests; ++i) self.start_slots[i] = self.final_slots[i] = requests - i;
  for (int64_t i = 0; i < MOST_TOKENS; ++i) self.kept_slots[i] = -1 - i % 3;
  return self;
}

schedule ragged_schedule(int64_t requests, const int64_t *lengths, int64_t padding) {
  schedule self = even_schedule(requests, 0);
  self.has_starts = true;
  self.query_starts[0] = padding;
  for (int64_t i = 0; i < requests; ++i)
    self.query_starts[i + 1] = self.query_starts[i] + lengths[i];
  self.tokens = self.query_starts[requests] + padding;
  return self;
}

void keep_token(schedule *self, int64_t token) {
  self->has_kept = true;
  self->kept_slots[token] = self->slots++;
}

static void fill_list(const test_tensor *list, const int64_t *values) {
  for (int64_t i = 0; list->view.dtype && i < list->view.shape[0]; ++i)
    test_set(&list->expected, i, (uint64_t)values[i]);
}

// Some gates go past the range of an f32 exponential, and some heads forget very slowly.
static void fill_gates(const layer *self, uint64_t *random) {
  const bool is_g = self->which.decay == GIVEN_G;
  for (int64_t token = 0; token < self->batch.tokens; ++token) {
    for (int64_t i = 0; i < self->a.view.shape[1]; ++i) {
      const double a = random_int(random, -3000, 3000) / (token % 61 == 5 ? 25.0 : 1e3);
      set_value_at(&self->a.expected, token, i, is_g ? -a * a / 16 : a);
    }
    for (int64_t i = 0; i < self->which.v_heads; ++i) {
      set_value_at(&self->b.expected, token, i,
                   random_int(random, -3000, 3000) / (token % 61 == 7 ? 25.0 : 1e3));
    }
  }
  for (int64_t i = 0; !is_g && i < self->which.v_heads; ++i)
    set_value_at(&self->a_log.expected, 0, i, random_int(random, -4000, 500) / 1e3);
}

static void fill(const test_call *call, uint64_t *random) {
  const layer *self = call->parameters;
  const test_tensor *floats[] = {&self->x,           &self->z,       &self->weight,
                                 &self->bias,        &self->dt_bias, &self->norm_weight,
                                 &self->conv_states, &self->states};
  for (int i = 0; i < COUNT_OF(floats); ++i) {
    if (floats[i]->view.dtype) fill_floats(&floats[i]->expected, i < 2, random_bits(random));
  }
  // Only the epsilons keep a token of zeros finite.
  for (int64_t i = 0; self->batch.tokens > 9 && i < self->channels; ++i)
    set_value_at(&self->x.expected, 9, i, 0);
  if (self->which.v_heads) fill_gates(self, random);
  fill_list(&self->query_starts, self->batch.query_starts);
  fill_list(&self->start_slots, self->batch.start_slots);
  fill_list(&self->final_slots, self->batch.final_slots);
  fill_list(&self->kept_slots, self->batch.kept_slots);
}

// Cuts an axis into [outer, inner], which may leave some of it out at either end.
static nbk_view split_axis(nbk_view view, int32_t axis, int64_t first, int64_t outer,
                           int64_t inner) {
  view.offset += first * view.strides[axis];
  for (int32_t i = view.rank++; i > axis; --i) {
    view.shape[i] = view.shape[i - 1];
    view.strides[i] = view.strides[i - 1];
  }
  view.shape[axis] = outer;
  view.shape[axis + 1] = inner;
  view.strides[axis] *= inner;
  return view;
}

static const nbk_view *if_present(const test_tensor *tensor) {
  return tensor->view.dtype ? &tensor->view : NULL;
}

static void find_delta_arguments(const layer *self, arguments *found) {
  const layer_case *which = &self->which;
  const nbk_view qkv = which->is_unfused ? self->convolved.view : self->x.view;
  const int64_t keys = which->k_heads * which->k_size;
  found->q = split_axis(qkv, 1, 0, which->k_heads, which->k_size);
  found->k = split_axis(qkv, 1, keys, which->k_heads, which->k_size);
  found->v = split_axis(qkv, 1, 2 * keys, which->v_heads, which->v_size);
  found->out = split_axis(self->out.view, 1, 0, which->v_heads, which->v_size);
  found->a = self->a.view;
  found->b = self->b.view;
  found->dt_bias = self->dt_bias.view;
  if (which->is_kda) {
    found->a = split_axis(found->a, 1, 0, which->v_heads, which->k_size);
    found->dt_bias = split_axis(found->dt_bias, 0, 0, which->v_heads, which->k_size);
  }
  found->states = split_axis(
      split_axis(self->states.view, 0, 0, self->batch.slots * which->v_heads, which->v_size), 0, 0,
      self->batch.slots, which->v_heads);
  found->options =
      (nbk_delta_rule_options){sizeof found->options,
                               which->has_constant_states ? NBK_DELTA_CONSTANT_STATES : 0,
                               .a_log = if_present(&self->a_log),
                               .dt_bias = which->decay == WITH_DT_BIAS ? &found->dt_bias : NULL,
                               .conv = which->width && !which->is_unfused ? &found->conv : NULL,
                               .scale = which->scale};
  if (!which->gate) return;
  found->z = split_axis(self->z.view, 1, 0, which->v_heads, which->v_size);
  found->options.norm = &self->norm_weight.view;
  found->options.z = &found->z;
  found->options.activation = which->gate;
  found->options.epsilon = LAYER_EPSILON;
}

void find_arguments(const layer *self, arguments *found) {
  const layer_case *which = &self->which;
  *found = (arguments){
      .x = self->x.view,
      .out = self->out.view,
      .conv = {sizeof found->conv, 0, &self->weight.view, &found->conv_states,
               if_present(&self->bias), which->activation},
      .batch = {sizeof found->batch, 0, &self->start_slots.view, &self->final_slots.view,
                if_present(&self->query_starts), if_present(&self->kept_slots)}};
  if (which->width) {
    const nbk_view pool =
        split_axis(self->conv_states.view, 0, 0, self->batch.slots, which->width - 1);
    REQUIRE_OK(nbk_view_permute(&found->conv_states, &pool, (int32_t[]){0, 2, 1}));
  }
  if (which->v_heads) find_delta_arguments(self, found);
}

nbk_status call_conv(const nbk_exec *exec, const arguments *given) {
  return nbk_causal_conv(exec, &given->out, &given->x, &given->conv, &given->batch);
}

nbk_status call_delta(const nbk_exec *exec, const arguments *given) {
  return nbk_delta_rule(exec, &given->out, &given->states, &given->q, &given->k, &given->v,
                        &given->a, &given->b, &given->batch, &given->options);
}

static nbk_status run(const test_call *call, const nbk_exec *exec) {
  const layer *self = call->parameters;
  arguments found;
  find_arguments(self, &found);
  if (!self->which.v_heads) return call_conv(exec, &found);
  // The promise is used only with overlap.
  nbk_exec overlapped = exec ? *exec : nbk_exec_on(NULL);
  overlapped.flags |= NBK_EXEC_OVERLAP;
  if (self->which.has_constant_states) exec = &overlapped;
  const nbk_status status =
      self->which.is_unfused
          ? nbk_causal_conv(exec, &self->convolved.view, &found.x, &found.conv, &found.batch)
          : NBK_OK;
  return status == NBK_OK ? call_delta(exec, &found) : status;
}

static void add_matrix(layer *self, test_tensor *tensor, nbk_dtype dtype, int64_t rows,
                       int64_t columns) {
  test_add_input(&self->call, tensor, dtype, place_matrix(self->which.where, rows, columns));
}

static void add_vector(layer *self, test_tensor *tensor, nbk_dtype dtype, int64_t count) {
  test_add_input(&self->call, tensor, dtype, place_vector(self->which.where, count));
}

static void add_delta_inputs(layer *self) {
  const layer_case *which = &self->which;
  const int64_t tokens = self->batch.tokens;
  const int64_t gates = which->v_heads * (which->is_kda ? which->k_size : 1);
  const int64_t values = which->v_heads * which->v_size;
  add_matrix(self, &self->a, which->weights, tokens, gates);
  add_matrix(self, &self->b, which->in, tokens, which->v_heads);
  add_matrix(self, &self->states, NBK_F32, self->batch.slots * values, which->k_size);
  if (which->decay != GIVEN_G) add_vector(self, &self->a_log, which->out, which->v_heads);
  if (which->decay == WITH_DT_BIAS) add_vector(self, &self->dt_bias, which->weights, gates);
  if (!which->gate) return;
  add_matrix(self, &self->z, which->out, tokens, values);
  add_vector(self, &self->norm_weight, which->weights, which->v_size);
}

static void label(layer *self) {
  const layer_case *which = &self->which;
  snprintf(self->call.label, sizeof self->call.label,
           "%d channels, width %d, %d/%d heads of %dx%d%s, decay %d, gate %d, %s to %s by %s, %s; "
           "%d tokens of %d requests%s%s",
           (int)self->channels, (int)which->width, (int)which->k_heads, (int)which->v_heads,
           (int)which->k_size, (int)which->v_size, which->is_kda ? " (KDA)" : "", which->decay,
           which->gate, nbk_dtype_name(which->in), nbk_dtype_name(which->out),
           nbk_dtype_name(which->weights), placement_name(which->where), (int)self->batch.tokens,
           (int)self->batch.requests, self->batch.has_starts ? ", ragged" : "",
           self->batch.has_kept ? ", kept" : "");
}

layer *create_layer(layer_case which, const schedule *batch) {
  layer *self = calloc(1, sizeof *self);
  if (!self) abort();
  const int64_t values = which.v_heads * which.v_size;
  const int64_t channels = which.channels + 2 * which.k_heads * which.k_size + values;
  self->which = which;
  self->batch = *batch;
  self->channels = channels;
  self->call = (test_call){"", self, {0}, {&self->out}, fill, predict_layer, run};
  add_matrix(self, &self->x, which.in, batch->tokens, channels);
  self->out = test_tensor_create(
      which.out, place_matrix(which.where, batch->tokens, values ? values : channels));
  if (which.width) {
    add_matrix(self, &self->weight, which.weights, channels, which.width);
    add_matrix(self, &self->conv_states, which.in, batch->slots * (which.width - 1), channels);
    if (which.has_bias) add_vector(self, &self->bias, which.weights, channels);
  }
  if (which.is_unfused)
    self->convolved = test_tensor_create(which.in, CONTIGUOUS(batch->tokens, channels));
  if (which.v_heads) add_delta_inputs(self);
  const nbk_dtype index = which.where % 2 ? NBK_I64 : NBK_I32;
  add_vector(self, &self->start_slots, index, batch->requests);
  add_vector(self, &self->final_slots, index, batch->requests);
  if (batch->has_starts) add_vector(self, &self->query_starts, index, batch->requests + 1);
  if (batch->has_kept) add_vector(self, &self->kept_slots, index, batch->tokens);
  label(self);
  return self;
}

void destroy_layer(layer *self) {
  for (int i = 0; i < TEST_MOST_OPERANDS && self->call.inputs[i]; ++i)
    test_tensor_destroy(self->call.inputs[i]);
  test_tensor_destroy(&self->out);
  test_tensor_destroy(&self->convolved);
  free(self);
}

void prepare_layer(layer *self, uint64_t seed) {
  test_tensor **inputs = self->call.inputs;
  for (int i = 0; i < TEST_MOST_OPERANDS && inputs[i]; ++i) surround(inputs[i], 0);
  fill(&self->call, &seed);
  for (int i = 0; i < TEST_MOST_OPERANDS && inputs[i]; ++i) test_tensor_upload(inputs[i]);
  fill_with_noise(&self->out);
}

void accept_tensor(test_tensor *tensor) {
  if (!tensor->view.dtype) return;
  REQUIRE_OK(nbk_copy(NULL, &tensor->expected_buffer.view, &tensor->buffer.view));
  REQUIRE_OK(nbk_synchronize(test_device(), NULL));
}

void check_layer(layer_case which, const schedule *batch) {
  static uint64_t seed;
  layer *self = create_layer(which, batch);
  test_directly(&self->call, ++seed);
  destroy_layer(self);
}
