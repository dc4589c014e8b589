// `nibkern convert` writes the same model for a loader that knows nothing of its quantization.
#include <stdio.h>

#include "tests/support/files.h"
#include "tests/support/harness.h"
#include "tests/tools/models.h"
#include "tests/tools/program.h"

#define CONVERT NIBKERN "convert --device $DEVICE --force "
#define FP8 "{'quant_method': 'fp8'}"
#define CODES(name, ...)                                             \
  {name ".weight", NBK_F8_E4M3, {2, 2}, (uint8_t[]){__VA_ARGS__}}, { \
    name ".weight_scale", NBK_F32, {0}, (float[]){2}                 \
  }

// Codes of E4M3, named after what a scale of 2 makes of them.
enum { ONE = 0x30, TWO = 0x38, THREE = 0x3C, FOUR = 0x40, SIX = 0x44, EIGHT = 0x48 };

static void set_up(void) {
  test_require_backend();
  test_enter_scratch_folder();
}

TestSuite(convert_folder, .init = set_up, .fini = test_remove_scratch_folder);

Test(convert_folder, the_config_is_plain_and_the_side_files_come_along) {
  WRITE_FOLDER(
      "\xEF\xBB\xBF{'torch_dtype': 'float16', 'limit': Infinity, 'text_config': {'dtype': "
      "'float16', 'quantization_config': " FP8 "}}",
      CODES("a", ONE, TWO, THREE, FOUR));
  expect_shell("echo words >m/vocab.txt; " CONVERT "m out/ --to bf16", 0, "1 dequantized");
  expect_shell("tr -d ' \\n' <out/config.json; cat out/vocab.txt", 0,
               "{\"torch_dtype\":\"bfloat16\",\"limit\":Infinity,\"text_config\":{\"dtype\":"
               "\"bfloat16\"}}words");
  expect_shell(NIBKERN "inspect out", 0, "a.weight  BF16         [2, 2]\nmetadata: format = pt\n");
  EXPECT_WEIGHT("out", "a.weight", 1, 2, 3, 4);
  expect_shell(CONVERT "m one.safetensors --to bf16", 0,
               "since OUT is one file (end it with / for a folder): config.json, vocab.txt");
}

Test(convert_folder, a_scheme_in_a_file_of_its_own_is_left_out) {
  WRITE_FOLDER("{}", CODES("a", ONE, TWO, THREE, FOUR));
  test_write_json("m/hf_quant_config.json", "{'quantization': {'quant_algo': 'FP8'}}");
  expect_shell(CONVERT "m out/ --to f32", 0, "quantization config: hf_quant_config.json");
  expect_shell("echo [$(ls -A out) $(cat out/config.json)]", 0,
               "[config.json model.safetensors { \"dtype\": \"float32\" }]");
}

Test(convert_folder, a_model_folder_becomes_a_folder_unless_out_names_a_file) {
  WRITE_FOLDER("{}", {"a", NBK_F32, {1}});
  expect_shell("touch old; for out in new Qwen2.5 v0.3-f16 x.Y-f16 new.bf16 old; do " CONVERT
               "m $out --to f16; done; " CONVERT
               "m/model.safetensors one --to f16; "
               "echo [$(LC_ALL=C ls -p)]",
               0, "[Qwen2.5/ m/ new/ new.bf16 old one v0.3-f16/ x.Y-f16/]");
  expect_shell(CONVERT "m out.gguf --to f16", 2, "not GGUF");
}

Test(convert_folder, a_key_that_is_no_scheme_stays) {
  WRITE_FOLDER("{'codec': {'quantization': {'levels': 8}}}", {"h.0.a.weight", NBK_F32, {1, 4}});
  expect_shell(CONVERT "m out/ --to f16 && tr -d ' \\n' <out/config.json", 0,
               "{\"codec\":{\"quantization\":{\"levels\":8}},");
  expect_shell(NIBKERN "quantize m int8 --scheme int8", 0, "1 quantized");
}

Test(convert_folder, shards_have_an_index) {
  WRITE_FOLDER("{}", {"a", NBK_F32, {300}}, {"b", NBK_F32, {200}},
               {"c", NBK_F32, {2}, (float[]){1, 2}}, {"d", NBK_F32, {900}});
  expect_shell(CONVERT "m out/ --to f16 --shard-size 1KB", 0, "in 3 shards");
  expect_shell(
      "tr -d '\\n' <out/model.safetensors.index.json", 0,
      "{\"metadata\":{\"total_size\":2804},\"weight_map\":{\"a\":\"model-00001-of-00003."
      "safetensors\",\"b\":\"model-00001-of-00003.safetensors\","
      "\"c\":\"model-00002-of-00003.safetensors\",\"d\":\"model-00003-of-00003.safetensors\"}}");
  EXPECT_WEIGHT("out", "c", 1, 2);
  expect_shell(CONVERT "m out/ --to f16 --shard-size 1KiB", 0, "in 2 shards");
  expect_shell(CONVERT "m one.safetensors --to f16 --shard-size 1KB", 2, "end OUT with /");
  expect_shell(CONVERT "m out/ --to f16 --shard-size 1KX", 2, "not a size");
}

Test(convert_folder, what_the_model_keeps_in_f32_stays) {
  WRITE_FOLDER("{}", {"bias", NBK_F32, {1}, (float[]){4096.25F}}, {"ids", NBK_I32, {1}},
               {"w", NBK_BF16, {4}});
  expect_shell(CONVERT "m out/ --to f16", 0, "wider than its other weights: bias");
  expect_tensors("out", "bias F32 [1];ids I32 [1];w F16 [4];");
  expect_shell(CONVERT "m out/ --to f16 --as-stored", 0, "2 converted");
  expect_tensors("out", "bias F16 [1];ids I32 [1];w F16 [4];");
}

Test(convert_folder, scales_of_inputs_are_folded_in) {
  WRITE_MODEL("{'quant_method': 'modelopt', 'quant_algo': 'FP8'}",
              CODES("a", ONE, TWO, THREE, FOUR),
              {"a.pre_quant_scale", NBK_F32, {2}, (float[]){0.5F, 4}});
  expect_shell(CONVERT "m out --to f32", 0, "folded into the weights: a.pre_quant_scale");
  expect_tensors("out", "a.weight F32 [2, 2];");
  EXPECT_WEIGHT("out", "a.weight", 0.5F, 8, 1.5F, 16);
}

// Every code is 3, and the scale is 1.
#define AWQ(name, inputs, outputs)                             \
  {name ".qweight", NBK_I32, {inputs, (outputs) / 8}, threes}, \
      {name ".qzeros", NBK_I32, {1, (outputs) / 8}}, {         \
    name ".scales", NBK_F16, {1, outputs}, ones                \
  }

Test(convert_folder, awq_activation_scales_are_folded_in_or_refused) {
  static const char awq[] = "{'quant_method': 'awq', 'bits': 4, 'group_size': -1}";
  uint32_t threes[16];
  uint16_t ones[16];
  for (int i = 0; i < 16; ++i) threes[i] = 0x33333333, ones[i] = 0x3C00;
  WRITE_MODEL(awq, AWQ("mlp.down", 2, 8), AWQ("mlp.up", 8, 8),
              {"mlp.act.scales", NBK_F32, {2}, (float[]){2, 0.5F}});
  expect_shell(CONVERT "m out --to f32", 0, "folded into the weights: mlp.act.scales");
  expect_tensors("out", "mlp.down.weight F32 [8, 2];mlp.up.weight F32 [8, 8];");
  EXPECT_WEIGHT("out", "mlp.down.weight", 1.5F, 6, 1.5F, 6, 1.5F, 6, 1.5F, 6, 1.5F, 6, 1.5F, 6,
                1.5F, 6, 1.5F, 6);
  WRITE_MODEL(awq, AWQ("mlp.down", 2, 8), {"mlp.act.scales", NBK_F32, {2}, (float[]){2, 0}});
  expect_shell(CONVERT "m out --to f32", 1, "\"mlp.act.scales\" has the scale 0 for input 1");
  WRITE_MODEL(awq, AWQ("mlp.down", 8, 8), AWQ("mlp.up", 8, 8),
              {"mlp.act.scales", NBK_F16, {8}, ones});
  expect_shell(CONVERT "m out --to f32", 1,
               "\"mlp.act.scales\" scales a layer's inputs, but no single layer");
}

Test(convert_folder, other_leftovers_are_dropped_or_refused) {
  WRITE_MODEL(FP8, CODES("attn.k", ONE, TWO, THREE, FOUR), {"attn.k.bias", NBK_F32, {2}},
              {"attn.k.input_scale", NBK_F32}, {"attn.k_scale", NBK_F32},
              {"attn.logit_scale", NBK_F32});
  expect_shell(CONVERT "m out --to f32", 0, "KV cache: attn.k.input_scale, attn.k_scale\n");
  expect_tensors("out", "attn.k.bias F32 [2];attn.k.weight F32 [2, 2];attn.logit_scale F32 [];");
  WRITE_MODEL(FP8, CODES("a", ONE, TWO, THREE, FOUR), {"a.svdquant_lora_a", NBK_F32, {1, 2}});
  expect_shell(CONVERT "m out --to f32", 1, "\"a.svdquant_lora_a\"");
}

Test(convert_folder, gpt_oss_has_transformers_names_and_axes) {
  uint8_t blocks[2][3][16] = {0};
  float expected[2][32][3] = {0};
  for (int64_t e = 0; e < 2; ++e) {
    for (int64_t n = 0; n < 3; ++n) {
      blocks[e][n][e + 2 * n] = 0x52;
      expected[e][2 * (e + 2 * n)][n] = 1;
      expected[e][2 * (e + 2 * n) + 1][n] = 3;
    }
  }
  WRITE_MODEL("{'quant_method': 'mxfp4'}",
              {"mlp.experts.down_proj_blocks", NBK_U8, {2, 3, 1, 16}, blocks},
              {"mlp.experts.down_proj_scales",
               NBK_U8,
               {2, 3, 1},
               (uint8_t[]){127, 127, 127, 127, 127, 127}});
  expect_shell(CONVERT "m out --to bf16", 0, "1 dequantized");
  expect_tensors("out", "mlp.experts.down_proj BF16 [2, 32, 3];");
  expect_weight("out", "mlp.experts.down_proj", (const float *)expected, 192, 0);
}

static void write_experts(const char *model_type) {
  char config[128];
  snprintf(config, sizeof config, "{'model_type': '%s', 'quantization_config': " FP8 "}",
           model_type);
  WRITE_FOLDER(config, CODES("f.experts.0.gate_proj", ONE, TWO, THREE, FOUR),
               CODES("f.experts.0.up_proj", SIX, EIGHT, ONE, ONE),
               CODES("f.experts.1.gate_proj", TWO, TWO, TWO, TWO),
               CODES("f.experts.1.up_proj", ONE, SIX, ONE, SIX));
}

Test(convert_folder, experts_are_stacked_where_the_plain_model_needs_that) {
  write_experts("llama4_text");
  expect_shell(CONVERT "m out --to f32", 0, "4 dequantized");
  expect_tensors("out", "f.experts.gate_up_proj F32 [2, 2, 4];");
  EXPECT_WEIGHT("out", "f.experts.gate_up_proj", 1, 3, 6, 1, 2, 4, 8, 1, 2, 2, 1, 1, 2, 2, 6, 6);
  write_experts("qwen3_vl_moe_text");
  expect_shell(CONVERT "m out --to f32", 0, "4 dequantized");
  expect_tensors("out", "f.experts.gate_up_proj F32 [2, 4, 2];");
  EXPECT_WEIGHT("out", "f.experts.gate_up_proj", 1, 2, 3, 4, 6, 8, 1, 1, 2, 2, 2, 2, 1, 6, 1, 6);
  write_experts("qwen3_moe");
  expect_shell(CONVERT "m out --to f32", 0, "4 dequantized");
  EXPECT_WEIGHT("out", "f.experts.1.up_proj.weight", 1, 6, 1, 6);
}

Test(convert_folder, as_stored_applies_no_scale) {
  WRITE_MODEL(FP8, CODES("a", ONE, TWO, THREE, FOUR));
  expect_tensors("m --as-stored", "a.weight F8_E4M3 [2, 2];a.weight_scale F32 [];");
  expect_shell(CONVERT "m kept/ --to f32 --as-stored && cat kept/config.json", 0,
               "\"quant_method\": \"fp8\"");
  test_write_text("m/config.json", "not JSON");
  expect_shell(CONVERT "m out.safetensors --to f32 --as-stored", 0, "2 converted");
  EXPECT_WEIGHT("out.safetensors", "a.weight", 0.5F, 1, 1.5F, 2);
}

Test(convert_folder, codes_never_come_out_as_weights) {
  WRITE_MODEL(NULL, {"a.weight", NBK_F8_E4M3, {1, 2}, (uint8_t[]){TWO, FOUR}},
              {"a.qscale_weight", NBK_F32, {0}, (float[]){0x1p-9F}});
  expect_shell(CONVERT "m out --to f32", 1, "--as-stored");
  test_write_json("m/params.json", "{'dim': 2, 'quantization': {'qformat_weight': 'fp8_e4m3'}}");
  expect_shell(CONVERT "m out/ --to f32 && tr -d ' \\n' <out/params.json", 0, "\n{\"dim\":2}");
  EXPECT_WEIGHT("out", "a.weight", 0x1p-9F, 0x1p-8F);
}

#define SHARD(n) "m/model-0000" #n "-of-00002.safetensors"

Test(convert_folder, one_shard_has_its_scales_applied_or_is_refused) {
  WRITE_MODEL(FP8, CODES("a", ONE, TWO, THREE, FOUR));
  expect_shell("mv m/model.safetensors " SHARD(1), 0, "");
  WRITE_MODEL(FP8, {"b.weight", NBK_F8_E4M3, {2, 2}});
  expect_shell("mv m/model.safetensors " SHARD(2), 0, "");
  expect_shell(CONVERT SHARD(1) " out --to f32", 0, "1 dequantized");
  EXPECT_WEIGHT("out", "a.weight", 1, 2, 3, 4);
  expect_shell(CONVERT SHARD(2) " out --to f32", 1, "b.weight");
}

Test(convert_folder, a_shard_that_the_index_omits_is_read) {
  WRITE_MODEL(NULL, {"a", NBK_F32, {1}});
  expect_shell("mv m/model.safetensors " SHARD(1), 0, "");
  WRITE_MODEL(NULL, {"b", NBK_F32, {1}});
  expect_shell("mv m/model.safetensors " SHARD(2), 0, "");
  test_write_json("m/model.safetensors.index.json",
                  "{'weight_map': {'a': 'model-00001-of-00002.safetensors'}}");
  expect_shell(CONVERT "m out/ --to f16", 0, "2 converted");
  expect_tensors("out", "a F16 [1];b F16 [1];");
}

Test(convert_folder, one_file_never_passes_for_its_whole_folder) {
  WRITE_FOLDER("{}", {"a", NBK_F32, {1}});
  expect_shell(CONVERT "m/model.safetensors out/ --to f16", 0,
               "since IN is one file (name its folder): config.json\n");
  expect_shell("rm -r out; mv m/model.safetensors " SHARD(1), 0, "");
  expect_shell(CONVERT SHARD(1) " out/ --to f16", 1, "is one shard");
  cr_expect_eq(test_count_files("."), 1);
  expect_shell(CONVERT SHARD(1) " out --to f16", 0, "the rest of the model");
}
