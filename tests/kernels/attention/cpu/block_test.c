// The portable loops, which the other tests do not reach on a CPU that has better ones.
#include <float.h>

#include "cpp/kernels/attention/cpu/block.h"
#include "tests/support/expect.h"
#include "tests/support/random.h"
#include "tests/support/tolerances.h"

typedef struct results {
  float block[NBK_CPU_BLOCK * NBK_CPU_SLICE];
  float weights[NBK_CPU_BLOCK];
  float sums[NBK_CPU_SLICE];
  float total;
} results;

static void run(const nbk_attention_loops *loops, int32_t size, results *out) {
  static uint8_t codes[NBK_CPU_BLOCK * NBK_CPU_SLICE / 2];
  uint64_t random = (uint64_t)size;
  float scale = 0.03F;
  float query[NBK_CPU_SLICE];
  nbk_cache_row rows[NBK_CPU_BLOCK];
  for (int i = 0; i < COUNT_OF(codes); ++i) codes[i] = (uint8_t)random_bits(&random);
  for (int i = 0; i < size; ++i) out->sums[i] = query[i] = (float)random_int(&random, -99, 99) / 70;
  for (int t = 0; t < NBK_CPU_BLOCK; ++t) rows[t] = (nbk_cache_row){t % 7 ? 0 : -1, t, 0};
  const nbk_cache_layout cache = {.data = {{codes, 0, 1, nbk_format_of(NBK_I4)}, {0, size, 0}},
                                  .scales.part = {(uint8_t *)&scale, 0, 0, nbk_format_of(NBK_F32)},
                                  .head_size = size,
                                  .data_size = size,
                                  .group = size,
                                  .groups = 1};
  nbk_cpu_sums sums = {0.5F, 3, out->sums};
  loops->decode(out->block, &cache, rows, (nbk_cpu_slice){0, size});
  memset(out->weights, 0, sizeof out->weights);
  loops->score(out->weights, query, out->block, size);
  const float factor = loops->weigh(&sums, out->weights);
  loops->add(out->sums, factor, out->weights, out->block, NBK_CPU_BLOCK - 3, size);
  out->total = sums.total;
}

Test(attention_loops, every_instruction_set_gives_the_same_bits) {
  static results portable;
  static results best;
  for (int32_t size = 8; size <= NBK_CPU_SLICE; size += 8) {
    run(nbk_attention_loops_portable(), size, &portable);
    run(nbk_attention_loops_best(), size, &best);
    EXPECT(memcmp((const char *)&portable, (const char *)&best, sizeof best) == 0, "size %d", size);
  }
}

Test(attention_loops, weights_are_accurate) {
  for (int first = 0; first < 1 << 22; first += NBK_CPU_BLOCK) {
    float scores[NBK_CPU_BLOCK];
    float weights[NBK_CPU_BLOCK];
    for (int t = 0; t < NBK_CPU_BLOCK; ++t) weights[t] = scores[t] = (float)(first + t) * -3e-5F;
    nbk_attention_loops_best()->weigh(&(nbk_cpu_sums){0}, weights);
    for (int t = 0; t < NBK_CPU_BLOCK; ++t) {
      const double wanted = exp((double)scores[t]);
      const double bound = ATTENTION_EXP_EPSILONS * FLT_EPSILON * wanted;
      REQUIRE(fabs(weights[t] - wanted) <= bound || (weights[t] == 0 && wanted < 0x1p-124),
              "exp(%a) is %a, not %a", scores[t], weights[t], wanted);
    }
  }
}
