#include "bench/sampling/rows.h"

#include <math.h>
#include <stdlib.h>

typedef struct rows_job {
  tensor_sets *sets;
  const rows_op *op;
  int tensors;
} rows_job;

static int64_t count_logits(const rows_case *which) { return which->rows * VOCABULARY; }

tensor_sets *create_rows(const bench_case *given, int bytes_of_logit) {
  const rows_case *which = given->parameters;
  tensor_sets *sets = create_sets(given, count_logits(which) * bytes_of_logit);
  add_to_sets(sets, LOGITS, NBK_BF16, which->rows, VOCABULARY);
  return sets;
}

void add_constant(tensor_sets *sets, int index, nbk_dtype dtype, int64_t count, double value) {
  require(nbk_fill_constant(NULL, add_to_sets(sets, index, dtype, count, 0), value));
}

static void run(void *given, const nbk_exec *exec, int set) {
  const rows_job *self = given;
  nbk_view views[MOST_SET_TENSORS];
  for (int i = 0; i < self->tensors; ++i) views[i] = view_in_set(self->sets, i, set);
  self->op->call(exec, views, self->sets->parameters);
}

static bool is_correct(void *given) {
  const rows_job *self = given;
  nbk_tensor host[MOST_SET_TENSORS] = {0};
  nbk_view views[MOST_SET_TENSORS] = {0};
  for (int i = 0; i < self->tensors; ++i) {
    const nbk_view view = view_in_set(self->sets, i, self->sets->count - 1);
    host[i] = copy_to(nbk_cpu(), &view);
    views[i] = host[i].view;
  }
  nbk_tensor got = floats_on_host(&views[OUT]);
  self->op->call(NULL, views, self->sets->parameters);
  nbk_tensor wanted = floats_on_host(&views[OUT]);
  bool correct = true;
  for (int64_t i = 0; i < nbk_view_count(&views[OUT]); ++i) {
    const float a = ((const float *)got.view.data)[i];
    const float b = ((const float *)wanted.view.data)[i];
    correct &= a == b || fabsf(a - b) <= self->op->tolerance;
  }
  nbk_tensor_destroy(&got);
  nbk_tensor_destroy(&wanted);
  for (int i = 0; i < self->tensors; ++i) nbk_tensor_destroy(&host[i]);
  return correct;
}

static void release(void *given) {
  release_sets(((rows_job *)given)->sets);
  free(given);
}

bench_job job_of_rows(tensor_sets *sets, const rows_op *op, int bytes_of_logit) {
  rows_job *self = allocate(sizeof *self);
  *self = (rows_job){sets, op, 0};
  while (self->tensors < MOST_SET_TENSORS && sets->tensors[self->tensors].view.data)
    ++self->tensors;
  return (bench_job){self, sets->count, count_logits(sets->parameters) * bytes_of_logit,
                     run,  is_correct,  release,
                     NULL};
}
