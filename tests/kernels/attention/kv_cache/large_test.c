// Pages past 2^31 and 2^32 elements of one K/V-interleaved pool. Only the pages in use are touched.
#include "tests/support/harness.h"

TestSuite(large_cache, .init = test_require_backend);

enum { PAGES = 7769, PAGE_SIZE = 480, USED = 3, TOKENS = USED * PAGE_SIZE };

static nbk_tensor create(nbk_device device, nbk_dtype dtype, test_layout layout) {
  nbk_tensor tensor;
  REQUIRE_OK(nbk_tensor_create(&tensor, dtype, device, layout.rank, layout.shape, NULL));
  return tensor;
}

static nbk_tensor upload(const int32_t *values, test_layout layout) {
  nbk_tensor tensor = create(test_device(), NBK_I32, layout);
  nbk_view host;
  REQUIRE_OK(nbk_view_init(&host, values, NBK_I32, nbk_cpu(), layout.rank, layout.shape, NULL));
  REQUIRE_OK(nbk_copy(NULL, &tensor.view, &host));
  REQUIRE_OK(nbk_synchronize(test_device(), NULL));
  return tensor;
}

static void expect_pages(const nbk_cache *cache, const nbk_view *pages, const nbk_view *wanted) {
  nbk_tensor lengths = upload((int32_t[]){TOKENS}, CONTIGUOUS(1));
  const test_layout layout = CONTIGUOUS(2, TOKENS, wanted->shape[1], wanted->shape[2]);
  nbk_tensor both = create(test_device(), NBK_BF16, layout);
  nbk_tensor host = create(nbk_cpu(), NBK_BF16, layout);
  nbk_page_table table = {sizeof table, .lengths = lengths.view};
  nbk_view half;
  REQUIRE_OK(nbk_view_reshape(&table.pages, pages, 2, (int64_t[]){1, USED}));
  REQUIRE_OK(nbk_view_slice(&half, &both.view, 0, 0, 1, 1));
  REQUIRE_OK(nbk_cache_gather(NULL, &half, cache, &table, NULL));
  REQUIRE_OK(nbk_view_slice(&half, &both.view, 0, 1, 1, 1));
  REQUIRE_OK(nbk_view_reshape(&half, &half, 3, wanted->shape));
  REQUIRE_OK(nbk_copy(NULL, &half, wanted));
  REQUIRE_OK(nbk_copy(NULL, &host.view, &both.view));
  REQUIRE_OK(nbk_synchronize(test_device(), NULL));
  const size_t bytes = (size_t)nbk_view_bytes(wanted);
  cr_expect(memcmp(host.view.data, (uint8_t *)host.view.data + bytes, bytes) == 0);
  nbk_tensor_destroy(&lengths);
  nbk_tensor_destroy(&both);
  nbk_tensor_destroy(&host);
}

// Heads of 96 take the GPU's packets, and a head of 576 its general kernel.
static void check(int64_t heads, int64_t head_size) {
  const int32_t used[USED] = {0, 7767, 7768};
  int32_t numbers[TOKENS];
  for (int i = 0; i < TOKENS; ++i) numbers[i] = used[i / PAGE_SIZE] * PAGE_SIZE + i % PAGE_SIZE;
  enum { POOL, SCALE, K, V, SLOTS, FROM, TO, TENSORS };
  nbk_tensor all[TENSORS] = {
      create(test_device(), NBK_I4, CONTIGUOUS(PAGES, 2, PAGE_SIZE, heads, head_size)),
      create(test_device(), NBK_F32, CONTIGUOUS(1)),
      create(test_device(), NBK_BF16, CONTIGUOUS(TOKENS, heads, head_size)),
      create(test_device(), NBK_BF16, CONTIGUOUS(TOKENS, heads, head_size)),
      upload(numbers, CONTIGUOUS(TOKENS)),
      upload(used, CONTIGUOUS(USED)),
      upload((int32_t[]){7766, 3884, 1}, CONTIGUOUS(USED))};
  REQUIRE_OK(nbk_fill_constant(NULL, &all[SCALE].view, 2));
  nbk_cache caches[2];
  for (int i = 0; i < 2; ++i) {
    nbk_tensor host = create(nbk_cpu(), NBK_BF16, CONTIGUOUS(TOKENS, heads, head_size));
    for (int64_t j = 0; j < nbk_view_count(&host.view); ++j)
      ((uint16_t *)host.view.data)[j] =
          (uint16_t)(nbk_f32_bits((float)(j % (13 - 2 * i) * 2 - 12)) >> 16);
    REQUIRE_OK(nbk_copy(NULL, &all[K + i].view, &host.view));
    REQUIRE_OK(nbk_synchronize(test_device(), NULL));
    nbk_tensor_destroy(&host);
    caches[i] = (nbk_cache){sizeof(nbk_cache), .scales = all[SCALE].view};
    REQUIRE_OK(nbk_view_slice(&caches[i].data, &all[POOL].view, 1, i, 1, 1));
    REQUIRE_OK(nbk_view_reshape(&caches[i].data, &caches[i].data, 4,
                                (int64_t[]){PAGES, PAGE_SIZE, heads, head_size}));
  }
  REQUIRE_OK(nbk_cache_append(NULL, &caches[0], &caches[1], &all[K].view, &all[V].view,
                              &all[SLOTS].view, NULL));
  REQUIRE_OK(
      nbk_cache_copy_pages(NULL, &caches[1], &caches[1], &all[TO].view, &all[FROM].view, NULL));
  expect_pages(&caches[0], &all[FROM].view, &all[K].view);
  expect_pages(&caches[1], &all[TO].view, &all[V].view);
  for (int i = 0; i < TENSORS; ++i) nbk_tensor_destroy(&all[i]);
}

Test(large_cache, offsets_have_64_bits) {
  check(6, 96);
  check(1, 576);
}
