// The activations of nbk_matmul, nbk_gate and nbk_moe. With a gate g and an up u, these ops give
//
//   activation(min(g, limit)) * clamp(u, -limit, limit)
//
// A limit is positive, and may be infinite. 0 means the activation's own: none, unless stated.
#ifndef NIBKERN_KERNELS_COMMON_ACTIVATION_H
#define NIBKERN_KERNELS_COMMON_ACTIVATION_H

#include <stdint.h>

typedef int32_t nbk_activation;
enum {
  NBK_ACTIVATION_NONE = 0,
  NBK_ACTIVATION_SILU = 1,
  NBK_ACTIVATION_GELU = 2,
  NBK_ACTIVATION_GELU_TANH = 3,  // The tanh approximation.
  NBK_ACTIVATION_RELU2 = 4,      // max(g, 0)^2
  // gpt-oss's, which needs an up: g * sigmoid(1.702 * g) * (u + 1), with a limit of 7.
  NBK_ACTIVATION_SWIGLU_OAI = 5,
  NBK_ACTIVATION_SIGMOID = 6,
  // A cap on logits, which needs a finite limit and takes no up: limit * tanh(g / limit).
  NBK_ACTIVATION_SOFT_CAP = 7,
};

#endif  // NIBKERN_KERNELS_COMMON_ACTIVATION_H
