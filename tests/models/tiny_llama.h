// A generated model, and an independent forward pass of it in double precision.
#ifndef TESTS_MODELS_TINY_LLAMA_H
#define TESTS_MODELS_TINY_LLAMA_H

#include <nibkern.h>

enum { TINY_VOCABULARY = 101, TINY_LENGTH = 48 };

typedef struct tiny_change {
  const char *name;
  float value;
} tiny_change;

// `settings` is what config.json says of the family, and the other fields are what that means.
typedef struct tiny_llama {
  const char *settings;
  double theta;
  int llama3_context;  // Llama 3's RoPE, with factors of 8, 1 and 4, from this original context.
  int yarn_context;    // YaRN, with a factor of 4 and the usual betas.
  double linear_factor;
  int window;
  bool full_layers[2];  // Those that have no window.
  bool tied;
  bool stores_head;  // A tied table is also stored as the head.
  bool omits_table;  // And only so.
  bool qkv_bias;
  bool other_biases;
  bool f32_keys;            // K is stored in another format than Q and V, so it cannot join them.
  const char *omitted_key;  // One of the sizes, which config.json then lacks.
  tiny_change gains[2];  // Powers of two that multiply the modules with these words in their names.
  tiny_change spoiled;   // Replaces element 5 of that stored tensor.
  tiny_change extra;     // One more stored tensor, of `extra_count` equal values.
  int64_t extra_count;
} tiny_llama;

// Writes the folder "model".
void tiny_llama_write(const tiny_llama *model);

// logits[count][TINY_VOCABULARY], with the layers' and the head's weights rounded to these codes,
// which may be NBK_DTYPE_NONE. u4 has zero points and groups of 32, and i4 has groups of 128.
void tiny_llama_logits(double *logits, const tiny_llama *model, const int32_t *tokens, int count,
                       nbk_dtype layer_codes, nbk_dtype head_codes);

#endif  // TESTS_MODELS_TINY_LLAMA_H
