// What nbk_attention refuses, and what its workspace query promises.
#include <inttypes.h>

#include "tests/kernels/attention/call.h"

TestSuite(attention_refusal, .init = test_require_backend);

typedef struct arguments {
  nbk_view out, q, starts, sinks, slopes, lse, mask;
  nbk_cache k, v;
  nbk_page_table table;
  nbk_attention_options options;
  nbk_exec exec;
} arguments;

static attention_call sound;

static void set_up(void) {
  attention_call_init(
      &sound, (attention_case){"300:2 9:1", "i8 head", "u4", 16, 2, 3, .flags = SINKS | SLOPES,
                               .v_size = 24, .mask = TREE});
  test_directly(&sound.call, 1);
  attention_call_pin(&sound);
}

// No refused call has written anything.
static void tear_down(void) {
  test_tensor_verify(&sound.out, "after the refusals");
  test_tensor_verify(&sound.lse, "after the refusals");
  attention_call_destroy(&sound);
}

static void copy_arguments(arguments *a) {
  *a = (arguments){sound.out.view,    sound.q.view,   sound.starts.view, sound.sinks.view,
                   sound.slopes.view, sound.lse.view, sound.mask.view,   sound.k.cache,
                   sound.v.cache,     sound.table,    sound.options,     nbk_exec_on(NULL)};
  a->options.query_starts = &a->starts;
  a->options.sinks = &a->sinks;
  a->options.slopes = &a->slopes;
  a->options.lse = &a->lse;
  a->options.mask = &a->mask;
  a->exec.workspace = sound.workspace.view.data;
  a->exec.workspace_bytes = (uint64_t)sound.workspace.view.shape[0];
}

static nbk_status attend(const arguments *a) {
  return nbk_attention(&a->exec, &a->out, &a->q, &a->k, &a->v, &a->table, &a->options);
}

static nbk_status query(const arguments *a, uint64_t *bytes) {
  return nbk_attention_workspace(bytes, &a->q, &a->k, &a->v, &a->table, &a->options);
}

// NOLINTBEGIN(bugprone-macro-parentheses): `change` is a statement.
#define AFTER(change, status, words)           \
  do {                                         \
    arguments a;                               \
    copy_arguments(&a);                        \
    change;                                    \
    EXPECT_REFUSAL(attend(&a), status, words); \
  } while (0)
// NOLINTEND(bugprone-macro-parentheses)

// Every index along the axis is the same memory.
static void stretch(nbk_view *view, int32_t axis, int64_t extent) {
  view->shape[axis] = extent;
  view->strides[axis] = 0;
}

static void stretch_pages(arguments *a, int64_t pages) {
  nbk_view *views[] = {&a->k.data, &a->v.data, &a->v.scales, &a->v.zero_points};
  for (int i = 0; i < COUNT_OF(views); ++i) stretch(views[i], 0, pages);
}

static void stretch_batch(arguments *a, int64_t batch) {
  stretch(&a->table.pages, 0, batch);
  stretch(&a->table.lengths, 0, batch);
  stretch(&a->starts, 0, batch + 1);
}

// The views reach past their memory.
static void give_tail(nbk_cache *cache, int64_t count) {
  cache->tail = cache->data;
  cache->tail.dtype = NBK_BF16;
  cache->tail.shape[3] = count;
  cache->data.dtype = NBK_F8_E4M3;
  cache->data.shape[3] = 64;
}

static void refuse_heads(void) {
  AFTER(a.k.data.shape[3] = 12, NBK_UNSUPPORTED, "k_cache->data has heads of 12");
  AFTER(a.v.data.shape[3] = 520, NBK_UNSUPPORTED, "v_cache->data has heads of 520");
  AFTER(a.k.data.shape[3] = 584, NBK_UNSUPPORTED, "584, which must be a multiple of 8 up to 576");
  AFTER(give_tail(&a.k, 4), NBK_UNSUPPORTED, "heads of 68 with its tail");
  AFTER(give_tail(&a.k, 520), NBK_UNSUPPORTED, "heads of 584 with its tail");
  AFTER(give_tail(&a.k, 8), NBK_INVALID, "must have 72 along axis 2");
  AFTER((a.v = a.k, give_tail(&a.v, 8)), NBK_UNSUPPORTED, "v_cache has a tail");
  AFTER(a.v.flags = NBK_CACHE_HADAMARD, NBK_UNSUPPORTED, "v_cache has NBK_CACHE_HADAMARD");
}

static void refuse_inputs(void) {
  AFTER(a.k.data.shape[0] = 1, NBK_INVALID, "must agree in pages, page size and heads");
  AFTER(a.k.data.shape[1] = 8, NBK_INVALID, "must agree in pages, page size and heads");
  AFTER(a.k.data.shape[2] = a.k.scales.shape[0] = 1, NBK_INVALID, "must agree in pages");
  AFTER(a.k.data.dtype = NBK_F32, NBK_UNSUPPORTED, "k_cache->data is f32");
  AFTER(a.v.zero_points = (nbk_view){0}, NBK_INVALID, "needs zero points");
  AFTER(a.table.lengths.dtype = NBK_U32, NBK_UNSUPPORTED, "table->lengths is u32");
  AFTER(a.q.dtype = NBK_F32, NBK_UNSUPPORTED, "q is f32, and must be f16 or bf16");
  AFTER(a.q.rank = 2, NBK_INVALID, "must have rank 3");
  AFTER(a.q.shape[2] = 8, NBK_INVALID, "must have 16 along axis 2");
  AFTER(a.q.shape[1] = 5, NBK_INVALID, "q has 5 heads");
  AFTER(a.q.shape[1] = 0, NBK_INVALID, "q has 0 heads");
  AFTER(stretch_pages(&a, INT64_C(1) << 31), NBK_TOO_LARGE, "the number of pages is 2147483648");
  AFTER(stretch_batch(&a, (1 << 30) + 1), NBK_TOO_LARGE, "the batch is 1073741825");
  AFTER(stretch(&a.q, 0, 1 << 28), NBK_TOO_LARGE, "q's tokens * heads is 1610612736");
}

static void refuse_options(void) {
  AFTER(a.options.struct_size = 8, NBK_INVALID, "options");
  AFTER(a.options.flags = 16, NBK_UNSUPPORTED, "options->flags is 0x10");
  AFTER(a.options.window = -1, NBK_INVALID, "options->window is -1");
  AFTER(a.options.max_length = -1, NBK_INVALID, "options->max_length is -1");
  AFTER(a.options.max_length = (1 << 30) + 1, NBK_TOO_LARGE, "options->max_length is 1073741825");
  AFTER(a.options.scale = -1, NBK_INVALID, "options->scale is -1");
  AFTER(a.options.scale = NAN, NBK_INVALID, "options->scale is");
  AFTER(a.options.soft_cap = 3e38F, NBK_UNSUPPORTED, "from 1e-30 to 1e30");
  AFTER(a.options.soft_cap = 1e-40F, NBK_UNSUPPORTED, "from 1e-30 to 1e30");
  AFTER(a.options.soft_cap = INFINITY, NBK_INVALID, "options->soft_cap is inf");
  AFTER(a.options.flags = NBK_ATTENTION_NOT_CAUSAL, NBK_UNSUPPORTED, "mask needs causal");
  AFTER((a.options.flags = NBK_ATTENTION_NOT_CAUSAL, a.options.mask = NULL), NBK_UNSUPPORTED,
        "slopes needs causal");
  AFTER(a.mask.dtype = NBK_F32, NBK_UNSUPPORTED, "options->mask is f32, and must be i32 or u32");
  AFTER(a.mask.rank = 1, NBK_INVALID, "options->mask has shape [3], and must have rank 2");
  AFTER(a.mask.shape[0] = 2, NBK_INVALID, "options->mask has shape [2, 1], and must have 3");
  AFTER(a.options.query_starts = NULL, NBK_INVALID, "3 tokens, which 2 requests cannot share");
  AFTER((a.options.query_starts = NULL, stretch_batch(&a, 0)), NBK_INVALID, "which 0 requests");
  AFTER(a.starts.shape[0] = 2, NBK_INVALID, "must have 3 along axis 0");
  AFTER(a.starts.dtype = NBK_F32, NBK_UNSUPPORTED, "options->query_starts is f32");
  AFTER(a.sinks.shape[0] = 2, NBK_INVALID, "options->sinks has shape [2]");
  AFTER(a.slopes.dtype = NBK_I32, NBK_UNSUPPORTED, "options->slopes is i32");
}

static void refuse_outputs(void) {
  AFTER(a.out.dtype = NBK_I32, NBK_UNSUPPORTED, "out is i32");
  AFTER(a.out.shape[0] = 2, NBK_INVALID, "must have 3 along axis 0");
  AFTER(a.out.shape[2] = 16, NBK_INVALID, "must have 24 along axis 2");
  AFTER(a.out.strides[1] = 0, NBK_INVALID, "may overlap itself");
  AFTER(a.q.data = a.out.data, NBK_INVALID, "out and q overlap");
  AFTER(a.mask.data = a.out.data, NBK_INVALID, "out and options->mask overlap");
  AFTER(a.lse.dtype = NBK_F16, NBK_UNSUPPORTED, "options->lse is f16, and must be f32");
  AFTER(a.lse.shape[1] = 2, NBK_INVALID, "must have 6 along axis 1");
  AFTER(a.lse.data = a.out.data, NBK_INVALID, "out and options->lse overlap");
  if (!test_on_gpu()) return;
  AFTER(a.exec.workspace = a.out.data, NBK_INVALID, "exec->workspace and");
  AFTER(a.sinks = sound.sinks.expected, NBK_INVALID, "options->sinks in unpinned host memory");
}

static void refuse_nulls(void) {
  arguments a;
  uint64_t bytes;
  copy_arguments(&a);
  EXPECT_REFUSAL(nbk_attention(NULL, NULL, &a.q, &a.k, &a.v, &a.table, &a.options), NBK_INVALID,
                 "out is NULL");
  EXPECT_REFUSAL(nbk_attention(NULL, &a.out, NULL, &a.k, &a.v, &a.table, NULL), NBK_INVALID,
                 "q is NULL");
  EXPECT_REFUSAL(nbk_attention(NULL, &a.out, &a.q, &a.k, NULL, &a.table, NULL), NBK_INVALID,
                 "v_cache is NULL");
  EXPECT_REFUSAL(nbk_attention_workspace(&bytes, &a.q, &a.k, &a.v, NULL, NULL), NBK_INVALID,
                 "table is NULL");
  EXPECT_REFUSAL(query(&a, NULL), NBK_INVALID, "bytes is NULL");
}

Test(attention_refusal, arguments) {
  set_up();
  refuse_heads();
  refuse_inputs();
  refuse_options();
  refuse_outputs();
  refuse_nulls();
  tear_down();
}

// Tokens, requests, table entries and max_length. The views reach far past their memory.
static uint64_t workspace_for(const int64_t *sizes) {
  arguments a;
  uint64_t bytes;
  copy_arguments(&a);
  a.options.mask = NULL;
  stretch(&a.q, 0, sizes[0]);
  stretch_batch(&a, sizes[1]);
  a.table.pages.shape[1] = sizes[2];
  a.options.max_length = sizes[3];
  REQUIRE_OK(query(&a, &bytes));
  return bytes;
}

Test(attention_refusal, a_workspace_serves_smaller_calls) {
  const int64_t steps[] = {1, 2, 9, 130, 1000, 100000};
  const int last = COUNT_OF(steps) - 1;
  set_up();
  for (int i = 0; i < last * last * last * last; ++i) {
    const int at[] = {i % last, i / last % last, i / last / last % last, i / last / last / last};
    int64_t sizes[] = {steps[at[0]], steps[at[1]], steps[at[2]], steps[at[3]]};
    const uint64_t bytes = workspace_for(sizes);
    EXPECT(bytes == 0 || test_on_gpu(), "the CPU asks for %" PRIu64 " bytes", bytes);
    for (int axis = 0; axis < COUNT_OF(sizes); ++axis) {
      sizes[axis] = steps[at[axis] + 1];
      EXPECT(workspace_for(sizes) >= bytes, "case %d needs less with a larger size %d", i, axis);
      sizes[axis] = steps[at[axis]];
    }
  }
  tear_down();
}

static void expect_same_result(attention_call *call) {
  REQUIRE_OK(nbk_fill_constant(NULL, &call->out.view, NAN));
  REQUIRE_OK(call->call.run(&call->call, NULL));
  test_tensor_verify(&call->out, call->call.label);
}

Test(attention_refusal, a_mask_of_no_words_or_past_an_older_struct_is_absent) {
  attention_call call;
  attention_call_init(&call, (attention_case){"20:2 9:2", "f16", NULL, 64, 2, .gqa_ratio = 2});
  test_directly(&call.call, 1);
  attention_call_pin(&call);
  nbk_view mask;
  REQUIRE_OK(nbk_view_init(&mask, NULL, NBK_I32, test_device(), 2, (int64_t[]){4, 0}, NULL));
  call.options.mask = &mask;
  expect_same_result(&call);
  mask.dtype = NBK_F32;  // It would be refused.
  call.options.struct_size = offsetof(nbk_attention_options, mask);
  expect_same_result(&call);
  attention_call_destroy(&call);
}

Test(attention_refusal, exec_and_options_may_be_null) {
  attention_call call;
  attention_call_init(&call, (attention_case){"20:2 9:2", "f16", NULL, 64, 2, 2, .flags = NO_LSE});
  test_directly(&call.call, 1);
  REQUIRE_OK(nbk_fill_constant(NULL, &call.out.view, NAN));
  REQUIRE_OK(nbk_attention(NULL, &call.out.view, &call.q.view, &call.k.cache, &call.v.cache,
                           &call.table, NULL));
  test_tensor_verify(&call.out, call.call.label);
  attention_call_destroy(&call);
}
