// A validated merge that has something to write, and the steps of it that both back ends share.
#ifndef CPP_KERNELS_ATTENTION_MERGE_PLAN_H
#define CPP_KERNELS_ATTENTION_MERGE_PLAN_H

#include <math.h>
#include <nibkern/types/arithmetic.h>

#include "cpp/kernels/common/host/operands.h"
#include "cpp/kernels/common/host/strided.h"

NBK_BEGIN_C

enum { NBK_MERGE_PACKET = 8 };

typedef struct nbk_merge_plan {
  nbk_strided out;
  nbk_strided lse;  // No data if absent.
  nbk_strided parts;
  nbk_strided part_lses;
  int64_t count;
  int64_t tokens;
  int64_t heads;
  int64_t head_size;
  float largest;  // Finite value of out's format.
  bool is_base_2;
} nbk_merge_plan;

// One token and head.
typedef struct nbk_merge_row {
  int64_t token;
  int64_t head;
  int64_t lses;  // Where the first part's lse is.
  float peak;    // The greatest lse.
  float total;   // Of the parts' weights, of which the greatest is 1.
  // Sums are kept at half their size, or rounding could carry a mean of finite values past f32.
  float half_share;  // Of a weight of 1.
} nbk_merge_row;

NBK_INLINE int64_t nbk_first_lse(const nbk_merge_plan *plan, int64_t token, int64_t head) {
  return nbk_row_start(&plan->part_lses, 0, 0, token) + head * plan->part_lses.part.step;
}

// -infinity for an empty part, however it is marked.
NBK_INLINE float nbk_part_lse(const nbk_merge_plan *plan, const nbk_merge_row *row, int64_t part) {
  const nbk_strided *lses = &plan->part_lses;
  const float lse =
      nbk_f32_from_bits(nbk_load_word(lses->part.data, row->lses + part * lses->steps[1]));
  return lse == INFINITY ? -INFINITY : lse;
}

NBK_INLINE float nbk_part_weight(const nbk_merge_plan *plan, const nbk_merge_row *row, float lse) {
  return plan->is_base_2 ? exp2f(lse - row->peak) : expf(lse - row->peak);
}

NBK_INLINE nbk_merge_row nbk_weigh_row(const nbk_merge_plan *plan, int64_t token, int64_t head) {
  nbk_merge_row row = {token, head, nbk_first_lse(plan, token, head), -INFINITY, 0.0F, 0.0F};
  for (int64_t part = 0; part < plan->count; ++part)
    row.peak = fmaxf(row.peak, nbk_part_lse(plan, &row, part));
  for (int64_t part = 0; part < plan->count; ++part) {
    const float lse = nbk_part_lse(plan, &row, part);
    if (lse != -INFINITY) row.total += nbk_part_weight(plan, &row, lse);
  }
  if (row.total != 0) row.half_share = 0.5F / row.total;
  return row;
}

NBK_INLINE float nbk_merged_value(const nbk_merge_plan *plan, float half) {
  return fabsf(half) <= FLT_MAX ? copysignf(fminf(2 * fabsf(half), plan->largest), half) : half;
}

// Merges the packet of columns from `first` on, in any format and layout.
NBK_INLINE void nbk_merge_elements(const nbk_merge_plan *plan, const nbk_merge_row *row,
                                   int64_t first) {
  const nbk_part in = plan->parts.part;
  const nbk_part out = plan->out.part;
  const int64_t columns = nbk_min(plan->head_size - first, NBK_MERGE_PACKET);
  float sums[NBK_MERGE_PACKET] = {0};
  for (int64_t part = 0; part < plan->count; ++part) {
    const float lse = nbk_part_lse(plan, row, part);
    if (lse == -INFINITY) continue;
    const float share = nbk_part_weight(plan, row, lse) * row->half_share;
    const int64_t from = nbk_row_start(&plan->parts, part, row->token, row->head);
    NBK_UNROLL
    for (int i = 0; i < NBK_MERGE_PACKET; ++i) {
      if (i < columns)
        sums[i] = fmaf(share, nbk_load_float(&in, from + (first + i) * in.step), sums[i]);
    }
  }
  const int64_t to = nbk_row_start(&plan->out, 0, row->token, row->head);
  NBK_UNROLL
  for (int i = 0; i < NBK_MERGE_PACKET; ++i) {
    if (i >= columns) break;
    nbk_write_bits(out.data, (to + (first + i) * out.step) * out.format.bits, out.format.bits,
                   nbk_encode(out.format, nbk_merged_value(plan, sums[i]), NBK_OVERFLOW_DEFAULT,
                              NBK_ROUND_NEAREST_EVEN));
  }
}

// Comes last, because it may overwrite the first part's lse.
NBK_INLINE void nbk_write_merged_lse(const nbk_merge_plan *plan, const nbk_merge_row *row) {
  const nbk_part lse = plan->lse.part;
  if (!lse.data) return;
  const float value = row->peak + (plan->is_base_2 ? log2f(row->total) : logf(row->total));
  const int64_t to = nbk_row_start(&plan->lse, 0, 0, row->token) + row->head * lse.step;
  nbk_write_bits(lse.data + to * 4, 0, 32, nbk_f32_bits(value));
}

void nbk_merge_cpu(const nbk_merge_plan *plan);
nbk_status nbk_merge_cuda(const nbk_merge_plan *plan, const nbk_launch_context *context);
nbk_status nbk_merge_cuda_load(nbk_queue queue);

NBK_END_C

#endif  // CPP_KERNELS_ATTENTION_MERGE_PLAN_H
