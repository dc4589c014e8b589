// The gated delta net, in one op: the convolution, the delta rule and the gated norm.
#include "examples/llama/layer.h"

// The next columns of the projection.
static nbk_view take_heads(const llama_model *model, const llama_rows *at, int64_t *column,
                           int64_t heads, int64_t size) {
  *column += heads * size;
  return llama_heads_in(at, model->projected, *column - heads * size, heads, size);
}

static bool store(const llama_model *model, llama_pass pass, const llama_rows *at, int64_t layer) {
  const llama_delta_config *delta = &model->config.delta;
  const llama_delta *weights = &model->weights.layers[layer].mixer.delta;
  const llama_memory *memory = &model->memories[layer];
  int64_t column = 0;
  const nbk_view q = take_heads(model, at, &column, delta->k_heads, delta->k_size);
  const nbk_view k = take_heads(model, at, &column, delta->k_heads, delta->k_size);
  const nbk_view v = take_heads(model, at, &column, delta->v_heads, delta->v_size);
  const nbk_view z = take_heads(model, at, &column, delta->v_heads, delta->v_size);
  const nbk_view b = llama_columns(at, model->projected, column, delta->v_heads);
  const nbk_view a = llama_columns(at, model->projected, column + delta->v_heads, delta->v_heads);
  const nbk_view out = llama_heads_in(at, model->mixed, 0, delta->v_heads, delta->v_size);

  const nbk_view start = LLAMA_FIELD(requests, start_state, NBK_I32, pass.requests);
  const nbk_view final = LLAMA_FIELD(requests, final_state, NBK_I32, pass.requests);
  const nbk_view kept = LLAMA_FIELD(tokens, kept_state, NBK_I32, pass.tokens);
  const nbk_view sequences =
      llama_input_vector(model, llama_inputs_in(&model->inputs, pass).sequence_starts, NBK_I32,
                         pass.requests + 1, sizeof(int32_t));
  const bool may_guess = model->options.guesses > 0 && pass.requests > 1;
  const nbk_state_batch batch = {
      .struct_size = sizeof batch,
      .start_slots = &start,
      .final_slots = &final,
      .query_starts = may_guess ? &sequences : llama_if_present(&at->query_starts),
      .kept_slots = may_guess ? &kept : NULL};

  const nbk_conv conv = {.struct_size = sizeof conv,
                         .weight = &weights->taps,
                         .states = &memory->conv_states,
                         .activation = NBK_ACTIVATION_SILU};
  const nbk_delta_rule_options options = {.struct_size = sizeof options,
                                          .flags = NBK_DELTA_CONSTANT_STATES,
                                          .a_log = &weights->a_log,
                                          .dt_bias = &weights->dt_bias,
                                          .conv = &conv,
                                          .norm = &weights->norm,
                                          .z = &z,
                                          .activation = NBK_ACTIVATION_SILU,
                                          .epsilon = model->config.epsilon};
  return succeeded(
      nbk_delta_rule(&model->exec, &out, &memory->states, &q, &k, &v, &a, &b, &batch, &options));
}

const llama_mixer llama_delta_mixer = {store, .handover = offsetof(llama_model, mixed)};
