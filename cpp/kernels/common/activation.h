// The activations of nbk_matmul and nbk_gate.
#ifndef NIBKERN_KERNELS_COMMON_ACTIVATION_H
#define NIBKERN_KERNELS_COMMON_ACTIVATION_H

#include <stdint.h>

typedef int32_t nbk_activation;
enum {
  NBK_ACTIVATION_NONE = 0,
  NBK_ACTIVATION_SILU = 1,
  NBK_ACTIVATION_GELU = 2,
  NBK_ACTIVATION_GELU_TANH = 3,  // The tanh approximation.
};

#endif  // NIBKERN_KERNELS_COMMON_ACTIVATION_H
