// nbk_verify_drafts against an oracle, against nbk_sample, and against its distribution.
#include <stdlib.h>

#include "tests/kernels/sampling/draws.h"
#include "tests/support/random.h"
#include "tests/support/tolerances.h"

TestSuite(verify_drafts, .init = test_require_backend);
TestSuite(verify_drafts_sweep, .init = test_require_backend);
TestSuite(verify_drafts_statistics, .init = test_require_backend);

typedef enum proposal { NO_PROPOSAL, DRAFT_PROBS, DRAFT_LOGITS } proposal;

typedef struct settings {
  proposal proposal;
  int64_t batch;
  bool has_bad_indices;
} settings;

typedef struct verify {
  draws draws;
  settings settings;
  test_tensor drafts;
  test_tensor starts;
  test_tensor proposal;
  test_tensor out;
  test_tensor counts;
} verify;

// Probabilities that do not add up to 1, with zeros, and in row 2 nothing else.
static void fill_probs(const nbk_view *probs, uint64_t *random) {
  for (int64_t row = 0; row < probs->shape[0]; ++row) {
    for (int64_t i = 0; i < probs->shape[1]; ++i)
      set_value_at(probs, row, i, row == 2 ? 0 : random_int(random, -20, 130) / 128.0);
  }
}

// Most drafts are tokens that the row can choose, and many are its very choice.
static double draw_draft(const verify *self, int64_t row, uint64_t *random) {
  const int64_t columns = self->draws.which.columns;
  const int32_t kind = random_int(random, 0, 11);
  if (kind == 0) return -1;
  if (kind == 1 && self->settings.has_bad_indices) return (double)columns;
  if (kind == 2) return random_int(random, 0, (int32_t)columns - 1);
  const law rule = find_law(&self->draws, &self->draws.inputs[LOGITS].expected, row);
  const test_estimate token =
      kind < 5 && !rule.is_greedy
          ? token_at(rule.shares, columns, random_int(random, 1, 999) / 1e3, 0)
          : estimate_draw(&self->draws, row, &rule);
  free(rule.shares);
  return fmin(floor(token.value), (double)columns - 1);
}

static void fill(const test_call *call, uint64_t *random) {
  const verify *self = call->parameters;
  const int64_t rows = self->draws.which.rows;
  const int64_t batch = self->settings.batch;
  fill_draws(&self->draws, random);
  if (self->settings.proposal == DRAFT_PROBS) fill_probs(&self->proposal.expected, random);
  if (self->settings.proposal == DRAFT_LOGITS) fill_logits(&self->proposal.expected, random);
  for (int64_t row = 0; row < rows; ++row)
    set_element(&self->drafts.expected, row, draw_draft(self, row, random));
  // Ragged, with empty requests, and maybe rows in none.
  int64_t start = 0;
  for (int64_t i = 0; i <= batch; ++i) {
    set_element(&self->starts.expected, i, (double)start);
    start = nbk_min(start + random_int(random, 0, (int32_t)(2 * rows / nbk_max(batch, 1))), rows);
  }
  if (self->settings.has_bad_indices) {
    set_element(&self->starts.expected, 1, -1);
    set_element(&self->starts.expected, batch, (double)rows + 1);
  }
}

static law find_proposal(const verify *self, int64_t row) {
  const nbk_view *view = &self->proposal.expected;
  if (self->settings.proposal == DRAFT_LOGITS) return find_law(&self->draws, view, row);
  // fill_probs gives multiples of the masses' step, so only the ratio of the totals is rounded.
  law rule = {.shares = calloc((size_t)view->shape[1], sizeof(double)), .error = 0x1p-23};
  if (!rule.shares) abort();
  double total = 0;
  for (int64_t i = 0; i < view->shape[1]; ++i) {
    rule.shares[i] = fmin(fmax(value_at(view, row, i), 0), 1);
    total += rule.shares[i];
  }
  rule.is_greedy = total == 0;
  for (int64_t i = 0; total > 0 && i < view->shape[1]; ++i) rule.shares[i] /= total;
  return rule;
}

// Overwrites the proposal's shares.
static test_estimate judge(const verify *self, int64_t row, int64_t draft, const law *p,
                           const law *q) {
  const int64_t count = self->draws.which.columns;
  const uint64_t bits = random_half(&self->draws, row, 1);
  const double error = p->error + q->error;
  const double margin = p->shares[draft] - (uint32_t)bits * 0x1p-32 * q->shares[draft];
  if (p->shares[draft] > 0 && fabs(margin) <= error * p->shares[draft] + SAMPLE_MASS_STEP)
    return (test_estimate){0, TEST_UNSPECIFIED};
  if (margin > 0) return (test_estimate){(double)draft, 0};
  double total = 0;
  for (int64_t i = 0; i < count; ++i) {
    q->shares[i] = fmax(p->shares[i] - q->shares[i], 0);
    total += q->shares[i];
  }
  const double fraction = (double)(bits >> 32) * 0x1p-32;
  return token_at(total > 0 ? q->shares : p->shares, count, fraction, error);
}

static test_estimate estimate_token(const verify *self, int64_t row) {
  const law p = find_law(&self->draws, &self->draws.inputs[LOGITS].expected, row);
  const int64_t draft = (int64_t)element_of(&self->drafts.expected, row);
  const bool is_bad = draft >= self->draws.which.columns;
  if (is_bad) test_predict_fault(NBK_FAULT_INDEX);
  test_estimate token = estimate_draw(&self->draws, row, &p);
  if (self->settings.proposal && draft >= 0 && !is_bad && !p.is_greedy) {
    const law q = find_proposal(self, row);
    if (!q.is_greedy) token = judge(self, row, draft, &p, &q);
    free(q.shares);
  }
  free(p.shares);
  return token;
}

static test_estimate estimate_count(const verify *self, int64_t request) {
  const int64_t start = (int64_t)element_of(&self->starts.expected, request);
  const int64_t end = (int64_t)element_of(&self->starts.expected, request + 1);
  if (start < 0 || end < start || end > self->draws.which.rows) {
    test_predict_fault(NBK_FAULT_INDEX);
    return (test_estimate){0, 0};
  }
  int64_t count = end > start;
  for (int64_t row = start; row < end - 1; ++row, ++count) {
    const test_estimate token = self->out.estimates[row];
    const double distance = fabs(element_of(&self->drafts.expected, row) - token.value);
    if (token.bound == TEST_UNSPECIFIED || (token.bound > 0 && distance <= token.bound))
      return (test_estimate){0, TEST_UNSPECIFIED};
    if (distance > token.bound) break;
  }
  return (test_estimate){(double)count, 0};
}

static void predict(const test_call *call) {
  const verify *self = call->parameters;
  for (int64_t row = 0; row < self->draws.which.rows; ++row)
    self->out.estimates[row] = estimate_token(self, row);
  for (int64_t i = 0; i < self->settings.batch; ++i)
    self->counts.estimates[i] = estimate_count(self, i);
}

static nbk_status call_op(const verify *self, const nbk_exec *exec, const void *options) {
  const test_tensor *in = self->draws.inputs;
  return nbk_verify_drafts(exec, &self->out.view, &self->counts.view, &in[LOGITS].view,
                           &self->drafts.view, &self->starts.view, &in[SEEDS].view,
                           &in[POSITIONS].view, options);
}

static nbk_status run(const test_call *call, const nbk_exec *exec) {
  const verify *self = call->parameters;
  const nbk_sample_options given = options_of(&self->draws);
  nbk_verify_drafts_options options = {.struct_size = sizeof options,
                                       .temperature = given.temperature,
                                       .top_k = given.top_k,
                                       .top_p = given.top_p,
                                       .min_p = given.min_p};
  if (self->settings.proposal == DRAFT_PROBS) options.draft_probs = &self->proposal.view;
  if (self->settings.proposal == DRAFT_LOGITS) options.draft_logits = &self->proposal.view;
  return call_op(self, exec, &options);
}

static test_call create(void *state, op_case which) {
  verify *self = state;
  const settings *given = which.settings;
  *self =
      (verify){.settings = *given,
               .out = test_tensor_create(which.out, place_vector(which.where, which.rows)),
               .counts = test_tensor_create(which.out, place_vector(which.where, given->batch))};
  allocate_estimates(&self->out);
  allocate_estimates(&self->counts);
  test_call call = {"", self, {NULL}, {&self->out, &self->counts}, fill, predict, run};
  create_draws(&self->draws, which, &call);
  test_add_input(&call, &self->drafts, which.out == NBK_I32 ? NBK_I64 : NBK_I32,
                 place_vector(which.where, which.rows));
  test_add_input(&call, &self->starts, which.out, place_vector(which.where, given->batch + 1));
  if (given->proposal) {
    test_add_input(&call, &self->proposal, which.in == NBK_F32 ? NBK_BF16 : NBK_F32,
                   place_matrix(which.where, which.rows, which.columns));
  }
  const char *const names[] = {"verify", "verify with probabilities", "verify with logits"};
  label_op_call(&call, names[given->proposal], which);
  return call;
}

static void destroy(void *state) {
  verify *self = state;
  destroy_draws(&self->draws);
  test_tensor *all[] = {&self->drafts, &self->starts, &self->proposal, &self->out, &self->counts};
  for (int i = 0; i < COUNT_OF(all); ++i) test_tensor_destroy(all[i]);
}

static nbk_status run_with_options(const void *state, const void *options) {
  return call_op(state, NULL, options);
}

static const test_op op = {sizeof(verify), create, destroy, run_with_options,
                           .options_bytes = sizeof(nbk_verify_drafts_options)};

Test(verify_drafts, in_every_way) {
  check_op_in_every_way(
      &op, (op_case){5, 77, NBK_BF16, NBK_I32, DENSE, &(settings){.batch = 2}},
      (op_case){3, 40, NBK_F32, NBK_I64, STRIDED, &(settings){DRAFT_LOGITS, 2, false}});
}

Test(verify_drafts, rows_that_a_cluster_shares) {
  check_op(&op, (op_case){4, 4201, NBK_F16, NBK_I32, PADDED, &(settings){DRAFT_PROBS, 2, false}});
}

Test(verify_drafts_sweep, empty_and_small_in_every_layout) {
  check_op_layouts(&op,
                   (op_case){5, 20, NBK_F16, NBK_I32, DENSE, &(settings){DRAFT_PROBS, 2, false}});
  check_op(&op, (op_case){0, 0, NBK_F16, NBK_I32, DENSE, &(settings){.batch = 0}});
  check_op(&op, (op_case){3, 9, NBK_F16, NBK_I32, DENSE, &(settings){.batch = 0}});
}

Test(verify_drafts_sweep, settings_formats_sizes_and_bad_indices) {
  const int64_t sizes[] = {1, 7, 64, 257};
  for (int i = 0; i < 24; ++i) {
    const settings given = {i / 4 % 3, 4 + i % 9, i % 5 == 0};
    check_op(&op, (op_case){40, sizes[i % COUNT_OF(sizes)], float_formats[i % 3],
                            i % 2 ? NBK_I32 : NBK_I64, i % PLACEMENTS, &given});
  }
  for (proposal kind = DRAFT_PROBS; kind <= DRAFT_LOGITS; ++kind)
    check_op(&op, (op_case){6, 16411, NBK_BF16, NBK_I32, PADDED, &(settings){kind, 2, false}});
}

// The oracle allows for rounding, and this does not. The drafts are nbk_sample's own tokens but for
// one, which is past a warp's first 32 rows.
Test(verify_drafts_sweep, tokens_are_exactly_those_of_plain_sampling) {
  enum { ROWS = 90, SECOND = 50, WRONG = 41 };
  verify self;
  const test_call call =
      create(&self, (op_case){ROWS, 3000, NBK_F32, NBK_I32, DENSE, &(settings){.batch = 2}});
  fill_draws(&self.draws, &(uint64_t){1});
  test_tensor *in = self.draws.inputs;
  for (int i = 0; i < DRAW_INPUTS; ++i) test_tensor_upload(&in[i]);
  REQUIRE_OK(nbk_fill_normal(NULL, &in[LOGITS].view, 0, 1, NULL));
  const nbk_sample_options options = options_of(&self.draws);
  REQUIRE_OK(nbk_sample(NULL, &self.drafts.view, &in[LOGITS].view, &in[SEEDS].view,
                        &in[POSITIONS].view, &options));
  download(&self.drafts);
  test_set(&self.drafts.expected, WRONG, test_get(&self.drafts.expected, WRONG) ^ 1);
  REQUIRE_OK(nbk_copy(NULL, &self.drafts.view, &self.drafts.expected));
  for (int i = 0; i < 3; ++i) set_element(&self.starts.expected, i, (double[]){0, SECOND, ROWS}[i]);
  REQUIRE_OK(nbk_copy(NULL, &self.starts.view, &self.starts.expected));
  REQUIRE_OK(run(&call, NULL));
  download(&self.out);
  download(&self.counts);
  for (int row = 0; row < ROWS; ++row) {
    EXPECT(test_get(&self.out.expected, row) ==
               (test_get(&self.drafts.expected, row) ^ (row == WRONG)),
           "row %d", row);
  }
  EXPECT(test_get(&self.counts.expected, 0) == WRONG + 1, "the first count");
  EXPECT(test_get(&self.counts.expected, 1) == ROWS - SECOND, "the second count");
  destroy(&self);
}

// nbk_sample draws the drafts from q, with the seeds and positions that then verify them. A top-k
// of 5 takes token 5 from p, and token 4 from q.
Test(verify_drafts_statistics, tokens_have_the_target_distribution) {
  enum { DRAWS = 20000, TOKENS = 6 };
  const double p[TOKENS] = {2, 1, 8, 3, 2, 0.5};
  const double q[TOKENS] = {6, 1, 3, 2, 0.5, 4};
  for (proposal kind = DRAFT_PROBS; kind <= DRAFT_LOGITS; ++kind) {
    verify self;
    const test_call call = create(
        &self, (op_case){DRAWS, TOKENS, NBK_F32, NBK_I32, DENSE, &(settings){kind, 0, false}});
    const double given[DRAW_INPUTS] = {[TEMPERATURE] = 0.5, [TOP_K] = 5, [TOP_P] = 1};
    upload_repeats(&self.draws, p, given, kind == DRAFT_PROBS ? SEEDS : POSITIONS);
    test_tensor_destroy(&self.proposal);
    self.proposal = test_tensor_create(NBK_F32, CONTIGUOUS(1, TOKENS));
    for (int i = 0; i < TOKENS; ++i) set_value_at(&self.proposal.expected, 0, i, log(q[i]) / 2);
    const nbk_view one_row = self.proposal.view;
    REQUIRE_OK(nbk_copy(NULL, &one_row, &self.proposal.expected));
    self.proposal.view.shape[0] = DRAWS;
    self.proposal.view.strides[0] = 0;
    const test_tensor *in = self.draws.inputs;
    const nbk_sample_options options = options_of(&self.draws);
    REQUIRE_OK(nbk_sample(NULL, &self.drafts.view, &self.proposal.view, &in[SEEDS].view,
                          &in[POSITIONS].view, &options));
    download(&self.drafts);
    for (int i = 0; kind == DRAFT_PROBS && i < TOKENS; ++i)
      set_value_at(&self.proposal.expected, 0, i, i == 4 ? 0 : q[i] / 16);
    REQUIRE_OK(nbk_copy(NULL, &one_row, &self.proposal.expected));
    REQUIRE_OK(run(&call, NULL));
    download(&self.out);

    double drawn[TOKENS] = {0};
    double accepted[TOKENS] = {0};
    for (int64_t i = 0; i < DRAWS; ++i) {
      const uint64_t token = test_get(&self.out.expected, i);
      REQUIRE(token < TOKENS, "row %d", (int)i);
      ++drawn[token];
      accepted[token] += token == test_get(&self.drafts.expected, i);
    }
    for (int i = 0; i < TOKENS; ++i) {
      expect_share("drawn", i, drawn[i], DRAWS, i == 5 ? 0 : p[i] / 16);
      expect_share("accepted", i, accepted[i], DRAWS, i >= 4 ? 0 : fmin(p[i], q[i]) / 16);
    }
    destroy(&self);
  }
}

// Each fault alone, since in the sweeps the logits always have some.
Test(verify_drafts, refusals) {
  const op_case which = {2, 8, NBK_F16, NBK_I32, DENSE, &(settings){DRAFT_PROBS, 1, false}};
  check_op_options(&op, which);
  verify self;
  create(&self, which);
  nbk_verify_drafts_options options = {.struct_size = sizeof options,
                                       .draft_probs = &self.proposal.view,
                                       .draft_logits = &self.proposal.view};
  EXPECT_REFUSAL(call_op(&self, NULL, &options), NBK_INVALID, "give one");
  options.draft_logits = NULL;
  self.proposal.view.shape[1] = 7;
  EXPECT_REFUSAL(call_op(&self, NULL, &options), NBK_INVALID, "options->draft_probs has shape");
  self.proposal.view.shape[1] = 8;
  self.starts.view.shape[0] = 1;
  EXPECT_REFUSAL(call_op(&self, NULL, NULL), NBK_INVALID, "query_starts has shape");
  self.starts.view.shape[0] = 2;
  if (!test_on_gpu()) {
    for (int i = 0; i < DRAW_INPUTS; ++i)
      REQUIRE_OK(nbk_fill_constant(NULL, &self.draws.inputs[i].view, 1));
    REQUIRE_OK(nbk_fill_constant(NULL, &self.drafts.view, 8));
    EXPECT_REFUSAL(call_op(&self, NULL, NULL), NBK_INVALID, "drafts[0] is 8");
    REQUIRE_OK(nbk_fill_constant(NULL, &self.drafts.view, 7));
    REQUIRE_OK(nbk_fill_constant(NULL, &self.starts.view, 3));
    EXPECT_REFUSAL(call_op(&self, NULL, NULL), NBK_INVALID, "request 0 the rows from 3");
    REQUIRE_OK(nbk_fill_constant(NULL, &self.proposal.view, NAN));
    EXPECT_REFUSAL(call_op(&self, NULL, &options), NBK_INVALID, "draft_probs[0, 0] is NaN");
  }
  destroy(&self);
}
