// Attention as its header defines it, in double precision, with the error that the header allows.
// Errors in the weights move a result by the sum of weight * error * (value - result).
#include <float.h>
#include <stdlib.h>

#include "tests/kernels/attention/call.h"
#include "tests/support/oracle.h"
#include "tests/support/tolerances.h"

// Of some roundings to 16 bits: the sum of their limits, and of the squares of those.
typedef struct roundings {
  double sum;
  double squares;
} roundings;

typedef struct token {
  int64_t slot;  // -1 if it is left out.
  bool is_seen;  // By the current row, and not left out.
  double score;
  double error;       // Of the score, from f32.
  roundings rounded;  // Of the score, from K's values and a rotated q.
  double weight;
} token;

// One KV head of one request.
typedef struct context {
  const attention_call *call;
  bool on_gpu;
  int64_t length;
  token *tokens;
  double *keys;
  double *values;
  double floor;  // What each token may add to a result's error, however small its weight.
} context;

typedef struct span {
  int64_t first;
  int64_t end;
} span;

// One head of q, as it meets K.
typedef struct query_row {
  double values[LARGEST_KEY];
  double errors[LARGEST_KEY];  // From its rotation, in f32 epsilons.
} query_row;

// A GPU rounds the values of K with a tail to bf16, once, and those of an f8_e4m3 V beside it.
static bool is_made_bf16(const context *self, const kv_operand *kv) {
  return self->on_gpu && self->call->which.tail && kv->scheme->cache.data == NBK_F8_E4M3;
}

static double value_rounding(const context *self, const kv_operand *kv) {
  const bool is_rounded = kv->group < kv->size || kv->scheme->is_fractional;
  return self->on_gpu && is_rounded && !is_made_bf16(self, kv) ? ATTENTION_F16_ROUNDING : 0;
}

static double query_rounding(const context *self) {
  return self->on_gpu && self->call->which.flags & HADAMARD ? ATTENTION_F16_ROUNDING : 0;
}

static double score_scale(const attention_call *call) {
  return call->which.scale ? call->which.scale : 1 / sqrt((double)call->k.size);
}

// Adds one rounding by `unit` of each of the first `count` terms of a dot product.
static void round_terms(roundings *rounded, const double *query, const double *key, int64_t count,
                        double unit) {
  for (int64_t i = 0; unit > 0 && i < count; ++i) {
    const double limit = unit * fabs(query[i] * key[i]);
    rounded->sum += limit;
    rounded->squares += limit * limit;
  }
}

static void score_token(const context *self, int64_t index, const query_row *row, double bias) {
  const double *query = row->values;
  const kv_operand *k = &self->call->k;
  const double *key = self->keys + index * k->size;
  const double scale = score_scale(self->call);
  double sum = 0;
  double magnitudes = 0;
  double squares = 0;
  for (int64_t i = 0; i < k->size;) {
    double part = 0;
    for (const int64_t end = nbk_min(i + k->group, k->size); i < end; ++i) {
      const double term = query[i] * key[i];
      part += term;
      magnitudes += fabs(term);
      squares += (ATTENTION_VALUE_ROUNDINGS - 1) * term * term;
    }
    sum += part;
    squares += part * part;  // A group shares its scale's rounding.
  }
  token *own = &self->tokens[index];
  const double unit = value_rounding(self, k) * scale;
  own->rounded = (roundings){ATTENTION_VALUE_ROUNDINGS * unit * magnitudes, unit * unit * squares};
  const double single = is_made_bf16(self, k) ? ATTENTION_BF16_ROUNDING : query_rounding(self);
  round_terms(&own->rounded, query, key, k->data_size, single * scale);
  own->score = sum * scale;
  own->error = ATTENTION_DOT_EPSILONS((double)k->size, self->on_gpu) * magnitudes * scale;
  for (int64_t i = 0; self->call->which.flags & HADAMARD && i < k->size; ++i)
    own->error += row->errors[i] * fabs(key[i]) * scale;
  const double cap = self->call->which.soft_cap;
  if (cap > 0) {
    const double flatness = cosh(fmax(fabs(own->score) - own->error * FLT_EPSILON, 0) / cap);
    own->score = cap * tanh(own->score / cap);
    own->error = own->error / flatness / flatness +
                 ATTENTION_CAP_EPSILONS * (self->on_gpu ? cap : fabs(own->score));
  }
  own->error += ATTENTION_SCORE_EPSILONS * (fabs(own->score) + fabs(bias));
  own->error *= FLT_EPSILON;
  own->score += bias;
}

// Turns scores into weights that sum to 1 with the sink's, and returns the logarithm of the total.
static test_estimate weigh(const context *self, span seen, double sink) {
  double largest = sink;
  double top_error = 0;
  for (const token *own = self->tokens + seen.first; own < self->tokens + seen.end; ++own) {
    if (!own->is_seen || own->score <= largest) continue;
    largest = own->score;
    top_error = own->error;
  }
  if (largest == -INFINITY) return (test_estimate){-INFINITY, 0};
  const double shift_error = ATTENTION_SCORE_EPSILONS * FLT_EPSILON * fabs(largest);
  double total = exp(sink - largest);
  for (token *own = self->tokens + seen.first; own < self->tokens + seen.end; ++own) {
    if (!own->is_seen) continue;
    const double gap = largest - own->score;
    own->error += shift_error;
    // The bounds are of the first order, and with a near tie among huge scores anything would pass.
    REQUIRE(gap == 0 || own->error < 0.01 || gap > 100 + own->error + top_error,
            "%s: a score of %g is too near %g", self->call->call.label, own->score, largest);
    total += own->weight = exp(-gap);
  }
  roundings rounded = {0};
  const double count = (double)(seen.end - seen.first);
  double bound = ATTENTION_TOTAL_EPSILONS(count, self->on_gpu) * FLT_EPSILON + shift_error;
  for (token *own = self->tokens + seen.first; own < self->tokens + seen.end; ++own) {
    if (!own->is_seen) continue;
    own->weight /= total;
    bound += own->weight * own->error;
    rounded.sum += own->weight * own->rounded.sum;
    rounded.squares += own->weight * own->weight * own->rounded.squares;
  }
  bound += fmin(rounded.sum, ATTENTION_ROUNDING_SPREAD * sqrt(rounded.squares));
  return (test_estimate){largest + log(total), bound};
}

// All tokens share the roundings of a rotated q, so what their keys have in common does not average
// out of the total. It does cancel in `out`.
static double error_of_mean_score(const context *self, span seen, const query_row *row) {
  const int64_t size = self->call->k.size;
  if (query_rounding(self) == 0) return 0;
  double mean[LARGEST_KEY] = {0};
  for (int64_t t = seen.first; t < seen.end; ++t) {
    for (int64_t i = 0; self->tokens[t].is_seen && i < size; ++i)
      mean[i] += self->tokens[t].weight * self->keys[t * size + i];
  }
  roundings rounded = {0};
  round_terms(&rounded, row->values, mean, size, query_rounding(self) * score_scale(self->call));
  return fmin(rounded.sum, ATTENTION_ROUNDING_SPREAD * sqrt(rounded.squares));
}

static void add_values(const context *self, span seen, test_estimate *out) {
  const kv_operand *v = &self->call->v;
  const double count = (double)nbk_max(seen.end - seen.first, 0);
  const double bf16_unit = is_made_bf16(self, v) ? ATTENTION_BF16_ROUNDING : 0;
  const bool is_bf16 = v->scheme->cache.data == NBK_BF16 || is_made_bf16(self, v);
  const double weight_unit = !self->on_gpu ? 0
                             : is_bf16     ? ATTENTION_BF16_ROUNDING
                                           : ATTENTION_F16_ROUNDING;
  const double value_unit = value_rounding(self, v);
  const roundings each = {weight_unit + bf16_unit + ATTENTION_VALUE_ROUNDINGS * value_unit,
                          weight_unit * weight_unit + bf16_unit * bf16_unit +
                              ATTENTION_VALUE_ROUNDINGS * value_unit * value_unit};
  const double sum_error = ATTENTION_SUM_EPSILONS(count, self->on_gpu) * FLT_EPSILON;
  roundings rounded[LARGEST_VALUE] = {0};
  for (int64_t t = seen.first; t < seen.end; ++t) {
    const double *values = self->values + t * v->size;
    for (int64_t i = 0; self->tokens[t].is_seen && i < v->size; ++i)
      out[i].value += self->tokens[t].weight * values[i];
  }
  for (int64_t t = seen.first; t < seen.end; ++t) {
    const token own = self->tokens[t];
    const double *values = self->values + t * v->size;
    for (int64_t i = 0; own.is_seen && i < v->size; ++i) {
      const double term = own.weight * fabs(values[i]);
      const double pull = own.weight * fabs(values[i] - out[i].value);
      out[i].bound += pull * own.error + term * sum_error;
      rounded[i].sum += pull * own.rounded.sum + term * each.sum;
      rounded[i].squares += pull * pull * own.rounded.squares + term * term * each.squares;
    }
  }
  const double total_error = ATTENTION_TOTAL_EPSILONS(count, self->on_gpu) * FLT_EPSILON;
  for (int64_t i = 0; i < v->size; ++i) {
    // Equal weights are rounded alike.
    const double likely =
        each.sum * fabs(out[i].value) + ATTENTION_ROUNDING_SPREAD * sqrt(rounded[i].squares);
    out[i].bound +=
        fmin(rounded[i].sum, likely) + total_error * fabs(out[i].value) + count * self->floor;
  }
}

static void round_to(nbk_dtype dtype, test_estimate *out) {
  if (dtype == NBK_F16 && isfinite(out->value)) out->value = fmax(fmin(out->value, 65504), -65504);
  if (!isfinite(out->value)) out->bound = 0;
  if (out->bound > 0) out->bound += oracle_spacing(dtype, fabs(out->value) + out->bound) / 2;
}

// It holds every token that the query sees.
static span seen_from(const context *self, attention_query query) {
  span seen = {attention_window_start(&self->call->which, query.position), self->length};
  while (seen.end > seen.first && !attention_sees(self->call, query, seen.end - 1)) --seen.end;
  return seen;
}

static void estimate_row(const context *self, attention_query query, int64_t head) {
  const attention_call *call = self->call;
  const int64_t row = query.token * call->q.view.shape[1] + head;
  const double sink =
      call->options.sinks ? attention_value(&call->sinks.expected, head) : -INFINITY;
  const double slope = call->options.slopes ? attention_value(&call->slopes.expected, head) : 0;
  const span seen = seen_from(self, query);
  query_row own = {0};
  for (int64_t i = 0; i < call->k.size; ++i)
    own.values[i] = attention_value(&call->q.expected, row * call->k.size + i);
  if (call->which.flags & HADAMARD) attention_rotate(own.values, call->k.size, own.errors);
  for (int64_t t = seen.first; t < seen.end; ++t) {
    self->tokens[t].is_seen = self->tokens[t].slot >= 0 && attention_sees(call, query, t);
    if (self->tokens[t].is_seen) score_token(self, t, &own, slope * (double)(t - query.position));
  }
  test_estimate lse = weigh(self, seen, sink);
  lse.bound += error_of_mean_score(self, seen, &own);
  test_estimate *out = call->out.estimates + row * call->v.size;
  memset(out, 0, (size_t)call->v.size * sizeof *out);
  add_values(self, seen, out);
  for (int64_t i = 0; i < call->v.size; ++i) round_to(call->which.out, &out[i]);
  if (call->which.flags & BASE_2) lse = (test_estimate){lse.value / M_LN2, lse.bound / M_LN2};
  round_to(NBK_F32, &lse);
  if (call->options.lse) call->lse.estimates[row] = lse;
}

static void read_head(context *self, int64_t head) {
  const attention_call *call = self->call;
  double largest_scale = 0;
  double largest_code = 0;
  for (int64_t t = 0; t < self->length; ++t) {
    const int64_t slot = self->tokens[t].slot;
    if (slot < 0) continue;
    kv_operand_read(&call->k, slot, head, self->keys + t * call->k.size, &(double){0});
    double *values = self->values + t * call->v.size;
    largest_code =
        fmax(largest_code, kv_operand_read(&call->v, slot, head, values, &largest_scale));
  }
  self->floor = self->on_gpu ? ATTENTION_WEIGHT_FLOOR * largest_scale * largest_code : 0;
}

// Returns -1 for a request that the table cannot hold.
static int64_t find_request(const attention_call *call, int64_t index, int64_t *first_entry) {
  const nbk_view *entries = &call->entries.expected;
  const int64_t size = call->which.page_size;
  int64_t length = test_get_index(&call->lengths.expected, index);
  if (call->which.flags & CSR) {
    const int64_t first = *first_entry = test_get_index(&call->indptr.expected, index);
    const int64_t end = test_get_index(&call->indptr.expected, index + 1);
    if (first < 0 || end < first || end > entries->shape[0]) return -1;
    if (first == end) return 0;
    if (length < 0 || length > size) return -1;
    length += (end - first - 1) * size;
  } else {
    *first_entry = index * entries->shape[1];
    if (length < 0 || length > entries->shape[1] * size) return -1;
  }
  return call->which.max_length && length > call->which.max_length ? -1 : length;
}

static void set_tokens(const attention_call *call, span tokens, test_estimate out,
                       test_estimate lse) {
  const int64_t heads = call->q.view.shape[1];
  for (int64_t row = tokens.first * heads; row < tokens.end * heads; ++row) {
    for (int64_t i = 0; i < call->v.size; ++i) call->out.estimates[row * call->v.size + i] = out;
    if (call->options.lse) call->lse.estimates[row] = lse;
  }
}

// To padding, or to anything at all.
static void clear_tokens(const attention_call *call, span tokens, double bound) {
  set_tokens(call, tokens, (test_estimate){0, bound}, (test_estimate){-INFINITY, bound});
}

static void poison_tokens(const attention_call *call, span tokens) {
  if (test_poisons()) set_tokens(call, tokens, (test_estimate){NAN, 0}, (test_estimate){NAN, 0});
}

static bool sees_a_bad_page(const context *self, attention_query query) {
  const span seen = seen_from(self, query);
  for (int64_t t = seen.first; t < seen.end; ++t) {
    if (self->tokens[t].slot < 0 && attention_sees(self->call, query, t)) return true;
  }
  return false;
}

static attention_query query_at(const context *self, span queries, int64_t index) {
  const int64_t first_new = self->length - (queries.end - queries.first);
  return (attention_query){index, first_new + index - queries.first, first_new};
}

// Returns whether its indices are sound.
static bool estimate_request(const attention_call *call, int64_t index, span queries) {
  const attention_case *which = &call->which;
  int64_t first_entry;
  const int64_t length = find_request(call, index, &first_entry);
  bool is_sound = length >= 0;
  if (queries.first == queries.end || which->flags & UNCHECKED) return is_sound;
  context self = {call, test_on_gpu(), .length = nbk_max(length, 0)};
  self.tokens = calloc((size_t)self.length + 1, sizeof *self.tokens);
  self.keys = calloc((size_t)(self.length * (call->k.size + call->v.size)) + 1, sizeof(double));
  REQUIRE(self.tokens && self.keys, "out of memory");
  self.values = self.keys + self.length * call->k.size;
  const int64_t first_position = self.length - (queries.end - queries.first);
  for (int64_t t = 0; t < self.length; ++t) {
    const int64_t page =
        test_get_index(&call->entries.expected, first_entry + t / which->page_size);
    const bool is_seen = t >= attention_window_start(which, first_position);
    const bool exists = page >= 0 && page < call->k.cache.data.shape[0];
    self.tokens[t].slot = is_seen && exists ? page * which->page_size + t % which->page_size : -1;
    is_sound &= exists || !is_seen;
  }
  for (int64_t head = 0; head < call->q.view.shape[1]; ++head) {
    if (head % which->gqa_ratio == 0) read_head(&self, head / which->gqa_ratio);
    for (int64_t i = queries.first; i < queries.end; ++i)
      estimate_row(&self, query_at(&self, queries, i), head);
  }
  for (int64_t i = queries.first; !is_sound && i < queries.end; ++i) {
    if (length < 0 || sees_a_bad_page(&self, query_at(&self, queries, i)))
      poison_tokens(call, (span){i, i + 1});
  }
  free(self.tokens);
  free(self.keys);
  return is_sound;
}

// Returns whether the starts are sound.
static bool find_queries(const attention_call *call, int64_t index, span *queries) {
  const int64_t tokens = call->q.view.shape[0];
  *queries = (span){index * tokens / call->batch, (index + 1) * tokens / call->batch};
  if (!call->options.query_starts) return true;
  const nbk_view *starts = &call->starts.expected;
  *queries = (span){test_get_index(starts, index), test_get_index(starts, index + 1)};
  return queries->first >= 0 && queries->first <= queries->end && queries->end <= tokens;
}

uint32_t oracle_attention(const attention_call *self) {
  bool is_sound = true;
  span queries;
  for (int64_t i = 0; i < self->batch; ++i) is_sound &= find_queries(self, i, &queries);
  const bool is_known = is_sound && !(self->which.flags & UNCHECKED);
  const span all = {0, self->q.view.shape[0]};
  clear_tokens(self, all, is_known ? 0 : TEST_UNSPECIFIED);
  if (!is_sound) poison_tokens(self, all);
  span before = {0};
  for (int64_t i = 0; i < self->batch; ++i) {
    if (!find_queries(self, i, &queries)) continue;
    is_sound &= estimate_request(self, i, queries);
    // Two requests that claim one token are both in doubt.
    if (queries.first < before.end)
      clear_tokens(self, (span){before.first, queries.end}, TEST_UNSPECIFIED);
    for (int64_t other = nbk_max(i - 1, 0); other <= i + 1 && other < self->batch; ++other) {
      if (!find_queries(self, other, &(span){0})) poison_tokens(self, queries);
    }
    before = queries;
  }
  return is_sound ? 0 : NBK_FAULT_INDEX;
}
