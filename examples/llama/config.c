#include "examples/llama/config.h"

#include <float.h>
#include <math.h>
#include <nibkern/io/model.h>
#include <string.h>
#include <strings.h>

#include "examples/llama/keys.h"

static bool read_family(const llama_family **out, const json_t *root) {
  const json_t *type = nbk_config_get(root, "model_type");
  if (!type) return FAIL("model_type is missing");
  *out = llama_families;
  while ((*out)->type && !nbk_config_is(type, (*out)->type)) ++*out;
  if (!(*out)->type) return llama_refuse_key(root, "model_type");
  const json_t *named = json_array_get(nbk_config_get(root, "architectures"), 0);
  // Early conversions spell it "LLaMAForCausalLM".
  return !named ||
         (json_is_string(named) &&
          strcasecmp(json_string_value(named), (*out)->architecture) == 0) ||
         FAIL("architectures %s is not supported", nbk_config_quote(named).text);
}

// transformers' own classes for these families ignore every key that is not read here or refused
// below, and so does the engine. A model's own code may do anything.
static bool check_settings(const json_t *root, const llama_family *family) {
  const json_t *code = nbk_config_get(root, "auto_map");
  if (nbk_config_get(code, "AutoModelForCausalLM") || nbk_config_get(code, "AutoConfig")) {
    return FAIL(
        "auto_map names the model's own code, which the engine cannot run; remove the key "
        "if that code computes what transformers' own class does");
  }
  const json_t *activation = nbk_config_get(root, "hidden_act");
  if (activation && !family->experts.activation && !nbk_config_is(activation, "silu") &&
      !nbk_config_is(activation, "swish")) {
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

static bool read_switch(bool *out, const json_t *root, llama_switch feature) {
  *out = feature.value;
  return !feature.key || llama_read_flag(out, root, feature.key, feature.value);
}

static bool read_sizes(llama_config *out, const json_t *root, const llama_family *family) {
  TRY(llama_read_size(&out->layers, root, "num_hidden_layers", family->layers));
  TRY(llama_read_size(&out->width, root, "hidden_size", family->width));
  TRY(llama_read_size(&out->mlp_width, root, "intermediate_size", family->mlp_width));
  TRY(llama_read_size(&out->heads, root, "num_attention_heads", family->heads));
  // Null means the size that the others imply, even in a family with another default.
  const bool by_family = family->kv_heads && !json_object_get(root, "num_key_value_heads");
  TRY(llama_read_size(&out->kv_heads, root, "num_key_value_heads",
                      by_family ? family->kv_heads : out->heads));
  const bool is_fixed = family->head_size && !json_object_get(root, "head_dim");
  TRY(llama_read_size(&out->head_size, root, "head_dim",
                      is_fixed ? family->head_size : out->width / out->heads));
  TRY(llama_read_size(&out->vocabulary, root, "vocab_size", family->vocabulary));
  if (out->layers > LLAMA_MAX_LAYERS) {
    return FAIL("num_hidden_layers is %d, and the limit is %d", (int)out->layers, LLAMA_MAX_LAYERS);
  }
  if (out->heads % out->kv_heads != 0) {
    return FAIL("num_key_value_heads, %d%s, must divide num_attention_heads, %d",
                (int)out->kv_heads, by_family ? " by default" : "", (int)out->heads);
  }
  return (out->head_size % 8 == 0 && out->head_size <= LLAMA_MAX_HEAD_SIZE) ||
         FAIL("head_dim %d is not supported: it must be a multiple of 8, up to %d",
              (int)out->head_size, LLAMA_MAX_HEAD_SIZE);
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

static bool read_window(llama_config *out, const json_t *root, const llama_family *family) {
  const json_t *window = json_object_get(root, "sliding_window");
  bool slides;
  TRY(read_switch(&slides, root, (llama_switch){!family->window_switch, family->window_switch}));
  out->window_is_limit = family->window_is_limit;
  if (out->window_is_limit) slides = llama_is_set(window);
  // Null means no window, but a missing key means the default.
  if (!slides || json_is_null(window) || (!window && !family->window)) return true;
  return read_span(&out->window, root, "sliding_window", family->window);
}

static bool read_sliding_layers(llama_config *out, const json_t *root, llama_sliding_layers rule) {
  if (rule == LLAMA_SLIDE_ALWAYS) return true;
  const json_t *types = nbk_config_get(root, "layer_types");
  if (types) return read_layer_types(out, types);
  if (rule == LLAMA_SLIDE_BY_DEFAULT || !out->window) return true;
  if (rule == LLAMA_SLIDE_EVEN_LAYERS) {
    for (int64_t i = 1; i < out->layers; i += 2) out->full_attention[i] = true;
    return true;
  }
  const json_t *full = nbk_config_get(root, "max_window_layers");
  if (full && !json_is_integer(full)) return FAIL("max_window_layers must be an integer");
  for (int64_t i = 0; i < out->layers; ++i)
    out->full_attention[i] = i < (full ? json_integer_value(full) : 28);
  return true;
}

static bool read_positions(llama_config *out, json_t *root, const llama_family *family) {
  if (family->rope_parameters && !nbk_config_get(root, "rope_parameters") &&
      json_object_set_new(root, "rope_parameters", json_loads(family->rope_parameters, 0, NULL))) {
    return FAIL("out of memory");
  }
  TRY(read_span(&out->max_positions, root, "max_position_embeddings", family->max_positions));
  return llama_read_rope(&out->rope, &out->max_positions, root, family->theta);
}

static bool read_dense_layers(llama_config *out, const json_t *root) {
  int64_t step;
  TRY(llama_read_size(&step, root, "decoder_sparse_step", 1));
  for (int64_t i = 0; i < out->layers; ++i) out->experts.dense[i] = (i + 1) % step != 0;
  const json_t *listed = nbk_config_get(root, "mlp_only_layers");
  bool is_valid = !listed || json_is_array(listed);
  for (size_t i = 0; is_valid && i < json_array_size(listed); ++i) {
    double layer = 0;
    is_valid = nbk_config_number(&layer, json_array_get(listed, i)) && layer == floor(layer);
    if (layer >= 0 && layer < (double)out->layers) out->experts.dense[(int)layer] = true;
  }
  return is_valid || FAIL("mlp_only_layers must be a list of integers");
}

static bool read_routing(llama_expert_config *out, const json_t *root, const char *count_key,
                         const llama_family_experts *family) {
  TRY(llama_read_size(&out->count, root, count_key, family->count));
  TRY(llama_read_size(&out->top_k, root, "num_experts_per_tok", family->top_k));
  if (out->count > LLAMA_MAX_EXPERTS) {
    return FAIL("%s is %d, and the limit is %d", count_key, (int)out->count, LLAMA_MAX_EXPERTS);
  }
  if (out->top_k > nbk_min(out->count, LLAMA_MAX_TOP_K)) {
    return FAIL("num_experts_per_tok is %d, and may pass neither %s, %d, nor %d", (int)out->top_k,
                count_key, (int)out->count, LLAMA_MAX_TOP_K);
  }
  return read_switch(&out->renormalizes, root, family->renormalizes);
}

static bool read_experts(llama_config *out, const json_t *root,
                         const llama_family_experts *family) {
  llama_expert_config *experts = &out->experts;
  if (family->count == 0) return true;
  const char *key = family->count_keys[nbk_config_get(root, family->count_keys[1]) != NULL];
  const json_t *count = nbk_config_get(root, key);
  if (family->has_dense_layers && json_is_integer(count) && !llama_is_set(count)) return true;
  *experts = (llama_expert_config){.width = out->mlp_width,
                                   .activation = family->activation,
                                   .layout = family->layout,
                                   .has_biases = family->has_biases};
  TRY(read_routing(experts, root, key, family));
  if (family->width)
    TRY(llama_read_size(&experts->width, root, "moe_intermediate_size", family->width));
  double limit = 0;
  if (family->limit > 0) TRY(llama_read_number(&limit, root, "swiglu_limit", family->limit));
  // A limit that rounded to 0 would mean the activation's own.
  if (limit > 0) experts->limit = (float)fmin(fmax(limit, FLT_MIN), FLT_MAX);
  if (family->has_dense_layers) TRY(read_dense_layers(out, root));
  if (!memchr(experts->dense, true, (size_t)out->layers)) out->mlp_width = 0;
  return true;
}

static bool read_root(llama_config *out, json_t *root) {
  const llama_family *family;
  TRY(read_family(&family, root));
  *out = (llama_config){.qk_norm = family->qk_norm, .sinks = family->sinks};
  TRY(check_settings(root, family));
  TRY(read_sizes(out, root, family));
  TRY(read_window(out, root, family));
  TRY(read_sliding_layers(out, root, family->sliding_layers));
  TRY(read_switch(&out->qkv_bias, root, family->qkv_bias));
  TRY(read_switch(&out->output_bias, root, family->output_bias));
  TRY(read_switch(&out->mlp_bias, root, family->mlp_bias));
  TRY(read_positions(out, root, family));
  TRY(read_experts(out, root, &family->experts));
  TRY(llama_read_flag(&out->tied, root, "tie_word_embeddings", false));
  const json_t *given = nbk_config_get(root, "rms_norm_eps");
  double epsilon = family->epsilon;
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

bool llama_read_folder_config(llama_config *out, const char *folder) {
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
