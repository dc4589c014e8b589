// A validated draw that has rows, and the arithmetic that both back ends share. Masses are
// integers, so no sum depends on its order. Each cut is a key, found a digit at a time from
// histograms.
#ifndef CPP_KERNELS_SAMPLING_SAMPLE_PLAN_H
#define CPP_KERNELS_SAMPLING_SAMPLE_PLAN_H

#include "cpp/kernels/common/host/strided.h"
#include "cpp/kernels/common/math/philox.h"
#include "cpp/kernels/sampling/choice.h"

NBK_BEGIN_C

enum {
  NBK_DIGIT_BITS = 8,
  NBK_DIGITS = 1 << NBK_DIGIT_BITS,
  NBK_FIRST_SHIFT = 32 - NBK_DIGIT_BITS
};

typedef struct nbk_sample_plan {
  nbk_choice choice;
  nbk_strided seeds;
  nbk_strided positions;
  nbk_strided top_k;  // This and the next two have no data if absent.
  nbk_rows top_p;
  nbk_rows temperature;
  int32_t last_shift;  // Below this digit, every key of the logits' format is zeros.
} nbk_sample_plan;

typedef struct nbk_sample_row {
  int64_t index;
  float peak;
  float temperature;
  float top_p;
  int32_t top_k;  // 0 if it keeps all.
  uint32_t cut;   // The least key that is kept so far.
} nbk_sample_row;

typedef enum nbk_cut { NBK_CUT_TOP_K, NBK_CUT_TOP_P } nbk_cut;

NBK_INLINE nbk_sample_row nbk_open_sample_row(const nbk_sample_plan *plan, int64_t index,
                                              uint64_t best) {
  nbk_sample_row row = {index, nbk_logit_of((uint32_t)(best >> 32)), 1.0F, 1.0F, 0, 0};
  if (plan->temperature.data) row.temperature = nbk_float_in(&plan->temperature, 0, index);
  if (plan->top_p.data) row.top_p = nbk_float_in(&plan->top_p, 0, index);
  const int64_t top_k = plan->top_k.part.data ? nbk_load_index(&plan->top_k, 0, index) : 0;
  if (top_k > 0 && top_k < plan->choice.vocabulary) row.top_k = (int32_t)top_k;
  return row;
}

NBK_INLINE bool nbk_is_greedy(const nbk_sample_row *row) {
  return !(row->temperature > 0) || row->peak == -INFINITY;
}

NBK_INLINE uint64_t nbk_mass_of(const nbk_sample_row *row, float logit) {
  if (nbk_key_of(logit) < row->cut) return 0;
  if (logit == row->peak) return UINT64_C(1) << 32;
  const float mass = expf((logit - row->peak) / row->temperature);
  return mass > 0 ? (uint64_t)rintf(mass * 0x1p32F) : 0;
}

// What a logit adds to the histogram of the digit at `shift`, among keys that start as `prefix`
// does.
NBK_INLINE uint64_t nbk_amount_of(const nbk_sample_row *row, nbk_cut cut, uint32_t prefix,
                                  int shift, float logit) {
  if ((nbk_key_of(logit) ^ prefix) >> shift >= NBK_DIGITS) return 0;
  return cut == NBK_CUT_TOP_K ? 1 : nbk_mass_of(row, logit);
}

NBK_INLINE uint32_t nbk_digit_of(float logit, int shift) {
  return (nbk_key_of(logit) >> shift) % NBK_DIGITS;
}

// With all amounts laid end to end from the greatest key down, the last place that is kept. It is
// below `total`.
NBK_INLINE uint64_t nbk_place_of_cut(const nbk_sample_row *row, nbk_cut cut, uint64_t total) {
  if (cut == NBK_CUT_TOP_K) return (uint64_t)row->top_k - 1;
  return row->top_p > 0 ? (uint64_t)ceil((double)row->top_p * (double)total) - 1 : 0;
}

// Likewise the place that is drawn, with the masses in the order of their tokens.
NBK_INLINE uint64_t nbk_place_of_draw(const nbk_sample_plan *plan, int64_t row, uint64_t total) {
  const nbk_philox_block block =
      nbk_stream_block((uint64_t)nbk_load_index(&plan->seeds, 0, row),
                       (uint64_t)nbk_load_index(&plan->positions, 0, row));
  const uint64_t bits = (uint64_t)block.words[1] << 32 | block.words[0];
  return (uint64_t)((__uint128_t)bits * total >> 64);
}

void nbk_sample_cpu(const nbk_sample_plan *plan);
nbk_status nbk_sample_cuda(const nbk_sample_plan *plan, const nbk_launch_context *context);
nbk_status nbk_sample_cuda_load(nbk_queue queue);

NBK_END_C

#endif  // CPP_KERNELS_SAMPLING_SAMPLE_PLAN_H
