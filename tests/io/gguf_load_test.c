// GGUF tensors, dequantized, against ggml's own values.
#include <math.h>
#include <nibkern/io/safetensors.h>
#include <stdio.h>
#include <unistd.h>

#include "tests/io/gguf_files.h"
#include "tests/support/files.h"
#include "tests/support/harness.h"
#include "tests/support/oracle.h"

TestSuite(gguf_load, .init = test_enter_scratch_folder, .fini = test_remove_scratch_folder);

enum { GOLDEN_ELEMENTS = 16 * 256 };

static const struct {
  const char *name;
  uint32_t id;
  const char *file;
} types[] = {
    {"q4_0", 2, "gguf_blocks.safetensors"},  {"q4_k", 12, "gguf_blocks.safetensors"},
    {"q5_k", 13, "gguf_blocks.safetensors"}, {"q6_k", 14, "gguf_blocks.safetensors"},
    {"q8_0", 8, "gguf_blocks.safetensors"},  {"mxfp4", 39, "ggml_mxfp4.safetensors"},
};

// Returns the tensor's bytes.
static size_t read_golden(void *out, const char *file, const char *name, const char *suffix) {
  char whole_name[32];
  snprintf(whole_name, sizeof whole_name, "%s%s", name, suffix);
  nbk_safetensors *golden;
  nbk_view view;
  REQUIRE_OK(nbk_safetensors_open(&golden, golden_path(file)));
  REQUIRE_OK(nbk_safetensors_view(&view, golden, whole_name));
  memcpy(out, view.data, (size_t)nbk_view_bytes(&view));
  nbk_safetensors_close(golden);
  return (size_t)nbk_view_bytes(&view);
}

// `values` are those of the whole tensor.
static void check_range(const nbk_gguf *file, int64_t index, int64_t first, int64_t count,
                        const float *values) {
  const nbk_gguf_entry *entry = &nbk_gguf_list(file)->tensors[index];
  const int64_t each = entry->count / entry->shape[0];
  const nbk_dequantize_options as_ggml = {sizeof as_ggml, NBK_OVERFLOW_NONFINITE};
  float got[GOLDEN_ELEMENTS] = {0};
  nbk_quantized loaded;
  nbk_tensor backing;
  nbk_view out;
  REQUIRE_OK(nbk_gguf_load(&loaded, &backing, file, index, first, count));
  const nbk_view *codes = &loaded.codes;
  cr_assert(codes->rank == entry->rank && codes->shape[0] == count);
  cr_assert_eq(nbk_view_count(codes), count * each);
  REQUIRE_OK(nbk_view_init(&out, got, NBK_F32, nbk_cpu(), codes->rank, codes->shape, NULL));
  REQUIRE_OK(nbk_dequantize(NULL, &out, &loaded, &as_ggml));
  for (int64_t i = 0; i < count * each; ++i) {
    const float right = values[first * each + i];
    REQUIRE(nbk_f32_bits(got[i]) == nbk_f32_bits(right), "%s element %d is %a, not %a", entry->type,
            (int)i, got[i], right);
  }
  nbk_tensor_destroy(&backing);
  nbk_gguf_evict(file, entry->data, entry->bytes);
}

Test(gguf_load, every_type_rank_and_range) {
  static const struct {
    int rank;
    uint64_t extents[4];
    int64_t first, count;
  } shapes[] = {{1, {4096}, 512, 768},
                {2, {256, 16}, 3, 5},
                {2, {1024, 4}, 3, 1},
                {4, {512, 1, 2, 4}, 1, 2},
                {2, {256, 16}, 16, 0}};
  for (int type = 0; type < COUNT_OF(types); ++type) {
    uint8_t blocks[2 * GOLDEN_ELEMENTS];
    float values[GOLDEN_ELEMENTS] = {0};
    const size_t bytes = read_golden(blocks, types[type].file, types[type].name, ".bytes");
    read_golden(values, types[type].file, types[type].name, ".dequant");
    for (int i = 0; i < COUNT_OF(shapes); ++i) {
      nbk_gguf *file;
      gguf_start(1, 0);
      gguf_add_record("w", types[type].id, 0, shapes[i].rank, shapes[i].extents);
      gguf_add_data(32, blocks, bytes);
      REQUIRE_OK(gguf_finish(&file));
      check_range(file, 0, 0, nbk_gguf_list(file)->tensors->shape[0], values);
      check_range(file, 0, shapes[i].first, shapes[i].count, values);
      nbk_gguf_close(file);
    }
  }
}

Test(gguf_load, a_file_that_the_gguf_package_wrote) {
  static const nbk_dtype plain[] = {NBK_BF16, NBK_F16, NBK_F32};
  float values[GOLDEN_ELEMENTS] = {0};
  nbk_gguf *file;
  REQUIRE_OK(nbk_gguf_open(&file, golden_path("tiny.gguf")));
  cr_assert_eq(nbk_gguf_list(file)->tensor_count, 8);
  read_golden(values, "gguf_blocks.safetensors", "input", "");
  for (int index = 0; index < COUNT_OF(plain); ++index) {
    nbk_quantized loaded;
    nbk_tensor backing;
    REQUIRE_OK(nbk_gguf_load(&loaded, &backing, file, index, 1, 2));
    cr_assert(loaded.codes.dtype == plain[index] && !loaded.scales.dtype && !backing.storage);
    cr_assert(loaded.codes.shape[0] == 2 && loaded.codes.shape[1] == 5);
    for (int i = 0; i < 10; ++i) {
      cr_expect_eq(test_get(&loaded.codes, i),
                   oracle_code(plain[index], values[(2 + i / 5) * 256 + i % 5],
                               NBK_OVERFLOW_DEFAULT, NBK_ROUND_NEAREST_EVEN));
    }
  }
  for (int type = 0; type < 5; ++type) {
    read_golden(values, types[type].file, types[type].name, ".dequant");
    check_range(file, COUNT_OF(plain) + type, 0, 2, values);
  }
  nbk_gguf_close(file);
}

// ggml's encoder writes neither code 8 nor these exponents, so the golden blocks lack them.
Test(gguf_load, mxfp4_has_no_nan_and_no_negative_zero) {
  static const float levels[] = {0, 0.5F, 1, 1.5F, 2, 3, 4, 6, 0, -0.5F, -1, -1.5F, -2, -3, -4, -6};
  static const uint8_t exponents[] = {0, 1, 127, 254, 255};
  uint8_t blocks[COUNT_OF(exponents)][17];
  float values[COUNT_OF(exponents)][32];
  for (int row = 0; row < COUNT_OF(exponents); ++row) {
    blocks[row][0] = exponents[row];
    for (int code = 0; code < 16; ++code) {
      blocks[row][1 + code] = (uint8_t)(code | (15 - code) << 4);
      values[row][code] = values[row][31 - code] = ldexpf(levels[code], exponents[row] - 127);
    }
  }
  nbk_gguf *file;
  gguf_start(1, 0);
  ADD_RECORD("w", GGML_MXFP4, 0, 32, COUNT_OF(exponents));
  gguf_add_data(32, blocks, sizeof blocks);
  REQUIRE_OK(gguf_finish(&file));
  check_range(file, 0, 0, COUNT_OF(exponents), &values[0][0]);
  nbk_gguf_close(file);
}

Test(gguf_load, rows_past_32_bit_offsets) {
  const int64_t rows = INT64_C(1) << 28;
  nbk_gguf *file;
  gguf_start(1, 0);
  ADD_RECORD("w", GGML_Q4_0, 0, 32, (uint64_t)rows);
  gguf_add_data(32, NULL, 0);
  EXPECT_REFUSAL(gguf_finish(&file), NBK_BAD_FILE, "truncated");
  cr_assert_eq(truncate("f", 96 + (rows - 1) * 18), 0);
  FILE *stream = fopen("f", "ab");
  REQUIRE(stream && fwrite((uint8_t[18]){0x00, 0x3C}, 18, 1, stream) == 1 && fclose(stream) == 0,
          "cannot add the last block");
  nbk_quantized loaded;
  nbk_tensor backing;
  REQUIRE_OK(nbk_gguf_open(&file, "f"));
  REQUIRE_OK(nbk_gguf_load(&loaded, &backing, file, 0, rows - 2, 2));
  cr_expect(test_get(&loaded.scales, 0) == 0 && test_get(&loaded.scales, 1) == 0x3C00);
  nbk_tensor_destroy(&backing);
  nbk_gguf_close(file);
}

Test(gguf_load, refusals) {
  nbk_gguf *file;
  gguf_start(4, 0);
  ADD_RECORD("a", GGML_Q8_K, 224, 256);
  ADD_RECORD("b", 99, 96, 1);
  ADD_RECORD("c", GGML_Q4_0, 128, 64);
  ADD_RECORD("d", GGML_I32, 192, 2);
  gguf_add_data(32, NULL, 516);
  REQUIRE_OK(gguf_finish(&file));
  nbk_quantized out;
  nbk_tensor backing;
  EXPECT_REFUSAL(nbk_gguf_load(&out, &backing, file, 0, 0, 256), NBK_UNSUPPORTED, "\"a\" is Q8_K");
  EXPECT_REFUSAL(nbk_gguf_load(&out, &backing, file, 1, 0, 1), NBK_UNSUPPORTED, "is type 99");
  EXPECT_REFUSAL(nbk_gguf_load(&out, &backing, file, 2, 16, 32), NBK_INVALID, "not whole Q4_0");
  EXPECT_REFUSAL(nbk_gguf_load(&out, &backing, file, 2, 32, 64), NBK_INVALID, "of shape [64]");
  EXPECT_REFUSAL(nbk_gguf_load(&out, &backing, file, 3, -1, 1), NBK_INVALID, "do not fit");
  EXPECT_REFUSAL(nbk_gguf_load(&out, &backing, file, 3, INT64_MAX, 1), NBK_INVALID, "do not fit");
  EXPECT_REFUSAL(nbk_gguf_load(&out, &backing, file, 4, 0, 0), NBK_INVALID, "index is 4");
  EXPECT_REFUSAL(nbk_gguf_load(&out, NULL, file, 3, 0, 2), NBK_INVALID, "backing is NULL");
  REQUIRE_OK(nbk_gguf_load(&out, &backing, file, 3, 0, 2));
  cr_expect_eq(out.codes.dtype, NBK_I32);
  nbk_gguf_close(file);
}
