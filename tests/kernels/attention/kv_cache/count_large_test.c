// One append and one gather that each move over 2^31 elements. Each token's heads start 8 elements
// after the last one's in a sequence with a prime period, so a count that wraps finds other values.
#include <inttypes.h>

#include "tests/support/harness.h"

TestSuite(large_cache_count, .init = test_require_backend);

enum { PAGE_SIZE = 1024, PERIOD = 251, STEP = 8 };
enum { SEQUENCE, HOST_SEQUENCE, SCALE, POOL, SLOTS, PAGES, LENGTH, OUT, HOST_PAGE, TENSORS };

static nbk_tensor create(nbk_device device, nbk_dtype dtype, test_layout layout) {
  nbk_tensor tensor;
  REQUIRE_OK(nbk_tensor_create(&tensor, dtype, device, layout.rank, layout.shape, NULL));
  return tensor;
}

// Runs of `run` consecutive numbers, with the runs in reverse order.
static nbk_tensor reversed(int64_t runs, int64_t run) {
  nbk_tensor host = create(nbk_cpu(), NBK_I32, CONTIGUOUS(runs * run));
  nbk_tensor list = create(test_device(), NBK_I32, CONTIGUOUS(runs * run));
  for (int64_t i = 0; i < runs * run; ++i)
    ((int32_t *)host.view.data)[i] = (int32_t)((runs - 1 - i / run) * run + i % run);
  REQUIRE_OK(nbk_copy(NULL, &list.view, &host.view));
  REQUIRE_OK(nbk_synchronize(test_device(), NULL));
  nbk_tensor_destroy(&host);
  return list;
}

static void expect_tokens(const nbk_tensor *all, int k_or_v, int64_t width) {
  const uint16_t *sequence = all[HOST_SEQUENCE].view.data;
  const uint16_t *got = all[HOST_PAGE].view.data;
  for (int64_t first = 0; first < all[OUT].view.shape[1]; first += PAGE_SIZE) {
    nbk_view page;
    REQUIRE_OK(nbk_view_slice(&page, &all[OUT].view, 1, first, PAGE_SIZE, 1));
    REQUIRE_OK(nbk_copy(NULL, &all[HOST_PAGE].view, &page));
    REQUIRE_OK(nbk_synchronize(test_device(), NULL));
    for (int64_t t = 0; t < PAGE_SIZE; ++t) {
      REQUIRE(
          memcmp(got + t * width, sequence + (first + t + k_or_v) * STEP, 2 * (size_t)width) == 0,
          "token %" PRId64 " of %" PRId64 " elements is wrong", first + t, width);
    }
  }
}

static void check(int64_t elements, int64_t heads, int64_t head_size, int k_or_v) {
  const int64_t width = heads * head_size;
  const int64_t pages = elements / (PAGE_SIZE * width) + 2;
  const int64_t tokens = pages * PAGE_SIZE;
  const test_layout sequence = CONTIGUOUS(tokens * STEP + width);
  const nbk_device host = test_on_gpu() ? nbk_pinned() : nbk_cpu();
  nbk_tensor all[TENSORS] = {
      create(test_device(), NBK_BF16, sequence),
      create(nbk_cpu(), NBK_BF16, sequence),
      create(test_device(), NBK_F32, CONTIGUOUS(1)),
      create(test_device(), NBK_I4, CONTIGUOUS(2 * pages, PAGE_SIZE, heads, head_size)),
      reversed(pages, PAGE_SIZE),
      reversed(pages, 1),
      create(test_device(), NBK_I32, CONTIGUOUS(1)),
      create(test_device(), NBK_BF16, CONTIGUOUS(1, tokens, heads, head_size)),
      create(host, NBK_BF16, CONTIGUOUS(1, PAGE_SIZE, heads, head_size))};
  for (int64_t i = 0; i < sequence.shape[0]; ++i) {
    ((uint16_t *)all[HOST_SEQUENCE].view.data)[i] =
        (uint16_t)(nbk_f32_bits((float)(i % PERIOD % 15 * 2 - 14)) >> 16);
  }
  REQUIRE_OK(nbk_copy(NULL, &all[SEQUENCE].view, &all[HOST_SEQUENCE].view));
  REQUIRE_OK(nbk_fill_constant(NULL, &all[SCALE].view, 2));
  REQUIRE_OK(nbk_fill_constant(NULL, &all[POOL].view, -8));
  REQUIRE_OK(nbk_fill_constant(NULL, &all[LENGTH].view, (double)tokens));
  REQUIRE_OK(nbk_fill_constant(NULL, &all[OUT].view, NAN));
  nbk_cache caches[2];
  nbk_view given[2];
  for (int64_t i = 0; i < 2; ++i) {
    caches[i] = (nbk_cache){sizeof(nbk_cache), .scales = all[SCALE].view};
    REQUIRE_OK(nbk_view_slice(&caches[i].data, &all[POOL].view, 0, i * pages, pages, 1));
    REQUIRE_OK(nbk_view_init(&given[i], all[SEQUENCE].view.data, NBK_BF16, test_device(), 3,
                             (int64_t[]){tokens, heads, head_size},
                             (int64_t[]){STEP, head_size, 1}));
    given[i].offset = i * STEP;
  }
  nbk_page_table table = {sizeof table, .lengths = all[LENGTH].view};
  REQUIRE_OK(nbk_view_reshape(&table.pages, &all[PAGES].view, 2, (int64_t[]){1, pages}));
  REQUIRE_OK(
      nbk_cache_append(NULL, &caches[0], &caches[1], &given[0], &given[1], &all[SLOTS].view, NULL));
  REQUIRE_OK(nbk_cache_gather(NULL, &all[OUT].view, &caches[k_or_v], &table, NULL));
  expect_tokens(all, k_or_v, width);
  for (int i = 0; i < TENSORS; ++i) nbk_tensor_destroy(&all[i]);
}

// Heads of 128 take the GPU's packets, and a head of 1028 its general kernels. The CPU would take
// minutes, so it moves a few pages.
Test(large_cache_count, counts_have_64_bits) {
  const int64_t elements = test_on_gpu() ? INT64_C(1) << 31 : 0;
  check(elements, 8, 128, 0);
  check(elements, 1, 1028, 1);
}
