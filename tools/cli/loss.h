// Counts the values that a cast to a format would destroy rather than round. It looks only at the
// values on the host, so the counts do not depend on where the cast runs.
#ifndef TOOLS_CLI_LOSS_H
#define TOOLS_CLI_LOSS_H

#include <nibkern.h>

typedef struct loss_limits {
  nbk_format format;
  double low, high;  // What lies between them, both left out, rounds to a finite value in range.
  double tiny;       // Magnitudes up to this round to zero.
} loss_limits;

loss_limits loss_limits_of(nbk_dtype dtype);

// One tensor's counts.
typedef struct loss {
  int64_t overflowed;
  int64_t undefined;  // NaN in a format without it; zero or a negative number in E8M0.
  int64_t flushed;    // To zero, from a value that was not.
  int64_t nonzero;
  double flushed_magnitude;  // Sums over the values in range.
  double magnitude;
} loss;

// Whether the format holds every value of another.
bool holds_every_value(nbk_dtype dtype, nbk_dtype of);

// Adds a one-dimensional host view of floats. An infinity counts as an overflow if the format has
// none, or if the values were `computed`.
nbk_status loss_add(loss *self, const loss_limits *limits, const nbk_view *values, bool computed);

// Every cast to a narrower range flushes a few values. This says that it is more than that: over
// half of the nonzero ones, or over a twentieth of the sum of the magnitudes.
bool loss_wipes_out(const loss *self);

#endif  // TOOLS_CLI_LOSS_H
