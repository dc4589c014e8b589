// The ops of a layer. layer_attention.c and layer_mlp.c each add a branch to the hidden state, and
// layer.c has what they share. A llama_fit function raises `most` to the workspace that its part
// needs in any pass.
#ifndef EXAMPLES_LLAMA_LAYER_H
#define EXAMPLES_LLAMA_LAYER_H

#include "examples/llama/model.h"

// The parts of the model's buffers that a pass uses.
typedef struct llama_rows {
  nbk_view hidden, qkv, attended, gated;
  nbk_view q, k, v, attended_heads;
  nbk_view branch;  // Where a branch ends: `hidden`, or with a team this rank's term of it.
  nbk_page_table tables[LLAMA_MAX_TABLES];
  nbk_view query_starts;  // Absent if the requests have equal shares of the rows.
} llama_rows;

// For the first `requests` of the pass, which have the first `rows` of the buffers.
bool llama_rows_of(llama_rows *out, const llama_model *model, llama_pass pass, int64_t requests,
                   int64_t rows);

nbk_view llama_input_vector(const llama_model *model, void *first, nbk_dtype dtype, int64_t count,
                            int64_t stride_bytes);

// A field of the first `count` of the pass's tokens or requests.
#define LLAMA_FIELD(array, name, dtype, count)                                                \
  llama_input_vector(model, &llama_inputs_in(&model->inputs, pass).array->name, dtype, count, \
                     sizeof *(llama_inputs){0}.array)

static inline const nbk_view *llama_if_present(const nbk_view *view) {
  return nbk_view_is_present(view) ? view : NULL;
}

// Only one rank may add what the sum of the ranks' terms needs once, such as the residual.
static inline bool llama_is_first_rank(const llama_model *model) {
  return !model->options.team || model->options.team->rank == 0;
}

// With a team, sets `hidden` to the sum of every rank's `branch`.
bool llama_end_branch(const llama_model *model, const llama_rows *at);

nbk_matmul_options llama_linear_options(const llama_model *model, const llama_linear *linear,
                                        const nbk_view *norm);

// out = linear(norm(x))
bool llama_project(const llama_model *model, const nbk_view *out, const nbk_view *x,
                   const nbk_view *norm, const llama_linear *linear);

// hidden += linear(x), where each rank has some of the columns of x and of the weight.
bool llama_accumulate(const llama_model *model, const llama_rows *at, const nbk_view *x,
                      const llama_linear *linear);

bool llama_fit_matmul(uint64_t *most, const llama_model *model, const llama_linear *linear,
                      nbk_matmul_options options);
bool llama_fit_linear(uint64_t *most, const llama_model *model, const llama_linear *linear,
                      const nbk_view *norm);

// The first part of attention, which leaves Q in its buffer and K and V in the cache, and the rest.
bool llama_fill_cache(const llama_model *model, llama_pass pass, const llama_rows *at,
                      int64_t layer);
bool llama_attend(const llama_model *model, const llama_rows *at, int64_t layer);
bool llama_fit_attention(uint64_t *most, const llama_model *model, int64_t layer);

// The layer's MLP, or its experts.
bool llama_feed_forward(const llama_model *model, const llama_rows *at, int64_t layer);
bool llama_fit_feed_forward(uint64_t *most, const llama_model *model, int64_t layer);

#endif  // EXAMPLES_LLAMA_LAYER_H
