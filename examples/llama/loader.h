// Brings named weights from the source to the device, or with a team each rank's share of them.
#ifndef EXAMPLES_LLAMA_LOADER_H
#define EXAMPLES_LLAMA_LOADER_H

#include "examples/llama/matrix.h"
#include "examples/llama/options.h"
#include "examples/llama/shard.h"
#include "examples/llama/source.h"

enum { LLAMA_NAME_BYTES = 128, LLAMA_MOST_JOINED = 4 };

typedef struct llama_loader {
  const llama_source *source;  // NULL on every rank but the first.
  const llama_placement *place;
  const llama_team *team;
  const llama_options *options;
  nbk_dtype format;  // To give the matrices, or NBK_DTYPE_NONE to keep them as they are stored.
  char prefix[48];   // Of the names that the llama_load functions are given.
} llama_loader;

typedef struct llama_linear {
  nbk_weight weight;
  nbk_view bias;  // Zeroed if there is none.
} llama_linear;

// Modules that take the same input, such as Q, K and V, or any other alone.
typedef struct llama_modules {
  int count;
  const char *names[LLAMA_MOST_JOINED];
  int64_t rows[LLAMA_MOST_JOINED];
  int64_t columns;
  bool has_bias;
  int32_t axis;                      // Along which ranks divide the weights,
  int64_t units[LLAMA_MOST_JOINED];  // and in what units. With 0, every rank has all of one.
  const llama_sections *sections;    // Optional: the first module's, in place of its unit.
  bool first_lacks_bias;
} llama_modules;

// Their results lie side by side. Neighbours are joined into one linear where they can be.
typedef struct llama_projection {
  llama_linear parts[LLAMA_MOST_JOINED];
  int count;
} llama_projection;

bool llama_load_projection(const llama_loader *self, llama_projection *out,
                           const llama_modules *from);
bool llama_load_linear(const llama_loader *self, llama_linear *out, const char *name,
                       llama_modules shape);

// A matrix that the engine rearranges: dequantized, in the activations' format, and in the pool.
bool llama_load_values(const llama_loader *self, nbk_view *out, llama_pool *pool, const char *name,
                       llama_modules shape);

// A small tensor that is not quantized, such as a vector or one for each expert.
typedef struct llama_vectors {
  int64_t extents[3];  // Those past its rank are 0.
  int64_t unit;        // These two are as above, along the first axis.
  const llama_sections *sections;
  float limit;  // Of a magnitude. By default any finite one will do.
  // With either, it becomes (value + offset) * factor, in f32. Otherwise it keeps its format.
  float offset, factor;
} llama_vectors;

bool llama_load_vectors(const llama_loader *self, nbk_view *out, const char *name,
                        llama_vectors shape);

// The weight of a norm. Where the family adds 1 to it, that is done here, once.
static inline bool llama_load_norm(const llama_loader *self, nbk_view *out, const char *name,
                                   int64_t size, const llama_config *config) {
  return llama_load_vectors(self, out, name,
                            (llama_vectors){{size}, .offset = config->has.norm_offset});
}

// Frees the pool. After a failure that could wait for a rank that is gone, so the model keeps it.
void llama_drop_scratch(const llama_loader *self, llama_pool *scratch, bool ok);

// What `format` makes of a plain matrix.
llama_scheme llama_scheme_of(const llama_loader *self);

// Borrows a tensor by its full name, on the rank that has the source. Release it after a failure
// too.
bool llama_read_tensor(const llama_loader *self, nbk_quantized *out, nbk_tensor *backing,
                       const char *name, int32_t rank, const int64_t *shape);
void llama_release_tensor(const llama_loader *self, nbk_tensor *backing, const char *name);

#endif  // EXAMPLES_LLAMA_LOADER_H
