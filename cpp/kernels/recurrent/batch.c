#include "cpp/kernels/recurrent/batch.h"

#include <inttypes.h>

enum { FIRST_BATCH_SIZE = 40 };

static nbk_status add_list(nbk_operands *operands, const char *name, const nbk_view *view,
                           int64_t length, nbk_strided *list) {
  NBK_TRY(nbk_add_operand(operands, view,
                          (nbk_role){"batch", name, NBK_HOLDS_INDICES, 1, {length}, false}));
  *list = nbk_strided_of(view);
  return NBK_OK;
}

nbk_status nbk_read_state_batch(nbk_operands *operands, const nbk_state_batch *given,
                                int64_t tokens, int64_t slots, nbk_batch_plan *plan) {
  const char *op = operands->op;
  if (!given) return NBK_FAIL(NBK_INVALID, op, "batch is NULL");
  nbk_state_batch batch;
  NBK_TRY(nbk_read_flagged(op, "batch", given, FIRST_BATCH_SIZE, &batch, sizeof batch, 0));
  *plan = (nbk_batch_plan){.slots = slots};
  NBK_TRY(add_list(operands, "start_slots", batch.start_slots, -1, &plan->start_slots));
  const int64_t requests = batch.start_slots->shape[0];
  if (tokens > NBK_MOST_RECURRENT || requests > NBK_MOST_RECURRENT) {
    return NBK_FAIL(NBK_TOO_LARGE, op,
                    "there are %" PRId64 " tokens and %" PRId64
                    " requests; the limit is 2^30 for each",
                    tokens, requests);
  }
  plan->tokens = (int32_t)tokens;
  plan->spans = plan->requests = (int32_t)requests;
  NBK_TRY(add_list(operands, "final_slots", batch.final_slots, requests, &plan->final_slots));
  if (batch.kept_slots)
    NBK_TRY(add_list(operands, "kept_slots", batch.kept_slots, tokens, &plan->kept_slots));
  if (batch.query_starts) {
    plan->spans += 2;
    return add_list(operands, "query_starts", batch.query_starts, requests + 1,
                    &plan->query_starts);
  }
  plan->tokens_each = requests ? (int32_t)(tokens / requests) : 0;
  if (plan->tokens_each * requests == tokens) return NBK_OK;
  return NBK_FAIL(NBK_INVALID, op,
                  "there are %" PRId64 " tokens, which %" PRId64
                  " requests cannot share equally; give batch->query_starts",
                  tokens, requests);
}

static nbk_status check_slot(const char *op, const nbk_batch_plan *plan, const char *name,
                             const nbk_strided *list, int32_t index) {
  if (!list->part.data || nbk_load_index(list, 0, index) < plan->slots) return NBK_OK;
  return nbk_refuse_index(op, name, list, index, plan->slots, "slots");
}

static nbk_status check_request(const char *op, const nbk_batch_plan *plan, int32_t index) {
  const nbk_span span = nbk_find_span(plan, index);
  if (span.is_bad) {
    return NBK_FAIL(NBK_INVALID, op,
                    "batch->query_starts gives request %d the tokens from %" PRId64
                    " up to %" PRId64 ", and there are %d",
                    index, nbk_query_start(plan, index), nbk_query_start(plan, index + 1),
                    plan->tokens);
  }
  if (span.count == 0) return NBK_OK;
  NBK_TRY(check_slot(op, plan, "batch->start_slots", &plan->start_slots, index));
  NBK_TRY(check_slot(op, plan, "batch->final_slots", &plan->final_slots, index));
  for (int32_t token = span.first; token < span.first + span.count; ++token)
    NBK_TRY(check_slot(op, plan, "batch->kept_slots", &plan->kept_slots, token));
  return NBK_OK;
}

nbk_status nbk_watch_batch(const nbk_launch_context *context, nbk_batch_plan *plan) {
  NBK_TRY(nbk_find_faults(context, &plan->faults));
  if (context->on_gpu || plan->faults.word) return NBK_OK;
  for (int32_t index = 0; index < plan->requests; ++index)
    NBK_TRY(check_request(context->queue.op, plan, index));
  return NBK_OK;
}
