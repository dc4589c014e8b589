// Whether the engine computes what transformers did, on the models that write_families.py and
// write_gguf.py wrote.
// This may run on any thread, so it fails as the engine does instead of asserting.
#ifndef TESTS_MODELS_LLAMA_FAMILIES_H
#define TESTS_MODELS_LLAMA_FAMILIES_H

#include "examples/llama/engine.h"

#define FAMILIES "tests/models/families"

typedef struct family_case {
  const char *family;  // A folder or a GGUF file.
  const char *run;     // "quantize-" and a scheme is for the folder that the tool writes.
  nbk_dtype weights;   // The option that the run stands for.
  int32_t most_ranks;
  nbk_dtype kv;
} family_case;

// Ends at one with no family.
extern const family_case family_cases[];

// The errors of the logits. In docs/accuracy.md's bound, neither passes twice bf16 transformers'.
typedef struct family_errors {
  double rms, largest;
} family_errors;

// `root` has FAMILIES, and `folder` is NULL for the model there. Only the device, the activations
// and the team are taken from `options`. With a team, the logits must be those of one rank too.
// `errors` is NULL, or gets the engine's and bf16 transformers'.
bool agrees_with_transformers(const family_case *which, const char *root, const char *folder,
                              llama_options options, family_errors *errors);

#endif  // TESTS_MODELS_LLAMA_FAMILIES_H
