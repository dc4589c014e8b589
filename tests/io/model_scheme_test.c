// Where a scheme is found, what each of its keys does, and what wins when the tensors disagree.
#include <math.h>
#include <stdio.h>

#include "tests/io/models.h"
#include "tests/support/expect.h"
#include "tests/support/files.h"

TestSuite(model_scheme, .init = test_enter_scratch_folder, .fini = test_remove_scratch_folder);

#define GRID "'bits': 4, 'group_size': 8"
#define GPTQ(more) "{'quant_method': 'gptq', " GRID more "}"
#define ROUND(more) "{'quant_method': 'auto-round', " GRID more "}"
#define FP8(more) "{'quant_method': 'fp8'" more "}"
#define CT(top, group, weights)                                            \
  "{'quant_method': 'compressed-tensors', 'format': 'int-quantized', " top \
  "'config_groups': {'g': {" group "'weights': {" weights "}}}}"

static const float ones[] = {1, 1, 1, 1, 1, 1, 1, 1};
static const uint8_t twos[] = {0x40, 0x40, 0x40, 0x40, 0x40, 0x40, 0x40, 0x40};  // In fp8.

// The first weight is 10 less its zero point.
static void write_gptq(const char *settings, uint32_t zeros) {
  WRITE_MODEL(settings, {"a.qweight", NBK_I32, {1, 8}, (uint32_t[8]){10}},
              {"a.qzeros", NBK_I32, {1, 1}, &zeros}, {"a.scales", NBK_F32, {1, 8}, ones});
}

static void expect_zero_point(float zero) { test_expect_weight("m", "a.weight", 0, 10 - zero); }

Test(model_scheme, a_symmetric_zero_point_is_8_in_either_version) {
  const char *const configs[] = {GPTQ(", 'sym': true"), GPTQ(", 'sym': true, 'format': 'gptq_v2'"),
                                 ROUND(", 'sym': true, 'packing_format': 'auto_round'")};
  for (int i = 0; i < COUNT_OF(configs); ++i) {
    write_gptq(configs[i], 0x77777777);
    expect_zero_point(8);
    write_gptq(configs[i], 0x88888888);
    expect_zero_point(8);
    write_gptq(configs[i], 0x87777777);
    test_expect_model_refused("m", NBK_BAD_FILE, "zero points in \"a.qzeros\" are not all 8");
  }
  write_gptq(GPTQ(", 'sym': false"), 0x88888888);
  expect_zero_point(9);
  write_gptq(GPTQ(", 'sym': true, 'dynamic': {'b': {'bits': 8, 'sym': false}}"), 0x88888888);
  test_expect_model_refused("m", NBK_BAD_FILE, "is in the format gptq_v2");
  write_gptq(GPTQ(", 'sym': true, 'dynamic': {'a': {'sym': false}}"), 0x87777773);
  expect_zero_point(4);
  WRITE_MODEL("{'quant_method': 'gptq', 'bits': 8, 'group_size': -1, 'sym': true}",
              {"a.qweight", NBK_I32, {1, 3}, (uint32_t[3]){10}},
              {"a.qzeros", NBK_I32, {1, 1}, (uint32_t[]){0x808080}},
              {"a.scales", NBK_F32, {1, 3}, ones});
  expect_zero_point(128);
}

static void write_awq(const char *settings, uint32_t zeros) {
  WRITE_MODEL(settings, {"a.qweight", NBK_I32, {8, 1}, (uint32_t[8]){10}},
              {"a.qzeros", NBK_I32, {1, 1}, &zeros}, {"a.scales", NBK_F32, {1, 8}, ones});
}

Test(model_scheme, awq_is_symmetric_only_without_zero_point) {
  write_awq("{'quant_method': 'awq', " GRID ", 'sym': true}", 3);
  expect_zero_point(3);
  write_awq("{'quant_method': 'awq', " GRID ", 'zero_point': false}", 0x88888888);
  expect_zero_point(8);
  write_awq("{'quant_method': 'awq', " GRID ", 'zero_point': false}", 0x77777777);
  test_expect_model_refused("m", NBK_BAD_FILE, "set zero_point to true");
}

Test(model_scheme, auto_round_names_its_packing) {
  const struct {
    const char *config;
    float zero;
  } cases[] = {
      {ROUND(""), 4},
      {ROUND(", 'packing_format': 'auto_round:gptqmodel'"), 3},
      {"{'quant_method': 'intel/auto-round', " GRID ", 'backend': 'auto_round:gptq:exllamav2'}", 4},
      {"{'quant_method': 'auto_round', 'bits': 8, 'group_size': 8, 'extra_config': "
       "{'a': {'bits': 4}, 'b': {'bits': 16, 'data_type': 'float'}}}",
       4},
  };
  for (int i = 0; i < COUNT_OF(cases); ++i) {
    write_gptq(cases[i].config, 3);
    expect_zero_point(cases[i].zero);
  }
}

Test(model_scheme, keys_that_may_change_values_are_refused_by_name) {
  const char *const cases[][2] = {
      {GPTQ(", 'rotation': 'hadamard'"), "\"rotation\" is \"hadamard\""},
      {GPTQ(", 'adapter': {'name': 'lora'}"), "\"adapter\""},
      {GPTQ(", 'invented_tomorrow': 0"), "\"invented_tomorrow\""},
      {GPTQ(", 'pack_dtype': 'int16'"), "pack_dtype \"int16\""},
      {GPTQ(", 'dynamic': {'a': {'rotation': 'random'}}"), "\"rotation\""},
      {GPTQ(", 'dynamic': {'a': {'format': 'gptq_v2'}}"), "\"format\""},
      {"{'quant_method': 'awq', " GRID ", 'krot': 8}", "\"krot\""},
      {"{'quant_method': 'awq', " GRID ", 'pack_method': 'order'}", "pack_method \"order\""},
      {ROUND(", 'rotation_config': {'block_size': 32}"), "\"rotation_config\""},
      {ROUND(", 'data_type': 'mx_fp'"), "data_type \"mx_fp\""},
      {ROUND(", 'extra_config': {'a': {'super_bits': 6}}"), "\"super_bits\""},
      {ROUND(", 'packing_format': 'auto_round:mlx'"), "\"auto_round:mlx\""},
      {ROUND(", 'backend': 'auto_round:exllamav2'"), "\"auto_round:exllamav2\""},
      {FP8(", 'weight_scale_semantics': 'log'"), "weight_scale_semantics \"log\""},
      {FP8(", 'fmt': 'e3m4'"), "fmt \"e3m4\""},
      {FP8(", 'scale_fmt': 'ue5m3'"), "scale_fmt \"ue5m3\""},
      {FP8(", 'swizzled': true"), "\"swizzled\""},
      {"{'quant_method': 'fbgemm_fp8', 'transposed': true}", "\"transposed\""},
      {"{'quant_method': 'mxfp4', 'hadamard': 32}", "\"hadamard\""},
      {"{'quant_algo': 'NVFP4', 'weight_scale_encoding': 'csf'}", "\"weight_scale_encoding\""},
      {"{'quant_algo': 'NVFP4', 'has_zero_point': true}", "\"has_zero_point\""},
      {"{'quant_algo': 'MIXED_PRECISION', 'quantized_layers': {'a': {'quant_algo': 'NVFP4_SVD'}}}",
       "\"NVFP4_SVD\""},
      {CT("'moe_sparsity_config': {'method': 'prune'}, ", "", ""), "\"moe_sparsity_config\""},
      {CT("", "'transform': 'x', ", ""), "\"transform\""},
      {CT("", "", "'sub_block_structure': [1, 8]"), "\"sub_block_structure\""},
  };
  for (int i = 0; i < COUNT_OF(cases); ++i) {
    WRITE_MODEL(cases[i][0], {"norm", NBK_F32});
    test_expect_model_refused("m", NBK_UNSUPPORTED, cases[i][1]);
  }
  write_gptq(GPTQ(", 'format': 'gptq_v2', 'checkpoint_format': 'gptq'"), 3);
  test_expect_model_refused("m", NBK_BAD_FILE, "format and checkpoint_format name different");
  write_gptq(GPTQ(""), 3);
  test_write_json("m/quantize_config.json", "{" GRID ", 'rotation': 'hadamard'}");
  test_expect_model_refused("m", NBK_UNSUPPORTED, "and quantize_config.json: the key \"rotation\"");
}

Test(model_scheme, keys_that_are_harmless_or_off_pass) {
  write_gptq(GPTQ(", 'rotation': null, 'new': false, 'newer': {}, 'newest': 'none', 'meta': "
                  "{'quantizer': ['x']}, 'damp_percent': 0.1, 'use_exllama': true, 'dataset': "
                  "'c4', 'remarks': 'checked', "
                  "'exllama_config': {'version': 1}, 'model_file_base_name': 'model'"),
             3);
  expect_zero_point(4);
}

Test(model_scheme, keys_that_the_owners_tools_write_pass) {
  write_gptq(GPTQ(", 'pack_dtype': 'int32', 'pack_impl': 'cpu'"), 3);
  expect_zero_point(4);
  write_gptq(ROUND(", 'iters': 0, 'model_free': true"), 3);
  expect_zero_point(4);
  write_awq("{'quant_method': 'awq', " GRID ", 'pack_method': 'reorder'}", 3);
  expect_zero_point(3);
  WRITE_MODEL(
      FP8(", 'is_checkpoint_fp8_serialized': true, 'is_per_channel': true, 'exclude': ['b']"),
      {"a.weight", NBK_F8_E4M3, {2, 1}, twos},
      {"a.weight_scale", NBK_F32, {2, 1}, (float[]){1, 3}});
  test_expect_weight("m", "a.weight", 1, 6);
}

Test(model_scheme, the_scheme_is_found_at_any_depth_and_in_files_of_its_own) {
  const char *const cases[][2] = {
      {"m/config.json", "{'llm_config': {'quantization_config': " GPTQ("") "}}"},
      {"m/config.json",
       "{'quantization_config': {}, 'vision_config': {'quantization_config': " FP8(
           "") "}, 'thinker_config': {'text_config': {'quantization_config': " GPTQ("") "}}}"},
      {"m/quantization_config.json", ROUND("")},
      {"m/quant_config.json", "{" GRID "}"},
      {"m/params.json", "{'quantization_config': " GPTQ("") "}"},
  };
  for (int i = 0; i < COUNT_OF(cases); ++i) {
    write_gptq(NULL, 3);
    test_write_json(cases[i][0], cases[i][1]);
    expect_zero_point(4);
    cr_assert_eq(remove(cases[i][0]), 0);
  }
  write_awq(NULL, 3);
  test_write_json("m/quant_config.json",
                  "{'zero_point': true, 'q_group_size': 8, 'w_bit': 4, 'version': 'GEMM'}");
  expect_zero_point(3);
  WRITE_MODEL(NULL, {"a.weight", NBK_F32, {1}, ones});
  test_write_json("m/quant_config.json", "another program's");
  test_expect_weight("m", "a.weight", 0, 1);
}

Test(model_scheme, a_plain_model_may_carry_the_config_of_a_quantized_one) {
  WRITE_MODEL(NULL, {"a.weight", NBK_F32, {1}, ones});
  test_write_json("m/config.json", "{'base': {'quantization_config': {'quant_method': 'hqq'}}}");
  test_expect_weight("m", "a.weight", 0, 1);
  test_write_json("m/config.json",
                  "{'text_config': {'quantization_config': {'quant_method': 'hqq'}}}");
  test_expect_model_refused("m", NBK_UNSUPPORTED, "\"hqq\"");
}

Test(model_scheme, modelopts_layers_may_be_listed_only_in_its_own_file) {
  WRITE_MODEL("{'quant_method': 'modelopt', 'quant_algo': 'MIXED_PRECISION'}",
              {"a.weight", NBK_F8_E4M3, {1, 1}, twos}, {"a.weight_scale", NBK_F32, {0}, ones});
  test_expect_model_refused("m", NBK_UNSUPPORTED, "\"a.weight\" is part of a quantized weight");
  test_write_json("m/hf_quant_config.json",
                  "{'quantization': {'quantized_layers': {'a': {'quant_algo': 'FP8'}}}}");
  test_expect_weight("m", "a.weight", 0, 2);
}

Test(model_scheme, inverse_scales_divide) {
  const test_stored codes = {"a.weight", NBK_F8_E4M3, {1, 1}, (uint8_t[]){0x59}};  // 18
  const test_stored scale = {"a.weight_scale_inv", NBK_F32, {1}, (float[]){7200}};
  const char *const configs[] = {FP8(", 'weight_scale_semantics': 'inverse'"),
                                 FP8(", 'weight_scale_method': 'row'")};
  for (int i = 0; i < COUNT_OF(configs); ++i) {
    WRITE_MODEL(configs[i], codes, scale);
    // The reciprocal and the product each round once.
    cr_expect_leq(fabs(test_weight_at("m", "a.weight", 0) - 0.0025), 0.0025 * 0x1p-23);
  }
  WRITE_MODEL(FP8(""), codes, scale);
  test_expect_weight("m", "a.weight", 0, 18 * 7200);
}

Test(model_scheme, fp8_codes_have_the_format_that_the_config_names) {
  const test_stored scale = {"a.weight_scale", NBK_F32, {0}, ones};
  WRITE_MODEL(FP8(", 'fmt': 'e5m2'"), {"a.weight", NBK_F8_E5M2, {1, 1}, (uint8_t[]){0x44}}, scale);
  test_expect_weight("m", "a.weight", 0, 4);
  WRITE_MODEL(FP8(", 'fmt': 'e5m2'"), {"a.weight", NBK_F8_E4M3, {1, 1}}, scale);
  test_expect_model_refused("m", NBK_UNSUPPORTED, "\"a.weight\" is part of a quantized weight");
}

Test(model_scheme, fp8_blocks_whose_scale_is_called_scale) {
  WRITE_MODEL(FP8(", 'weight_block_size': [2, 2], 'scale_fmt': 'ue8m0'"),
              {"a.weight", NBK_F8_E4M3, {2, 4}, twos},
              {"a.scale", NBK_U8, {1, 2}, (uint8_t[]){127, 129}});
  test_expect_weight("m", "a.weight", 7, 8);
}

Test(model_scheme, stacks_of_experts) {
  const test_stored codes = {"e.up", NBK_F8_E4M3, {2, 2, 2}, twos};
  const float *scales = (float[]){1, 3, 5, 7};
  const struct {
    const char *config;
    test_stored scales;
    float value;  // Of expert 1, row 0, column 1.
  } cases[] = {
      {FP8(""), {"e.up_scale_inv", NBK_F32, {2, 1, 1}, scales}, 6},
      {FP8(""), {"e.up_scale", NBK_F32, {2, 2, 1}, scales}, 10},
      {"{'quant_algo': 'FP8'}", {"e.up_weight_scale", NBK_F32, {0}, scales + 1}, 6},
      {"{'quant_algo': 'FP8_PER_CHANNEL_PER_TOKEN'}",
       {"e.up_weight_scale", NBK_F32, {2, 2}, scales},
       14},
      {"{'quant_method': 'fbgemm_fp8'}", {"e.up_scale", NBK_F32, {2, 1, 2}, scales}, 14},
      {"{'quant_method': 'fbgemm_fp8'}", {"e.up_scale", NBK_F32, {2, 2, 1}, scales}, 14},
  };
  for (int i = 0; i < COUNT_OF(cases); ++i) {
    WRITE_MODEL(cases[i].config, codes, cases[i].scales, {"e.up_bias", NBK_F32, {2, 2}});
    test_expect_weight("m", "e.up", 5, cases[i].value);
  }
  WRITE_MODEL(FP8(""), {"e.gate_up", NBK_F8_E4M3, {2, 4, 1}, twos},
              {"e.gate_up_scale_inv", NBK_F32, {2, 2, 1}, scales});
  test_expect_weight("m", "e.gate_up", 5, 10);
  test_expect_weight("m", "e.gate_up", 6, 14);
  WRITE_MODEL(FP8(""), codes);
  test_expect_model_refused("m", NBK_BAD_FILE, "\"e.up_scale_inv\" is missing");
}
