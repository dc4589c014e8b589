#include "examples/llama/layer.h"

nbk_view llama_input_vector(const llama_model *model, void *first, nbk_dtype dtype, int64_t count,
                            int64_t stride_bytes) {
  return (nbk_view){.data = first,
                    .dtype = dtype,
                    .device = model->inputs.device,
                    .rank = 1,
                    .shape = {count},
                    .strides = {stride_bytes * 8 / nbk_dtype_bits(dtype)}};
}

bool llama_rows_of(llama_rows *out, const llama_model *model, llama_pass pass, int64_t requests,
                   int64_t rows) {
  const llama_config *config = &model->config;
  const llama_inputs inputs = llama_inputs_in(&model->inputs, pass);
  const int64_t by_head[] = {rows, -1, config->head_size};
  nbk_view heads;
  *out = (llama_rows){.hidden = nbk_view_range(model->hidden, 0, 0, rows),
                      .qkv = nbk_view_range(model->qkv, 0, 0, rows),
                      .attended = nbk_view_range(model->attended, 0, 0, rows),
                      .gated = nbk_view_range(model->gated, 0, 0, rows)};
  out->branch = model->options.team ? nbk_view_range(model->partial, 0, 0, rows) : out->hidden;
  TRY_NBK(nbk_view_reshape(&out->attended_heads, &out->attended, 3, by_head));
  TRY_NBK(nbk_view_reshape(&heads, &out->qkv, 3, by_head));
  out->q = nbk_view_range(heads, 1, 0, config->heads);
  out->k = nbk_view_range(heads, 1, config->heads, config->kv_heads);
  out->v = nbk_view_range(heads, 1, config->heads + config->kv_heads, config->kv_heads);
  if (requests > 1 && rows > requests) {
    out->query_starts =
        llama_input_vector(model, inputs.query_starts, NBK_I32, requests + 1, sizeof(int32_t));
  }
  for (int i = 0; i < model->table_count; ++i) {
    nbk_page_table *table = &out->tables[i];
    table->struct_size = sizeof *table;
    table->lengths = LLAMA_FIELD(requests, length, NBK_I32, requests);
    TRY_NBK(nbk_view_init(&table->pages, inputs.page_tables + i * pass.requests * model->max_pages,
                          NBK_I32, model->inputs.device, 2, (int64_t[]){requests, model->max_pages},
                          NULL));
  }
  return true;
}

bool llama_end_branch(const llama_model *model, const llama_rows *at) {
  const llama_team *team = model->options.team;
  if (!team) return true;
  TRY(team->sum(team->context, model->exec.stream, at->branch.data, nbk_view_count(&at->branch)));
  // No overlap: the sum is not nibkern's work, and need not even end in a kernel.
  const nbk_exec in_turn = nbk_exec_on(model->exec.stream);
  return succeeded(nbk_cast(&in_turn, &at->hidden, &at->branch, NULL));
}

nbk_matmul_options llama_linear_options(const llama_model *model, const llama_linear *linear,
                                        const nbk_view *norm) {
  return (nbk_matmul_options){.struct_size = sizeof(nbk_matmul_options),
                              .flags = NBK_MATMUL_CONSTANT_WEIGHTS,
                              .bias = llama_if_present(&linear->bias),
                              .norm = norm,
                              .epsilon = norm ? model->config.epsilon : 0};
}

bool llama_project(const llama_model *model, const nbk_view *out, const nbk_view *x,
                   const nbk_view *norm, const llama_linear *linear) {
  const nbk_matmul_options options = llama_linear_options(model, linear, norm);
  return succeeded(nbk_matmul(&model->exec, out, x, &linear->weight, &options));
}

bool llama_accumulate(const llama_model *model, const llama_rows *at, const nbk_view *x,
                      const llama_linear *linear) {
  nbk_matmul_options options = llama_linear_options(model, linear, NULL);
  options.residual = &at->hidden;
  if (!llama_is_first_rank(model)) options.bias = options.residual = NULL;
  TRY_NBK(nbk_matmul(&model->exec, &at->branch, x, &linear->weight, &options));
  return llama_end_branch(model, at);
}

bool llama_fit_matmul(uint64_t *most, const llama_model *model, const llama_linear *linear,
                      nbk_matmul_options options) {
  uint64_t bytes;
  TRY_NBK(nbk_matmul_workspace(&bytes, model->options.chunk, &linear->weight, &options));
  *most = nbk_max(*most, bytes);
  return true;
}

bool llama_fit_linear(uint64_t *most, const llama_model *model, const llama_linear *linear,
                      const nbk_view *norm) {
  return llama_fit_matmul(most, model, linear, llama_linear_options(model, linear, norm));
}
