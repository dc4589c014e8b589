// The most workspace that a GPU asks for. The query reads no data, so it needs no GPU.
#include <inttypes.h>

#include "tests/support/harness.h"

TestSuite(attention_workspace, .init = test_require_backend);

typedef struct model {
  int64_t query_heads;
  int64_t heads;
  int64_t k_size;
  int64_t v_size;
} model;

static nbk_view on_a_gpu(nbk_dtype dtype, test_layout layout) {
  static _Alignas(16) char never_read[16];
  nbk_view view;
  REQUIRE_OK(nbk_view_init(&view, never_read, dtype, (nbk_device){NBK_DEVICE_CUDA, 0}, layout.rank,
                           layout.shape, NULL));
  return view;
}

// The cache is smaller than its requests together, as when they share a prefix.
static uint64_t workspace_for(model which, int64_t batch, int64_t tokens, int64_t longest) {
  enum { PAGES = 4096, PAGE_SIZE = 16 };
  const nbk_view q = on_a_gpu(NBK_BF16, CONTIGUOUS(tokens, which.query_heads, which.k_size));
  const nbk_cache k = {sizeof k, .data = on_a_gpu(NBK_BF16, CONTIGUOUS(PAGES, PAGE_SIZE,
                                                                       which.heads, which.k_size))};
  const nbk_cache v = {sizeof v, .data = on_a_gpu(NBK_BF16, CONTIGUOUS(PAGES, PAGE_SIZE,
                                                                       which.heads, which.v_size))};
  const nbk_page_table table = {sizeof table,
                                .pages = on_a_gpu(NBK_I32, CONTIGUOUS(batch, longest / PAGE_SIZE)),
                                .lengths = on_a_gpu(NBK_I32, CONTIGUOUS(batch))};
  const nbk_view starts = on_a_gpu(NBK_I32, CONTIGUOUS(batch + 1));
  const nbk_attention_options options = {sizeof options, .query_starts = &starts};
  uint64_t bytes;
  REQUIRE_OK(nbk_attention_workspace(&bytes, &q, &k, &v, &table, &options));
  return bytes;
}

Test(attention_workspace, is_under_256_mb_for_any_batch) {
  const model models[] = {{32, 8, 128, 128},
                          {32, 32, 128, 128},
                          {32, 1, 128, 128},
                          {16, 2, 512, 512},
                          {128, 1, 576, 512}};
  // Requests, and tokens among them.
  const int64_t batches[][2] = {{1, 1},       {1, 16},       {1, 131072},      {64, 64},
                                {1024, 8192}, {4096, 16384}, {100000, 1000000}};
  for (const model *own = models; own < models + COUNT_OF(models); ++own) {
    EXPECT(workspace_for(*own, 1, 1, 131072) > 0, "model %d never splits", (int)(own - models));
    for (int i = 0; i < COUNT_OF(batches); ++i) {
      uint64_t most = 0;
      for (int64_t longest = 1024; longest <= 1 << 30; longest *= 4) {
        const uint64_t bytes = workspace_for(*own, batches[i][0], batches[i][1], longest);
        if (bytes > most) most = bytes;
      }
      EXPECT(most < 256000000,
             "model %d asks for %" PRIu64 " bytes for %" PRId64 " requests with %" PRId64 " tokens",
             (int)(own - models), most, batches[i][0], batches[i][1]);
    }
  }
}
