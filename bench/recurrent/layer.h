// One recurrent layer of a model with 32 V heads of 128, in bf16 with f32 states.
#ifndef BENCH_RECURRENT_LAYER_H
#define BENCH_RECURRENT_LAYER_H

#include "bench/sets.h"

enum { V_HEADS = 32, HEAD_SIZE = 128, VALUES = V_HEADS * HEAD_SIZE, CONV_WIDTH = 4 };

static const float norm_epsilon = 1e-6F;

typedef enum layer_kind { DELTA_NET, KDA, CONV_ALONE } layer_kind;

typedef struct layer_parameters {
  layer_kind kind;
  int64_t batch;
  int64_t tokens_each;
  bool keeps;  // A state after each token. The first overwrites the start state.
} layer_parameters;

// One set's views. Each head's axis is still joined to its elements.
typedef struct layer_views {
  int64_t k_heads;
  nbk_view x, z, a, b;  // Slices of one projection.
  nbk_view out;
  nbk_view weight, a_log, dt_bias, norm_weight;
  nbk_view conv_states;  // [slots, CONV_WIDTH - 1, channels], as vLLM has them.
  nbk_view states;       // [slots, VALUES, HEAD_SIZE]
  nbk_view slots, kept_slots;
} layer_views;

layer_views views_of_layer(const tensor_sets *sets, int set);
void run_layer(void *sets, const nbk_exec *exec, int set);

// States change with each call, so this makes one more, from states that it has saved.
bool is_layer_correct(void *sets);

#endif  // BENCH_RECURRENT_LAYER_H
