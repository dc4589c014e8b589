// One call of a recurrent op: the convolution, the delta rule, or both.
#ifndef TESTS_KERNELS_RECURRENT_LAYER_H
#define TESTS_KERNELS_RECURRENT_LAYER_H

#include <math.h>

#include "tests/support/op.h"

enum { MOST_REQUESTS = 72, MOST_TOKENS = 1024 };

typedef enum decay_form { GIVEN_G, WITH_A_LOG, WITH_DT_BIAS } decay_form;

typedef struct layer_case {
  int64_t channels;  // Of the convolution alone, which has no heads.
  int64_t k_heads, v_heads, k_size, v_size;
  int64_t width;  // 0 for no convolution.
  nbk_dtype in, out, weights;
  placement where;
  nbk_activation activation;
  bool has_bias;
  bool is_unfused;  // The convolution is a call of its own.
  bool is_kda;
  bool has_constant_states;
  decay_form decay;
  nbk_activation gate;  // 0 for no norm.
  float scale;
} layer_case;

typedef struct schedule {
  int64_t requests, tokens, slots;
  bool has_starts, has_kept;
  int64_t query_starts[MOST_REQUESTS + 1];
  int64_t start_slots[MOST_REQUESTS];
  int64_t final_slots[MOST_REQUESTS];
  int64_t kept_slots[MOST_TOKENS];
} schedule;

// Requests of one length, each in place in its own slot, with no query_starts and no kept slots.
schedule even_schedule(int64_t requests, int64_t tokens_each);

// The same with query_starts, and `padding` tokens at each end.
schedule ragged_schedule(int64_t requests, const int64_t *lengths, int64_t padding);

// Gives the token a new slot of the pool.
void keep_token(schedule *self, int64_t token);

// Every tensor is a matrix or a vector, in the case's placement. Those that it lacks are zeroed.
typedef struct layer {
  layer_case which;
  schedule batch;
  int64_t channels;
  test_tensor x;  // q, k and v side by side.
  test_tensor a, b, z, out, convolved;
  test_tensor weight, bias, a_log, dt_bias, norm_weight;
  test_tensor conv_states;  // [slots * (width - 1), channels]
  test_tensor states;       // [slots * V heads * V, K]
  test_tensor query_starts, start_slots, final_slots, kept_slots;
  test_call call;  // The states are among its inputs, and their estimates say what they become.
} layer;

#define LAYER_EPSILON 1e-5F

layer *create_layer(layer_case which, const schedule *batch);
void destroy_layer(layer *self);

// For checks outside the harness: fills and uploads every tensor, with noise in `out`.
void prepare_layer(layer *self, uint64_t seed);

// Makes what a tensor holds its expectation.
void accept_tensor(test_tensor *tensor);

// The arguments of a layer's calls, which point into this struct and the layer.
typedef struct arguments {
  nbk_view x, q, k, v, a, b, z, out, dt_bias, conv_states, states;
  nbk_conv conv;
  nbk_state_batch batch;
  nbk_delta_rule_options options;
} arguments;

void find_arguments(const layer *self, arguments *found);
nbk_status call_conv(const nbk_exec *exec, const arguments *given);
nbk_status call_delta(const nbk_exec *exec, const arguments *given);

// The formulas in double precision, as the call's `predict`.
void predict_layer(const test_call *call);

// Replaces one head's o, as rounded to out's format, with the norm's result before it is rounded.
void estimate_gated_norm(const layer *self, int64_t token, int64_t head, test_estimate *o);

// With test_directly.
void check_layer(layer_case which, const schedule *batch);

#endif  // TESTS_KERNELS_RECURRENT_LAYER_H
