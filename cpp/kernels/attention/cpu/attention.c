// A row is one query head of one token. A band of one KV head's rows goes over the tokens together.
#include <nibkern/types/arithmetic.h>
#include <string.h>

#include "cpp/kernels/attention/cpu/block.h"
#include "cpp/kernels/common/cpu/chunks.h"
#include "cpp/kernels/common/cpu/codes.h"

// Tokens are summed by block, blocks by stretch and stretches last, which keeps long sums accurate.
enum { STRETCH = 64 * NBK_CPU_BLOCK, MOST_ROWS = 64, BAND_FLOATS = 16 * NBK_LARGEST_HEAD };

typedef struct row {
  int32_t token;  // Of q.
  int32_t head;
  int32_t first;  // It sees the request's tokens from here
  int32_t end;    // up to here.
  float slope;
  float *query;
  nbk_cpu_sums stretch;
  nbk_cpu_sums whole;
} row;

typedef struct band {
  _Alignas(64) float block[NBK_CPU_BLOCK * NBK_LARGEST_HEAD];  // Of K, and then of V.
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

static void add_row(band *self, int32_t token, int32_t head, int32_t position) {
  const nbk_attention_plan *plan = self->plan;
  const int64_t index = self->count++;
  const int64_t size = plan->v.head_size;
  row *own = &self->rows[index];
  *own = (row){.token = token,
               .head = head,
               .first = position < plan->sliding_window ? 0 : position - plan->sliding_window + 1,
               .end = plan->is_causal ? position + 1 : (int32_t)self->request.length,
               .slope = plan->slopes.part.data ? nbk_head_value(&plan->slopes, head) : 0,
               .query = self->floats[0] + index * plan->k.head_size,
               .stretch = no_sums(self->floats[1] + index * size, size),
               .whole = no_sums(self->floats[2] + index * size, size)};
  nbk_cpu_load_floats(&plan->q.part, nbk_row_start(&plan->q, 0, token, head), plan->k.head_size,
                      own->query);
  const float sink = plan->sinks.part.data ? nbk_head_value(&plan->sinks, head) : -INFINITY;
  if (sink == -INFINITY) return;
  own->whole.largest = sink;
  own->whole.total = 1;
}

// Finds the tokens from `first` up to `end` of the block at `start`. The others get no page.
// Returns whether the cache has them all.
static bool find_block(const band *self, int32_t start, int32_t first, int32_t end,
                       nbk_cache_row *places) {
  const nbk_cache_layout *cache = &self->plan->k;
  bool is_whole = true;
  for (int t = 0; t < NBK_CPU_BLOCK; ++t) places[t] = (nbk_cache_row){-1, 0, self->kv_head};
  int64_t number = first / cache->page_size;
  int64_t place = first % cache->page_size;
  for (int32_t token = first; token < end; ++number, place = 0) {
    const int64_t page = nbk_find_page(&self->plan->table, self->request, number, cache->pages);
    is_whole &= page >= 0;
    for (; place < cache->page_size && token < end; ++place, ++token)
      places[token - start] = (nbk_cache_row){page, place, self->kv_head};
  }
  return is_whole;
}

static void adjust_scores(float *scores, const row *own, int32_t start, float cap) {
  for (int t = 0; cap > 0 && t < NBK_CPU_BLOCK; ++t) scores[t] = cap * tanhf(scores[t] / cap);
  const int32_t distance = start - (own->end - 1);
  for (int t = 0; own->slope != 0 && t < NBK_CPU_BLOCK; ++t)
    scores[t] += own->slope * (float)(distance + t);
  for (int t = 0; t < own->first - start; ++t) scores[t] = -INFINITY;
  for (int t = own->end - start; t < NBK_CPU_BLOCK; ++t) scores[t] = -INFINITY;
}

static bool sees_block(const row *own, int32_t start) {
  return own->first < start + NBK_CPU_BLOCK && own->end > start;
}

static void attend_block(band *self, int32_t start, int32_t first, int32_t end) {
  const nbk_attention_plan *plan = self->plan;
  const nbk_attention_loops *loops = self->loops;
  nbk_cache_row places[NBK_CPU_BLOCK];
  const bool is_whole = find_block(self, start, first, end, places);
  loops->decode(self->block, &plan->k, places);
  for (int32_t i = 0; i < self->count; ++i) {
    const row *own = &self->rows[i];
    if (!sees_block(own, start)) continue;
    float *scores = self->weights[i];
    loops->score(scores, own->query, self->block, (int32_t)plan->k.head_size, plan->scale);
    adjust_scores(scores, own, start, plan->soft_cap);
    for (int t = 0; !is_whole && t < NBK_CPU_BLOCK; ++t) {
      if (places[t].page < 0) scores[t] = -INFINITY;
    }
  }
  loops->decode(self->block, &plan->v, places);
  for (int32_t i = 0; i < self->count; ++i) {
    row *own = &self->rows[i];
    if (!sees_block(own, start)) continue;
    const float factor = loops->weigh(&own->stretch, self->weights[i]);
    // A weight of 0 would not keep out a NaN that only another row sees.
    const int32_t from = nbk_max(own->first - start, 0);
    const int32_t to = nbk_min(own->end - start, NBK_CPU_BLOCK);
    loops->add(own->stretch.values, factor, self->weights[i] + from,
               self->block + from * plan->v.head_size, to - from, (int32_t)plan->v.head_size);
  }
}

static void end_stretch(row *own, int64_t size) {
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
  uint32_t scratch[NBK_LARGEST_HEAD];
  void *codes = nbk_cpu_place_codes(part->data, strip, scratch);
  nbk_cpu_codec_best()->encode(encoding, codes, values, count);
  nbk_cpu_write_codes(part->data, strip, codes);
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
  const int32_t first = self->rows[0].first;
  const int32_t end = self->rows[self->count - 1].end;
  for (int32_t start = first - first % NBK_CPU_BLOCK; start < end; start += NBK_CPU_BLOCK) {
    const int32_t next = start + NBK_CPU_BLOCK;
    attend_block(self, start, nbk_max(first, start), nbk_min(end, next));
    if (next % STRETCH != 0 && next < end) continue;
    for (int32_t i = 0; i < self->count; ++i) end_stretch(&self->rows[i], self->plan->v.head_size);
  }
  for (const row *own = self->rows; own < self->rows + self->count; ++own)
    store_row(self->plan, own->token, own->head, own->whole);
  self->count = 0;
}

static void attend_head(band *self, nbk_queries queries) {
  const nbk_attention_plan *plan = self->plan;
  const int64_t largest_head = nbk_max(plan->k.head_size, plan->v.head_size);
  const int64_t room = nbk_min(BAND_FLOATS / largest_head, MOST_ROWS);
  for (int32_t i = 0; i < queries.count; ++i) {
    const int32_t position = (int32_t)self->request.length - queries.count + i;
    for (int32_t j = 0; j < plan->gqa_ratio; ++j) {
      add_row(self, queries.first + i, self->kv_head * plan->gqa_ratio + j, position);
      if (self->count == room) attend_band(self);
    }
  }
  if (self->count > 0) attend_band(self);
}

static void store_padding(const nbk_attention_plan *plan, int32_t first, int32_t end) {
  float zeros[NBK_LARGEST_HEAD];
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
