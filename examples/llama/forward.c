// The forward pass: the embedding, the layers and the choice of tokens.
#include "examples/llama/layer.h"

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
  TRY(llama_project(model, &logits, hidden, &model->weights.norm, &model->weights.head));
  if (pass.choice == LLAMA_GREEDY)
    return succeeded(nbk_argmax(&model->exec, &chosen, &logits, NULL));

  const nbk_view seeds = LLAMA_FIELD(requests, seed, NBK_I64, count);
  const nbk_view positions = LLAMA_FIELD(requests, position, NBK_I32, count);
  const nbk_view temperature = LLAMA_FIELD(requests, temperature, NBK_F32, count);
  const nbk_view top_k = LLAMA_FIELD(requests, top_k, NBK_I32, count);
  const nbk_view top_p = LLAMA_FIELD(requests, top_p, NBK_F32, count);
  const nbk_sample_options options = {
      .struct_size = sizeof options, .temperature = &temperature, .top_k = &top_k, .top_p = &top_p};
  return succeeded(nbk_sample(&model->exec, &chosen, &logits, &seeds, &positions, &options));
}

// The part of a layer that is not needed to fill the cache.
static bool finish_layer(const llama_model *model, const llama_rows *at, int64_t layer) {
  return llama_attend(model, at, layer) && llama_feed_forward(model, at, layer);
}

bool llama_forward(const llama_model *model, llama_pass pass) {
  const int64_t last = model->config.layers - 1;
  const nbk_view tokens = LLAMA_FIELD(tokens, token, NBK_I32, pass.tokens);
  llama_rows at;
  TRY(llama_rows_of(&at, model, pass, pass.requests, pass.tokens));
  // Without overlap, so that every later op may take the inputs as constant.
  nbk_exec in_turn = model->exec;
  in_turn.flags = 0;
  TRY_NBK(nbk_embed(&in_turn, &at.hidden, &model->weights.embedding.weight, &tokens, NULL));
  for (int64_t i = 0; i < last; ++i)
    TRY(llama_fill_cache(model, pass, &at, i) && finish_layer(model, &at, i));
  TRY(llama_fill_cache(model, pass, &at, last));
  // The rest feeds only the logits, so it runs as a decode of the tokens that give them.
  if (pass.outputs == 0) return true;
  TRY(gather_outputs(model, pass));
  TRY(llama_rows_of(&at, model, pass, pass.outputs, pass.outputs));
  return finish_layer(model, &at, last) && choose_tokens(model, pass, &at.hidden);
}

bool llama_forward_workspace(const llama_model *model, uint64_t *bytes) {
  TRY_NBK(nbk_argmax_workspace(bytes, llama_max_outputs(&model->options), model->config.vocabulary,
                               NULL));
  for (int64_t i = 0; i < model->config.layers; ++i)
    TRY(llama_fit_attention(bytes, model, i) && llama_fit_feed_forward(bytes, model, i));
  return llama_fit_linear(bytes, model, &model->weights.head, &model->weights.norm);
}
