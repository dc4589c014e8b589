#include "examples/llama/family.h"

#define SIZES(layers_, width_, mlp, vocabulary_) \
  .layers = (layers_), .width = (width_), .mlp_width = (mlp), .vocabulary = (vocabulary_)
#define HEADS(queries, kv, size) .heads = (queries), .kv_heads = (kv), .head_size = (size)
#define ROPE(theta_, positions) .theta = (theta_), .max_positions = (positions)
#define ATTENTION_BIAS(value) \
  .qkv_bias = {value, "attention_bias"}, .output_bias = {value, "attention_bias"}
#define QWEN_WINDOW(layers_) \
  .window = 4096, .window_switch = "use_sliding_window", .sliding_layers = (layers_)
#define MISTRAL \
  SIZES(32, 4096, 14336, 32000), HEADS(32, 8, 0), ROPE(1e4, 131072), .epsilon = 1e-6, .window = 4096

const llama_family llama_families[] = {
    {"llama", "LlamaForCausalLM", SIZES(32, 4096, 11008, 32000), HEADS(32, 0, 0), ROPE(1e4, 2048),
     .epsilon = 1e-6, .window_is_limit = true, ATTENTION_BIAS(false),
     .mlp_bias = {false, "mlp_bias"}},

    {"mistral", "MistralForCausalLM", MISTRAL},

    {"ministral", "MinistralForCausalLM", MISTRAL},

    {"mixtral", "MixtralForCausalLM", SIZES(32, 4096, 14336, 32000), HEADS(32, 8, 0),
     ROPE(1e6, 131072), .epsilon = 1e-5, .sliding_layers = LLAMA_SLIDE_ALWAYS,
     .experts = {8, {"num_local_experts", "num_experts"}, .top_k = 2, .renormalizes = {true}}},

    {"qwen2", "Qwen2ForCausalLM", SIZES(32, 4096, 22016, 151936), HEADS(32, 32, 0),
     ROPE(1e4, 32768), .epsilon = 1e-6, QWEN_WINDOW(LLAMA_SLIDE_FROM_MAX_WINDOW_LAYERS),
     .qkv_bias = {true}},

    {"qwen3", "Qwen3ForCausalLM", SIZES(32, 4096, 22016, 151936), HEADS(32, 32, 128),
     ROPE(1e4, 32768), .epsilon = 1e-6, QWEN_WINDOW(LLAMA_SLIDE_FROM_MAX_WINDOW_LAYERS),
     ATTENTION_BIAS(false), .qk_norm = true},

    {"qwen3_moe", "Qwen3MoeForCausalLM", SIZES(24, 2048, 6144, 151936), HEADS(32, 4, 0),
     ROPE(1e4, 32768), .epsilon = 1e-6, QWEN_WINDOW(LLAMA_SLIDE_ALWAYS), ATTENTION_BIAS(false),
     .qk_norm = true,
     .experts = {128,
                 {"num_experts", "num_local_experts"},
                 .top_k = 8,
                 .width = 768,
                 .renormalizes = {false, "norm_topk_prob"},
                 .has_dense_layers = true}},

    {"gpt_oss", "GptOssForCausalLM", SIZES(36, 2880, 2880, 201088), HEADS(64, 8, 64),
     ROPE(150000, 131072), .epsilon = 1e-5,
     .rope_parameters = "{\"rope_type\": \"yarn\", \"factor\": 32, \"truncate\": false, "
                        "\"original_max_position_embeddings\": 4096}",
     .window = 128, .sliding_layers = LLAMA_SLIDE_EVEN_LAYERS, ATTENTION_BIAS(true), .sinks = true,
     .experts = {128,
                 {"num_local_experts", "num_experts"},
                 .top_k = 4,
                 .renormalizes = {true},
                 .has_biases = true,
                 .activation = NBK_ACTIVATION_SWIGLU_OAI,
                 .limit = 7,
                 .layout = LLAMA_EXPERTS_INTERLEAVED}},

    {0}};
