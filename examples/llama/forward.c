// The forward pass: six ops for each layer.
#include "examples/llama/model.h"

// The parts of the model's buffers that a layer uses.
typedef struct views {
  nbk_view hidden, qkv, attended, gated;
  nbk_view q, k, v, attended_heads;
  nbk_page_table table;
  nbk_view query_starts;  // Absent if the requests have equal shares of the rows.
} views;

static nbk_view input_vector(const llama_model *model, void *first, nbk_dtype dtype, int64_t count,
                             int64_t stride_bytes) {
  return (nbk_view){.data = first,
                    .dtype = dtype,
                    .device = model->inputs.device,
                    .rank = 1,
                    .shape = {count},
                    .strides = {stride_bytes * 8 / nbk_dtype_bits(dtype)}};
}

// A field of the first `count` of the pass's tokens or requests.
#define FIELD(array, name, dtype, count)                                                \
  input_vector(model, &llama_inputs_in(&model->inputs, pass).array->name, dtype, count, \
               sizeof *(llama_inputs){0}.array)

// For the first `requests` of the pass, which have the first `rows` of the buffers.
static bool make_views(views *out, const llama_model *model, llama_pass pass, int64_t requests,
                       int64_t rows) {
  const llama_config *config = &model->config;
  const llama_inputs inputs = llama_inputs_in(&model->inputs, pass);
  const int64_t by_head[] = {rows, -1, config->head_size};
  nbk_view heads;
  *out = (views){.hidden = nbk_view_range(model->hidden, 0, 0, rows),
                 .qkv = nbk_view_range(model->qkv, 0, 0, rows),
                 .attended = nbk_view_range(model->attended, 0, 0, rows),
                 .gated = nbk_view_range(model->gated, 0, 0, rows),
                 .table = {.struct_size = sizeof out->table,
                           .lengths = FIELD(requests, length, NBK_I32, requests)}};
  TRY_NBK(nbk_view_reshape(&out->attended_heads, &out->attended, 3, by_head));
  TRY_NBK(nbk_view_reshape(&heads, &out->qkv, 3, by_head));
  out->q = nbk_view_range(heads, 1, 0, config->heads);
  out->k = nbk_view_range(heads, 1, config->heads, config->kv_heads);
  out->v = nbk_view_range(heads, 1, config->heads + config->kv_heads, config->kv_heads);
  if (requests > 1 && rows > requests) {
    out->query_starts =
        input_vector(model, inputs.query_starts, NBK_I32, requests + 1, sizeof(int32_t));
  }
  return succeeded(nbk_view_init(&out->table.pages, inputs.page_table, NBK_I32,
                                 model->inputs.device, 2, (int64_t[]){requests, model->max_pages},
                                 NULL));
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

static nbk_attention_options attention_options(const llama_model *model, const views *at,
                                               int64_t layer) {
  const llama_config *config = &model->config;
  return (nbk_attention_options){
      .struct_size = sizeof(nbk_attention_options),
      .flags = NBK_ATTENTION_CONSTANT_TABLE,
      .query_starts = nbk_view_is_present(&at->query_starts) ? &at->query_starts : NULL,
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

// The first part of a layer, which leaves Q in its buffer and K and V in the cache.
static bool fill_cache(const llama_model *model, llama_pass pass, const views *at, int64_t index) {
  const llama_layer *layer = &model->weights.layers[index];
  const nbk_cache *cache = model->caches[index];
  int64_t column = 0;
  for (int i = 0; i < layer->qkv_count; ++i) {
    const nbk_view out = nbk_view_range(at->qkv, 1, column, layer->qkv[i].weight.rows);
    TRY(project(model, &out, &at->hidden, &layer->attention_norm, &layer->qkv[i]));
    column += out.shape[1];
  }
  const int64_t half = model->config.head_size / 2;
  const nbk_view slots = FIELD(tokens, slot, NBK_I32, pass.tokens);
  const nbk_rope rope = {.struct_size = sizeof rope,
                         .positions = FIELD(tokens, position, NBK_I32, pass.tokens),
                         .cos = nbk_view_range(model->rope, 1, 0, half),
                         .sin = nbk_view_range(model->rope, 1, half, half),
                         .q = at->q,
                         .q_out = at->q};
  const nbk_cache_append_options options = {
      .struct_size = sizeof options, .flags = NBK_APPEND_CONSTANT_INDICES, .rope = &rope};
  return succeeded(
      nbk_cache_append(&model->exec, &cache[0], &cache[1], &at->k, &at->v, &slots, &options));
}

static bool finish_layer(const llama_model *model, const views *at, int64_t index) {
  const nbk_exec *exec = &model->exec;
  const llama_layer *layer = &model->weights.layers[index];
  const nbk_cache *cache = model->caches[index];
  const nbk_attention_options attention = attention_options(model, at, index);
  TRY_NBK(nbk_attention(exec, &at->attended_heads, &at->q, &cache[0], &cache[1], &at->table,
                        &attention));
  TRY(accumulate(model, &at->hidden, &at->attended, &layer->output));

  const nbk_matmul_options gated = gated_options(model, layer);
  TRY_NBK(nbk_matmul(exec, &at->gated, &at->hidden, &layer->gate.weight, &gated));
  return accumulate(model, &at->hidden, &at->gated, &layer->down);
}

static bool copy_row(const llama_model *model, const nbk_view *matrix, int64_t to, int64_t from) {
  const nbk_view out = nbk_view_range(*matrix, 0, to, 1);
  const nbk_view in = nbk_view_range(*matrix, 0, from, 1);
  return succeeded(nbk_cast(&model->exec, &out, &in, NULL));
}

// Moves the last token of each output to that output's row. A decode's is there already.
static bool gather_outputs(const llama_model *model, llama_pass pass) {
  if (llama_is_decode(pass)) return true;
  const int32_t *starts = llama_inputs_in(&model->host_inputs, pass).query_starts;
  for (int64_t i = 0; i < pass.outputs; ++i) {
    const int64_t last = starts[i + 1] - 1;
    if (last == i) continue;
    TRY(copy_row(model, &model->hidden, i, last) && copy_row(model, &model->qkv, i, last));
  }
  return true;
}

static bool choose_tokens(const llama_model *model, llama_pass pass, const nbk_view *hidden) {
  const int64_t count = pass.outputs;
  const nbk_view logits = nbk_view_range(model->logits, 0, 0, count);
  const nbk_view chosen = nbk_view_range(model->results, 0, 1, count);
  TRY(project(model, &logits, hidden, &model->weights.norm, &model->weights.head));
  if (pass.choice == LLAMA_GREEDY)
    return succeeded(nbk_argmax(&model->exec, &chosen, &logits, NULL));

  const nbk_view seeds = FIELD(requests, seed, NBK_I64, count);
  const nbk_view positions = FIELD(requests, position, NBK_I32, count);
  const nbk_view temperature = FIELD(requests, temperature, NBK_F32, count);
  const nbk_view top_k = FIELD(requests, top_k, NBK_I32, count);
  const nbk_view top_p = FIELD(requests, top_p, NBK_F32, count);
  const nbk_sample_options options = {
      .struct_size = sizeof options, .temperature = &temperature, .top_k = &top_k, .top_p = &top_p};
  return succeeded(nbk_sample(&model->exec, &chosen, &logits, &seeds, &positions, &options));
}

bool llama_forward(const llama_model *model, llama_pass pass) {
  const int64_t last = model->config.layers - 1;
  const nbk_view tokens = FIELD(tokens, token, NBK_I32, pass.tokens);
  views at;
  TRY(make_views(&at, model, pass, pass.requests, pass.tokens));
  // Without overlap, so that every later op may take the inputs as constant.
  nbk_exec in_turn = model->exec;
  in_turn.flags = 0;
  TRY_NBK(nbk_embed(&in_turn, &at.hidden, &model->weights.embedding.weight, &tokens, NULL));
  for (int64_t i = 0; i < last; ++i)
    TRY(fill_cache(model, pass, &at, i) && finish_layer(model, &at, i));
  TRY(fill_cache(model, pass, &at, last));
  // The rest feeds only the logits, so it runs as a decode of the tokens that give them.
  if (pass.outputs == 0) return true;
  TRY(gather_outputs(model, pass));
  TRY(make_views(&at, model, pass, pass.outputs, pass.outputs));
  return finish_layer(model, &at, last) && choose_tokens(model, pass, &at.hidden);
}

static bool fit_matmul(uint64_t *most, const llama_model *model, const llama_linear *linear,
                       nbk_matmul_options options) {
  uint64_t bytes;
  TRY_NBK(nbk_matmul_workspace(&bytes, model->options.chunk, &linear->weight, &options));
  *most = nbk_max(*most, bytes);
  return true;
}

static bool fit_linear(uint64_t *most, const llama_model *model, const llama_linear *linear,
                       const nbk_view *norm) {
  return fit_matmul(most, model, linear, linear_options(model, linear, norm));
}

static bool fit_attention(uint64_t *most, const llama_model *model, int64_t layer, int64_t requests,
                          int64_t tokens) {
  const nbk_cache *cache = model->caches[layer];
  uint64_t bytes;
  views at;
  TRY(make_views(&at, model, (llama_pass){.tokens = tokens, .requests = requests}, requests,
                 tokens));
  const nbk_attention_options options = attention_options(model, &at, layer);
  TRY_NBK(nbk_attention_workspace(&bytes, &at.q, &cache[0], &cache[1], &at.table, &options));
  *most = nbk_max(*most, bytes);
  return true;
}

bool llama_forward_workspace(const llama_model *model, uint64_t *bytes) {
  const int64_t batch = model->options.max_batch;
  TRY_NBK(nbk_argmax_workspace(bytes, batch, model->config.vocabulary, NULL));
  for (int64_t i = 0; i < model->config.layers; ++i) {
    const llama_layer *layer = &model->weights.layers[i];
    TRY(fit_attention(bytes, model, i, batch, batch));
    TRY(fit_attention(bytes, model, i, 1, model->options.chunk));
    TRY(fit_attention(bytes, model, i, batch, model->options.chunk));
    for (int part = 0; part < layer->qkv_count; ++part) {
      TRY(fit_linear(bytes, model, &layer->qkv[part], &layer->attention_norm));
    }
    TRY(fit_linear(bytes, model, &layer->output, NULL));
    TRY(fit_matmul(bytes, model, &layer->gate, gated_options(model, layer)));
    TRY(fit_linear(bytes, model, &layer->down, NULL));
  }
  return fit_linear(bytes, model, &model->weights.head, &model->weights.norm);
}
