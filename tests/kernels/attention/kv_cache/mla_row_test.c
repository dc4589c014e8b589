// vLLM's fp8 row for MLA, as three views of one buffer, against its bytes.
#include <float.h>

#include "tests/kernels/attention/kv_cache/caches.h"
#include "tests/support/oracle.h"
#include "tests/support/random.h"

enum { LATENT = 512, ROTARY = 64, HEAD = LATENT + ROTARY, TILE = 128, TILES = LATENT / TILE };
enum { SCALES_AT = 512, TAIL_AT = 528, ROW = 656, PAGES = 3, PAGE_SIZE = 4 };
enum { POOL, K, SLOTS, FROM, TO, TABLE, LENGTH, OUT, TENSORS };

static nbk_view part_of(const nbk_view *pool, int byte, nbk_dtype dtype, int64_t count) {
  const int64_t row = ROW * 8 / nbk_dtype_bits(dtype);
  nbk_view view;
  REQUIRE_OK(nbk_view_init(&view, (uint8_t *)pool->data + byte, dtype, pool->device, 4,
                           (int64_t[]){PAGES, PAGE_SIZE, 1, count},
                           (int64_t[]){PAGE_SIZE * row, row, row, 1}));
  return view;
}

static uint64_t code_of(nbk_dtype dtype, float value) {
  return oracle_code(dtype, value, NBK_OVERFLOW_SATURATE, NBK_ROUND_NEAREST_EVEN);
}

// Writes a token's row, and the values that it stands for.
static void predict(uint8_t *row, const nbk_view *values, const nbk_view *k) {
  for (int64_t tile = 0; tile < TILES; ++tile) {
    float given[TILE];
    float amax = 0;
    for (int64_t i = 0; i < TILE; ++i) {
      given[i] = (float)oracle_double(NBK_BF16, test_get(k, tile * TILE + i));
      amax = fmaxf(amax, fabsf(given[i]));
    }
    const float scale = fmaxf(amax / 448, FLT_MIN);
    memcpy(row + SCALES_AT + tile * 4, &scale, 4);
    for (int64_t i = 0; i < TILE; ++i) {
      const uint64_t code = code_of(NBK_F8_E4M3, given[i] / scale);
      row[tile * TILE + i] = (uint8_t)code;
      test_set_value(values, tile * TILE + i, (float)oracle_double(NBK_F8_E4M3, code) * scale);
    }
  }
  for (int64_t i = 0; i < ROTARY; ++i) {
    const uint16_t code = (uint16_t)test_get(k, LATENT + i);
    memcpy(row + TAIL_AT + i * 2, &code, 2);
    test_set_value(values, LATENT + i, oracle_double(NBK_BF16, code));
  }
}

// Page 1 is appended to, and its copy in page 2 is gathered.
Test(cache, fp8_row_of_vllm) {
  test_tensor all[TENSORS] = {test_tensor_create(NBK_U8, CONTIGUOUS(PAGES, PAGE_SIZE, ROW)),
                              test_tensor_create(NBK_BF16, CONTIGUOUS(PAGE_SIZE, 1, HEAD)),
                              test_tensor_create(NBK_I64, CONTIGUOUS(PAGE_SIZE)),
                              test_tensor_create(NBK_I32, CONTIGUOUS(1)),
                              test_tensor_create(NBK_I32, CONTIGUOUS(1)),
                              test_tensor_create(NBK_I32, CONTIGUOUS(1, 1)),
                              test_tensor_create(NBK_I32, CONTIGUOUS(1)),
                              test_tensor_create(NBK_F32, CONTIGUOUS(1, PAGE_SIZE, 1, HEAD))};
  uint64_t random = 1;
  for (int i = 0; i < TENSORS; ++i) test_tensor_scramble(&all[i], &random);
  // The first tile is zeros.
  for (int64_t i = 0; i < nbk_view_count(&all[K].view); ++i)
    test_set_value(&all[K].expected, i, i < TILE ? 0 : random_int(&random, -999, 999) / 97.0);
  for (int64_t t = 0; t < PAGE_SIZE; ++t)
    test_set(&all[SLOTS].expected, t, (uint64_t)(PAGE_SIZE + t));
  test_fill(&all[FROM].expected, 1);
  test_fill(&all[TO].expected, 2);
  test_fill(&all[TABLE].expected, 2);
  test_fill(&all[LENGTH].expected, PAGE_SIZE);
  for (int i = 0; i < TENSORS; ++i) test_tensor_upload(&all[i]);

  const nbk_view *pool = &all[POOL].view;
  const nbk_cache cache = {sizeof cache, .group = TILE,
                           .data = part_of(pool, 0, NBK_F8_E4M3, LATENT),
                           .scales = part_of(pool, SCALES_AT, NBK_F32, TILES),
                           .tail = part_of(pool, TAIL_AT, NBK_BF16, ROTARY)};
  const nbk_page_table table = {sizeof table, 0, all[TABLE].view, .lengths = all[LENGTH].view};
  REQUIRE_OK(nbk_cache_append(NULL, &cache, NULL, &all[K].view, NULL, &all[SLOTS].view, NULL));
  REQUIRE_OK(nbk_cache_copy_pages(NULL, &cache, &cache, &all[TO].view, &all[FROM].view, NULL));
  REQUIRE_OK(nbk_cache_gather(NULL, &all[OUT].view, &cache, &table, NULL));
  REQUIRE_OK(nbk_synchronize(test_device(), NULL));

  const nbk_view request = test_index(&all[OUT].expected, 0);
  for (int64_t slot = PAGE_SIZE; slot < (int64_t)PAGES * PAGE_SIZE; ++slot) {
    const nbk_view values = test_index(&request, slot % PAGE_SIZE);
    const nbk_view k = test_index(&all[K].expected, slot % PAGE_SIZE);
    predict((uint8_t *)all[POOL].expected.data + slot * ROW, &values, &k);
  }
  for (int i = 0; i < TENSORS; ++i) {
    test_tensor_verify(&all[i], "the fp8 row");
    test_tensor_destroy(&all[i]);
  }
}
