// The example engine keeps the values of every layout that can be imported, joined or not.
#include <glob.h>
#include <nibkern/io/model.h>

#include "examples/llama/error.h"
#include "examples/llama/matrix.h"
#include "tests/support/backend.h"
#include "tests/support/expect.h"

TestSuite(llama_matrix, .init = test_require_backend);

static void expect_values(const nbk_quantized *parts, int count, const char *label) {
  llama_pool pool = {0};
  const nbk_exec exec = nbk_exec_on(NULL);
  const llama_placement place = {&exec, test_device(), NBK_BF16, &pool};
  nbk_weight weight;
  nbk_view placed, got, wanted;
  REQUIRE(llama_place_matrix(&place, &weight, parts, count, (llama_scheme){0}) &&
              ALLOCATE(&pool, &placed, NBK_F32, test_device(), weight.rows, weight.columns) &&
              ALLOCATE(&pool, &got, NBK_F32, nbk_cpu(), weight.rows, weight.columns) &&
              ALLOCATE(&pool, &wanted, NBK_F32, nbk_cpu(), weight.rows, weight.columns),
          "%s: %s", label, llama_error());
  REQUIRE_OK(nbk_weight_dequantize(NULL, &placed, &weight, NULL));
  REQUIRE_OK(nbk_copy(NULL, &got, &placed));
  REQUIRE_OK(nbk_synchronize(test_device(), NULL));
  int64_t row = 0;
  for (int i = 0; i < count; ++i) {
    const nbk_view rows = nbk_view_range(wanted, 0, row, parts[i].codes.shape[0]);
    REQUIRE_OK(nbk_dequantize(NULL, &rows, &parts[i], NULL));
    row += rows.shape[0];
  }
  EXPECT(row == weight.rows && memcmp(got.data, wanted.data, (size_t)nbk_view_bytes(&got)) == 0,
         "%s differs in %d parts", label, count);
  llama_pool_free(&pool);
}

// Tries a weight alone, and followed by its own second half. Returns whether those could join.
static bool check_weight(const nbk_model *model, int64_t index, const char *label) {
  const int64_t rows = nbk_model_list(model)->tensors[index].shape[0];
  nbk_quantized parts[2] = {{.struct_size = sizeof *parts}, {.struct_size = sizeof *parts}};
  nbk_tensor backings[2];
  REQUIRE_OK(nbk_model_load(&parts[0], &backings[0], model, index, 0, rows));
  REQUIRE_OK(nbk_model_load(&parts[1], &backings[1], model, index, rows / 2, rows - rows / 2));
  const bool joins = llama_can_join(&parts[0], &parts[1]);
  expect_values(parts, 1, label);
  if (joins) expect_values(parts, 2, label);
  nbk_tensor_destroy(&backings[0]);
  nbk_tensor_destroy(&backings[1]);
  return joins;
}

Test(llama_matrix, every_checkpoint) {
  glob_t folders;
  int apart = 0;
  int joined = 0;
  REQUIRE(glob("tests/checkpoints/*/", 0, NULL, &folders) == 0, "there are no checkpoints");
  for (size_t i = 0; i < folders.gl_pathc; ++i) {
    nbk_model *model;
    REQUIRE_OK(nbk_model_open(&model, folders.gl_pathv[i]));
    const nbk_safetensors_contents *contents = nbk_model_list(model);
    for (int64_t j = 0; j < contents->tensor_count; ++j) {
      if (contents->tensors[j].data || contents->tensors[j].rank != 2) continue;
      ++*(check_weight(model, j, folders.gl_pathv[i]) ? &joined : &apart);
    }
    nbk_model_close(model);
  }
  globfree(&folders);
  cr_expect(joined > 0 && apart > 0, "%d joined and %d stayed apart", joined, apart);
}

Test(llama_matrix, int4_packs_into_4_75_bits_a_weight) {
  enum { ROWS = 576, COLUMNS = 1536 };
  const int header_bytes = test_device().kind == NBK_DEVICE_CUDA ? 2048 : 0;
  llama_pool pool = {0};
  const nbk_exec exec = nbk_exec_on(NULL);
  const llama_placement place = {&exec, test_device(), NBK_BF16, &pool};
  nbk_quantized matrix = {.struct_size = sizeof matrix};
  uint64_t bytes;
  REQUIRE(ALLOCATE(&pool, &matrix.codes, NBK_F32, nbk_cpu(), ROWS, COLUMNS), "%s", llama_error());
  REQUIRE_OK(nbk_fill_constant(NULL, &matrix.codes, 1));
  REQUIRE(llama_quantize_matrix(&place, &matrix, (llama_scheme){NBK_I4, .group_size = 32}), "%s",
          llama_error());
  REQUIRE_OK(nbk_weight_packed_size(&bytes, &matrix, test_device(), NULL));
  cr_expect_leq(bytes, ROWS * COLUMNS / 32 * 19 + header_bytes);
  llama_pool_free(&pool);
}
