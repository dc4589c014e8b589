// The example engine reads a folder as transformers does, or names what it cannot use.
#include "tests/models/llama_runs.h"
#include "tests/tools/program.h"

#define IS_MISTRAL "'model_type': 'mistral'"
#define IS_QWEN2 "'model_type': 'qwen2'"
#define SLIDES IS_QWEN2 ", 'use_sliding_window': true, 'sliding_window': 7"
#define SLIDING_THEN_FULL ", 'layer_types': ['sliding_attention', 'full_attention']"
#define LLAMA3 "'rope_type': 'llama3', 'factor': 8, 'low_freq_factor': 1, 'high_freq_factor': 4"
#define ORIGINAL "'original_max_position_embeddings': "
#define LLAMA3_FACTORS LLAMA3 ", " ORIGINAL "32"
#define LAYER_1 "model.layers.1."

static const tiny_llama plain = {IS_LLAMA, .theta = 1e4};
static const tiny_llama tied = {IS_TIED, 1e4, .tied = true};

TestSuite(llama_config, .init = set_up_llama, .fini = test_remove_scratch_folder);

static void expect_logits(const tiny_llama *models, int count) {
  for (const tiny_llama *model = models; model < models + count; ++model) {
    tiny_llama_write(model);
    const double error = logit_error(model, "model", (llama_options){0}, 0, 0);
    const double bound = strstr(model->settings, "float16") ? LLAMA_LOGITS_F16 : LLAMA_LOGITS_BF16;
    EXPECT(error < bound, "%s: the error is %g", model->settings, error);
  }
}

Test(llama_config, families) {
  const tiny_llama models[] = {
      plain,
      tied,
      {IS_LLAMA ", 'attention_bias': true, 'mlp_bias': true", 1e4, .qkv_bias = true,
       .other_biases = true},
      {IS_LLAMA ", 'rope_theta': 500, 'rope_scaling': {" LLAMA3_FACTORS "}", 500,
       .llama3_context = 32},
      {IS_LLAMA ", 'dtype': 'float16', 'rope_parameters': {'rope_theta': 500, " LLAMA3_FACTORS "}",
       500, .llama3_context = 32},
      {"'model_type': 'mistral', 'sliding_window': 7", 1e4, .window = 7},
      {"'model_type': 'mistral', 'sliding_window': null", .theta = 1e4},
      {"'model_type': 'qwen2', 'sliding_window': 7", 1e4, .qkv_bias = true},
      {"'model_type': 'qwen2'", 1e4, .qkv_bias = true, .f32_keys = true}};
  expect_logits(models, COUNT_OF(models));
}

Test(llama_config, rope) {
  const tiny_llama models[] = {
      {IS_LLAMA ", 'rope_scaling': {}, 'rope_parameters': {'rope_theta': 500, " LLAMA3_FACTORS "}",
       500, .llama3_context = 32},
      {IS_LLAMA ", 'rope_scaling': {" LLAMA3_FACTORS "}, 'rope_parameters': {'rope_theta': 500}",
       1e4, .llama3_context = 32},
      {IS_LLAMA ", 'rope_theta': 50, 'rope_parameters': {'rope_theta': 500}", .theta = 500},
      {IS_LLAMA ", 'rope_scaling': {" LLAMA3_FACTORS "}, " ORIGINAL "200", 1e4,
       .llama3_context = 200},
      {IS_LLAMA ", 'rope_scaling': {" LLAMA3 "}", 1e4, .llama3_context = TINY_LENGTH},
      {IS_LLAMA ", 'rope_scaling': {'type': 'linear', 'factor': 4}, 'max_position_embeddings': 12",
       1e4, .linear_factor = 4},
      {IS_LLAMA ", 'rope_scaling': {'type': 'dynamic', 'factor': 4}", .theta = 1e4},
      {IS_LLAMA ", 'rope_scaling': {'type': 'yarn', 'factor': 4, " ORIGINAL "300}", 1e4,
       .yarn_context = 300}};
  expect_logits(models, COUNT_OF(models));
}

Test(llama_config, windows_that_differ_by_layer) {
  const tiny_llama models[] = {
      {SLIDES ", 'max_window_layers': 1", 1e4, .window = 7, {true, false}, .qkv_bias = true},
      {SLIDES ", 'max_window_layers': 0", 1e4, .window = 7, .qkv_bias = true},
      {SLIDES, 1e4, .qkv_bias = true},
      {SLIDES SLIDING_THEN_FULL, 1e4, .window = 7, {false, true}, .qkv_bias = true},
      {IS_MISTRAL ", 'sliding_window': 7" SLIDING_THEN_FULL, 1e4, .window = 7, {false, true}},
      {"'model_type': 'ministral', 'sliding_window': 7", 1e4, .window = 7},
      {IS_LLAMA ", 'sliding_window': 48" SLIDING_THEN_FULL, .theta = 1e4},
      {IS_LLAMA ", 'sliding_window': null", .theta = 1e4},
      {IS_LLAMA ", 'sliding_window': false", .theta = 1e4},
      {IS_LLAMA ", 'sliding_window': 7, 'layer_types': ['full_attention', 'full_attention']",
       .theta = 1e4}};
  expect_logits(models, COUNT_OF(models));
}

Test(llama_config, absent_keys_take_the_familys_defaults) {
  const struct {
    const char *text;
    int64_t vocabulary, mlp_width, kv_heads, max_positions, window;
  } cases[] = {
      {"{\"model_type\": \"llama\"}", 32000, 11008, 32, 2048, 0},
      {"{\"model_type\": \"mistral\"}", 32000, 14336, 8, 131072, 4096},
      {"{\"model_type\": \"qwen2\", \"num_key_value_heads\": null, \"num_attention_heads\": 64}",
       151936, 22016, 64, 32768, 0},
      {"{\"model_type\": \"qwen2\", \"use_sliding_window\": true, \"num_attention_heads\": 64}",
       151936, 22016, 32, 32768, 4096}};
  tiny_llama_write(&plain);
  for (int i = 0; i < COUNT_OF(cases); ++i) {
    llama_config got;
    test_write_text("model/config.json", cases[i].text);
    REQUIRE_TRUE(llama_read_config(&got, "model"));
    EXPECT(got.vocabulary == cases[i].vocabulary && got.mlp_width == cases[i].mlp_width &&
               got.kv_heads == cases[i].kv_heads && got.max_positions == cases[i].max_positions &&
               got.window == cases[i].window && got.layers == 32 && got.width == 4096 &&
               got.heads * got.head_size == 4096 && got.epsilon == 1e-6F && !got.tied,
           "%s", cases[i].text);
    cr_expect(got.full_attention[27] == (i == 3) && !got.full_attention[28]);
  }
  expect_logits(&(tiny_llama){IS_LLAMA, 1e4, .omitted_key = "max_position_embeddings"}, 1);
}

Test(llama_config, keys_that_change_nothing) {
  const tiny_llama models[] = {
      {IS_LLAMA ", 'time_step_limit': [0.0, Infinity], 'loss': NaN, 'seed': 18446744073709551616",
       .theta = 1e4},
      {IS_LLAMA ", 'hidden_act': 'swish', 'is_causal': true, 'per_layer_config': {}, "
                "'pretraining_tp': 2, 'auto_map': {'AutoTokenizer': ['a.B', null]}",
       .theta = 1e4},
      {IS_MISTRAL ", 'sliding_window': Infinity, 'max_position_embeddings': 1e30", .theta = 1e4}};
  expect_logits(models, COUNT_OF(models));
}

Test(llama_config, the_weights_decide_whether_the_head_is_tied) {
  const tiny_llama models[] = {
      {IS_TIED, 1e4, .tied = false},
      {IS_TIED, 1e4, .tied = true, .stores_head = true},
      {IS_TIED, 1e4, .tied = true, .stores_head = true, .omits_table = true}};
  for (int i = 0; i < COUNT_OF(models); ++i) {
    llama_config config;
    tiny_llama_write(&models[i]);
    REQUIRE_TRUE(llama_read_config(&config, "model"));
    EXPECT(config.tied == models[i].tied, "case %d: tied is %d", i, config.tied);
    const double error = logit_error(&models[i], "model", (llama_options){0}, 0, 0);
    EXPECT(error < LLAMA_LOGITS_BF16, "case %d: the error is %g", i, error);
  }
}

Test(llama_config, a_config_edited_by_hand) {
  llama_config config;
  tiny_llama_write(&tied);
  expect_shell(
      "{ printf '\\357\\273\\277'; cat model/config.json; } > marked && "
      "mv marked model/config.json",
      0, "");
  REQUIRE_TRUE(llama_read_config(&config, "model"));
  test_write_text("model/config.json", "{\r\n\"vocab_size\": 1,\r\n}");
  EXPECT_ERROR(llama_read_config(&config, "model"), "line 2, column 16: a trailing comma");
}

Test(llama_config, refused_models) {
  const char *const cases[][2] = {
      {"'model_type': 'gemma'", "model_type \"gemma\" is not supported"},
      {IS_LLAMA ", 'architectures': ['LlamaModel']", "\"LlamaModel\" is not"},
      {IS_LLAMA ", 'hidden_act': 'gelu'", "hidden_act \"gelu\""},
      {IS_LLAMA ", 'rope_scaling': {'type': 'linear'}", "factor must be"},
      {IS_LLAMA ", 'rope_parameters': {'rope_type': 'longrope'}", "rope_type \"longrope\""},
      {IS_LLAMA ", 'rope_parameters': {'full_attention': {}}", "rope_parameters {"},
      {IS_LLAMA ", 'rope_theta': Infinity", "rope_theta must be"},
      {IS_LLAMA ", 'rms_norm_eps': NaN", "rms_norm_eps NaN"},
      {IS_LLAMA ", 'is_causal': false", "is_causal false"},
      {IS_LLAMA ", 'per_layer_config': {'0': {'rms_norm_eps': 1}}", "per_layer_config {"},
      {IS_LLAMA ", 'auto_map': {'AutoModelForCausalLM': 'a.B'}", "auto_map names"},
      {IS_LLAMA ", 'num_hidden_layers': 1", "9 of the stored tensors: " LAYER_1 "input_layernorm"},
      {IS_LLAMA ", 'num_hidden_layers': 1025", "the limit is 1024"},
      {IS_LLAMA ", 'rope_scaling': {'rope_type': 'llama3'}", "factor must be"},
      {IS_LLAMA ", 'partial_rotary_factor': 0.5", "partial_rotary_factor 0.5"},
      {IS_LLAMA ", 'sliding_window': 47", "48, passes the config's sliding_window, 47"},
      {IS_LLAMA ", 'sliding_window': 7" SLIDING_THEN_FULL, "sliding_window, 7"},
      {IS_QWEN2 SLIDING_THEN_FULL, "the model has no window"},
      {IS_MISTRAL ", 'layer_types': ['full_attention']", "layer_types must list each"},
      {IS_MISTRAL ", 'layer_types': ['full_attention', 'conv']", "layer_types \"conv\""},
      {IS_LLAMA ", 'num_attention_heads': 0", "num_attention_heads must be"},
      {IS_LLAMA ", 'head_dim': 20", "head_dim 20"},
      {IS_LLAMA ", 'intermediate_size': 64", "gate_proj.weight does not have the shape"},
      {"'model_type': 'qwen2'", "has no model.layers.0.self_attn.q_proj.bias"}};
  for (int i = 0; i < COUNT_OF(cases); ++i) {
    llama_engine *engine;
    tiny_llama_write(&(tiny_llama){.settings = cases[i][0]});
    EXPECT_ERROR(try_open(&engine, "model", (llama_options){0}), cases[i][1]);
  }
}

Test(llama_config, unused_tensors_are_refused_by_name) {
  const char *const names[] = {LAYER_1 "self_attn.o_proj.bias",
                               LAYER_1 "self_attn.q_norm.weight",
                               LAYER_1 "mlp.act.scales",
                               LAYER_1 "mlp.up_proj.pre_quant_scale",
                               LAYER_1 "mlp.up_proj.input_scale",
                               LAYER_1 "mlp.up_proj.lora_A.weight",
                               "lm_head.bias",
                               "score"};
  for (int i = 0; i < COUNT_OF(names); ++i) {
    llama_engine *engine;
    tiny_llama_write(&(tiny_llama){IS_LLAMA, .extra = {names[i], 2}, .extra_count = 128});
    EXPECT_ERROR(try_open(&engine, "model", (llama_options){0}), names[i]);
  }
}

Test(llama_config, a_scale_that_the_library_accepts_is_skipped_if_it_is_one_number) {
  const char *const names[] = {LAYER_1 "mlp.up_proj.act_scale",
                               LAYER_1 "mlp.up_proj.input_quantizer._amax"};
  for (int i = 0; i < COUNT_OF(names); ++i) {
    tiny_llama model = {IS_LLAMA, 1e4, .extra = {names[i], 2}, .extra_count = 1};
    expect_logits(&model, 1);
    model.extra_count = 128;
    tiny_llama_write(&model);
    llama_engine *engine;
    EXPECT_ERROR(try_open(&engine, "model", (llama_options){0}), names[i]);
  }
}

Test(llama_config, harmless_tensors_are_skipped) {
  const tiny_llama models[] = {
      {IS_LLAMA, 1e4, .extra = {LAYER_1 "self_attn.rotary_emb.inv_freq", 1}, .extra_count = 32},
      {IS_LLAMA, 1e4, .extra = {LAYER_1 "mlp.up_proj.input_scale", 2}, .extra_count = 1},
      {IS_LLAMA, 1e4, .extra = {LAYER_1 "self_attn.k_scale", 2}, .extra_count = 2},
      {IS_LLAMA, 1e4, .extra = {LAYER_1 "mlp.up_proj._extra_state"}, .extra_count = 0},
      {IS_LLAMA, 1e4, .extra = {LAYER_1 "self_attn.o_proj.bias", 0}, .extra_count = 128}};
  expect_logits(models, COUNT_OF(models));
}

Test(llama_config, an_adapter_is_refused) {
  llama_engine *engine;
  tiny_llama_write(&plain);
  test_write_text("model/adapter_config.json", "{\"peft_type\": \"LORA\"}");
  EXPECT_ERROR(try_open(&engine, "model", (llama_options){0}), "adapter_config.json: adapters");
}
