#include "tests/kernels/moe/call.h"

#include <inttypes.h>
#include <stdio.h>

#include "tests/kernels/common/estimates.h"
#include "tests/support/op.h"
#include "tests/support/random.h"

const char *const moe_kinds[] = {
    "plain packed",  "u8 g128 zeros", "i8 g16 offsets",     "e4m3 blocks",
    "mxfp8",         "table8 row",    "mxfp6 e2m3",         "i4 g128",
    "u4 g128 zeros", "u4 g32 zeros",  "u4 g64 float zeros", "nf4 g128",
    "nvfp4",         "mxfp4",         "u4 act-order",       NULL};

static int32_t all_experts(const moe_case *which) {
  return which->all_experts ? which->all_experts : which->first_expert + which->routed;
}

int32_t moe_expert_of(const moe_call *self, int64_t token, int64_t choice) {
  const moe_case *which = &self->which;
  if (choice >= which->choices) return which->routed + (int32_t)(choice - which->choices);
  const uint64_t code = test_get(&self->ids.expected, token * which->choices + choice);
  const int64_t id = which->flags & WIDE_IDS ? (int64_t)code : (int32_t)code;
  if (id >= all_experts(which)) return BAD_CHOICE;
  if (id < which->first_expert || id >= which->first_expert + which->routed) return SKIPPED_CHOICE;
  return (int32_t)id - which->first_expert;
}

// The weight of a choice that is skipped is NaN.
static void fill_routing(const moe_call *self, uint64_t seed) {
  const moe_case *which = &self->which;
  for (int64_t i = 0; i < which->tokens * which->choices; ++i) {
    const pair_to_route pair = {i / which->choices, i % which->choices, all_experts(which), &seed};
    test_set(&self->ids.expected, i, (uint64_t)which->route(pair));
    if (moe_expert_of(self, pair.token, pair.choice) < 0)
      set_value_at(&self->weights.expected, pair.token, pair.choice, NAN);
  }
}

// The values do not depend on the placements.
static void fill(const test_call *call, uint64_t *unused) {
  (void)unused;
  moe_call *self = (moe_call *)call->parameters;
  const moe_case *which = &self->which;
  const bool is_huge = which->seed % 4 == 3;
  uint64_t random = which->seed + (++self->fills << 32);
  const uint64_t routing_seed = random_bits(&random);
  for (test_tensor *const *input = call->inputs; *input; ++input) {
    surround(*input, is_huge);
    // A norm must have something to undo.
    const int exponent = *input == &self->x && which->flags & NORM ? 3 : *input != &self->weights;
    if (*input != &self->ids) fill_floats(&(*input)->expected, exponent, random_bits(&random));
  }
  surround(&self->out, is_huge);
  fill_routing(self, routing_seed);
  if (which->edit_inputs) which->edit_inputs(self);
}

static void predict(const test_call *call) { oracle_moe(call->parameters); }

const nbk_view *moe_call_start(const moe_call *self, void *stream) {
  const unsigned flags = self->which.flags;
  if (flags & (OVER_X | OVER_RESIDUAL) && self->which.tokens > 0) {
    const nbk_view *first = flags & OVER_X ? &self->x.buffer.view : &self->residual.buffer.view;
    test_copy_late(stream, self->out.buffer.view.data, first->data, first->shape[0]);
  }
  return flags & OVER_X ? &self->out.view : &self->x.view;
}

static nbk_status run(const test_call *call, const nbk_exec *given) {
  const moe_call *self = call->parameters;
  const nbk_exec exec = exec_with_workspace(given, &self->workspace);
  return nbk_moe(&exec, &self->out.view, moe_call_start(self, exec.stream), &self->ids.view,
                 &self->weights.view, &self->up.stack, &self->down.stack, &self->options);
}

static void write_label(moe_call *self) {
  static const char *const flags[] = {" gate_bias", " up_bias",     " down_bias", " residual",
                                      " norm",      " shared_gate", " i64",       " over-residual",
                                      " over-x",    " at-once"};
  static const char *const gatings[] = {"joined", "interleaved", "apart", "ungated"};
  const moe_case *which = &self->which;
  char words[160];
  int used = snprintf(words, sizeof words, "%s%s", gatings[which->gating],
                      activation_word(which->activation));
  if (which->limit > 0)
    used += snprintf(words + used, sizeof words - (size_t)used, " limit=%g", (double)which->limit);
  for (int i = 0; i < COUNT_OF(flags); ++i) {
    if (which->flags >> i & 1)
      used += snprintf(words + used, sizeof words - (size_t)used, "%s", flags[i]);
  }
  snprintf(self->call.label, sizeof self->call.label,
           "\"%s\" \"%s\" T=%d k=%d E=%d+%d (from %d of %d) K=%d W=%d N=%d %s->%s %s (x %s, stacks "
           "%s, out %s, rest %s, seed %" PRIu64 ")",
           which->scheme, which->down_scheme, (int)which->tokens, (int)which->choices,
           which->routed, which->shared, which->first_expert, all_experts(which), (int)which->k,
           (int)which->width, (int)which->n, nbk_dtype_name(which->x), nbk_dtype_name(which->out),
           words, placement_name(which->x_at), placement_name(which->stack_at),
           placement_name(which->out_at), placement_name(which->rest_at), which->seed);
}

static nbk_dtype any_format(uint64_t *random) { return float_formats[random_int(random, 0, 2)]; }

static void add_options(moe_call *self, uint64_t *random) {
  static const float epsilons[] = {1e-5F, 0.75F, 0};
  const moe_case *which = &self->which;
  const placement where = which->rest_at;
  test_call *call = &self->call;
  nbk_moe_options *options = &self->options;
  *options = (nbk_moe_options){.struct_size = sizeof *options,
                               .limit = which->limit,
                               .activation = which->activation,
                               .shared_experts = which->shared,
                               .first_expert = which->first_expert,
                               .all_experts = which->all_experts};
  const nbk_view **biases[] = {&options->gate_bias, &options->up_bias, &options->down_bias};
  for (int i = 0; i < COUNT_OF(biases); ++i) {
    if (!(which->flags & GATE_BIAS << i)) continue;
    *biases[i] = test_add_input(
        call, &self->biases[i], any_format(random),
        place_matrix(where, which->routed + which->shared, i < 2 ? which->width : which->n));
  }
  if (which->flags & NORM) {
    options->norm =
        test_add_input(call, &self->norm, any_format(random), place_vector(where, which->k));
    options->epsilon = epsilons[random_int(random, 0, 2)];
  }
  if (which->flags & SHARED_GATE) {
    options->shared_gate = test_add_input(call, &self->shared_gate, any_format(random),
                                          place_vector(where, which->tokens));
  }
  if (which->flags & OVER_RESIDUAL) {
    options->residual = &self->out.view;
    if (which->flags & OVER_X) return;
    test_add_input(call, &self->residual, which->out,
                   place_matrix(which->out_at, which->tokens, which->n));
  } else if (which->flags & RESIDUAL) {
    options->residual = test_add_input(call, &self->residual, any_format(random),
                                       place_matrix(where, which->tokens, which->n));
  }
}

// An expert's weights follow from its id, so that ranks agree.
static void add_stacks(moe_call *self) {
  const moe_case *which = &self->which;
  stack_case stack = {
      which->scheme,          which->x,        which->routed + which->shared,
      which->width,           which->k,        which->gating,
      which->flags & AT_ONCE, which->stack_at, (which->seed << 16) + (uint64_t)which->first_expert};
  test_stack_init(&self->up, stack);
  stack.scheme = which->down_scheme;
  stack.rows = which->n;
  stack.columns = which->width;
  stack.gating = UNGATED;
  stack.seed += UINT64_C(1) << 56;
  test_stack_init(&self->down, stack);
  if (which->edit_stacks) which->edit_stacks(self);
  REQUIRE(
      test_stack_pack(&self->up, NULL) == NBK_OK && test_stack_pack(&self->down, NULL) == NBK_OK,
      "%s: packing: %s", self->call.label, nbk_last_error());
}

static moe_case with_defaults(moe_case which) {
  if (!which.x) which.x = NBK_BF16;
  if (!which.out) which.out = NBK_F32;
  if (!which.down_scheme) which.down_scheme = which.scheme;
  if (!which.route) which.route = route_evenly;
  if (which.gating == UNGATED) which.flags &= ~(unsigned)GATE_BIAS;
  if (which.shared == 0) which.flags &= ~(unsigned)SHARED_GATE;
  if (which.flags & OVER_X) {
    which.n = which.k;
    which.out = which.x;
    which.out_at = which.x_at;
  }
  return which;
}

void moe_call_init(moe_call *self, moe_case which) {
  which = with_defaults(which);
  *self = (moe_call){.which = which,
                     .spoiled_expert = -1,
                     .call = {.parameters = self,
                              .outputs = {&self->out},
                              .fill = fill,
                              .predict = predict,
                              .run = run}};
  write_label(self);
  add_stacks(self);
  uint64_t random = which.seed;
  const test_layout per_choice = place_matrix(which.rest_at, which.tokens, which.choices);
  test_add_input(&self->call, &self->x, which.x, place_matrix(which.x_at, which.tokens, which.k));
  test_add_input(&self->call, &self->ids, which.flags & WIDE_IDS ? NBK_I64 : NBK_I32, per_choice);
  test_add_input(&self->call, &self->weights, any_format(&random), per_choice);
  add_options(self, &random);
  self->out = test_tensor_create(which.out, place_matrix(which.out_at, which.tokens, which.n));
  allocate_estimates(&self->out);
  uint64_t bytes;
  REQUIRE(nbk_moe_workspace(&bytes, which.tokens, which.choices, &self->up.stack, &self->down.stack,
                            &self->options) == NBK_OK,
          "%s: %s", self->call.label, nbk_last_error());
  if (bytes > 0) self->workspace = create_scratch(which.rest_at, bytes);
}

void moe_call_destroy(moe_call *self) {
  if (self->workspace.view.data) test_tensor_verify_guards(&self->workspace, self->call.label);
  for (test_tensor **input = self->call.inputs; *input; ++input) test_tensor_destroy(*input);
  test_stack_destroy(&self->up);
  test_stack_destroy(&self->down);
  test_tensor_destroy(&self->out);
  test_tensor_destroy(&self->workspace);
}

void check_moe(moe_case which, void (*way)(const test_call *, uint64_t)) {
  moe_call call;
  moe_call_init(&call, which);
  way(&call.call, which.seed);
  moe_call_destroy(&call);
}
