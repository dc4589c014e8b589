// What nbk_moe refuses, and that it then writes nothing.
#include <stdlib.h>

#include "tests/kernels/moe/call.h"
#include "tests/support/op.h"

TestSuite(moe_refusal, .init = test_require_backend);

static moe_call call;

// Copies of the call's arguments, for a test to spoil.
static nbk_exec exec;
static nbk_view out, x, ids, weights, gate_bias, up_bias, down_bias, residual, norm, shared_gate;
static nbk_stack up, down;
static nbk_moe_options options;

static void reset(void) {
  exec = exec_with_workspace(NULL, &call.workspace);
  out = call.out.view;
  x = call.x.view;
  ids = call.ids.view;
  weights = call.weights.view;
  gate_bias = call.biases[0].view;
  up_bias = call.biases[1].view;
  down_bias = call.biases[2].view;
  residual = call.residual.view;
  norm = call.norm.view;
  shared_gate = call.shared_gate.view;
  up = call.up.stack;
  down = call.down.stack;
  options = (nbk_moe_options){sizeof options, 0,     &gate_bias,   &up_bias,           &down_bias,
                              &residual,      &norm, &shared_gate, .shared_experts = 1};
}

static const moe_case usual = {"plain", 4, 2, 3, 32, 8, 16, EVERY_STEP, .shared = 1};

static void set_up(void) {
  moe_call_init(&call, usual);
  test_directly(&call.call, 1);
  fill_with_noise(&call.out);
  reset();
}

static void check_nothing_written(void) {
  test_tensor_verify(&call.out, "a refused mixture");
  moe_call_destroy(&call);
}

#define REFUSED(change, status, words)                                                             \
  do {                                                                                             \
    change;                                                                                        \
    EXPECT_REFUSAL(nbk_moe(&exec, &out, &x, &ids, &weights, &up, &down, &options), status, words); \
    reset();                                                                                       \
  } while (0)

Test(moe_refusal, views) {
  set_up();
  EXPECT_REFUSAL(nbk_moe(&exec, NULL, &x, &ids, &weights, &up, &down, NULL), NBK_INVALID,
                 "nbk_moe: out is NULL");
  EXPECT_REFUSAL(nbk_moe(&exec, &out, NULL, &ids, &weights, &up, &down, NULL), NBK_INVALID,
                 "x is NULL");
  EXPECT_REFUSAL(nbk_moe(&exec, &out, &x, NULL, &weights, &up, &down, NULL), NBK_INVALID,
                 "ids is NULL");
  EXPECT_REFUSAL(nbk_moe(&exec, &out, &x, &ids, NULL, &up, &down, NULL), NBK_INVALID,
                 "weights is NULL");
  REFUSED(x.dtype = NBK_F32, NBK_UNSUPPORTED, "x is f32, and must be f16 or bf16");
  REFUSED(x.dtype = NBK_F16, NBK_UNSUPPORTED, "x is f16 and up is bf16");
  REFUSED(out.dtype = NBK_I32, NBK_UNSUPPORTED, "out is i32");
  REFUSED(ids.dtype = NBK_U32, NBK_UNSUPPORTED, "ids is u32, and must be i32 or i64");
  REFUSED(weights.dtype = NBK_I16, NBK_UNSUPPORTED, "weights is i16");
  REFUSED(norm.dtype = NBK_F8_E4M3, NBK_UNSUPPORTED, "options->norm is f8_e4m3");
  REFUSED(x.rank = 1, NBK_INVALID, "x has shape [4], and must have rank 2");
  REFUSED(x.shape[1] = 31, NBK_INVALID, "x has shape [4, 31], and must have 32");
  REFUSED(out.shape[0] = 3, NBK_INVALID, "out has shape [3, 16], and must have 4");
  REFUSED(out.shape[1] = 8, NBK_INVALID, "out has shape [4, 8], and must have 16");
  REFUSED(ids.shape[0] = 3, NBK_INVALID, "ids has shape [3, 2]");
  REFUSED(weights.shape[1] = 1, NBK_INVALID, "weights has shape [4, 1], and must have 2");
  REFUSED((ids.shape[1] = weights.shape[1] = 65, ids.strides[1] = weights.strides[1] = 0),
          NBK_TOO_LARGE, "65 choices; the limit is 64");
  REFUSED(gate_bias.shape[0] = 3, NBK_INVALID, "options->gate_bias has shape [3, 8]");
  REFUSED(up_bias.shape[1] = 7, NBK_INVALID, "options->up_bias has shape [4, 7]");
  REFUSED(down_bias.shape[1] = 8, NBK_INVALID, "options->down_bias has shape [4, 8]");
  REFUSED(residual.shape[0] = 1, NBK_INVALID, "options->residual has shape [1, 16]");
  REFUSED(norm.shape[0] = 16, NBK_INVALID, "options->norm has shape [16]");
  REFUSED(shared_gate.shape[0] = 1, NBK_INVALID, "options->shared_gate has shape [1]");
  check_nothing_written();
}

Test(moe_refusal, overlaps_and_workspace) {
  set_up();
  REFUSED(out.strides[0] = 0, NBK_INVALID, "may overlap itself");
  REFUSED(x.data = out.data, NBK_INVALID, "out and x overlap");
  // The same first element and strides, but x is wider.
  REFUSED((out = x, out.shape[1] = 16), NBK_INVALID, "out and x overlap");
  REFUSED(ids.data = out.data, NBK_INVALID, "out and ids overlap");
  REFUSED(weights.data = out.data, NBK_INVALID, "out and weights overlap");
  REFUSED(down_bias.data = out.data, NBK_INVALID, "out and options->down_bias overlap");
  REFUSED((residual = out, residual.offset = 1), NBK_INVALID, "out and options->residual overlap");
  REFUSED(out.data = (uint8_t *)call.down.buffer.view.data + 256, NBK_INVALID,
          "out and down overlap");
  REFUSED(exec.workspace = NULL, NBK_INVALID, "exec->workspace has 0 bytes");
  REFUSED(--exec.workspace_bytes, NBK_INVALID, "and this call needs");
  REFUSED(exec.workspace = x.data, NBK_INVALID, "exec->workspace and x overlap");
  if (test_on_gpu()) {
    REFUSED(ids = call.ids.expected, NBK_INVALID, "ids in unpinned host memory");
  } else {
    REFUSED(exec.stream = &exec, NBK_INVALID, "nothing is on a GPU");
    test_set(&ids, 5, 3);
    REFUSED((void)0, NBK_INVALID, "ids[2, 1] is 3, and there are 3 experts");
  }
  check_nothing_written();
}

Test(moe_refusal, options) {
  set_up();
  REFUSED(options.struct_size = 72, NBK_INVALID, "struct_size");
  REFUSED(options.flags = 1, NBK_UNSUPPORTED, "options->flags is 0x1");
  REFUSED(options.activation = 8, NBK_INVALID, "options->activation is 8");
  REFUSED(options.limit = -1, NBK_INVALID, "options->limit is -1");
  REFUSED(options.epsilon = NAN, NBK_INVALID, "options->epsilon is nan");
  REFUSED((options.epsilon = 1, options.norm = NULL), NBK_INVALID, "0 without options->norm");
  REFUSED(options.shared_experts = -1, NBK_INVALID, "options->shared_experts is -1");
  REFUSED(options.shared_experts = 5, NBK_INVALID, "the stacks have 4 experts");
  REFUSED(options.shared_experts = 0, NBK_INVALID, "shared_gate, but no shared expert");
  REFUSED(options.first_expert = -1, NBK_INVALID, "options->first_expert is -1");
  REFUSED(options.first_expert = INT32_MAX - 2, NBK_INVALID, "options->first_expert is");
  REFUSED(options.all_experts = -4, NBK_INVALID, "options->all_experts is -4");
  REFUSED((options.first_expert = 2, options.all_experts = 4), NBK_INVALID,
          "3 routed experts from id 2 on");
  check_nothing_written();
}

Test(moe_refusal, stacks) {
  set_up();
  EXPECT_REFUSAL(nbk_moe(&exec, &out, &x, &ids, &weights, NULL, &down, NULL), NBK_INVALID,
                 "up is NULL");
  REFUSED(down = (nbk_stack){0}, NBK_INVALID, "down was changed, or not made by nbk_stack_init");
  REFUSED(--up.experts, NBK_INVALID, "up was changed");
  REFUSED(--up.rows, NBK_INVALID, "up was changed");
  REFUSED(--up.columns, NBK_INVALID, "up was changed");
  for (int i = 0; i < COUNT_OF(up.opaque); ++i)
    REFUSED(up.opaque[i] ^= UINT64_C(1) << i % 64, NBK_INVALID, "up was changed");
  nbk_weight weight;
  REQUIRE_OK(nbk_weight_init(&weight, &x));
  REFUSED(memcpy(&up, &weight, sizeof up), NBK_INVALID, "up was changed");
  REFUSED(down = up, NBK_INVALID, "down is a gated stack");

  test_stack others[4];
  const stack_case cases[] = {{"plain", NBK_BF16, 3, 16, 8, .gating = UNGATED},
                              {"plain", NBK_BF16, 4, 16, 9, .gating = UNGATED},
                              {"plain", NBK_F16, 4, 16, 8, .gating = UNGATED},
                              {"plain", NBK_BF16, 4, 8, 32, .gating = UNGATED}};
  for (int i = 0; i < COUNT_OF(cases); ++i) test_stack_init(&others[i], cases[i]);
  REFUSED(down = others[0].stack, NBK_INVALID, "up has 4 experts and down 3");
  REFUSED(down = others[1].stack, NBK_INVALID, "up have 8 rows, and those of down 9 columns");
  REFUSED(down = others[2].stack, NBK_UNSUPPORTED, "x is bf16 and down is f16");
  REFUSED(up = others[3].stack, NBK_INVALID, "gate_bias, but up is not a gated stack");
  REFUSED((up = others[3].stack, options.limit = 1), NBK_INVALID, "needs both a gate and an up");
  for (int i = 0; i < COUNT_OF(cases); ++i) test_stack_destroy(&others[i]);
  check_nothing_written();
}

Test(moe_refusal, workspace_queries) {
  set_up();
  uint64_t bytes = 7;
  EXPECT_REFUSAL(nbk_moe_workspace(NULL, 1, 1, &up, &down, NULL), NBK_INVALID, "bytes is NULL");
  EXPECT_REFUSAL(nbk_moe_workspace(&bytes, 1, 1, &up, NULL, NULL), NBK_INVALID, "down is NULL");
  EXPECT_REFUSAL(nbk_moe_workspace(&bytes, -1, 1, &up, &down, NULL), NBK_INVALID, "tokens is -1");
  EXPECT_REFUSAL(nbk_moe_workspace(&bytes, 1, -2, &up, &down, NULL), NBK_INVALID, "choices is -2");
  EXPECT_REFUSAL(nbk_moe_workspace(&bytes, 1, 65, &up, &down, NULL), NBK_TOO_LARGE, "65 choices");
  test_stack many;
  test_stack_init(&many, (stack_case){"plain", NBK_BF16, 1088, 1, 1, UNGATED, .is_at_once = true});
  options = (nbk_moe_options){sizeof options, .shared_experts = 63};
  EXPECT_REFUSAL(nbk_moe_workspace(&bytes, 1, 1, &many.stack, &many.stack, &options), NBK_TOO_LARGE,
                 "1025 routed experts; the limit is 1024");
  options.shared_experts = 65;
  EXPECT_REFUSAL(nbk_moe_workspace(&bytes, 1, 1, &many.stack, &many.stack, &options), NBK_INVALID,
                 "from 0 to 64");
  test_stack_destroy(&many);
  cr_expect_eq(bytes, 7);
  uint64_t most;
  REQUIRE_OK(nbk_moe_workspace(&bytes, 1024, 64, &up, &down, NULL));
  REQUIRE_OK(nbk_moe_workspace(&most, INT64_MAX, 64, &up, &down, NULL));
  cr_expect_eq(bytes, most);
  check_nothing_written();
}
