#include "cpp/kernels/cache/table.h"

#include <inttypes.h>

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
