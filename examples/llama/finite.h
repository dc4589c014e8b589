// Finds the weights that are NaN, infinite or too large for the activations' format.
#ifndef EXAMPLES_LLAMA_FINITE_H
#define EXAMPLES_LLAMA_FINITE_H

#include "examples/llama/convert.h"

// Queues a pass over a converted matrix. `probes` has an f32 for each row, which is not finite if
// the row holds such a weight.
bool llama_probe_rows(const llama_placement *place, llama_pool *scratch, const nbk_view *probes,
                      const nbk_quantized *matrix);

// Fails, naming the row, if a probe of [rows] or [matrices, rows] is not finite. `matrix` is NULL,
// or then gets that row's matrix. This blocks.
bool llama_check_probes(const llama_placement *place, llama_pool *scratch, const nbk_view *probes,
                        int64_t *matrix);

// Fails, naming the element, if one is NaN or has a magnitude over `limit`. This blocks.
bool llama_check_magnitudes(const llama_placement *place, llama_pool *scratch,
                            const nbk_view *values, float limit);

#endif  // EXAMPLES_LLAMA_FINITE_H
