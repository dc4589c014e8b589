#include "cpp/kernels/common/host/page_table.h"

#include <inttypes.h>
#include <nibkern/types/arithmetic.h>

enum { FIRST_TABLE_SIZE = 488 };

static nbk_status add(nbk_operands *operands, const char *name, const nbk_view *view, int32_t rank,
                      int64_t extent) {
  return nbk_add_operand(operands, view,
                         (nbk_role){"table", name, NBK_HOLDS_INDICES, rank, {extent, -1}, false});
}

nbk_status nbk_read_page_table(nbk_operands *operands, const nbk_page_table *given,
                               int64_t page_size, nbk_page_table *known, nbk_table_layout *layout) {
  if (!given) return NBK_FAIL(NBK_INVALID, operands->op, "table is NULL");
  NBK_TRY(
      nbk_read_flagged(operands->op, "table", given, FIRST_TABLE_SIZE, known, sizeof *known, 0));
  NBK_TRY(add(operands, "lengths", &known->lengths, 1, -1));
  const int64_t batch = known->lengths.shape[0];
  const nbk_view *indptr = nbk_if_present(&known->indptr);
  if (indptr) NBK_TRY(add(operands, "indptr", indptr, 1, batch + 1));
  NBK_TRY(add(operands, "pages", &known->pages, indptr ? 1 : 2, indptr ? -1 : batch));
  const int64_t entries = known->pages.shape[known->pages.rank - 1];
  if (entries > NBK_MAX_ELEMENTS / page_size) {
    return NBK_FAIL(NBK_TOO_LARGE, operands->op,
                    "table->pages has %" PRId64 " pages of %" PRId64 "; the limit is 2^56 tokens",
                    entries, page_size);
  }
  *layout = (nbk_table_layout){.pages = nbk_strided_of(&known->pages),
                               .lengths = nbk_strided_of(&known->lengths),
                               .indptr = nbk_strided_of(indptr),
                               .batch = batch,
                               .entries = entries};
  return NBK_OK;
}

nbk_status nbk_check_request(const char *op, const nbk_table_layout *table, int64_t page_size,
                             int64_t longest, nbk_request request) {
  if (!request.is_bad) return NBK_OK;
  const int64_t index = request.index;
  const int64_t length = nbk_load_index(&table->lengths, 0, index);
  if (!table->indptr.part.data) {
    return NBK_FAIL(NBK_INVALID, op,
                    "table->lengths[%" PRId64 "] is %" PRId64 "; the range is 0 to %" PRId64, index,
                    length, nbk_min(table->entries * page_size, longest));
  }
  const int64_t first = nbk_load_index(&table->indptr, 0, index);
  const int64_t end = nbk_load_index(&table->indptr, 0, index + 1);
  if (first < 0 || first > end || end > table->entries) {
    return NBK_FAIL(NBK_INVALID, op,
                    "table->indptr gives request %" PRId64 " the entries from %" PRId64
                    " up to %" PRId64 ", and there are %" PRId64,
                    index, first, end, table->entries);
  }
  if (length < 0 || length > page_size) {
    return NBK_FAIL(NBK_INVALID, op,
                    "table->lengths[%" PRId64 "] is %" PRId64
                    "; with indptr it counts the tokens in the last page only, 0 to %" PRId64,
                    index, length, page_size);
  }
  return NBK_FAIL(NBK_INVALID, op,
                  "request %" PRId64 " has %" PRId64 " tokens, and this call takes up to %" PRId64,
                  index, (end - first - 1) * page_size + length, longest);
}

nbk_status nbk_check_pages(const char *op, const nbk_table_layout *table,
                           const nbk_cache_layout *cache, nbk_request request, int64_t first) {
  const int64_t end = nbk_div_ceil(request.length, cache->page_size);
  for (int64_t number = first / cache->page_size; number < end; ++number) {
    if (nbk_find_page(table, request, number, cache->pages) >= 0) continue;
    return NBK_FAIL(NBK_INVALID, op,
                    "table->pages has %" PRId64 " as page %" PRId64 " of request %" PRId64
                    ", and there are %" PRId64 " pages",
                    nbk_load_index(&table->pages, request.index, request.first_entry + number),
                    number, request.index, cache->pages);
  }
  return NBK_OK;
}
