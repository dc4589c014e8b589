// The steps by which a stored tensor reaches the device and changes its format. Each only queues
// its work, and replaces the views by ones whose memory comes from `pool`.
#ifndef EXAMPLES_LLAMA_CONVERT_H
#define EXAMPLES_LLAMA_CONVERT_H

#include "examples/llama/pool.h"

typedef struct llama_placement {
  const nbk_exec *exec;
  nbk_device device;
  nbk_dtype dtype;   // Of the activations.
  llama_pool *pool;  // Owns what the model keeps.
} llama_placement;

// What to make of a plain matrix. Zeroed, it stays plain.
typedef struct llama_scheme {
  nbk_dtype codes;     // f8_e4m3 or i8, with a scale for each row, or i4.
  int64_t group_size;  // These two are for i4.
  bool symmetric;
} llama_scheme;

// The parts go one under the other.
bool llama_upload(const llama_placement *place, llama_pool *pool, nbk_quantized *out,
                  const nbk_quantized *parts, int count);

// Whether llama_convert has anything to do.
bool llama_needs_converting(const llama_placement *place, const nbk_quantized *matrix,
                            llama_scheme scheme);

// Quantizes a plain matrix on the device by the scheme, or else makes it contiguous in the
// activations' format. A quantized one stays as it is.
bool llama_convert(const llama_placement *place, llama_pool *pool, nbk_quantized *matrix,
                   llama_scheme scheme);

#endif  // EXAMPLES_LLAMA_CONVERT_H
