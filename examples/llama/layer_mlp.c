// A layer's second branch. An MLP is two ops: norm and the gated pair; down. So are experts: norm
// and the router; the routed experts, which normalise again so that no op has to store that.
#include "examples/llama/layer.h"
#include "examples/llama/slice.h"

static nbk_activation or_silu(nbk_activation activation) {
  return activation ? activation : NBK_ACTIVATION_SILU;
}

static nbk_matmul_options gated_options(const llama_model *model, const llama_layer *layer) {
  nbk_matmul_options options = llama_linear_options(model, &layer->mlp.gate, &layer->mlp_norm);
  options.activation = or_silu(model->config.activation);
  options.up = &layer->mlp.up.weight;
  options.up_bias = llama_if_present(&layer->mlp.up.bias);
  return options;
}

static bool run_mlp(const llama_model *model, const llama_rows *at, int64_t index,
                    const llama_branch *branch) {
  const llama_layer *layer = &model->weights.layers[index];
  const nbk_view gated = nbk_view_range(model->gated, 0, 0, at->count);
  const nbk_matmul_options options = gated_options(model, layer);
  if (model->config.unpaired[index]) {
    const nbk_view up = nbk_view_range(model->up, 0, 0, at->count);
    TRY(llama_project(model, at, gated, &layer->mlp_norm, &layer->mlp.gate, 1));
    TRY(llama_project(model, at, up, &layer->mlp_norm, &layer->mlp.up, 1));
    TRY_NBK(nbk_gate(&model->exec, &gated, &gated, &up, options.activation, NULL));
  } else {
    TRY_NBK(nbk_matmul(&model->exec, &gated, &at->hidden, &layer->mlp.gate.weight, &options));
  }
  return llama_accumulate(model, at, branch, gated, &layer->mlp.down);
}

static const nbk_view *own_or_mlp_norm(const nbk_view *own, const llama_layer *layer) {
  return nbk_view_is_present(own) ? own : &layer->mlp_norm;
}

// For stacks that have only the shared expert.
static nbk_moe_options shared_options(const llama_model *model, const llama_layer *layer) {
  return (nbk_moe_options){.struct_size = sizeof(nbk_moe_options),
                           .norm = own_or_mlp_norm(&layer->experts.norm, layer),
                           .epsilon = model->config.epsilon,
                           .limit = model->config.experts.limit,
                           .activation = or_silu(model->config.experts.activation),
                           .shared_experts = 1};
}

static nbk_moe_options routed_options(const llama_model *model, const llama_layer *layer) {
  const int64_t count = model->config.experts.count;
  const llama_team *team = model->options.team;
  nbk_moe_options options = shared_options(model, layer);
  options.gate_bias = llama_if_present(&layer->experts.gate_bias);
  options.up_bias = llama_if_present(&layer->experts.up_bias);
  options.down_bias = llama_if_present(&layer->experts.down_bias);
  options.shared_experts = layer->experts.ends_in_shared;
  options.first_expert = team ? (int32_t)llama_first_expert(count, team->rank, team->ranks) : 0;
  options.all_experts = (int32_t)count;
  return options;
}

static nbk_route_options route_options(const llama_expert_config *config,
                                       const llama_experts *experts) {
  return (nbk_route_options){
      .struct_size = sizeof(nbk_route_options),
      .flags = (config->renormalizes ? NBK_ROUTE_RENORMALIZE : 0) |
               (config->groups && config->has_selection_bias ? NBK_ROUTE_GROUP_BEST_TWO : 0),
      .selection_bias = llama_if_present(&experts->selection_bias),
      .expert_scales = llama_if_present(&experts->scales),
      .score = config->score,
      .scale = config->scale,
      .groups = config->groups,
      .kept_groups = config->kept_groups};
}

static bool run_experts(const llama_model *model, const llama_rows *at, int64_t index,
                        const llama_branch *branch) {
  const llama_expert_config *config = &model->config.experts;
  const llama_layer *layer = &model->weights.layers[index];
  const llama_experts *experts = &layer->experts;
  const nbk_view weights = nbk_view_range(model->expert_weights, 0, 0, at->count);
  const nbk_view ids = nbk_view_range(llama_view_at(model->expert_ids, index), 0, 0, at->count);
  TRY(llama_project(model, at, model->router_logits, own_or_mlp_norm(&experts->router_norm, layer),
                    experts->router.parts, experts->router.count));

  nbk_view gate = llama_columns(at, model->router_logits, config->count, config->has_shared_gate);
  gate.rank = 1;
  const nbk_view *shared_gate = config->has_shared_gate ? &gate : NULL;
  nbk_moe_options options = routed_options(model, layer);
  nbk_view with_shared;
  options.residual = llama_term_residual(model, branch);
  if (experts->ends_in_shared) options.shared_gate = shared_gate;
  if (experts->shared.up.experts > 0) {
    nbk_moe_options alone = shared_options(model, layer);
    with_shared = nbk_view_range(model->partial, 0, 0, at->count);
    alone.residual = options.residual;
    alone.shared_gate = shared_gate;
    TRY_NBK(nbk_moe(&model->exec, &with_shared, &at->hidden, NULL, NULL, &experts->shared.up,
                    &experts->shared.down, &alone));
    options.residual = &with_shared;
  }
  const nbk_view term = llama_term_of(model, branch);
  const nbk_view logits = llama_columns(at, model->router_logits, 0, config->count);
  const nbk_route_options routing = route_options(config, experts);
  TRY_NBK(nbk_routed_moe(&model->exec, &term, &ids, &weights, &logits, &at->hidden,
                         &experts->stacks.up, &experts->stacks.down, &routing, &options));
  return llama_end_branch(model, branch);
}

bool llama_feed_forward(const llama_model *model, const llama_rows *at, int64_t layer) {
  const llama_layer *weights = &model->weights.layers[layer];
  const llama_branch branch = {at->hidden, &at->hidden,
                               llama_if_present(&weights->after_feed_forward), weights->scale};
  if (!llama_has_experts(&model->config, layer)) return run_mlp(model, at, layer, &branch);
  if (!llama_has_mlp(&model->config, layer)) return run_experts(model, at, layer, &branch);
  const nbk_view sum = nbk_view_range(model->both, 0, 0, at->count);
  return run_mlp(model, at, layer, &(llama_branch){sum, .norm = &weights->after_mlp}) &&
         run_experts(model, at, layer,
                     &(llama_branch){sum, &sum, .norm = &weights->after_experts}) &&
         llama_normalize(model, &model->exec, &branch, &sum);
}

static bool fit_stacks(uint64_t *most, const llama_model *model, const llama_stacks *stacks,
                       int64_t choices, nbk_moe_options options) {
  uint64_t bytes;
  TRY_NBK(nbk_moe_workspace(&bytes, model->options.chunk, choices, &stacks->up, &stacks->down,
                            &options));
  *most = nbk_max(*most, bytes);
  return true;
}

static bool fit_experts(uint64_t *most, const llama_model *model, const llama_layer *layer) {
  const llama_experts *experts = &layer->experts;
  if (experts->shared.up.experts > 0)
    TRY(fit_stacks(most, model, &experts->shared, 0, shared_options(model, layer)));
  return fit_stacks(most, model, &experts->stacks, model->config.experts.top_k,
                    routed_options(model, layer)) &&
         llama_fit_linears(most, model, own_or_mlp_norm(&experts->router_norm, layer),
                           experts->router.parts, experts->router.count);
}

bool llama_fit_feed_forward(uint64_t *most, const llama_model *model, int64_t layer) {
  const llama_layer *weights = &model->weights.layers[layer];
  if (llama_has_experts(&model->config, layer)) TRY(fit_experts(most, model, weights));
  if (!llama_has_mlp(&model->config, layer)) return true;
  if (model->config.unpaired[layer]) {
    TRY(llama_fit_linears(most, model, &weights->mlp_norm, &weights->mlp.gate, 1));
    TRY(llama_fit_linears(most, model, &weights->mlp_norm, &weights->mlp.up, 1));
  } else {
    TRY(llama_fit_matmul(most, model, &weights->mlp.gate, gated_options(model, weights)));
  }
  return llama_fit_linears(most, model, NULL, &weights->mlp.down, 1);
}
