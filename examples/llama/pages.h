// Which pages of the cache each request holds.
#ifndef EXAMPLES_LLAMA_PAGES_H
#define EXAMPLES_LLAMA_PAGES_H

#include "examples/llama/options.h"
#include "examples/llama/pool.h"

// The pages of one kind of layer. A request reserves enough of them to go on, whatever the others
// do. Within a step it may also borrow those that nobody has reserved.
typedef struct llama_pages {
  int64_t window;  // 0 if no page leaves it.
  int32_t *free;
  int64_t free_count;
  int64_t spare;  // Neither reserved nor borrowed.
} llama_pages;

// A request's part of them.
typedef struct llama_lease {
  int32_t *table;      // By position. An entry before `first` is -1.
  int64_t first, end;  // The entries that it holds.
  int64_t reserved;
} llama_lease;

bool llama_pages_create(llama_pages *out, llama_pool *pool, int64_t count, int64_t window);

// What a request reserves in order to cache this many tokens in all.
int64_t llama_pages_needed(int64_t window, int64_t tokens);

// That many pages must be spare.
void llama_lease_open(llama_lease *lease, llama_pages *pages, int64_t tokens);
void llama_lease_close(llama_lease *lease, llama_pages *pages);

// The length to which the request can grow in this step, which is always by a token or more.
int64_t llama_lease_reach(const llama_lease *lease, const llama_pages *pages);
void llama_lease_extend(llama_lease *lease, llama_pages *pages, int64_t length);

// After a step: keeps only the pages of cached tokens that a later token sees, and so returns all
// that was borrowed.
void llama_lease_trim(llama_lease *lease, llama_pages *pages, int64_t cached);

static inline int32_t llama_lease_slot(const llama_lease *lease, int32_t position) {
  return lease->table[position / LLAMA_PAGE_SIZE] * LLAMA_PAGE_SIZE + position % LLAMA_PAGE_SIZE;
}

#endif  // EXAMPLES_LLAMA_PAGES_H
