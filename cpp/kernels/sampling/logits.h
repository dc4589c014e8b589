// Rows of logits, and the order of their tokens, on both back ends.
#ifndef CPP_KERNELS_SAMPLING_LOGITS_H
#define CPP_KERNELS_SAMPLING_LOGITS_H

#include <math.h>

#include "cpp/kernels/common/host/operands.h"
#include "cpp/kernels/common/host/strided.h"
#include "cpp/kernels/common/math/logit_key.h"
#include "cpp/kernels/common/math/row_floats.h"

NBK_BEGIN_C

enum { NBK_MOST_VOCABULARY = 1 << 30 };

typedef struct nbk_logits {
  nbk_rows values;
  int64_t rows;
  int32_t vocabulary;
  nbk_faults faults;
} nbk_logits;

// Checks and lists the view.
nbk_status nbk_add_logits(nbk_operands *operands, const nbk_view *view, nbk_logits *logits);

// The same for a field of the options that has `count` elements, or is NULL.
nbk_status nbk_add_setting(nbk_operands *operands, const nbk_view *view, const char *name,
                           nbk_holds holds, int64_t count);

NBK_INLINE float nbk_setting_or(const nbk_rows *setting, int64_t row, float absent) {
  return setting->data ? nbk_float_in(setting, 0, row) : absent;
}

NBK_INLINE int64_t nbk_index_or(const nbk_strided *list, int64_t index, int64_t absent) {
  return list->part.data ? nbk_load_index(list, 0, index) : absent;
}

// Sets logits->faults. On the CPU with no status word, refuses logits that would be a fault.
nbk_status nbk_watch_logits(const nbk_launch_context *context, nbk_logits *logits);

// On the CPU with no status word, refuses a token past the vocabulary in a list with one for each
// row.
nbk_status nbk_check_tokens(const char *op, const char *name, const nbk_strided *tokens,
                            const nbk_logits *logits);

// The greatest rank is that of the first of the greatest logits. None is 0.
NBK_INLINE uint64_t nbk_rank_of(float logit, int32_t token) {
  return (uint64_t)nbk_key_of(logit) << 32 | ~(uint32_t)token;
}

NBK_INLINE int32_t nbk_token_of(uint64_t rank) { return (int32_t)~(uint32_t)rank; }

NBK_INLINE float nbk_logit_of_rank(uint64_t rank) { return nbk_logit_of((uint32_t)(rank >> 32)); }

// Reports a row in which all is masked, from its best rank.
NBK_INLINE void nbk_check_best(const nbk_logits *logits, uint64_t best) {
  if (best >> 32 == nbk_key_of(-INFINITY)) nbk_report_fault(logits->faults, NBK_NO_LOGIT);
}

// Reports both kinds of fault.
uint64_t nbk_best_rank_cpu(const nbk_logits *logits, int64_t row);

// Of i32 or i64.
NBK_INLINE void nbk_set_index_in(const nbk_rows *rows, int64_t row, int64_t column, int64_t index) {
  nbk_write_bits(nbk_address_in(rows, row, column), 0, rows->dtype == NBK_I32 ? 32 : 64,
                 (uint64_t)index);
}

NBK_END_C

#endif  // CPP_KERNELS_SAMPLING_LOGITS_H
