// How a draw becomes an element, worked out on the host from a fill's parameters.
#ifndef CPP_KERNELS_CONVERT_FILL_RULE_H
#define CPP_KERNELS_CONVERT_FILL_RULE_H

#include <nibkern/types/scalar.h>

#include "cpp/tensor/error.h"

NBK_BEGIN_C

typedef enum nbk_fill_method {
  NBK_FILL_CONSTANT,  // base
  NBK_FILL_MASKED,    // base + (draw & last)
  NBK_FILL_SCALED,    // base + floor(draw / 2^w * (last + 1))
  NBK_FILL_UNIFORM,   // centre + scale * (a value in [-1, 1)), kept from least to greatest
  NBK_FILL_NORMAL,    // centre + scale * (a standard normal value)
} nbk_fill_method;

typedef struct nbk_fill_rule {
  nbk_fill_method method;
  nbk_format format;
  uint64_t base;
  uint64_t last;
  struct {
    double centre, scale, least, greatest;
  } wide;
  struct {
    float centre, scale, least, greatest;
  } narrow;  // The same, for formats that f32 holds.
} nbk_fill_rule;

// w, the bits of the stream that each element takes.
NBK_CONSTEXPR int32_t nbk_fill_draw_bits(nbk_fill_method method, nbk_format format) {
  switch (method) {
    case NBK_FILL_CONSTANT: return 0;
    case NBK_FILL_MASKED: return format.bits;
    case NBK_FILL_SCALED: return format.bits <= 8 ? 32 : (format.bits <= 32 ? 64 : 128);
    case NBK_FILL_UNIFORM: return format.bits < 16 ? 16 : format.bits;
    default: return nbk_is_narrow(format) ? 32 : 64;
  }
}

// Each completes a rule that has only its format, in the default floating-point environment.
nbk_status nbk_fill_uniform_rule(const char *op, double low, double high, nbk_fill_rule *rule);
nbk_status nbk_fill_integers_rule(const char *op, int64_t low, int64_t max, nbk_fill_rule *rule);
nbk_status nbk_fill_normal_rule(const char *op, double mean, double deviation, nbk_fill_rule *rule);

NBK_END_C

#endif  // CPP_KERNELS_CONVERT_FILL_RULE_H
