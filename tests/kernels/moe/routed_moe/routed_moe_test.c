// nbk_routed_moe against nbk_route and then nbk_moe, bit for bit.
#include <stdio.h>
#include <stdlib.h>

#include "tests/kernels/moe/call.h"
#include "tests/support/op.h"
#include "tests/support/random.h"

TestSuite(routed_moe, .init = test_require_backend);
TestSuite(routed_moe_sweep, .init = test_require_backend);
TestSuite(routed_moe_overlap, .init = test_require_backend);
TestSuite(routed_moe_refusal, .init = test_require_backend);

enum {
  RENORMALIZE = NBK_ROUTE_RENORMALIZE,
  BEST_TWO = NBK_ROUTE_GROUP_BEST_TWO,
  GIVEN = NBK_ROUTE_GIVEN_IDS
};

typedef enum flaw { SOUND, NAN_LOGIT, NAN_BIAS, ALL_MASKED, FLAWS } flaw;

typedef struct routing {
  int32_t experts;
  int32_t choices;
  uint32_t flags;
  nbk_route_score score;
  bool has_bias;
  bool has_scales;
  float scale;
  int32_t groups;
  int32_t kept_groups;
  flaw flaw;  // In every other token.
} routing;

// It points into itself.
typedef struct routed {
  routing how;
  moe_call moe;
  test_tensor logits, biases, scales;
  nbk_route_options options;
  uint64_t rows;  // Those drawn so far.
  test_call call;
} routed;

static const routing qwen3 = {128, 8, .flags = RENORMALIZE};

// Each number of experts for a lane, with and without a sum over the row, whose order that sets.
// Those from 513 on are not for the direct kernels.
static const routing routings[] = {
    {8, 2, .flags = RENORMALIZE},
    {32, 4, .scale = 2},
    {40, .choices = 6},
    {128, 8, RENORMALIZE, .has_scales = true},
    {128, 8, RENORMALIZE, NBK_ROUTE_SIGMOID, true, .scale = 2.5F},
    {136, .choices = 3},
    {256, 8, .flags = RENORMALIZE},
    {272, .choices = 1},
    {384, 6, RENORMALIZE, NBK_ROUTE_SIGMOID, true, true, .scale = 1.5F},
    {512, 10, RENORMALIZE, .score = NBK_ROUTE_SQRT_SOFTPLUS},
    {8, 8, 0, NBK_ROUTE_SIGMOID, .has_bias = true},
    {160, 5, 0, NBK_ROUTE_SIGMOID, .has_bias = true},
    {513, .choices = 4},
    {33, .choices = 4},
    {64, 3, 0, NBK_ROUTE_SOFTMAX, .has_bias = true},
    {40, 12, .flags = RENORMALIZE},
    {64, 4, RENORMALIZE | BEST_TWO, NBK_ROUTE_SIGMOID, true, .groups = 8, .kept_groups = 3},
    {16, 3, RENORMALIZE | GIVEN, .score = NBK_ROUTE_SQRT_SOFTPLUS}};

enum { ORDINARY, TIED, MASKED, FAR_APART, KINDS };

static double draw_logit(uint64_t kind, int32_t expert, uint64_t *random) {
  const int32_t number = random_int(random, -1000, 1000);
  switch (kind) {
    case TIED: return number % 3;
    case MASKED: return expert == 1 || number > 970 ? number / 256.0 : -INFINITY;
    case FAR_APART: return number > 990 ? INFINITY : number * 8.0;
    default: return number / 256.0;
  }
}

static void fill(const test_call *call, uint64_t *random) {
  routed *self = (routed *)call->parameters;
  const routing *how = &self->how;
  self->moe.call.fill(&self->moe.call, random);
  for (int32_t i = 0; i < how->experts; ++i) {
    if (how->has_bias) set_value_at(&self->biases.expected, 0, i, random_int(random, -4, 3) / 16.0);
    if (how->has_scales)
      set_value_at(&self->scales.expected, 0, i, random_int(random, 32, 96) / 64.0);
  }
  if (how->flaw == NAN_BIAS) set_value_at(&self->biases.expected, 0, how->experts - 1, NAN);
  for (int64_t row = 0; row < self->moe.which.tokens; ++row) {
    const uint64_t kind = self->rows++ % KINDS;
    const flaw wanted = row % 2 ? SOUND : how->flaw;
    for (int32_t i = 0; i < how->experts; ++i) {
      set_value_at(&self->logits.expected, row, i,
                   wanted == ALL_MASKED ? -INFINITY : draw_logit(kind, i, random));
    }
    if (wanted == NAN_LOGIT) set_value_at(&self->logits.expected, row, how->experts - 1, NAN);
  }
}

static nbk_status run_apart(const routed *self, const nbk_exec *exec) {
  const moe_call *moe = &self->moe;
  REQUIRE_OK(
      nbk_route(exec, &moe->ids.view, &moe->weights.view, &self->logits.view, &self->options));
  return moe->call.run(&moe->call, exec);
}

// What the two ops give on this back end. If `out` has estimates, the oracle sets those.
static void predict(const test_call *call) {
  const routed *self = call->parameters;
  for (test_tensor *const *input = call->inputs; *input; ++input) test_tensor_upload(*input);
  for (test_tensor *const *output = call->outputs; *output; ++output) test_tensor_upload(*output);
  // It only keeps a fault from being refused or poisoned.
  test_tensor word = create_scratch(DENSE, 4);
  nbk_exec exec = nbk_exec_on(NULL);
  if (!test_poisons()) exec.device_status = word.view.data;
  REQUIRE_OK(run_apart(self, &exec));
  EXPECT(nbk_synchronize(test_device(), NULL) == (test_poisons() ? NBK_INVALID : NBK_OK), "%s: %s",
         call->label, nbk_last_error());
  for (test_tensor *const *output = call->outputs; *output; ++output)
    REQUIRE_OK(nbk_copy(NULL, &(*output)->expected_buffer.view, &(*output)->buffer.view));
  REQUIRE_OK(nbk_synchronize(test_device(), NULL));
  test_tensor_destroy(&word);
  if (self->how.flaw) test_predict_fault(NBK_FAULT_LOGITS);
  if (self->moe.out.estimates) oracle_moe(&self->moe);
}

static nbk_status run_with(const routed *self, const nbk_exec *given, const nbk_view *logits,
                           const nbk_route_options *route_options, const nbk_moe_options *options) {
  const moe_call *moe = &self->moe;
  const nbk_exec exec = exec_with_workspace(given, &moe->workspace);
  return nbk_routed_moe(&exec, &moe->out.view, &moe->ids.view, &moe->weights.view, logits,
                        moe_call_start(moe, exec.stream), &moe->up.stack, &moe->down.stack,
                        route_options, options);
}

static nbk_status run(const test_call *call, const nbk_exec *exec) {
  const routed *self = call->parameters;
  return run_with(self, exec, &self->logits.view, &self->options, &self->moe.options);
}

// The case's choices are the routing's, and so are its experts unless it has some.
static void init_with_estimates(routed *self, routing how, moe_case which) {
  which.choices = how.choices;
  if (which.routed == 0) which.routed = how.experts;
  which.route = route_with_padding;
  *self = (routed){.how = how, .rows = which.seed};
  moe_call *moe = &self->moe;
  moe_call_init(moe, which);
  test_call *call = &self->call;
  *call = (test_call){"", self, {0}, {&moe->out, &moe->weights}, fill, predict, run};
  snprintf(call->label, sizeof call->label,
           "routed (score %d, flags %u, bias %d, scales %d, %d groups, flaw %d) %.280s", how.score,
           how.flags, how.has_bias, how.has_scales, how.groups, how.flaw, moe->call.label);
  if (!(how.flags & GIVEN)) call->outputs[2] = &moe->ids;
  test_tensor **next = call->inputs;
  for (test_tensor **input = moe->call.inputs; *input; ++input) {
    if (*input != call->outputs[1] && *input != call->outputs[2]) *next++ = *input;
  }
  const nbk_dtype dtype = float_formats[which.seed % 3];
  const test_layout vector = place_vector(which.rest_at, how.experts);
  test_add_input(call, &self->logits, dtype, place_matrix(which.x_at, which.tokens, how.experts));
  self->options = (nbk_route_options){.struct_size = sizeof self->options,
                                      .flags = how.flags,
                                      .score = how.score,
                                      .scale = how.scale,
                                      .groups = how.groups,
                                      .kept_groups = how.kept_groups};
  if (how.has_bias)
    self->options.selection_bias =
        test_add_input(call, &self->biases, dtype, place_vector(which.x_at, how.experts));
  if (how.has_scales)
    self->options.expert_scales = test_add_input(call, &self->scales, dtype, vector);
}

static void init(routed *self, routing how, moe_case which) {
  init_with_estimates(self, how, which);
  free(self->moe.out.estimates);
  self->moe.out.estimates = NULL;
}

static void destroy(routed *self) {
  moe_call_destroy(&self->moe);
  test_tensor_destroy(&self->logits);
  test_tensor_destroy(&self->biases);
  test_tensor_destroy(&self->scales);
}

static void check(routing how, moe_case which, void (*way)(const test_call *, uint64_t)) {
  routed self;
  init(&self, how, which);
  way(&self.call, which.seed);
  destroy(&self);
}

// Down has three row tiles, so that a token has blocks that do not write its routing.
static moe_case small(int64_t tokens, int seed) {
  return (moe_case){"plain",
                    tokens,
                    .k = 32,
                    .width = 16,
                    .n = 40,
                    .flags = AT_ONCE,
                    NBK_ACTIVATION_SILU,
                    .seed = (uint64_t)seed};
}

// Only a lone token is routed by the experts' kernels.
static void check_routing(int i, int kind_of_logits) {
  const int turn = i * KINDS + kind_of_logits;
  moe_case which = small(1, turn);
  which.shared = i % 2 == 0;
  which.flags |= i % 4 < 2 ? EVERY_STEP : WIDE_IDS;
  routed self;
  init(&self, routings[i], which);
  self.rows = (uint64_t)turn;  // Picks the kind of logits.
  test_directly(&self.call, which.seed);
  destroy(&self);
}

Test(routed_moe, each_routing) {
  for (int i = 0; i < COUNT_OF(routings); ++i) check_routing(i, i % KINDS);
}

Test(routed_moe_sweep, each_routing_with_each_kind_of_logits) {
  for (int i = 0; i < COUNT_OF(routings) * KINDS; ++i) check_routing(i / KINDS, i % KINDS);
}

Test(routed_moe, against_the_oracle) {
  routed self;
  init_with_estimates(&self, (routing){16, 4, .flags = RENORMALIZE},
                      (moe_case){"i4 g32", 1, .k = 96, 40, 40, EVERY_STEP, .shared = 1});
  test_directly(&self.call, 1);
  destroy(&self);
}

Test(routed_moe, faults) {
  for (int i = 0; i < 3 * (FLAWS - 1); ++i) {
    routing how = {40, 4, RENORMALIZE, .flaw = 1 + i / 3};
    how.has_bias = how.flaw == NAN_BIAS;
    if (how.has_bias) how.score = NBK_ROUTE_SIGMOID;
    check(how, small((const int64_t[]){1, 3, 9}[i % 3], i), test_directly);
  }
}

Test(routed_moe, a_rank_with_some_of_the_experts) {
  for (int i = 0; i < 4; ++i) {
    moe_case which = small(i < 3 ? 1 : 5, i);
    which.routed = 8;
    which.first_expert = 8 * i;
    which.all_experts = 32;
    which.shared = i % 2 * 2;
    check((routing){32, 6, .flags = RENORMALIZE}, which, test_directly);
  }
}

Test(routed_moe, no_choices) {
  moe_case which = small(2, 0);
  which.shared = 1;
  check((routing){4, .choices = 0}, which, test_directly);
}

// Down's ring is shorter than its K tiles, so the weights are found between two runs of copies.
Test(routed_moe, wide_experts) {
  check((routing){8, .choices = 2}, (moe_case){"i4 g128", 1, .k = 64, 2304, 40, .x = NBK_F16},
        test_directly);
}

static int count_kernels(const routed *self, bool is_apart) {
  const nbk_exec exec = nbk_exec_on(test_stream_create());
  int nodes;
  test_capture_begin(exec.stream);
  const nbk_status status = is_apart ? run_apart(self, &exec) : run(&self->call, &exec);
  test_graph_destroy(test_capture_end(exec.stream, &nodes));
  EXPECT(status == NBK_OK, "%s", nbk_last_error());
  test_stream_destroy(exec.stream);
  return nodes;
}

// The CPU has no launches.
Test(routed_moe, a_lone_token_takes_one_kernel_fewer) {
  for (int tokens = 1; tokens <= 4; tokens += 3) {
    routed self;
    init(&self, qwen3, small(tokens, 0));
    test_directly(&self.call, 1);
    if (test_on_gpu()) {
      const int together = count_kernels(&self, false);
      const int apart = count_kernels(&self, true);
      EXPECT(together == (tokens == 1 ? 2 : 3) && apart == 3,
             "%d tokens take %d kernels, and %d as two calls", tokens, together, apart);
    }
    destroy(&self);
  }
}

Test(routed_moe_sweep, tokens) {
  for (int tokens = 0; tokens <= 20; ++tokens) {
    moe_case which = small(tokens, tokens);
    which.shared = tokens % 2;
    which.flags |= EVERY_STEP;
    check(routings[tokens % 7], which, test_directly);
  }
}

Test(routed_moe_sweep, weight_schemes) {
  for (int i = 0; moe_kinds[i]; ++i) {
    check((routing){8, 2, .flags = RENORMALIZE},
          (moe_case){moe_kinds[i], 1 + i % 3, .k = 160, 40, 24, i % 2 ? EVERY_STEP : 0,
                     .x = i % 4 < 2 ? NBK_BF16 : NBK_F16, .seed = (uint64_t)i},
          test_directly);
  }
}

// The logits and the bias lie as x does. Where that is dense, the direct kernels take the call.
Test(routed_moe_sweep, layouts) {
  for (int i = 0; i < 2 * PLACEMENTS; ++i) {
    moe_case which = small(1 + i % 2 * 2, i);
    which.rest_at = which.out_at = i / 2;
    if (i % 3 == 2) which.x_at = i / 2;
    which.flags |= i % 4 < 2 ? WIDE_IDS : RESIDUAL;
    check((routing){40, 3, 0, NBK_ROUTE_SIGMOID, i % 3 == 0, .has_scales = true}, which,
          test_directly);
  }
}

// Enough row tiles for a block on every multiprocessor, and with more tokens for several waves.
Test(routed_moe_sweep, full_grids) {
  const bool is_large = test_on_gpu();
  for (int tokens = 1; tokens <= 8; tokens += 7) {
    check((routing){16, 8, .flags = RENORMALIZE},
          (moe_case){"i4 g128", tokens, .k = 128, is_large ? 768 : 16, is_large ? 2048 : 16,
                     NORM | RESIDUAL, .shared = 1},
          test_directly);
  }
}

Test(routed_moe_overlap, in_every_way) {
  const moe_case biased = {"mxfp4", 1, .k = 160, 96, 160, EVERY_STEP, .shared = 1};
  check((routing){8, 4, RENORMALIZE, NBK_ROUTE_SIGMOID, true, .has_scales = true}, biased,
        test_every_way);
  const moe_case in_place = {"i4 g128", 1, .k = 128, 40, .flags = OVER_X | OVER_RESIDUAL | NORM};
  check((routing){8, .choices = 2}, in_place, test_every_way);
  check(qwen3, small(2, 1), test_every_way);
  check((routing){40, 4, .flaw = NAN_LOGIT}, small(2, 2), test_every_way);
  check((routing){40, .choices = 4}, small(20, 3), test_every_way);
}

Test(routed_moe_overlap, from_two_threads) {
  routed both[2];
  for (int i = 0; i < 2; ++i) init(&both[i], routings[i], small(1 + 11 * i, i));
  test_in_two_threads(&both[0].call, &both[1].call);
  for (int i = 0; i < 2; ++i) destroy(&both[i]);
}

static void start_refusals(routed *self, routing how, moe_case which) {
  init(self, how, which);
  fill(&self->call, &(uint64_t){1});
  for (test_tensor **input = self->call.inputs; *input; ++input) test_tensor_upload(*input);
  for (test_tensor **output = self->call.outputs; *output; ++output) fill_with_noise(*output);
}

static void end_refusals(routed *self) {
  for (test_tensor **output = self->call.outputs; *output; ++output)
    test_tensor_verify(*output, "a refused call");
  destroy(self);
}

Test(routed_moe_refusal, either_ops_arguments) {
  routed self;
  start_refusals(&self, (routing){16, .choices = 2}, small(3, 0));
  const moe_call *moe = &self.moe;
  const nbk_view *logits = &self.logits.view;
  const nbk_view fewer = nbk_view_range(*logits, 0, 0, 2);
  const nbk_view in_out = nbk_view_range(moe->out.view, 1, 0, 16);
  nbk_view in_workspace = *logits;
  in_workspace.data = moe->workspace.view.data;
  in_workspace.offset = 0;
  EXPECT_REFUSAL(run_with(&self, NULL, NULL, NULL, NULL), NBK_INVALID,
                 "nbk_routed_moe: logits is NULL");
  EXPECT_REFUSAL(run_with(&self, NULL, &fewer, NULL, NULL), NBK_INVALID, "3 along axis 0");
  EXPECT_REFUSAL(run_with(&self, NULL, &in_out, NULL, NULL), NBK_INVALID, "out and logits overlap");
  EXPECT_REFUSAL(run_with(&self, NULL, &in_workspace, NULL, NULL), NBK_INVALID,
                 "workspace and logits overlap");
  const nbk_route_options no_score = {sizeof no_score, .score = 9};
  EXPECT_REFUSAL(run_with(&self, NULL, logits, &no_score, NULL), NBK_INVALID,
                 "route_options->score is 9");
  const nbk_moe_options one_shared = {sizeof one_shared, .shared_experts = 1};
  EXPECT_REFUSAL(run_with(&self, NULL, logits, NULL, &one_shared), NBK_INVALID,
                 "16 columns, and the model has 15");
  const nbk_moe_options odd_residual = {sizeof odd_residual, .residual = logits};
  EXPECT_REFUSAL(run_with(&self, NULL, logits, NULL, &odd_residual), NBK_INVALID,
                 "options->residual");
  EXPECT_REFUSAL(nbk_routed_moe(NULL, &moe->out.view, &moe->ids.view, &moe->weights.view, logits,
                                &moe->x.view, &moe->up.stack, &moe->down.stack, NULL, NULL),
                 NBK_INVALID, "exec->workspace has 0 bytes");
  end_refusals(&self);
}

static void change_a_table(moe_call *call) {
  set_value_at(&test_stack_matrix(&call->down, 2, 0).source->parts[TABLE].expected, 0, 15, 2);
}

// Every token takes every expert. A GPU reports that fault after the call.
Test(routed_moe_refusal, experts_whose_tables_differ) {
  routed self;
  start_refusals(&self, (routing){3, .choices = 3},
                 (moe_case){"nf4", 2, .k = 128, 40, 24, .edit_stacks = change_a_table});
  if (test_on_gpu()) {
    REQUIRE_OK(run(&self.call, NULL));
    EXPECT_REFUSAL(nbk_synchronize(test_device(), NULL), NBK_INVALID, "table");
    destroy(&self);
  } else {
    EXPECT_REFUSAL(run(&self.call, NULL), NBK_INVALID, "a table of expert 2 of down differs");
    end_refusals(&self);
  }
}

static test_call create_state(void *state, op_case which) {
  init(state, routings[0], small(which.rows, 0));
  return ((routed *)state)->call;
}

static void destroy_state(void *state) { destroy(state); }

static nbk_status with_route_options(const void *state, const void *options) {
  return run_with(state, NULL, &((const routed *)state)->logits.view, options, NULL);
}

static nbk_status with_moe_options(const void *state, const void *options) {
  return run_with(state, NULL, &((const routed *)state)->logits.view, NULL, options);
}

Test(routed_moe_refusal, options) {
  const test_op ops[] = {
      {sizeof(routed), create_state, destroy_state, with_route_options, sizeof(nbk_route_options),
       RENORMALIZE | BEST_TWO | GIVEN},
      {sizeof(routed), create_state, destroy_state, with_moe_options, sizeof(nbk_moe_options), 0}};
  for (int i = 0; i < COUNT_OF(ops); ++i) check_op_options(&ops[i], (op_case){.rows = 1});
}
