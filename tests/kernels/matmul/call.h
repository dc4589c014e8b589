// One matmul with random operands, for the harness.
#ifndef TESTS_KERNELS_MATMUL_CALL_H
#define TESTS_KERNELS_MATMUL_CALL_H

#include "tests/kernels/common/weights.h"

enum {
  BIAS = 1,
  RESIDUAL = 2,
  ACCUMULATE = 4,  // A residual that is `out` itself.
  UP = 8,
  UP_BIAS = 16,
  NORM = 32,
  IN_PLACE = 64,        // Where the scheme allows it.
  CONSTANT = 128,       // NBK_MATMUL_CONSTANT_WEIGHTS
  VECTOR = 256,         // x and out have one axis.
  EXACT = 512,          // No error is allowed but the output's rounding, and results may be NaN.
  WHOLE_CODES = 1024,   // fp8 codes are small integers, whose sums are exact.
  NO_WORKSPACE = 2048,  // For a call that can do without.
  EVERY_STEP = BIAS | RESIDUAL | UP | UP_BIAS | NORM,
};

typedef struct matmul_case {
  const char *scheme;
  int64_t m;
  int64_t n;
  int64_t k;
  unsigned flags;
  nbk_activation activation;
  nbk_dtype x;    // 0 is bf16.
  nbk_dtype out;  // 0 is f32.
  placement x_at;
  placement weight_at;
  placement out_at;
  placement rest_at;      // The optional views and the workspace.
  uint64_t seed;          // It also picks the formats of the optional views, and epsilon.
  const char *up_scheme;  // NULL is the same.
  // Optional changes to the random host copies.
  void (*edit_weight)(const test_weight *weight);
  void (*edit_x)(const nbk_view *x);
  // For x in f8_e4m3, which goes to nbk_matmul_quantized.
  nbk_dtype x_scales;
  int64_t x_group[2];
  float limit;
  nbk_dtype rest;  // Of the optional views. 0 leaves each to the seed.
} matmul_case;

// It points into itself, so it stays where it was made. Absent tensors are zeroed.
typedef struct matmul_call {
  matmul_case which;
  test_weight weights[2];
  test_tensor x;
  test_tensor x_scales;
  test_tensor out;
  test_tensor biases[2];
  test_tensor residual;
  test_tensor norm;
  test_tensor workspace;
  nbk_matmul_options options;
  uint64_t fills;  // Each brings new data, which does not depend on placements.
  test_call call;
} matmul_call;

void matmul_call_init(matmul_call *self, matmul_case which);
void matmul_call_destroy(matmul_call *self);

// `given`, or the defaults for NULL, with the call's workspace.
nbk_exec matmul_exec(const matmul_call *self, const nbk_exec *given);

// Calls the op that takes this x, which may be some of the call's rows, from row `first`.
nbk_status call_matmul(const matmul_call *self, const nbk_exec *exec, const nbk_view *out,
                       const nbk_view *x, int64_t first, const nbk_matmul_options *options);

// Sets the estimates of `out` from the host copies, in double precision. Where that would take
// long, it samples the weight's rows, and the others' results need only be finite.
void oracle_matmul(const matmul_call *self);

// Runs some of the rows again, `repeats` times, and expects the bits that the whole call last gave.
void expect_same_in_batch(const matmul_call *call, int64_t first, int64_t count, int repeats);

// That `got` has the bits of the call's `out`, from that row on.
void expect_same_rows(const matmul_call *reference, const nbk_view *got, int64_t first,
                      const char *label);

// Against the oracle, with test_directly or test_every_way.
void check_matmul(matmul_case which, void (*way)(const test_call *, uint64_t));

#endif  // TESTS_KERNELS_MATMUL_CALL_H
