// The activations, for both back ends.
#ifndef CPP_KERNELS_COMMON_MATH_ACTIVATION_H
#define CPP_KERNELS_COMMON_MATH_ACTIVATION_H

#include <math.h>
#include <nibkern/kernels/common/activation.h>
#include <nibkern/types/config.h>

// Neither erfc nor the logistic form of tanh cancels far below zero, as 1 + erf and 1 + tanh would.
NBK_INLINE float nbk_activate(nbk_activation activation, float value) {
  if (activation == NBK_ACTIVATION_NONE) return value;
  if (activation == NBK_ACTIVATION_GELU) return 0.5F * value * erfcf(-0.70710678F * value);
  if (activation == NBK_ACTIVATION_RELU2) return value < 0 ? 0.0F : value * value;
  if (activation == NBK_ACTIVATION_SIGMOID) return 1.0F / (1.0F + expf(-value));
  const float slope = activation == NBK_ACTIVATION_SILU ? 1.0F
                      : activation == NBK_ACTIVATION_SWIGLU_OAI
                          ? 1.702F
                          : 1.59576912F * (1.0F + 0.044715F * value * value);
  return value / (1.0F + expf(-slope * value));
}

// `limit` is infinite if there is none. Comparisons keep a NaN, which fminf would drop.
NBK_INLINE float nbk_activate_pair(nbk_activation activation, float limit, float gate, float up) {
  if (activation == NBK_ACTIVATION_SOFT_CAP) return limit * tanhf(gate / limit);
  gate = gate > limit ? limit : gate;
  up = fabsf(up) > limit ? copysignf(limit, up) : up;
  return nbk_activate(activation, gate) * (activation == NBK_ACTIVATION_SWIGLU_OAI ? up + 1 : up);
}

#endif  // CPP_KERNELS_COMMON_MATH_ACTIVATION_H
