// The CPU's work on one KV head of a block of tokens, which many rows share once it is decoded.
#ifndef CPP_KERNELS_ATTENTION_CPU_BLOCK_H
#define CPP_KERNELS_ATTENTION_CPU_BLOCK_H

#include "cpp/kernels/attention/plan.h"

// Blocks start at multiples of this, so a row's order of summation follows from its own tokens.
enum { NBK_CPU_BLOCK = 32 };

// A larger head is decoded in slices of this many elements, which bounds the stack.
enum { NBK_CPU_SLICE = 256 };

// Elements of a head that are all in its data or all in its tail.
typedef struct nbk_cpu_slice {
  int32_t first;
  int32_t size;
} nbk_cpu_slice;

// Sums over some tokens of one row, with weights of exp(score - largest).
typedef struct nbk_cpu_sums {
  float largest;
  float total;
  float *values;
} nbk_cpu_sums;

// For one instruction set. `keys` and `values` are [NBK_CPU_BLOCK, size], for one slice.
typedef struct nbk_attention_loops {
  // A row with a negative page is zeros.
  void (*decode)(float *values, const nbk_cache_layout *cache, const nbk_cache_row *rows,
                 nbk_cpu_slice slice);
  // Adds query . key to each score.
  void (*score)(float *scores, const float *query, const float *keys, int32_t size);
  // Turns scores into weights and adds them to the total. Returns the factor that the sums of
  // values need for the new largest score.
  float (*weigh)(nbk_cpu_sums *sums, float *scores);
  // sums = sums * factor + the weighted sum of the first `count` rows.
  void (*add)(float *sums, float factor, const float *weights, const float *values, int32_t count,
              int32_t size);
} nbk_attention_loops;

const nbk_attention_loops *nbk_attention_loops_portable(void);

// AVX2 where the CPU has it. Neither fuses a product into a sum, so both give the same bits.
const nbk_attention_loops *nbk_attention_loops_best(void);

#endif  // CPP_KERNELS_ATTENTION_CPU_BLOCK_H
