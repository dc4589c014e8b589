// Bad ids and bad experts, and values that must stay with their own token.
#include "tests/kernels/moe/call.h"

TestSuite(moe_faults, .init = test_require_backend);

// For each of the GPU's two matmuls.
static const int64_t few_and_many[] = {11, 140};

static int64_t route_past_the_end(pair_to_route pair) {
  if (pair.token % 5 != 1 || pair.choice != pair.token % 2) return route_with_padding(pair);
  return pair.token % 3 ? pair.experts : INT32_MAX;
}

// As 32 bits, these would be the ids 1 and 0.
static int64_t route_past_32_bits(pair_to_route pair) {
  if (pair.token == 4) return INT64_MIN;
  return pair.token == 3 && pair.choice == 1 ? (INT64_C(1) << 32) + 1 : route_evenly(pair);
}

Test(moe_faults, bad_ids) {
  const int64_t tokens[] = {7, 11, 140};  // The first needs no sort.
  for (int i = 0; i < COUNT_OF(tokens); ++i) {
    moe_case which = {
        "i4 g32", tokens[i], 3, 4, 64, 24, 40, EVERY_STEP, .route = route_past_the_end};
    check_moe(which, test_directly);
    // The id after the last routed expert's does not reach a shared one.
    which.shared = 1;
    check_moe(which, test_directly);
    which.first_expert = 1;
    which.all_experts = 7;
    which.out = NBK_BF16;
    check_moe(which, test_directly);
    which.flags |= WIDE_IDS;
    which.route = route_past_32_bits;
    check_moe(which, test_directly);
  }
}

static void spoil_tokens(const moe_call *call) {
  set_value_at(&call->x.expected, 0, call->which.k - 1, NAN);
  set_value_at(&call->x.expected, 3, 0, NAN);
  set_value_at(&call->weights.expected, 5, 1, NAN);
  set_value_at(&call->shared_gate.expected, 0, 7, NAN);
}

Test(moe_faults, nan_stays_in_its_token) {
  const char *const schemes[] = {"plain", "mxfp4", "u4 g32 offsets", "i4 g24"};
  for (int i = 0; i < 2 * COUNT_OF(schemes); ++i) {
    check_moe((moe_case){schemes[i / 2], few_and_many[i % 2], 2, 3, 75, 37, 24,
                         HAS_NAN | SHARED_GATE | (i / 2 % 2 ? NORM : 0),
                         i < 4 ? NBK_ACTIVATION_SWIGLU_OAI : NBK_ACTIVATION_RELU2, .shared = 1,
                         .edit_inputs = spoil_tokens},
              test_directly);
  }
  check_moe((moe_case){"mxfp4", 8, 2, 3, 72, 40, 24, HAS_NAN | SHARED_GATE | NORM, .shared = 1,
                       .edit_inputs = spoil_tokens},
            test_directly);
}

static const nbk_view *part_of(const test_stack *stack, int32_t expert, int matrix, int part) {
  return &test_stack_matrix(stack, expert, matrix).source->parts[part].expected;
}

static void change_table(moe_call *call, const test_stack *stack, int matrix) {
  set_value_at(part_of(stack, 2, matrix, TABLE), 0, 15, 2);
  call->spoiled_expert = 2;
  call->spoiled_fault = NBK_FAULT_CODE_TABLE;
}

static void change_gates_table(moe_call *call) { change_table(call, &call->up, 0); }
static void change_ups_table(moe_call *call) { change_table(call, &call->up, 1); }
static void change_downs_table(moe_call *call) { change_table(call, &call->down, 0); }

static void change_ups_index(moe_call *call) {
  const nbk_view *index = part_of(&call->up, 2, 1, GROUP_INDEX);
  const uint64_t group = code_at(index, 0, 0);
  int64_t other = index->shape[0] - 1;
  while (code_at(index, 0, other) == group) --other;
  set_code_at(index, 0, 0, code_at(index, 0, other));
  set_code_at(index, 0, other, group);
  call->spoiled_expert = 2;
  call->spoiled_fault = NBK_FAULT_INDEX;
}

static int64_t route_to_the_first_two(pair_to_route pair) { return (pair.token + pair.choice) % 2; }

// The CPU refuses them even with a status word.
static void expect_refusal(moe_call *call, const char *words) {
  call->call.fill(&call->call, NULL);
  for (test_tensor **input = call->call.inputs; *input; ++input) test_tensor_upload(*input);
  test_tensor before = call->out;
  before.estimates = NULL;
  test_tensor_upload(&before);
  uint32_t word = 0;
  nbk_exec exec = nbk_exec_on(NULL);
  exec.device_status = &word;
  EXPECT_REFUSAL(call->call.run(&call->call, &exec), NBK_INVALID, words);
  test_tensor_verify(&before, call->call.label);
}

Test(moe_faults, experts_whose_tables_or_indices_differ) {
  const struct {
    const char *scheme;
    void (*edit)(moe_call *);
    const char *words;
  } cases[] = {{"nf4", change_gates_table, "a table of expert 2 of up differs"},
               {"table8 g64", change_ups_table, "a table of expert 2 of up differs"},
               {"nf4", change_downs_table, "a table of expert 2 of down differs"},
               {"u8 act-order", change_ups_index, "expert 2 have different group indices"}};
  for (int i = 0; i < 2 * COUNT_OF(cases); ++i) {
    moe_case which = {cases[i / 2].scheme,
                      few_and_many[i % 2],
                      2,
                      4,
                      128,
                      40,
                      24,
                      .gating = APART,
                      .edit_stacks = cases[i / 2].edit};
    moe_call call;
    moe_call_init(&call, which);
    if (test_on_gpu()) {
      test_directly(&call.call, 1);
    } else {
      expect_refusal(&call, cases[i / 2].words);
    }
    moe_call_destroy(&call);
    which.route = route_to_the_first_two;
    check_moe(which, test_directly);
  }
}

Test(moe_faults, a_bad_group_index_spoils_only_its_expert) {
  for (int i = 0; i < 2 * COUNT_OF(few_and_many); ++i) {
    moe_call call;
    moe_call_init(&call,
                  (moe_case){"u8 act-order", few_and_many[i % 2], 2, 4, 96, 64, 24, .flags = 0});
    test_stack *stack = i < 2 ? &call.up : &call.down;
    const nbk_view *index = part_of(stack, 1, 0, GROUP_INDEX);
    const uint64_t group = code_at(index, 0, 5);
    set_code_at(index, 0, 5, 3);
    EXPECT_REFUSAL(test_stack_pack(stack, NULL), NBK_INVALID,
                   test_on_gpu() ? "a group index" : "in->group_index[5] is 3");
    // The CPU has kept the expert as it was.
    set_code_at(index, 0, 5, group);
    if (test_on_gpu()) call.spoiled_expert = 1;
    test_directly(&call.call, 1);
    moe_call_destroy(&call);
  }
}
