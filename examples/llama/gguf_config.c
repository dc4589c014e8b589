#include "examples/llama/gguf_config.h"

#include <math.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "examples/llama/keys.h"

typedef struct architecture {
  const char *name;
  bool is_llama;  // It has permuted rows, and may have RoPE's divisors.
  bool qk_norm;
  bool may_have_experts;
} architecture;

static const architecture architectures[] = {
    {"llama", .is_llama = true, .may_have_experts = true},
    {.name = "qwen2"},
    {"qwen3", .qk_norm = true},
    {"qwen3moe", .qk_norm = true, .may_have_experts = true},
    {0}};

// Keys here have lost the architecture's prefix. These are read below, or change no result.
static const char *const known_keys[] = {"attention.head_count",
                                         "attention.head_count_kv",
                                         "attention.key_length",
                                         "attention.layer_norm_epsilon",
                                         "attention.layer_norm_rms_epsilon",
                                         "attention.sliding_window",
                                         "attention.value_length",
                                         "block_count",
                                         "context_length",
                                         "embedding_length",
                                         "expert_count",
                                         "expert_feed_forward_length",
                                         "expert_used_count",
                                         "feed_forward_length",
                                         "rope.dimension_count",
                                         "rope.freq_base",
                                         "rope.scale_linear",
                                         "rope.scaling.factor",
                                         "rope.scaling.finetuned",
                                         "rope.scaling.original_context_length",
                                         "rope.scaling.type",
                                         "rope.scaling.yarn_beta_fast",
                                         "rope.scaling.yarn_beta_slow",
                                         "tensor_data_layout",
                                         "vocab_size",
                                         NULL};

// These must be 1 or true. Any other key must be 0 or false.
static const char *const unit_keys[] = {"attention.causal",
                                        "expert_gating_func",
                                        "expert_group_count",
                                        "expert_group_used_count",
                                        "expert_weights_norm",
                                        "expert_weights_scale",
                                        "rope.scaling.attn_factor",
                                        "rope.scaling.yarn_attn_factor",
                                        "rope.scaling.yarn_ext_factor",
                                        NULL};

bool llama_is_gguf(const char *path) {
  struct stat file;
  const char *suffix = strrchr(path, '.');
  return stat(path, &file) == 0 ? S_ISREG(file.st_mode) : suffix && strcmp(suffix, ".gguf") == 0;
}

// The keys under "section.", without that prefix. nbk_model lists their values as text.
static bool gather_keys(json_t *out, const nbk_model *file, const char *section) {
  const nbk_safetensors_contents *contents = nbk_model_list(file);
  const size_t length = strlen(section);
  for (int64_t i = 0; i < contents->metadata_count; ++i) {
    const nbk_safetensors_pair *pair = &contents->metadata[i];
    if (strncmp(pair->key, section, length) != 0 || pair->key[length] != '.') continue;
    json_t *value = json_loadb(pair->value, pair->value_bytes, JSON_DECODE_ANY, NULL);
    if (!value) value = json_stringn(pair->value, pair->value_bytes);
    if (json_object_set_new(out, pair->key + length + 1, value)) return FAIL("out of memory");
  }
  return true;
}

static bool find_architecture(const architecture **out, const json_t *general) {
  const json_t *name = nbk_config_get(general, "architecture");
  const json_t *type = nbk_config_get(general, "type");
  if (!name) return FAIL("it has no general.architecture; name a GGUF file or a model's folder");
  if (type && !nbk_config_is(type, "model"))
    return FAIL("general.type %s is not supported", nbk_config_quote(type).text);
  *out = architectures;
  while ((*out)->name && !nbk_config_is(name, (*out)->name)) ++*out;
  return (*out)->name ||
         FAIL("general.architecture %s is not supported", nbk_config_quote(name).text);
}

static bool is_among(const char *key, const char *const *list) {
  while (*list && strcmp(*list, key) != 0) ++list;
  return *list != NULL;
}

static bool check_other_keys(json_t *keys) {
  for (void *at = json_object_iter(keys); at; at = json_object_iter_next(keys, at)) {
    const char *key = json_object_iter_key(at);
    const json_t *value = json_object_iter_value(at);
    const bool is_neutral = is_among(key, unit_keys)
                                ? json_is_true(value) || json_number_value(value) == 1
                                : !llama_is_set(value);
    if (!is_neutral && !is_among(key, known_keys)) return llama_refuse_key(keys, key);
  }
  return true;
}

static bool read_at_most(int64_t *out, const json_t *keys, const char *key, int64_t most) {
  TRY(llama_read_size(out, keys, key, 0));
  return *out <= most || FAIL("%s is %d, and the limit is %d", key, (int)*out, (int)most);
}

static bool check_head_size(const json_t *keys, const char *key, int64_t head_size) {
  int64_t size;
  TRY(llama_read_size(&size, keys, key, head_size));
  return size == head_size ||
         FAIL("%s is %d, and must be the size of K's heads, %d", key, (int)size, (int)head_size);
}

static bool read_heads(llama_config *out, const json_t *keys) {
  TRY(llama_read_size(&out->heads, keys, "attention.head_count", 0));
  TRY(llama_read_size(&out->kv_heads, keys, "attention.head_count_kv", out->heads));
  TRY(llama_read_size(&out->head_size, keys, "attention.key_length", out->width / out->heads));
  if (out->heads % out->kv_heads != 0) {
    return FAIL("attention.head_count_kv, %d, must divide the count of heads, %d",
                (int)out->kv_heads, (int)out->heads);
  }
  if (out->head_size % 8 != 0 || out->head_size > LLAMA_MAX_HEAD_SIZE) {
    return FAIL("attention.key_length %d is not supported: it must be a multiple of 8, up to %d",
                (int)out->head_size, LLAMA_MAX_HEAD_SIZE);
  }
  return check_head_size(keys, "attention.value_length", out->head_size) &&
         check_head_size(keys, "rope.dimension_count", out->head_size);
}

// llama.cpp renormalizes the chosen experts' weights in both architectures.
static bool read_mlp(llama_config *out, const json_t *keys, const architecture *family) {
  llama_expert_config *experts = &out->experts;
  if (!llama_is_set(nbk_config_get(keys, "expert_count")))
    return llama_read_size(&out->mlp_width, keys, "feed_forward_length", 0);
  if (!family->may_have_experts) return llama_refuse_key(keys, "expert_count");
  experts->renormalizes = true;
  TRY(read_at_most(&experts->count, keys, "expert_count", LLAMA_MAX_EXPERTS));
  TRY(read_at_most(&experts->top_k, keys, "expert_used_count",
                   nbk_min(experts->count, LLAMA_MAX_TOP_K)));
  return llama_read_size(&experts->width, keys,
                         family->is_llama ? "feed_forward_length" : "expert_feed_forward_length",
                         0);
}

// The keys mean what those of config.json do, so its reader finishes the job. A factor with no type
// is linear.
static bool read_rope(llama_config *out, const json_t *keys) {
  const json_t *type = nbk_config_get(keys, "rope.scaling.type");
  const bool is_off = nbk_config_is(type, "none");
  const bool is_yarn = nbk_config_is(type, "yarn");
  if (type && !is_off && !is_yarn && !nbk_config_is(type, "linear"))
    return llama_refuse_key(keys, "rope.scaling.type");
  TRY(llama_read_number(&out->rope.theta, keys, "rope.freq_base", 1e4));
  const char *key =
      nbk_config_get(keys, "rope.scaling.factor") ? "rope.scaling.factor" : "rope.scale_linear";
  if (is_off || !llama_is_set(nbk_config_get(keys, key))) return true;
  double factor, fast, slow;
  int64_t original;
  TRY(llama_read_number(&factor, keys, key, 0));
  TRY(llama_read_number(&fast, keys, "rope.scaling.yarn_beta_fast", 32));
  TRY(llama_read_number(&slow, keys, "rope.scaling.yarn_beta_slow", 1));
  TRY(llama_read_size(&original, keys, "rope.scaling.original_context_length", out->max_positions));
  json_t *root =
      json_pack("{s{ss sf sf sf sI}}", "rope_parameters", "rope_type", is_yarn ? "yarn" : "linear",
                "factor", factor, "beta_fast", fast, "beta_slow", slow,
                "original_max_position_embeddings", (json_int_t)original);
  const llama_rope_rules rules = {out->rope.theta, .head_size = out->head_size};
  const bool ok = root ? llama_read_rope(&out->rope, &out->max_positions, root, rules)
                       : FAIL("rope.scaling: out of memory");
  json_decref(root);
  return ok;
}

// Every message starts with a key, so that the caller can put its prefix back.
static bool read_keys(llama_config *out, json_t *keys, const architecture *family) {
  const char *const window = "attention.sliding_window";
  double epsilon;
  TRY(check_other_keys(keys));
  TRY(read_at_most(&out->layers, keys, "block_count", LLAMA_MAX_LAYERS));
  TRY(llama_read_size(&out->width, keys, "embedding_length", 0));
  TRY(llama_read_size(&out->max_positions, keys, "context_length", 0));
  TRY(llama_read_number(&epsilon, keys, "attention.layer_norm_rms_epsilon", 0));
  if (epsilon > 1) return llama_refuse_key(keys, "attention.layer_norm_rms_epsilon");
  out->epsilon = (float)epsilon;
  // llama.cpp ignores a window in these architectures, where the original model may not.
  out->window_is_limit = true;
  if (llama_is_set(nbk_config_get(keys, window)))
    TRY(llama_read_size(&out->window, keys, window, 0));
  return read_heads(out, keys) && read_mlp(out, keys, family) && read_rope(out, keys);
}

static const nbk_safetensors_entry *tensor_named(const nbk_model *file, const char *name) {
  const int64_t index = nbk_model_find(file, name);
  return index < 0 ? NULL : &nbk_model_list(file)->tensors[index];
}

static bool read_divisors(llama_config *out, const nbk_model *file) {
  const nbk_safetensors_entry *tensor = tensor_named(file, LLAMA_GGUF_ROPE_DIVISORS);
  const int64_t pairs = out->head_size / 2;
  if (!tensor) return true;
  bool ok = tensor->dtype == NBK_F32 && tensor->count == pairs;
  if (ok) memcpy(out->rope.divisors, tensor->data, (size_t)pairs * sizeof(float));
  for (int64_t i = 0; i < pairs; ++i)
    ok = ok && out->rope.divisors[i] > 0 && isfinite(out->rope.divisors[i]);
  return ok || FAIL("%s must be %d positive, finite F32 numbers", tensor->name, (int)pairs);
}

static bool compare_gate_and_up(llama_config *out, const nbk_model *file, int layer) {
  const char *suffix = out->experts.count > 0 ? "_exps" : "";
  const nbk_safetensors_entry *pair[2];
  for (int i = 0; i < 2; ++i) {
    char name[64];
    snprintf(name, sizeof name, "blk.%d.ffn_%s%s.weight", layer, i ? "up" : "gate", suffix);
    pair[i] = tensor_named(file, name);
    if (!pair[i]) return FAIL("it has no %s", name);
  }
  // Plain matrices all get one format.
  if ((pair[0]->dtype && pair[1]->dtype) || strcmp(pair[0]->type, pair[1]->type) == 0) return true;
  out->unpaired[layer] = true;
  return out->experts.count == 0 ||
         FAIL("%s is %s and %s is %s, but experts' gate and up must have one type", pair[0]->name,
              pair[0]->type, pair[1]->name, pair[1]->type);
}

static bool read_tensors(llama_config *out, const nbk_model *file, const architecture *family) {
  const nbk_safetensors_entry *table = tensor_named(file, "token_embd.weight");
  if (!table || table->shape[0] < 1 || table->shape[0] > LLAMA_LARGEST_SIZE)
    return FAIL("it needs a token_embd.weight of 1 to %d rows", LLAMA_LARGEST_SIZE);
  out->vocabulary = table->shape[0];
  out->tied = !tensor_named(file, "output.weight");
  out->qkv_bias = tensor_named(file, "blk.0.attn_q.bias") != NULL;
  out->output_bias = tensor_named(file, "blk.0.attn_output.bias") != NULL;
  out->mlp_bias = tensor_named(file, "blk.0.ffn_down.bias") != NULL;
  for (int i = 0; i < out->layers; ++i) TRY(compare_gate_and_up(out, file, i));
  return !family->is_llama || read_divisors(out, file);
}

static bool read_file(llama_config *out, const nbk_model *file, json_t *keys) {
  const architecture *family;
  TRY(gather_keys(keys, file, "general") && find_architecture(&family, keys));
  json_object_clear(keys);
  TRY(gather_keys(keys, file, family->name));
  *out = (llama_config){
      .dtype = NBK_BF16, .qk_norm = family->qk_norm, .has_permuted_qk = family->is_llama};
  if (!read_keys(out, keys, family)) return FAIL("%s.%s", family->name, llama_error());
  return read_tensors(out, file, family);
}

bool llama_read_gguf_config(llama_config *out, const nbk_model *file) {
  json_t *keys = json_object();
  const bool ok = keys ? read_file(out, file, keys) : FAIL("out of memory");
  json_decref(keys);
  return ok;
}
