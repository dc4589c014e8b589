// Times the delta rule with its convolution and norm, at the sizes of Qwen3.5-35B-A3B and of Kimi
// Linear, and the former's convolution alone.
#include "bench/recurrent/layer.h"

#include <math.h>

enum { PROJECTION, OUT, CONSTANTS, CONV_STATES, STATES, SLOTS };

typedef struct sizes {
  int64_t k_heads, channels, gates, tokens, slots;
} sizes;

static sizes sizes_of(const layer_parameters *which) {
  const int64_t k_heads = which->kind == KDA ? V_HEADS : V_HEADS / 2;
  const int64_t tokens = which->batch * which->tokens_each;
  return (sizes){k_heads, 2 * k_heads * HEAD_SIZE + VALUES, which->kind == KDA ? VALUES : V_HEADS,
                 tokens, which->keeps ? tokens : which->batch};
}

// Takes `count` elements off the front of the last axis.
static nbk_view take(nbk_view *rest, int64_t count) {
  const int32_t axis = rest->rank - 1;
  nbk_view front = *rest;
  front.shape[axis] = count;
  rest->shape[axis] -= count;
  rest->offset += count * rest->strides[axis];
  return front;
}

layer_views views_of_layer(const tensor_sets *sets, int set) {
  const layer_parameters *which = sets->parameters;
  const sizes of = sizes_of(which);
  layer_views views = {.k_heads = of.k_heads, .out = view_in_set(sets, OUT, set)};
  nbk_view rest = view_in_set(sets, PROJECTION, set);
  views.x = take(&rest, of.channels);
  views.z = take(&rest, VALUES);
  views.b = take(&rest, V_HEADS);
  views.a = rest;
  rest = view_in_set(sets, CONSTANTS, set);
  views.weight = split_axis(take(&rest, of.channels * CONV_WIDTH), 0, CONV_WIDTH);
  views.norm_weight = take(&rest, HEAD_SIZE);
  views.a_log = take(&rest, V_HEADS);
  views.dt_bias = rest;
  views.conv_states = split_axis(view_in_set(sets, CONV_STATES, set), 1, of.channels);
  if (which->kind != CONV_ALONE)
    views.states = split_axis(view_in_set(sets, STATES, set), 1, HEAD_SIZE);
  views.kept_slots = sets->tensors[SLOTS].view;
  views.slots = take(&views.kept_slots, which->batch);
  return views;
}

void run_layer(void *sets, const nbk_exec *exec, int set) {
  const layer_parameters *which = ((const tensor_sets *)sets)->parameters;
  layer_views of = views_of_layer(sets, set);
  nbk_view conv_states;
  require(nbk_view_permute(&conv_states, &of.conv_states, (int32_t[]){0, 2, 1}));
  const nbk_conv conv = {sizeof conv, .weight = &of.weight, .states = &conv_states,
                         .activation = NBK_ACTIVATION_SILU};
  nbk_view nowhere = of.kept_slots;
  const nbk_view kept = take(&nowhere, of.x.shape[0]);
  const nbk_state_batch batch = {sizeof batch, .start_slots = &of.slots,
                                 .final_slots = which->keeps ? &nowhere : &of.slots,
                                 .kept_slots = which->keeps ? &kept : NULL};
  if (which->kind == CONV_ALONE) {
    require(nbk_causal_conv(exec, &of.out, &of.x, &conv, &batch));
    return;
  }
  const bool is_kda = which->kind == KDA;
  const nbk_view q = split_axis(take(&of.x, of.k_heads * HEAD_SIZE), 1, HEAD_SIZE);
  const nbk_view k = split_axis(take(&of.x, of.k_heads * HEAD_SIZE), 1, HEAD_SIZE);
  const nbk_view v = split_axis(of.x, 1, HEAD_SIZE);
  const nbk_view z = split_axis(of.z, 1, HEAD_SIZE);
  const nbk_view out = split_axis(of.out, 1, HEAD_SIZE);
  const nbk_view states = split_axis(of.states, 1, HEAD_SIZE);
  const nbk_view a = is_kda ? split_axis(of.a, 1, HEAD_SIZE) : of.a;
  const nbk_view dt_bias = is_kda ? split_axis(of.dt_bias, 0, HEAD_SIZE) : of.dt_bias;
  // An engine wrote the states a whole step ago. Here that was two calls ago or more, and the
  // kernel that reads them early lets only the next call start beside it.
  const nbk_delta_rule_options options = {
      sizeof options,
      NBK_DELTA_CONSTANT_STATES,
      .a_log = &of.a_log,
      .dt_bias = &dt_bias,
      .conv = &conv,
      .norm = &of.norm_weight,
      .z = &z,
      .activation = is_kda ? NBK_ACTIVATION_SIGMOID : NBK_ACTIVATION_SILU,
      .epsilon = norm_epsilon};
  require(nbk_delta_rule(exec, &out, &states, &q, &k, &v, &a, &of.b, &batch, &options));
}

// Each request's slot, each token's, and none for each request.
static nbk_tensor create_slots(nbk_device device, const layer_parameters *which, int64_t tokens) {
  const int64_t count = tokens + 2 * which->batch;
  int32_t *slots = allocate((size_t)count * sizeof *slots);
  for (int64_t i = 0; i < which->batch; ++i) {
    slots[i] = (int32_t)(which->keeps ? i * which->tokens_each : i);
    slots[count - 1 - i] = -1;
  }
  for (int32_t i = 0; i < tokens; ++i) slots[which->batch + i] = i;
  return upload_indices(device, slots, 1, &count);
}

static bench_job prepare(const bench_case *given) {
  const layer_parameters *which = given->parameters;
  const sizes of = sizes_of(which);
  const bool has_rule = which->kind != CONV_ALONE;
  const int64_t projected = of.channels + VALUES + V_HEADS + of.gates;
  const int64_t outputs = has_rule ? VALUES : of.channels;
  const int64_t constants = of.channels * CONV_WIDTH + HEAD_SIZE + V_HEADS + of.gates;
  const int64_t history = of.channels * (CONV_WIDTH - 1);
  const int64_t state = has_rule ? VALUES * HEAD_SIZE : 0;
  const int64_t slot_bytes = 2 * history + 4 * state;
  const int64_t touched =
      of.slots * slot_bytes + 2 * constants + 2 * of.tokens * (has_rule ? projected : of.channels);
  tensor_sets *sets = create_sets(given, touched);
  add_to_sets(sets, PROJECTION, NBK_BF16, of.tokens, projected);
  require(nbk_fill_constant(NULL, add_to_sets(sets, OUT, NBK_BF16, of.tokens, outputs), NAN));
  add_to_sets(sets, CONSTANTS, NBK_BF16, constants, 0);
  add_to_sets(sets, CONV_STATES, NBK_BF16, of.slots, history);
  if (has_rule) add_to_sets(sets, STATES, NBK_F32, of.slots, state);
  sets->tensors[SLOTS] = create_slots(sets->device, which, of.tokens);
  const int64_t bytes = touched + which->batch * slot_bytes + 2 * of.tokens * outputs;
  return (bench_job){sets, sets->count, bytes, run_layer, is_layer_correct, release_sets, NULL};
}

// clang-format off
#define CASE(name, kind, b, t, keeps) \
  {name "/b" #b "/t" #t, NBK_DEVICE_CUDA, prepare, &(const layer_parameters){kind, b, t, keeps}}
// clang-format on

static const bench_case cases[] = {
    CASE("delta", DELTA_NET, 1, 1, false),    CASE("delta", DELTA_NET, 64, 1, false),
    CASE("delta", DELTA_NET, 1, 2048, false), CASE("delta", DELTA_NET, 16, 4, true),
    CASE("delta/kda", KDA, 64, 1, false),     CASE("delta/kda", KDA, 1, 2048, false),
    CASE("conv", CONV_ALONE, 1, 1, false),    CASE("conv", CONV_ALONE, 64, 1, false),
    CASE("conv", CONV_ALONE, 1, 2048, false), {0},
};
BENCH_CASES(cases)
