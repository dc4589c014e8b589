// What the cases on rows of 128,256 logits share. Each is checked against the CPU back end.
#ifndef BENCH_SAMPLING_ROWS_H
#define BENCH_SAMPLING_ROWS_H

#include "bench/sets.h"

// The first two tensors of a set.
enum { LOGITS, OUT, FIRST_OWN_TENSOR };

enum { VOCABULARY = 128256 };

// A token may differ from the CPU's by a near neighbour, because their exponentials do.
enum { NEAR_TOKENS = 16 };

typedef struct rows_case {
  int64_t rows;
  int variant;  // The op's own.
} rows_case;

typedef struct rows_op {
  void (*call)(const nbk_exec *exec, const nbk_view *views, const rows_case *which);
  float tolerance;  // Of an element of OUT.
} rows_op;

// With bf16 logits. Each call moves `bytes_of_logit` for each of them.
tensor_sets *create_rows(const bench_case *given, int bytes_of_logit);

// Once the other tensors are added.
bench_job job_of_rows(tensor_sets *sets, const rows_op *op, int bytes_of_logit);

// A vector of sets whose elements are all `value`.
void add_constant(tensor_sets *sets, int index, nbk_dtype dtype, int64_t count, double value);

#endif  // BENCH_SAMPLING_ROWS_H
