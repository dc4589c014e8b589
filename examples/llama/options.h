// How an engine is set up: its device, formats and sizes.
#ifndef EXAMPLES_LLAMA_OPTIONS_H
#define EXAMPLES_LLAMA_OPTIONS_H

#include <nibkern.h>

#include "examples/llama/team.h"

enum { LLAMA_PAGE_SIZE = 16, LLAMA_MAX_BATCH = 1024, LLAMA_MAX_GUESSES = 64 };

// Zero chooses the default, except for max_batch and max_length.
typedef struct llama_options {
  nbk_device device;
  nbk_dtype weights;       // bf16, f16, f8_e4m3, i8 or i4. By default, as stored.
  nbk_dtype kv;            // bf16, f16, f8_e4m3, i8 or u4. By default, the activations' format.
  int64_t max_batch;       // Requests at once.
  int64_t max_length;      // A request's prompt and generated tokens.
  int64_t pages;           // Of the cache. By default, enough for a batch of the longest requests.
  int64_t chunk;           // Tokens in one step. By default 2,048; at least llama_max_outputs.
  bool no_overlap;         // Launches each kernel only once the one before has ended.
  const llama_team *team;  // Makes the engine one rank of several, and must outlive it.
  nbk_dtype activations;   // bf16 or f16. By default that of 16-bit `weights`, or the config's.
  nbk_dtype v;             // V's format in the cache, where it is not `kv`.
  nbk_dtype head;          // As `weights`, for the output head. By default the same, but i8 for i4.
  int64_t group_size;      // Of i4: a multiple of 16. By default 32, or 128 if symmetric.
  bool symmetric;          // i4 has no zero points.
  // Of layers whose window is under max_length, in place of `pages`. By default, enough for the
  // windows of a batch and for one step, but no more than `pages`.
  int64_t window_pages;
  // Tokens that a step may guess by look-up and check, for all requests together. By default none.
  int64_t guesses;
} llama_options;

static inline int64_t llama_max_outputs(const llama_options *options) {
  return options->max_batch + options->guesses;
}

#endif  // EXAMPLES_LLAMA_OPTIONS_H
