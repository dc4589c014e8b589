// The data of an attention call. Whatever no query sees is NaN in the cache and junk in the table.
#include <stdlib.h>

#include "tests/kernels/attention/call.h"
#include "tests/support/oracle.h"
#include "tests/support/random.h"

typedef struct filler {
  attention_call *call;
  uint64_t seed;
  uint64_t junk;
  int64_t *free_pages;  // Shuffled. The current request's come first.
  attention_request request;
  int64_t first_seen;
} filler;

static uint64_t mix(uint64_t seed, uint64_t with) {
  seed = random_bits(&seed) ^ with;
  return random_bits(&seed);
}

static int64_t slot_of(const filler *self, int64_t token) {
  const int64_t size = self->call->which.page_size;
  return self->free_pages[token / size] * size + token % size;
}

// At an end of what the query sees, just outside it, under its mask, or at the edge of a tile or
// segment.
static int64_t choose_needle(const filler *self, int64_t position, uint64_t *random) {
  const attention_case *which = &self->call->which;
  const int64_t first = attention_window_start(which, position);
  int64_t token = random_int(random, (int32_t)first, (int32_t)nbk_max(position, first));
  const int kind = random_int(random, 0, 7);
  if (kind == 0) token = first - random_int(random, 0, 1);
  if (kind == 1) token = position + random_int(random, 0, 1);
  if (kind >= 2 && kind < 6) {
    const int64_t edges[] = {16, 128, 128, 512};
    token -= (token - self->first_seen / 16 * 16) % edges[kind - 2] + random_int(random, 0, 1);
  }
  if (kind == 6 && which->flags & NOT_CAUSAL && which->window)
    token = position + nbk_min(which->window, INT32_MAX) - random_int(random, 0, 1);
  if (kind >= 5 && which->mask)
    token = self->request.length - random_int(random, 1, self->request.queries + 1);
  return nbk_min(nbk_max(token, self->first_seen), self->request.length - 1);
}

// A quarter of the rows weigh their tokens almost equally, and a quarter unequally. The others
// point at one key, which takes about half of the weight.
static void draw_query(const filler *self, const nbk_view *row, int64_t position, int64_t kv_head,
                       uint64_t random) {
  const attention_case *which = &self->call->which;
  const int kind = random_int(&random, 0, 3);
  double key[LARGEST_KEY] = {0};
  double pull = 0;
  if (kind >= 2 && self->request.length > 0) {
    const int64_t slot = slot_of(self, choose_needle(self, position, &random));
    kv_operand_read(&self->call->k, slot, kv_head, key, &(double){0});
    if (which->flags & HADAMARD) attention_rotate(key, which->head_size, NULL);
    double squares = 0;
    for (int32_t i = 0; i < which->head_size; ++i) squares += key[i] * key[i];
    const double score = 1 + log((double)(self->request.length - self->first_seen));
    if (squares > 0) pull = ldexp(score * sqrt(which->head_size) / squares, which->k_exponent);
  }
  const double spread = kind == 1 ? 3 : 0.25;
  for (int32_t i = 0; i < which->head_size; ++i) {
    const double value = pull * key[i] + spread * random_int(&random, -9999, 9999) / 9999;
    test_set_value(
        row, i, which->flags & AT_LIMIT ? copysign(65504, value) : ldexp(value, which->q_exponent));
  }
}

static void draw_request(const filler *self, int64_t first_query) {
  const attention_call *call = self->call;
  const attention_request request = self->request;
  const uint64_t seed = mix(self->seed, request.seed);
  for (int64_t token = self->first_seen; token < request.length; ++token) {
    for (int64_t head = 0; head < call->which.heads; ++head) {
      const uint64_t random = mix(seed, (uint64_t)(token << 16 | head));
      kv_operand_draw(&call->k, slot_of(self, token), head, random);
      if (call->which.flags & COPIED) {
        kv_operand_copy(&call->v, &call->k, slot_of(self, token), head);
      } else if (!(call->which.flags & ALIASED)) {
        kv_operand_draw(&call->v, slot_of(self, token), head, ~random);
      }
    }
  }
  if (call->which.mask) attention_draw_mask(call, first_query, request.queries, seed);
  for (int64_t i = 0; i < request.queries; ++i) {
    const nbk_view heads = test_index(&call->q.expected, first_query + i);
    for (int64_t head = 0; head < heads.shape[0]; ++head) {
      const nbk_view row = test_index(&heads, head);
      draw_query(self, &row, request.length - request.queries + i, head / call->which.gqa_ratio,
                 mix(~seed, (uint64_t)(i << 16 | head)));
    }
  }
}

// Returns how many entries a CSR table gives the request.
static int64_t list_request(filler *self, int64_t index, int64_t first_entry) {
  const attention_call *call = self->call;
  const int64_t size = call->which.page_size;
  const int64_t length = self->request.length;
  int64_t entries = nbk_div_ceil(length, size);
  for (int64_t i = self->first_seen / size; self->first_seen < length && i < entries; ++i)
    test_set(&call->entries.expected, first_entry + i, (uint64_t)self->free_pages[i]);
  if (!(call->which.flags & CSR)) {
    test_set(&call->lengths.expected, index, (uint64_t)length);
    return entries;
  }
  if (length % size == 0 && index % 3 == 2) ++entries;  // A last page that is still empty.
  test_set(&call->lengths.expected, index,
           entries ? (uint64_t)(length - (entries - 1) * size) : random_bits(&self->junk));
  test_set(&call->indptr.expected, index + 1, (uint64_t)(first_entry + entries));
  return entries;
}

static attention_request current_request(filler *self, int64_t index) {
  const attention_call *call = self->call;
  attention_request request = call->requests[index];
  if (!(call->which.flags & VARIED) || call->fills == 0) return request;
  request.queries = call->requests[(index + (int64_t)call->fills) % call->batch].queries;
  if (random_int(&self->junk, 0, 2)) request.length = random_int(&self->junk, 0, request.length);
  return request;
}

static void draw_requests(filler *self) {
  const attention_call *call = self->call;
  const attention_case *which = &call->which;
  int64_t query = which->flags & PADDED ? 2 : 0;
  int64_t entry = 1;
  if (which->flags & CSR) test_set(&call->indptr.expected, 0, (uint64_t)entry);
  if (call->options.query_starts) test_set(&call->starts.expected, 0, (uint64_t)query);
  for (int64_t index = 0; index < call->batch; ++index) {
    const attention_request request = self->request = current_request(self, index);
    self->first_seen = request.queries
                           ? attention_window_start(which, request.length - request.queries)
                           : request.length;
    if (!(which->flags & CSR)) entry = index * call->entries.view.shape[1];
    entry += list_request(self, index, entry);
    draw_request(self, query);
    self->free_pages += nbk_div_ceil(request.length, which->page_size);
    query += request.queries;
    if (call->options.query_starts) test_set(&call->starts.expected, index + 1, (uint64_t)query);
  }
}

// As an i64, a huge index has the right low half.
static void make_huge(const nbk_view *list, int64_t index) {
  test_set(list, index, list->dtype == NBK_I64 ? test_get(list, index) | 1ULL << 32 : INT32_MAX);
}

static void spoil(const attention_call *call) {
  const bool is_csr = call->which.flags & CSR;
  const nbk_view *entries = &call->entries.expected;
  const nbk_view *lengths = &call->lengths.expected;
  const nbk_view *indptr = &call->indptr.expected;
  const nbk_view *starts = &call->starts.expected;
  const int64_t first = is_csr ? test_get_index(indptr, 1) : entries->shape[1];
  const int64_t count = nbk_div_ceil(call->requests[1].length, call->which.page_size);
  const int64_t room = call->which.page_size * (is_csr ? 1 : entries->shape[1]);
  const int64_t last = call->batch;
  switch (call->which.fault) {
    case PAGE_PAST_END: test_set(entries, first + count / 2, (uint64_t)call->pages); break;
    case NEGATIVE_PAGE: test_set(entries, first, UINT64_MAX); break;
    case HUGE_PAGE: make_huge(entries, first + count - 1); break;
    case NO_GOOD_PAGE:
      for (int64_t i = 0; i < count; ++i) test_set(entries, first + i, (uint64_t)(-1 - i));
      break;
    case NEGATIVE_LENGTH: test_set(lengths, 1, UINT64_MAX); break;
    case LENGTH_PAST_END: test_set(lengths, 1, (uint64_t)room + 1); break;
    case HUGE_LENGTH: make_huge(lengths, 1); break;
    case NEGATIVE_START: test_set(starts, 0, UINT64_MAX); break;
    case START_PAST_END: test_set(starts, last, (uint64_t)call->q.view.shape[0] + 1); break;
    case STARTS_REVERSED: test_set(starts, 2, test_get(starts, 1) - 1); break;
    case NEGATIVE_INDPTR: test_set(indptr, 0, UINT64_MAX); break;
    case INDPTR_PAST_END: test_set(indptr, last, (uint64_t)entries->shape[0] + 1); break;
    case INDPTR_REVERSED: test_set(indptr, last, test_get(indptr, last - 1) - 1); break;
    default: break;
  }
}

// Sinks range from idle to dominant, and slopes from steep to almost none.
static void draw_head_values(const attention_call *call, uint64_t random) {
  for (int64_t head = 0; head < call->q.view.shape[1]; ++head) {
    const double sink = random_int(&random, -2000, 9000) / 1000.0;
    const double slope = exp2(random_int(&random, -1300, -100) / 100.0);
    if (call->options.sinks) test_set_value(&call->sinks.expected, head, sink);
    if (call->options.slopes) test_set_value(&call->slopes.expected, head, slope);
  }
}

void attention_fill(attention_call *self) {
  const uint64_t seed = mix(self->which.seed, self->fills);
  int64_t *pages = calloc((size_t)self->pages, sizeof *pages);
  REQUIRE(pages, "out of memory");
  filler state = {self, seed, mix(seed, self->which.page_seed), .free_pages = pages};
  for (int32_t i = 0; i < self->pages; ++i) {
    const int32_t other = random_int(&state.junk, 0, i);
    pages[i] = pages[other];
    pages[other] = i;
  }
  const int64_t junk[] = {-1, self->pages, INT32_MAX, INT32_MIN, pages[self->pages - 1]};
  for (int64_t i = 0; i < nbk_view_count(&self->entries.view); ++i)
    test_set(&self->entries.expected, i, (uint64_t)junk[random_int(&state.junk, 0, 4)]);
  const nbk_view *queries = &self->q.expected_buffer.view;
  memset(queries->data, 0xFF, (size_t)queries->shape[0]);
  kv_operand_clear(&self->k, mix(seed, 1));
  kv_operand_clear(&self->v, mix(seed, self->which.flags & (ALIASED | COPIED) ? 1 : 2));
  draw_head_values(self, mix(seed, 3));
  draw_requests(&state);
  free(pages);
  if (self->which.fault) spoil(self);
  if (self->which.edit) self->which.edit(self);
  ++self->fills;
}
