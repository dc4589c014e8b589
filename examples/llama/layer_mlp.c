// A layer's second branch. An MLP is two ops: norm and the gated pair; down. Experts are three:
// norm and the router; routing; the experts, which normalise again so that no op has to store that.
#include "examples/llama/layer.h"
#include "examples/llama/shard.h"

static nbk_matmul_options gated_options(const llama_model *model, const llama_layer *layer) {
  nbk_matmul_options options = llama_linear_options(model, &layer->mlp.gate, &layer->mlp_norm);
  options.activation = NBK_ACTIVATION_SILU;
  options.up = &layer->mlp.up.weight;
  options.up_bias = llama_if_present(&layer->mlp.up.bias);
  return options;
}

static bool gate_unpaired(const llama_model *model, const llama_rows *at,
                          const llama_layer *layer) {
  const nbk_view up = nbk_view_range(model->up, 0, 0, at->hidden.shape[0]);
  TRY(llama_project(model, &at->gated, &at->hidden, &layer->mlp_norm, &layer->mlp.gate));
  TRY(llama_project(model, &up, &at->hidden, &layer->mlp_norm, &layer->mlp.up));
  return succeeded(nbk_gate(&model->exec, &at->gated, &at->gated, &up, NBK_ACTIVATION_SILU, NULL));
}

static bool run_mlp(const llama_model *model, const llama_rows *at, int64_t index) {
  const llama_layer *layer = &model->weights.layers[index];
  if (model->config.unpaired[index]) {
    TRY(gate_unpaired(model, at, layer));
  } else {
    const nbk_matmul_options options = gated_options(model, layer);
    TRY_NBK(nbk_matmul(&model->exec, &at->gated, &at->hidden, &layer->mlp.gate.weight, &options));
  }
  return llama_accumulate(model, at, &at->gated, &layer->mlp.down);
}

static nbk_moe_options moe_options(const llama_model *model, const llama_layer *layer,
                                   const nbk_view *hidden) {
  const llama_expert_config *config = &model->config.experts;
  const llama_team *team = model->options.team;
  return (nbk_moe_options){
      .struct_size = sizeof(nbk_moe_options),
      .gate_bias = llama_if_present(&layer->experts.gate_bias),
      .up_bias = llama_if_present(&layer->experts.up_bias),
      .down_bias = llama_if_present(&layer->experts.down_bias),
      .residual = llama_is_first_rank(model) ? hidden : NULL,
      .norm = &layer->mlp_norm,
      .epsilon = model->config.epsilon,
      .limit = config->limit,
      .activation = config->activation ? config->activation : NBK_ACTIVATION_SILU,
      .first_expert =
          team ? (int32_t)llama_first_expert(config->count, team->rank, team->ranks) : 0,
      .all_experts = (int32_t)config->count};
}

static bool run_experts(const llama_model *model, const llama_rows *at, int64_t index) {
  const llama_layer *layer = &model->weights.layers[index];
  const llama_experts *experts = &layer->experts;
  const int64_t rows = at->hidden.shape[0];
  const nbk_view logits = nbk_view_range(model->router_logits, 0, 0, rows);
  const nbk_view weights = nbk_view_range(model->expert_weights, 0, 0, rows);
  nbk_view ids = nbk_view_range(nbk_view_range(model->expert_ids, 0, index, 1), 1, 0, rows);
  TRY_NBK(nbk_view_reshape(&ids, &ids, 2, weights.shape));
  const nbk_route_options routing = {
      sizeof routing, .flags = model->config.experts.renormalizes ? NBK_ROUTE_RENORMALIZE : 0};
  const nbk_moe_options options = moe_options(model, layer, &at->hidden);
  TRY(llama_project(model, &logits, &at->hidden, &layer->mlp_norm, &experts->router));
  TRY_NBK(nbk_route(&model->exec, &ids, &weights, &logits, &routing));
  TRY_NBK(nbk_moe(&model->exec, &at->branch, &at->hidden, &ids, &weights, &experts->up,
                  &experts->down, &options));
  return llama_end_branch(model, at);
}

bool llama_feed_forward(const llama_model *model, const llama_rows *at, int64_t layer) {
  return llama_has_experts(&model->config, layer) ? run_experts(model, at, layer)
                                                  : run_mlp(model, at, layer);
}

static bool fit_experts(uint64_t *most, const llama_model *model, const llama_layer *layer) {
  const nbk_moe_options options = moe_options(model, layer, &model->hidden);
  uint64_t bytes;
  TRY_NBK(nbk_moe_workspace(&bytes, model->options.chunk, model->config.experts.top_k,
                            &layer->experts.up, &layer->experts.down, &options));
  *most = nbk_max(*most, bytes);
  return llama_fit_linear(most, model, &layer->experts.router, &layer->mlp_norm);
}

bool llama_fit_feed_forward(uint64_t *most, const llama_model *model, int64_t layer) {
  const llama_layer *weights = &model->weights.layers[layer];
  if (llama_has_experts(&model->config, layer)) return fit_experts(most, model, weights);
  if (model->config.unpaired[layer]) {
    TRY(llama_fit_linear(most, model, &weights->mlp.gate, &weights->mlp_norm));
    TRY(llama_fit_linear(most, model, &weights->mlp.up, &weights->mlp_norm));
  } else {
    TRY(llama_fit_matmul(most, model, &weights->mlp.gate, gated_options(model, weights)));
  }
  return llama_fit_linear(most, model, &weights->mlp.down, NULL);
}
