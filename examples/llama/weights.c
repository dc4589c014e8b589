#include "examples/llama/weights.h"

#include <float.h>
#include <math.h>
#include <stdio.h>

#include "examples/llama/error.h"
#include "examples/llama/shard.h"

typedef struct loader {
  const llama_source *source;  // NULL on every rank but the first.
  const llama_placement *place;
  const llama_team *team;
  const llama_options *options;
  nbk_dtype format;  // To give the matrices, or NBK_DTYPE_NONE to keep them as they are stored.
  char prefix[48];
} loader;

// Modules that take the same input: Q, K and V, or any other alone.
typedef struct modules {
  int count;
  const char *names[3];
  int64_t rows[3];
  int64_t columns;
  bool has_bias;
  int32_t axis;      // Along which ranks divide the weights,
  int64_t units[3];  // and in what units. With 0, every rank has all of one.
} modules;

// One tensor of each of those modules, borrowed from the source or received from rank 0.
typedef struct loan {
  int count;
  char names[3][128];
  nbk_quantized parts[3];
  nbk_tensor backings[3];
  llama_pool pool;
} loan;

static llama_scheme scheme_of(const loader *self) {
  if (self->format == self->place->dtype) return (llama_scheme){0};
  return (llama_scheme){self->format, self->options->group_size, self->options->symmetric};
}

static bool read_tensor(const loader *self, nbk_quantized *out, nbk_tensor *backing,
                        const char *name, int32_t rank, const int64_t *shape) {
  out->struct_size = sizeof *out;
  TRY(self->source->load(self->source->context, out, backing, name, rank, shape));
  const nbk_dtype dtype = out->codes.dtype;
  if (nbk_view_is_present(&out->scales)) {
    if (rank == 1) return FAIL("%s is a quantized vector, which is not supported", name);
    return self->format == NBK_DTYPE_NONE || FAIL("%s is already quantized", name);
  }
  return dtype == NBK_F32 || dtype == NBK_F16 || dtype == NBK_BF16 ||
         FAIL("%s is %s with no scales, which is not supported", name, nbk_dtype_name(dtype));
}

// Rank 0 quantizes before it scatters, so that the scales do not depend on the count of ranks.
static bool divide(const loader *self, llama_pool *pool, nbk_quantized *tensor, int32_t axis,
                   int64_t unit) {
  llama_placement place = *self->place;
  place.pool = pool;
  if (self->source && tensor->codes.rank == 2 && scheme_of(self).codes != NBK_DTYPE_NONE) {
    TRY(llama_quantize_matrix(&place, tensor, scheme_of(self)));
  }
  return llama_take_shard(&place, self->team, tensor, axis, unit);
}

static bool borrow(const loader *self, loan *out, const modules *from, const char *suffix,
                   int32_t rank) {
  for (int i = 0; i < from->count; ++i) {
    char *name = out->names[out->count++];
    const int64_t shape[] = {from->rows[i], from->columns};
    // A bias has no columns to divide.
    const int64_t unit = from->axis < rank ? from->units[i] : 0;
    snprintf(name, sizeof *out->names, "%s%s.%s", self->prefix, from->names[i], suffix);
    if (self->source) TRY(read_tensor(self, &out->parts[i], &out->backings[i], name, rank, shape));
    if (self->team && !divide(self, &out->pool, &out->parts[i], from->axis, unit)) {
      return FAIL("%s among %d ranks: %s", name, self->team->ranks, llama_error());
    }
  }
  return true;
}

static void give_back(const loader *self, loan *borrowed, bool ok) {
  // After a failure, freeing device memory could wait for a rank that is gone.
  if (!ok) llama_pool_move(self->place->pool, &borrowed->pool);
  llama_pool_free(&borrowed->pool);
  for (int i = 0; self->source && i < borrowed->count; ++i) {
    nbk_tensor_destroy(&borrowed->backings[i]);
    if (self->source->release) self->source->release(self->source->context, borrowed->names[i]);
  }
}

static bool can_join(const loan *borrowed) {
  for (int i = 1; i < borrowed->count; ++i) {
    if (!llama_can_join(&borrowed->parts[0], &borrowed->parts[i])) return false;
  }
  return true;
}

// Puts the names of `count` stacked tensors before the error.
static bool blame(const loan *borrowed, int first, int count) {
  if (count == 1) return FAIL("%s: %s", borrowed->names[first], llama_error());
  return FAIL("%s, %s and %s, stacked: %s", borrowed->names[0], borrowed->names[1],
              borrowed->names[2], llama_error());
}

static bool place_linears(const loader *self, llama_linear *out, int *count, const loan *weights,
                          const loan *biases) {
  const llama_scheme scheme = self->team ? (llama_scheme){0} : scheme_of(self);
  const int joined = can_join(weights) && can_join(biases) ? weights->count : 1;
  *count = weights->count / joined;
  for (int i = 0; i < *count; ++i) {
    TRY(llama_place_matrix(self->place, &out[i].weight, &weights->parts[i], joined, scheme) ||
        blame(weights, i, joined));
    if (biases->count == 0) continue;
    TRY(llama_place_vector(self->place, &out[i].bias, &biases->parts[i], joined, FLT_MAX) ||
        blame(biases, i, joined));
  }
  return true;
}

static bool load_linears(const loader *self, llama_linear *out, int *count, const modules *from) {
  loan weights = {0};
  loan biases = {0};
  const bool ok = borrow(self, &weights, from, "weight", 2) &&
                  (!from->has_bias || borrow(self, &biases, from, "bias", 1)) &&
                  place_linears(self, out, count, &weights, &biases);
  give_back(self, &weights, ok);
  give_back(self, &biases, ok);
  return ok;
}

static bool load_linear(const loader *self, llama_linear *out, const char *name, modules shape) {
  int count;
  shape.count = 1;
  shape.names[0] = name;
  return load_linears(self, out, &count, &shape);
}

static bool load_norm(const loader *self, nbk_view *out, const char *name, int64_t width,
                      float limit) {
  loan weight = {0};
  const bool ok =
      borrow(self, &weight, &(modules){1, {name}, .rows = {width}}, "weight", 1) &&
      (llama_place_vector(self->place, out, weight.parts, 1, limit) || blame(&weight, 0, 1));
  give_back(self, &weight, ok);
  return ok;
}

static bool load_layer(const loader *self, llama_layer *out, const llama_config *config) {
  const int64_t width = config->width;
  const int64_t mlp = config->mlp_width;
  const int64_t q = config->heads * config->head_size;
  const int64_t kv = config->kv_heads * config->head_size;
  const llama_units units = llama_units_of(config, self->team ? self->team->ranks : 1);
  const modules qkv = {.count = 3,
                       .names = {"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"},
                       .rows = {q, kv, kv},
                       .columns = width,
                       .has_bias = config->qkv_bias,
                       .units = {units.query, units.kv, units.kv}};
  const modules output = {.rows = {width}, q, config->output_bias, .axis = 1, {units.query}};
  const modules up = {.rows = {mlp}, width, config->mlp_bias, .axis = 0, {units.mlp}};
  const modules down = {.rows = {width}, mlp, config->mlp_bias, .axis = 1, {units.mlp}};
  TRY(load_norm(self, &out->attention_norm, "input_layernorm", width, FLT_MAX));
  TRY(load_linears(self, out->qkv, &out->qkv_count, &qkv));
  TRY(load_linear(self, &out->output, "self_attn.o_proj", output));
  TRY(load_norm(self, &out->mlp_norm, "post_attention_layernorm", width, FLT_MAX));
  TRY(load_linear(self, &out->gate, "mlp.gate_proj", up));
  TRY(load_linear(self, &out->up, "mlp.up_proj", up));
  return load_linear(self, &out->down, "mlp.down_proj", down);
}

// An overflow in a layer ends as NaN. One in the last norm could give infinite logits, which argmax
// takes for a forced token, so it is ruled out here: a normalised value is at most sqrt(width).
static bool load_last_norm(const loader *self, nbk_view *out, int64_t width) {
  const bool is_f16 = self->place->dtype == NBK_F16;
  const float limit = (is_f16 ? 65504 : 0x1p40F) / sqrtf((float)width);
  return load_norm(self, out, "model.norm", width, limit) ||
         FAIL("%s%s", llama_error(),
              is_f16 && nbk_view_is_present(out) ? "; --activations bf16 has more range" : "");
}

bool llama_load_weights(llama_weights *out, const llama_config *config, const llama_source *source,
                        const llama_placement *place, const llama_options *options) {
  const llama_team *team = options->team;
  if (team && team->rank != 0) source = NULL;
  loader self = {source, place, team, options, .format = options->weights};
  const loader for_head = {source, place, team, options, .format = options->head};
  // A step reads only a few rows of a table that is not the head, so quantizing it saves no time.
  const loader as_stored = {source, place, team, options, .format = NBK_DTYPE_NONE};
  const modules table = {.rows = {config->vocabulary}, .columns = config->width};
  const char *name = config->has_only_head ? "lm_head" : "model.embed_tokens";
  TRY(load_linear(config->tied ? &for_head : &as_stored, &out->embedding, name, table));
  if (config->tied) {
    out->head = out->embedding;
  } else {
    TRY(load_linear(&for_head, &out->head, "lm_head", table));
  }
  TRY(load_last_norm(&self, &out->norm, config->width));
  out->layers = llama_allocate_array(place->pool, config->layers, sizeof *out->layers);
  TRY(out->layers);
  for (int i = 0; i < config->layers; ++i) {
    snprintf(self.prefix, sizeof self.prefix, "model.layers.%d.", i);
    TRY(load_layer(&self, &out->layers[i], config));
  }
  return !source || !source->finish || source->finish(source->context);
}
