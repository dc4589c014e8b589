// The chunks, the dot product and the order of the last steps are the matmul's, for the same bits.
#include <math.h>
#include <nibkern/types/arithmetic.h>

#include "cpp/kernels/common/cpu/float_mode.h"
#include "cpp/kernels/common/cpu/vector_loops.h"
#include "cpp/kernels/common/math/rms.h"
#include "cpp/kernels/layers/rms_norm/plan.h"

typedef struct row_state {
  const nbk_rms_norm_plan *plan;
  nbk_norm_row row;
  float mean;
  float root;
} row_state;

static float element(const row_state *self, int view, int64_t column) {
  return nbk_float_in(&self->row.of[view], 0, column);
}

static float input_at(const row_state *self, int64_t column) {
  const float x = element(self, NBK_NORM_X, column);
  if (!self->plan->formula.adds_first) return x;
  return nbk_add_residual(self->plan, x, element(self, NBK_NORM_RESIDUAL, column));
}

static float find_mean(const row_state *self) {
  double sum = 0;
  for (int64_t column = 0; column < self->plan->columns; ++column) sum += input_at(self, column);
  return (float)(sum / self->plan->columns);
}

static float find_root(const row_state *self) {
  const nbk_rms_norm_plan *plan = self->plan;
  float squares = 0;
  for (int64_t first = 0; first < plan->columns; first += NBK_CHUNK) {
    float values[NBK_CHUNK];
    const int64_t count = nbk_min(plan->columns - first, NBK_CHUNK);
    for (int64_t i = 0; i < count; ++i) values[i] = input_at(self, first + i) - self->mean;
    squares += nbk_vector_loops_best()->dot(values, values, count);
  }
  return sqrtf(nbk_guard_squares(squares) / (float)plan->columns + plan->formula.epsilon);
}

static float result_at(const void *state, int64_t column) {
  const row_state *self = state;
  const nbk_rms_norm_plan *plan = self->plan;
  const float weight = plan->weight.data ? nbk_float_in(&plan->weight, 0, column) : 0;
  float value =
      (input_at(self, column) - self->mean) * (weight + plan->formula.weight_offset) / self->root;
  if (plan->bias.data) value += nbk_float_in(&plan->bias, 0, column);
  if (plan->formula.adds_last) value += element(self, NBK_NORM_RESIDUAL, column);
  return value * plan->formula.scale;
}

// Either output may be an input, so a column is read before it is written.
static void write_row(const row_state *self) {
  const nbk_rows *sum = &self->row.of[NBK_NORM_SUM];
  const bool is_plain = !self->row.of[NBK_NORM_SCALES].data;
  if (!is_plain) {
    const nbk_fp8_row out = nbk_norm_fp8_row(self->plan, &self->row);
    nbk_write_fp8_row(&out, result_at, self);
  }
  for (int64_t column = 0; column < self->plan->columns; ++column) {
    const float result = is_plain ? result_at(self, column) : 0;
    if (sum->data) nbk_set_float_in(sum, 0, column, input_at(self, column), NBK_OVERFLOW_NONFINITE);
    if (is_plain)
      nbk_set_float_in(&self->row.of[NBK_NORM_OUT], 0, column, result, NBK_OVERFLOW_NONFINITE);
  }
}

void nbk_rms_norm_cpu(const nbk_rms_norm_plan *plan) {
  const fenv_t callers = nbk_enter_default_mode();
  for (int64_t row = 0; row < plan->rows; ++row) {
    row_state self = {.plan = plan, .row = nbk_find_norm_row(plan, row)};
    if (plan->formula.subtracts_mean) self.mean = find_mean(&self);
    self.root = find_root(&self);
    write_row(&self);
  }
  fesetenv(&callers);
}
