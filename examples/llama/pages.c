#include "examples/llama/pages.h"

#include "examples/llama/error.h"

bool llama_pages_create(llama_pages *out, llama_pool *pool, int64_t count, int64_t window) {
  *out = (llama_pages){.window = window, .free_count = count, .spare = count};
  out->free = llama_allocate_array(pool, count, sizeof *out->free);
  TRY(out->free);
  for (int32_t page = 0; page < count; ++page) out->free[page] = page;
  return true;
}

int64_t llama_pages_needed(int64_t window, int64_t tokens) {
  const int64_t all = nbk_div_ceil(tokens, LLAMA_PAGE_SIZE);
  // At worst a token starts a page, and the rest of its window lies before that.
  return window > 0 ? nbk_min(all, 1 + nbk_div_ceil(window - 1, LLAMA_PAGE_SIZE)) : all;
}

void llama_lease_open(llama_lease *lease, llama_pages *pages, int64_t tokens) {
  lease->first = lease->end = 0;
  lease->reserved = llama_pages_needed(pages->window, tokens);
  pages->spare -= lease->reserved;
}

static int64_t held(const llama_lease *lease) { return lease->end - lease->first; }

// Of an entry that has just left the range.
static void give_back(llama_lease *lease, llama_pages *pages, int64_t entry) {
  pages->free[pages->free_count++] = lease->table[entry];
  lease->table[entry] = -1;
  if (held(lease) >= lease->reserved) ++pages->spare;
}

void llama_lease_close(llama_lease *lease, llama_pages *pages) {
  while (held(lease) > 0) give_back(lease, pages, --lease->end);
  pages->spare += lease->reserved;
}

int64_t llama_lease_reach(const llama_lease *lease, const llama_pages *pages) {
  return (lease->first + lease->reserved + pages->spare) * LLAMA_PAGE_SIZE;
}

void llama_lease_extend(llama_lease *lease, llama_pages *pages, int64_t length) {
  while (lease->end * LLAMA_PAGE_SIZE < length) {
    if (held(lease) >= lease->reserved) --pages->spare;
    lease->table[lease->end++] = pages->free[--pages->free_count];
  }
}

void llama_lease_trim(llama_lease *lease, llama_pages *pages, int64_t cached) {
  // Wrong guesses may have taken pages.
  while (lease->end > nbk_div_ceil(cached, LLAMA_PAGE_SIZE)) give_back(lease, pages, --lease->end);
  const int64_t first_seen = pages->window ? cached + 1 - pages->window : 0;
  while (lease->first < first_seen / LLAMA_PAGE_SIZE) give_back(lease, pages, lease->first++);
}
