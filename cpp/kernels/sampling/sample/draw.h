// The steps of a draw on the CPU.
#ifndef CPP_KERNELS_SAMPLING_SAMPLE_DRAW_H
#define CPP_KERNELS_SAMPLING_SAMPLE_DRAW_H

#include "cpp/kernels/sampling/sample/plan.h"

NBK_INLINE nbk_settings nbk_read_settings(const nbk_sample_plan *plan, int64_t row) {
  nbk_settings settings = {0};
  for (int field = 0; field < NBK_SETTINGS; ++field) nbk_read_setting(plan, row, field, &settings);
  return settings;
}

// After all the cuts, for a row that is not greedy.
NBK_INLINE nbk_softmax nbk_filter_cpu(const nbk_logits *logits, int64_t row,
                                      const nbk_settings *settings, float peak) {
  nbk_softmax softmax = nbk_open_softmax(settings, peak);
  if (settings->top_k > 0) nbk_cut_cpu(logits, row, (nbk_cut){.top_k = settings->top_k}, &softmax);
  if (settings->top_p < 1) nbk_cut_cpu(logits, row, (nbk_cut){.top_p = settings->top_p}, &softmax);
  return softmax;
}

// The mass of each token, from `state`.
typedef struct nbk_masses {
  uint64_t (*of)(const void *state, int32_t token);
  const void *state;
  int32_t count;
} nbk_masses;

NBK_INLINE uint64_t nbk_total_mass(nbk_masses masses) {
  uint64_t total = 0;
  for (int32_t token = 0; token < masses.count; ++token) total += masses.of(masses.state, token);
  return total;
}

// Negative if no token has any mass.
NBK_INLINE int32_t nbk_draw_cpu(nbk_masses masses, uint64_t bits) {
  const uint64_t place = nbk_place_of_draw(bits, nbk_total_mass(masses));
  uint64_t sum = 0;
  for (int32_t token = 0; token < masses.count; ++token) {
    sum += masses.of(masses.state, token);
    if (sum > place) return token;
  }
  return -1;
}

#endif  // CPP_KERNELS_SAMPLING_SAMPLE_DRAW_H
