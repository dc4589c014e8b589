// MLA, in the absorbed form: each head of Q is taken to the latent space, attends to the cache's
// one head there, and is taken back. A prompt would be quicker expanded, but would have other bits.
#include "examples/llama/layer.h"

// transformers gives the norms of the two latents this, whatever the config's.
static const float latent_epsilon = 1e-6F;

static nbk_view absorbed_queries(const llama_model *model, const llama_rows *at) {
  return llama_heads_in(at, model->absorbed, 0, model->config.heads, model->config.head_size);
}

// Multiplies each head of x by its own matrix.
static bool project_heads(const llama_model *model, nbk_view out, nbk_view x,
                          const llama_linear *linear) {
  const int32_t heads_first[] = {1, 0, 2};
  const nbk_matmul_options options = llama_linear_options(model, linear, NULL);
  TRY_NBK(nbk_view_permute(&out, &out, heads_first));
  TRY_NBK(nbk_view_permute(&x, &x, heads_first));
  return succeeded(nbk_matmul(&model->exec, &out, &x, &linear->weight, &options));
}

static bool expand_queries(const llama_model *model, const llama_rows *at,
                           const llama_latent *weights) {
  const nbk_weight *weight = &weights->q_up.weight;
  const nbk_view x = llama_columns(at, model->projected, 0, weight->columns);
  const nbk_view out = llama_columns(at, model->expanded, 0, weight->rows);
  nbk_matmul_options options = llama_linear_options(model, &weights->q_up, &weights->q_norm);
  options.epsilon = latent_epsilon;
  return succeeded(nbk_matmul(&model->exec, &out, &x, weight, &options));
}

static bool store(const llama_model *model, llama_pass pass, const llama_rows *at, int64_t layer) {
  const llama_config *config = &model->config;
  const llama_latent_config *latent = &config->latent;
  const llama_latent *weights = &model->weights.layers[layer].mixer.latent;
  const int64_t q_size = latent->nope_size + config->rope.size;
  const int64_t row_column = latent->q_rank ? latent->q_rank : config->heads * q_size;
  const nbk_view row = llama_heads_in(at, model->projected, row_column, 1, config->head_size);
  const nbk_view q = llama_heads_in(at, latent->q_rank ? model->expanded : model->projected, 0,
                                    config->heads, q_size);
  const nbk_view absorbed = absorbed_queries(model, at);
  if (latent->q_rank) TRY(expand_queries(model, at, weights));
  TRY(project_heads(model, nbk_view_range(absorbed, 2, 0, latent->rank),
                    nbk_view_range(q, 2, 0, latent->nope_size), &weights->k_up));

  const nbk_view slots = LLAMA_FIELD(tokens, slots[model->table_of[layer]], NBK_I32, pass.tokens);
  nbk_rope rope = llama_rotation(model, pass, layer);
  rope.q = nbk_view_range(q, 2, latent->nope_size, config->rope.size);
  rope.q_out = nbk_view_range(absorbed, 2, latent->rank, config->rope.size);
  rope.offset = latent->rank;
  const nbk_cache_append_options options = {.struct_size = sizeof options,
                                            .flags = NBK_APPEND_CONSTANT_INDICES,
                                            .rope = &rope,
                                            .k_norm = &weights->kv_norm,
                                            .epsilon = latent_epsilon};
  return succeeded(nbk_cache_append(&model->exec, &model->memories[layer].k, NULL, &row, NULL,
                                    &slots, &options));
}

static bool attend(const llama_model *model, const llama_rows *at, int64_t layer) {
  const llama_config *config = &model->config;
  const llama_memory *cache = &model->memories[layer];
  const nbk_view q = absorbed_queries(model, at);
  const nbk_view latents =
      llama_heads_in(at, model->expanded, 0, config->heads, config->latent.rank);
  const nbk_view out = llama_heads_in(at, model->mixed, 0, config->heads, config->latent.v_size);
  const nbk_attention_options options = llama_attention_options(model, at, layer);
  TRY_NBK(nbk_attention(&model->exec, &latents, &q, &cache->k, &cache->v,
                        &at->tables[model->table_of[layer]], &options));
  return project_heads(model, out, latents, &model->weights.layers[layer].mixer.latent.v_up);
}

static bool fit(uint64_t *most, const llama_model *model, int64_t layer) {
  const llama_latent *weights = &model->weights.layers[layer].mixer.latent;
  const llama_rows all = {.count = model->options.chunk};
  if (model->config.latent.q_rank)
    TRY(llama_fit_linears(most, model, &weights->q_norm, &weights->q_up, 1));
  return llama_fit_attention(most, model, layer, absorbed_queries(model, &all));
}

const llama_mixer llama_latent_mixer = {store, offsetof(llama_model, absorbed), .attend = attend,
                                        .fit = fit};
