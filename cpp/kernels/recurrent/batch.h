// A validated nbk_state_batch, and the reading of its requests that both ops and back ends share.
#ifndef CPP_KERNELS_RECURRENT_BATCH_H
#define CPP_KERNELS_RECURRENT_BATCH_H

#include <math.h>
#include <nibkern/kernels/recurrent/recurrent.h>
#include <nibkern/types/arithmetic.h>

#include "cpp/kernels/common/host/operands.h"
#include "cpp/kernels/common/host/strided.h"

NBK_BEGIN_C

enum { NBK_MOST_RECURRENT = 1 << 30 };

// Absent views have no data.
typedef struct nbk_batch_plan {
  nbk_strided start_slots;
  nbk_strided final_slots;
  nbk_strided query_starts;
  nbk_strided kept_slots;
  nbk_faults faults;
  int64_t slots;  // Of the pool.
  int32_t requests;
  // The requests and then, with query_starts, the padding before them and the padding after.
  int32_t spans;
  int32_t tokens;
  int32_t tokens_each;  // Without query_starts.
} nbk_batch_plan;

nbk_status nbk_read_state_batch(nbk_operands *operands, const nbk_state_batch *given,
                                int64_t tokens, int64_t slots, nbk_batch_plan *plan);

// Sets plan->faults. On the CPU with no status word, it refuses a fault.
nbk_status nbk_watch_batch(const nbk_launch_context *context, nbk_batch_plan *plan);

// Consecutive tokens. Every token lies in a span, even with bad query_starts.
typedef struct nbk_span {
  int32_t first;
  int32_t count;
  bool is_request;  // Otherwise it has no state, and nbk_fills and nbk_filler give its rows.
  bool is_bad;
} nbk_span;

NBK_INLINE bool nbk_starts_are_good(const nbk_batch_plan *batch, int64_t first, int64_t end) {
  return first >= 0 && first <= end && end <= batch->tokens;
}

NBK_INLINE int64_t nbk_query_start(const nbk_batch_plan *batch, int32_t index) {
  return nbk_load_index(&batch->query_starts, 0, index);
}

// `index` is below batch->spans. Bad query_starts are reported.
NBK_INLINE nbk_span nbk_find_span(const nbk_batch_plan *batch, int32_t index) {
  nbk_span span = {index * batch->tokens_each, batch->tokens_each, true, false};
  if (!batch->query_starts.part.data) return span;
  // Padding is as good as the request beside it.
  const int32_t past = index - batch->requests;
  const int32_t end_index = past < 0 ? index + 1 : past == 0 && index > 0 ? 1 : batch->requests;
  int64_t first = nbk_query_start(batch, end_index > 0 ? end_index - 1 : 0);
  int64_t end = nbk_query_start(batch, end_index);
  span.is_bad = batch->requests > 0 && !nbk_starts_are_good(batch, first, end);
  span.is_request = past < 0 && !span.is_bad;
  if (span.is_bad) nbk_report_fault(batch->faults, NBK_BAD_QUERY_START);
  if (past == 0) {
    end = first;
    first = 0;
  } else if (past > 0) {
    first = end;
    end = batch->tokens;
  }
  span.first = (int32_t)nbk_min(nbk_max(first, 0), batch->tokens);
  span.count = (int32_t)nbk_min(nbk_max(end, span.first), batch->tokens) - span.first;
  return span;
}

// The first good request that has `token`, or -1. It scans query_starts, and so is for faults only.
NBK_INLINE int32_t nbk_scan_for_request(const nbk_batch_plan *batch, int32_t token) {
  for (int32_t index = 0; index < batch->requests; ++index) {
    const int64_t first = nbk_query_start(batch, index);
    const int64_t end = nbk_query_start(batch, index + 1);
    if (nbk_starts_are_good(batch, first, end) && first <= token && token < end) return index;
  }
  return -1;
}

// Whether a span that is no request writes the row of one of its tokens.
NBK_INLINE bool nbk_fills(const nbk_batch_plan *batch, nbk_span span, int32_t token) {
  return !span.is_bad || nbk_scan_for_request(batch, token) < 0;
}

// What it writes there.
NBK_INLINE float nbk_filler(const nbk_batch_plan *batch, nbk_span span) {
  return span.is_bad && batch->faults.poisons ? NAN : 0.0F;
}

// The negative results of the three look-ups below, which only a request with tokens makes.
enum { NBK_NO_SLOT = -1, NBK_POISONED_SLOT = -2 };

NBK_INLINE int64_t nbk_checked_slot(const nbk_batch_plan *batch, int64_t slot) {
  if (slot < batch->slots) return nbk_max(slot, NBK_NO_SLOT);
  nbk_report_fault(batch->faults, NBK_BAD_SLOT);
  return batch->faults.poisons ? NBK_POISONED_SLOT : NBK_NO_SLOT;
}

NBK_INLINE int64_t nbk_start_slot(const nbk_batch_plan *batch, int32_t request) {
  return nbk_checked_slot(batch, nbk_load_index(&batch->start_slots, 0, request));
}

NBK_INLINE int64_t nbk_final_slot(const nbk_batch_plan *batch, int32_t request) {
  return nbk_checked_slot(batch, nbk_load_index(&batch->final_slots, 0, request));
}

NBK_INLINE int64_t nbk_kept_slot(const nbk_batch_plan *batch, int32_t token) {
  if (!batch->kept_slots.part.data) return NBK_NO_SLOT;
  return nbk_checked_slot(batch, nbk_load_index(&batch->kept_slots, 0, token));
}

// Each element of the state that a negative start slot stands for.
NBK_INLINE float nbk_absent_state(int64_t slot) { return slot == NBK_POISONED_SLOT ? NAN : 0.0F; }

NBK_END_C

#endif  // CPP_KERNELS_RECURRENT_BATCH_H
