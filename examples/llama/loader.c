#include "examples/llama/loader.h"

#include <float.h>
#include <stdio.h>

#include "examples/llama/error.h"
#include "examples/llama/shard.h"

// One tensor of each of the modules, borrowed from the source or received from rank 0.
typedef struct loan {
  int count;
  char names[3][LLAMA_NAME_BYTES];
  nbk_quantized parts[3];
  nbk_tensor backings[3];
  llama_pool pool;
} loan;

llama_scheme llama_scheme_of(const llama_loader *self) {
  if (self->format == self->place->dtype) return (llama_scheme){0};
  return (llama_scheme){self->format, self->options->group_size, self->options->symmetric};
}

bool llama_read_tensor(const llama_loader *self, nbk_quantized *out, nbk_tensor *backing,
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

void llama_release_tensor(const llama_loader *self, nbk_tensor *backing, const char *name) {
  nbk_tensor_destroy(backing);
  if (self->source && self->source->release) self->source->release(self->source->context, name);
}

// Rank 0 quantizes before it scatters, so that the scales do not depend on the count of ranks.
static bool divide(const llama_loader *self, loan *borrowed, int index, int32_t axis, int64_t unit,
                   llama_scheme scheme) {
  if (!self->team) return true;
  nbk_quantized *tensor = &borrowed->parts[index];
  llama_placement place = *self->place;
  place.pool = &borrowed->pool;
  const bool quantizes = self->source && scheme.codes != NBK_DTYPE_NONE;
  return ((!quantizes || llama_quantize_matrix(&place, tensor, scheme)) &&
          llama_take_shard(&place, self->team, tensor, axis, unit)) ||
         FAIL("%s among %d ranks: %s", borrowed->names[index], self->team->ranks, llama_error());
}

static bool borrow(const llama_loader *self, loan *out, const llama_modules *from,
                   const char *suffix, int32_t rank) {
  for (int i = 0; i < from->count; ++i) {
    char *name = out->names[out->count++];
    const int64_t shape[] = {from->rows[i], from->columns};
    // A bias has no columns to divide.
    const int64_t unit = from->axis < rank ? from->units[i] : 0;
    snprintf(name, sizeof *out->names, "%s%s.%s", self->prefix, from->names[i], suffix);
    if (self->source)
      TRY(llama_read_tensor(self, &out->parts[i], &out->backings[i], name, rank, shape));
    TRY(divide(self, out, i, from->axis, unit,
               rank == 2 ? llama_scheme_of(self) : (llama_scheme){0}));
  }
  return true;
}

static void give_back(const llama_loader *self, loan *borrowed, bool ok) {
  // After a failure, freeing device memory could wait for a rank that is gone.
  if (!ok) llama_pool_move(self->place->pool, &borrowed->pool);
  llama_pool_free(&borrowed->pool);
  for (int i = 0; i < borrowed->count; ++i)
    llama_release_tensor(self, &borrowed->backings[i], borrowed->names[i]);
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

static bool place_linears(const llama_loader *self, llama_linear *out, int *count,
                          const loan *weights, const loan *biases) {
  const llama_scheme scheme = self->team ? (llama_scheme){0} : llama_scheme_of(self);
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

bool llama_load_linears(const llama_loader *self, llama_linear *out, int *count,
                        const llama_modules *from) {
  loan weights = {0};
  loan biases = {0};
  const bool ok = borrow(self, &weights, from, "weight", 2) &&
                  (!from->has_bias || borrow(self, &biases, from, "bias", 1)) &&
                  place_linears(self, out, count, &weights, &biases);
  give_back(self, &weights, ok);
  give_back(self, &biases, ok);
  return ok;
}

bool llama_load_linear(const llama_loader *self, llama_linear *out, const char *name,
                       llama_modules shape) {
  int count;
  shape.count = 1;
  shape.names[0] = name;
  return llama_load_linears(self, out, &count, &shape);
}

bool llama_load_vectors(const llama_loader *self, nbk_view *out, const char *name,
                        llama_vectors shape) {
  const int32_t rank = shape.extents[1] > 0 ? 2 : 1;
  loan one = {.count = 1};
  snprintf(one.names[0], sizeof *one.names, "%s%s", self->prefix, name);
  bool ok = !self->source ||
            (llama_read_tensor(self, one.parts, one.backings, one.names[0], rank, shape.extents) &&
             (!nbk_view_is_present(&one.parts->scales) ||
              FAIL("%s is quantized, which is not supported", one.names[0])));
  ok = ok && divide(self, &one, 0, 0, shape.unit, (llama_scheme){0}) &&
       (llama_place_vector(self->place, out, one.parts, 1,
                           shape.limit > 0 ? shape.limit : FLT_MAX) ||
        blame(&one, 0, 1));
  give_back(self, &one, ok);
  return ok;
}
