// The checks that both recurrent ops get.
#ifndef TESTS_KERNELS_RECURRENT_CHECKS_H
#define TESTS_KERNELS_RECURRENT_CHECKS_H

#include "tests/kernels/recurrent/layer.h"

// Seven requests that start, end and keep their states in every way. One has `prompt` tokens, at
// least 8.
schedule mixed_schedule(int64_t prompt);

// With test_every_way, and from two threads.
void check_layer_in_every_way(layer_case which);

// No tokens, no requests, only padding, and a pool with no slots.
void check_empty_layers(layer_case which);

void check_layer_faults(layer_case which);

// Runs one request of `tokens`, with the convolution apart, and keeps every state. Then runs random
// batches of pieces of it, in each placement and with the convolution fused. Every row and state
// must have the same bits. A batch has up to `most_requests`.
void check_pieces(layer_case which, int64_t tokens, int64_t most_requests);

#endif  // TESTS_KERNELS_RECURRENT_CHECKS_H
