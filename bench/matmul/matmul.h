// The jobs behind the cases of cases.c.
#ifndef BENCH_MATMUL_MATMUL_H
#define BENCH_MATMUL_MATMUL_H

#include "bench/matmul/matrices.h"

typedef enum fusion { UNFUSED, NORM_AND_GATE, RESIDUAL } fusion;

typedef struct matmul_parameters {
  const matrix_scheme *scheme;
  int64_t tokens;
  int64_t rows;
  int64_t columns;
  fusion fusion;
  int64_t fp8_group;  // If not 0, x is fp8 with a scale for so many columns of each token.
  int64_t batch;      // If not 0, the rows are those of so many matrices, each with its own x.
} matmul_parameters;

bench_job prepare_matmul(const bench_case *given);

// These two read the scheme, rows and columns only.
bench_job prepare_weight_pack(const bench_case *given);
bench_job prepare_weight_dequantize(const bench_case *given);

#endif  // BENCH_MATMUL_MATMUL_H
