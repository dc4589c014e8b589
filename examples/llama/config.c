#include "examples/llama/config.h"

#include <nibkern/io/model.h>
#include <string.h>
#include <strings.h>

#include "examples/llama/keys.h"

// A model_type, and transformers' defaults for the keys in which the families differ.
typedef struct family {
  const char *type;
  const char *architecture;
  int64_t vocabulary, mlp_width, kv_heads, max_positions;
} family;

enum { LLAMA, MISTRAL, MINISTRAL, QWEN2, FAMILIES };
enum { DEFAULT_WIDTH = 4096, DEFAULT_LAYERS = 32, DEFAULT_HEADS = 32, DEFAULT_WINDOW = 4096 };

static const family families[FAMILIES] = {
    [LLAMA] = {"llama", "LlamaForCausalLM", 32000, 11008, 0, 2048},
    [MISTRAL] = {"mistral", "MistralForCausalLM", 32000, 14336, 8, 131072},
    [MINISTRAL] = {"ministral", "MinistralForCausalLM", 32000, 14336, 8, 131072},
    [QWEN2] = {"qwen2", "Qwen2ForCausalLM", 151936, 22016, 32, 32768}};

static bool read_family(int *out, const json_t *root) {
  const json_t *type = nbk_config_get(root, "model_type");
  if (!type) return FAIL("model_type is missing");
  *out = 0;
  while (*out < FAMILIES && !nbk_config_is(type, families[*out].type)) ++*out;
  if (*out == FAMILIES) return llama_refuse_key(root, "model_type");
  const json_t *named = json_array_get(nbk_config_get(root, "architectures"), 0);
  // Early conversions spell it "LLaMAForCausalLM".
  return !named ||
         (json_is_string(named) &&
          strcasecmp(json_string_value(named), families[*out].architecture) == 0) ||
         FAIL("architectures %s is not supported", nbk_config_quote(named).text);
}

// transformers' own classes for these families ignore every key that is not read here or refused
// below, and so does the engine. A model's own code may do anything.
static bool check_settings(const json_t *root) {
  const json_t *code = nbk_config_get(root, "auto_map");
  if (nbk_config_get(code, "AutoModelForCausalLM") || nbk_config_get(code, "AutoConfig")) {
    return FAIL(
        "auto_map names the model's own code, which the engine cannot run; remove the key "
        "if that code computes what transformers' own class does");
  }
  const json_t *activation = nbk_config_get(root, "hidden_act");
  if (activation && !nbk_config_is(activation, "silu") && !nbk_config_is(activation, "swish")) {
    return llama_refuse_key(root, "hidden_act");
  }
  const json_t *causal = json_object_get(root, "is_causal");
  if (causal && !llama_is_set(causal)) return llama_refuse_key(root, "is_causal");
  const char *const unsupported[] = {"rope_interleaved", "per_layer_config", "configuration_files",
                                     "attention_chunk_size", "num_kv_shared_layers"};
  for (size_t i = 0; i < sizeof unsupported / sizeof *unsupported; ++i) {
    if (llama_is_set(nbk_config_get(root, unsupported[i])))
      return llama_refuse_key(root, unsupported[i]);
  }
  return true;
}

static bool read_sizes(llama_config *out, const json_t *root, const family *defaults) {
  TRY(llama_read_size(&out->layers, root, "num_hidden_layers", DEFAULT_LAYERS));
  TRY(llama_read_size(&out->width, root, "hidden_size", DEFAULT_WIDTH));
  TRY(llama_read_size(&out->mlp_width, root, "intermediate_size", defaults->mlp_width));
  TRY(llama_read_size(&out->heads, root, "num_attention_heads", DEFAULT_HEADS));
  // Null means one for each query head, even in a family with another default.
  const bool by_family = defaults->kv_heads && !json_object_get(root, "num_key_value_heads");
  TRY(llama_read_size(&out->kv_heads, root, "num_key_value_heads",
                      by_family ? defaults->kv_heads : out->heads));
  TRY(llama_read_size(&out->head_size, root, "head_dim", out->width / out->heads));
  TRY(llama_read_size(&out->vocabulary, root, "vocab_size", defaults->vocabulary));
  if (out->layers > LLAMA_MAX_LAYERS) {
    return FAIL("num_hidden_layers is %d, and the limit is %d", (int)out->layers, LLAMA_MAX_LAYERS);
  }
  if (out->heads % out->kv_heads != 0) {
    return FAIL("num_key_value_heads, %d%s, must divide num_attention_heads, %d",
                (int)out->kv_heads, by_family ? " by default" : "", (int)out->heads);
  }
  return (out->head_size % 8 == 0 && out->head_size <= 256) ||
         FAIL("head_dim %d is not supported: it must be a multiple of 8, up to 256",
              (int)out->head_size);
}

// No context is longer than the largest size, so a longer span, even an infinite one, acts as that.
static bool read_span(int64_t *out, const json_t *root, const char *key, int64_t fallback) {
  double span = 0;
  nbk_config_number(&span, nbk_config_get(root, key));
  *out = LLAMA_LARGEST_SIZE;
  return span > LLAMA_LARGEST_SIZE || llama_read_size(out, root, key, fallback);
}

static bool read_layer_types(llama_config *out, const json_t *types) {
  if ((int64_t)json_array_size(types) != out->layers) {
    return FAIL("layer_types must list each of num_hidden_layers, %d", (int)out->layers);
  }
  for (int64_t i = 0; i < out->layers; ++i) {
    const json_t *type = json_array_get(types, (size_t)i);
    out->full_attention[i] = nbk_config_is(type, "full_attention");
    if (out->full_attention[i]) continue;
    if (!nbk_config_is(type, "sliding_attention")) {
      return FAIL("layer_types %s is not supported", nbk_config_quote(type).text);
    }
    if (!out->window) return FAIL("layer_types has sliding_attention, but the model has no window");
  }
  return true;
}

static bool read_windows(llama_config *out, const json_t *root, int kind) {
  const json_t *window = json_object_get(root, "sliding_window");
  bool slides = kind != LLAMA || llama_is_set(window);
  if (kind == QWEN2) TRY(llama_read_flag(&slides, root, "use_sliding_window", false));
  // Null means no window, but a missing key means the default.
  if (slides && !json_is_null(window)) {
    TRY(read_span(&out->window, root, "sliding_window", DEFAULT_WINDOW));
  }
  const json_t *types = nbk_config_get(root, "layer_types");
  if (types) return read_layer_types(out, types);
  if (kind != QWEN2 || !out->window) return true;
  const json_t *full = nbk_config_get(root, "max_window_layers");
  if (full && !json_is_integer(full)) return FAIL("max_window_layers must be an integer");
  for (int64_t i = 0; i < out->layers; ++i)
    out->full_attention[i] = i < (full ? json_integer_value(full) : 28);
  return true;
}

static bool read_biases(llama_config *out, const json_t *root, int kind) {
  out->qkv_bias = kind == QWEN2;
  if (kind != LLAMA) return true;
  TRY(llama_read_flag(&out->qkv_bias, root, "attention_bias", false));
  out->output_bias = out->qkv_bias;
  return llama_read_flag(&out->mlp_bias, root, "mlp_bias", false);
}

static bool read_root(llama_config *out, const json_t *root) {
  int kind;
  *out = (llama_config){0};
  TRY(read_family(&kind, root));
  TRY(check_settings(root));
  TRY(read_sizes(out, root, &families[kind]));
  TRY(read_windows(out, root, kind));
  out->window_is_limit = kind == LLAMA;
  TRY(read_biases(out, root, kind));
  TRY(read_span(&out->max_positions, root, "max_position_embeddings",
                families[kind].max_positions));
  TRY(llama_read_rope(&out->rope, &out->max_positions, root));
  TRY(llama_read_flag(&out->tied, root, "tie_word_embeddings", false));
  const json_t *given = nbk_config_get(root, "rms_norm_eps");
  double epsilon = 1e-6;
  if (given && !(nbk_config_number(&epsilon, given) && epsilon >= 0 && epsilon <= 1)) {
    return llama_refuse_key(root, "rms_norm_eps");
  }
  out->epsilon = (float)epsilon;
  const json_t *dtype = nbk_config_get(root, "dtype");
  if (!dtype) dtype = nbk_config_get(root, "torch_dtype");
  out->dtype = nbk_config_is(dtype, "float16") || nbk_config_is(dtype, "half") ? NBK_F16 : NBK_BF16;
  return true;
}

static bool are_equal(const nbk_safetensors_entry *a, const nbk_safetensors_entry *b) {
  return a->data && b->data && a->dtype == b->dtype && a->bytes == b->bytes &&
         memcmp(a->data, b->data, a->bytes) == 0;
}

// As in transformers, a tied table may be stored under either name, and a head that differs from
// it wins over the config.
static bool settle_tie(llama_config *config, const char *folder) {
  nbk_model *model;
  TRY_NBK(nbk_model_open(&model, folder));
  const nbk_safetensors_entry *tensors = nbk_model_list(model)->tensors;
  const int64_t table = nbk_model_find(model, "model.embed_tokens.weight");
  const int64_t head = nbk_model_find(model, "lm_head.weight");
  config->has_only_head = head >= 0 && table < 0;
  config->tied = head < 0 || table < 0 || are_equal(&tensors[table], &tensors[head]);
  nbk_model_close(model);
  return true;
}

bool llama_read_config(llama_config *out, const char *folder) {
  char path[4096];
  if (snprintf(path, sizeof path, "%s/config.json", folder) >= (int)sizeof path) {
    return FAIL("the model's path is too long");
  }
  json_t *root;
  TRY_NBK(nbk_config_read(&root, path));
  const bool ok = read_root(out, root);
  json_decref(root);
  if (!ok) return FAIL("%s: %s", path, llama_error());
  return !out->tied || settle_tie(out, folder);
}
