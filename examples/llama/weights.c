#include "examples/llama/weights.h"

#include <math.h>
#include <stdio.h>

#include "examples/llama/error.h"
#include "examples/llama/shard.h"

static bool load_mlp(const llama_loader *self, llama_mlp *out, const llama_config *config) {
  const int64_t unit = llama_mlp_unit(config, self->team ? self->team->ranks : 1);
  const int64_t width = config->width;
  const int64_t mlp = config->mlp_width;
  const llama_modules up = {.rows = {mlp}, width, config->mlp_bias, .axis = 0, {unit}};
  const llama_modules down = {.rows = {width}, mlp, config->mlp_bias, .axis = 1, {unit}};
  return llama_load_linear(self, &out->gate, "mlp.gate_proj", up) &&
         llama_load_linear(self, &out->up, "mlp.up_proj", up) &&
         llama_load_linear(self, &out->down, "mlp.down_proj", down);
}

static bool load_norms(const llama_loader *self, llama_layer *out, const llama_config *config) {
  const bool has_four = config->has.branch_norms;
  const bool has_both = config->experts.beside_mlp;
  const struct {
    bool is_there;
    nbk_view *weight;
    const char *name;
  } norms[] = {
      {true, &out->mixer_norm, "input_layernorm.weight"},
      {true, has_four ? &out->after_mixer : &out->mlp_norm, "post_attention_layernorm.weight"},
      {has_four, &out->mlp_norm, "pre_feedforward_layernorm.weight"},
      {has_four, &out->after_feed_forward, "post_feedforward_layernorm.weight"},
      {has_both, &out->experts.norm, "pre_feedforward_layernorm_2.weight"},
      {has_both, &out->after_mlp, "post_feedforward_layernorm_1.weight"},
      {has_both, &out->after_experts, "post_feedforward_layernorm_2.weight"}};
  for (size_t i = 0; i < sizeof norms / sizeof *norms; ++i) {
    if (norms[i].is_there)
      TRY(llama_load_norm(self, norms[i].weight, norms[i].name, config->width, config));
  }
  return true;
}

// The norm that applies it takes it from the host, and would take 0 for none.
static bool load_scale(const llama_loader *self, float *out) {
  nbk_view device, host;
  TRY(llama_load_vectors(self, &device, "layer_scalar", (llama_vectors){{1}, .factor = 1}));
  TRY_NBK(nbk_view_init(&host, out, NBK_F32, nbk_cpu(), 1, device.shape, NULL));
  TRY_NBK(nbk_copy(self->place->exec, &host, &device));
  TRY_NBK(nbk_synchronize(self->place->device, self->place->exec->stream));
  return *out != 0 || FAIL("%slayer_scalar is 0, which would erase every token", self->prefix);
}

static bool load_layer(const llama_loader *self, llama_layer *out, const llama_config *config,
                       int64_t index) {
  TRY(load_norms(self, out, config));
  TRY(llama_load_mixer(self, &out->mixer, config, index));
  if (config->has.layer_scale) TRY(load_scale(self, &out->scale));
  if (llama_has_mlp(config, index)) TRY(load_mlp(self, &out->mlp, config));
  return !llama_has_experts(config, index) || llama_load_experts(self, &out->experts, config);
}

// An overflow in a layer ends as NaN. One in the last norm could give infinite logits, which argmax
// takes for a forced token, so it is ruled out here: a normalised value is at most sqrt(width).
static bool load_last_norm(const llama_loader *self, nbk_view *out, const llama_config *config) {
  const int64_t width = config->width;
  const bool is_f16 = self->place->dtype == NBK_F16;
  const float limit = (is_f16 ? 65504 : 0x1p40F) / sqrtf((float)width);
  return llama_load_vectors(
             self, out, "model.norm.weight",
             (llama_vectors){{width}, .limit = limit, .offset = config->has.norm_offset}) ||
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
  TRY(load_last_norm(&self, &out->norm, config));
  out->layers = llama_allocate_array(place->pool, config->layers, sizeof *out->layers);
  TRY(out->layers);
  for (int i = 0; i < config->layers; ++i) {
    snprintf(self.prefix, sizeof self.prefix, "model.layers.%d.", i);
    TRY(load_layer(&self, &out->layers[i], config, i));
  }
  return !source || !source->finish || source->finish(source->context);
}
