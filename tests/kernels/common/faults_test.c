// What a caller with no status word is told. The harness checks the outputs in each op's own tests.
#include <math.h>

#include "tests/support/harness.h"

TestSuite(faults, .init = test_require_backend);

enum { PAGES = 3, PAGE_SIZE = 4, HEAD = 8, VOCABULARY = 5000, MOST_TENSORS = 64 };

static nbk_tensor tensors[MOST_TENSORS];
static int tensor_count;

static void destroy_tensors(void) {
  while (tensor_count > 0) nbk_tensor_destroy(&tensors[--tensor_count]);
}

// `values` may be NULL, for zeros.
static nbk_view create(nbk_dtype dtype, test_layout layout, const void *values) {
  REQUIRE(tensor_count < MOST_TENSORS, "too many tensors");
  nbk_tensor *tensor = &tensors[tensor_count++];
  REQUIRE_OK(nbk_tensor_create(tensor, dtype, test_device(), layout.rank, layout.shape, NULL));
  static const int64_t zeros[NBK_MAX_RANK];
  nbk_view given;
  REQUIRE_OK(nbk_view_init(&given, values ? values : zeros, dtype, nbk_cpu(), layout.rank,
                           layout.shape, values ? NULL : zeros));
  REQUIRE_OK(nbk_copy(NULL, &tensor->view, &given));
  REQUIRE_OK(nbk_synchronize(test_device(), NULL));
  return tensor->view;
}

#define ZEROS(dtype, ...) create(dtype, CONTIGUOUS(__VA_ARGS__), NULL)
#define LIST(...) \
  create(NBK_I32, CONTIGUOUS(COUNT_OF(((int32_t[]){__VA_ARGS__}))), (int32_t[]){__VA_ARGS__})

static nbk_cache create_cache(void) {
  return (nbk_cache){sizeof(nbk_cache), .data = ZEROS(NBK_F16, PAGES, PAGE_SIZE, 1, HEAD)};
}

static nbk_exec exec_with_workspace(void) {
  const nbk_view workspace = ZEROS(NBK_U8, 1 << 12);
  return (nbk_exec){sizeof(nbk_exec), .workspace = workspace.data,
                    .workspace_bytes = (uint64_t)workspace.shape[0]};
}

// The CPU names the element. A GPU names the kind of fault, once.
static void expect_fault(nbk_status called, const char *on_cpu, const char *on_gpu) {
  if (test_on_gpu()) {
    REQUIRE_OK(called);
    EXPECT_REFUSAL(nbk_synchronize(test_device(), NULL), NBK_INVALID, on_gpu);
  } else {
    EXPECT_REFUSAL(called, NBK_INVALID, on_cpu);
  }
  REQUIRE_OK(nbk_synchronize(test_device(), NULL));
}

static void expect_no_fault(nbk_status called) {
  REQUIRE_OK(called);
  REQUIRE_OK(nbk_synchronize(test_device(), NULL));
}

Test(faults, a_token_id, .fini = destroy_tensors) {
  const nbk_view matrix = ZEROS(NBK_F16, 4, HEAD);
  const nbk_view out = ZEROS(NBK_F32, 2, HEAD);
  const nbk_view ids = LIST(3, 4);
  nbk_weight table;
  REQUIRE_OK(nbk_weight_init(&table, &matrix));
  expect_fault(nbk_embed(NULL, &out, &table, &ids, NULL), "ids[1] is 4, and there are 4 rows",
               "a token id");
}

static nbk_status append(nbk_view slots, nbk_view positions) {
  const nbk_cache k_cache = create_cache();
  const nbk_cache v_cache = create_cache();
  const nbk_view k = ZEROS(NBK_F16, 2, 1, HEAD);
  const nbk_view angles = ZEROS(NBK_F32, 6, HEAD / 2);
  const nbk_rope rope = {sizeof rope, .positions = positions, .cos = angles, .sin = angles};
  const nbk_cache_append_options options = {sizeof options, .rope = &rope};
  return nbk_cache_append(NULL, &k_cache, &v_cache, &k, &k, &slots, &options);
}

Test(faults, a_slot_or_a_position, .fini = destroy_tensors) {
  expect_fault(append(LIST(0, 12), LIST(0, 1)), "slots[1] is 12, and there are 12 slots",
               "a slot past the end of its cache, pool or table");
  expect_fault(append(LIST(0, 1), LIST(6, 1)), "rope->positions[0] is 6, and there are 6 rows",
               "a position");
  expect_no_fault(append(LIST(11, -1), LIST(5, 99)));
}

Test(faults, a_copied_page, .fini = destroy_tensors) {
  const nbk_cache cache = create_cache();
  const nbk_view good = LIST(0);
  const nbk_view bad = LIST(PAGES);
  expect_fault(nbk_cache_copy_pages(NULL, &cache, &cache, &good, &bad, NULL), "in_pages[0] is 3",
               "a page");
  expect_fault(nbk_cache_copy_pages(NULL, &cache, &cache, &bad, &good, NULL), "out_pages[0] is 3",
               "a page");
}

// One request, whose table is dense if there is no indptr.
static nbk_status attend(nbk_view pages, nbk_view lengths, nbk_view indptr, nbk_view starts) {
  const nbk_cache cache = create_cache();
  const nbk_view q = ZEROS(NBK_F16, 1, 1, HEAD);
  const nbk_view out = ZEROS(NBK_F32, 1, 1, HEAD);
  nbk_page_table table = {sizeof table, 0, pages, lengths, indptr};
  if (!indptr.dtype) REQUIRE_OK(nbk_view_reshape(&table.pages, &pages, 2, (int64_t[]){1, 2}));
  const nbk_attention_options options = {sizeof options, .query_starts = &starts, .max_length = 7};
  const nbk_exec exec = exec_with_workspace();
  return nbk_attention(&exec, &out, &q, &cache, &cache, &table, &options);
}

Test(faults, a_page_table, .fini = destroy_tensors) {
  const nbk_view dense = {0};
  const nbk_view pages = LIST(0, 1);
  const nbk_view starts = LIST(0, 1);
  expect_fault(attend(LIST(0, 3), LIST(5), dense, starts), "has 3 as page 1 of request 0",
               "a page");
  expect_fault(attend(pages, LIST(8), dense, starts), "lengths[0] is 8; the range is 0 to 7",
               "a length");
  expect_fault(attend(pages, LIST(6), LIST(0, 2), starts), "in the last page only",
               "counts the last page only");
  expect_fault(attend(pages, LIST(4), LIST(0, 2), starts), "has 8 tokens", "a length");
  expect_fault(attend(pages, LIST(1), LIST(0, 3), starts), "from 0 up to 3, and there are 2",
               "indptr");
  expect_fault(attend(pages, LIST(1), dense, LIST(0, 2)), "from 0 up to 2, and q has 1",
               "query_starts");
  expect_no_fault(attend(LIST(-1, 99), LIST(0), dense, starts));
}

// Row 1 is `rest` but for its last logit.
static nbk_status choose(bool samples, float rest, float last, int32_t *token) {
  static float values[2][VOCABULARY];
  for (int i = 0; i < VOCABULARY; ++i) values[1][i] = i + 1 < VOCABULARY ? rest : last;
  const nbk_view logits = create(NBK_F32, CONTIGUOUS(2, VOCABULARY), values);
  const nbk_view seeds = LIST(1, 2);
  const nbk_view out = LIST(-1, -1);
  const nbk_exec exec = exec_with_workspace();
  const nbk_status status = samples ? nbk_sample(&exec, &out, &logits, &seeds, &seeds, NULL)
                                    : nbk_argmax(&exec, &out, &logits, NULL);
  if (!token) return status;
  nbk_view host;
  const nbk_view second = nbk_view_range(out, 0, 1, 1);
  REQUIRE_OK(nbk_view_init(&host, token, NBK_I32, nbk_cpu(), 1, second.shape, NULL));
  REQUIRE_OK(nbk_copy(NULL, &host, &second));
  return status;
}

Test(faults, logits, .fini = destroy_tensors) {
  for (int samples = 0; samples < 2; ++samples) {
    expect_fault(choose(samples, 1, NAN, NULL), "logits[1, 4999] is NaN", "a logit that is NaN");
    expect_fault(choose(samples, -INFINITY, -INFINITY, NULL), "row 1 of logits has nothing above",
                 "nothing above");
    int32_t unmasked = 0;
    int32_t forced = 0;
    expect_no_fault(choose(samples, -INFINITY, -1e30F, &unmasked));
    expect_no_fault(choose(samples, 1e30F, INFINITY, &forced));
    cr_expect(unmasked == VOCABULARY - 1 && forced == VOCABULARY - 1);
  }
}
