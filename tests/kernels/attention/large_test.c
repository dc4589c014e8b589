// Offsets past 2^31 elements. Only the memory in use is touched.
#include "tests/kernels/attention/call.h"

TestSuite(large_attention, .init = test_require_backend);

enum { PAGES = 7769, PAGE_SIZE = 480, PAGE_STRIDE = PAGE_SIZE * 576, MOST_POOLS = 8 };

typedef struct pools {
  nbk_tensor list[MOST_POOLS];
  int count;
} pools;

// Like `view`, but with `count` indices along its first axis, which are `stride` apart.
static nbk_view spread(pools *self, const nbk_view *view, int64_t count, int64_t stride) {
  nbk_tensor *pool = &self->list[self->count++];
  const int64_t elements = (count - 1) * stride + view->strides[0];
  REQUIRE_OK(nbk_tensor_create(pool, view->dtype, test_device(), 1, &elements, NULL));
  nbk_view wide = *view;
  wide.data = pool->view.data;
  wide.shape[0] = count;
  wide.strides[0] = stride;
  return wide;
}

static void copy_index(const nbk_view *out, int64_t to, const nbk_view *in, int64_t from) {
  const nbk_view target = test_index(out, to);
  const nbk_view source = test_index(in, from);
  REQUIRE_OK(nbk_copy(NULL, &target, &source));
}

// Later runs must give the bits of this one, which the oracle has checked.
static void run_first(attention_call *call, attention_case which) {
  attention_call_init(call, which);
  test_directly(&call->call, 1);
  attention_call_pin(call);
}

static void run_again(attention_call *call) {
  REQUIRE_OK(nbk_fill_constant(NULL, &call->out.view, NAN));
  REQUIRE_OK(call->call.run(&call->call, NULL));
}

static void finish(attention_call *call, pools *memory) {
  attention_call_destroy(call);
  for (int i = 0; i < memory->count; ++i) nbk_tensor_destroy(&memory->list[i]);
}

static void check_pages(const char *k, const char *v) {
  const int64_t places[] = {0, 7767, 7768};
  attention_call call;
  pools memory = {0};
  run_first(&call, (attention_case){"470", k, v, 96, 6, 2, .page_size = PAGE_SIZE});
  const int64_t page = test_get_index(&call.entries.expected, 0);
  nbk_view *parts[] = {&call.k.cache.data, &call.k.cache.scales, &call.k.cache.zero_points,
                       &call.v.cache.data, &call.v.cache.scales, &call.v.cache.zero_points};
  for (int i = 0; i < COUNT_OF(parts); ++i) {
    if (parts[i]->rank < 4) continue;
    const nbk_view wide = spread(&memory, parts[i], PAGES, PAGE_STRIDE);
    for (int j = 0; j < COUNT_OF(places); ++j) copy_index(&wide, places[j], parts[i], page);
    *parts[i] = wide;
  }
  for (int i = 0; i < COUNT_OF(places); ++i) {
    test_set(&call.entries.expected, 0, (uint64_t)places[i]);
    test_tensor_upload(&call.entries);
    run_again(&call);
    test_tensor_verify(&call.out, call.call.label);
  }
  finish(&call, &memory);
}

Test(large_attention, pages_past_two_to_the_31) {
  check_pages("e4m3", "e4m3 head");
  check_pages("i4", "i4 zeros");
  if (test_on_gpu()) check_pages("bf16", "bf16");
}

// A GPU writes the long request from partial sums, and the short one directly.
Test(large_attention, tokens_past_two_to_the_31) {
  const char *const batches[] = {"20 300", "300 20"};
  for (int i = 0; i < COUNT_OF(batches); ++i) {
    attention_call call;
    pools memory = {0};
    run_first(&call, (attention_case){batches[i], "bf16", NULL, 64, 2, 2, .out = NBK_BF16});
    const int64_t stride = (INT64_C(1) << 31) + 64;
    const nbk_view q = call.q.view;
    const nbk_view out = call.out.view;
    call.q.view = spread(&memory, &q, 2, stride);
    call.out.view = spread(&memory, &out, 2, stride);
    for (int token = 0; token < 2; ++token) copy_index(&call.q.view, token, &q, token);
    run_again(&call);
    for (int token = 0; token < 2; ++token) copy_index(&out, token, &call.out.view, token);
    call.out.view = out;
    test_tensor_verify(&call.out, call.call.label);
    finish(&call, &memory);
  }
}
