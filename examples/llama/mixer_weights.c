#include "examples/llama/mixer_weights.h"

#include "examples/llama/error.h"

static bool load_attention(const llama_loader *self, llama_mixer_weights *out,
                           const llama_config *config, llama_heads heads) {
  llama_attention *own = &out->attention;
  const int64_t unit = llama_query_unit(heads, self->team ? self->team->ranks : 1);
  const int64_t q_size = heads.size * (1 + config->has.attention_gate);
  const int64_t kv = heads.kv_count * heads.size;
  const llama_modules qkv = {.count = heads.k_is_v ? 2 : 3,
                             .names = {"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"},
                             .rows = {heads.count * q_size, kv, kv},
                             .columns = config->width,
                             .has_bias = config->qkv_bias,
                             .units = {unit * q_size, heads.size, heads.size}};
  const llama_modules output = {.rows = {config->width},
                                .columns = heads.count * heads.size,
                                .has_bias = config->output_bias,
                                .axis = 1,
                                .units = {unit * heads.size}};
  TRY(llama_load_projection(self, &out->input, &qkv));
  if (config->qk_norm) {
    TRY(llama_load_norm(self, &own->q_norm, "self_attn.q_norm.weight", heads.size, config));
    TRY(llama_load_norm(self, &own->k_norm, "self_attn.k_norm.weight", heads.size, config));
  }
  if (config->sinks) {
    const llama_vectors sinks = {{heads.count}, .unit = unit};
    TRY(llama_load_vectors(self, &own->sinks, "self_attn.sinks", sinks));
  }
  return llama_load_linear(self, &out->output, "self_attn.o_proj", output);
}

// Stacks [heads, rows, columns], which has any strides, as a batched matmul takes it.
static bool place_heads(const llama_placement *place, llama_pool *scratch, llama_linear *out,
                        const nbk_view *heads) {
  nbk_quantized stacked = {.struct_size = sizeof stacked};
  nbk_view *values = &stacked.codes;
  TRY(llama_allocate(scratch, values, heads->dtype, place->device, 3, heads->shape));
  TRY_NBK(nbk_cast(place->exec, values, heads, NULL));
  TRY_NBK(nbk_view_reshape(values, values, 2, (int64_t[]){-1, heads->shape[2]}));
  return llama_place_matrix(place, &out->weight, &stacked, 1, (llama_scheme){0});
}

// K's half is used transposed, which its scales' groups would not survive, so both halves are
// plain.
static bool load_kv_up(const llama_loader *self, llama_pool *scratch, llama_latent *out,
                       const llama_config *config) {
  const llama_latent_config *latent = &config->latent;
  const int64_t size = latent->nope_size + latent->v_size;
  nbk_view both;
  TRY(llama_load_values(
      self, &both, scratch, "self_attn.kv_b_proj",
      (llama_modules){.rows = {config->heads * size}, latent->rank, .units = {size}}));
  TRY_NBK(nbk_view_reshape(&both, &both, 3, (int64_t[]){-1, size, latent->rank}));
  nbk_view k = nbk_view_range(both, 1, 0, latent->nope_size);
  const nbk_view v = nbk_view_range(both, 1, latent->nope_size, latent->v_size);
  TRY_NBK(nbk_view_permute(&k, &k, (int32_t[]){0, 2, 1}));
  return place_heads(self->place, scratch, &out->k_up, &k) &&
         place_heads(self->place, scratch, &out->v_up, &v);
}

static bool load_latent(const llama_loader *self, llama_mixer_weights *out,
                        const llama_config *config) {
  const llama_latent_config *latent = &config->latent;
  llama_latent *own = &out->latent;
  const int64_t q_rank = latent->q_rank;
  const int64_t q_size = latent->nope_size + config->rope.size;
  const llama_modules input = {
      .count = 2,
      .names = {q_rank ? "self_attn.q_a_proj" : "self_attn.q_proj", "self_attn.kv_a_proj_with_mqa"},
      .rows = {q_rank ? q_rank : config->heads * q_size, config->head_size},
      .columns = config->width,
      .has_bias = config->qkv_bias,
      .units = {q_rank ? 0 : q_size},
      .first_lacks_bias = !q_rank};
  const llama_modules q_up = {.rows = {config->heads * q_size}, q_rank, .units = {q_size}};
  const llama_modules output = {.rows = {config->width},
                                .columns = config->heads * latent->v_size,
                                .has_bias = config->output_bias,
                                .axis = 1,
                                .units = {latent->v_size}};
  TRY(llama_load_projection(self, &out->input, &input));
  if (q_rank) {
    TRY(llama_load_norm(self, &own->q_norm, "self_attn.q_a_layernorm.weight", q_rank, config));
    TRY(llama_load_linear(self, &own->q_up, "self_attn.q_b_proj", q_up));
  }
  TRY(llama_load_norm(self, &own->kv_norm, "self_attn.kv_a_layernorm.weight", latent->rank,
                      config));
  llama_pool scratch = {0};
  const bool ok = load_kv_up(self, &scratch, own, config);
  llama_drop_scratch(self, &scratch, ok);
  return ok && llama_load_linear(self, &out->output, "self_attn.o_proj", output);
}

// Ranks divide it by K head, each with its V heads.
static bool load_delta(const llama_loader *self, llama_mixer_weights *out,
                       const llama_config *config) {
  const llama_delta_config *delta = &config->delta;
  llama_delta *own = &out->delta;
  const int64_t ratio = delta->v_heads / delta->k_heads;
  const int64_t v_rows = delta->v_heads * delta->v_size;
  const int64_t v_unit = ratio * delta->v_size;
  const int64_t channels = llama_delta_channels(delta);
  const llama_sections qkv = {delta->k_heads, {delta->k_size, delta->k_size, v_unit}};
  const llama_modules input = {.count = 4,
                               .names = {"linear_attn.in_proj_qkv", "linear_attn.in_proj_z",
                                         "linear_attn.in_proj_b", "linear_attn.in_proj_a"},
                               .rows = {channels, v_rows, delta->v_heads, delta->v_heads},
                               .columns = config->width,
                               .units = {0, v_unit, ratio, ratio},
                               .sections = &qkv};
  const llama_modules output = {.rows = {config->width}, v_rows, .axis = 1, .units = {v_unit}};
  const llama_vectors taps = {{channels, 1, delta->taps}, .sections = &qkv};
  const llama_vectors by_head = {{delta->v_heads}, .unit = ratio};
  TRY(llama_load_projection(self, &out->input, &input));
  TRY(llama_load_vectors(self, &own->taps, "linear_attn.conv1d.weight", taps));
  TRY_NBK(nbk_view_reshape(&own->taps, &own->taps, 2, (int64_t[]){-1, delta->taps}));
  TRY(llama_load_vectors(self, &own->a_log, "linear_attn.A_log", by_head));
  TRY(llama_load_vectors(self, &own->dt_bias, "linear_attn.dt_bias", by_head));
  TRY(llama_load_vectors(self, &own->norm, "linear_attn.norm.weight",
                         (llama_vectors){.extents = {delta->v_size}}));
  return llama_load_linear(self, &out->output, "linear_attn.out_proj", output);
}

bool llama_load_mixer(const llama_loader *loader, llama_mixer_weights *out,
                      const llama_config *config, int64_t layer) {
  if (config->delta.layers[layer]) return load_delta(loader, out, config);
  if (config->latent.rank > 0) return load_latent(loader, out, config);
  return load_attention(loader, out, config, llama_heads_of(config, config->full_attention[layer]));
}
