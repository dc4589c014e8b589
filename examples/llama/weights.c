#include "examples/llama/weights.h"

#include <math.h>
#include <stdio.h>

#include "examples/llama/error.h"
#include "examples/llama/shard.h"

static bool load_norm(const llama_loader *self, nbk_view *out, const char *name, int64_t width) {
  return llama_load_vectors(self, out, name, (llama_vectors){.extents = {width}});
}

static bool load_attention(const llama_loader *self, llama_attention *out,
                           const llama_config *config, llama_units units) {
  const int64_t q = config->heads * config->head_size;
  const int64_t kv = config->kv_heads * config->head_size;
  const llama_modules qkv = {.count = 3,
                             .names = {"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"},
                             .rows = {q, kv, kv},
                             .columns = config->width,
                             .has_bias = config->qkv_bias,
                             .units = {units.query, units.kv, units.kv}};
  const llama_modules output = {
      .rows = {config->width}, q, config->output_bias, .axis = 1, {units.query}};
  TRY(llama_load_linears(self, out->qkv, &out->qkv_count, &qkv));
  if (config->qk_norm) {
    TRY(load_norm(self, &out->q_norm, "self_attn.q_norm.weight", config->head_size));
    TRY(load_norm(self, &out->k_norm, "self_attn.k_norm.weight", config->head_size));
  }
  if (config->sinks) {
    const llama_vectors sinks = {{config->heads}, .unit = units.query / config->head_size};
    TRY(llama_load_vectors(self, &out->sinks, "self_attn.sinks", sinks));
  }
  return llama_load_linear(self, &out->output, "self_attn.o_proj", output);
}

static bool load_mlp(const llama_loader *self, llama_mlp *out, const llama_config *config,
                     int64_t unit) {
  const int64_t width = config->width;
  const int64_t mlp = config->mlp_width;
  const llama_modules up = {.rows = {mlp}, width, config->mlp_bias, .axis = 0, {unit}};
  const llama_modules down = {.rows = {width}, mlp, config->mlp_bias, .axis = 1, {unit}};
  return llama_load_linear(self, &out->gate, "mlp.gate_proj", up) &&
         llama_load_linear(self, &out->up, "mlp.up_proj", up) &&
         llama_load_linear(self, &out->down, "mlp.down_proj", down);
}

static bool load_layer(const llama_loader *self, llama_layer *out, const llama_config *config,
                       int64_t index) {
  const llama_units units = llama_units_of(config, self->team ? self->team->ranks : 1);
  TRY(load_norm(self, &out->attention_norm, "input_layernorm.weight", config->width));
  TRY(load_attention(self, &out->attention, config, units));
  TRY(load_norm(self, &out->mlp_norm, "post_attention_layernorm.weight", config->width));
  return llama_has_experts(config, index) ? llama_load_experts(self, &out->experts, config)
                                          : load_mlp(self, &out->mlp, config, units.mlp);
}

// An overflow in a layer ends as NaN. One in the last norm could give infinite logits, which argmax
// takes for a forced token, so it is ruled out here: a normalised value is at most sqrt(width).
static bool load_last_norm(const llama_loader *self, nbk_view *out, int64_t width) {
  const bool is_f16 = self->place->dtype == NBK_F16;
  const float limit = (is_f16 ? 65504 : 0x1p40F) / sqrtf((float)width);
  return llama_load_vectors(self, out, "model.norm.weight",
                            (llama_vectors){{width}, .limit = limit}) ||
         FAIL("%s%s", llama_error(),
              is_f16 && nbk_view_is_present(out) ? "; --activations bf16 has more range" : "");
}

bool llama_load_weights(llama_weights *out, const llama_config *config, const llama_source *source,
                        const llama_placement *place, const llama_options *options) {
  const llama_team *team = options->team;
  if (team && team->rank != 0) source = NULL;
  llama_loader self = {source, place, team, options, .format = options->weights};
  const llama_loader for_head = {source, place, team, options, .format = options->head};
  // A step reads only a few rows of a table that is not the head, so quantizing it saves no time.
  const llama_loader as_stored = {source, place, team, options, .format = NBK_DTYPE_NONE};
  const llama_modules table = {.rows = {config->vocabulary}, .columns = config->width};
  const char *name = config->has_only_head ? "lm_head" : "model.embed_tokens";
  TRY(llama_load_linear(config->tied ? &for_head : &as_stored, &out->embedding, name, table));
  if (config->tied) {
    out->head = out->embedding;
  } else {
    TRY(llama_load_linear(&for_head, &out->head, "lm_head", table));
  }
  TRY(load_last_norm(&self, &out->norm, config->width));
  out->layers = llama_allocate_array(place->pool, config->layers, sizeof *out->layers);
  TRY(out->layers);
  for (int i = 0; i < config->layers; ++i) {
    snprintf(self.prefix, sizeof self.prefix, "model.layers.%d.", i);
    TRY(load_layer(&self, &out->layers[i], config, i));
  }
  return !source || !source->finish || source->finish(source->context);
}
