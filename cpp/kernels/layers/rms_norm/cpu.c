// The chunks, the dot product and the order of the last steps are the matmul's, for the same bits.
#include <math.h>
#include <nibkern/types/arithmetic.h>

#include "cpp/kernels/common/cpu/float_mode.h"
#include "cpp/kernels/common/cpu/vector_loops.h"
#include "cpp/kernels/common/math/rms.h"
#include "cpp/kernels/layers/rms_norm/plan.h"

static float input_at(const nbk_rms_norm_plan *plan, int64_t row, int64_t column) {
  const float x = nbk_float_in(&plan->x, row, column);
  if (!plan->residual.data) return x;
  return nbk_add_residual(plan, x, nbk_float_in(&plan->residual, row, column));
}

static float find_root(const nbk_rms_norm_plan *plan, int64_t row) {
  float squares = 0;
  for (int64_t first = 0; first < plan->columns; first += NBK_CHUNK) {
    float values[NBK_CHUNK];
    const int64_t count = nbk_min(plan->columns - first, NBK_CHUNK);
    for (int64_t i = 0; i < count; ++i) values[i] = input_at(plan, row, first + i);
    squares += nbk_vector_loops_best()->dot(values, values, count);
  }
  return sqrtf(nbk_guard_squares(squares) / (float)plan->columns + plan->epsilon);
}

void nbk_rms_norm_cpu(const nbk_rms_norm_plan *plan) {
  const fenv_t callers = nbk_enter_default_mode();
  for (int64_t row = 0; row < plan->rows; ++row) {
    const float root = find_root(plan, row);
    for (int64_t column = 0; column < plan->columns; ++column) {
      const float value = input_at(plan, row, column);
      if (plan->sum.data) nbk_set_float_in(&plan->sum, row, column, value, NBK_OVERFLOW_NONFINITE);
      nbk_set_float_in(&plan->out, row, column,
                       value * nbk_float_in(&plan->weight, 0, column) / root,
                       NBK_OVERFLOW_NONFINITE);
    }
  }
  fesetenv(&callers);
}
