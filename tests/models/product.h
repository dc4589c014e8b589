// Compares nbk_matmul on one matrix with a double-precision product.
#ifndef TESTS_MODELS_PRODUCT_H
#define TESTS_MODELS_PRODUCT_H

#include "examples/check.h"

// A contiguous matrix.
nbk_tensor create_matrix(nbk_dtype dtype, nbk_device device, int64_t rows, int64_t columns);

// The worst error, relative to the sum of |x||w|, over 1 and 19 rows of x, the formats that x may
// have, and the weight packed and in place. A NaN counts as infinity. `matrix` is on the host; with
// no scales it is f16 or bf16.
double worst_error(const nbk_quantized *matrix, nbk_device device);

#endif  // TESTS_MODELS_PRODUCT_H
