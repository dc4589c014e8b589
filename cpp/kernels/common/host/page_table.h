// A checked page table, and the bounds-checked reads of it that both back ends make.
#ifndef CPP_KERNELS_COMMON_HOST_PAGE_TABLE_H
#define CPP_KERNELS_COMMON_HOST_PAGE_TABLE_H

#include "cpp/kernels/common/host/cache_layout.h"

NBK_BEGIN_C

typedef struct nbk_table_layout {
  nbk_strided pages;
  nbk_strided lengths;
  nbk_strided indptr;  // No data in a dense table.
  int64_t batch;
  int64_t entries;    // Of one dense row, or of the whole CSR list.
  nbk_faults faults;  // The op sets it, once it has a launch context.
} nbk_table_layout;

typedef struct nbk_request {
  int64_t index;
  int64_t first_entry;
  int64_t length;
  bool is_bad;
} nbk_request;

// Copies the caller's struct to `known`, checks it, and lists the views of `known`.
nbk_status nbk_read_page_table(nbk_operands *operands, const nbk_page_table *given,
                               int64_t page_size, nbk_page_table *known, nbk_table_layout *layout);

// A request that its entries cannot hold, or that is longer than `longest`, is reported and empty.
NBK_INLINE nbk_request nbk_find_request(const nbk_table_layout *table, int64_t page_size,
                                        int64_t longest, int64_t index) {
  nbk_request request = {index, 0, 0, false};
  int64_t full_pages = 0;
  int64_t room = table->entries * page_size;
  bool is_sound = true;
  if (table->indptr.part.data) {
    const int64_t first = nbk_load_index(&table->indptr, 0, index);
    const int64_t end = nbk_load_index(&table->indptr, 0, index + 1);
    is_sound = first >= 0 && first <= end && end <= table->entries;
    if (is_sound && first == end) return request;
    request.first_entry = first;
    full_pages = is_sound ? end - first - 1 : 0;
    room = page_size;
  }
  const int64_t rest = nbk_load_index(&table->lengths, 0, index);
  if (is_sound && rest >= 0 && rest <= room && full_pages * page_size + rest <= longest) {
    request.length = full_pages * page_size + rest;
  } else {
    request.is_bad = true;
    nbk_report_fault(table->faults, NBK_BAD_LENGTH);
  }
  return request;
}

// Page `number` of a request that reaches it. One that the cache lacks is reported, and is -1.
NBK_INLINE int64_t nbk_find_page(const nbk_table_layout *table, nbk_request request, int64_t number,
                                 int64_t pages) {
  const int64_t page = nbk_load_index(&table->pages, request.index, request.first_entry + number);
  if (page >= 0 && page < pages) return page;
  nbk_report_fault(table->faults, NBK_BAD_PAGE);
  return -1;
}

// For the CPU with no status word: each refuses what the two above would report. The pages are
// those of the request's tokens from `first` on.
nbk_status nbk_check_request(const char *op, const nbk_table_layout *table, int64_t page_size,
                             int64_t longest, nbk_request request);
nbk_status nbk_check_pages(const char *op, const nbk_table_layout *table,
                           const nbk_cache_layout *cache, nbk_request request, int64_t first);

NBK_END_C

#endif  // CPP_KERNELS_COMMON_HOST_PAGE_TABLE_H
