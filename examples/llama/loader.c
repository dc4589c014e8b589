#include "examples/llama/loader.h"

#include <float.h>
#include <stdio.h>
#include <string.h>

#include "examples/llama/error.h"

// One tensor of each of the modules, borrowed from the source or received from rank 0.
typedef struct loan {
  int count;
  char names[LLAMA_MOST_JOINED][LLAMA_NAME_BYTES];  // Empty for a bias that there is not.
  nbk_quantized parts[LLAMA_MOST_JOINED];
  nbk_tensor backings[LLAMA_MOST_JOINED];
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
                   const llama_sections *sections, llama_scheme scheme) {
  if (!self->team) return true;
  nbk_quantized *tensor = &borrowed->parts[index];
  llama_placement place = *self->place;
  place.pool = &borrowed->pool;
  const bool quantizes = self->source && scheme.codes != NBK_DTYPE_NONE;
  return ((!quantizes || llama_quantize_matrix(&place, tensor, scheme)) &&
          (sections ? llama_take_sections(&place, self->team, tensor, sections)
                    : llama_take_shard(&place, self->team, tensor, axis, unit))) ||
         FAIL("%s among %d ranks: %s", borrowed->names[index], self->team->ranks, llama_error());
}

static bool borrow(const llama_loader *self, loan *out, const llama_modules *from,
                   const char *suffix, int32_t rank) {
  for (int i = 0; i < from->count; ++i) {
    char *name = out->names[out->count++];
    if (rank == 1 && i == 0 && from->first_lacks_bias) continue;
    const int64_t shape[] = {from->rows[i], from->columns};
    // A bias has no columns to divide.
    const int64_t unit = from->axis < rank ? from->units[i] : 0;
    snprintf(name, sizeof *out->names, "%s%s.%s", self->prefix, from->names[i], suffix);
    if (self->source)
      TRY(llama_read_tensor(self, &out->parts[i], &out->backings[i], name, rank, shape));
    TRY(divide(self, out, i, from->axis, unit, i == 0 ? from->sections : NULL,
               rank == 2 ? llama_scheme_of(self) : (llama_scheme){0}));
  }
  return true;
}

void llama_drop_scratch(const llama_loader *self, llama_pool *scratch, bool ok) {
  if (!ok) llama_pool_move(self->place->pool, scratch);
  llama_pool_free(scratch);
}

static void give_back(const llama_loader *self, loan *borrowed, bool ok) {
  llama_drop_scratch(self, &borrowed->pool, ok);
  for (int i = 0; i < borrowed->count; ++i) {
    if (*borrowed->names[i]) llama_release_tensor(self, &borrowed->backings[i], borrowed->names[i]);
  }
}

static bool joins_previous(const loan *borrowed, int index) {
  return borrowed->count == 0 ||
         llama_can_join(&borrowed->parts[index - 1], &borrowed->parts[index]);
}

// Puts the names of `count` stacked tensors before the error.
static bool blame(const loan *borrowed, int first, int count) {
  char names[LLAMA_MOST_JOINED * (LLAMA_NAME_BYTES + 8)] = "";
  for (int i = 0; i < count; ++i) {
    const size_t end = strlen(names);
    const char *joint = i + 1 == count ? " and " : ", ";
    snprintf(names + end, sizeof names - end, "%s%s", i ? joint : "", borrowed->names[first + i]);
  }
  return FAIL("%s%s: %s", names, count > 1 ? ", stacked" : "", llama_error());
}

static bool place_projection(const llama_loader *self, llama_projection *out, const loan *weights,
                             const loan *biases) {
  const llama_scheme scheme = self->team ? (llama_scheme){0} : llama_scheme_of(self);
  out->count = 0;
  for (int first = 0, end = 1; first < weights->count; first = end++) {
    llama_linear *part = &out->parts[out->count++];
    *part = (llama_linear){0};
    while (end < weights->count && joins_previous(weights, end) && joins_previous(biases, end))
      ++end;
    const int count = end - first;
    TRY(llama_place_matrix(self->place, &part->weight, &weights->parts[first], count, scheme) ||
        blame(weights, first, count));
    if (!*biases->names[first]) continue;
    TRY(llama_place_vector(self->place, &part->bias, &biases->parts[first], count, FLT_MAX) ||
        blame(biases, first, count));
  }
  return true;
}

bool llama_load_projection(const llama_loader *self, llama_projection *out,
                           const llama_modules *from) {
  loan weights = {0};
  loan biases = {0};
  const bool ok = borrow(self, &weights, from, "weight", 2) &&
                  (!from->has_bias || borrow(self, &biases, from, "bias", 1)) &&
                  place_projection(self, out, &weights, &biases);
  give_back(self, &weights, ok);
  give_back(self, &biases, ok);
  return ok;
}

bool llama_load_linear(const llama_loader *self, llama_linear *out, const char *name,
                       llama_modules shape) {
  llama_projection alone;
  shape.count = 1;
  shape.names[0] = name;
  TRY(llama_load_projection(self, &alone, &shape));
  *out = alone.parts[0];
  return true;
}

bool llama_load_values(const llama_loader *self, nbk_view *out, llama_pool *pool, const char *name,
                       llama_modules shape) {
  llama_loader as_stored = *self;
  llama_placement place = *self->place;
  loan one = {0};
  as_stored.format = NBK_DTYPE_NONE;
  place.pool = pool;
  shape.count = 1;
  shape.names[0] = name;
  const bool ok = borrow(&as_stored, &one, &shape, "weight", 2) &&
                  (llama_place_values(&place, out, one.parts) || blame(&one, 0, 1));
  give_back(self, &one, ok);
  return ok;
}

static bool place_vectors(const llama_loader *self, nbk_view *out, const nbk_quantized *stored,
                          llama_vectors shape) {
  TRY(llama_place_vector(self->place, out, stored, 1, shape.limit > 0 ? shape.limit : FLT_MAX));
  return (shape.offset == 0 && shape.factor == 0) ||
         llama_adjust_vector(self->place, out, shape.offset, shape.factor != 0 ? shape.factor : 1);
}

bool llama_load_vectors(const llama_loader *self, nbk_view *out, const char *name,
                        llama_vectors shape) {
  const int32_t rank = 1 + (shape.extents[1] > 0) + (shape.extents[2] > 0);
  loan one = {.count = 1};
  snprintf(one.names[0], sizeof *one.names, "%s%s", self->prefix, name);
  bool ok = !self->source ||
            (llama_read_tensor(self, one.parts, one.backings, one.names[0], rank, shape.extents) &&
             (!nbk_view_is_present(&one.parts->scales) ||
              FAIL("%s is quantized, which is not supported", one.names[0])));
  ok = ok && divide(self, &one, 0, 0, shape.unit, shape.sections, (llama_scheme){0}) &&
       (place_vectors(self, out, one.parts, shape) || blame(&one, 0, 1));
  give_back(self, &one, ok);
  return ok;
}
