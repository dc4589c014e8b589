// The output of a norm or a gate: bf16, or fp8 with its scales.
#ifndef BENCH_LAYERS_OUTPUT_H
#define BENCH_LAYERS_OUTPUT_H

#include "bench/sets.h"

typedef enum output_format { BF16, FP8_BY_ROW, FP8_BY_GROUP } output_format;

// Its tensors in the sets. The case's own come after them.
enum { OUT, OUT_SCALES, FIRST_OWN };

// Returns the bytes that one call writes.
int64_t add_output(tensor_sets *self, output_format format, int64_t rows, int64_t columns);

nbk_quantized fp8_output(const tensor_sets *self, output_format format, int set);

// Whether the last row of the last set is `wanted`, but for its rounding.
bool last_output_is(const tensor_sets *self, output_format format, const double *wanted);

#endif  // BENCH_LAYERS_OUTPUT_H
