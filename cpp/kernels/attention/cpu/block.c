// Each loop is written once, and takes on the instruction set of the function it is inlined in.
#include "cpp/kernels/attention/cpu/block.h"

#include <nibkern/types/arithmetic.h>
#include <string.h>

#include "cpp/kernels/common/cpu/codec.h"

// A head is whole vectors. An addition takes several cycles, so several sums are kept going.
enum { LANES = 8, SUMS = 8 };

typedef float vector __attribute__((vector_size(LANES * sizeof(float)), aligned(4), may_alias));

// Gives each 4-bit code a byte.
NBK_INLINE void copy_codes(uint8_t *restrict codes, const uint8_t *restrict head, int64_t size,
                           int32_t bits) {
  if (bits >= 8) {
    memcpy(codes, head, (size_t)(size * bits / 8));
    return;
  }
  for (int64_t i = 0; i < size / 2; ++i) {
    codes[2 * i] = head[i] & 0xF;
    codes[2 * i + 1] = head[i] >> 4;
  }
}

NBK_INLINE void apply_scales(float *values, const nbk_cache_layout *cache, nbk_cache_row row,
                             nbk_cpu_slice slice) {
  for (int64_t index = slice.first / cache->group, i = 0; i < slice.size; ++index) {
    const nbk_group group = nbk_cache_group(cache, row, index);
    const int64_t end = nbk_min((index + 1) * cache->group - slice.first, slice.size);
    for (; i < end; i += LANES)
      *(vector *)(values + i) = (*(vector *)(values + i) - group.zero_point) * group.scale;
  }
}

// The codes are gathered first, because one head is too little to pay for a call of the codec.
NBK_INLINE void decode(float *values, const nbk_cache_layout *cache, const nbk_cache_row *rows,
                       nbk_cpu_slice slice) {
  uint8_t codes[sizeof(uint16_t) * NBK_CPU_BLOCK * NBK_CPU_SLICE];
  const bool is_tail = slice.first >= cache->data_size;
  const nbk_strided *array = is_tail ? &cache->tail : &cache->data;
  const int64_t column = is_tail ? slice.first - cache->data_size : slice.first;
  const int64_t size = slice.size;
  const int32_t bits = array->part.format.bits;
  const int64_t bytes = bits == 16 ? 2 * size : size;
  for (int64_t t = 0; t < NBK_CPU_BLOCK; ++t) {
    if (rows[t].page < 0) {
      memset(codes + t * bytes, 0, (size_t)bytes);
    } else {
      const int64_t first = nbk_cache_position(array, rows[t], column);
      copy_codes(codes + t * bytes, array->part.data + first * bits / 8, size, bits);
    }
  }
  nbk_cpu_codec_best()->decode(array->part.format.dtype, values, codes, NBK_CPU_BLOCK * size);
  for (int64_t t = 0; bits < 16 && t < NBK_CPU_BLOCK; ++t) {
    if (rows[t].page >= 0) apply_scales(values + t * size, cache, rows[t], slice);
  }
}

NBK_INLINE float sum_of_lanes(const float *lanes) {
  return ((lanes[0] + lanes[1]) + (lanes[2] + lanes[3])) +
         ((lanes[4] + lanes[5]) + (lanes[6] + lanes[7]));
}

NBK_INLINE void score(float *scores, const float *query, const float *keys, int32_t size) {
  float lanes[NBK_CPU_BLOCK][LANES];
  for (int64_t first = 0; first < NBK_CPU_BLOCK; first += SUMS) {
    vector sums[SUMS] = {0};
    for (int64_t i = 0; i < size; i += LANES) {
      for (int64_t t = 0; t < SUMS; ++t)
        sums[t] += *(const vector *)(query + i) * *(const vector *)(keys + (first + t) * size + i);
    }
    for (int64_t t = 0; t < SUMS; ++t) *(vector *)lanes[first + t] = sums[t];
  }
  for (int t = 0; t < NBK_CPU_BLOCK; ++t) scores[t] += sum_of_lanes(lanes[t]);
}

// expf for x <= 0, to an ulp, in steps that vectorise. Results below 2^-125 are 0.
NBK_INLINE float decay(float x) {
  // Adding 1.5 * 2^23 leaves the nearest integer in the low bits.
  const float shifted = x * 0x1.715476p0F + 0x1.8p23F;
  const float halvings = shifted - 0x1.8p23F;
  // ln 2 in two parts, the first short enough for an exact product.
  const float r = x - halvings * 0x1.62E4p-1F - halvings * 0x1.7F7D1Cp-20F;
  const float tail = 1.0F / 24 + r * (1.0F / 120 + r * (1.0F / 720 + r * (1.0F / 5040)));
  const float series = 1 + (r + r * r * (0.5F + r * (1.0F / 6 + r * tail)));
  const float power = nbk_f32_from_bits((nbk_f32_bits(shifted) + 127) << 23);
  return x < -86.5F ? 0 : series * power;
}

NBK_INLINE float larger(float a, float b) { return a > b ? a : b; }

NBK_INLINE float weigh(nbk_cpu_sums *sums, float *scores) {
  float lanes[LANES];
  for (int i = 0; i < LANES; ++i) {
    lanes[i] = larger(larger(scores[i], scores[i + LANES]),
                      larger(scores[i + 2 * LANES], scores[i + 3 * LANES]));
  }
  float largest = sums->largest;
  for (int i = 0; i < LANES; ++i) largest = larger(lanes[i], largest);
  const float factor = largest > sums->largest ? decay(sums->largest - largest) : 1;
  for (int t = 0; t < NBK_CPU_BLOCK; ++t) scores[t] = decay(scores[t] - largest);
  const vector *weights = (const vector *)scores;
  *(vector *)lanes = (weights[0] + weights[1]) + (weights[2] + weights[3]);
  sums->largest = largest;
  sums->total = sums->total * factor + sum_of_lanes(lanes);
  return factor;
}
_Static_assert(NBK_CPU_BLOCK == 4 * LANES, "weigh takes four vectors");

NBK_INLINE void add_vectors(vector *sums, float factor, const float *weights, const float *values,
                            int32_t count, int32_t size, int vectors) {
  vector own[SUMS] = {0};
  for (int64_t t = 0; t < count; ++t) {
    for (int i = 0; i < vectors; ++i)
      own[i] += weights[t] * ((const vector *)(values + t * size))[i];
  }
  for (int i = 0; i < vectors; ++i) sums[i] = sums[i] * factor + own[i];
}

NBK_INLINE void add(float *sums, float factor, const float *weights, const float *values,
                    int32_t count, int32_t size) {
  int32_t i = 0;
  for (; i + SUMS * LANES <= size; i += SUMS * LANES)
    add_vectors((vector *)(sums + i), factor, weights, values + i, count, size, SUMS);
  for (; i + 2 * LANES <= size; i += 2 * LANES)
    add_vectors((vector *)(sums + i), factor, weights, values + i, count, size, 2);
  if (i < size) add_vectors((vector *)(sums + i), factor, weights, values + i, count, size, 1);
}

const nbk_attention_loops *nbk_attention_loops_portable(void) {
  static const nbk_attention_loops portable = {decode, score, weigh, add};
  return &portable;
}

#ifdef __x86_64__
#define AVX2 __attribute__((target("avx2")))

AVX2 static void decode_avx2(float *values, const nbk_cache_layout *cache,
                             const nbk_cache_row *rows, nbk_cpu_slice slice) {
  decode(values, cache, rows, slice);
}

AVX2 static void score_avx2(float *scores, const float *query, const float *keys, int32_t size) {
  score(scores, query, keys, size);
}

AVX2 static float weigh_avx2(nbk_cpu_sums *sums, float *scores) { return weigh(sums, scores); }

AVX2 static void add_avx2(float *sums, float factor, const float *weights, const float *values,
                          int32_t count, int32_t size) {
  add(sums, factor, weights, values, count, size);
}

const nbk_attention_loops *nbk_attention_loops_best(void) {
  static const nbk_attention_loops avx2 = {decode_avx2, score_avx2, weigh_avx2, add_avx2};
  return __builtin_cpu_supports("avx2") ? &avx2 : nbk_attention_loops_portable();
}
#else
const nbk_attention_loops *nbk_attention_loops_best(void) { return nbk_attention_loops_portable(); }
#endif
