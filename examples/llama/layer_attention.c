// A layer's first branch, in four ops: norm and QKV; RoPE and append; attention; output.
#include "examples/llama/layer.h"

bool llama_fill_cache(const llama_model *model, llama_pass pass, const llama_rows *at,
                      int64_t layer) {
  const nbk_view *norm = &model->weights.layers[layer].attention_norm;
  const llama_attention *weights = &model->weights.layers[layer].attention;
  const nbk_cache *cache = model->caches[layer];
  int64_t column = 0;
  for (int i = 0; i < weights->qkv_count; ++i) {
    const nbk_view out = nbk_view_range(at->qkv, 1, column, weights->qkv[i].weight.rows);
    TRY(llama_project(model, &out, &at->hidden, norm, &weights->qkv[i]));
    column += out.shape[1];
  }
  const int64_t half = model->config.head_size / 2;
  const nbk_view slots = LLAMA_FIELD(tokens, slots[model->table_of[layer]], NBK_I32, pass.tokens);
  const nbk_rope rope = {.struct_size = sizeof rope,
                         .positions = LLAMA_FIELD(tokens, position, NBK_I32, pass.tokens),
                         .cos = nbk_view_range(model->rope, 1, 0, half),
                         .sin = nbk_view_range(model->rope, 1, half, half),
                         .q = at->q,
                         .q_out = at->q};
  const nbk_cache_append_options options = {
      .struct_size = sizeof options,
      .flags = NBK_APPEND_CONSTANT_INDICES,
      .rope = &rope,
      .q_norm = llama_if_present(&weights->q_norm),
      .k_norm = llama_if_present(&weights->k_norm),
      .epsilon = model->config.qk_norm ? model->config.epsilon : 0};
  return succeeded(
      nbk_cache_append(&model->exec, &cache[0], &cache[1], &at->k, &at->v, &slots, &options));
}

static nbk_attention_options attention_options(const llama_model *model, const llama_rows *at,
                                               int64_t layer) {
  const llama_config *config = &model->config;
  return (nbk_attention_options){
      .struct_size = sizeof(nbk_attention_options),
      .flags = NBK_ATTENTION_CONSTANT_TABLE,
      .query_starts = llama_if_present(&at->query_starts),
      .sinks = llama_if_present(&model->weights.layers[layer].attention.sinks),
      .window = config->full_attention[layer] ? 0 : config->window};
}

bool llama_attend(const llama_model *model, const llama_rows *at, int64_t layer) {
  const nbk_cache *cache = model->caches[layer];
  const nbk_attention_options options = attention_options(model, at, layer);
  TRY_NBK(nbk_attention(&model->exec, &at->attended_heads, &at->q, &cache[0], &cache[1],
                        &at->tables[model->table_of[layer]], &options));
  return llama_accumulate(model, at, &at->attended, &model->weights.layers[layer].attention.output);
}

static bool fit_pass(uint64_t *most, const llama_model *model, int64_t layer, int64_t requests,
                     int64_t tokens) {
  const nbk_cache *cache = model->caches[layer];
  uint64_t bytes;
  llama_rows at;
  TRY(llama_rows_of(&at, model, (llama_pass){.tokens = tokens, .requests = requests}, requests,
                    tokens));
  const nbk_attention_options options = attention_options(model, &at, layer);
  TRY_NBK(nbk_attention_workspace(&bytes, &at.q, &cache[0], &cache[1],
                                  &at.tables[model->table_of[layer]], &options));
  *most = nbk_max(*most, bytes);
  return true;
}

bool llama_fit_attention(uint64_t *most, const llama_model *model, int64_t layer) {
  const nbk_view *norm = &model->weights.layers[layer].attention_norm;
  const llama_attention *weights = &model->weights.layers[layer].attention;
  const int64_t batch = llama_max_outputs(&model->options);
  TRY(fit_pass(most, model, layer, batch, batch));
  TRY(fit_pass(most, model, layer, 1, model->options.chunk));
  TRY(fit_pass(most, model, layer, batch, model->options.chunk));
  for (int i = 0; i < weights->qkv_count; ++i)
    TRY(llama_fit_linear(most, model, &weights->qkv[i], norm));
  return llama_fit_linear(most, model, &weights->output, NULL);
}
