// The schemes of `nibkern quantize`, as the compressed-tensors layout stores and names them.
#ifndef TOOLS_CLI_SCHEME_H
#define TOOLS_CLI_SCHEME_H

#include <nibkern.h>

typedef struct scheme {
  const char *name;
  nbk_dtype dtype;
  bool grouped_by_default;     // With zero points too.
  bool quantizes_activations;  // The engine does that, with a scale for each token.
} scheme;

// NULL if there is none of that name.
const scheme *find_scheme(const char *name);

// Integers are "pack-quantized": offset to be unsigned, in rows of 32-bit words.
bool scheme_is_packed(const scheme *self);

// The bytes of a stored row of `width` codes.
int64_t scheme_row_bytes(const scheme *self, int64_t width);

// Turns nbk_quantize's codes, in rows of scheme_row_bytes, into stored ones.
void scheme_store_rows(const scheme *self, uint8_t *codes, int64_t rows, int64_t width);

// Packs the signed zero points of `rows` rows down the columns, eight rows to a row of words.
void scheme_store_zero_points(uint32_t *words, const int8_t *zero_points, int64_t rows,
                              int64_t groups);

#endif  // TOOLS_CLI_SCHEME_H
