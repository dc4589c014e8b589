// Random weights for the example engine, made on its device.
#ifndef BENCH_RANDOM_MODEL_H
#define BENCH_RANDOM_MODEL_H

#include "examples/llama/source.h"

typedef struct random_model {
  nbk_device device;
  bool has_experts;
  bool is_mxfp4;  // The experts are, and all else is bf16.
  bool has_norm_offset;
  uint64_t seed;
} random_model;

// `model` must outlive the source.
llama_source random_model_source(random_model *model);

#endif  // BENCH_RANDOM_MODEL_H
