// The engine may run with flush-to-zero or another rounding mode, and results must not change.
#ifndef CPP_KERNELS_COMMON_CPU_FLOAT_MODE_H
#define CPP_KERNELS_COMMON_CPU_FLOAT_MODE_H

#include <fenv.h>

// Returns the caller's floating-point environment, for fesetenv to restore.
static inline fenv_t nbk_enter_default_mode(void) {
  fenv_t callers;
  fegetenv(&callers);
  fesetenv(FE_DFL_ENV);
  return callers;
}

#endif  // CPP_KERNELS_COMMON_CPU_FLOAT_MODE_H
