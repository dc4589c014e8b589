#include "examples/llama/folder_config.h"

#include <string.h>
#include <strings.h>

#include "examples/llama/config_readers.h"
#include "examples/llama/folder_layout.h"

static bool is_outer(const json_t *root, const llama_family *family) {
  return family->outer_type &&
         nbk_config_is(nbk_config_get(root, "model_type"), family->outer_type);
}

static bool read_family(const llama_family **out, const json_t *root) {
  const json_t *type = nbk_config_get(root, "model_type");
  if (!type) return FAIL("model_type is missing");
  *out = llama_families;
  while ((*out)->type && !nbk_config_is(type, (*out)->type) && !is_outer(root, *out)) ++*out;
  if (!(*out)->type) return llama_refuse_key(root, "model_type");
  const json_t *named = json_array_get(nbk_config_get(root, "architectures"), 0);
  const char *outer = (*out)->outer_architecture;
  // Early conversions spell it "LLaMAForCausalLM".
  return !named || (outer && nbk_config_is(named, outer)) ||
         (json_is_string(named) &&
          strcasecmp(json_string_value(named), (*out)->architecture) == 0) ||
         FAIL("architectures %s is not supported", nbk_config_quote(named).text);
}

// A model's own code may do anything.
static bool check_code(const json_t *root, const llama_family *family) {
  const json_t *code = nbk_config_get(root, "auto_map");
  const json_t *model = nbk_config_get(code, "AutoModelForCausalLM");
  const bool is_known = family->own_code && json_is_string(model) &&
                        strstr(json_string_value(model), family->own_code);
  return is_known || (!model && !nbk_config_get(code, "AutoConfig")) ||
         FAIL(
             "auto_map names the model's own code, which the engine cannot run; remove the key "
             "if that code computes what transformers' own class does");
}

// Leaves the text model's keys in `*out`, which is `root` or a part of it, with the family's
// defaults.
static bool find_text_config(json_t **out, json_t *root, const llama_family *family) {
  *out = root;
  if (is_outer(root, family)) {
    if (!nbk_config_get(root, "text_config"))
      json_object_set_new(root, "text_config", json_object());
    *out = nbk_config_get(root, "text_config");
    if (!json_is_object(*out)) return FAIL("text_config must be an object");
  }
  return !family->defaults ||
         json_object_update_missing_new(*out, json_loads(family->defaults, 0, NULL)) == 0 ||
         FAIL("out of memory");
}

static bool is_among(const json_t *value, const json_t *list) {
  for (size_t i = 0; i < json_array_size(list); ++i) {
    const json_t *known = json_array_get(list, i);
    // To json_equal, 1 and 1.0 differ.
    const bool are_numbers = json_is_number(value) && json_is_number(known);
    if (are_numbers ? json_number_value(value) == json_number_value(known)
                    : json_equal(value, known)) {
      return true;
    }
  }
  return false;
}

static bool check_supported(const json_t *root, const char *lists) {
  json_t *supported = json_loads(lists, 0, NULL);
  bool ok = supported || FAIL("out of memory");
  for (void *at = json_object_iter(supported); ok && at;
       at = json_object_iter_next(supported, at)) {
    const char *key = json_object_iter_key(at);
    const json_t *value = nbk_config_get(root, key);
    ok = !value || is_among(value, json_object_iter_value(at)) || llama_refuse_key(root, key);
  }
  json_decref(supported);
  return ok;
}

// transformers' own classes for these families ignore every key that is not read or refused, and so
// does the engine.
static bool check_settings(const json_t *root, const llama_family *family) {
  if (!family->activation && !family->experts.activation)
    TRY(check_supported(root, "{\"hidden_act\": [\"silu\", \"swish\"]}"));
  const json_t *causal = json_object_get(root, "is_causal");
  if (causal && !llama_is_set(causal)) return llama_refuse_key(root, "is_causal");
  const char *const unsupported[] = {"rope_interleaved", "configuration_files",
                                     "attention_chunk_size", "num_kv_shared_layers"};
  for (size_t i = 0; i < sizeof unsupported / sizeof *unsupported; ++i) {
    if (llama_is_set(nbk_config_get(root, unsupported[i])))
      return llama_refuse_key(root, unsupported[i]);
  }
  return !family->supported || check_supported(root, family->supported);
}

static bool read_sizes(llama_config *out, const json_t *root, const llama_family *family) {
  TRY(llama_read_size(&out->layers, root, "num_hidden_layers", family->layers));
  TRY(llama_read_size(&out->width, root, "hidden_size", family->width));
  if (family->mlp_width > 0)
    TRY(llama_read_size(&out->mlp_width, root, "intermediate_size", family->mlp_width));
  TRY(llama_read_size(&out->vocabulary, root, "vocab_size", family->vocabulary));
  return out->layers <= LLAMA_MAX_LAYERS ||
         FAIL("num_hidden_layers is %d, and the limit is %d", (int)out->layers, LLAMA_MAX_LAYERS);
}

static bool read_numbers(llama_config *out, const json_t *root, const llama_family *family) {
  const json_t *given = nbk_config_get(root, "rms_norm_eps");
  double epsilon = family->epsilon;
  if (given && !(nbk_config_number(&epsilon, given) && epsilon >= 0 && epsilon <= 1)) {
    return llama_refuse_key(root, "rms_norm_eps");
  }
  out->epsilon = (float)epsilon;
  const char *key = "final_logit_softcapping";
  double cap = 0;
  if (family->caps_logits && nbk_config_get(root, key)) TRY(llama_read_number(&cap, root, key, 0));
  out->logit_cap = llama_nearest_float(cap);
  return true;
}

static const json_t *dtype_in(const json_t *config) {
  const json_t *dtype = nbk_config_get(config, "dtype");
  return dtype ? dtype : nbk_config_get(config, "torch_dtype");
}

static bool read_root(llama_config *out, json_t *root) {
  const llama_family *family;
  json_t *text;
  TRY(read_family(&family, root) && check_code(root, family));
  TRY(find_text_config(&text, root, family) && check_settings(text, family));
  *out = (llama_config){.qk_norm = family->qk_norm,
                        .sinks = family->sinks,
                        .has = family->has,
                        .activation = family->activation};
  TRY(read_sizes(out, text, family) && read_numbers(out, text, family));
  TRY(llama_read_attention_config(out, text, family));
  TRY(llama_read_switch(&out->mlp_bias, text, family->mlp_bias));
  TRY(llama_read_expert_config(out, text, &family->experts));
  bool ties_all;
  TRY(llama_read_flag(&out->tied, text, "tie_word_embeddings", false));
  TRY(llama_read_flag(&ties_all, root, "tie_word_embeddings", false));
  out->tied |= ties_all;
  const json_t *dtype = dtype_in(dtype_in(root) ? root : text);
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
  const int64_t table = llama_folder_find(model, "model.embed_tokens.weight");
  const int64_t head = llama_folder_find(model, "lm_head.weight");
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
