// A validated draw that has rows, and the arithmetic that both back ends share.
#ifndef CPP_KERNELS_SAMPLING_SAMPLE_PLAN_H
#define CPP_KERNELS_SAMPLING_SAMPLE_PLAN_H

#include "cpp/kernels/common/math/philox.h"
#include "cpp/kernels/sampling/cut.h"

NBK_BEGIN_C

typedef struct nbk_sample_plan {
  nbk_rows out;  // One row, with a column for each row of logits.
  nbk_logits logits;
  nbk_strided seeds;
  nbk_strided positions;
  nbk_strided top_k;  // This and the rest have no data if absent.
  nbk_rows top_p;
  nbk_rows min_p;
  nbk_rows temperature;
} nbk_sample_plan;

struct nbk_sample_options;

// Checks and lists the views. The plan still needs nbk_watch_logits.
nbk_status nbk_add_sampling(nbk_operands *operands, const nbk_view *out, const nbk_view *logits,
                            const nbk_view *seeds, const nbk_view *positions,
                            const struct nbk_sample_options *options, nbk_sample_plan *plan);

// Of one row.
typedef struct nbk_settings {
  float temperature;
  float log_min_p;  // From -24 to 0. Below that, a mass rounds to 0 anyway.
  int32_t top_k;    // 0 if it keeps all.
  float top_p;
  nbk_philox_block random;
} nbk_settings;

enum { NBK_SETTINGS = 5 };

// Reads one field, so that a GPU can wait for all of them at once.
NBK_INLINE void nbk_read_setting(const nbk_sample_plan *plan, int64_t row, int field,
                                 nbk_settings *settings) {
  if (field == 0) {
    settings->temperature = nbk_setting_or(&plan->temperature, row, 1);
  } else if (field == 1) {
    const float min_p = nbk_setting_or(&plan->min_p, row, 0);
    settings->log_min_p = min_p > 0 ? fmaxf(logf(fminf(min_p, 1)), -24) : -24;
  } else if (field == 2) {
    const int64_t top_k = nbk_index_or(&plan->top_k, row, 0);
    settings->top_k = top_k > 0 && top_k < plan->logits.vocabulary ? (int32_t)top_k : 0;
  } else if (field == 3) {
    settings->top_p = nbk_setting_or(&plan->top_p, row, 1);
  } else {
    settings->random = nbk_stream_block((uint64_t)nbk_load_index(&plan->seeds, 0, row),
                                        (uint64_t)nbk_load_index(&plan->positions, 0, row));
  }
}

NBK_INLINE bool nbk_is_greedy(const nbk_settings *settings, float peak) {
  return !(settings->temperature > 0) || peak == -INFINITY;
}

// After min-p. An infinite temperature can make its cut NaN, which keeps all.
NBK_INLINE nbk_softmax nbk_open_softmax(const nbk_settings *settings, float peak) {
  const float least = fmaf(settings->temperature, settings->log_min_p, peak);
  const nbk_softmax softmax = {peak, settings->temperature, fmaxf(least, -FLT_MAX)};
  return softmax;
}

NBK_INLINE uint64_t nbk_bits_of_draw(const nbk_settings *settings) {
  return (uint64_t)settings->random.words[1] << 32 | settings->random.words[0];
}

// With the masses laid end to end in the order of their tokens, the place that `bits` draw.
NBK_INLINE uint64_t nbk_place_of_draw(uint64_t bits, uint64_t total) {
  return (uint64_t)((__uint128_t)bits * total >> 64);
}

void nbk_sample_cpu(const nbk_sample_plan *plan);
nbk_status nbk_sample_cuda(const nbk_sample_plan *plan, const nbk_launch_context *context);
nbk_status nbk_sample_cuda_load(nbk_queue queue);

NBK_END_C

#endif  // CPP_KERNELS_SAMPLING_SAMPLE_PLAN_H
