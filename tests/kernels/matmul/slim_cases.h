// Cases that lead to each path of the slim kernel. host/slim_cases_test.c checks that they do.
#ifndef TESTS_KERNELS_MATMUL_SLIM_CASES_H
#define TESTS_KERNELS_MATMUL_SLIM_CASES_H

#include "tests/kernels/matmul/call.h"

enum { SLIM_BATCHES = 5 };

typedef struct slim_case {
  matmul_case whole;              // With too many tokens for the slim kernel.
  int64_t batches[SLIM_BATCHES];  // Of 1 to 16 tokens.
  bool suits_sanitizers;
} slim_case;

// Returns false past the last one.
bool find_slim_case(int index, slim_case *found);

#endif  // TESTS_KERNELS_MATMUL_SLIM_CASES_H
