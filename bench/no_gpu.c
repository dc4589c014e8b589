// A build without CUDA finds no GPU, so it calls none of these.
#include <stdlib.h>

#include "bench/bench.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"

double time_on_gpu(const bench_job *job, uint32_t exec_flags) { abort(); }
bench_job prepare_gpu_read(const bench_case *self) { abort(); }
bench_job prepare_gpu_copy(const bench_case *self) { abort(); }
void print_gpu_timeline(const bench_step *step) { abort(); }
