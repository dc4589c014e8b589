// The checks that every op on rows gets, from one description of the op.
#ifndef TESTS_SUPPORT_OP_H
#define TESTS_SUPPORT_OP_H

#include "tests/support/elements.h"
#include "tests/support/placement.h"

// The formats of activations.
extern const nbk_dtype float_formats[3];

typedef struct op_case {
  int64_t rows;
  int64_t columns;
  nbk_dtype in;
  nbk_dtype out;
  placement where;
  const void *settings;  // Optional: what only this op has.
} op_case;

typedef struct test_op {
  size_t state_bytes;
  // Makes the tensors in `state`, which the call has as its parameters.
  test_call (*create)(void *state, op_case which);
  void (*destroy)(void *state);
  // Calls the op with options that it should refuse.
  nbk_status (*run_with_options)(const void *state, const void *options);
  uint32_t options_bytes;
  uint32_t known_flags;
} test_op;

// For `create`.
void label_op_call(test_call *call, const char *name, op_case which);
void allocate_estimates(test_tensor *output);

// For refusals: expects noise in an output, where a call that went ahead might write the same
// results again.
void fill_with_noise(test_tensor *output);

// With test_directly.
void check_op(const test_op *op, op_case which);

// Each with test_every_way, and then both at once from two threads.
void check_op_in_every_way(const test_op *op, op_case first, op_case second);

// In every placement, with no rows, with one, and with the case's own.
void check_op_layouts(const test_op *op, op_case which);

// It refuses a wrong struct_size, each unknown flag, and a field of a later version.
void check_op_options(const test_op *op, op_case which);

#endif  // TESTS_SUPPORT_OP_H
