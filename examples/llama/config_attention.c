// The keys of config.json that describe how a layer mixes tokens.
#include <math.h>
#include <stdio.h>

#include "examples/llama/config_readers.h"

// The limits of nbk_attention, of a matmul that is batched over heads, and of nbk_delta_rule.
enum { LARGEST_LATENT_ROW = 576, ROWS_OF_A_BATCH = 16, LARGEST_DELTA_HEAD = 256, MOST_TAPS = 4 };

static bool check_heads(llama_heads heads, const char *size_key, const char *kv_key,
                        const char *kv_note) {
  if (heads.count % heads.kv_count != 0) {
    return FAIL("%s, %d%s, must divide num_attention_heads, %d", kv_key, (int)heads.kv_count,
                kv_note, (int)heads.count);
  }
  return (heads.size % 8 == 0 && heads.size <= LLAMA_MAX_HEAD_SIZE) ||
         FAIL("%s %d is not supported: it must be a multiple of 8, up to %d", size_key,
              (int)heads.size, LLAMA_MAX_HEAD_SIZE);
}

static bool read_heads(llama_config *out, const json_t *root, const llama_family *family) {
  // Null means the size that the others imply, even in a family with another default.
  const bool by_family = family->kv_heads && !json_object_get(root, "num_key_value_heads");
  TRY(llama_read_size(&out->kv_heads, root, "num_key_value_heads",
                      by_family ? family->kv_heads : out->heads));
  const bool is_fixed = family->head_size && !json_object_get(root, "head_dim");
  TRY(llama_read_size(&out->head_size, root, "head_dim",
                      is_fixed ? family->head_size : out->width / out->heads));
  return check_heads(llama_heads_of(out, false), "head_dim", "num_key_value_heads",
                     by_family ? " by default" : "");
}

static bool read_multiple(int64_t *out, const json_t *root, const char *key, int64_t fallback,
                          int unit) {
  TRY(llama_read_size(out, root, key, fallback));
  return *out % unit == 0 || FAIL("%s is %d, and must be a multiple of %d", key, (int)*out, unit);
}

static bool read_latent(llama_config *out, const json_t *root, const llama_family *family) {
  llama_latent_config *latent = &out->latent;
  TRY(read_multiple(&latent->rank, root, "kv_lora_rank", 512, ROWS_OF_A_BATCH));
  TRY(read_multiple(&latent->v_size, root, "v_head_dim", 128, ROWS_OF_A_BATCH));
  TRY(read_multiple(&out->rope.size, root, "qk_rope_head_dim", 64, 8));
  TRY(llama_read_size(&latent->nope_size, root, "qk_nope_head_dim", 128));
  if (!json_is_null(json_object_get(root, "q_lora_rank")))
    TRY(llama_read_size(&latent->q_rank, root, "q_lora_rank", 1536));
  out->kv_heads = 1;
  out->head_size = latent->rank + out->rope.size;
  if (latent->rank > LLAMA_MAX_HEAD_SIZE || out->head_size > LARGEST_LATENT_ROW) {
    return FAIL("kv_lora_rank may be up to %d, and with qk_rope_head_dim up to %d",
                LLAMA_MAX_HEAD_SIZE, LARGEST_LATENT_ROW);
  }
  return llama_read_switch(&out->rope.interleaves, root, family->interleaves);
}

static bool read_delta_net(llama_config *out, const json_t *root) {
  llama_delta_config *delta = &out->delta;
  TRY(llama_read_size(&delta->k_heads, root, "linear_num_key_heads", 16));
  TRY(llama_read_size(&delta->v_heads, root, "linear_num_value_heads", 32));
  TRY(llama_read_size(&delta->k_size, root, "linear_key_head_dim", 128));
  TRY(llama_read_size(&delta->v_size, root, "linear_value_head_dim", 128));
  TRY(llama_read_size(&delta->taps, root, "linear_conv_kernel_dim", 4));
  if (nbk_max(delta->k_size, delta->v_size) > LARGEST_DELTA_HEAD || delta->taps > MOST_TAPS) {
    return FAIL(
        "linear_key_head_dim and linear_value_head_dim may be up to %d, and "
        "linear_conv_kernel_dim up to %d",
        LARGEST_DELTA_HEAD, MOST_TAPS);
  }
  if (out->epsilon == 0) return FAIL("rms_norm_eps must be positive in a delta net");
  for (int64_t i = 0; i < out->layers; ++i) delta->layers[i] = !out->full_attention[i];
  return delta->v_heads % delta->k_heads == 0 ||
         FAIL("linear_num_key_heads, %d, must divide linear_num_value_heads, %d",
              (int)delta->k_heads, (int)delta->v_heads);
}

// No context is longer than the largest size, so a longer span, even an infinite one, acts as that.
static bool read_span(int64_t *out, const json_t *root, const char *key, int64_t fallback) {
  double span = 0;
  nbk_config_number(&span, nbk_config_get(root, key));
  *out = LLAMA_LARGEST_SIZE;
  return span > LLAMA_LARGEST_SIZE || llama_read_size(out, root, key, fallback);
}

static bool read_window(llama_config *out, const json_t *root, const llama_family *family) {
  const json_t *window = json_object_get(root, "sliding_window");
  bool slides;
  TRY(llama_read_switch(&slides, root,
                        (llama_switch){!family->window_switch, family->window_switch}));
  out->window_is_limit = family->window_is_limit;
  if (out->window_is_limit) slides = llama_is_set(window);
  // Null means no window, but a missing key means the default.
  if (!slides || json_is_null(window) || (!window && !family->window)) return true;
  return read_span(&out->window, root, "sliding_window", family->window);
}

static bool read_layer_types(llama_config *out, const json_t *types, const llama_family *family) {
  const char *other = family->has_delta_net ? "linear_attention" : "sliding_attention";
  if ((int64_t)json_array_size(types) != out->layers) {
    return FAIL("layer_types must list each of num_hidden_layers, %d", (int)out->layers);
  }
  for (int64_t i = 0; i < out->layers; ++i) {
    const json_t *type = json_array_get(types, (size_t)i);
    out->full_attention[i] = nbk_config_is(type, "full_attention");
    if (out->full_attention[i]) continue;
    if (!nbk_config_is(type, other)) {
      return FAIL("layer_types %s is not supported", nbk_config_quote(type).text);
    }
    if (!out->window && !family->has_delta_net)
      return FAIL("layer_types has sliding_attention, but the model has no window");
  }
  return true;
}

static bool read_full_layers(llama_config *out, const json_t *root, const llama_family *family) {
  const llama_sliding_layers rule = family->sliding_layers;
  if (rule == LLAMA_SLIDE_ALWAYS) return true;
  const json_t *types = nbk_config_get(root, "layer_types");
  if (types) return read_layer_types(out, types, family);
  int64_t interval;
  TRY(llama_read_size_setting(&interval, root, family->full_interval));
  for (int64_t i = interval; interval > 0 && i <= out->layers; i += interval)
    out->full_attention[i - 1] = true;
  if (rule != LLAMA_SLIDE_FROM_MAX_WINDOW_LAYERS || !out->window) return true;
  const json_t *full = nbk_config_get(root, "max_window_layers");
  if (full && !json_is_integer(full)) return FAIL("max_window_layers must be an integer");
  for (int64_t i = 0; i < out->layers; ++i)
    out->full_attention[i] = i < (full ? json_integer_value(full) : 28);
  return true;
}

// transformers 5 saves the global layers' heads so, with keys that it pads with zeros.
static bool read_per_layer_config(llama_config *out, const json_t *root) {
  const json_t *listed = nbk_config_get(root, "per_layer_config");
  const json_t *first = NULL;
  size_t found = 0;
  size_t global = 0;
  for (int layer = 0; layer < out->layers; ++layer) {
    const json_t *own = NULL;
    for (int digits = 1; !own && digits <= 4; ++digits) {
      char key[16];
      snprintf(key, sizeof key, "%0*d", digits, layer);
      own = nbk_config_get(listed, key);
    }
    if (!first) first = own;
    global += out->full_attention[layer];
    found += out->full_attention[layer] && json_equal(own, first);
  }
  const size_t known = (size_t)!!json_object_get(first, "head_dim") +
                       (size_t)!!json_object_get(first, "num_key_value_heads");
  if (llama_is_set(listed) &&
      (found != global || found != json_object_size(listed) || known != json_object_size(first))) {
    return FAIL(
        "per_layer_config is supported only if it gives each full_attention layer the same "
        "head_dim and num_key_value_heads, and nothing else");
  }
  llama_heads *heads = &out->global_heads;
  return llama_read_size(&heads->size, first, "head_dim", out->head_size) &&
         llama_read_size(&heads->kv_count, first, "num_key_value_heads", out->kv_heads) &&
         check_heads(*heads, "per_layer_config's head_dim", "its num_key_value_heads", "");
}

static bool read_global_heads(llama_config *out, const json_t *root) {
  const char *const kv_key = "num_global_key_value_heads";
  llama_heads *heads = &out->global_heads;
  *heads = llama_heads_of(out, false);
  out->full_attention[out->layers - 1] = true;
  TRY(llama_read_flag(&heads->k_is_v, root, "attention_k_eq_v", false));
  if (json_object_get(root, "per_layer_config")) return read_per_layer_config(out, root);
  TRY(llama_read_size(&heads->size, root, "global_head_dim", 512));
  if (heads->k_is_v) TRY(llama_read_size(&heads->kv_count, root, kv_key, out->kv_heads));
  return check_heads(*heads, "global_head_dim", kv_key, "");
}

// Gathers the settings of one type of layer into a config of their own, and reads that. Older
// configs have each type's theta beside the settings, and rope_scaling for the global layers.
static bool read_rope_of(llama_config *out, json_t *root, bool is_global, double theta) {
  const char *const type = is_global ? "full_attention" : "sliding_attention";
  json_t *all = nbk_config_get(root, "rope_parameters");
  json_t *own = nbk_config_get(all, type);
  json_t *scaling = is_global ? nbk_config_get(root, "rope_scaling") : NULL;
  if ((all && !json_is_object(all)) || (own && !json_is_object(own)) ||
      json_object_get(all, "rope_type") || json_object_get(all, "rope_theta")) {
    return FAIL("rope_parameters must have an object for each of layer_types");
  }
  if (scaling && !json_is_object(scaling)) return llama_refuse_key(root, "rope_scaling");
  TRY(llama_read_number(&theta, root, is_global ? "rope_theta" : "rope_local_base_freq", theta));
  json_t *settings = own ? json_copy(own) : json_object();
  json_t *alone = json_pack("{so}", "rope_parameters", settings);
  const llama_rope_rules rules = {theta, .head_size = llama_heads_of(out, is_global).size};
  int64_t stretched = out->max_positions;
  const bool ok =
      ((alone && (!scaling || json_object_update(settings, scaling) == 0)) ||
       FAIL("out of memory")) &&
      llama_read_rope(is_global ? &out->global_rope : &out->rope, &stretched, alone, rules);
  json_decref(alone);
  return ok || FAIL("RoPE of %s: %s", type, llama_error());
}

static bool read_positions(llama_config *out, json_t *root, const llama_family *family) {
  if (family->rope_parameters && !nbk_config_get(root, "rope_parameters") &&
      json_object_set_new(root, "rope_parameters", json_loads(family->rope_parameters, 0, NULL))) {
    return FAIL("out of memory");
  }
  TRY(read_span(&out->max_positions, root, "max_position_embeddings", family->max_positions));
  if (family->global_theta > 0) {
    return read_rope_of(out, root, false, family->theta) &&
           read_rope_of(out, root, true, family->global_theta);
  }
  const llama_rope_rules rules = {family->theta,
                                  family->has_latent ? out->rope.size : out->head_size,
                                  family->has_partial_rope};
  return llama_read_rope(&out->rope, &out->max_positions, root, rules);
}

static bool read_softmax_scale(llama_config *out, const json_t *root, const llama_family *family) {
  double variance;
  double gain = 1;
  TRY(llama_read_setting(&variance, root, family->score_variance));
  if (family->has_latent) {
    variance = (double)(out->latent.nope_size + out->rope.size);
    gain = 1 + 0.1 * out->rope.mscale_all_dim * log(fmax(out->rope.factor, 1));
  }
  if (variance == 0) return true;
  out->softmax_scale = (float)(gain * gain / sqrt(variance));
  return isnormal(out->softmax_scale) ||
         FAIL("%s gives a softmax scale outside f32's range",
              family->has_latent ? "mscale_all_dim" : family->score_variance.key);
}

bool llama_read_attention_config(llama_config *out, json_t *root, const llama_family *family) {
  TRY(llama_read_size(&out->heads, root, "num_attention_heads", family->heads));
  TRY(family->has_latent ? read_latent(out, root, family) : read_heads(out, root, family));
  if (!family->has_latent && !family->has_delta_net) TRY(read_window(out, root, family));
  TRY(read_full_layers(out, root, family));
  if (family->has_delta_net) TRY(read_delta_net(out, root));
  if (family->has_global_heads) {
    TRY(read_global_heads(out, root));
  } else if (llama_is_set(nbk_config_get(root, "per_layer_config"))) {
    return llama_refuse_key(root, "per_layer_config");
  }
  return llama_read_switch(&out->qkv_bias, root, family->qkv_bias) &&
         llama_read_switch(&out->output_bias, root, family->output_bias) &&
         read_positions(out, root, family) && read_softmax_scale(out, root, family);
}
