// The ops of a layer. A mixer and layer_mlp.c each add a branch to the hidden state, and layer.c
// has what they share. A llama_fit function raises `most` to the workspace that its part needs in
// any pass.
#ifndef EXAMPLES_LLAMA_LAYER_H
#define EXAMPLES_LLAMA_LAYER_H

#include "examples/llama/model.h"

// The part of a pass that an op works on: some requests, in the first rows of every buffer.
typedef struct llama_rows {
  int64_t count;
  nbk_view hidden;
  nbk_page_table tables[LLAMA_MAX_TABLES];
  nbk_view query_starts;  // Absent if the requests have equal shares of the rows.
  int64_t bound;          // The pass's.
} llama_rows;

// For the first `requests` of the pass, which have the first `rows` of the buffers.
bool llama_rows_of(llama_rows *out, const llama_model *model, llama_pass pass, int64_t requests,
                   int64_t rows);

static inline nbk_view llama_columns(const llama_rows *at, nbk_view buffer, int64_t first,
                                     int64_t count) {
  return nbk_view_range(nbk_view_range(buffer, 0, 0, at->count), 1, first, count);
}

// The columns from `first` on, as [rows, heads, size].
nbk_view llama_heads_in(const llama_rows *at, nbk_view buffer, int64_t first, int64_t heads,
                        int64_t size);

nbk_view llama_input_vector(const llama_model *model, void *first, nbk_dtype dtype, int64_t count,
                            int64_t stride_bytes);

// A field of the first `count` of the pass's tokens or requests.
#define LLAMA_FIELD(array, name, dtype, count)                                                \
  llama_input_vector(model, &llama_inputs_in(&model->inputs, pass).array->name, dtype, count, \
                     sizeof *(llama_inputs){0}.array)

static inline const nbk_view *llama_if_present(const nbk_view *view) {
  return nbk_view_is_present(view) ? view : NULL;
}

// out = (norm(result) + residual) * scale, where the result is the sum of the ranks' terms. What is
// NULL or 0 is left out, and only a branch with a norm has a scale.
typedef struct llama_branch {
  nbk_view out;
  const nbk_view *residual;
  const nbk_view *norm;
  float scale;
} llama_branch;

// Where a branch's last op puts this rank's term, and the residual that it adds to that, or NULL.
nbk_view llama_term_of(const llama_model *model, const llama_branch *branch);
const nbk_view *llama_term_residual(const llama_model *model, const llama_branch *branch);

// Makes `out` of that term.
bool llama_end_branch(const llama_model *model, const llama_branch *branch);

// The same for a result that is whole on every rank. The branch has a norm.
bool llama_normalize(const llama_model *model, const nbk_exec *exec, const llama_branch *branch,
                     const nbk_view *result);

// Ends a branch in linear(x), where each rank has some of the columns of `buffer` and the weight.
bool llama_accumulate(const llama_model *model, const llama_rows *at, const llama_branch *branch,
                      nbk_view buffer, const llama_linear *linear);

nbk_matmul_options llama_linear_options(const llama_model *model, const llama_linear *linear,
                                        const nbk_view *norm);

// Writes linear(norm(hidden)) to the columns of `buffer` from the first on, for each of the
// linears.
bool llama_project(const llama_model *model, const llama_rows *at, nbk_view buffer,
                   const nbk_view *norm, const llama_linear *linears, int count);

bool llama_fit_matmul(uint64_t *most, const llama_model *model, const llama_linear *linear,
                      nbk_matmul_options options);
bool llama_fit_linears(uint64_t *most, const llama_model *model, const nbk_view *norm,
                       const llama_linear *linears, int count);

// What a layer's first branch does between its two projections: from model->projected to
// model->mixed.
typedef struct llama_mixer {
  // The part that every token needs, since it writes the cache or the state.
  bool (*store)(const llama_model *model, llama_pass pass, const llama_rows *at, int64_t layer);
  size_t handover;  // The offset in llama_model of the one buffer that the rest takes from that.
  // The rest, and its workspace. NULL if there is none.
  bool (*attend)(const llama_model *model, const llama_rows *at, int64_t layer);
  bool (*fit)(uint64_t *most, const llama_model *model, int64_t layer);
  // Both parts as one op, for when they have the same rows. NULL if there is none.
  bool (*store_and_attend)(const llama_model *model, llama_pass pass, const llama_rows *at,
                           int64_t layer);
} llama_mixer;

extern const llama_mixer llama_attention_mixer, llama_latent_mixer, llama_delta_mixer;

// What MLA shares with other attention. The rotation has no q yet.
nbk_rope llama_rotation(const llama_model *model, llama_pass pass, int64_t layer);
nbk_attention_options llama_attention_options(const llama_model *model, const llama_rows *at,
                                              int64_t layer);
bool llama_fit_attention(uint64_t *most, const llama_model *model, int64_t layer, nbk_view queries);

// The layer's MLP, its experts, or both.
bool llama_feed_forward(const llama_model *model, const llama_rows *at, int64_t layer);
bool llama_fit_feed_forward(uint64_t *most, const llama_model *model, int64_t layer);

#endif  // EXAMPLES_LLAMA_LAYER_H
