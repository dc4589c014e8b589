// The forward pass: six ops for each layer.
#include <stddef.h>

#include "examples/llama/model.h"

// The parts of the model's buffers that one pass uses.
typedef struct views {
  nbk_view hidden, qkv, attended, gated;
  nbk_view q, k, v, attended_heads;
  nbk_view slots;
  nbk_rope rope;
  nbk_page_table table;
} views;

static nbk_view row_field(const llama_model *model, size_t offset, nbk_dtype dtype, int64_t first,
                          int64_t count) {
  return (nbk_view){
      .data = (char *)model->inputs.data + first * (int64_t)sizeof(llama_row) + offset,
      .dtype = dtype,
      .device = model->inputs.device,
      .rank = 1,
      .shape = {count},
      .strides = {(int64_t)sizeof(llama_row) * 8 / nbk_dtype_bits(dtype)}};
}

// A field of every token, or of each request's last one.
#define OF_TOKENS(name, dtype) row_field(model, offsetof(llama_row, name), dtype, 0, pass.tokens)
#define OF_REQUESTS(name, dtype) \
  row_field(model, offsetof(llama_row, name), dtype, pass.tokens - pass.requests, pass.requests)

static bool make_views(views *out, const llama_model *model, llama_pass pass) {
  const llama_config *config = &model->config;
  const int64_t by_head[] = {pass.tokens, -1, config->head_size};
  const int64_t half = config->head_size / 2;
  nbk_view heads;
  out->hidden = nbk_view_range(model->hidden, 0, 0, pass.tokens);
  out->qkv = nbk_view_range(model->qkv, 0, 0, pass.tokens);
  out->attended = nbk_view_range(model->attended, 0, 0, pass.tokens);
  out->gated = nbk_view_range(model->gated, 0, 0, pass.tokens);
  TRY_NBK(nbk_view_reshape(&out->attended_heads, &out->attended, 3, by_head));
  TRY_NBK(nbk_view_reshape(&heads, &out->qkv, 3, by_head));
  out->q = nbk_view_range(heads, 1, 0, config->heads);
  out->k = nbk_view_range(heads, 1, config->heads, config->kv_heads);
  out->v = nbk_view_range(heads, 1, config->heads + config->kv_heads, config->kv_heads);
  out->slots = OF_TOKENS(slot, NBK_I32);
  out->rope = (nbk_rope){.struct_size = sizeof out->rope,
                         .positions = OF_TOKENS(position, NBK_I32),
                         .cos = nbk_view_range(model->rope, 1, 0, half),
                         .sin = nbk_view_range(model->rope, 1, half, half),
                         .q = out->q,
                         .q_out = out->q};
  out->table =
      (nbk_page_table){.struct_size = sizeof out->table, .lengths = OF_REQUESTS(length, NBK_I32)};
  return succeeded(
      nbk_view_init(&out->table.pages, (llama_row *)model->inputs.data + model->max_rows, NBK_I32,
                    model->inputs.device, 2, (int64_t[]){pass.requests, model->max_pages}, NULL));
}

static nbk_matmul_options linear_options(const llama_model *model, const llama_linear *linear,
                                         const nbk_view *norm) {
  return (nbk_matmul_options){.struct_size = sizeof(nbk_matmul_options),
                              .flags = NBK_MATMUL_CONSTANT_WEIGHTS,
                              .bias = nbk_view_is_present(&linear->bias) ? &linear->bias : NULL,
                              .norm = norm,
                              .epsilon = norm ? model->config.epsilon : 0};
}

static nbk_matmul_options gated_options(const llama_model *model, const llama_layer *layer) {
  nbk_matmul_options options = linear_options(model, &layer->gate, &layer->mlp_norm);
  options.activation = NBK_ACTIVATION_SILU;
  options.up = &layer->up.weight;
  options.up_bias = nbk_view_is_present(&layer->up.bias) ? &layer->up.bias : NULL;
  return options;
}

static nbk_attention_options attention_options(const llama_model *model, int64_t layer) {
  const llama_config *config = &model->config;
  return (nbk_attention_options){.struct_size = sizeof(nbk_attention_options),
                                 .flags = NBK_ATTENTION_CONSTANT_TABLE,
                                 .window = config->full_attention[layer] ? 0 : config->window};
}

// out = linear(norm(x))
static bool project(const llama_model *model, const nbk_view *out, const nbk_view *x,
                    const nbk_view *norm, const llama_linear *linear) {
  const nbk_matmul_options options = linear_options(model, linear, norm);
  return succeeded(nbk_matmul(&model->exec, out, x, &linear->weight, &options));
}

// hidden += linear(x), where each rank has some of the columns of x and of the weight.
static bool accumulate_in_team(const llama_model *model, const nbk_view *hidden, const nbk_view *x,
                               const llama_linear *linear, nbk_matmul_options options) {
  const llama_team *team = model->options.team;
  const nbk_view partial = nbk_view_range(model->partial, 0, 0, hidden->shape[0]);
  if (team->rank != 0) options.bias = options.residual = NULL;
  TRY_NBK(nbk_matmul(&model->exec, &partial, x, &linear->weight, &options));
  TRY(team->sum(team->context, model->exec.stream, partial.data, nbk_view_count(&partial)));
  // No overlap: the sum is not nibkern's work, and need not even end in a kernel.
  const nbk_exec in_turn = nbk_exec_on(model->exec.stream);
  return succeeded(nbk_cast(&in_turn, hidden, &partial, NULL));
}

// hidden += linear(x)
static bool accumulate(const llama_model *model, const nbk_view *hidden, const nbk_view *x,
                       const llama_linear *linear) {
  nbk_matmul_options options = linear_options(model, linear, NULL);
  options.residual = hidden;
  if (model->options.team) return accumulate_in_team(model, hidden, x, linear, options);
  return succeeded(nbk_matmul(&model->exec, hidden, x, &linear->weight, &options));
}

static bool run_layer(const llama_model *model, const views *at, int64_t index) {
  const nbk_exec *exec = &model->exec;
  const llama_layer *layer = &model->weights.layers[index];
  const nbk_cache *k_cache = &model->caches[index][0];
  const nbk_cache *v_cache = &model->caches[index][1];
  int64_t column = 0;
  for (int i = 0; i < layer->qkv_count; ++i) {
    const nbk_view out = nbk_view_range(at->qkv, 1, column, layer->qkv[i].weight.rows);
    TRY(project(model, &out, &at->hidden, &layer->attention_norm, &layer->qkv[i]));
    column += out.shape[1];
  }
  const nbk_attention_options attention = attention_options(model, index);
  const nbk_cache_append_options append = {
      .struct_size = sizeof append, .flags = NBK_APPEND_CONSTANT_INDICES, .rope = &at->rope};
  TRY_NBK(nbk_cache_append(exec, k_cache, v_cache, &at->k, &at->v, &at->slots, &append));
  TRY_NBK(
      nbk_attention(exec, &at->attended_heads, &at->q, k_cache, v_cache, &at->table, &attention));
  TRY(accumulate(model, &at->hidden, &at->attended, &layer->output));

  const nbk_matmul_options gated = gated_options(model, layer);
  TRY_NBK(nbk_matmul(exec, &at->gated, &at->hidden, &layer->gate.weight, &gated));
  return accumulate(model, &at->hidden, &at->gated, &layer->down);
}

static bool choose_tokens(const llama_model *model, llama_pass pass) {
  const nbk_view last =
      nbk_view_range(model->hidden, 0, pass.tokens - pass.requests, pass.requests);
  const nbk_view logits = nbk_view_range(model->logits, 0, 0, pass.requests);
  const nbk_view chosen = nbk_view_range(model->results, 0, 1, pass.requests);
  TRY(project(model, &logits, &last, &model->weights.norm, &model->weights.head));
  if (pass.choice == LLAMA_GREEDY)
    return succeeded(nbk_argmax(&model->exec, &chosen, &logits, NULL));

  const nbk_view seeds = OF_REQUESTS(seed, NBK_I64);
  const nbk_view positions = OF_REQUESTS(position, NBK_I32);
  const nbk_view temperature = OF_REQUESTS(temperature, NBK_F32);
  const nbk_view top_k = OF_REQUESTS(top_k, NBK_I32);
  const nbk_view top_p = OF_REQUESTS(top_p, NBK_F32);
  const nbk_sample_options options = {
      .struct_size = sizeof options, .temperature = &temperature, .top_k = &top_k, .top_p = &top_p};
  return succeeded(nbk_sample(&model->exec, &chosen, &logits, &seeds, &positions, &options));
}

bool llama_forward(const llama_model *model, llama_pass pass) {
  views at;
  TRY(make_views(&at, model, pass));
  const nbk_view tokens = OF_TOKENS(token, NBK_I32);
  // Without overlap, so that every later op may take the rows and the page table as constant.
  nbk_exec in_turn = model->exec;
  in_turn.flags = 0;
  TRY_NBK(nbk_embed(&in_turn, &at.hidden, &model->weights.embedding.weight, &tokens, NULL));
  for (int64_t i = 0; i < model->config.layers; ++i) TRY(run_layer(model, &at, i));
  return pass.choice == LLAMA_NO_TOKEN || choose_tokens(model, pass);
}

static bool fit_matmul(uint64_t *most, const llama_model *model, const llama_linear *linear,
                       nbk_matmul_options options) {
  uint64_t bytes;
  TRY_NBK(nbk_matmul_workspace(&bytes, model->max_rows, &linear->weight, &options));
  *most = nbk_max(*most, bytes);
  return true;
}

static bool fit_linear(uint64_t *most, const llama_model *model, const llama_linear *linear,
                       const nbk_view *norm) {
  return fit_matmul(most, model, linear, linear_options(model, linear, norm));
}

static bool fit_attention(uint64_t *most, const llama_model *model, int64_t layer,
                          llama_pass pass) {
  const nbk_attention_options options = attention_options(model, layer);
  const nbk_cache *cache = model->caches[layer];
  uint64_t bytes;
  views at;
  TRY(make_views(&at, model, pass));
  TRY_NBK(nbk_attention_workspace(&bytes, &at.q, &cache[0], &cache[1], &at.table, &options));
  *most = nbk_max(*most, bytes);
  return true;
}

bool llama_forward_workspace(const llama_model *model, uint64_t *bytes) {
  const int64_t batch = model->options.max_batch;
  TRY_NBK(nbk_argmax_workspace(bytes, batch, model->config.vocabulary, NULL));
  for (int64_t i = 0; i < model->config.layers; ++i) {
    const llama_layer *layer = &model->weights.layers[i];
    TRY(fit_attention(bytes, model, i, (llama_pass){.tokens = batch, .requests = batch}));
    TRY(fit_attention(bytes, model, i,
                      (llama_pass){.tokens = model->options.chunk, .requests = 1}));
    for (int part = 0; part < layer->qkv_count; ++part) {
      TRY(fit_linear(bytes, model, &layer->qkv[part], &layer->attention_norm));
    }
    TRY(fit_linear(bytes, model, &layer->output, NULL));
    TRY(fit_matmul(bytes, model, &layer->gate, gated_options(model, layer)));
    TRY(fit_linear(bytes, model, &layer->down, NULL));
  }
  return fit_linear(bytes, model, &model->weights.head, &model->weights.norm);
}
