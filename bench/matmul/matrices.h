// Many random matrices of one scheme, in a few allocations, and the weights made from them.
#ifndef BENCH_MATMUL_MATRICES_H
#define BENCH_MATMUL_MATRICES_H

#include "bench/bench.h"

typedef struct matrix_scheme {
  nbk_dtype codes;
  nbk_dtype scales;  // None for a plain matrix.
  int64_t group[2];
  nbk_dtype zero_points;
  nbk_dtype offsets;
  bool tensor_scale;
  bool act_order;
  bool nf4;
  bool in_place;
  uint32_t pack_flags;
} matrix_scheme;

typedef struct matrices {
  const matrix_scheme *scheme;
  nbk_device device;
  int count;
  int64_t rows;
  int64_t columns;
  nbk_tensor parts[4];   // Codes, scales, zero points and offsets, with a first axis of `count`.
  nbk_tensor shared[3];  // The tensor scale, group index and table.
  nbk_tensor buffers;    // A row for each packed weight.
  nbk_weight *weights;   // Each is set by make_weight.
} matrices;

// Of one matrix's codes, scales, zero points and offsets.
int64_t matrix_bytes(const matrix_scheme *scheme, int64_t rows, int64_t columns);

matrices create_matrices(const matrix_scheme *scheme, nbk_device device, int count, int64_t rows,
                         int64_t columns);
void destroy_matrices(matrices *self);

// `count` matrices from `first` on, as one tensor of rank 3.
nbk_quantized stacked_matrices(const matrices *self, int first, int count);

void make_weight(const matrices *self, const nbk_exec *exec, int index);

// One of `samples` rows, from the first to the last, that fall at varied places in a tile.
int64_t sampled_row(const matrices *self, int sample, int samples);

// That row of every matrix, dequantized by the CPU: [count, columns] on the host.
nbk_tensor dequantize_row(const matrices *self, int64_t row, nbk_dtype dtype);

#endif  // BENCH_MATMUL_MATRICES_H
