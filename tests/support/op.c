#include "tests/support/op.h"

#include <stdio.h>
#include <stdlib.h>

const nbk_dtype float_formats[3] = {NBK_F32, NBK_F16, NBK_BF16};

void label_op_call(test_call *call, const char *name, op_case which) {
  snprintf(call->label, sizeof call->label, "%s: [%d, %d] of %s to %s, %s", name, (int)which.rows,
           (int)which.columns, nbk_dtype_name(which.in), nbk_dtype_name(which.out),
           placement_name(which.where));
}

void allocate_estimates(test_tensor *output) {
  output->estimates = calloc((size_t)nbk_view_count(&output->view) + 1, sizeof(test_estimate));
  REQUIRE(output->estimates, "out of memory");
}

typedef struct instance {
  void *state;
  test_call call;
} instance;

static instance create(const test_op *op, op_case which) {
  void *state = calloc(1, op->state_bytes);
  if (!state) abort();
  return (instance){state, op->create(state, which)};
}

static void destroy(const test_op *op, const instance *self) {
  op->destroy(self->state);
  free(self->state);
}

static void check(const test_op *op, op_case which, void (*way)(const test_call *, uint64_t)) {
  const instance self = create(op, which);
  way(&self.call, (uint64_t)(which.rows + which.columns));
  destroy(op, &self);
}

void fill_with_noise(test_tensor *output) {
  uint64_t random = 1;
  free(output->estimates);
  output->estimates = NULL;
  test_tensor_scramble(output, &random);
  test_tensor_upload(output);
}

void check_op(const test_op *op, op_case which) { check(op, which, test_directly); }

void check_op_in_every_way(const test_op *op, op_case first, op_case second) {
  check(op, first, test_every_way);
  check(op, second, test_every_way);
  const instance both[] = {create(op, first), create(op, second)};
  test_in_two_threads(&both[0].call, &both[1].call);
  for (int i = 0; i < 2; ++i) destroy(op, &both[i]);
}

void check_op_layouts(const test_op *op, op_case which) {
  const int64_t rows[] = {0, 1, which.rows};
  for (int i = 0; i < COUNT_OF(rows) * PLACEMENTS; ++i) {
    which.rows = rows[i / PLACEMENTS];
    which.where = i % PLACEMENTS;
    check_op(op, which);
  }
}

void check_op_options(const test_op *op, op_case which) {
  // Every options struct starts with these two fields.
  struct {
    uint32_t struct_size;
    uint32_t flags;
    uint64_t rest[32];
  } options = {0};
  REQUIRE(op->options_bytes < sizeof options, "the options have %u bytes", op->options_bytes);
  const instance self = create(op, which);
  const uint32_t wrong_sizes[] = {0, sizeof options.struct_size, UINT32_MAX};
  for (int i = 0; i < COUNT_OF(wrong_sizes); ++i) {
    options.struct_size = wrong_sizes[i];
    EXPECT_REFUSAL(op->run_with_options(self.state, &options), NBK_INVALID, "struct_size");
  }
  options.struct_size = op->options_bytes;
  for (options.flags = 1; options.flags; options.flags <<= 1) {
    if (options.flags & op->known_flags) continue;
    EXPECT_REFUSAL(op->run_with_options(self.state, &options), NBK_UNSUPPORTED, "flags");
  }
  options.struct_size = sizeof options;
  ((uint8_t *)&options)[op->options_bytes] = 1;
  EXPECT_REFUSAL(op->run_with_options(self.state, &options), NBK_UNSUPPORTED, "newer version");
  destroy(op, &self);
}
