// A token's bits, which nothing but its own data may change.
#include <inttypes.h>

#include "tests/kernels/moe/call.h"

TestSuite(moe_bits, .init = test_require_backend);

// After a check against the oracle, the expected view of `out` holds the bits that the op gave.
static void start(moe_call *call, moe_case which) {
  moe_call_init(call, which);
  test_directly(&call->call, 1);
}

static void expect_same(const moe_call *whole, const nbk_view *got, int64_t first,
                        const char *label) {
  const nbk_view *wanted = &whole->out.expected;
  int64_t misses = 0;
  int64_t row = 0;
  int64_t column = 0;
  for (int64_t i = nbk_view_count(got) - 1; i >= 0; --i) {
    if (test_get(got, i) == test_get(wanted, first * got->shape[1] + i)) continue;
    ++misses;
    row = i / got->shape[1];
    column = i % got->shape[1];
  }
  EXPECT(misses == 0,
         "%s: as a batch of %" PRId64 " from token %" PRId64 ", [%" PRId64 ", %" PRId64
         "] is %a, and was %a; %" PRId64 " differ",
         label, got->shape[0], first, first + row, column, value_at(got, row, column),
         value_at(wanted, first + row, column), misses);
}

// Runs some of the tokens again, in the workspace of all of them.
static void expect_same_in_batch(const moe_call *call, int64_t first, int64_t count) {
  const nbk_exec exec = exec_with_workspace(NULL, &call->workspace);
  const nbk_view x = nbk_view_range(call->x.view, 0, first, count);
  const nbk_view ids = nbk_view_range(call->ids.view, 0, first, count);
  const nbk_view weights = nbk_view_range(call->weights.view, 0, first, count);
  const nbk_view residual = nbk_view_range(call->residual.view, 0, first, count);
  const nbk_view shared_gate = nbk_view_range(call->shared_gate.view, 0, first, count);
  nbk_moe_options options = call->options;
  if (options.residual) options.residual = &residual;
  if (options.shared_gate) options.shared_gate = &shared_gate;
  test_tensor out = test_tensor_create(call->which.out, CONTIGUOUS(count, call->which.n));
  surround(&out, 0);
  test_tensor_upload(&out);
  REQUIRE(nbk_moe(&exec, &out.view, &x, &ids, &weights, &call->up.stack, &call->down.stack,
                  &options) == NBK_OK,
          "%s: %s", call->call.label, nbk_last_error());
  test_tensor_verify_guards(&out, call->call.label);
  expect_same(call, &out.expected, first, call->call.label);
  test_tensor_destroy(&out);
}

static void check_batches(moe_case which) {
  const int64_t batches[][2] = {{0, 1},   {77, 1},  {5, 2},   {1, 8},    {100, 9},   {13, 16},
                                {50, 17}, {31, 24}, {90, 25}, {5, 55},   {7, 70},    {1, 129},
                                {2, 161}, {9, 300}, {3, 777}, {1, 2047}, {700, 2300}};
  moe_call call;
  start(&call, which);
  for (int i = 0; i < COUNT_OF(batches); ++i) {
    if (batches[i][0] + batches[i][1] <= which.tokens)
      expect_same_in_batch(&call, batches[i][0], batches[i][1]);
  }
  expect_same_in_batch(&call, which.tokens - 1, 1);
  moe_call_destroy(&call);
}

Test(moe_bits, alone_and_in_every_batch) {
  const bool is_large = test_on_gpu();
  for (int i = 0; moe_kinds[i / 2]; ++i) {
    check_batches((moe_case){moe_kinds[i / 2], is_large ? 3000 : 130, 2, 6, is_large ? 1184 : 160,
                             is_large ? 416 : 40, is_large ? 150 : 20, i % 3 ? 0 : EVERY_STEP,
                             i % 5 ? NBK_ACTIVATION_SILU : NBK_ACTIVATION_SWIGLU_OAI,
                             .shared = i % 3 == 0, .route = route_skewed,
                             .x = i % 2 ? NBK_F16 : NBK_BF16, .seed = (uint64_t)i});
  }
}

Test(moe_bits, every_scheme) {
  const bool is_large = test_on_gpu();
  for (int i = 0; weight_schemes[i].name; ++i) {
    moe_call call;
    start(&call, (moe_case){weight_schemes[i].name, is_large ? 200 : 20, 2, 3, 400,
                            is_large ? 272 : 40, 24, .gating = i % GATINGS, .seed = (uint64_t)i});
    expect_same_in_batch(&call, 11, 1);
    expect_same_in_batch(&call, 1, 19);
    moe_call_destroy(&call);
  }
}

// A chunk has 1,024 of these tokens on a GPU, and 32 on the CPU.
Test(moe_bits, across_chunks) {
  check_batches((moe_case){"i4 g32", test_on_gpu() ? 3100 : 130, 63, 40, 64, 32, 24, EVERY_STEP,
                           .shared = 1, .route = route_with_padding});
}

Test(moe_bits, any_strides_and_alignment) {
  const char *const names[] = {"plain", "mxfp4", "i8 g16 offsets", "i4 g24"};
  for (int i = 0; i < 2 * COUNT_OF(names); ++i) {
    moe_case which = {names[i / 2], i % 2 ? 70 : 5, 2, 3, 304, 48, 24, EVERY_STEP, .shared = 1};
    moe_call dense;
    start(&dense, which);
    for (placement where = PADDED; where < PLACEMENTS; ++where) {
      which.x_at = which.stack_at = which.out_at = which.rest_at = where;
      which.flags ^= WIDE_IDS;
      moe_call other;
      start(&other, which);
      expect_same(&dense, &other.out.expected, 0, other.call.label);
      moe_call_destroy(&other);
    }
    moe_call_destroy(&dense);
  }
}

// The CPU has one thread, and nothing to race.
Test(moe_bits, run_after_run) {
  moe_call call;
  start(&call, (moe_case){"i4 g128", 300, 4, 8, 256, 64, 64, .x = NBK_F16});
  for (int i = 0; i < (test_on_gpu() ? 300 : 2); ++i)
    expect_same_in_batch(&call, 0, i % 2 ? 300 : 16);
  moe_call_destroy(&call);
}
