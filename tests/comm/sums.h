// The all-reduces that both the CPU's tests and those over NCCL run, and one rank's tensors.
#ifndef TESTS_COMM_SUMS_H
#define TESTS_COMM_SUMS_H

#include "tests/support/harness.h"

typedef enum sum_place { APART, OVER_IN, OVER_RESIDUAL } sum_place;

typedef struct sum_case {
  const char *name;
  int64_t rows;
  int64_t columns;
  nbk_dtype in;
  nbk_dtype out;
  nbk_dtype residual;  // Or none.
  sum_place place;     // Of the output, on even ranks, so that the ranks differ.
  int64_t chunk_bytes;
  bool is_shifted;  // On odd ranks, the tensors and the workspace start between packets.
} sum_case;

// It ends with a case that has no name.
extern const sum_case sum_cases[];

// It points into itself, so it cannot be copied.
typedef struct rank_sum {
  char label[128];
  const sum_case *which;
  int32_t rank;
  int32_t ranks;
  test_tensor in, residual, apart, workspace;
  test_tensor *out;
  nbk_exec exec;
} rank_sum;

void sum_create(rank_sum *self, const sum_case *which, int32_t rank, int32_t ranks,
                nbk_device device);
void sum_destroy(rank_sum *self);

// NULL if the case has none.
const nbk_view *sum_residual(const rank_sum *self);

// New inputs, and noise in the output. All ranks give the same seed.
void sum_fill(rank_sum *self, uint64_t seed);

// Checks every byte of the output, the inputs and the guards.
void sum_verify(rank_sum *self, uint64_t seed);
void sum_verify_untouched(rank_sum *self);

#endif  // TESTS_COMM_SUMS_H
