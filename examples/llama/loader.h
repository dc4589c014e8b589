// Brings named weights from the source to the device, or with a team each rank's share of them.
#ifndef EXAMPLES_LLAMA_LOADER_H
#define EXAMPLES_LLAMA_LOADER_H

#include "examples/llama/matrix.h"
#include "examples/llama/options.h"
#include "examples/llama/source.h"

enum { LLAMA_NAME_BYTES = 128 };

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

// Modules that take the same input: Q, K and V, or any other alone.
typedef struct llama_modules {
  int count;
  const char *names[3];
  int64_t rows[3];
  int64_t columns;
  bool has_bias;
  int32_t axis;      // Along which ranks divide the weights,
  int64_t units[3];  // and in what units. With 0, every rank has all of one.
} llama_modules;

// Joins the modules into one linear where it can. `count` gets the number of those in `out`.
bool llama_load_linears(const llama_loader *self, llama_linear *out, int *count,
                        const llama_modules *from);
bool llama_load_linear(const llama_loader *self, llama_linear *out, const char *name,
                       llama_modules shape);

// A vector, or one for each expert. It keeps its format.
typedef struct llama_vectors {
  int64_t extents[2];  // The second is 0 for one vector.
  int64_t unit;        // As above, along the first axis.
  float limit;         // Of a magnitude. By default any finite one will do.
} llama_vectors;

bool llama_load_vectors(const llama_loader *self, nbk_view *out, const char *name,
                        llama_vectors shape);

// What `format` makes of a plain matrix.
llama_scheme llama_scheme_of(const llama_loader *self);

// Borrows a tensor by its full name, on the rank that has the source. Release it after a failure
// too.
bool llama_read_tensor(const llama_loader *self, nbk_quantized *out, nbk_tensor *backing,
                       const char *name, int32_t rank, const int64_t *shape);
void llama_release_tensor(const llama_loader *self, nbk_tensor *backing, const char *name);

#endif  // EXAMPLES_LLAMA_LOADER_H
