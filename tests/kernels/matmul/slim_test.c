// Hopper's slim kernel has its own norm, split-K reduction and epilogue. A few tokens must get from
// it the bits that another kernel gives them in a larger batch.
#include <float.h>
#include <stdio.h>

#include "tests/kernels/matmul/slim_cases.h"

TestSuite(matmul_slim, .init = test_require_backend);
TestSuite(matmul_slim_sweep, .init = test_require_backend);

// The CPU has one kernel for every shape.
enum { MOST_CPU_WEIGHTS = 50000 };

// The last tokens of a call that has run, in tensors of their own.
typedef struct few_tokens {
  const matmul_call *whole;
  test_tensor x;
  test_tensor residual;
  test_tensor out;
  test_call call;
} few_tokens;

static void copy_last_rows(const nbk_view *to, const nbk_view *from) {
  const int64_t first = from->shape[0] - to->shape[0];
  for (int64_t row = 0; row < to->shape[0]; ++row) {
    for (int64_t column = 0; column < to->shape[1]; ++column)
      set_code_at(to, row, column, code_at(from, first + row, column));
  }
}

static void fill(const test_call *call, uint64_t *unused) {
  (void)unused;
  few_tokens *self = (few_tokens *)call->parameters;
  surround(&self->x, 0);
  copy_last_rows(&self->x.expected, &self->whole->x.expected);
  if (!self->residual.view.dtype) return;
  // In place, the residual's whole buffer is copied over that of `out`.
  surround(&self->residual, 0);
  surround(&self->out, 0);
  copy_last_rows(&self->residual.expected, &self->whole->residual.expected);
}

static void predict(const test_call *call) {
  const few_tokens *self = call->parameters;
  copy_last_rows(&self->out.expected, &self->whole->out.expected);
}

static nbk_status run(const test_call *call, const nbk_exec *given) {
  const few_tokens *self = call->parameters;
  const nbk_exec exec = matmul_exec(self->whole, given);
  nbk_matmul_options options = self->whole->options;
  if (self->whole->which.flags & ACCUMULATE) {
    const nbk_view *residual = &self->residual.buffer.view;
    test_copy_late(exec.stream, self->out.buffer.view.data, residual->data, residual->shape[0]);
    options.residual = &self->out.view;
  } else if (options.residual) {
    options.residual = &self->residual.view;
  }
  return call_matmul(self->whole, &exec, &self->out.view, &self->x.view, 0, &options);
}

// One of the operands that an earlier kernel may still be writing.
static test_tensor *pick_late(few_tokens *few, matmul_call *whole, uint64_t turn) {
  test_weight *weight = &whole->weights[0];
  test_tensor *const operands[] = {
      &few->x, &few->residual, &whole->norm, &whole->biases[0],
      weight->buffer.view.data ? &weight->buffer : &weight->parts[CODES]};
  const int count = whole->which.flags & CONSTANT ? 2 : COUNT_OF(operands);
  test_tensor *late = operands[turn % (uint64_t)count];
  return late->view.dtype ? late : &few->x;
}

static void check_few(matmul_call *whole, int64_t tokens, uint64_t turn, void *stream) {
  const matmul_case *which = &whole->which;
  const test_layout outputs = place_matrix(which->out_at, tokens, which->n);
  few_tokens self = {.whole = whole,
                     .out = test_tensor_create(which->out, outputs),
                     .call = {.parameters = &self,
                              .outputs = {&self.out},
                              .fill = fill,
                              .predict = predict,
                              .run = run}};
  snprintf(self.call.label, sizeof self.call.label, "the last %d tokens of %.300s", (int)tokens,
           whole->call.label);
  test_add_input(&self.call, &self.x, which->x, place_matrix(which->x_at, tokens, which->k));
  if (whole->options.residual)
    test_add_input(&self.call, &self.residual, whole->residual.view.dtype, outputs);
  if (turn % SLIM_BATCHES == 0) test_directly(&self.call, turn);
  // Only an overlapped launch has spare blocks.
  test_overlapped(&self.call, pick_late(&self, whole, turn), turn, stream);
  test_tensor_destroy(&self.x);
  test_tensor_destroy(&self.residual);
  test_tensor_destroy(&self.out);
}

// Other suites check the larger batch against the oracle, which would take most of the time here.
static void predict_finite(const test_call *call) {
  const matmul_call *self = call->parameters;
  for (int64_t i = 0; i < self->which.m * self->which.n; ++i)
    self->out.estimates[i] = (test_estimate){0, DBL_MAX};
}

static void check_cases(bool suit_sanitizers) {
  void *stream = test_stream_create();
  slim_case next;
  for (int i = 0; find_slim_case(i, &next); ++i) {
    if (next.suits_sanitizers != suit_sanitizers) continue;
    if (!test_on_gpu() && next.whole.n * next.whole.k > MOST_CPU_WEIGHTS) continue;
    matmul_call whole;
    matmul_call_init(&whole, next.whole);
    whole.call.predict = predict_finite;
    test_directly(&whole.call, 1);  // The expected view of `out` then holds the op's bits.
    for (int j = 0; j < SLIM_BATCHES; ++j)
      check_few(&whole, next.batches[j], next.whole.seed + (uint64_t)j, stream);
    matmul_call_destroy(&whole);
  }
  test_stream_destroy(stream);
}

Test(matmul_slim, few_tokens_have_the_bits_of_a_batch) { check_cases(true); }

Test(matmul_slim_sweep, few_tokens_have_the_bits_of_a_batch) { check_cases(false); }
