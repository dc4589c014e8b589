// Fills a tensor of any format with a constant or with random values.
//
// The random source is the Philox4x32-10 stream of curand_init(seed, 0, offset), read as bits, low
// bits first. The element with index i takes the w bits from i * w on, its draw; a normal value
// also uses the draw of element i ^ 1. So a value depends only on the call's arguments, the seed,
// the offset and its index: the CPU and every GPU give the same bits, for any strides and sharding.
// docs/fill.md defines each value exactly, and that never changes.
//
// Offsets    A fill of n elements uses at most 4 * n words of the stream; w is given below.
// Shapes     Any. With no elements nothing is launched.
// Strides    Any, and any alignment. `out` must not overlap itself. A sub-byte `out` is contiguous,
//            or has contiguous rows that each start a byte; the bits around it are preserved.
// Workspace  None.
//
// `exec` and `options` may be NULL, for the defaults.
#ifndef NIBKERN_KERNELS_CONVERT_FILL_FILL_H
#define NIBKERN_KERNELS_CONVERT_FILL_FILL_H

#include <nibkern/tensor/exec.h>
#include <nibkern/tensor/view.h>

NBK_BEGIN_C

typedef struct nbk_fill_options {
  uint32_t struct_size;  // sizeof(nbk_fill_options)
  uint32_t flags;        // None yet.
  uint64_t seed;
  uint64_t offset;  // In 32-bit words of the stream.
  // Optional: one u64 or i64 outside `out`, which is added to `offset` modulo 2^64. It is read each
  // time the op runs and never written, so changing it makes a graph's replay draw new values.
  const nbk_view *device_offset;
  // Element (i, j...) has index first_index + i * index_strides[0] + j * index_strides[1]..., which
  // must be from 0 to 2^55 - 1. NULL strides count `out` in row-major order. A shard passes the
  // offset and strides that it would have as a slice of the contiguous whole.
  int64_t first_index;
  const int64_t *index_strides;
} nbk_fill_options;

// `value`, converted as nbk_cast converts an f64. nbk_fill_integers with low == max gives the
// 64-bit integers that a double cannot hold.
NBK_API nbk_status nbk_fill_constant(const nbk_exec *exec, const nbk_view *out, double value);

// Each element's bits are its draw, be they a NaN. w is the format's size.
NBK_API nbk_status nbk_fill_bits(const nbk_exec *exec, const nbk_view *out,
                                 const nbk_fill_options *options);

// Uniform in [low, high), rounded to the nearest value of the format that is in that interval.
// There must be one, and the bounds may pass a float format's largest value by at most one step,
// but never that of f32, or for f64 its own.
// w is 16 for floats of up to 16 bits, else their size. An integer format gets nbk_fill_integers
// from ceil(low) to ceil(high) - 1.
NBK_API nbk_status nbk_fill_uniform(const nbk_exec *exec, const nbk_view *out, double low,
                                    double high, const nbk_fill_options *options);

// The integers from `low` to `max`, both included, which the format must all hold exactly. For a
// u64 `out` the bounds are read as uint64_t. If the format is an integer and their number a power
// of two, they are exactly equally likely and w is the format's size. Otherwise each probability is
// off by under 2^-24 of itself, and w is 32 for formats of up to 8 bits, 64 up to 32 bits, or 128.
NBK_API nbk_status nbk_fill_integers(const nbk_exec *exec, const nbk_view *out, int64_t low,
                                     int64_t max, const nbk_fill_options *options);

// Normal, rounded to nearest even and saturated; so always finite, but for E8M0, in which zero and
// negative numbers are NaN. The deviation is not negative. It is computed in f32 with w = 32, or
// for f64 and the 32- and 64-bit integers in f64 with w = 64; both parameters must be finite there.
NBK_API nbk_status nbk_fill_normal(const nbk_exec *exec, const nbk_view *out, double mean,
                                   double deviation, const nbk_fill_options *options);

NBK_END_C

#endif  // NIBKERN_KERNELS_CONVERT_FILL_FILL_H
