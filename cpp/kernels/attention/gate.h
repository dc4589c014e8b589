// The output gate, which both back ends apply to `out` once it is written and rounded.
#ifndef CPP_KERNELS_ATTENTION_GATE_H
#define CPP_KERNELS_ATTENTION_GATE_H

#include "cpp/kernels/attention/plan.h"
#include "cpp/kernels/common/host/rows.h"
#include "cpp/kernels/common/math/activation.h"

// One head of one token of `out` or the gate.
NBK_INLINE nbk_rows nbk_head_row(const nbk_strided *array, int32_t token, int32_t head) {
  const nbk_part *part = &array->part;
  const int64_t size = part->format.bits / 8;
  uint8_t *data = part->data + nbk_row_start(array, 0, token, head) * size;
  const nbk_rows row = {data, 0, part->step * size, part->format.dtype,
                        part->step == 1 && (uintptr_t)data % 16 == 0};
  return row;
}

NBK_INLINE float nbk_gated_output(float gate, float value) {
  return nbk_activate(NBK_ACTIVATION_SIGMOID, gate) * value;
}

#endif  // CPP_KERNELS_ATTENTION_GATE_H
