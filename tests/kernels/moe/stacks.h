// Stacks of random experts, with a host copy of each tensor that was packed.
#ifndef TESTS_KERNELS_MOE_STACKS_H
#define TESTS_KERNELS_MOE_STACKS_H

#include "tests/kernels/common/weights.h"

// How the tensors hold an expert's gate and up.
typedef enum gating { JOINED, INTERLEAVED, APART, UNGATED, GATINGS } gating;

typedef struct stack_case {
  const char *scheme;
  nbk_dtype x;
  int64_t experts;
  int64_t rows;
  int64_t columns;
  gating gating;
  // From tensors of rank 3. A group of rows must then divide an expert's, or be a multiple of them.
  bool is_at_once;
  placement where;
  uint64_t seed;  // Expert i is made from seed + i, unless all are made at once.
} stack_case;

typedef struct test_stack {
  stack_case which;
  int64_t count;
  test_weight *sources;
  test_tensor buffer;
  nbk_stack stack;
} test_stack;

// Row i of a matrix is row first + i * step of its source.
typedef struct source_rows {
  test_weight *source;
  int64_t first;
  int64_t step;
} source_rows;

// Fills the host copies, and describes the stack. Each expert has a group index of its own.
void test_stack_init(test_stack *self, stack_case which);
void test_stack_destroy(test_stack *self);

// Matrix 0 is the gate or the only one, and matrix 1 is up.
source_rows test_stack_matrix(const test_stack *self, int64_t expert, int matrix);

// The arguments that pack source `index`.
nbk_quantized test_stack_tensor(const test_stack *self, int64_t index);
nbk_stack_options test_stack_options(const test_stack *self, int64_t index);

// Uploads and packs the sources, the last first, and waits. Returns the first failure.
nbk_status test_stack_pack(test_stack *self, const nbk_exec *exec);

#endif  // TESTS_KERNELS_MOE_STACKS_H
