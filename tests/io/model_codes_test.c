// Codes never pass as weights without their scales, and plain tensors are never taken for codes.
#include <stdio.h>

#include "tests/io/models.h"
#include "tests/support/expect.h"
#include "tests/support/files.h"

TestSuite(model_codes, .init = test_enter_scratch_folder, .fini = test_remove_scratch_folder);

#define FILE_IN_M "m/model.safetensors"
#define FIRST "m/model-00001-of-00002.safetensors"
#define SECOND "m/model-00002-of-00002.safetensors"

static const uint8_t twos[16] = {0x40, 0x40, 0x40, 0x40};  // In fp8.
static const uint8_t packed[16] = {0x98, 0xBA, 0x76, 0x54, 0x98, 0xBA, 0x76, 0x54};
static const float small[] = {0x1p-9F};
static const test_stored fp8 = {"a.weight", NBK_F8_E4M3, {2, 2}, twos};

static int64_t count_tensors(const char *path, uint32_t flags) {
  nbk_model *model;
  REQUIRE_OK(nbk_model_open_with(&model, path, &(nbk_model_options){8, flags}));
  const int64_t count = nbk_model_list(model)->tensor_count;
  nbk_model_close(model);
  return count;
}

Test(model_codes, whatever_their_scales_are_called) {
  const test_stored cases[][3] = {
      {fp8, {"a.qscale_weight", NBK_F32, {0}, small}},
      {fp8, {"a.gain", NBK_BF16}},
      {fp8, {"factors.0", NBK_F32}},
      {fp8, {"a.exponents", NBK_U8, {2}, packed}},
      {fp8, {"a.weight_scale", NBK_F8_E8M0, {2}}},
      {{"a.weight", NBK_I8, {2, 2}}, {"a.step", NBK_F16, {2}}},
      {{"a.weight", NBK_F4_E2M1, {2, 2}}, {"a.s", NBK_F8_E4M3, {2}}},
      {{"a.weight", NBK_U32, {4, 2}}, {"a.scales", NBK_F16, {4, 1}}},
      {{"a.weight", NBK_I32, {2, 2}}, {"a.step", NBK_F16, {2}}},
      {{"a.weight", NBK_I32, {2, 2}, packed}, {"norm.weight", NBK_F16, {2}}},
      {{"a.W_q", NBK_U8, {4, 2}, packed}, {"a.zero", NBK_F16, {4, 1}}},
      {{"a.B", NBK_I32, {2, 2}, packed}, {"a.s", NBK_F16, {2}}},
      {{"a.w", NBK_I8, {2, 2}, packed}, {"scales.a", NBK_F16}},
      {{"a.up_proj", NBK_F8_E4M3, {2, 2, 2}}, {"norm.weight", NBK_BF16, {2}}},
      {{"a_blocks", NBK_U8, {1, 1, 1, 16}}, {"a_scales", NBK_U8, {1, 1, 1}}},
      {{"a.qweight", NBK_I32, {2, 2}}},
      {{"a", NBK_F8_E4M3, {4}}, {"a_s", NBK_F32}},
      {{"a", NBK_I8, {2, 2}}, {"a_scale", NBK_F32}},
  };
  for (int i = 0; i < COUNT_OF(cases); ++i) {
    const char *words = "is part of a quantized weight";
    test_write_model(NULL, cases[i]);
    test_expect_model_refused("m", NBK_BAD_FILE, words);
    test_expect_model_refused(FILE_IN_M, NBK_BAD_FILE, words);
    cr_expect_eq(count_tensors("m", NBK_MODEL_AS_STORED), cases[i][1].name ? 2 : 1);
  }
}

Test(model_codes, buffers_masks_and_plain_casts_are_not_codes) {
  const test_stored wide = {"z.weight", NBK_BF16, {2, 2}};
  const uint8_t mask[] = {1, 0, 1, 1};
  const int32_t index[] = {0, 70000, -1, 3};
  const test_stored cases[][5] = {
      {wide, {"attn.bias", NBK_U8, {1, 1, 2, 2}, mask}, {"attn.masked_bias", NBK_F32}},
      {wide, {"attn.mask", NBK_I8, {2, 2}, mask}, {"attn.scale", NBK_F32}},
      {wide, {"attn.index", NBK_I32, {2, 2}, index}, {"attn.logit_scale", NBK_F32, {2}}},
      {wide, {"attn.hashes", NBK_I64, {2, 1}, packed}, {"attn.table", NBK_F32}},
      {wide, {"z.lookup", NBK_U8, {2, 2}, packed}, {"z.gain", NBK_F32}},
      {wide, {"token_experts.weight", NBK_I32, {2, 2}, index}},
      {fp8, {"token_experts.weight", NBK_I32, {2, 2}, index}},
      {{"image", NBK_U8, {2, 2}, packed}, {"e4m3", NBK_F8_E4M3, {2, 2}}, {"mean", NBK_F32}},
      // What a cast of every floating tensor to one type leaves.
      {fp8,
       {"a.scale", NBK_F8_E4M3},
       {"attn.bias", NBK_U8, {2, 2}, mask},
       {"ids", NBK_I64, {1, 2}}},
      {{"a.weight", NBK_I8, {2, 2}, packed}, {"a.scale", NBK_I8}, {"ids", NBK_I32, {2, 2}, index}},
      {{"a.weight", NBK_U8, {2, 2}, packed}, {"a.bias", NBK_U8, {2}, packed}},
      {{"a.weight", NBK_F16, {2, 2}}, {"a.pre_quant_scale", NBK_F16, {2}}},
  };
  for (int i = 0; i < COUNT_OF(cases); ++i) {
    test_write_model(NULL, cases[i]);
    const int64_t stored = count_tensors("m", NBK_MODEL_AS_STORED);
    cr_expect(count_tensors("m", 0) == stored && count_tensors(FILE_IN_M, 0) == stored, "%d", i);
  }
  WRITE_MODEL(NULL, {"a.weight", NBK_F16, {2, 2}}, {"a.weight_scale", NBK_F16});
  cr_expect_eq(count_tensors(FILE_IN_M, 0), 2);
}

Test(model_codes, a_cast_beside_a_quantized_model_is_no_part_of_it) {
  WRITE_MODEL("{'quant_method': 'fp8'}", fp8, {"a.weight_scale", NBK_F32, {0}, small});
  WRITE_TENSORS("m/cast.safetensors", fp8);
  test_expect_weight("m/cast.safetensors", "a.weight", 0, 2);
  test_expect_weight("m", "a.weight", 0, 0x1p-8F);
}

Test(model_codes, a_cast_of_the_norms_too_outweighs_a_stale_config) {
  const test_stored norm = {"norm.weight", NBK_F8_E4M3, {2}, twos};
  WRITE_MODEL("{'quant_method': 'fp8'}", fp8, norm);
  test_expect_weight(FILE_IN_M, "a.weight", 0, 2);
  test_expect_weight("m", "a.weight", 0, 2);
  WRITE_MODEL("{'quant_method': 'fp8'}", fp8, norm, {"a.weight_scale_inv", NBK_F8_E4M3});
  test_expect_model_refused("m", NBK_BAD_FILE, "\"a.weight_scale_inv\" is F8_E4M3");
}

Test(model_codes, one_named_file_takes_the_config_beside_it) {
  WRITE_MODEL("{'quant_method': 'fp8'}", fp8, {"a.weight_scale", NBK_F32, {0}, small});
  test_expect_weight(FILE_IN_M, "a.weight", 0, 0x1p-8F);
  cr_assert_eq(rename(FILE_IN_M, FIRST), 0);
  WRITE_TENSORS(SECOND, {"b.weight", NBK_F32, {2}});
  test_expect_weight(FIRST, "a.weight", 0, 0x1p-8F);
  cr_expect(count_tensors(FIRST, 0) == 1 && count_tensors(SECOND, 0) == 1);
}

Test(model_codes, one_shard_whose_scales_are_in_another) {
  WRITE_MODEL("{'quant_method': 'fp8'}", fp8);
  cr_assert_eq(rename(FILE_IN_M, FIRST), 0);
  WRITE_TENSORS(SECOND, {"a.weight_scale", NBK_F32, {0}, small});
  test_expect_weight("m", "a.weight", 0, 0x1p-8F);
  test_expect_model_refused(FIRST, NBK_BAD_FILE, "\"a.weight_scale_inv\" is missing");
  cr_assert_eq(remove("m/config.json"), 0);
  test_expect_model_refused(FIRST, NBK_BAD_FILE, "scales may be in model-00002-of-00002");
  WRITE_TENSORS(SECOND, {"b.weight", NBK_F8_E4M3, {2, 2}});
  test_expect_weight(FIRST, "a.weight", 0, 2);
}

Test(model_codes, mistrals_layout) {
  const test_stored act = {"a.qscale_act", NBK_BF16};
  WRITE_MODEL(NULL, fp8, act, {"a.qscale_weight", NBK_F32, {0}, small});
  cr_assert_eq(rename(FILE_IN_M, "m/consolidated.safetensors"), 0);
  test_write_json("m/params.json",
                  "{'quantization': {'qformat_weight': 'fp8_e4m3', 'qscheme_act': 'TENSOR'}}");
  test_expect_weight("m", "a.weight", 3, 0x1p-8F);
  // The other layout's config does not speak for this one.
  test_write_json("m/config.json", "{'quantization_config': {'quant_method': 'hqq'}}");
  WRITE_TENSORS("m/consolidated.safetensors", fp8,
                {"a.qscale_weight", NBK_F32, {1, 2}, (float[]){3, 5}});
  test_write_json("m/params.json",
                  "{'quantization': {'qformat_weight': 'fp8_e4m3', 'qscheme_weight': 'BLOCK', "
                  "'qscheme_act': 'BLOCK', 'block_size_out': 2, 'block_size_in': 1}}");
  test_expect_weight("m/consolidated.safetensors", "a.weight", 3, 10);
}

Test(model_codes, tensors_of_a_layer_that_its_scheme_has_no_use_for) {
  const test_stored scale = {"a.weight_scale", NBK_F32, {0}, small};
  const char *const strangers[] = {"a.lora_A.weight", "a.svdquant_lora_a", "a.weight_offset",
                                   "a.scale",         "a.had_K",           "a.input_smooth_scale",
                                   "a.input_scale",   "a.act_scale"};
  for (int i = 0; i < COUNT_OF(strangers); ++i) {
    WRITE_MODEL("{'quant_method': 'fp8'}", fp8, scale, {strangers[i], NBK_F32, {2}});
    test_expect_model_refused("m", NBK_UNSUPPORTED, strangers[i]);
  }
  WRITE_MODEL("{'quant_method': 'fp8'}", fp8, scale, {"a.bias", NBK_F32, {2}},
              {"a.input_scale", NBK_F32}, {"a.k_scale", NBK_F32}, {"a.activation_scale", NBK_F32},
              {"a.input_global_scale", NBK_F32}, {"a.input_zero_point", NBK_I8},
              {"a.input_quantizer._amax", NBK_F32}, {"a_norm.weight", NBK_F32},
              {"a.act_scale", NBK_F32});
  cr_expect_eq(count_tensors("m", 0), 10);
  WRITE_MODEL("{'quant_method': 'fp8'}", {"a.weight", NBK_BF16, {2, 2}},
              {"a.scale", NBK_F32, {1, 1}});
  test_expect_model_refused("m", NBK_UNSUPPORTED, "\"a.scale\" is part of a quantized weight");
}

Test(model_codes, what_the_tool_copied_beside_a_layer_is_plain) {
  WRITE_MODEL(
      "{'quant_method': 'compressed-tensors', 'format': 'float-quantized', 'config_groups': {'g': "
      "{'weights': {'type': 'float'}}}, 'ignore': ['lm_head', 're:(?!.*[.][0-9].*[.])']}",
      fp8, {"a.weight_scale", NBK_F32, {0}, small}, {"a.gain", NBK_F32, {2}},
      {"b.scale", NBK_F32, {2, 2}}, {"c.table", NBK_I32, {2, 2}, packed});
  cr_expect_eq(count_tensors("m", 0), 4);
  test_expect_weight("m", "a.weight", 0, 0x1p-8F);
}

Test(model_codes, activation_scales_need_a_caller_that_applies_them) {
  const char *const names[] = {"mlp.act.scales", "a.pre_quant_scale"};
  for (int i = 0; i < COUNT_OF(names); ++i) {
    WRITE_MODEL("{'quant_method': 'fp8'}", fp8, {"a.weight_scale", NBK_F32},
                {names[i], NBK_F32, {2}});
    test_expect_model_refused("m", NBK_UNSUPPORTED, names[i]);
    cr_expect_eq(count_tensors("m", NBK_MODEL_ACTIVATION_SCALES), 2);
  }
}
