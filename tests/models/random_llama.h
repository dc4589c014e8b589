// Seeded weights for a model of any shape, with no files.
#ifndef TESTS_MODELS_RANDOM_LLAMA_H
#define TESTS_MODELS_RANDOM_LLAMA_H

#include "examples/llama/engine.h"

// How the layers' matrices are stored, as in a quantized checkpoint. Zeroed, they are plain f32.
typedef struct random_storage {
  nbk_dtype codes;
  int64_t group[2];
  bool zero_points;
  bool tensor_scale;
  bool act_order;
  bool is_dequantized;  // The source gives those matrices' values instead, in f32.
} random_storage;

// Two layers with heads of 32, and every bias.
llama_config random_llama_config(int64_t width, int64_t heads, int64_t kv_heads, int64_t mlp_width);

// A weight depends on its name and shape alone. `storage` must outlive the source.
llama_source random_llama_source(const random_storage *storage);

enum { RANDOM_VOCABULARY = 67 };

// ||logits - others|| / ||others||
double random_llama_error(const float *logits, const float *others);

#endif  // TESTS_MODELS_RANDOM_LLAMA_H
