// The values that quantized folders load as: their owners', and some worked out from the layouts.
#include <stdio.h>

#include "tests/io/models.h"
#include "tests/support/expect.h"
#include "tests/support/files.h"

TestSuite(model, .init = test_enter_scratch_folder, .fini = test_remove_scratch_folder);

static void check_ranges(const char *folder, const nbk_safetensors *expected) {
  nbk_model *model;
  REQUIRE_OK(nbk_model_open(&model, folder));
  const nbk_safetensors_contents *contents = nbk_model_list(model);
  cr_assert_eq(contents->tensor_count, nbk_safetensors_list(expected)->tensor_count, "%s", folder);
  for (int64_t i = 0; i < contents->tensor_count; ++i) {
    nbk_view whole;
    REQUIRE_OK(nbk_safetensors_view(&whole, expected, contents->tensors[i].name));
    const int64_t rows = contents->tensors[i].shape[0];
    cr_assert_eq(rows, whole.shape[0]);
    // Starts and ends fall inside words of zero points and inside blocks of scales.
    for (int64_t first = 0; first <= rows; ++first) {
      const int64_t counts[] = {rows - first, nbk_min(rows - first, 3), 0};
      for (int j = 0; j < COUNT_OF(counts); ++j) {
        nbk_view part;
        REQUIRE_OK(nbk_view_slice(&part, &whole, 0, first, counts[j], 1));
        nbk_tensor floats = test_dequantize_rows(model, i, first, counts[j]);
        test_expect_same_floats(folder, &floats.view, &part);
        nbk_tensor_destroy(&floats);
      }
    }
  }
  nbk_model_close(model);
}

Test(model, every_range_has_the_owners_values) { test_each_checkpoint(check_ranges); }

// The folder "m" is one weight, which has this value at row n and column k.
static void expect_value(int64_t n, int64_t k, float value) {
  nbk_model *model;
  REQUIRE_OK(nbk_model_open(&model, "m"));
  cr_assert_eq(nbk_model_list(model)->tensor_count, 1);
  cr_assert_str_eq(nbk_model_list(model)->tensors[0].name, "a.weight");
  test_expect_weight("m", "a.weight", n * nbk_model_list(model)->tensors[0].shape[1] + k, value);
  nbk_model_close(model);
}

static const float halves[] = {.5F, .5F, .5F, .5F, .5F, .5F, .5F, .5F};

static void write_gptq(const char *settings, uint32_t zeros) {
  WRITE_MODEL(settings, {"a.qweight", NBK_I32, {1, 8}, (uint32_t[8]){0x98, 0x8}},
              {"a.qzeros", NBK_I32, {1, 1}, &zeros}, {"a.scales", NBK_F32, {1, 8}, halves});
}

#define GPTQ "'quant_method': 'gptq', 'bits': 4, 'group_size': 128"

Test(model, gptq_version_1_stores_the_zero_point_less_one) {
  write_gptq("{" GPTQ "}", 0x77777777);
  expect_value(0, 0, 0);
  expect_value(0, 1, 0.5F);
  write_gptq("{" GPTQ ", 'checkpoint_format': 'gptq_v2'}", 0x77777777);
  expect_value(0, 0, 0.5F);
  // Zero points of 0, 8, 8... are 0x88888880, and that less 0x11111111.
  write_gptq("{" GPTQ "}", 0x7777776F);
  expect_value(0, 0, 4);
  expect_value(1, 0, 0);
}

Test(model, awq_interleaves_its_columns) {
  WRITE_MODEL("{'quant_method': 'awq', 'bits': 4, 'group_size': -1, 'version': 'GEMM'}",
              {"a.qweight", NBK_I32, {3, 1}, (uint32_t[]){0, 0, 0x75316420}},
              {"a.qzeros", NBK_I32, {1, 1}}, {"a.scales", NBK_F32, {1, 8}, halves});
  for (int n = 0; n < 8; ++n) expect_value(n, 2, 0.5F * (float)n);
}

Test(model, fp8_blocks_multiply_and_may_be_partial) {
  static uint8_t codes[129][130];
  memset(codes, 0x40, sizeof codes);  // 2
  WRITE_MODEL("{'quant_method': 'fp8', 'fmt': 'e4m3', 'weight_block_size': [128, 128]}",
              {"a.weight", NBK_F8_E4M3, {129, 130}, codes},
              {"a.weight_scale_inv", NBK_F32, {2, 2}, (float[]){1, 3, 5, 7}});
  expect_value(127, 127, 2);
  expect_value(127, 128, 6);
  expect_value(128, 127, 10);
  expect_value(128, 129, 14);
}

Test(model, fp8_scales_for_the_tensor_or_each_row) {
  const test_stored codes = {"a.weight", NBK_F8_E4M3, {2, 1}, (uint8_t[]){0x40, 0xC0}};
  WRITE_MODEL("{'quant_method': 'fp8'}", codes, {"a.weight_scale", NBK_F32, {0}, halves});
  expect_value(1, 0, -1);
  const char *const by_row[] = {"{'quant_method': 'fp8'}", "{'quant_method': 'fbgemm_fp8'}",
                                "{'quant_algo': 'FP8_PER_CHANNEL_PER_TOKEN'}"};
  for (int i = 0; i < COUNT_OF(by_row); ++i) {
    WRITE_MODEL(by_row[i], codes, {"a.weight_scale", NBK_F32, {2, i % 2}, (float[]){3, 5}});
    expect_value(1, 0, -10);
  }
}

Test(model, the_nvfp4_tensor_scale_multiplies_or_divides) {
  const uint8_t codes[8] = {0xF2};  // 1, -6
  const test_stored scale = {"a.weight_scale", NBK_F8_E4M3, {1, 1}, (uint8_t[]){0x40}};
  WRITE_MODEL("{'quant_method': 'modelopt', 'quant_algo': 'NVFP4'}",
              {"a.weight", NBK_U8, {1, 8}, codes}, scale,
              {"a.weight_scale_2", NBK_F32, {0}, halves});
  expect_value(0, 1, -6);
  WRITE_MODEL(
      "{'quant_method': 'compressed-tensors', 'format': 'nvfp4-pack-quantized', 'config_groups': "
      "{'g': {'weights': {'type': 'float', 'num_bits': 4, 'group_size': 16}}}}",
      {"a.weight_packed", NBK_U8, {1, 8}, codes}, scale,
      {"a.weight_global_scale", NBK_F32, {1}, halves});
  expect_value(0, 1, -24);
}

Test(model, a_symmetric_layer_may_keep_its_zero_points) {
  WRITE_MODEL(
      "{'quant_method': 'compressed-tensors', 'format': 'pack-quantized', 'config_groups': "
      "{'g': {'weights': {'num_bits': 4, 'group_size': 2, 'strategy': 'GROUP'}}, 'kv': {'weights': "
      "null}}}",
      {"a.weight_packed", NBK_I32, {1, 1}, (uint32_t[]){0xF08}},
      {"a.weight_scale", NBK_F32, {1, 2}, (float[]){1, 3}}, {"a.weight_zero_point", NBK_I8, {1, 2}},
      {"a.weight_shape", NBK_I32, {2}, (int32_t[]){1, 3}});
  expect_value(0, 1, -8);
  expect_value(0, 2, 21);
}

Test(model, a_layer_takes_the_override_that_it_fits) {
  write_gptq(
      "{'quant_method': 'gptq', 'bits': 8, 'group_size': 128, "
      "'dynamic': {'-:.*gate': {}, '+:a': {'bits': 4}}}",
      0x77777777);
  expect_value(0, 1, 0.5F);
}

Test(model, the_config_may_be_in_several_places) {
  const char *const configs[] = {
      "{'text_config': {'quantization_config': {" GPTQ "}}}",
      "{'quantization_config': null, 'compression_config': {" GPTQ "}}",
      "\xEF\xBB\xBF{'limit': [-Infinity, NaN], 'seed': 99999999999999999999, 'a': '\\'',\r\n"
      "'quantization_config': {" GPTQ ", 'desc_act': null}}"};
  write_gptq(NULL, 0x77777777);
  for (int i = 0; i < COUNT_OF(configs); ++i) {
    test_write_json("m/config.json", configs[i]);
    expect_value(0, 1, 0.5F);
  }
  test_write_json("m/config.json", "{}");
  test_write_json("m/quantize_config.json", "{'bits': 4, 'group_size': 8, 'format': 'gptq_v2'}");
  expect_value(0, 1, 1);
}

Test(model, lists_each_weight_once_and_borrows_what_fits) {
  WRITE_MODEL("{'quant_method': 'fp8'}", {"a.weight", NBK_F8_E4M3, {4, 6}},
              {"a.weight_scale", NBK_F32}, {"a.input_scale", NBK_F32},
              {"b.weight", NBK_F32, {4, 1}, (float[]){1, 2, 3, 4}});
  nbk_model *model;
  REQUIRE_OK(nbk_model_open(&model, "m"));
  const nbk_safetensors_contents *contents = nbk_model_list(model);
  cr_assert_eq(contents->tensor_count, 3);
  const nbk_safetensors_entry *weight = &contents->tensors[1];
  cr_expect_str_eq(weight->type, "fp8");
  cr_expect(!weight->data && !weight->dtype && weight->count == 24 && weight->bytes == 28);
  nbk_quantized view = {.struct_size = sizeof view};
  nbk_tensor backing;
  REQUIRE_OK(nbk_model_load(&view, &backing, model, 1, 1, 2));
  cr_expect_null(backing.storage);
  REQUIRE_OK(nbk_model_load(&view, &backing, model, 0, 0, 1));
  cr_expect(view.codes.rank == 0 && view.codes.data == contents->tensors[0].data);
  nbk_model_evict(model, 2);
  nbk_tensor plain = test_dequantize_rows(model, 2, 2, 2);
  cr_expect_eq(*(const float *)plain.view.data, 3);
  nbk_tensor_destroy(&plain);

  EXPECT_REFUSAL(nbk_model_load(&view, &backing, model, 3, 0, 1), NBK_INVALID, "there are 3");
  EXPECT_REFUSAL(nbk_model_load(&view, &backing, model, 1, 3, 2), NBK_INVALID, "which has 4");
  EXPECT_REFUSAL(nbk_model_load(&view, &backing, model, 1, -1, 2), NBK_INVALID, "from -1");
  EXPECT_REFUSAL(nbk_model_load(&view, &backing, NULL, 0, 0, 1), NBK_INVALID, "model is NULL");
  cr_expect(nbk_model_has_file(model, "m/config.json") && !nbk_model_has_file(model, "m"));
  nbk_model_close(model);
}

Test(model, finds_weights_by_name) {
  WRITE_MODEL("{'quant_method': 'fp8'}", {"b.weight", NBK_F8_E4M3, {4, 6}},
              {"b.weight_scale", NBK_F32}, {"\xC3\xA9", NBK_F32}, {"b", NBK_F32}, {"a", NBK_F32});
  const char *const names[] = {"a", "b", "b.weight", "\xC3\xA9"};
  const char *const others[] = {"", "b.", "b.weight_scale", "c", NULL};
  nbk_model *model;
  REQUIRE_OK(nbk_model_open(&model, "m"));
  for (int i = 0; i < COUNT_OF(names); ++i) cr_expect_eq(nbk_model_find(model, names[i]), i);
  for (int i = 0; i < COUNT_OF(others); ++i) cr_expect_eq(nbk_model_find(model, others[i]), -1);
  cr_expect_eq(nbk_model_find(NULL, "a"), -1);
  nbk_model_close(model);

  test_write_safetensors(
      "nul", "{\"a\\u0000b\": {\"dtype\": \"U8\", \"shape\": [1], \"data_offsets\": [0, 1]}}", NULL,
      1);
  REQUIRE_OK(nbk_model_open(&model, "nul"));
  cr_expect_eq(nbk_model_find(model, "a"), -1);
  nbk_model_close(model);
}

Test(model, loading_keeps_to_the_size_of_the_struct) {
  WRITE_MODEL(NULL, {"a", NBK_F32, {2}});
  struct {
    nbk_quantized known;
    int64_t added;
  } newer = {.known.struct_size = sizeof newer.known - 8};
  nbk_model *model;
  nbk_tensor backing;
  REQUIRE_OK(nbk_model_open(&model, "m"));
  EXPECT_REFUSAL(nbk_model_load(&newer.known, &backing, model, 0, 0, 2), NBK_INVALID,
                 "out->struct_size is");
  cr_expect_null(newer.known.codes.data);
  newer.known.struct_size = sizeof newer;
  REQUIRE_OK(nbk_model_load(&newer.known, &backing, model, 0, 0, 2));
  cr_expect(newer.known.struct_size == sizeof newer && newer.known.codes.data && !newer.added);
  newer.added = 1;
  EXPECT_REFUSAL(nbk_model_load(&newer.known, &backing, model, 0, 0, 2), NBK_UNSUPPORTED,
                 "newer version");
  nbk_model_close(model);
}

Test(model, an_index_stands_for_its_folder) {
  WRITE_MODEL(NULL, {"a.weight", NBK_F8_E4M3, {1, 1}, (uint8_t[]){0x40}});
  cr_assert_eq(rename("m/model.safetensors", "codes"), 0);
  WRITE_MODEL("{'quant_method': 'fp8'}", {"a.weight_scale", NBK_F32, {0}, halves});
  cr_assert(rename("m/model.safetensors", "m/scale") == 0 && rename("codes", "m/codes") == 0);
  test_write_json("m/model.safetensors.index.json",
                  "{'weight_map': {'a.weight': 'codes', 'a.weight_scale': 'scale'}}");
  expect_value(0, 0, 1);
  test_expect_weight("m/model.safetensors.index.json", "a.weight", 0, 1);
  test_expect_model_refused("m/codes", NBK_BAD_FILE, "is missing");
}

Test(model, one_shard_knows_the_other_files_of_its_model) {
  const char *const files[] = {"m/part-1-of-2.safetensors",
                               "m/part-2-of-2.safetensors",
                               "m/extra",
                               "m/model.safetensors.index.json",
                               "m/config.json",
                               "m/params.json"};
  WRITE_MODEL(NULL, {"a", NBK_F32});
  for (int i = 1; i < COUNT_OF(files); ++i) test_write_text(files[i], "{}");
  WRITE_TENSORS(files[0], {"a", NBK_F32});
  test_write_json(files[3], "{'weight_map': {'a': 'part-1-of-2.safetensors', 'b': 'extra'}}");
  nbk_model *model;
  REQUIRE_OK(nbk_model_open(&model, files[0]));
  for (int i = 0; i < COUNT_OF(files); ++i)
    cr_expect(nbk_model_has_file(model, files[i]), "%s", files[i]);
  cr_expect(!nbk_model_has_file(model, "m/model.safetensors"));
  nbk_model_close(model);
}

Test(model, as_stored_applies_no_config) {
  WRITE_MODEL("{'quant_method': 'unheard of'}",
              {"a.weight", NBK_F8_E4M3, {1, 1}, (uint8_t[]){0x40}},
              {"a.weight_scale", NBK_F32, {0}, halves});
  nbk_model_options options = {sizeof options, NBK_MODEL_AS_STORED};
  nbk_model *model;
  REQUIRE_OK(nbk_model_open_with(&model, "m", &options));
  cr_assert_eq(nbk_model_list(model)->tensor_count, 2);
  nbk_tensor codes = test_dequantize_rows(model, 0, 0, 1);
  cr_expect_eq(*(const float *)codes.view.data, 2);
  cr_expect(nbk_model_has_file(model, "m/config.json"));
  nbk_tensor_destroy(&codes);
  nbk_model_close(model);

  EXPECT_REFUSAL(nbk_model_open_with(&model, "m", NULL), NBK_UNSUPPORTED, "unheard of");
  options.flags = 1U << 31;
  EXPECT_REFUSAL(nbk_model_open_with(&model, "m", &options), NBK_UNSUPPORTED, "unknown bits");
  options.struct_size = 0;
  EXPECT_REFUSAL(nbk_model_open_with(&model, "m", &options), NBK_INVALID, "struct_size is 0");
}
