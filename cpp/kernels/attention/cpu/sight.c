#include "cpp/kernels/attention/cpu/sight.h"

#include <nibkern/types/arithmetic.h>

#include "cpp/kernels/attention/cpu/block.h"
#include "cpp/kernels/attention/split.h"

enum { WORD_BITS = 32 };
_Static_assert((int)NBK_CPU_BLOCK == WORD_BITS, "a word has a bit for each token of a block");

nbk_sight nbk_find_sight(const nbk_attention_plan *plan, int32_t length, nbk_queries queries,
                         int32_t index) {
  const int32_t first_new = length - queries.count;
  const int32_t position = first_new + index;
  const int32_t masked_end = first_new + nbk_min(plan->mask_words * WORD_BITS, queries.count);
  const int32_t end = plan->is_causal ? nbk_max(position + 1, masked_end)
                                      : nbk_min(position + plan->sliding_window, length);
  return (nbk_sight){.position = position,
                     .first = nbk_sliding_window_start(plan, position),
                     .end = end,
                     .masked_first = first_new,
                     .masked_end = masked_end,
                     .token = queries.first + index};
}

// The bits of the block at `start` for the tokens before `end`.
static uint32_t tokens_before(int64_t end, int64_t start) {
  if (end <= start) return 0;
  return end - start >= WORD_BITS ? UINT32_MAX : (1U << (end - start)) - 1;
}

// Words outside the row are 0.
static uint64_t mask_word(const nbk_attention_plan *plan, int32_t token, int64_t word) {
  if (word < 0 || word >= plan->mask_words) return 0;
  return (uint32_t)nbk_load_index(&plan->mask, token, word);
}

uint32_t nbk_seen_in_block(const nbk_attention_plan *plan, const nbk_sight *sight, int32_t start) {
  const uint32_t in_reach = tokens_before(sight->end, start) & ~tokens_before(sight->first, start);
  const uint32_t masked =
      tokens_before(sight->masked_end, start) & ~tokens_before(sight->masked_first, start);
  if (!masked) return in_reach;
  // The block may start up to 31 tokens before the mask, so bits are counted from word -1.
  const int64_t bit = (int64_t)start - sight->masked_first + WORD_BITS;
  const uint64_t pair = (mask_word(plan, sight->token, bit / WORD_BITS) << WORD_BITS) |
                        mask_word(plan, sight->token, bit / WORD_BITS - 1);
  return in_reach & ((uint32_t)(pair >> (bit % WORD_BITS)) | ~masked);
}
