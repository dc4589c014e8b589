// Runs the tokens of an attention call again in other schedules, and compares their bits.
#ifndef TESTS_KERNELS_ATTENTION_SCHEDULE_H
#define TESTS_KERNELS_ATTENTION_SCHEDULE_H

#include "tests/kernels/attention/call.h"

// Some queries of one of the call's requests, as a request that ends with them and shares its
// pages.
typedef struct piece {
  int32_t request;
  int32_t first;  // Among that request's queries.
  int32_t count;
} piece;

// `whole` has run, with a dense table, an lse, and neither padding nor a mask. The pieces are one
// batch, which must give the same bits with a full workspace, a small one and none. Returns whether
// it does.
bool expect_same_in_pieces(const attention_call *whole, const piece *pieces, int32_t count,
                           const char *schedule);

// The token of q where a request's queries start.
int64_t first_query_of(const attention_call *call, int32_t request);

// The first element in which two tokens of contiguous host tensors differ, or -1. NaNs are equal.
int64_t find_difference(const nbk_view *a, int64_t a_token, const nbk_view *b, int64_t b_token);

#endif  // TESTS_KERNELS_ATTENTION_SCHEDULE_H
