// Every block type's values and size.
#include <math.h>

#include "tests/gguf/block_types.h"
#include "tests/support/files.h"
#include "tests/support/oracle.h"
#include "tests/support/random.h"

TestSuite(gguf_types, .init = test_enter_scratch_folder, .fini = test_remove_scratch_folder);

static uint32_t bits_of(float value) { return isnan(value) ? 0x7FC00000 : nbk_f32_bits(value); }

Test(gguf_types, edge_scales_keep_their_bits_in_any_range) {
  static const int ranges[][2] = {{0, GOLDEN_ROWS}, {0, 1}, {3, 5}, {9, 1}, {10, 0}};
  nbk_model *model;
  int64_t types = 0;
  REQUIRE_OK(nbk_model_open(&model, golden_path("types.gguf")));
  for (const block_type *type = block_types; type->name; ++type, ++types) {
    golden_rows golden;
    read_golden_rows(&golden, type);
    cr_expect_str_eq(nbk_model_list(model)->tensors[nbk_model_find(model, type->name)].type,
                     type->name);
    for (int i = 0; i < COUNT_OF(ranges); ++i) {
      float got[GOLDEN_ROWS * COLUMNS] = {0};
      load_values(got, model, type->name, ranges[i][0], ranges[i][1]);
      for (int at = 0; at < ranges[i][1] * COLUMNS; ++at) {
        const int row = ranges[i][0] + at / COLUMNS;
        const float right = golden.values[row][at % COLUMNS];
        REQUIRE(bits_of(got[at]) == bits_of(right), "%s [%d, %d] is %a, not %a", type->name, row,
                at % COLUMNS, got[at], right);
      }
    }
  }
  cr_expect_eq(nbk_model_list(model)->tensor_count, 2 * types, "a golden type is not tested");
  nbk_model_close(model);
}

// The same bytes as in write_golden.py.
Test(gguf_types, random_blocks_reach_every_codebook_entry) {
  enum { ROWS = 2048 };
  static float values[ROWS * COLUMNS];
  for (const block_type *type = block_types; type->name; ++type) {
    golden_rows golden;
    read_golden_rows(&golden, type);
    gguf_start(1, 0);
    ADD_RECORD("w", type->id, 0, UINT64_C(4) * COLUMNS, 8, ROWS / 32);
    gguf_add_data(32, NULL, 0);
    uint64_t random = type->id;
    for (size_t i = 0; i < ROWS * golden.row_bytes; ++i)
      gguf_add(&(uint8_t){(uint8_t)random_bits(&random)}, 1);
    nbk_model *model = finish_model();
    load_values(values, model, "w", 0, ROWS / 32);
    uint64_t sum = 0;
    for (uint64_t i = 0; i < COUNT_OF(values); ++i) sum += bits_of(values[i]) * (2 * i + 1);
    cr_expect_eq(sum, golden.checksum, "%s has other values", type->name);
    nbk_model_close(model);
  }
}

typedef struct sizes {
  int64_t loaded;
  uint64_t packed;
} sizes;

static sizes measure(const nbk_model *model, int64_t rows) {
  loaded_weight weight;
  REQUIRE_OK(load_weight(&weight, model, "w", 0, rows));
  sizes bytes = {.loaded = weight.backing.view.shape[0]};
  REQUIRE_OK(nbk_weight_packed_size(&bytes.packed, &weight.parts, nbk_cuda(0), NULL));
  nbk_tensor_destroy(&weight.backing);
  return bytes;
}

// The growth from 128 rows to 256 leaves out tables and padding.
Test(gguf_types, four_bit_codes_load_in_six_bits_and_others_in_ten) {
  const double weights = 128 * 4 * COLUMNS;
  for (const block_type *type = block_types; type->name; ++type) {
    gguf_start(1, 0);
    ADD_RECORD("w", type->id, 0, UINT64_C(4) * COLUMNS, 256);
    gguf_add_data(32, NULL, 1 << 19);
    nbk_model *model = finish_model();
    const sizes half = measure(model, 128);
    const sizes whole = measure(model, 256);
    const double loaded = (double)(whole.loaded - half.loaded) * 8 / weights;
    const double packed = (double)(whole.packed - half.packed) * 8 / weights;
    cr_expect(loaded <= (type->code_bits <= 4 ? 6 : 10), "%s takes %g bits", type->name, loaded);
    cr_expect(loaded == type->loaded_bits && packed == type->packed_bits,
              "%s takes %g bits, and %g packed", type->name, loaded, packed);
    nbk_model_close(model);
  }
}

static bool is_exact(nbk_dtype dtype, float level) {
  const uint64_t code = oracle_code(dtype, level, NBK_OVERFLOW_DEFAULT, NBK_ROUND_NEAREST_EVEN);
  return oracle_double(dtype, code) == level;
}

// The matmul rounds levels to x's format, and nbk_quantize needs them in order.
Test(gguf_types, tables_ascend_are_exact_in_16_bits_and_outlive_the_model) {
  int tables = 0;
  for (const block_type *type = block_types; type->name; ++type) {
    nbk_model *model;
    loaded_weight weight;
    REQUIRE_OK(nbk_model_open(&model, golden_path("types.gguf")));
    REQUIRE_OK(load_weight(&weight, model, type->name, 0, 1));
    nbk_model_close(model);
    const float *levels = weight.parts.table.data;
    tables += levels != NULL;
    for (int i = 0; levels && i < 16; ++i) {
      EXPECT(is_exact(NBK_F16, levels[i]) && is_exact(NBK_BF16, levels[i]) &&
                 (i == 0 || levels[i - 1] <= levels[i]),
             "%s has level %g", type->name, levels[i]);
    }
    nbk_tensor_destroy(&weight.backing);
  }
  cr_expect_eq(tables, 9);
}
