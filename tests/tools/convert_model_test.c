// `nibkern convert` and `nibkern inspect` on quantized folders and GGUF files, on each back end.
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "tests/io/gguf_files.h"
#include "tests/io/models.h"
#include "tests/support/files.h"
#include "tests/support/harness.h"
#include "tests/support/random.h"
#include "tests/tools/program.h"

static void set_up(void) {
  test_require_backend();
  test_enter_scratch_folder();
}

TestSuite(convert_model, .init = set_up, .fini = test_remove_scratch_folder);

static nbk_safetensors *convert(const char *path, const char *options) {
  char command[PATH_MAX];
  snprintf(command, sizeof command,
           NIBKERN "convert '%s' out.safetensors --force --device $DEVICE %s", path, options);
  expect_shell(command, 0, "dequantized and");
  nbk_safetensors *out;
  REQUIRE_OK(nbk_safetensors_open(&out, "out.safetensors"));
  return out;
}

// The library's <name>.weight is the transpose of transformers' <name>.
static nbk_tensor transpose_experts(const nbk_safetensors *out, const char *weight) {
  char name[128];
  snprintf(name, sizeof name, "%.*s", (int)(strlen(weight) - strlen(".weight")), weight);
  nbk_view stored;
  nbk_tensor result;
  REQUIRE_OK(nbk_safetensors_view(&stored, out, name));
  REQUIRE_OK(nbk_view_permute(&stored, &stored, (int32_t[]){0, 2, 1}));
  REQUIRE_OK(nbk_tensor_create(&result, NBK_F32, nbk_cpu(), 3, stored.shape, NULL));
  REQUIRE_OK(nbk_cast(NULL, &result.view, &stored, NULL));
  return result;
}

// The scales of activations are left out.
static void check_folder(const char *folder, const nbk_safetensors *expected) {
  nbk_safetensors *out = convert(folder, "--to f32");
  const nbk_safetensors_contents *contents = nbk_safetensors_list(expected);
  int64_t found = 0;
  for (int64_t i = 0; i < contents->tensor_count; ++i) {
    const char *name = contents->tensors[i].name;
    if (strstr(name, ".input_")) continue;
    nbk_view views[2];
    REQUIRE_OK(nbk_safetensors_view(&views[1], expected, name));
    nbk_tensor transposed = {0};
    if (strstr(folder, "gpt_oss") && strstr(name, ".experts.") && views[1].rank == 3) {
      transposed = transpose_experts(out, name);
      views[0] = transposed.view;
    } else {
      REQUIRE_OK(nbk_safetensors_view(&views[0], out, name));
    }
    test_expect_same_floats(folder, &views[0], &views[1]);
    nbk_tensor_destroy(&transposed);
    ++found;
  }
  cr_assert_eq(nbk_safetensors_list(out)->tensor_count, found, "%s", folder);
  nbk_safetensors_close(out);
}

Test(convert_model, writes_the_owners_values) { test_each_checkpoint(check_folder); }

// The tool's output has the values of the model's weights when each is loaded whole.
static void check_against_library(const char *path, nbk_dtype to) {
  char options[32];
  snprintf(options, sizeof options, "--to %s --lossy", nbk_dtype_name(to));
  nbk_safetensors *out = convert(path, options);
  nbk_model *model;
  REQUIRE_OK(nbk_model_open(&model, path));
  const nbk_safetensors_contents *contents = nbk_model_list(model);
  cr_assert_eq(nbk_safetensors_list(out)->tensor_count, contents->tensor_count);
  // A folder's output gains "format".
  cr_assert_eq(nbk_safetensors_list(out)->metadata_count, nbk_max(contents->metadata_count, 1));
  for (int64_t i = 0; i < contents->tensor_count; ++i) {
    const nbk_safetensors_entry *weight = &contents->tensors[i];
    nbk_tensor floats = test_dequantize_rows(model, i, 0, weight->shape[0]);
    nbk_tensor right;
    nbk_view got;
    REQUIRE_OK(nbk_tensor_create(&right, to, nbk_cpu(), weight->rank, weight->shape, NULL));
    REQUIRE_OK(nbk_cast(NULL, &right.view, &floats.view, NULL));
    REQUIRE_OK(nbk_safetensors_view(&got, out, weight->name));
    cr_assert(got.dtype == to && memcmp(got.shape, right.view.shape, sizeof got.shape) == 0);
    cr_expect(memcmp(got.data, right.view.data, (size_t)nbk_view_bytes(&got)) == 0, "%s is wrong",
              weight->name);
    nbk_tensor_destroy(&right);
    nbk_tensor_destroy(&floats);
  }
  nbk_model_close(model);
  nbk_safetensors_close(out);
}

// The rows are odd in length, and the second batch starts inside a block of scales.
Test(convert_model, batches_join_up) {
  enum { N = 140, K = 65537, BLOCKS = 2 * 513 };
  uint8_t *codes = malloc((size_t)N * K);
  cr_assert_not_null(codes);
  float scales[BLOCKS];
  uint64_t random = 1;
  for (int i = 0; i < N * K; ++i) codes[i] = random_bits(&random) & 0xBF;
  for (int i = 0; i < BLOCKS; ++i) scales[i] = (float)(1 + i % 7);
  WRITE_MODEL("{'quant_method': 'fp8', 'weight_block_size': [100, 128]}",
              {"a.weight", NBK_F8_E4M3, {N, K}, codes},
              {"a.weight_scale_inv", NBK_F32, {2, BLOCKS / 2}, scales});
  free(codes);
  check_against_library("m", NBK_BF16);
  check_against_library("m", NBK_F4_E2M1);
}

Test(convert_model, gguf) {
  check_against_library(golden_path("tiny.gguf"), NBK_F32);
  cr_assert_eq(symlink(golden_path("tiny.gguf"), "no_suffix"), 0);
  expect_shell(NIBKERN "inspect no_suffix", 0, "q4_k  Q4_K         [2, 256]\n");
  expect_shell(NIBKERN "inspect out.safetensors", 0,
               "metadata: test.bool = true\nmetadata: test.f32 = 1.5\nmetadata: test.f64 = -2.25\n"
               "metadata: test.i16 = -30000\n");
  expect_shell(NIBKERN "convert no_suffix no_suffix --to f32", 1, "also the input");
  test_write_text("cut.gguf", "GG");
  expect_shell(NIBKERN "inspect cut.gguf", 1, "GGUF");
}

Test(convert_model, a_gguf_type_that_cannot_be_loaded_is_still_listed) {
  gguf_start(1, 0);
  ADD_RECORD("w", GGML_Q8_K, 0, 256, 1);
  gguf_add_data(32, NULL, 292);
  nbk_gguf *file;
  REQUIRE_OK(gguf_finish(&file));
  nbk_gguf_close(file);
  expect_shell(NIBKERN "inspect f", 0, "w  Q8_K         [1, 256]");
  expect_shell(NIBKERN "convert f out --to f32", 1, "Q8_K");
  cr_assert_eq(test_count_files("."), 1);
}

Test(convert_model, messages) {
  WRITE_MODEL("{'quant_method': 'fp8'}", {"a.weight", NBK_F8_E4M3, {1, 2}, (uint8_t[]){0x7E, 0x40}},
              {"a.weight_scale", NBK_F32, {0}, (float[]){1000}}, {"norm", NBK_BF16, {2}},
              {"steps", NBK_I64});
  expect_shell(NIBKERN "inspect m", 0, "a.weight  fp8          [1, 2]\nnorm");
  expect_shell(NIBKERN "convert m out.safetensors --to bf16 --device $DEVICE", 0,
               "out.safetensors: 1 dequantized and 1 converted to bf16, 1 copied\n");
  expect_shell(NIBKERN "convert m m/config.json --to f16", 1, "also the input");
  const struct {
    const char *options;
    uint16_t code;
  } overflows[] = {{"--to f16 --overflow nonfinite", 0x7C00},
                   {"--to f16 --overflow saturate", 0x7BFF}};
  for (int i = 0; i < COUNT_OF(overflows); ++i) {
    nbk_safetensors *out = convert("m", overflows[i].options);
    nbk_view weight;
    REQUIRE_OK(nbk_safetensors_view(&weight, out, "a.weight"));
    cr_expect_eq(test_get(&weight, 0), overflows[i].code);
    nbk_safetensors_close(out);
  }
  test_write_json("m/config.json", "{'quantization_config': {'quant_method': 'hqq'}}");
  expect_shell(NIBKERN "convert m other --to f16", 1, "\"hqq\" is not supported");
  cr_assert_eq(test_count_files("."), 2);
}

// GPTQ is the hard case: every batch reads from all of its 256 MiB of codes.
Test(convert_model, memory_does_not_grow_with_the_weight) {
  // The CUDA runtime's own memory would hide the tool's.
  if (test_on_gpu()) return;
  WRITE_MODEL("{'quant_method': 'gptq', 'bits': 8, 'group_size': -1}", {"norm", NBK_F32});
  const char header[] =
      "{\"a.qweight\":[\"I32\",[4096,16384],[0,268435456]],"
      "\"a.qzeros\":[\"I32\",[1,4096],[268435456,268451840]],"
      "\"a.scales\":[\"F16\",[1,16384],[268451840,268484608]]}";
  test_write_safetensors("m/model.safetensors", header, NULL, 0);
  cr_assert_eq(truncate("m/model.safetensors", 8 + (off_t)strlen(header) + 268484608), 0);
  // AddressSanitizer would otherwise hold on to each freed batch.
  expect_shell("ASAN_OPTIONS=quarantine_size_mb=0 " NIBKERN "convert m out --to f4_e2m1 --lossy", 0,
               "1 dequantized");
  struct rusage usage;
  cr_assert_eq(getrusage(RUSAGE_CHILDREN, &usage), 0);
  cr_assert_lt(usage.ru_maxrss, 200 << 10, "it took %ld KiB", usage.ru_maxrss);
}
