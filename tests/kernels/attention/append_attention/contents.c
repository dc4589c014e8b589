// A rig's values and indices. Whatever no query may see is NaN, or a page that the cache lacks.
#include <stdlib.h>

#include "tests/kernels/attention/append_attention/rig.h"
#include "tests/support/elements.h"
#include "tests/support/random.h"

enum { NO_PAGE = 1 << 28 };

typedef struct filler {
  fused_rig *rig;
  const fused_case *which;
  uint64_t random;
  int32_t lengths[MOST_REQUESTS];
  int32_t first_page[MOST_REQUESTS];  // Each request's pages follow one another in `order`.
  int32_t *order;
  bool *is_seen;  // By slot, as is the next.
  bool *is_written;
} filler;

// From 0.5 up to 2 in size, eight bytes at a time, as the caches are megabytes.
static void fill_buffer(const test_tensor *tensor, bool is_signed, uint64_t *random) {
  uint64_t kept = UINT64_MAX;
  uint64_t set = 0;
  switch (tensor->view.dtype) {
    case NBK_F32:
      kept = is_signed ? 0x80FFFFFF80FFFFFF : 0x00FFFFFF00FFFFFF, set = 0x3F0000003F000000;
      break;
    case NBK_BF16: kept = 0x80FF80FF80FF80FF, set = 0x3F003F003F003F00; break;
    case NBK_F16: kept = 0x87FF87FF87FF87FF, set = 0x3800380038003800; break;
    case NBK_F8_E4M3: kept = 0x8F8F8F8F8F8F8F8F, set = 0x3030303030303030; break;
    default: break;
  }
  const nbk_view *buffer = &tensor->expected_buffer.view;
  uint8_t *bytes = buffer->data;
  const int64_t whole = buffer->shape[0] / 8 * 8;
  for (int64_t i = 0; i < whole; i += 8) {
    const uint64_t word = (random_bits(random) & kept) | set;
    memcpy(bytes + i, &word, 8);
  }
  memcpy(bytes + whole, &set, (size_t)(buffer->shape[0] - whole));
}

static void put(const filler *self, fused_tensor tensor, int64_t index, int64_t value) {
  if (fused_has(self->rig, tensor))
    test_set(&self->rig->tensors[tensor].expected, index, (uint64_t)value);
}

static int32_t pages_of(const filler *self, int32_t request) {
  return (int32_t)nbk_div_ceil(self->lengths[request], self->which->page_size);
}

// -1 outside the request's pages.
static int32_t slot_at(const filler *self, int32_t request, int32_t position) {
  const int32_t size = self->which->page_size;
  if (position < 0 || position / size >= pages_of(self, request)) return -1;
  return self->order[self->first_page[request] + position / size] * size + position % size;
}

static int32_t first_seen(const filler *self, int32_t request) {
  const fused_case *which = self->which;
  const int32_t queries = which->queries << HAS(which, UNEVEN_STARTS);
  return which->window ? nbk_max(self->lengths[request] - queries - which->window + 1, 0) : 0;
}

static void deal_pages(filler *self) {
  for (int32_t i = 0; i < self->rig->pages; ++i) {
    const int32_t other = random_int(&self->random, 0, i);
    self->order[i] = self->order[other];
    self->order[other] = i;
  }
  for (int32_t i = 1; i < self->which->batch && self->which->slots != SPECULATED; ++i)
    self->first_page[i] = self->first_page[i - 1] + pages_of(self, i - 1);
}

static void fill_table(const filler *self) {
  const fused_case *which = self->which;
  const fused_rig *rig = self->rig;
  const int32_t size = which->page_size;
  for (int32_t i = 0; i < which->batch * rig->entries; ++i) put(self, PAGES, i, NO_PAGE);
  put(self, INDPTR, 0, 0);
  put(self, STARTS, 0, 0);
  for (int32_t request = 0, used = 0; request < which->batch; ++request) {
    const fused_fault fault = request == which->batch - 1 ? which->fault : NO_FAULT;
    const int32_t first = HAS(which, CSR) ? used : request * rig->entries;
    const int32_t count = pages_of(self, request);
    const int32_t skipped = first_seen(self, request) / size;
    for (int32_t i = skipped; i < count; ++i)
      put(self, PAGES, first + i, self->order[self->first_page[request] + i]);
    if (fault == BAD_FIRST_PAGE) put(self, PAGES, first + skipped, -1);
    if (fault == BAD_LAST_PAGE) put(self, PAGES, first + count - 1, rig->pages);
    int32_t length = self->lengths[request];
    for (int32_t i = first_seen(self, request); i < length; ++i)
      self->is_seen[slot_at(self, request, i)] = true;
    if (HAS(which, CSR)) length -= (count - 1) * size;
    if (fault == HIGH_LENGTH) length = rig->entries * size + 1;
    put(self, LENGTHS, request, fault == NEGATIVE_LENGTH ? -1 : length);
    put(self, INDPTR, request + 1, used += count);
    const bool is_idle = request == 0 && HAS(which, UNEVEN_STARTS);
    put(self, STARTS, request + 1, is_idle ? 0 : (request + 1) * which->queries);
  }
}

static int32_t any_seen_slot(filler *self, int32_t request) {
  const int32_t last = nbk_max(self->lengths[request] - 1, 0);
  return slot_at(self, request, random_int(&self->random, first_seen(self, request), last));
}

static int32_t choose_slot(filler *self, int32_t token) {
  const fused_case *which = self->which;
  const int32_t request = token / which->queries;
  if (request == which->batch) return any_seen_slot(self, 0);
  const int32_t length = self->lengths[request];
  switch (which->slots == MIXED ? random_int(&self->random, LAST, ANOTHERS) : (int)which->slots) {
    case PADDING: return -random_int(&self->random, 1, 3);
    case EARLIER: return any_seen_slot(self, request);
    case BEHIND: return slot_at(self, request, length);
    case ANOTHERS: return any_seen_slot(self, (request + 1) % which->batch);
    default: return slot_at(self, request, length - which->queries + token % which->queries);
  }
}

static void fill_tokens(filler *self) {
  const fused_rig *rig = self->rig;
  const fused_fault fault = self->which->fault;
  for (int32_t token = 0; token < rig->tokens; ++token) {
    int32_t slot = choose_slot(self, token);
    if (slot >= 0 && self->is_written[slot]) slot = -1;  // A slot named twice is unspecified.
    if (slot >= 0) self->is_written[slot] = true;
    put(self, SLOTS, token, slot);
  }
  if (fault == BAD_SLOT)
    put(self, SLOTS, rig->tokens - 1, (int64_t)rig->pages * self->which->page_size);
  if (!fused_has(rig, POSITIONS)) return;
  const int64_t count = nbk_view_count(&rig->rope.positions);
  for (int64_t i = 0; i < count; ++i)
    put(self, POSITIONS, i, random_int(&self->random, 0, ANGLE_ROWS - 1));
  if (fault == HIGH_POSITION) put(self, POSITIONS, count - 1, ANGLE_ROWS);
  if (fault == NEGATIVE_POSITION) put(self, POSITIONS, count - 1, -1);
}

// The slots about to be written are NaN too, so that a stale read shows at any length. With a
// fault they are not, since one may stay as it is.
static void poison_slots(const filler *self, fused_tensor tensor) {
  const nbk_view *cache = &self->rig->tensors[tensor].expected;
  const int64_t bytes = nbk_dtype_bits(cache->dtype) / 8;
  for (int64_t slot = 0; slot < cache->shape[0] * cache->shape[1]; ++slot) {
    if (self->is_seen[slot] && (!self->is_written[slot] || self->which->fault)) continue;
    const int64_t start =
        slot / cache->shape[1] * cache->strides[0] + slot % cache->shape[1] * cache->strides[1];
    for (int64_t head = 0; head < cache->shape[2]; ++head) {
      memset((uint8_t *)cache->data + (start + head * cache->strides[2]) * bytes, 0xFF,
             (size_t)(cache->shape[3] * bytes));
    }
  }
}

void fused_fill(fused_rig *rig, uint64_t seed, bool shortens) {
  const fused_case *which = &rig->which;
  const size_t slots = (size_t)rig->pages * (size_t)which->page_size;
  filler self = {rig,
                 which,
                 seed,
                 .order = calloc((size_t)rig->pages, sizeof(int32_t)),
                 .is_seen = calloc(slots, sizeof(bool)),
                 .is_written = calloc(slots, sizeof(bool))};
  if (!self.order || !self.is_seen || !self.is_written) abort();
  for (int i = 0; i < which->batch; ++i)
    self.lengths[i] = which->lengths[i] - (shortens ? which->lengths[i] / 3 : 0);
  for (fused_tensor i = 0; i < TENSORS; ++i) {
    if (fused_has(rig, i))
      fill_buffer(&rig->tensors[i], i != K_SCALES && i != V_SCALES, &self.random);
  }
  // Gentle, so that early tokens still count.
  for (int64_t head = 0; fused_has(rig, SLOPES) && head < rig->q.shape[1]; ++head)
    set_value_at(&rig->tensors[SLOPES].expected, 0, head, 0.01 / (double)(head + 1));
  put(&self, WORD, 0, 0);
  deal_pages(&self);
  fill_table(&self);
  fill_tokens(&self);
  poison_slots(&self, KEYS);
  if (fused_has(rig, VALUES)) poison_slots(&self, VALUES);
  free(self.order);
  free(self.is_seen);
  free(self.is_written);
}
