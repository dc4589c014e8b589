// Whether several ranks compute what one does. These may run on any thread, so they fail as the
// engine does instead of asserting.
#ifndef TESTS_MODELS_LLAMA_AGREEMENT_H
#define TESTS_MODELS_LLAMA_AGREEMENT_H

#include "tests/models/random_llama.h"

typedef struct ranks_case {
  const char *name;
  int32_t ranks;
  int64_t width, heads, kv_heads, mlp_width;
  nbk_dtype weights;
  random_storage storage;
  // In place of each MLP. Every token takes them all, so that no near tie can part the results.
  int64_t experts;
} ranks_case;

// Ends at one with no name.
extern const ranks_case agreement_cases[];

// Opens a case's model, alone if `team` is NULL. Only rank 0 is given a source.
bool open_ranks_case(llama_engine **out, const ranks_case *which, nbk_device device,
                     const llama_team *team);

// Every rank calls this. It serves a few requests with the team, and then the same tokens alone.
bool agrees_with_one_rank(const ranks_case *which, nbk_device device, const llama_team *team);

// Every rank calls this. Requests' logits must have the same bits when all their prompts share a
// step, as when each is served alone and in small chunks. It takes up to four ranks.
bool keeps_bits_in_any_batch(nbk_device device, const llama_team *team);

#endif  // TESTS_MODELS_LLAMA_AGREEMENT_H
