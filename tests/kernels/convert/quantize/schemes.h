// Quantization schemes, and tensors for one on the back end.
#ifndef TESTS_KERNELS_CONVERT_QUANTIZE_SCHEMES_H
#define TESTS_KERNELS_CONVERT_QUANTIZE_SCHEMES_H

#include "tests/support/harness.h"

// A format of 0 leaves that part out.
typedef struct scheme {
  const char *name;
  nbk_dtype codes;
  nbk_dtype scales;
  int64_t group[2];  // Of the last two axes. Earlier axes share scales only if both are 0.
  nbk_dtype zero_points;
  nbk_dtype offsets;
  nbk_dtype tensor_scale;
  nbk_dtype group_index;
  nbk_dtype table;
  uint32_t view_flags;
  uint32_t flags;
  nbk_scale_rule rule;
} scheme;

// Ends with one that has no name.
extern const scheme schemes[];
const scheme *scheme_named(const char *name);

enum { PLAIN, CODES, SCALES, ZERO_POINTS, OFFSETS, TENSOR_SCALE, GROUP_INDEX, TABLE, PARTS };

typedef struct scheme_tensors {
  const scheme *scheme;
  test_tensor parts[PARTS];  // Zeroed where absent.
  nbk_quantized on_backend;
  nbk_quantized expected;
  nbk_quantize_options options;
  nbk_tensor workspace;
  test_call call;
} scheme_tensors;

// With `scattered`, the scales and the like are strided and misaligned too.
void scheme_tensors_init(scheme_tensors *self, const scheme *which, nbk_dtype plain,
                         test_layout plain_layout, test_layout code_layout, bool scattered);
void scheme_tensors_destroy(scheme_tensors *self);

// Each sets self->call up for the harness.
const test_call *as_quantize(scheme_tensors *self);
const test_call *as_dequantize(scheme_tensors *self);

#endif  // TESTS_KERNELS_CONVERT_QUANTIZE_SCHEMES_H
