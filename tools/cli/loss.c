#include "tools/cli/loss.h"

#include <float.h>
#include <math.h>

#include "tools/cli/messages.h"

// Values are widened a cache's worth at a time. Fixed counts let the compiler vectorise the loops.
enum { PIECE = 8192, BLOCK = 256, LANES = 4 };

loss_limits loss_limits_of(nbk_dtype dtype) {
  const nbk_format format = nbk_format_of(dtype);
  const nbk_limits limits = nbk_limits_of(format);
  // Ties go to even, and an integer's least value is even while its greatest is odd.
  if (format.kind != NBK_KIND_FLOAT)
    return (loss_limits){format, nextafter(limits.lowest - 0.5, -INFINITY), limits.max + 0.5, 0.5};
  double high = limits.max + ldexp(limits.epsilon, ilogb(limits.max) - 1);
  if (format.specials == NBK_SPECIALS_FN) high = nextafter(high, INFINITY);
  return (loss_limits){format, format.specials == NBK_SPECIALS_FNU ? 0 : -high, high,
                       limits.min_positive / 2};
}

bool holds_every_value(nbk_dtype dtype, nbk_dtype of) {
  return dtype == of || dtype == NBK_F64 || (dtype == NBK_F32 && of != NBK_F64);
}

static void add_value(loss *self, const loss_limits *limits, double value, bool computed) {
  const double magnitude = fabs(value);
  if (isnan(value)) {
    self->undefined += !nbk_has_nan(limits->format);
  } else if (limits->format.specials == NBK_SPECIALS_FNU && value <= 0) {
    ++self->undefined;
  } else if (value <= limits->low || value >= limits->high) {
    self->overflowed += isfinite(value) || computed || !nbk_has_infinity(limits->format);
    ++self->nonzero;
  } else if (value != 0) {
    ++self->nonzero;
    self->magnitude += magnitude;
    self->flushed += magnitude <= limits->tiny;
    self->flushed_magnitude += magnitude <= limits->tiny ? magnitude : 0;
  }
}

// The usual block: every value is in range, and none is flushed. False, with nothing added, for
// any other.
static bool add_usual_block(loss *self, const loss_limits *limits, const float *values) {
  // Rounding is monotonic, so a float inside these is inside the limits too.
  const float low = (float)fmax(limits->low, -FLT_MAX / BLOCK);
  const float high = (float)fmin(limits->high, FLT_MAX / BLOCK);
  const float tiny = (float)limits->tiny;
  int32_t usual = 0;
  int32_t nonzero = 0;
  for (int i = 0; i < BLOCK; ++i) {
    const float value = values[i];
    usual += (value > low) & (value < high) & ((fabsf(value) > tiny) | (value == 0));
    nonzero += value != 0;
  }
  if (usual < BLOCK) return false;
  float sums[LANES] = {0};
  for (int i = 0; i < BLOCK; i += LANES) {
    for (int lane = 0; lane < LANES; ++lane) sums[lane] += fabsf(values[i + lane]);
  }
  for (int lane = 0; lane < LANES; ++lane) self->magnitude += sums[lane];
  self->nonzero += nonzero;
  return true;
}

nbk_status loss_add(loss *self, const loss_limits *limits, const nbk_view *values, bool computed) {
  static union {
    float floats[PIECE];
    double doubles[PIECE];
  } room;
  const bool wide = values->dtype == NBK_F64;
  loss total = *self;
  for (int64_t done = 0; done < values->shape[0]; done += PIECE) {
    const int64_t count = nbk_min(values->shape[0] - done, PIECE);
    nbk_view piece;
    nbk_view widened;
    TRY(nbk_view_slice(&piece, values, 0, done, count, 1));
    TRY(nbk_view_init(&widened, &room, wide ? NBK_F64 : NBK_F32, nbk_cpu(), 1, &count, NULL));
    TRY(nbk_cast(NULL, &widened, &piece, NULL));
    for (int64_t first = 0; first < count; first += BLOCK) {
      const int64_t end = nbk_min(first + BLOCK, count);
      if (!wide && end - first == BLOCK && add_usual_block(&total, limits, room.floats + first))
        continue;
      for (int64_t i = first; i < end; ++i)
        add_value(&total, limits, wide ? room.doubles[i] : room.floats[i], computed);
    }
  }
  *self = total;
  return NBK_OK;
}

bool loss_wipes_out(const loss *self) {
  return 2 * self->flushed > self->nonzero || 20 * self->flushed_magnitude > self->magnitude;
}
