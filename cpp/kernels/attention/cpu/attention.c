// A row is one query head of one token. A band of one KV head's rows goes over the tokens together.
#include <nibkern/types/arithmetic.h>
#include <string.h>

#include "cpp/kernels/attention/cpu/block.h"
#include "cpp/kernels/attention/cpu/sight.h"
#include "cpp/kernels/attention/gate.h"
#include "cpp/kernels/common/cpu/chunks.h"
#include "cpp/kernels/common/cpu/codes.h"
#include "cpp/kernels/common/math/hadamard.h"
#include "cpp/kernels/common/math/row_floats.h"

// Tokens are summed by block, blocks by stretch and stretches last, which keeps long sums accurate.
enum { STRETCH = 64 * NBK_CPU_BLOCK, MOST_ROWS = 64, BAND_FLOATS = 16 * NBK_CPU_SLICE };

typedef struct row {
  int32_t token;  // Of q.
  int32_t head;
  nbk_sight sight;
  uint32_t seen;     // Of the current block, a bit for each token.
  bool has_stretch;  // It has seen a token of the current one.
  float slope;
  float *query;
  nbk_cpu_sums stretch;
  nbk_cpu_sums whole;
} row;

typedef struct band {
  _Alignas(64) float block[NBK_CPU_BLOCK * NBK_CPU_SLICE];  // Of K, and then of V.
  float weights[MOST_ROWS][NBK_CPU_BLOCK];
  float floats[3][BAND_FLOATS];  // What the rows point to.
  row rows[MOST_ROWS];
  int32_t count;
  int32_t kv_head;
  nbk_request request;
  const nbk_attention_plan *plan;
  const nbk_attention_loops *loops;
} band;

// The least finite score stands for none, since -infinity less itself is NaN.
static nbk_cpu_sums no_sums(float *values, int64_t size) {
  memset(values, 0, (size_t)size * sizeof *values);
  return (nbk_cpu_sums){-FLT_MAX, 0, values};
}

static void add_row(band *self, int32_t token, int32_t head, nbk_sight sight) {
  const nbk_attention_plan *plan = self->plan;
  const int64_t index = self->count++;
  const int64_t size = plan->v.head_size;
  row *own = &self->rows[index];
  *own = (row){.token = token,
               .head = head,
               .sight = sight,
               .slope = plan->slopes.part.data ? nbk_head_value(&plan->slopes, head) : 0,
               .query = self->floats[0] + index * plan->k.head_size,
               .stretch = no_sums(self->floats[1] + index * size, size),
               .whole = no_sums(self->floats[2] + index * size, size)};
  nbk_cpu_load_floats(&plan->q.part, nbk_row_start(&plan->q, 0, token, head), plan->k.head_size,
                      own->query);
  if (plan->k.hadamard) nbk_hadamard(own->query, plan->k.head_size, plan->k.hadamard);
  const float sink = plan->sinks.part.data ? nbk_head_value(&plan->sinks, head) : -INFINITY;
  if (sink == -INFINITY) return;
  own->whole.largest = sink;
  own->whole.total = 1;
}

// Finds the tokens from `first` up to `end` of the block at `start`. The others get no page.
// Returns a bit for each one whose page the cache lacks.
static uint32_t find_block(const band *self, int32_t start, int32_t first, int32_t end,
                           nbk_cache_row *places) {
  const nbk_cache_layout *cache = &self->plan->k;
  uint32_t missing = 0;
  for (int t = 0; t < NBK_CPU_BLOCK; ++t) places[t] = (nbk_cache_row){-1, 0, self->kv_head};
  int64_t number = first / cache->page_size;
  int64_t place = first % cache->page_size;
  for (int32_t token = first; token < end; ++number, place = 0) {
    const int64_t page = nbk_find_page(&self->plan->table, self->request, number, cache->pages);
    for (; place < cache->page_size && token < end; ++place, ++token) {
      places[token - start] = (nbk_cache_row){page, place, self->kv_head};
      missing |= (uint32_t)(page < 0) << (token - start);
    }
  }
  return missing;
}

static void adjust_scores(float *scores, const row *own, int32_t start,
                          const nbk_attention_plan *plan) {
  const float scale = plan->scale;
  const float cap = plan->soft_cap;
  for (int t = 0; t < NBK_CPU_BLOCK; ++t) scores[t] *= scale;
  for (int t = 0; cap > 0 && t < NBK_CPU_BLOCK; ++t) scores[t] = cap * tanhf(scores[t] / cap);
  const int32_t distance = start - own->sight.position;
  for (int t = 0; own->slope != 0 && t < NBK_CPU_BLOCK; ++t)
    scores[t] += own->slope * (float)(distance + t);
  for (uint32_t hidden = ~own->seen; hidden; hidden &= hidden - 1)
    scores[__builtin_ctz(hidden)] = -INFINITY;
}

// The one that follows `slice`. Past the head's end it is empty.
static nbk_cpu_slice next_slice(const nbk_cache_layout *cache, nbk_cpu_slice slice) {
  const int32_t first = slice.first + slice.size;
  const int64_t end = first < cache->data_size ? cache->data_size : cache->head_size;
  return (nbk_cpu_slice){first, (int32_t)nbk_min(end - first, NBK_CPU_SLICE)};
}

static void score_block(band *self, const nbk_cache_row *places) {
  const nbk_cache_layout *k = &self->plan->k;
  memset(self->weights, 0, (size_t)self->count * sizeof *self->weights);
  for (nbk_cpu_slice slice = {0}; (slice = next_slice(k, slice)).size > 0;) {
    self->loops->decode(self->block, k, places, slice);
    for (int32_t i = 0; i < self->count; ++i) {
      const row *own = &self->rows[i];
      if (own->seen)
        self->loops->score(self->weights[i], own->query + slice.first, self->block, slice.size);
    }
  }
}

// Adds each run of tokens that the row sees. A weight of 0 would not keep out another token's NaN.
static void add_seen(const band *self, int32_t index, float factor, nbk_cpu_slice slice) {
  const row *own = &self->rows[index];
  for (uint64_t left = own->seen; left;) {
    const int64_t from = __builtin_ctzll(left);
    const int32_t count = __builtin_ctzll(~(left >> from));
    self->loops->add(own->stretch.values + slice.first, factor, self->weights[index] + from,
                     self->block + from * slice.size, count, slice.size);
    left &= UINT64_MAX << (from + count);
    factor = 1;
  }
}

static void attend_block(band *self, int32_t start, int32_t first, int32_t end) {
  const nbk_attention_plan *plan = self->plan;
  nbk_cache_row places[NBK_CPU_BLOCK];
  const uint32_t missing = find_block(self, start, first, end, places);
  for (row *own = self->rows; own < self->rows + self->count; ++own)
    own->seen = nbk_seen_in_block(plan, &own->sight, start) & ~missing;
  score_block(self, places);
  float factors[MOST_ROWS] = {0};
  for (int32_t i = 0; i < self->count; ++i) {
    row *own = &self->rows[i];
    if (!own->seen) continue;
    adjust_scores(self->weights[i], own, start, plan);
    factors[i] = self->loops->weigh(&own->stretch, self->weights[i]);
    own->has_stretch = true;
  }
  for (nbk_cpu_slice slice = {0}; (slice = next_slice(&plan->v, slice)).size > 0;) {
    self->loops->decode(self->block, &plan->v, places, slice);
    for (int32_t i = 0; i < self->count; ++i) add_seen(self, i, factors[i], slice);
  }
}

// A stretch that only the band's other rows see must not touch this one, even its sign of zero.
static void end_stretch(row *own, int64_t size) {
  if (!own->has_stretch) return;
  own->has_stretch = false;
  nbk_cpu_sums *whole = &own->whole;
  const float largest = fmaxf(whole->largest, own->stretch.largest);
  const float kept = expf(whole->largest - largest);
  const float added = expf(own->stretch.largest - largest);
  for (int64_t i = 0; i < size; ++i)
    whole->values[i] = whole->values[i] * kept + own->stretch.values[i] * added;
  whole->total = whole->total * kept + own->stretch.total * added;
  whole->largest = largest;
  own->stretch = no_sums(own->stretch.values, size);
}

static void store(const nbk_strided *array, int64_t position, const float *values, int64_t count) {
  const nbk_part *part = &array->part;
  const nbk_strip strip = {position, part->step, count, part->format.bits};
  const nbk_encoding encoding = {part->format.dtype, NBK_OVERFLOW_NONFINITE,
                                 NBK_ROUND_NEAREST_EVEN};
  uint32_t scratch[NBK_LARGEST_VALUE];
  void *codes = nbk_cpu_place_codes(part->data, strip, scratch);
  nbk_cpu_codec_best()->encode(encoding, codes, values, count);
  nbk_cpu_write_codes(part->data, strip, codes);
}

static void gate_row(const nbk_attention_plan *plan, int32_t token, int32_t head) {
  const nbk_rows out = nbk_head_row(&plan->out, token, head);
  const nbk_rows gate = nbk_head_row(&plan->gate, token, head);
  for (int64_t i = 0; i < plan->v.head_size; ++i) {
    const float value = nbk_gated_output(nbk_float_in(&gate, 0, i), nbk_float_in(&out, 0, i));
    nbk_set_float_in(&out, 0, i, value, NBK_OVERFLOW_NONFINITE);
  }
}

static void store_row(const nbk_attention_plan *plan, int32_t token, int32_t head,
                      nbk_cpu_sums sums) {
  const float max = (float)nbk_limits_of(plan->out.part.format).max;
  for (int64_t i = 0; sums.total != 0 && i < plan->v.head_size; ++i) {
    const float mean = sums.values[i] / sums.total;
    sums.values[i] = fabsf(mean) > max && fabsf(mean) <= FLT_MAX ? copysignf(max, mean) : mean;
  }
  store(&plan->out, nbk_row_start(&plan->out, 0, token, head), sums.values, plan->v.head_size);
  if (!plan->lse.part.data) return;
  const float natural = sums.total == 0 ? -INFINITY : sums.largest + logf(sums.total);
  const float lse = plan->is_base_2 ? natural * 0x1.715476p0F : natural;
  store(&plan->lse, nbk_row_start(&plan->lse, 0, 0, token) + head * plan->lse.part.step, &lse, 1);
}

// Rows are in the order of their positions, so the first and the last bound what the band sees.
static void attend_band(band *self) {
  const int32_t first = self->rows[0].sight.first;
  const int32_t end = self->rows[self->count - 1].sight.end;
  for (int32_t start = first - first % NBK_CPU_BLOCK; start < end; start += NBK_CPU_BLOCK) {
    const int32_t next = start + NBK_CPU_BLOCK;
    attend_block(self, start, nbk_max(first, start), nbk_min(end, next));
    if (next % STRETCH != 0 && next < end) continue;
    for (int32_t i = 0; i < self->count; ++i) end_stretch(&self->rows[i], self->plan->v.head_size);
  }
  for (const row *own = self->rows; own < self->rows + self->count; ++own) {
    store_row(self->plan, own->token, own->head, own->whole);
    if (self->plan->gate.part.data) gate_row(self->plan, own->token, own->head);
  }
  self->count = 0;
}

static void attend_head(band *self, nbk_queries queries) {
  const nbk_attention_plan *plan = self->plan;
  const int64_t largest_head = nbk_max(plan->k.head_size, plan->v.head_size);
  const int64_t room = nbk_min(BAND_FLOATS / largest_head, MOST_ROWS);
  for (int32_t i = 0; i < queries.count; ++i) {
    const nbk_sight sight = nbk_find_sight(plan, (int32_t)self->request.length, queries, i);
    for (int32_t j = 0; j < plan->gqa_ratio; ++j) {
      add_row(self, queries.first + i, self->kv_head * plan->gqa_ratio + j, sight);
      if (self->count == room) attend_band(self);
    }
  }
  if (self->count > 0) attend_band(self);
}

static void store_padding(const nbk_attention_plan *plan, int32_t first, int32_t end) {
  float zeros[NBK_LARGEST_VALUE];
  const nbk_cpu_sums none = no_sums(zeros, plan->v.head_size);
  for (int32_t token = first; token < end; ++token) {
    for (int32_t head = 0; head < plan->query_heads; ++head) store_row(plan, token, head, none);
  }
}

// The caller sets the default floating-point environment.
void nbk_attention_cpu(const nbk_attention_plan *plan) {
  band self;
  self.count = 0;
  self.plan = plan;
  self.loops = nbk_attention_loops_best();
  int32_t written = 0;
  for (int32_t index = 0; index < plan->table.batch; ++index) {
    const nbk_queries queries = nbk_find_queries(plan, index);
    self.request = nbk_find_request(&plan->table, plan->k.page_size, plan->longest, index);
    store_padding(plan, written, queries.first);
    written = nbk_max(written, queries.first + queries.count);
    for (self.kv_head = 0; self.kv_head < plan->k.heads; ++self.kv_head)
      attend_head(&self, queries);
  }
  store_padding(plan, written, plan->tokens);
}
