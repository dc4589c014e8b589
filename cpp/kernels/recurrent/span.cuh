// Finds a token's request, for kernels whose grid is over the tokens.
#ifndef CPP_KERNELS_RECURRENT_SPAN_CUH
#define CPP_KERNELS_RECURRENT_SPAN_CUH

#include "cpp/kernels/recurrent/batch.h"

namespace nbk {

// A span that has `token`, and is a request if any good one has it. The bisection keeps a start at
// or before the token and one after it, so it ends on such a pair even if they are out of order.
__device__ __forceinline__ nbk_span span_of(const nbk_batch_plan &batch, int token) {
  if (!batch.query_starts.part.data) return nbk_find_span(&batch, token / batch.tokens_each);
  int low = 0;
  int high = batch.requests;
  if (token < nbk_query_start(&batch, low)) {
    low = batch.requests;
  } else if (token >= nbk_query_start(&batch, high)) {
    low = batch.requests + 1;
  }
  while (high - low > 1) {
    const int middle = low + (high - low) / 2;
    (nbk_query_start(&batch, middle) <= token ? low : high) = middle;
  }
  nbk_span span = nbk_find_span(&batch, low);
  if (!span.is_bad) return span;
  const int request = nbk_scan_for_request(&batch, token);
  if (request >= 0) return nbk_find_span(&batch, request);
  // A good request may have the next token.
  span.first = token;
  span.count = 1;
  return span;
}

}  // namespace nbk

#endif  // CPP_KERNELS_RECURRENT_SPAN_CUH
