// Attention to a prefix, merged with attention to the rest, is attention to the whole.
#include <math.h>

#include "tests/support/harness.h"
#include "tests/support/tolerances.h"

enum { PAGES = 12, PREFIX_PAGES = 9, PAGE_SIZE = 16, LENGTH = 183 };
enum { QUERIES = 3, HEADS = 8, KV_HEADS = 2, SIZE = 64, ROWS = QUERIES * HEADS };
enum { Q, K, V, INDICES, OUTS, LSES, TENSORS };
enum { PREFIX, REST, WHOLE, MERGED, RESULTS };

static nbk_view slice(nbk_view view, int64_t start, int64_t count) {
  REQUIRE_OK(nbk_view_slice(&view, &view, 0, start, count, 1));
  return view;
}

static nbk_view result(const nbk_tensor *all, int64_t index) {
  nbk_view view = slice(all->view, index, 1);
  REQUIRE_OK(nbk_view_reshape(&view, &view, view.rank - 1, all->view.shape + 1));
  return view;
}

static void create(nbk_tensor *all) {
  const test_layout pages = CONTIGUOUS(PAGES, PAGE_SIZE, KV_HEADS, SIZE);
  const test_layout layouts[TENSORS] = {CONTIGUOUS(QUERIES, HEADS, SIZE),
                                        pages,
                                        pages,
                                        CONTIGUOUS(PAGES + 3),
                                        CONTIGUOUS(RESULTS, QUERIES, HEADS, SIZE),
                                        CONTIGUOUS(RESULTS, QUERIES, HEADS)};
  const nbk_dtype formats[TENSORS] = {NBK_F16, NBK_F16, NBK_F16, NBK_I32, NBK_F32, NBK_F32};
  for (int i = 0; i < TENSORS; ++i) {
    const nbk_fill_options seed = {.struct_size = sizeof seed, .seed = (uint64_t)i};
    const double reach = i == Q ? 4 : 1;
    REQUIRE_OK(nbk_tensor_create(&all[i], formats[i], test_device(), layouts[i].rank,
                                 layouts[i].shape, NULL));
    REQUIRE_OK(nbk_fill_uniform(NULL, &all[i].view, -reach, reach, &seed));
  }
  // The pages, then the length of each piece.
  int32_t indices[] = {
      [PAGES] = PREFIX_PAGES * PAGE_SIZE, LENGTH - PREFIX_PAGES * PAGE_SIZE, LENGTH};
  for (int i = 0; i < PAGES; ++i) indices[i] = i * 5 % PAGES;
  nbk_view host;
  REQUIRE_OK(nbk_view_init(&host, indices, NBK_I32, nbk_cpu(), 1, all[INDICES].view.shape, NULL));
  REQUIRE_OK(nbk_copy(NULL, &all[INDICES].view, &host));
  REQUIRE_OK(nbk_synchronize(test_device(), NULL));
}

static void attend(const nbk_tensor *all, int piece, uint32_t flags) {
  const int64_t first = piece == REST ? PREFIX_PAGES : 0;
  const nbk_cache k = {sizeof k, .data = all[K].view};
  const nbk_cache v = {sizeof v, .data = all[V].view};
  nbk_page_table table = {sizeof table, 0, slice(all[INDICES].view, first, PAGES - first),
                          .lengths = slice(all[INDICES].view, PAGES + piece, 1)};
  REQUIRE_OK(nbk_view_reshape(&table.pages, &table.pages, 2, (int64_t[]){1, -1}));
  const nbk_view out = result(&all[OUTS], piece);
  const nbk_view lse = result(&all[LSES], piece);
  const nbk_attention_options options = {
      sizeof options, flags | (piece == PREFIX ? NBK_ATTENTION_NOT_CAUSAL : 0), .lse = &lse};
  nbk_exec exec = nbk_exec_on(NULL);
  nbk_tensor workspace;
  REQUIRE_OK(
      nbk_attention_workspace(&exec.workspace_bytes, &all[Q].view, &k, &v, &table, &options));
  REQUIRE_OK(nbk_tensor_create(&workspace, NBK_U8, test_device(), 1,
                               (int64_t[]){(int64_t)exec.workspace_bytes}, NULL));
  exec.workspace = workspace.view.data;
  REQUIRE_OK(nbk_attention(&exec, &out, &all[Q].view, &k, &v, &table, &options));
  REQUIRE_OK(nbk_synchronize(test_device(), NULL));
  nbk_tensor_destroy(&workspace);
}

static void expect_agreement(const nbk_view *results) {
  static float values[RESULTS * ROWS * SIZE];
  nbk_view host;
  REQUIRE_OK(nbk_view_init(&host, values, NBK_F32, nbk_cpu(), results->rank, results->shape, NULL));
  REQUIRE_OK(nbk_copy(NULL, &host, results));
  REQUIRE_OK(nbk_synchronize(test_device(), NULL));
  const int64_t count = host.strides[0];
  for (int64_t i = 0; i < count; ++i) {
    const double merged = values[MERGED * count + i];
    const double whole = values[WHOLE * count + i];
    REQUIRE(fabs(merged - whole) <= MERGED_AGAINST_WHOLE, "element %d of %d is %g, not %g", (int)i,
            (int)count, merged, whole);
  }
}

Test(merge, a_prefix_and_the_rest_make_the_whole) {
  for (uint32_t flags = 0; flags <= NBK_ATTENTION_LSE_BASE_2; ++flags) {
    nbk_tensor all[TENSORS];
    create(all);
    for (int piece = PREFIX; piece <= WHOLE; ++piece) attend(all, piece, flags);
    const nbk_view parts = slice(all[OUTS].view, PREFIX, 2);
    const nbk_view part_lses = slice(all[LSES].view, PREFIX, 2);
    const nbk_view out = result(&all[OUTS], MERGED);
    const nbk_view lse = result(&all[LSES], MERGED);
    const nbk_attention_merge_options options = {sizeof options, flags, &lse};
    REQUIRE_OK(nbk_attention_merge(NULL, &out, &parts, &part_lses, &options));
    expect_agreement(&all[OUTS].view);
    expect_agreement(&all[LSES].view);
    for (int i = 0; i < TENSORS; ++i) nbk_tensor_destroy(&all[i]);
  }
}
