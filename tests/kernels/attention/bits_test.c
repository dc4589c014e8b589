// A request's results depend on its own queries and cached values only.
#include <inttypes.h>

#include "tests/kernels/attention/call.h"

TestSuite(attention_bits, .init = test_require_backend);

// clang-format off
static const attention_case models[] = {
    {NULL, "bf16", NULL, 128, 2, 4, .flags = 0},
    {NULL, "f16", NULL, 64, 2, 7, .flags = SINKS | SLOPES},
    {NULL, "e4m3", NULL, 256, 1, 8, .soft_cap = 20},
    {NULL, "i8 zeros", NULL, 80, 2, 1, .flags = BASE_2, .q = NBK_F16},
    {NULL, "u4", NULL, 128, 1, 3, .window = 200},
    {NULL, "u4 g32", NULL, 64, 2, 4, .flags = 0},
    {NULL, "u4 fractions", NULL, 192, 1, 2, .out = NBK_BF16},
    {NULL, "e4m3 token", "u4 bytes", 96, 1, 8, .flags = 0},
    {NULL, "e4m3 head", "i4 g8", 32, 3, 5, .v_size = 64},
    {NULL, "e5m2 g16", "bf16", 40, 1, 12, .flags = NOT_CAUSAL},
    {NULL, "i4 token", NULL, 32, 1, 2, HADAMARD, .mask = TREE},
    {NULL, "e4m3 g32", NULL, 72, 1, 2, ALIASED, .v_size = 64, .tail = 8},
};
// clang-format on

// A call with one request, whose results the oracle has checked.
static void run_alone(attention_call *alone, int model, const char *request) {
  attention_case which = models[model];
  which.requests = request;
  which.seed = (uint64_t)model;
  attention_call_init(alone, which);
  test_directly(&alone->call, 0);
}

static void compare(const nbk_view *wanted, const nbk_view *got, int64_t first_token,
                    const char *label) {
  const int64_t count = nbk_view_count(wanted);
  const int64_t shift = first_token * (count / wanted->shape[0]);
  int64_t misses = 0;
  int64_t first = 0;
  for (int64_t i = count - 1; i >= 0; --i) {
    if (test_get(wanted, i) == test_get(got, shift + i)) continue;
    ++misses;
    first = i;
  }
  EXPECT(misses == 0, "%s: element %" PRId64 " of %s is %a, but %a alone; %" PRId64 " differ",
         label, first, wanted->rank == 3 ? "out" : "lse", attention_value(got, shift + first),
         attention_value(wanted, first), misses);
}

// The same request's queries start at `first_token` in the other call.
static void expect_same_bits(const attention_call *alone, attention_case other,
                             int64_t first_token) {
  attention_call call;
  other.flags |= UNCHECKED;
  attention_call_init(&call, other);
  test_directly(&call.call, 0);
  compare(&alone->out.expected, &call.out.expected, first_token, call.call.label);
  if (call.options.lse)
    compare(&alone->lse.expected, &call.lse.expected, first_token, call.call.label);
  attention_call_destroy(&call);
}

static void expect_same_among(const attention_call *alone, const char *requests,
                              int64_t first_token) {
  attention_case other = alone->which;
  other.requests = requests;
  expect_same_bits(alone, other, first_token);
}

Test(attention_bits, alone_or_in_any_batch) {
  for (int i = 0; i < COUNT_OF(models); ++i) {
    attention_call alone;
    run_alone(&alone, i, "8192");
    expect_same_among(&alone, "30*20 300*3 8192 0*9 70*30 1000", 23);
    expect_same_among(&alone, "90:40 8192", 40);
    attention_call_destroy(&alone);

    run_alone(&alone, i, "700:3");
    expect_same_among(&alone, "20:3*2 700:3 2000:3", 6);
    expect_same_among(&alone, "5:0*7 700:3", 0);
    expect_same_among(&alone, "5*270 700:3 400:300", 270);
    attention_call_destroy(&alone);

    run_alone(&alone, i, "77");
    expect_same_among(&alone, "900 77", 1);
    expect_same_among(&alone, "77 900:9", 0);
    attention_call_destroy(&alone);
  }
}

Test(attention_bits, under_a_mask_alone_or_in_any_batch) {
  for (mask_kind mask = TREE; mask < MASK_KINDS; ++mask) {
    attention_call alone;
    attention_call_init(&alone, (attention_case){"530:40", "bf16", NULL, 32, 1, 3, .mask = mask});
    test_directly(&alone.call, 0);
    expect_same_among(&alone, "9*140 530:40 200:100", 140);
    expect_same_among(&alone, "90:40 530:40", 40);
    attention_call_destroy(&alone);
  }
}

Test(attention_bits, with_any_pages_and_table) {
  const attention_case changes[] = {
      {.page_seed = 1},
      {.page_size = 1},
      {.page_size = 4, .flags = ZEROED},
      {.page_size = 17, .order = HEAD_MAJOR},
      {.page_size = 256, .order = INTERLEAVED},
      {.page_size = UNPAGED, .order = GAPS},
      {.flags = CSR},
      {.flags = CSR | WIDE | RAGGED | NO_LSE, .page_size = 5},
      {.flags = CONSTANT, .max_length = 621},
      {.flags = SMALL_WORKSPACE},
      {.flags = NO_WORKSPACE},
      {.page_size = 4096, .max_length = 1 << 30},
  };
  for (int i = 0; i < 2 * COUNT_OF(models); ++i) {
    attention_call alone;
    run_alone(&alone, i / 2, i % 2 ? "621:4" : "621");
    for (const attention_case *change = changes; change < changes + COUNT_OF(changes); ++change) {
      attention_case other = alone.which;
      other.page_seed = change->page_seed;
      other.page_size = change->page_size;
      other.order = change->order;
      other.max_length = change->max_length;
      other.flags |= change->flags;
      expect_same_bits(&alone, other, 0);
    }
    attention_call_destroy(&alone);
  }
}

Test(attention_bits, with_any_strides_and_alignment) {
  for (int i = 0; i < 2 * COUNT_OF(models); ++i) {
    attention_call alone;
    run_alone(&alone, i / 2, i % 2 ? "150:3" : "150");
    attention_case other = alone.which;
    other.moved = MOVE_ALL;
    for (other.shift = 0; other.shift < 8; ++other.shift) expect_same_bits(&alone, other, 0);
    for (other.moved = 1; other.moved < MOVE_ALL; other.moved *= 2) {
      other.shift = i % 2 == i / 2 % 2 ? 0 : 1 + i % 7;
      expect_same_bits(&alone, other, 0);
    }
    attention_call_destroy(&alone);
  }
}

// The workspace keeps what the run before left in it, and the outputs start as NaN.
Test(attention_bits, on_every_run) {
  for (int i = 0; i < COUNT_OF(models); ++i) {
    attention_call call;
    run_alone(&call, i, i % 2 ? "1500:3 200:1 600:8" : "1500 200 600");
    test_tensor *outputs[] = {&call.out, &call.lse};
    attention_call_pin(&call);
    for (int run = 0; run < (test_on_gpu() ? 100 : 2); ++run) {
      for (int j = 0; j < 2; ++j) REQUIRE_OK(nbk_fill_constant(NULL, &outputs[j]->view, NAN));
      REQUIRE_OK(call.call.run(&call.call, NULL));
      for (int j = 0; j < 2; ++j) test_tensor_verify(outputs[j], call.call.label);
    }
    attention_call_destroy(&call);
  }
}
