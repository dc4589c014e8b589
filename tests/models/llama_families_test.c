// The example engine on models that transformers wrote: its results, and how it reads their
// folders.
#include <math.h>
#include <nibkern/io/safetensors.h>
#include <stdio.h>

#include "tests/models/llama_families.h"
#include "tests/models/llama_runs.h"
#include "tests/support/backend.h"
#include "tests/tools/program.h"

#define LAYER_1 "model.layers.1."
// For a config with no weights beside it.
#define UNTIED "'tie_word_embeddings': false"
// The multimodal model's text_config, as a config of its own.
#define GEMMA3_ALONE                                                                               \
  "'model_type': 'gemma3_text', 'architectures': ['Gemma3ForCausalLM'], 'vocab_size': 48, "        \
  "'hidden_size': 32, 'intermediate_size': 32, 'num_hidden_layers': 2, 'num_attention_heads': 4, " \
  "'num_key_value_heads': 2, 'head_dim': 16, 'sliding_window': 8, 'sliding_window_pattern': 2, "   \
  "'query_pre_attn_scalar': 24, 'rope_scaling': {'type': 'linear', 'factor': 8}"

TestSuite(llama_families, .init = set_up_llama, .fini = test_remove_scratch_folder);

static void write_config(const char *before, const char *settings) {
  char text[2 * sizeof(outcome)];
  snprintf(text, sizeof text, "%s%s}", before, settings);
  // Settings are written with single quotes, to be readable in C.
  for (char *at = text; (at = strchr(at, '\''));) *at = '"';
  test_write_text("model/config.json", text);
}

// Makes the folder "model". A repeated key takes its last value, so `settings` override.
static void copy_model(const char *family, const char *settings) {
  char command[256];
  snprintf(command, sizeof command,
           "rm -rf model && cp -RL \"$ROOT/" FAMILIES
           "/%s\" model && chmod -R u+w model && "
           "cat model/config.json",
           family);
  outcome copied = run_shell(command);
  char *end = strrchr(copied.output, '}');
  REQUIRE(copied.status == 0 && end, "%s", copied.output);
  memcpy(end, ",", 2);
  if (*settings) write_config(copied.output, settings);
}

static llama_config config_of(const char *settings) {
  llama_config config;
  expect_shell("mkdir -p model", 0, "");
  write_config("{", settings);
  REQUIRE_TRUE(llama_read_config(&config, "model"));
  return config;
}

// With --verbose, this prints the errors as docs/accuracy.md gives them.
Test(llama_families, agree_with_transformers) {
  for (const family_case *which = family_cases; which->family; ++which) {
    const char *scheme = strchr(which->run, '-');
    family_errors errors[2] = {0};
    if (scheme) {
      char command[128];
      copy_model(which->family, "");
      snprintf(command, sizeof command, NIBKERN "quantize model quantized --force --scheme %s",
               scheme + 1);
      expect_shell(command, 0, "");
    }
    EXPECT(agrees_with_transformers(which, test_start_folder(), scheme ? "quantized" : NULL,
                                    (llama_options){.device = test_device()}, errors),
           "%s, %s: %s", which->family, which->run, llama_error());
    cr_log_info("%s, %s: RMS error %.3f (%.3f), largest %.3f (%.3f)", which->family, which->run,
                errors[0].rms, errors[1].rms, errors[0].largest, errors[1].largest);
  }
}

Test(llama_families, agree_in_f16) {
  const llama_options options = {.device = test_device(), .activations = NBK_F16};
  for (const family_case *which = family_cases; which->family; ++which) {
    if (strcmp(which->run, "stored") != 0) continue;
    EXPECT(agrees_with_transformers(which, test_start_folder(), NULL, options, NULL), "%s: %s",
           which->family, llama_error());
  }
}

static bool agrees_when_edited(const char *family, const char *settings) {
  copy_model(family, settings);
  return agrees_with_transformers(&(family_case){family, .run = "stored"}, test_start_folder(),
                                  "model", (llama_options){.device = test_device()}, NULL);
}

// The bound is tight enough to see each of these.
Test(llama_families, keys_that_change_the_result) {
  const char *const cases[][2] = {
      {"mixtral", "'rope_parameters': {'rope_theta': 1e4}"},
      {"mixtral_stacked", "'sliding_window': 9"},
      {"qwen3",
       "'use_sliding_window': true, 'sliding_window': 8, 'layer_types': null, 'max_window_layers': "
       "1"},
      {"qwen3_moe", "'norm_topk_prob': true"},
      {"qwen3_moe_fp8", "'norm_topk_prob': false"},
      {"gpt_oss", "'swiglu_limit': 8"},
      {"gpt_oss", "'layer_types': ['sliding_attention', 'sliding_attention']"},
      {"gpt_oss", "'rope_parameters': {}"},
      {"gpt_oss_mxfp4", "'swiglu_limit': null"},
      {"deepseek_v2", "'topk_method': 'greedy'"},
      {"deepseek_v2", "'routed_scaling_factor': 1"},
      {"deepseek_v3", "'rope_interleave': true"},
      {"deepseek_v3", "'norm_topk_prob': false"},
      {"deepseek_v3", "'topk_group': 3"},
      {"gemma3", GEMMA3_ALONE ", 'query_pre_attn_scalar': 16"},
      {"gemma3", GEMMA3_ALONE ", 'rope_local_base_freq': 100"},
      {"gemma3", GEMMA3_ALONE ", 'rope_scaling': null"},
      {"gemma3", GEMMA3_ALONE ", 'sliding_window_pattern': 3"},
      {"gemma4", "'final_logit_softcapping': null"},
      {"gemma4", "'rope_parameters': {'full_attention': {'rope_type': 'default'}}"},
      {"qwen3_5", "'rope_parameters': {'rope_theta': 100}"}};
  for (int i = 0; i < COUNT_OF(cases); ++i) {
    EXPECT(!agrees_when_edited(cases[i][0], cases[i][1]) &&
               (strstr(llama_error(), "RMS error") || strstr(llama_error(), "does not take")),
           "%s with %s: %s", cases[i][0], cases[i][1], llama_error());
  }
}

Test(llama_families, keys_that_change_nothing) {
  const char *const cases[][2] = {
      {"mixtral",
       "'rope_parameters': null, 'attention_bias': true, 'norm_topk_prob': false, "
       "'router_jitter_noise': 0.1, 'mlp_only_layers': [0], 'moe_intermediate_size': 8"},
      {"mixtral", "'num_local_experts': 8, 'num_experts': 4"},
      {"mixtral_stacked", "'layer_types': ['full_attention', 'full_attention']"},
      {"qwen3_moe", "'num_experts': 9, 'sliding_window': 4, 'mlp_only_layers': [-1, 3, 3, 2000]"},
      {"qwen3_moe", "'decoder_sparse_step': 1, 'mlp_only_layers': [3, 0, 2.0]"},
      {"gpt_oss",
       "'rope_parameters': null, 'rope_scaling': null, 'layer_types': null, "
       "'hidden_act': 'gelu', 'experts_per_token': 1, 'swiglu_limit': 7.0"},
      {"gpt_oss",
       "'rope_parameters': null, 'rope_theta': 150000, 'rope_scaling': {'rope_type': 'yarn', "
       "'factor': 32.0, 'truncate': false, 'original_max_position_embeddings': 4096}"},
      {"deepseek_v2",
       "'rope_interleave': false, 'sliding_window': 4, 'n_routed_experts': 9, 'num_experts': 6"},
      {"gemma3", GEMMA3_ALONE ", 'attn_logit_softcapping': 0.5"},
      {"gemma3", GEMMA3_ALONE
       ", 'rope_scaling': null, 'rope_theta': 7, 'rope_parameters': {'full_attention': "
       "{'rope_type': 'linear', 'factor': 8, 'rope_theta': 1e6}}"},
      {"gemma4",
       "'rope_parameters': null, 'layer_types': null, 'global_head_dim': 8, 'num_experts': 4"},
      {"gemma4",
       "'model_type': 'gemma4_unified_text', 'architectures': null, 'per_layer_config': {'01': "
       "{'head_dim': 32}}"},
      {"qwen3_5",
       "'partial_rotary_factor': 0.5, 'mlp_only_layers': [], 'rope_parameters': {'rope_theta': "
       "100, "
       "'mrope_interleaved': true, 'mrope_section': [2, 1, 1]}"}};
  for (int i = 0; i < COUNT_OF(cases); ++i) {
    EXPECT(agrees_when_edited(cases[i][0], cases[i][1]), "%s with %s: %s", cases[i][0], cases[i][1],
           llama_error());
  }
}

Test(llama_families, absent_keys_take_the_familys_defaults) {
  const char *const cases[][2] = {
      {"'model_type': 'mixtral'",
       "32 x 4096, MLP 0, 32/8 x 128, 32000 words, 131072 positions, "
       "window 0, 1e-05, theta 1e+06, 2 of 8 x 14336"},
      {"'model_type': 'qwen3', 'hidden_size': 1024",
       "32 x 1024, MLP 22016, 32/32 x 128, 151936 words, 32768 "
       "positions, window 0, 1e-06, theta 10000, 0 of 0 x 0"},
      {"'model_type': 'qwen3_moe', 'use_sliding_window': true",
       "24 x 2048, MLP 0, 32/4 x 64, 151936 words, 32768 positions, "
       "window 4096, 1e-06, theta 10000, 8 of 128 x 768"},
      {"'model_type': 'qwen3_moe', 'num_experts': 0",
       "24 x 2048, MLP 6144, 32/4 x 64, 151936 words, 32768 positions, "
       "window 0, 1e-06, theta 10000, 0 of 0 x 0"},
      {"'model_type': 'gpt_oss'",
       "36 x 2880, MLP 0, 64/8 x 64, 201088 words, 131072 positions, "
       "window 128, 1e-05, theta 150000, 4 of 128 x 2880"},
      {"'model_type': 'gemma3', 'text_config': {" UNTIED "}",
       "26 x 2304, MLP 9216, 8/4 x 256, 262208 words, 131072 positions, window 4096, 1e-06, theta "
       "10000, 0 of 0 x 0"},
      {"'model_type': 'gemma4', 'text_config': {'hidden_size_per_layer_input': 0, " UNTIED "}",
       "30 x 2304, MLP 9216, 8/4 x 256, 262144 words, 131072 positions, window 512, 1e-06, theta "
       "10000, 0 of 0 x 0"},
      {"'model_type': 'qwen3_5_text'",
       "32 x 4096, MLP 12288, 16/4 x 256, 248320 words, 32768 positions, window 0, 1e-06, theta "
       "10000, 0 of 0 x 0"},
      {"'model_type': 'qwen3_5_moe'",
       "40 x 2048, MLP 0, 16/2 x 256, 248320 words, 32768 positions, window 0, 1e-06, theta 10000, "
       "8 of 256 x 512"},
      {"'model_type': 'deepseek_v2', 'num_experts_per_tok': 6",
       "32 x 4096, MLP 0, 32/1 x 576, 102400 words, 2048 positions, window 0, 1e-06, theta 10000, "
       "6 of 64 x 1407"},
      {"'model_type': 'deepseek_v3'",
       "61 x 7168, MLP 18432, 128/1 x 576, 129280 words, 4096 positions, window 0, 1e-06, theta "
       "10000, 8 of 256 x 2048"}};
  for (int i = 0; i < COUNT_OF(cases); ++i) {
    const llama_config got = config_of(cases[i][0]);
    char text[256];
    snprintf(text, sizeof text,
             "%d x %d, MLP %d, %d/%d x %d, %d words, %d positions, window %d, %g, theta %g, %d of "
             "%d x %d",
             (int)got.layers, (int)got.width, (int)got.mlp_width, (int)got.heads, (int)got.kv_heads,
             (int)got.head_size, (int)got.vocabulary, (int)got.max_positions, (int)got.window,
             got.epsilon, got.rope.theta, (int)got.experts.top_k, (int)got.experts.count,
             (int)got.experts.width);
    cr_expect_str_eq(text, cases[i][1]);
  }
}

Test(llama_families, absent_keys_give_the_familys_layers) {
  const llama_config hybrid = config_of("'model_type': 'qwen3_5_moe'");
  cr_expect(hybrid.rope.size == 64 && hybrid.delta.layers[2] && !hybrid.delta.layers[3] &&
            llama_delta_channels(&hybrid.delta) == 8192 && hybrid.experts.shared_width == 512);
  const llama_config deepseek = config_of("'model_type': 'deepseek_v3'");
  cr_expect(deepseek.latent.q_rank == 1536 && deepseek.rope.interleaves &&
            deepseek.experts.dense[2] && !deepseek.experts.dense[3] &&
            deepseek.experts.groups == 8 && deepseek.experts.kept_groups == 4);
  const llama_config gemma =
      config_of("'model_type': 'gemma4_unified', 'text_config': {" UNTIED "}");
  cr_expect(gemma.global_heads.size == 512 && gemma.global_rope.still_pairs == 192 &&
            gemma.global_rope.theta == 1e6 && gemma.full_attention[5] && !gemma.full_attention[6]);
  const llama_config gpt_oss = config_of("'model_type': 'gpt_oss'");
  cr_expect(gpt_oss.rope.scaling == LLAMA_ROPE_YARN && gpt_oss.rope.factor == 32 &&
            gpt_oss.rope.original_length == 4096 && !gpt_oss.rope.truncates);
  cr_expect(gpt_oss.qkv_bias && gpt_oss.output_bias && gpt_oss.experts.limit == 7);
  const llama_config qwen = config_of("'model_type': 'qwen3_moe', 'use_sliding_window': true");
  cr_expect(!qwen.qkv_bias && !qwen.experts.renormalizes && !qwen.full_attention[0]);
}

Test(llama_families, other_spellings_of_a_supported_value) {
  cr_expect_eq(config_of("'model_type': 'deepseek_v3', 'moe_layer_freq': 1.0").layers, 61);
  cr_expect_eq(config_of("'model_type': 'qwen3_5_text', 'output_gate_type': 'swish'").layers, 32);
}

Test(llama_families, refusals) {
  const char *const cases[][3] = {
      {"mixtral", "'hidden_act': 'gelu'", "hidden_act \"gelu\""},
      {"mixtral", "'num_local_experts': 0", "num_local_experts must be an integer from 1"},
      {"mixtral", "'num_experts': 1025", "num_experts is 1025, and the limit is 1024"},
      {"mixtral", "'num_experts_per_tok': 5", "is 5, and may pass neither num_local_experts, 4"},
      {"mixtral", "'num_experts': 99, 'num_experts_per_tok': 65", "nor 64"},
      {"mixtral", "'num_local_experts': 3", "block_sparse_moe.gate.weight does not have the shape"},
      {"mixtral", "'intermediate_size': 16", "experts.0.w1.weight does not have the shape"},
      {"mixtral", "'num_hidden_layers': 1",
       "stored tensors: " LAYER_1 "block_sparse_moe.experts.0"},
      {"mixtral_stacked", "'intermediate_size': 16", "config.json gives it, [4, 32, 32]"},
      {"qwen3", "'attention_bias': false", "stored tensors: model.layers.0.self_attn.k_proj.bias"},
      {"qwen3", "'model_type': 'llama', 'architectures': null", "self_attn.k_norm.weight"},
      {"qwen3_moe", "'model_type': 'qwen2_moe'", "model_type \"qwen2_moe\" is not supported"},
      {"qwen3_moe", "'mlp_only_layers': 3", "mlp_only_layers must be a list of integers"},
      {"qwen3_moe", "'mlp_only_layers': ['3']", "mlp_only_layers must be a list of integers"},
      {"qwen3_moe", "'mlp_only_layers': []", "has no model.layers.3.mlp.gate.weight"},
      {"qwen3_moe", "'decoder_sparse_step': 0", "decoder_sparse_step must be"},
      {"qwen3_moe", "'decoder_sparse_step': 4", "has no " LAYER_1 "mlp.gate_proj.weight"},
      {"qwen3_moe", "'norm_topk_prob': 'yes'", "norm_topk_prob must be true or false"},
      {"gpt_oss", "'swiglu_limit': -7", "swiglu_limit must be a positive"},
      {"gpt_oss", "'sliding_window': null", "the model has no window"},
      {"deepseek_v2", "'norm_topk_prob': true", "norm_topk_prob true is not supported"},
      {"deepseek_v2", "'n_group': 4", "6 experts cannot form n_group, 4"},
      {"deepseek_v2", "'n_shared_experts': -1", "n_shared_experts must be an integer from 0"},
      {"deepseek_v2", "'n_shared_experts': 0", "stored tensors: " LAYER_1 "mlp.shared_experts"},
      {"deepseek_v3", "'scoring_func': 'softmax'", "scoring_func \"softmax\" is not supported"},
      {"deepseek_v3", "'auto_map': {'AutoModelForCausalLM': 'a.B'}", "auto_map names"},
      {"deepseek_v3", "'kv_lora_rank': 40", "kv_lora_rank is 40, and must be a multiple of 16"},
      {"deepseek_v3", "'kv_lora_rank': 528", "kv_lora_rank may be up to 512"},
      {"deepseek_v3", "'q_lora_rank': null", "has no model.layers.0.self_attn.q_proj.weight"},
      {"deepseek_v3_fp8", "'num_hidden_layers': 1", "stored tensors: " LAYER_1},
      {"gemma3", "'text_config': 1", "text_config must be an object"},
      {"gemma3", GEMMA3_ALONE ", 'num_hidden_layers': 1", "tensors: language_model." LAYER_1},
      {"gemma3", GEMMA3_ALONE ", 'use_bidirectional_attention': true",
       "use_bidirectional_attention true"},
      {"gemma4", "'hidden_size_per_layer_input': 256", "hidden_size_per_layer_input 256 is not"},
      {"gemma4", "'num_kv_shared_layers': 1", "num_kv_shared_layers 1 is not supported"},
      {"gemma4", "'hidden_activation': 'silu'", "hidden_activation \"silu\""},
      {"gemma4", "'rope_parameters': {'rope_theta': 1}", "an object for each of layer_types"},
      {"gemma4",
       "'rope_parameters': {'full_attention': {'rope_type': 'p', 'partial_rotary_factor': 0.25}}",
       "RoPE of full_attention: rope_type \"p\""},
      {"gemma4", "'per_layer_config': {'0': {'head_dim': 32}}",
       "per_layer_config is supported only"},
      {"gemma4", "'per_layer_config': {'1': {'rms_norm_eps': 1}}",
       "per_layer_config is supported only"},
      {"qwen3_5", "'linear_conv_kernel_dim': 5", "linear_conv_kernel_dim up to 4"},
      {"qwen3_5", "'linear_num_key_heads': 3", "3, must divide linear_num_value_heads, 4"},
      {"qwen3_5", "'output_gate_type': 'sigmoid'", "output_gate_type \"sigmoid\" is not supported"},
      {"qwen3_5", "'rms_norm_eps': 0", "rms_norm_eps must be positive"},
      {"qwen3_5", "'rope_parameters': {'partial_rotary_factor': 0.2}", "partial_rotary_factor 0.2"},
      {"gpt_oss_mxfp4", "'quantization_config': null",
       "no config.json with a quantization_config"}};
  llama_engine *engine;
  for (int i = 0; i < COUNT_OF(cases); ++i) {
    copy_model(cases[i][0], cases[i][1]);
    EXPECT_ERROR(try_open(&engine, "model", (llama_options){0}), cases[i][2]);
  }
  copy_model("deepseek_v3", "");
  EXPECT_ERROR(try_open(&engine, "model", (llama_options){.kv = NBK_I8}), "MLA's cache has one");
  copy_model("gpt_oss_mxfp4", "");
  EXPECT_ERROR(try_open(&engine, "model", (llama_options){.weights = NBK_I8}),
               "experts.gate_up_proj.weight is already quantized");
}

// Overwrites one element of a stored tensor of 8 or 16 bits.
static void spoil(const char *name, int64_t element, uint16_t bits) {
  const char *const path = "model/model.safetensors";
  nbk_safetensors *checkpoint;
  nbk_view tensor;
  uint64_t header;
  REQUIRE_OK(nbk_safetensors_open(&checkpoint, path));
  REQUIRE_OK(nbk_safetensors_view(&tensor, checkpoint, name));
  const nbk_safetensors_contents *contents = nbk_safetensors_list(checkpoint);
  const char *start = tensor.data;
  for (int64_t i = 0; i < contents->tensor_count; ++i) {
    if ((const char *)contents->tensors[i].data < start) start = contents->tensors[i].data;
  }
  const int64_t bytes = nbk_dtype_bits(tensor.dtype) == 8 ? 1 : 2;
  const int64_t offset = (const char *)tensor.data - start + element * bytes;
  nbk_safetensors_close(checkpoint);
  FILE *file = fopen(path, "r+b");
  REQUIRE(file && fread(&header, sizeof header, 1, file) == 1 &&
              fseek(file, (long)header + offset, SEEK_CUR) == 0 &&
              fwrite(&bits, (size_t)bytes, 1, file) == 1 && fclose(file) == 0,
          "cannot change %s", name);
}

Test(llama_families, a_weight_that_is_not_finite_is_named) {
  enum { BF16_NAN = 0x7FC0, BF16_INFINITY = 0x7F80 };
  const struct {
    const char *family, *tensor;
    int element;
    uint16_t bits;
    const char *words;
  } cases[] = {
      {"mixtral", LAYER_1 "block_sparse_moe.experts.2.w3.weight", 3 * 32, BF16_NAN,
       "experts.2.w3.weight: row 3 holds"},
      {"mixtral", LAYER_1 "block_sparse_moe.gate.weight", 32, BF16_INFINITY,
       "gate.weight: row 1 holds"},
      {"mixtral_stacked", LAYER_1 "mlp.experts.down_proj", (3 * 32 + 5) * 32, BF16_INFINITY,
       "down_proj, expert 3: row 5 holds"},
      {"qwen3", LAYER_1 "self_attn.k_norm.weight", 7, BF16_NAN, "k_norm.weight: element 7"},
      {"gpt_oss", LAYER_1 "mlp.experts.gate_up_proj", 32 * 64 + 9, BF16_NAN,
       "gate_up_proj, expert 1: row 9 holds"},
      {"gpt_oss", LAYER_1 "mlp.experts.down_proj_bias", 70, BF16_NAN, "down_proj_bias: element 70"},
      {"deepseek_v3", LAYER_1 "self_attn.kv_b_proj.weight", 5 * 32, BF16_NAN,
       "kv_b_proj.weight: row 5 holds"},
      {"deepseek_v3", LAYER_1 "mlp.shared_experts.up_proj.weight", 32, BF16_NAN,
       "shared_experts.up_proj.weight: row 1 holds"},
      {"gemma4", LAYER_1 "layer_scalar", 0, 0, "layer_scalar is 0"},
      {"gpt_oss", LAYER_1 "self_attn.sinks", 3, BF16_NAN, "sinks: element 3"},
      {"gpt_oss_mxfp4", LAYER_1 "mlp.experts.down_proj_scales", (3 * 64 + 2) * 3, 255,
       "down_proj.weight, expert 3: row 2 holds"}};
  for (int i = 0; i < COUNT_OF(cases); ++i) {
    llama_engine *engine;
    copy_model(cases[i].family, "");
    spoil(cases[i].tensor, cases[i].element, cases[i].bits);
    EXPECT_ERROR(try_open(&engine, "model", (llama_options){0}), cases[i].words);
    if (strstr(cases[i].family, "mxfp4")) continue;
    EXPECT_ERROR(try_open(&engine, "model", (llama_options){.weights = NBK_I4}), cases[i].words);
  }
}

// A norm's weight of 2^15 makes the product of an expert's gate and up about 2^28.
Test(llama_families, an_expert_that_passes_f16) {
  enum { BF16_32768 = 0x4700 };
  copy_model("mixtral", "'dtype': 'float16'");
  spoil("model.layers.0.post_attention_layernorm.weight", 0, BF16_32768);
  expect_shell(LLAMA "--tokens 1,2,3 --steps 4", 1, "passed f16's 65504; try --activations bf16");
  expect_shell(LLAMA "--tokens 1,2,3 --steps 4 --activations bf16", 0, "decode: 3");
}
