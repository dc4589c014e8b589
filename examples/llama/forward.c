// The forward pass: the embedding, the layers and the choice of tokens.
#include <math.h>

#include "examples/llama/layer.h"

static const llama_mixer *mixer_of(const llama_model *model, int64_t layer) {
  if (model->config.delta.layers[layer]) return &llama_delta_mixer;
  return model->config.latent.rank > 0 ? &llama_latent_mixer : &llama_attention_mixer;
}

static bool copy_row(const llama_model *model, const nbk_view *matrix, int64_t to, int64_t from) {
  const nbk_view out = nbk_view_range(*matrix, 0, to, 1);
  const nbk_view in = nbk_view_range(*matrix, 0, from, 1);
  return succeeded(nbk_cast(&model->exec, &out, &in, NULL));
}

// Moves the last token of each output to that output's row.
static bool gather_outputs(const llama_model *model, llama_pass pass, const llama_mixer *mixer) {
  const nbk_view *handover = (const nbk_view *)((const char *)model + mixer->handover);
  const int32_t *starts = llama_inputs_in(&model->host_inputs, pass).query_starts;
  for (int64_t i = 0; i < pass.outputs; ++i) {
    const int64_t last = starts[i + 1] - 1;
    if (last == i) continue;
    TRY(copy_row(model, &model->hidden, i, last) && copy_row(model, handover, i, last));
  }
  return true;
}

static bool choose_tokens(const llama_model *model, llama_pass pass, const nbk_view *hidden) {
  if (model->mark) model->mark(model->exec.stream);
  const int64_t count = pass.outputs;
  const nbk_view logits = nbk_view_range(model->logits, 0, 0, count);
  const nbk_view chosen = nbk_view_range(model->results, 0, 1, count);
  const llama_linear *head = &model->weights.head;
  nbk_matmul_options capped = llama_linear_options(model, head, &model->weights.norm);
  capped.limit = model->config.logit_cap;
  if (capped.limit > 0) capped.activation = NBK_ACTIVATION_SOFT_CAP;
  TRY_NBK(nbk_matmul(&model->exec, &logits, hidden, &head->weight, &capped));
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

static bool begin_layer(const llama_model *model, const llama_rows *at, int64_t layer) {
  if (model->mark) model->mark(model->exec.stream);
  const llama_layer *weights = &model->weights.layers[layer];
  const llama_projection *input = &weights->mixer.input;
  return llama_project(model, at, model->projected, &weights->mixer_norm, input->parts,
                       input->count);
}

static bool attend(const llama_model *model, const llama_rows *at, int64_t layer) {
  const llama_mixer *mixer = mixer_of(model, layer);
  return !mixer->attend || mixer->attend(model, at, layer);
}

static bool mix(const llama_model *model, llama_pass pass, const llama_rows *at, int64_t layer) {
  const llama_mixer *mixer = mixer_of(model, layer);
  if (mixer->store_and_attend) return mixer->store_and_attend(model, pass, at, layer);
  return mixer->store(model, pass, at, layer) && attend(model, at, layer);
}

static bool finish_layer(const llama_model *model, const llama_rows *at, int64_t layer) {
  const llama_layer *weights = &model->weights.layers[layer];
  const llama_branch branch = {at->hidden, &at->hidden,
                               .norm = llama_if_present(&weights->after_mixer)};
  return llama_accumulate(model, at, &branch, model->mixed, &weights->mixer.output) &&
         llama_feed_forward(model, at, layer);
}

static bool embed(const llama_model *model, llama_pass pass, const nbk_view *hidden) {
  const llama_config *config = &model->config;
  const nbk_view tokens = LLAMA_FIELD(tokens, token, NBK_I32, pass.tokens);
  const nbk_embed_options options = {
      sizeof options, .scale = config->has.embedding_scale ? sqrtf((float)config->width) : 0};
  // Without overlap, so that every later op may take the inputs as constant.
  nbk_exec in_turn = model->exec;
  in_turn.flags = 0;
  return succeeded(
      nbk_embed(&in_turn, hidden, &model->weights.embedding.weight, &tokens, &options));
}

bool llama_forward(const llama_model *model, llama_pass pass) {
  const int64_t last = model->config.layers - 1;
  llama_rows at;
  TRY(llama_rows_of(&at, model, pass, pass.requests, pass.tokens));
  TRY(embed(model, pass, &at.hidden));
  for (int64_t i = 0; i < last + llama_is_decode(pass); ++i)
    TRY(begin_layer(model, &at, i) && mix(model, pass, &at, i) && finish_layer(model, &at, i));
  if (llama_is_decode(pass)) return choose_tokens(model, pass, &at.hidden);
  TRY(begin_layer(model, &at, last) && mixer_of(model, last)->store(model, pass, &at, last));
  // The rest feeds only the logits, so it runs as a decode of the tokens that give them.
  if (pass.outputs == 0) return true;
  TRY(gather_outputs(model, pass, mixer_of(model, last)));
  TRY(llama_rows_of(&at, model, pass, pass.outputs, pass.outputs));
  return attend(model, &at, last) && finish_layer(model, &at, last) &&
         choose_tokens(model, pass, &at.hidden);
}

static bool fit_layer(uint64_t *most, const llama_model *model, int64_t layer) {
  const llama_layer *weights = &model->weights.layers[layer];
  const llama_projection *input = &weights->mixer.input;
  const llama_mixer *mixer = mixer_of(model, layer);
  return llama_fit_linears(most, model, &weights->mixer_norm, input->parts, input->count) &&
         (!mixer->fit || mixer->fit(most, model, layer)) &&
         llama_fit_linears(most, model, NULL, &weights->mixer.output, 1) &&
         llama_fit_feed_forward(most, model, layer);
}

bool llama_forward_workspace(const llama_model *model, uint64_t *bytes) {
  TRY_NBK(nbk_argmax_workspace(bytes, llama_max_outputs(&model->options), model->config.vocabulary,
                               NULL));
  for (int64_t i = 0; i < model->config.layers; ++i) TRY(fit_layer(bytes, model, i));
  return llama_fit_linears(bytes, model, &model->weights.norm, &model->weights.head, 1);
}
