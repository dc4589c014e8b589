// The keys of config.json that describe experts and their router.
#include <math.h>
#include <string.h>

#include "examples/llama/config_readers.h"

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

static bool read_groups(llama_expert_config *out, const json_t *root, llama_grouping grouping) {
  out->has_selection_bias = grouping == LLAMA_GROUPS_WITH_SELECTION_BIAS;
  if (grouping == LLAMA_NO_GROUPS ||
      (grouping == LLAMA_GROUPS_BY_TOPK_METHOD &&
       !nbk_config_is(nbk_config_get(root, "topk_method"), "group_limited_greedy"))) {
    return true;
  }
  int64_t groups, kept;
  TRY(llama_read_size(&groups, root, "n_group", 0));
  TRY(llama_read_size(&kept, root, "topk_group", 0));
  if (out->count % groups != 0 || kept > groups || out->top_k > kept * (out->count / groups)) {
    return FAIL("%d experts cannot form n_group, %d, of which topk_group, %d, hold a token's %d",
                (int)out->count, (int)groups, (int)kept, (int)out->top_k);
  }
  if (kept == groups) return true;
  out->groups = (int32_t)groups;
  out->kept_groups = (int32_t)kept;
  return true;
}

static bool read_routing(llama_expert_config *out, const json_t *root, const char *count_key,
                         const llama_family_experts *family) {
  const char *top_k_key = family->top_k_key ? family->top_k_key : "num_experts_per_tok";
  double scale;
  TRY(llama_read_size(&out->count, root, count_key, family->count));
  TRY(llama_read_size(&out->top_k, root, top_k_key, family->top_k));
  if (out->count > LLAMA_MAX_EXPERTS) {
    return FAIL("%s is %d, and the limit is %d", count_key, (int)out->count, LLAMA_MAX_EXPERTS);
  }
  if (out->top_k > nbk_min(out->count, LLAMA_MAX_TOP_K)) {
    return FAIL("%s is %d, and may pass neither %s, %d, nor %d", top_k_key, (int)out->top_k,
                count_key, (int)out->count, LLAMA_MAX_TOP_K);
  }
  TRY(llama_read_setting(&scale, root, family->scale));
  out->scale = llama_nearest_float(scale);
  return read_groups(out, root, family->grouping) &&
         llama_read_switch(&out->renormalizes, root, family->renormalizes);
}

static bool read_count(int64_t *out, const json_t *root, llama_number setting) {
  *out = 0;
  return !setting.key || llama_read_count(out, root, setting.key, (int64_t)setting.value);
}

static bool read_widths(llama_expert_config *out, const json_t *root,
                        const llama_family_experts *family) {
  int64_t shared;
  if (family->width.key) TRY(llama_read_size_setting(&out->width, root, family->width));
  TRY(llama_read_size_setting(&out->shared_width, root, family->gated_shared_width));
  out->has_shared_gate = out->shared_width > 0;
  TRY(read_count(&shared, root, family->shared_count));
  out->shared_width += shared * out->width;
  return true;
}

bool llama_read_expert_config(llama_config *out, const json_t *root,
                              const llama_family_experts *family) {
  llama_expert_config *experts = &out->experts;
  const char *const *keys = family->count_keys;
  bool are_on;
  TRY(llama_read_switch(&are_on, root,
                        (llama_switch){!family->beside_mlp_key, family->beside_mlp_key}));
  if (!keys[0] || !are_on) return true;
  const char *key = keys[keys[1] && nbk_config_get(root, keys[1])];
  const json_t *count = nbk_config_get(root, key);
  if (family->has_dense_layers && json_is_integer(count) && !llama_is_set(count)) return true;
  *experts =
      (llama_expert_config){.width = out->mlp_width,
                            .activation = family->activation ? family->activation : out->activation,
                            .layout = family->layout,
                            .has_biases = family->has_biases,
                            .score = family->score,
                            .beside_mlp = family->beside_mlp_key != NULL};
  double limit = 0;
  int64_t first;
  TRY(read_routing(experts, root, key, family) && read_widths(experts, root, family));
  if (family->limit > 0) TRY(llama_read_number(&limit, root, "swiglu_limit", family->limit));
  experts->limit = llama_nearest_float(limit);
  if (family->has_dense_layers) TRY(read_dense_layers(out, root));
  TRY(read_count(&first, root, family->first_layer));
  memset(experts->dense, true, (size_t)nbk_min(first, out->layers));
  if (!experts->beside_mlp && !memchr(experts->dense, true, (size_t)out->layers))
    out->mlp_width = 0;
  if (!memchr(experts->dense, false, (size_t)out->layers)) *experts = (llama_expert_config){0};
  return true;
}
