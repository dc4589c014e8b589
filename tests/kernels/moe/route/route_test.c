// nbk_route against the oracle, on rows full of ties, masks and scores that underflow.
#include <float.h>
#include <stdio.h>

#include "tests/kernels/moe/route/oracle.h"
#include "tests/support/op.h"
#include "tests/support/oracle.h"
#include "tests/support/random.h"

TestSuite(route, .init = test_require_backend);
TestSuite(route_sweep, .init = test_require_backend);

enum {
  RENORMALIZE = NBK_ROUTE_RENORMALIZE,
  BEST_TWO = NBK_ROUTE_GROUP_BEST_TWO,
  GIVEN = NBK_ROUTE_GIVEN_IDS
};

typedef enum flaw { SOUND, NAN_LOGIT, NAN_BIAS, ALL_MASKED, LARGE_ID } flaw;

// A case's settings. Its rows are tokens, its columns experts, and its `out` the weights' format.
typedef struct settings {
  router how;
  flaw flaw;  // In every third token.
  bool has_wide_ids;
} settings;

typedef struct route {
  op_case which;
  settings own;
  test_tensor logits, biases, scales, ids, weights;
} route;

static const struct {
  int experts;
  router how;
} families[] = {
    {128, {8, NBK_ROUTE_SOFTMAX, .flags = RENORMALIZE}},                             // Qwen3
    {256, {8, NBK_ROUTE_SIGMOID, RENORMALIZE | BEST_TWO, true, false, 2.5F, 8, 4}},  // DeepSeek-V3
    {32, {4, NBK_ROUTE_SOFTMAX, .flags = RENORMALIZE}},                              // gpt-oss
    {8, {2, NBK_ROUTE_SOFTMAX, .flags = RENORMALIZE}},                               // Mixtral
    {128, {8, NBK_ROUTE_SOFTMAX, RENORMALIZE, .has_expert_scales = true}},           // Gemma 4
    {64, {6, .score = NBK_ROUTE_SOFTMAX}},                                      // DeepSeek-V2-Lite
    {160, {6, NBK_ROUTE_SOFTMAX, .scale = 16, .groups = 8, .kept_groups = 3}},  // DeepSeek-V2
    {384, {6, NBK_ROUTE_SQRT_SOFTPLUS, RENORMALIZE, true, .scale = 1.5F}},      // DeepSeek-V4,
    {256,
     {6, NBK_ROUTE_SQRT_SOFTPLUS, RENORMALIZE | GIVEN, .scale = 1.5F}},  // and its first layers
    {1024, {64, NBK_ROUTE_SIGMOID, BEST_TWO, false, true, -1, 64, 33}},  // The limits
};

enum { ORDINARY, FEW_VALUES, ZEROS, FAR_APART, FAR_BELOW, MASKED, INFINITIES, KINDS };

static double draw_logit(int kind, int experts, uint64_t *random) {
  const int32_t number = random_int(random, -1000, 1000);
  const bool is_rare = random_int(random, 0, experts) < 3;
  switch (kind) {
    case FEW_VALUES: return number % 3;
    case ZEROS: return is_rare ? -1 : copysign(0, number);
    case FAR_APART: return number * 8;
    case FAR_BELOW: return number / 16.0 - 100;
    case MASKED: return is_rare ? number / 256.0 : -INFINITY;
    case INFINITIES: return is_rare ? INFINITY : number / 256.0;
    default: return number / 256.0;
  }
}

static double tamed(double value) { return isnan(value) ? -INFINITY : fmin(value, FLT_MAX); }

// Returns the token's NBK_FAULT bits.
static uint32_t read_token(const route *self, int64_t row, routed_token *token) {
  const router *how = &self->own.how;
  uint32_t faults = 0;
  bool is_all_masked = true;
  token->experts = (int)self->which.columns;
  for (int i = 0; i < token->experts; ++i) {
    const double logit = value_at(&self->logits.expected, row, i);
    const double bias = how->has_bias ? value_at(&self->biases.expected, 0, i) : 0;
    if (isnan(logit) || isnan(bias)) faults |= NBK_FAULT_LOGITS;
    token->logits[i] = tamed(logit);
    token->biases[i] = tamed(bias);
    is_all_masked &= token->logits[i] == -INFINITY;
  }
  for (int i = 0; how->flags & GIVEN && i < how->choices; ++i) {
    const nbk_view *ids = &self->ids.expected;
    const long double id = oracle_value(ids->dtype, test_get(ids, row * how->choices + i));
    if (id >= token->experts) faults |= NBK_FAULT_INDEX;
    token->ids[i] = id < 0 || id >= token->experts ? -1 : (int64_t)id;
  }
  return faults | (is_all_masked ? NBK_FAULT_LOGITS : 0);
}

static void set_id(const route *self, int64_t row, int choice, int64_t id) {
  test_set(&self->ids.expected, row * self->own.how.choices + choice, (uint64_t)id);
}

static void draw_token(const route *self, int64_t row, int kind, uint64_t *random) {
  const nbk_view *logits = &self->logits.expected;
  const int experts = (int)self->which.columns;
  const flaw wanted = row % 3 == 1 ? self->own.flaw : SOUND;
  for (int i = 0; i < experts; ++i)
    set_value_at(logits, row, i,
                 wanted == ALL_MASKED ? -INFINITY : draw_logit(kind, experts, random));
  if (kind == MASKED && wanted != ALL_MASKED)
    set_value_at(logits, row, random_int(random, 0, experts - 1), 1);
  if (wanted == NAN_LOGIT) set_value_at(logits, row, random_int(random, 0, experts - 1), NAN);
  if (!(self->own.how.flags & GIVEN)) return;
  const int choices = self->own.how.choices;
  for (int i = 0; i < choices; ++i) {
    const bool is_padding = kind == ZEROS || random_int(random, 0, 5) == 0;
    const int id = random_int(random, 0, experts - 1);
    set_id(self, row, i, is_padding ? -1 - id : id);
  }
  // The wide one's low half is a sound id.
  if (wanted == LARGE_ID)
    set_id(self, row, choices - 1, self->own.has_wide_ids ? INT64_C(1) << 32 : experts);
}

static void fill(const test_call *call, uint64_t *random) {
  const route *self = call->parameters;
  const router *how = &self->own.how;
  for (int64_t i = 0; i < self->which.columns; ++i) {
    // Mostly below -1, so that an expert of a dropped group would win if it counted as 0.
    set_value_at(&self->biases.expected, 0, i, random_int(random, -4, 3) / 16.0 - 1);
    set_value_at(&self->scales.expected, 0, i, random_int(random, 32, 96) / 64.0);
  }
  if (self->own.flaw == NAN_BIAS)
    set_value_at(&self->biases.expected, 0, self->which.columns - 1, NAN);
  for (int64_t row = 0; row < self->which.rows; ++row) {
    routed_token token;
    // Where saturated scores meet equal biases, the order is f32's to decide. Such rows give way.
    int tries = 0;
    do {
      REQUIRE(++tries < 1000, "%s: no row has a clear order", call->label);
      draw_token(self, row, tries < 10 ? (int)(row % KINDS) : tries % KINDS, random);
      read_token(self, row, &token);
    } while (!(how->flags & GIVEN) && !oracle_choose_experts(how, &token));
  }
}

static test_estimate scaled_weight(const route *self, const routed_token *token, int choice) {
  const router *how = &self->own.how;
  double scale = how->scale == 0 ? 1 : how->scale;
  if (how->has_expert_scales && token->ids[choice] >= 0)
    scale *= value_at(&self->scales.expected, 0, token->ids[choice]);
  const test_estimate share = oracle_expert_weight(how, token, choice);
  const double value = share.value * scale;
  const double bound = share.bound * fabs(scale);
  if (bound == 0) return (test_estimate){value, 0};
  if (self->which.out == NBK_F16 && fabs(value) > 0x1p17)
    return (test_estimate){copysign(INFINITY, value), 0};
  return (test_estimate){value, bound + oracle_spacing(self->which.out, fabs(value) + bound) / 2};
}

static void predict(const test_call *call) {
  const route *self = call->parameters;
  const router *how = &self->own.how;
  for (int64_t row = 0; row < self->which.rows; ++row) {
    routed_token token;
    const uint32_t faults = read_token(self, row, &token);
    test_predict_fault(faults);
    if (!(how->flags & GIVEN)) oracle_choose_experts(how, &token);
    for (int i = 0; i < how->choices; ++i) {
      if (!(how->flags & GIVEN)) set_id(self, row, i, token.ids[i]);
      self->weights.estimates[row * how->choices + i] =
          faults && test_poisons() ? (test_estimate){NAN, 0} : scaled_weight(self, &token, i);
    }
  }
}

static nbk_route_options options_of(const route *self) {
  const router *how = &self->own.how;
  return (nbk_route_options){.struct_size = sizeof(nbk_route_options),
                             .flags = how->flags,
                             .selection_bias = how->has_bias ? &self->biases.view : NULL,
                             .expert_scales = how->has_expert_scales ? &self->scales.view : NULL,
                             .score = how->score,
                             .scale = how->scale,
                             .groups = how->groups,
                             .kept_groups = how->kept_groups};
}

static nbk_status run(const test_call *call, const nbk_exec *exec) {
  const route *self = call->parameters;
  const nbk_route_options options = options_of(self);
  return nbk_route(exec, &self->ids.view, &self->weights.view, &self->logits.view, &options);
}

static test_call create(void *state, op_case which) {
  route *self = state;
  const settings *own = which.settings;
  const router *how = &own->how;
  const test_layout vector = place_vector(which.where, which.columns);
  const test_layout chosen = place_matrix(which.where, which.rows, how->choices);
  *self =
      (route){which,
              *own,
              test_tensor_create(which.in, place_matrix(which.where, which.rows, which.columns)),
              test_tensor_create(which.out, vector),
              test_tensor_create(which.in, vector),
              test_tensor_create(own->has_wide_ids ? NBK_I64 : NBK_I32, chosen),
              test_tensor_create(which.out, chosen)};
  allocate_estimates(&self->weights);
  test_call call = {
      "",      self, {&self->logits, &self->biases, &self->scales}, {&self->weights}, fill,
      predict, run};
  *(how->flags & GIVEN ? &call.inputs[3] : &call.outputs[1]) = &self->ids;
  char name[128];
  snprintf(name, sizeof name, "route (k %d, score %d, flags %u, bias %d, %d of %d groups, flaw %d)",
           how->choices, how->score, how->flags, how->has_bias, how->kept_groups, how->groups,
           own->flaw);
  label_op_call(&call, name, which);
  return call;
}

static void destroy(void *state) {
  route *self = state;
  test_tensor *all[] = {&self->logits, &self->biases, &self->scales, &self->ids, &self->weights};
  for (int i = 0; i < COUNT_OF(all); ++i) test_tensor_destroy(all[i]);
}

static nbk_status run_with_options(const void *state, const void *options) {
  const route *self = state;
  return nbk_route(NULL, &self->ids.view, &self->weights.view, &self->logits.view, options);
}

static const test_op op = {sizeof(route),
                           create,
                           destroy,
                           run_with_options,
                           sizeof(nbk_route_options),
                           RENORMALIZE | BEST_TWO | GIVEN};

static op_case family_case(int family, settings *own, nbk_dtype in, nbk_dtype out) {
  own->how = families[family].how;
  return (op_case){KINDS, families[family].experts, in, out, DENSE, own};
}

Test(route, in_every_way) {
  check_op_in_every_way(&op, family_case(0, &(settings){0}, NBK_BF16, NBK_F32),
                        family_case(1, &(settings){.has_wide_ids = true}, NBK_F32, NBK_F16));
}

Test(route, given_ids_in_every_way) {
  const settings own = {.how = {40, NBK_ROUTE_SOFTMAX, GIVEN, .has_expert_scales = true}};
  check_op_in_every_way(&op, family_case(8, &(settings){0}, NBK_F32, NBK_BF16),
                        (op_case){KINDS, 5, NBK_F16, NBK_F32, STRIDED, &own});
}

Test(route, each_family) {
  for (int i = 0; i < COUNT_OF(families); ++i)
    check_op(&op, family_case(i, &(settings){0}, i % 2 ? NBK_F32 : NBK_BF16, NBK_F32));
}

Test(route, faults) {
  const struct {
    int family;
    flaw flaw;
  } cases[] = {{0, NAN_LOGIT},  {1, NAN_LOGIT},  {5, NAN_LOGIT},  {8, NAN_LOGIT}, {1, NAN_BIAS},
               {2, ALL_MASKED}, {1, ALL_MASKED}, {6, ALL_MASKED}, {8, LARGE_ID}};
  for (int i = 0; i < 2 * COUNT_OF(cases); ++i) {
    settings own = {.flaw = cases[i / 2].flaw, .has_wide_ids = i % 2};
    check_op(&op, family_case(cases[i / 2].family, &own, float_formats[i % 3], NBK_F32));
  }
}

Test(route_sweep, families_in_every_layout) {
  for (int i = 0; i < COUNT_OF(families); ++i) {
    check_op_layouts(&op, family_case(i, &(settings){.has_wide_ids = i % 2}, float_formats[i % 3],
                                      float_formats[i / 3 % 3]));
  }
}

static router draw_router(int experts, uint64_t *random) {
  router how = {.score = random_int(random, 0, 2),
                .flags = random_int(random, 0, 1) ? RENORMALIZE : 0,
                .has_expert_scales = random_int(random, 0, 1),
                .scale = (float)random_int(random, 0, 3) / 2};
  const int mode = random_int(random, 0, 5);
  how.flags |= mode == 0 ? GIVEN : 0;
  how.has_bias = mode % 2;
  int candidates = mode == 0 ? ROUTER_MOST_CHOICES : experts;
  if (mode >= 3) {
    do how.groups = random_int(random, 1, experts);
    while (experts % how.groups != 0);
    how.kept_groups = random_int(random, 1, how.groups);
    if (how.groups < experts && random_int(random, 0, 1)) how.flags |= BEST_TWO;
    candidates = experts / how.groups * how.kept_groups;
  }
  how.choices = random_int(
      random, 1, nbk_min(candidates, random_int(random, 0, 3) ? 10 : ROUTER_MOST_CHOICES));
  return how;
}

Test(route_sweep, options_formats_and_sizes) {
  const int sizes[] = {1, 2, 7, 30, 32, 33, 60, 128, 129, 256, 258, 512, 513, 1000, 1023, 1024, 96};
  uint64_t random = 1;
  for (int i = 0; i < 20 * COUNT_OF(sizes); ++i) {
    const int experts = sizes[i % COUNT_OF(sizes)];
    const settings own = {draw_router(experts, &random), SOUND, i % 2};
    check_op(&op, (op_case){KINDS, experts, float_formats[i % 3], float_formats[i / 3 % 3],
                            i % 5 < 2 ? DENSE : i % PLACEMENTS, &own});
  }
}

// A GPU has kernels for these options and formats alone.
Test(route, renormalised_softmax_of_each_size) {
  const int sizes[][2] = {{8, 2},   {32, 32},  {40, 3},    {128, 8}, {130, 5},
                          {256, 8}, {512, 10}, {1000, 33}, {64, 64}};
  for (int i = 0; i < 2 * COUNT_OF(sizes); ++i) {
    const settings own = {{sizes[i / 2][1], .flags = RENORMALIZE},
                          .flaw = i % 4 == 3 ? NAN_LOGIT : SOUND};
    check_op(&op, (op_case){KINDS, sizes[i / 2][0], float_formats[i % 3], NBK_F32,
                            i % 2 ? PADDED : DENSE, &own});
  }
}

Test(route_sweep, many_tokens_and_no_choices) {
  check_op(&op, (op_case){4099, 8, NBK_BF16, NBK_F32, DENSE, &(settings){.how = families[3].how}});
  check_op(&op, (op_case){3, 8, NBK_BF16, NBK_F32, DENSE, &(settings){.how.choices = 0}});
}

Test(route, refusals) {
  const settings own = {.how = {.choices = 4}};
  const op_case which = {2, 12, NBK_F32, NBK_F32, DENSE, &own};
  check_op_options(&op, which);
  route self;
  create(&self, which);
  const struct {
    nbk_route_options options;
    const char *words;
  } wrong[] = {{{.score = 3}, "no score"},
               {{.scale = INFINITY}, "must be finite"},
               {{.groups = 4}, "kept_groups is 0"},
               {{.groups = 4, .kept_groups = 5}, "kept_groups is 5"},
               {{.groups = 5, .kept_groups = 2}, "5 equal groups"},
               {{.groups = 4, .kept_groups = 1}, "only 3 experts"},
               {{.flags = BEST_TWO}, "needs options->groups"},
               {{.flags = BEST_TWO, .groups = 12, .kept_groups = 6}, "two experts in a group"},
               {{.flags = GIVEN, .groups = 2, .kept_groups = 1}, "no choice for options->groups"},
               {{.flags = GIVEN, .selection_bias = &self.biases.view}, "options->selection_bias"},
               {{.expert_scales = &self.logits.view}, "options->expert_scales"}};
  for (int i = 0; i < COUNT_OF(wrong); ++i) {
    nbk_route_options options = wrong[i].options;
    options.struct_size = sizeof options;
    EXPECT_REFUSAL(run_with_options(&self, &options), NBK_INVALID, wrong[i].words);
  }
  const nbk_view *ids = &self.ids.view;
  const nbk_view *weights = &self.weights.view;
  nbk_view logits = self.logits.view;
  EXPECT_REFUSAL(nbk_route(NULL, weights, weights, &logits, NULL), NBK_UNSUPPORTED, "i32 or i64");
  EXPECT_REFUSAL(nbk_route(NULL, ids, &logits, &logits, NULL), NBK_INVALID, "4 along axis 1");
  EXPECT_REFUSAL(nbk_route(NULL, ids, weights, weights, NULL), NBK_INVALID, "overlap");
  logits.strides[1] = 0;
  logits.shape[1] = 1025;
  EXPECT_REFUSAL(nbk_route(NULL, ids, weights, &logits, NULL), NBK_TOO_LARGE, "1024 and 64");
  logits.shape[1] = 0;
  EXPECT_REFUSAL(nbk_route(NULL, ids, weights, &logits, NULL), NBK_INVALID, "no columns");
  destroy(&self);
}
