// The fills as docs/fill.md defines them, one element at a time and with none of the library's
// code.
#ifndef TESTS_KERNELS_CONVERT_FILL_ORACLE_H
#define TESTS_KERNELS_CONVERT_FILL_ORACLE_H

#include <nibkern.h>

typedef enum fill_kind { CONSTANT, BITS, UNIFORM, INTEGERS, NORMAL, FILL_KINDS } fill_kind;

// A public call, but for its output and options. A long double holds each parameter exactly.
typedef struct fill_recipe {
  fill_kind kind;
  nbk_dtype dtype;
  long double first;
  long double second;
} fill_recipe;

// Replaces the counter with its output.
void oracle_philox(uint32_t *counter, uint64_t seed);

// `count` bits, at most 64, of the stream of a seed and an offset.
uint64_t oracle_stream_bits(uint64_t seed, uint64_t offset, int64_t first, int count);

// A standard normal value and its radius, from draws of 32 or 64 bits, by the math library.
long double oracle_normal(uint64_t seed, uint64_t offset, int64_t index, int bits,
                          long double *radius);

// The code of an element. A normal one starts from the CPU back end's own standard normal value,
// whose last bits no formula gives; other tests hold that to oracle_normal and to frozen values.
uint64_t oracle_fill(const fill_recipe *recipe, uint64_t seed, uint64_t offset, int64_t index);

#endif  // TESTS_KERNELS_CONVERT_FILL_ORACLE_H
