// The choice of one token from each row of logits, on both back ends.
#ifndef CPP_KERNELS_SAMPLING_CHOICE_H
#define CPP_KERNELS_SAMPLING_CHOICE_H

#include <math.h>

#include "cpp/kernels/common/host/operands.h"
#include "cpp/kernels/common/math/logit_key.h"
#include "cpp/kernels/common/math/row_floats.h"

NBK_BEGIN_C

enum { NBK_MOST_VOCABULARY = 1 << 30 };

typedef struct nbk_choice {
  nbk_rows out;  // One row, with a column for each row of logits.
  nbk_rows logits;
  int64_t rows;
  int32_t vocabulary;
  nbk_faults faults;
} nbk_choice;

// Checks and lists both views.
nbk_status nbk_add_choice(nbk_operands *operands, const nbk_view *out, const nbk_view *logits,
                          nbk_choice *choice);

// The greatest rank is that of the first of the greatest logits. None is 0.
NBK_INLINE uint64_t nbk_rank_of(float logit, int32_t token) {
  return (uint64_t)nbk_key_of(logit) << 32 | ~(uint32_t)token;
}

NBK_INLINE int32_t nbk_token_of(uint64_t rank) { return (int32_t)~(uint32_t)rank; }

NBK_INLINE void nbk_write_choice(const nbk_choice *choice, int64_t row, int32_t token) {
  nbk_write_bits(nbk_address_in(&choice->out, 0, row), 0, choice->out.dtype == NBK_I32 ? 32 : 64,
                 (uint64_t)token);
}

// The token of a row's best rank. A row in which all is masked is reported.
NBK_INLINE int32_t nbk_best_token(const nbk_choice *choice, uint64_t best) {
  if (best >> 32 == nbk_key_of(-INFINITY)) nbk_report_fault(choice->faults, NBK_NO_LOGIT);
  return nbk_token_of(best);
}

// Sets choice->faults. On the CPU with no status word, refuses logits that would be a fault.
nbk_status nbk_watch_choice(const nbk_launch_context *context, nbk_choice *choice);

// Reports a NaN.
uint64_t nbk_best_rank_cpu(const nbk_choice *choice, int64_t row);

NBK_END_C

#endif  // CPP_KERNELS_SAMPLING_CHOICE_H
