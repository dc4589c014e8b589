// Attention: the norms of heads, RoPE and the append, and then attention and its gate.
#include "examples/llama/layer.h"

typedef struct projected_heads {
  nbk_view q, gate, k, v;
} projected_heads;

static projected_heads heads_of(const llama_model *model, const llama_rows *at, int64_t layer) {
  const llama_config *config = &model->config;
  const llama_heads heads = llama_heads_of(config, config->full_attention[layer]);
  const int64_t q_size = heads.size * (1 + config->has.attention_gate);
  const int64_t k_column = heads.count * q_size;
  const int64_t v_column = k_column + (heads.k_is_v ? 0 : heads.kv_count * heads.size);
  const nbk_view q = llama_heads_in(at, model->projected, 0, heads.count, q_size);
  projected_heads out = {
      .q = nbk_view_range(q, 2, 0, heads.size),
      .k = llama_heads_in(at, model->projected, k_column, heads.kv_count, heads.size),
      .v = llama_heads_in(at, model->projected, v_column, heads.kv_count, heads.size)};
  if (config->has.attention_gate) out.gate = nbk_view_range(q, 2, heads.size, heads.size);
  return out;
}

nbk_rope llama_rotation(const llama_model *model, llama_pass pass, int64_t layer) {
  const bool is_global = model->config.full_attention[layer];
  const nbk_view table = model->ropes[is_global];
  const int64_t pairs = table.shape[1] / 2;
  return (nbk_rope){
      .struct_size = sizeof(nbk_rope),
      .flags = llama_rope_of(&model->config, is_global)->interleaves ? NBK_ROPE_INTERLEAVED : 0,
      .positions = LLAMA_FIELD(tokens, position, NBK_I32, pass.tokens),
      .cos = nbk_view_range(table, 1, 0, pairs),
      .sin = nbk_view_range(table, 1, pairs, pairs)};
}

nbk_attention_options llama_attention_options(const llama_model *model, const llama_rows *at,
                                              int64_t layer) {
  const llama_config *config = &model->config;
  return (nbk_attention_options){.struct_size = sizeof(nbk_attention_options),
                                 .flags = NBK_ATTENTION_CONSTANT_TABLE,
                                 .query_starts = llama_if_present(&at->query_starts),
                                 .window = config->full_attention[layer] ? 0 : config->window,
                                 .max_length = at->bound,
                                 .scale = config->softmax_scale};
}

static nbk_view slots_of(const llama_model *model, llama_pass pass, int64_t layer) {
  return LLAMA_FIELD(tokens, slots[model->table_of[layer]], NBK_I32, pass.tokens);
}

// They point to `rope`, which this makes.
static nbk_cache_append_options append_options(nbk_rope *rope, const llama_model *model,
                                               llama_pass pass, nbk_view q, int64_t layer) {
  const llama_config *config = &model->config;
  const llama_attention *weights = &model->weights.layers[layer].mixer.attention;
  *rope = llama_rotation(model, pass, layer);
  rope->q = rope->q_out = q;
  return (nbk_cache_append_options){
      .struct_size = sizeof(nbk_cache_append_options),
      .flags = NBK_APPEND_CONSTANT_INDICES | (config->has.v_norm ? NBK_APPEND_V_NORM : 0),
      .rope = rope,
      .q_norm = llama_if_present(&weights->q_norm),
      .k_norm = llama_if_present(&weights->k_norm),
      .epsilon = config->qk_norm || config->has.v_norm ? config->epsilon : 0};
}

static nbk_attention_options attention_options(const llama_model *model, const llama_rows *at,
                                               const projected_heads *heads, int64_t layer) {
  nbk_attention_options options = llama_attention_options(model, at, layer);
  options.sinks = llama_if_present(&model->weights.layers[layer].mixer.attention.sinks);
  options.gate = llama_if_present(&heads->gate);
  return options;
}

static nbk_view output_of(const llama_model *model, const llama_rows *at, nbk_view q) {
  return llama_heads_in(at, model->mixed, 0, q.shape[1], q.shape[2]);
}

static bool store(const llama_model *model, llama_pass pass, const llama_rows *at, int64_t layer) {
  const llama_memory *cache = &model->memories[layer];
  const projected_heads heads = heads_of(model, at, layer);
  const nbk_view slots = slots_of(model, pass, layer);
  nbk_rope rope;
  const nbk_cache_append_options options = append_options(&rope, model, pass, heads.q, layer);
  return succeeded(
      nbk_cache_append(&model->exec, &cache->k, &cache->v, &heads.k, &heads.v, &slots, &options));
}

static bool attend(const llama_model *model, const llama_rows *at, int64_t layer) {
  const llama_memory *cache = &model->memories[layer];
  const projected_heads heads = heads_of(model, at, layer);
  const nbk_view out = output_of(model, at, heads.q);
  const nbk_attention_options options = attention_options(model, at, &heads, layer);
  return succeeded(nbk_attention(&model->exec, &out, &heads.q, &cache->k, &cache->v,
                                 &at->tables[model->table_of[layer]], &options));
}

static bool store_and_attend(const llama_model *model, llama_pass pass, const llama_rows *at,
                             int64_t layer) {
  const llama_memory *cache = &model->memories[layer];
  const projected_heads heads = heads_of(model, at, layer);
  const nbk_view slots = slots_of(model, pass, layer);
  const nbk_view out = output_of(model, at, heads.q);
  nbk_rope rope;
  const nbk_cache_append_options append = append_options(&rope, model, pass, heads.q, layer);
  nbk_attention_options attention = attention_options(model, at, &heads, layer);
  // Only this call writes the layer's cache in a pass, and the embedding waits for the last pass.
  attention.flags |= NBK_ATTENTION_CONSTANT_CACHE;
  return succeeded(nbk_append_attention(&model->exec, &out, &cache->k, &cache->v, &heads.k,
                                        &heads.v, &slots, &heads.q,
                                        &at->tables[model->table_of[layer]], &append, &attention));
}

bool llama_fit_attention(uint64_t *most, const llama_model *model, int64_t layer,
                         nbk_view queries) {
  const llama_memory *cache = &model->memories[layer];
  const int64_t batch = llama_max_outputs(&model->options);
  const int64_t chunk = model->options.chunk;
  const llama_pass passes[] = {{.tokens = batch, .requests = batch},
                               {.tokens = chunk, .requests = 1},
                               {.tokens = chunk, .requests = batch}};
  for (size_t i = 0; i < sizeof passes / sizeof *passes; ++i) {
    uint64_t bytes;
    llama_rows at;
    TRY(llama_rows_of(&at, model, passes[i], passes[i].requests, passes[i].tokens));
    const nbk_view q = nbk_view_range(queries, 0, 0, at.count);
    const nbk_attention_options options = llama_attention_options(model, &at, layer);
    TRY_NBK(nbk_attention_workspace(&bytes, &q, &cache->k, &cache->v,
                                    &at.tables[model->table_of[layer]], &options));
    *most = nbk_max(*most, bytes);
  }
  return true;
}

static bool fit(uint64_t *most, const llama_model *model, int64_t layer) {
  const llama_rows all = {.count = model->options.chunk};
  return llama_fit_attention(most, model, layer, heads_of(model, &all, layer).q);
}

const llama_mixer llama_attention_mixer = {store, offsetof(llama_model, projected), attend, fit,
                                           store_and_attend};
