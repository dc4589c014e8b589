// What a folder is told when its config is wrong, is not supported, or does not fit its tensors.
#include "tests/io/models.h"
#include "tests/support/expect.h"
#include "tests/support/files.h"

TestSuite(model_refusal, .init = test_enter_scratch_folder, .fini = test_remove_scratch_folder);

static void expect_refusal(nbk_status status, const char *words) {
  test_expect_model_refused("m", status, words);
}

#define GPTQ(more) "{'quant_method': 'gptq', 'bits': 4, 'group_size': 8" more "}"
#define AWQ(more) "{'quant_method': 'awq', 'group_size': 8, " more "}"
#define CT(format, weights)                                   \
  "{'quant_method': 'compressed-tensors', 'format': '" format \
  "', "                                                       \
  "'config_groups': {'g': {'weights': {" weights "}}}}"

Test(model_refusal, schemes_are_refused_by_name) {
  const char *const cases[][2] = {
      {"{'quant_method': 'bitsandbytes'}", "config.json: the quant_method \"bitsandbytes\" is not"},
      {"{'quant_method': 'gptq', 'bits': 3, 'group_size': 8}", "GPTQ with 3 bits"},
      {GPTQ(", 'dynamic': {'a': {'bits': 2}}"), "GPTQ with 2 bits"},
      {GPTQ(", 'checkpoint_format': 'bitblas'"), "format \"bitblas\""},
      {GPTQ(", 'is_marlin_format': true"), "format \"marlin\""},
      {AWQ("'bits': 4, 'version': 'gemv'"), "version \"gemv\""},
      {AWQ("'bits': 4, 'backend': 'llm-awq'"), "version \"llm-awq\""},
      {AWQ("'bits': 8"), "AWQ with 8 bits"},
      {"{'quant_method': 'modelopt', 'quant_algo': 'W4A8_AWQ'}", "quant_algo \"W4A8_AWQ\""},
      {CT("marlin-24", "'num_bits': 4"), "\"marlin-24\" with 4-bit int weights"},
      {CT("pack-quantized", "'num_bits': 3"), "\"pack-quantized\" with 3-bit"},
      {CT("int-quantized", "'strategy': 'token'"), "strategy \"token\""},
      {CT("int-quantized", "'actorder': 'group'"), "only for pack-quantized"},
      {CT("float-quantized", "'type': 'float', 'symmetric': false"), "fp8 with zero points"},
      {"{'quant_method': 'compressed-tensors', 'config_groups': {'W4A16': ['Linear']}}", "W4A16"},
      {"{'quant_method': 'compressed-tensors', 'sparsity_config': {'format': 'sparse-bitmask'}}",
       "\"sparse-bitmask\""},
      {"{'quant_method': 'compressed-tensors', 'transform_config': {'config_groups': {}}}",
       "transform_config"},
  };
  for (int i = 0; i < COUNT_OF(cases); ++i) {
    WRITE_MODEL(cases[i][0], {"norm", NBK_F32});
    expect_refusal(NBK_UNSUPPORTED, cases[i][1]);
  }
}

Test(model_refusal, bad_configs) {
  const char *const cases[][2] = {
      {"{'bits': 4, 'group_size': 64}", "names no quant_method"},
      {"'gptq'", "is not a JSON object"},
      {"{\n'bits': 4,}", "not valid JSON at line 2"},
      {"{'quant_method': 'gptq', 'bits': 4}", "has no group_size"},
      {AWQ("'zero_point': true"), "has no bits"},
      {AWQ("'bits': '4'"), "bits is \"4\", but must be a positive integer"},
      {AWQ("'bits': 4.5"), "bits is 4.5"},
      {GPTQ(", 'desc_act': 'no'"), "desc_act is \"no\", but must be true or false"},
      {GPTQ(", 'format': []"), "must be a string"},
      {"{'quant_method': 'fp8', 'weight_block_size': [128]}", "two positive integers"},
      {CT("int-quantized", "'strategy': 'group'"), "needs a positive group_size"},
      {CT("int-quantized", "'strategy': 'block'"), "needs a block_structure"},
  };
  for (int i = 0; i < COUNT_OF(cases); ++i) {
    WRITE_MODEL(cases[i][0], {"norm", NBK_F32});
    expect_refusal(NBK_BAD_FILE, cases[i][1]);
  }
  test_write_text("m/config.json", "\xFF\xFE{");
  expect_refusal(NBK_BAD_FILE, "the config is UTF-16");
  WRITE_MODEL(GPTQ(""), {"norm", NBK_F32});
  test_write_json("m/quantize_config.json", "{'checkpoint_format': 'gptq_v2'}");
  expect_refusal(NBK_BAD_FILE, "\"gptq_v2\" here, but not in config.json");
}

// A weight of [8, 16] in two groups.
static const test_stored codes = {"a.qweight", NBK_I32, {2, 8}};
static const test_stored scales = {"a.scales", NBK_F16, {2, 8}};
static const test_stored zeros = {"a.qzeros", NBK_I32, {2, 1}};

Test(model_refusal, the_scheme_is_never_guessed) {
  WRITE_MODEL(NULL, codes, scales, zeros);
  expect_refusal(NBK_BAD_FILE, "no config.json with a quantization_config");
  WRITE_MODEL("{'quant_method': 'fp8'}", codes, scales, zeros);
  expect_refusal(NBK_UNSUPPORTED, "\"a.qweight\" is part of a quantized weight");
  WRITE_MODEL("{'quant_method': 'fp8'}", {"experts.up_proj", NBK_F8_E4M3, {2, 2}});
  expect_refusal(NBK_UNSUPPORTED, "\"experts.up_proj\" is part of a quantized weight");
  WRITE_MODEL(GPTQ(", 'dynamic': {'a': {'group_size': 12}}"), codes, scales, zeros);
  expect_refusal(NBK_UNSUPPORTED, "fits two of the config's schemes");
}

Test(model_refusal, gptq_tensors_that_do_not_fit) {
  WRITE_MODEL(GPTQ(""), codes, scales);
  expect_refusal(NBK_BAD_FILE, "\"a.qzeros\" is missing");
  WRITE_MODEL(GPTQ(", 'desc_act': true"), codes, scales, zeros);
  expect_refusal(NBK_BAD_FILE, "\"a.g_idx\" is missing");
  WRITE_MODEL(GPTQ(""), codes, zeros, {"a.scales", NBK_F16, {8, 2}});
  expect_refusal(NBK_BAD_FILE,
                 "\"a.scales\" has the shape [8, 2], but the config's gptq-int4 weight of [8, 16] "
                 "in groups of [1, 8] needs [2, 8]");
  WRITE_MODEL(GPTQ(""), codes, scales, {"a.qzeros", NBK_I32, {2, 2}});
  expect_refusal(NBK_BAD_FILE, "needs [2, 1]");
  WRITE_MODEL(GPTQ(""), scales, zeros, {"a.qweight", NBK_I16, {4, 8}});
  expect_refusal(NBK_BAD_FILE, "\"a.qweight\" is I16, but gptq-int4 needs I32");
  WRITE_MODEL(GPTQ(""), scales, zeros, {"a.qweight", NBK_I32, {16}});
  expect_refusal(NBK_UNSUPPORTED, "needs a matrix");
  WRITE_MODEL(GPTQ(""), codes, zeros, {"a.scales", NBK_I16, {2, 8}});
  expect_refusal(NBK_BAD_FILE, "\"a.scales\" is I16");
  WRITE_MODEL(GPTQ(""), codes, scales, zeros, {"a.g_idx", NBK_I32, {15}});
  expect_refusal(NBK_BAD_FILE, "needs [16]");
  WRITE_MODEL(GPTQ(""), codes, scales, zeros, {"a.g_idx", NBK_I32, {16}, (int32_t[16]){[5] = 2}});
  expect_refusal(NBK_BAD_FILE, "puts input 5 in group 2, but there are 2 groups");
  WRITE_MODEL(GPTQ(""), codes, scales, zeros, {"a.weight", NBK_F16, {8, 16}});
  expect_refusal(NBK_BAD_FILE, "\"a.weight\" is stored twice");
}

Test(model_refusal, other_tensors_that_do_not_fit) {
  const char *int4 = CT("pack-quantized", "'num_bits': 4");
  const test_stored words = {"a.weight_packed", NBK_I32, {2, 1}};
  const test_stored scale = {"a.weight_scale", NBK_F32};
  WRITE_MODEL(int4, words, scale, {"a.weight_shape", NBK_I64, {2}, (int64_t[]){2, INT64_MAX}});
  expect_refusal(NBK_BAD_FILE, "\"a.weight_packed\" has the shape [2, 1]");
  WRITE_MODEL(int4, words, scale, {"a.weight_shape", NBK_I64, {2}, (int64_t[]){2, -8}});
  expect_refusal(NBK_BAD_FILE, "holds [2, -8]");
  WRITE_MODEL(int4, words, scale, {"a.weight_shape", NBK_I64, {1}});
  expect_refusal(NBK_BAD_FILE, "must hold two integers");
  WRITE_MODEL(CT("int-quantized", ""), {"a.weight", NBK_I8, {2, 2}}, scale,
              {"a.weight_zero_point", NBK_I8, {1}, (int8_t[]){3}});
  expect_refusal(NBK_BAD_FILE, "the config says symmetric");
  const char *blocks = "{'quant_method': 'fp8', 'weight_block_size': [128, 128]}";
  WRITE_MODEL(blocks, {"a.weight", NBK_F8_E4M3, {129, 2}});
  expect_refusal(NBK_BAD_FILE, "\"a.weight_scale_inv\" is missing");
  WRITE_MODEL(blocks, {"a.weight", NBK_F8_E4M3, {129, 2}}, scale);
  expect_refusal(NBK_BAD_FILE, "\"a.weight_scale\" has the shape []");
  WRITE_MODEL("{'quant_algo': 'NVFP4'}", {"a.weight", NBK_U8, {1, 8}},
              {"a.weight_scale", NBK_F8_E4M3, {1, 1}});
  expect_refusal(NBK_BAD_FILE, "\"a.weight_scale_2\" is missing");
  WRITE_MODEL("{'quant_method': 'mxfp4'}", {"a_blocks", NBK_U8, {2, 3, 1, 16}},
              {"a_scales", NBK_U8, {1, 3, 1}});
  expect_refusal(NBK_BAD_FILE, "needs [2, 3, 1]");
}

static void expect_one_weight(void) {
  nbk_model *model;
  REQUIRE_OK(nbk_model_open(&model, "m"));
  cr_expect_eq(nbk_model_list(model)->tensor_count, 1);
  nbk_model_close(model);
}

Test(model_refusal, look_alikes_and_older_spellings_are_not_refused) {
  WRITE_MODEL(NULL, {"l.weight", NBK_F8_E4M3, {4, 2}});
  expect_one_weight();
  WRITE_MODEL(GPTQ(""), {"h.0.attn.bias", NBK_U8, {1, 1, 4, 4}});
  expect_one_weight();
  WRITE_MODEL(
      CT("float-quantized", "'type': 'float', 'strategy': 'block', 'block_structure': '2x4'"),
      {"l.weight", NBK_F8_E4M3, {4, 4}}, {"l.weight_scale", NBK_F32, {2, 1}});
  expect_one_weight();
  WRITE_MODEL(CT("int-quantized", "'strategy': 'channel', 'group_size': 0"),
              {"l.weight", NBK_I8, {4, 4}}, {"l.weight_scale", NBK_F32, {4, 1}});
  expect_one_weight();
}
