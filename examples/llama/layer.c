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

nbk_view llama_heads_in(const llama_rows *at, nbk_view buffer, int64_t first, int64_t heads,
                        int64_t size) {
  nbk_view view = llama_columns(at, buffer, first, heads * size);
  view.rank = 3;
  view.shape[1] = heads;
  view.shape[2] = view.strides[1] = size;
  view.strides[2] = 1;
  return view;
}

bool llama_rows_of(llama_rows *out, const llama_model *model, llama_pass pass, int64_t requests,
                   int64_t rows) {
  const llama_inputs inputs = llama_inputs_in(&model->inputs, pass);
  *out =
      (llama_rows){rows, .hidden = nbk_view_range(model->hidden, 0, 0, rows), .bound = pass.bound};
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

// Only one rank may add what the sum of the ranks' terms needs once, such as a bias.
static bool is_first_rank(const llama_model *model) {
  return !model->options.team || model->options.team->rank == 0;
}

nbk_view llama_term_of(const llama_model *model, const llama_branch *branch) {
  if (!model->options.team && !branch->norm) return branch->out;
  return nbk_view_range(model->partial, 0, 0, branch->out.shape[0]);
}

const nbk_view *llama_term_residual(const llama_model *model, const llama_branch *branch) {
  return !model->options.team && !branch->norm ? branch->residual : NULL;
}

bool llama_normalize(const llama_model *model, const nbk_exec *exec, const llama_branch *branch,
                     const nbk_view *result) {
  const nbk_rms_norm_options options = {.struct_size = sizeof options,
                                        .flags = branch->residual ? NBK_NORM_BEFORE_RESIDUAL : 0,
                                        .residual = branch->residual,
                                        .scale = branch->scale};
  return succeeded(
      nbk_rms_norm(exec, &branch->out, result, branch->norm, model->config.epsilon, &options));
}

bool llama_end_branch(const llama_model *model, const llama_branch *branch) {
  const llama_team *team = model->options.team;
  const nbk_view term = llama_term_of(model, branch);
  void *stream = model->exec.stream;
  if (!branch->norm)
    return !team || team->sum(team->context, stream, &branch->out, &term, branch->residual);
  if (team) TRY(team->sum(team->context, stream, &term, &term, NULL));
  return llama_normalize(model, &model->exec, branch, &term);
}

nbk_matmul_options llama_linear_options(const llama_model *model, const llama_linear *linear,
                                        const nbk_view *norm) {
  return (nbk_matmul_options){.struct_size = sizeof(nbk_matmul_options),
                              .flags = NBK_MATMUL_CONSTANT_WEIGHTS,
                              .bias = llama_if_present(&linear->bias),
                              .norm = norm,
                              .epsilon = norm ? model->config.epsilon : 0};
}

bool llama_project(const llama_model *model, const llama_rows *at, nbk_view buffer,
                   const nbk_view *norm, const llama_linear *linears, int count) {
  int64_t column = 0;
  for (const llama_linear *linear = linears; linear < linears + count; ++linear) {
    const nbk_view out = llama_columns(at, buffer, column, linear->weight.rows);
    const nbk_matmul_options options = llama_linear_options(model, linear, norm);
    TRY_NBK(nbk_matmul(&model->exec, &out, &at->hidden, &linear->weight, &options));
    column += linear->weight.rows;
  }
  return true;
}

bool llama_accumulate(const llama_model *model, const llama_rows *at, const llama_branch *branch,
                      nbk_view buffer, const llama_linear *linear) {
  const nbk_view x = llama_columns(at, buffer, 0, linear->weight.columns);
  const nbk_view term = llama_term_of(model, branch);
  nbk_matmul_options options = llama_linear_options(model, linear, NULL);
  options.residual = llama_term_residual(model, branch);
  if (!is_first_rank(model)) options.bias = NULL;
  TRY_NBK(nbk_matmul(&model->exec, &term, &x, &linear->weight, &options));
  return llama_end_branch(model, branch);
}

bool llama_fit_matmul(uint64_t *most, const llama_model *model, const llama_linear *linear,
                      nbk_matmul_options options) {
  uint64_t bytes;
  TRY_NBK(nbk_matmul_workspace(&bytes, model->options.chunk, &linear->weight, &options));
  *most = nbk_max(*most, bytes);
  return true;
}

bool llama_fit_linears(uint64_t *most, const llama_model *model, const nbk_view *norm,
                       const llama_linear *linears, int count) {
  for (const llama_linear *linear = linears; linear < linears + count; ++linear)
    TRY(llama_fit_matmul(most, model, linear, llama_linear_options(model, linear, norm)));
  return true;
}
