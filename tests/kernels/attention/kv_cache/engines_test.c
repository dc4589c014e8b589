// The layouts and page tables of docs/embedding.md. An append must put each element where the
// engine's own indexing finds it, and attention must give the same bits from all of them.
#include "tests/kernels/attention/kv_cache/caches.h"

enum { N = 5, P = 4, H = 2, D = 64, PAGE = P * H * D, TOKENS = 9, BATCH = 3 };
enum { KV, NUMBER, PLACE, HEAD, ELEMENT, AXES };
enum { POOL, SCALE, NEW, SLOTS, Q, OUT, BLOCKS, LENGTHS, INDICES, LAST, INDPTR, TENSORS };

typedef struct engine_layout {
  int order[AXES];  // Of the engine's axes in memory.
  int strides[3];
  int v_offset;
} engine_layout;

static const engine_layout layouts[] = {
    {{KV, NUMBER, PLACE, HEAD, ELEMENT}, {PAGE, H * D, D}, N * PAGE},
    {{KV, NUMBER, HEAD, PLACE, ELEMENT}, {PAGE, D, P * D}, N * PAGE},
    {{NUMBER, KV, PLACE, HEAD, ELEMENT}, {2 * PAGE, H * D, D}, PAGE},
    {{NUMBER, KV, HEAD, PLACE, ELEMENT}, {2 * PAGE, D, P * D}, PAGE},
    {{NUMBER, PLACE, HEAD, KV, ELEMENT}, {2 * PAGE, 2 * H * D, 2 * D}, D},
    {{NUMBER, HEAD, PLACE, KV, ELEMENT}, {2 * PAGE, 2 * D, 2 * P * D}, D},
};

// Requests of 6 and 2 tokens. The last token and the last request are a graph's padding.
static const int slots[TOKENS] = {12, 13, 14, 15, 4, 5, 16, 17, -1};

// Exact in fp8, with a scale of 1 or 2.
static int value_of(int index) { return index * index % 251 % 15 - 7; }

static test_tensor create(nbk_dtype dtype, test_layout layout, const int *values) {
  test_tensor tensor = test_tensor_create(dtype, layout);
  uint64_t random = 0;
  test_tensor_scramble(&tensor, &random);
  for (int i = 0; i < nbk_view_count(&tensor.view); ++i)
    test_set_value(&tensor.expected, i, values ? values[i] : value_of(i));
  test_tensor_upload(&tensor);
  return tensor;
}

static void predict(const nbk_view *pool, const engine_layout *layout, double scale) {
  const int extents[AXES] = {2, N, P, H, D};
  for (int i = 0; i < 2 * TOKENS * H * D; ++i) {
    const int slot = slots[i / (H * D) % TOKENS];
    if (slot < 0) continue;
    const int at[AXES] = {i / (TOKENS * H * D), slot / P, slot % P, i / D % H, i % D};
    int index = 0;
    for (const int *axis = layout->order; axis < layout->order + AXES; ++axis)
      index = index * extents[*axis] + at[*axis];
    test_set_value(pool, index, value_of(i) / scale);
  }
}

// The first call sets what `out` must hold after each later one.
static void attend(test_tensor *all, const nbk_cache *caches, const nbk_page_table *table,
                   bool is_first) {
  REQUIRE_OK(nbk_fill_constant(NULL, &all[OUT].view, NAN));
  REQUIRE_OK(
      nbk_attention(NULL, &all[OUT].view, &all[Q].view, &caches[0], &caches[1], table, NULL));
  if (is_first) REQUIRE_OK(nbk_copy(NULL, &all[OUT].expected, &all[OUT].view));
  REQUIRE_OK(nbk_synchronize(test_device(), NULL));
  test_tensor_verify(&all[OUT], "attention");
}

static void check(nbk_dtype dtype) {
  test_tensor all[TENSORS] = {[SCALE] = create(NBK_F32, CONTIGUOUS(1), (int[]){2}),
                              create(NBK_BF16, CONTIGUOUS(2, TOKENS, H, D), NULL),
                              create(NBK_I64, CONTIGUOUS(TOKENS), slots),
                              create(NBK_BF16, CONTIGUOUS(BATCH, H, D), NULL),
                              create(NBK_F32, CONTIGUOUS(BATCH, H, D), NULL),
                              create(NBK_I32, CONTIGUOUS(BATCH, 2), (int[]){3, 1, 4, 0, 0, 0}),
                              create(NBK_I32, CONTIGUOUS(BATCH), (int[]){6, 2, 0}),
                              create(NBK_I32, CONTIGUOUS(5), (int[]){3, 1, 4, -1, -1}),
                              create(NBK_I32, CONTIGUOUS(BATCH), (int[]){2, 2, 1}),
                              create(NBK_I32, CONTIGUOUS(BATCH + 1), (int[]){0, 2, 3, 3})};
  const nbk_page_table dense = {sizeof dense, 0, all[BLOCKS].view, .lengths = all[LENGTHS].view};
  const nbk_page_table csr = {sizeof csr, 0, all[INDICES].view, all[LAST].view, all[INDPTR].view};
  const nbk_view k = test_index(&all[NEW].view, 0);
  const nbk_view v = test_index(&all[NEW].view, 1);
  for (const engine_layout *layout = layouts; layout < layouts + COUNT_OF(layouts); ++layout) {
    all[POOL] = create(dtype, CONTIGUOUS(2, N, PAGE), NULL);
    const int64_t strides[] = {layout->strides[0], layout->strides[1], layout->strides[2], 1};
    nbk_cache caches[2] = {{.struct_size = sizeof(nbk_cache)}};
    REQUIRE_OK(nbk_view_init(&caches[0].data, all[POOL].view.data, dtype, test_device(), 4,
                             (int64_t[]){N, P, H, D}, strides));
    if (dtype != NBK_BF16) caches[0].scales = all[SCALE].view;
    caches[0].data.offset = all[POOL].view.offset;
    caches[1] = caches[0];
    caches[1].data.offset += layout->v_offset;
    REQUIRE_OK(nbk_cache_append(NULL, &caches[0], &caches[1], &k, &v, &all[SLOTS].view, NULL));
    attend(all, caches, &dense, layout == layouts);
    attend(all, caches, &csr, false);
    predict(&all[POOL].expected, layout, dtype == NBK_BF16 ? 1 : 2);
    test_tensor_verify(&all[POOL], "the pool");
    test_tensor_destroy(&all[POOL]);
  }
  for (int i = SCALE; i < TENSORS; ++i) test_tensor_destroy(&all[i]);
}

Test(cache, layouts_of_other_engines) {
  check(NBK_BF16);
  check(NBK_F8_E4M3);
}

// vLLM's PagedAttention keeps V as [pages, heads, head size, page size].
Test(cache, tokens_innermost_are_refused) {
  test_tensor pool = create(NBK_BF16, CONTIGUOUS(N, H, D, P), NULL);
  nbk_cache cache = {.struct_size = sizeof cache};
  REQUIRE_OK(nbk_view_permute(&cache.data, &pool.view, (int32_t[]){0, 3, 1, 2}));
  EXPECT_REFUSAL(nbk_cache_append(NULL, &cache, &cache, NULL, NULL, NULL, NULL), NBK_UNSUPPORTED,
                 "each head must be contiguous");
  test_tensor_destroy(&pool);
}
