// The state of a case whose tensors each have a first axis of sets.
#ifndef BENCH_SETS_H
#define BENCH_SETS_H

#include "bench/bench.h"

enum { MOST_SET_TENSORS = 6 };

typedef struct tensor_sets {
  nbk_device device;
  int count;
  const void *parameters;
  nbk_tensor tensors[MOST_SET_TENSORS];
} tensor_sets;

// Enough sets to keep the caches cold when each call reads `bytes`, up to a limit.
tensor_sets *create_sets(const bench_case *given, int64_t bytes);
void release_sets(void *sets);

// Makes a tensor of [sets, rows, columns], or with 0 columns of [sets, rows]. Floats are normal,
// and integers zero.
const nbk_view *add_to_sets(tensor_sets *self, int index, nbk_dtype dtype, int64_t rows,
                            int64_t columns);

nbk_view view_in_set(const tensor_sets *self, int index, int set);

// The last row of the last set, as f32 on the host.
nbk_tensor last_row(const tensor_sets *self, int index);

#endif  // BENCH_SETS_H
