// A validated look-up whose output has elements, and the steps of it that both back ends share.
#ifndef CPP_KERNELS_LAYERS_EMBED_PLAN_H
#define CPP_KERNELS_LAYERS_EMBED_PLAN_H

#include "cpp/kernels/common/host/operands.h"
#include "cpp/kernels/common/host/strided.h"
#include "cpp/kernels/common/weight/desc.h"

NBK_BEGIN_C

typedef struct nbk_embed_plan {
  nbk_matrix table;
  nbk_weight_layout layout;
  nbk_rows out;
  nbk_strided ids;
  int64_t tokens;
  int64_t rows;
  int64_t columns;
  float scale;  // 0 for none.
  nbk_faults faults;
} nbk_embed_plan;

// The token's row of the table, or -1.
NBK_INLINE int64_t nbk_embedded_row(const nbk_embed_plan *plan, int64_t token) {
  const int64_t id = nbk_load_index(&plan->ids, 0, token);
  return id >= 0 && id < plan->rows ? id : -1;
}

// Of a table that has no packed tiles. `place` is the start of a row.
NBK_INLINE float nbk_embedded_value(const nbk_quantized_layout *quantized, nbk_row place,
                                    int64_t column) {
  const nbk_part *codes = &quantized->parts[NBK_PART_CODES];
  const float code = nbk_read_narrow(codes, place.at[NBK_PART_CODES] + column * codes->step);
  if (!quantized->parts[NBK_PART_SCALES].data) return code;
  return nbk_value_of(nbk_enter_column(quantized, &place, column), nbk_level_of(quantized, code));
}

void nbk_embed_cpu(const nbk_embed_plan *plan);
nbk_status nbk_embed_cuda(const nbk_embed_plan *plan, const nbk_launch_context *context);
nbk_status nbk_embed_cuda_load(nbk_queue queue);

NBK_END_C

#endif  // CPP_KERNELS_LAYERS_EMBED_PLAN_H
