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
#define JSON(...) #__VA_ARGS__

// clang-format off
#define GEMMA                                                                                     \
  HEADS(8, 4, 256), ROPE(1e4, 131072), .global_theta = 1e6, .epsilon = 1e-6,                      \
  ATTENTION_BIAS(false), .qk_norm = true, .caps_logits = true,                                    \
  .activation = NBK_ACTIVATION_GELU_TANH
#define GEMMA_4                                                                                   \
  SIZES(30, 2304, 9216, 262144), GEMMA, .full_interval = {6}, .has_global_heads = true,           \
  .score_variance = {1},                                                                          \
  .has = {.branch_norms = true, .embedding_scale = true, .layer_scale = true, .v_norm = true},    \
  .rope_parameters =                                                                              \
      JSON({"full_attention": {"rope_type": "proportional", "partial_rotary_factor": 0.25}}),     \
  .supported = JSON({"hidden_activation": ["gelu_pytorch_tanh"],                                  \
                     "use_bidirectional_attention": ["vision"],                                   \
                     "hidden_size_per_layer_input": [0]})
// vLLM follows output_gate_type, and transformers does not.
#define QWEN_3_5                                                                                  \
  ROPE(1e4, 32768), .has_partial_rope = true, .defaults = JSON({"partial_rotary_factor": 0.25}),  \
  .epsilon = 1e-6, .full_interval = {4, "full_attention_interval"}, .has_delta_net = true,        \
  ATTENTION_BIAS(false), .qk_norm = true, .has = {.norm_offset = true, .attention_gate = true},   \
  .supported = JSON({"output_gate_type": ["silu", "swish"]})
#define DEEPSEEK \
  .own_code = "modeling_deepseek.", .epsilon = 1e-6, .has_latent = true, ATTENTION_BIAS(false)
// clang-format on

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
                 .width = {768, "moe_intermediate_size"},
                 .renormalizes = {false, "norm_topk_prob"},
                 .has_dense_layers = true}},

    {"gpt_oss", "GptOssForCausalLM", SIZES(36, 2880, 2880, 201088), HEADS(64, 8, 64),
     ROPE(150000, 131072), .epsilon = 1e-5,
     .rope_parameters = "{\"rope_type\": \"yarn\", \"factor\": 32, \"truncate\": false, "
                        "\"original_max_position_embeddings\": 4096}",
     .window = 128, .full_interval = {2}, ATTENTION_BIAS(true), .sinks = true,
     .experts = {128,
                 {"num_local_experts", "num_experts"},
                 .top_k = 4,
                 .renormalizes = {true},
                 .has_biases = true,
                 .activation = NBK_ACTIVATION_SWIGLU_OAI,
                 .limit = 7,
                 .layout = LLAMA_EXPERTS_INTERLEAVED}},

    // clang-format off
    {"gemma3_text", "Gemma3ForCausalLM", "gemma3", "Gemma3ForConditionalGeneration",
     SIZES(26, 2304, 9216, 262208), GEMMA, .window = 4096,
     .full_interval = {6, "sliding_window_pattern"},
     .score_variance = {256, "query_pre_attn_scalar"},
     .has = {.norm_offset = true, .branch_norms = true, .embedding_scale = true},
     .defaults = JSON({"tie_word_embeddings": true}),
     .supported = JSON({"hidden_activation": ["gelu_pytorch_tanh"],
                        "use_bidirectional_attention": [false]})},

    {"gemma4_text", "Gemma4ForCausalLM", "gemma4", "Gemma4ForConditionalGeneration", GEMMA_4,
     .window = 512,
     .defaults = JSON({"tie_word_embeddings": true, "hidden_size_per_layer_input": 256}),
     .experts = {.count_keys = {"num_experts"}, .top_k_key = "top_k_experts",
                 .width = {0, "moe_intermediate_size"}, .renormalizes = {true},
                 .beside_mlp_key = "enable_moe_block"}},

    {"gemma4_unified_text", "Gemma4UnifiedForCausalLM", "gemma4_unified",
     "Gemma4UnifiedForConditionalGeneration", GEMMA_4, .window = 1024,
     .defaults = JSON({"tie_word_embeddings": true, "max_position_embeddings": 262144})},

    {"qwen3_5_text", "Qwen3_5ForCausalLM", "qwen3_5", "Qwen3_5ForConditionalGeneration",
     SIZES(32, 4096, 12288, 248320), HEADS(16, 4, 256), QWEN_3_5},

    {"qwen3_5_moe_text", "Qwen3_5MoeForCausalLM", "qwen3_5_moe",
     "Qwen3_5MoeForConditionalGeneration", SIZES(40, 2048, 0, 248320), HEADS(16, 2, 256), QWEN_3_5,
     .experts = {256, {"num_experts"}, .top_k = 8, .width = {512, "moe_intermediate_size"},
                 .renormalizes = {true},
                 .gated_shared_width = {512, "shared_expert_intermediate_size"}}},

    // `supported` has the keys that DeepSeek's own code reads and transformers' does not.
    {"deepseek_v2", "DeepseekV2ForCausalLM", SIZES(32, 4096, 11008, 102400), HEADS(32, 0, 0),
     ROPE(1e4, 2048), DEEPSEEK, .interleaves = {true},
     .supported = JSON({"scoring_func": ["softmax"], "moe_layer_freq": [1], "mlp_bias": [false],
                        "topk_method": ["greedy", "group_limited_greedy"],
                        "norm_topk_prob": [false]}),
     .experts = {64, {"n_routed_experts", "num_experts"}, .width = {1407, "moe_intermediate_size"},
                 .first_layer = {0, "first_k_dense_replace"},
                 .grouping = LLAMA_GROUPS_BY_TOPK_METHOD, .scale = {1, "routed_scaling_factor"},
                 .shared_count = {2, "n_shared_experts"}}},

    {"deepseek_v3", "DeepseekV3ForCausalLM", SIZES(61, 7168, 18432, 129280), HEADS(128, 128, 0),
     ROPE(1e4, 4096), DEEPSEEK, .interleaves = {true, "rope_interleave"},
     .defaults = JSON({"n_group": 8, "topk_group": 4}),
     .supported = JSON({"scoring_func": ["sigmoid"], "moe_layer_freq": [1],
                        "topk_method": ["noaux_tc"]}),
     .experts = {256, {"n_routed_experts", "num_local_experts"}, .top_k = 8,
                 .width = {2048, "moe_intermediate_size"}, .renormalizes = {true, "norm_topk_prob"},
                 .first_layer = {3, "first_k_dense_replace"}, .score = NBK_ROUTE_SIGMOID,
                 .grouping = LLAMA_GROUPS_WITH_SELECTION_BIAS,
                 .scale = {2.5, "routed_scaling_factor"}, .shared_count = {1, "n_shared_experts"}}},
    // clang-format on

    {0}};
