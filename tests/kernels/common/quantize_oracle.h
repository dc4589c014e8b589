// The two ops as their headers state them, an element at a time, on host views.
#ifndef TESTS_KERNELS_COMMON_QUANTIZE_ORACLE_H
#define TESTS_KERNELS_COMMON_QUANTIZE_ORACLE_H

#include <nibkern.h>

void oracle_quantize(const nbk_quantized *out, const nbk_view *in,
                     const nbk_quantize_options *options);
void oracle_dequantize(const nbk_view *out, const nbk_quantized *in);

#endif  // TESTS_KERNELS_COMMON_QUANTIZE_ORACLE_H
