#include "cpp/kernels/convert/fill/rule.h"

#include <float.h>
#include <inttypes.h>

static double largest_computed(nbk_format format) {
  return nbk_is_narrow(format) ? FLT_MAX : DBL_MAX;
}

static void set_integers(uint64_t low, uint64_t max, nbk_fill_rule *rule) {
  rule->base = low;
  rule->last = max - low;
  const bool power_of_two = (rule->last & (rule->last + 1)) == 0;
  const bool masked = power_of_two && rule->format.kind != NBK_KIND_FLOAT;
  rule->method = masked ? NBK_FILL_MASKED : NBK_FILL_SCALED;
}

static void set_reals(nbk_fill_method method, double centre, double scale, nbk_fill_rule *rule) {
  rule->method = method;
  rule->wide.centre = centre;
  rule->wide.scale = scale;
  if (!nbk_is_narrow(rule->format)) return;
  rule->narrow.centre = (float)centre;
  rule->narrow.scale = (float)scale;
  rule->narrow.least = (float)rule->wide.least;
  rule->narrow.greatest = (float)rule->wide.greatest;
}

nbk_status nbk_fill_integers_rule(const char *op, int64_t low, int64_t max, nbk_fill_rule *rule) {
  const nbk_format format = rule->format;
  const bool is_u64 = format.dtype == NBK_U64;
  if (is_u64 ? (uint64_t)low > (uint64_t)max : low > max) {
    return NBK_FAIL(NBK_INVALID, op,
                    "low is %" PRId64 " and max %" PRId64 "; as %s, low is greater", low, max,
                    nbk_dtype_name(format.dtype));
  }
  int64_t least = nbk_int_min(format);
  int64_t greatest = (int64_t)nbk_int_max(format);
  if (format.kind == NBK_KIND_FLOAT) {
    const nbk_limits limits = nbk_limits_of(format);
    greatest = (int64_t)fmin(2 / limits.epsilon, limits.max);
    least = limits.lowest > 0 ? 1 : -greatest;
  }
  if (!is_u64 && (low < least || max > greatest)) {
    return NBK_FAIL(NBK_INVALID, op,
                    "low is %" PRId64 " and max %" PRId64
                    ", but %s holds every integer only from %" PRId64 " to %" PRId64,
                    low, max, nbk_dtype_name(format.dtype), least, greatest);
  }
  set_integers((uint64_t)low, (uint64_t)max, rule);
  return NBK_OK;
}

// The distance between a float format's values in the binade of `value`.
static double step_at(const nbk_limits *limits, double value) {
  if (fabs(value) < limits->min_normal) return limits->min_positive;
  return ldexp(limits->epsilon, ilogb(value));
}

// Adding zero turns -0 into +0, which nbk_fill_clamp needs.
static double round_down(const nbk_limits *limits, double value) {
  const double step = step_at(limits, value);
  return floor(value / step) * step + 0.0;
}

static nbk_status refuse_interval(const char *op, double low, double high, const char *reason,
                                  nbk_format format) {
  return NBK_FAIL(NBK_INVALID, op, "[low, high) is [%.17g, %.17g), which %s %s", low, high, reason,
                  nbk_dtype_name(format.dtype));
}

// Modulo 2^64, for a whole number from -2^63 to 2^64.
static uint64_t wrap(double whole) {
  if (whole < 0) return (uint64_t)(int64_t)whole;
  return whole < 0x1p64 ? (uint64_t)whole : 0;
}

static nbk_status uniform_integers(const char *op, double low, double high, nbk_fill_rule *rule) {
  const nbk_format format = rule->format;
  const double first = ceil(low);
  const double end = ceil(high);
  if (first < (double)nbk_int_min(format) || end > (double)nbk_int_max(format) + 1) {
    return refuse_interval(op, low, high, "leaves the range of", format);
  }
  if (first == end) return refuse_interval(op, low, high, "holds no value of", format);
  set_integers(wrap(first), wrap(end) - 1, rule);
  return NBK_OK;
}

nbk_status nbk_fill_uniform_rule(const char *op, double low, double high, nbk_fill_rule *rule) {
  const nbk_format format = rule->format;
  if (!(low < high)) return refuse_interval(op, low, high, "holds no value of", format);
  if (format.kind != NBK_KIND_FLOAT) return uniform_integers(op, low, high, rule);
  const nbk_limits limits = nbk_limits_of(format);
  // One step more lets the half-open interval include the largest value.
  const double reach = fmin(limits.max + step_at(&limits, limits.max), largest_computed(format));
  if (low < (limits.lowest > 0 ? 0 : -reach) || high > reach) {
    return refuse_interval(op, low, high, "leaves the range of", format);
  }
  rule->wide.least = fmax(0.0 - round_down(&limits, -low), limits.lowest);
  rule->wide.greatest = fmin(round_down(&limits, nextafter(high, -INFINITY)), limits.max);
  if (rule->wide.least > rule->wide.greatest) {
    return refuse_interval(op, low, high, "holds no value of", format);
  }
  // Halved first, so that the widest interval does not overflow.
  set_reals(NBK_FILL_UNIFORM, high / 2 + low / 2, high / 2 - low / 2, rule);
  return NBK_OK;
}

nbk_status nbk_fill_normal_rule(const char *op, double mean, double deviation,
                                nbk_fill_rule *rule) {
  const double largest = largest_computed(rule->format);
  if (!(fabs(mean) <= largest && deviation >= 0 && deviation <= largest)) {
    return NBK_FAIL(NBK_INVALID, op,
                    "mean is %g and deviation %g; both must be finite in %s, and the deviation not "
                    "negative",
                    mean, deviation, nbk_is_narrow(rule->format) ? "f32" : "f64");
  }
  set_reals(NBK_FILL_NORMAL, mean, deviation, rule);
  return NBK_OK;
}
