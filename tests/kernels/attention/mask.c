// The masks of an attention call, and which tokens a query sees.
#include "tests/kernels/attention/call.h"
#include "tests/support/random.h"

static uint64_t bits_of(uint64_t seed, int64_t index) {
  seed += (uint64_t)index << 32;
  return random_bits(&seed);
}

// A parent is one of the four tokens before, so paths are long and cross words.
static bool is_on_path(uint64_t seed, int64_t query, int64_t other) {
  while (query > other) query -= 1 + (int64_t)(bits_of(seed, query) % (uint64_t)nbk_min(query, 4));
  return query == other;
}

static bool is_set(mask_kind kind, uint64_t seed, int64_t queries, int64_t query, int64_t other) {
  const int64_t span = 2 + (int64_t)(seed % (uint64_t)queries);
  switch (kind) {
    case TREE: return is_on_path(seed, query, other);
    case SPANS: return other / span <= query / span;
    case ANY_BITS:
      return bits_of(seed, query) % 8 != 0 && bits_of(~seed, query * queries + other) % 2;
    default: return other <= query;
  }
}

// The bits past the request's last query are noise.
void attention_draw_mask(const attention_call *self, int64_t first_query, int64_t queries,
                         uint64_t random) {
  const nbk_view *mask = &self->mask.expected;
  const int64_t words = mask->shape[1];
  uint64_t noise = random;
  for (int64_t i = 0; i < queries * words; ++i) {
    uint64_t word = 0;
    for (int bit = 0; bit < 32; ++bit) {
      const int64_t other = i % words * 32 + bit;
      const bool is_on = other < queries
                             ? is_set(self->which.mask, random, queries, i / words, other)
                             : random_bits(&noise) % 2;
      word |= (uint64_t)is_on << bit;
    }
    test_set(mask, first_query * words + i, word);
  }
}

int64_t attention_window_start(const attention_case *which, int64_t position) {
  return which->window && position >= which->window ? position + 1 - which->window : 0;
}

bool attention_sees(const attention_call *self, attention_query query, int64_t position) {
  const int64_t window = self->which.window ? self->which.window : INT64_MAX;
  if (query.position - position >= window) return false;
  if (self->which.flags & NOT_CAUSAL) return position - query.position < window;
  const int64_t words = self->options.mask ? self->mask.view.shape[1] : 0;
  const int64_t bit = position - query.first_new;
  if (bit < 0 || bit >= 32 * words) return position <= query.position;
  return (test_get(&self->mask.expected, query.token * words + bit / 32) >> (bit % 32)) & 1;
}
