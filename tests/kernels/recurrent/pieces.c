// The same bits, however a request is scheduled.
#include "tests/kernels/recurrent/checks.h"
#include "tests/support/random.h"

// Of the tensors' expected views. It does nothing for an absent one.
static void copy_rows(const test_tensor *to, int64_t to_row, const test_tensor *from,
                      int64_t from_row, int64_t rows) {
  if (!to->view.dtype || rows == 0) return;
  nbk_view views[2];
  REQUIRE_OK(nbk_view_slice(&views[0], &to->expected, 0, to_row, rows, 1));
  REQUIRE_OK(nbk_view_slice(&views[1], &from->expected, 0, from_row, rows, 1));
  REQUIRE_OK(nbk_cast(NULL, &views[0], &views[1], NULL));
}

// Slot t of the whole request has the state after t tokens.
static void copy_state(const layer *to, int64_t slot, const layer *whole, int64_t tokens) {
  if (slot < 0) return;
  const int64_t history = to->which.width - 1;
  const int64_t rows = to->which.v_heads * to->which.v_size;
  copy_rows(&to->conv_states, slot * history, &whole->conv_states, tokens * history, history);
  copy_rows(&to->states, slot * rows, &whole->states, tokens * rows, rows);
}

static layer *run_whole(layer_case which, int64_t tokens) {
  schedule batch = even_schedule(1, tokens);
  batch.slots = 1;
  batch.start_slots[0] = 0;
  batch.final_slots[0] = -1;
  for (int64_t i = 0; i < tokens; ++i) keep_token(&batch, i);
  which.is_unfused = which.v_heads && which.width;
  layer *whole = create_layer(which, &batch);
  prepare_layer(whole, 1);
  REQUIRE_OK(whole->call.run(&whole->call, NULL));
  accept_tensor(&whole->out);
  accept_tensor(&whole->conv_states);
  accept_tensor(&whole->states);
  // Any NaN would match any other.
  for (int64_t i = 0; i < whole->out.view.shape[1]; ++i) {
    REQUIRE(isfinite(value_at(&whole->out.expected, tokens - 1, i)), "%s is not finite",
            whole->call.label);
  }
  return whole;
}

typedef enum batch_form {
  ONE_PROMPT,
  DECODES,
  SPECULATION,
  PROMPT_AMONG_DECODES,
  RAGGED
} batch_form;

static schedule draw_lengths(batch_form form, int32_t tokens, int32_t most, uint64_t *random) {
  if (form == ONE_PROMPT) return even_schedule(1, tokens);
  if (form == DECODES) return even_schedule(random_int(random, 1, most), 1);
  if (form == SPECULATION) return even_schedule(random_int(random, 1, 4), random_int(random, 2, 6));
  int64_t lengths[MOST_REQUESTS];
  const int32_t requests = form == RAGGED ? 5 : most;
  for (int32_t i = 0; i < requests; ++i)
    lengths[i] = form == RAGGED ? random_int(random, 0, tokens / 3) : 1;
  if (form != RAGGED) lengths[random_int(random, 0, most - 1)] = random_int(random, 8, tokens);
  return ragged_schedule(requests, lengths, random_int(random, 0, 2));
}

static void draw_slots(schedule *batch, batch_form form, uint64_t *random) {
  for (int64_t i = 0; i < batch->requests; ++i) {
    if (random_int(random, 0, 5) == 0) batch->final_slots[i] = batch->slots++;
    const int64_t first = batch->query_starts[i];
    const int32_t count = (int32_t)(batch->query_starts[i + 1] - first);
    if (count == 0 || (form != SPECULATION && form != RAGGED)) continue;
    for (int32_t t = 0; t < count; ++t) {
      if (random_int(random, 0, count) < 5) keep_token(batch, first + t);
    }
    batch->has_kept = true;
    batch->kept_slots[first + random_int(random, 0, count - 1)] = batch->start_slots[i];
    if (i % 2 == 0) batch->final_slots[i] = -1;
  }
}

static void check_batch(const layer *whole, layer_case which, const schedule *batch,
                        uint64_t *random) {
  layer *self = create_layer(which, batch);
  prepare_layer(self, random_bits(random));
  const test_tensor *constants[][2] = {{&self->weight, &whole->weight},
                                       {&self->bias, &whole->bias},
                                       {&self->a_log, &whole->a_log},
                                       {&self->dt_bias, &whole->dt_bias},
                                       {&self->norm_weight, &whole->norm_weight}};
  for (int i = 0; i < COUNT_OF(constants); ++i)
    copy_rows(constants[i][0], 0, constants[i][1], 0, constants[i][0]->view.shape[0]);
  int64_t cuts[MOST_REQUESTS] = {0};
  for (int64_t i = 0; i < batch->requests; ++i) {
    const int64_t first = batch->query_starts[i];
    const int64_t count = batch->query_starts[i + 1] - first;
    cuts[i] = random_int(random, 0, (int32_t)(whole->batch.tokens - count));
    copy_rows(&self->x, first, &whole->x, cuts[i], count);
    copy_rows(&self->a, first, &whole->a, cuts[i], count);
    copy_rows(&self->b, first, &whole->b, cuts[i], count);
    copy_rows(&self->z, first, &whole->z, cuts[i], count);
    copy_state(self, batch->start_slots[i], whole, cuts[i]);
  }
  test_tensor **inputs = self->call.inputs;
  for (int i = 0; i < TEST_MOST_OPERANDS && inputs[i]; ++i) test_tensor_upload(inputs[i]);
  REQUIRE_OK(self->call.run(&self->call, NULL));

  REQUIRE_OK(nbk_fill_constant(NULL, &self->out.expected, 0));
  for (int64_t i = 0; i < batch->requests; ++i) {
    const int64_t first = batch->query_starts[i];
    const int64_t count = batch->query_starts[i + 1] - first;
    copy_rows(&self->out, first, &whole->out, cuts[i], count);
    for (int64_t t = 0; t < count; ++t)
      copy_state(self, batch->kept_slots[first + t], whole, cuts[i] + t + 1);
    if (count > 0) copy_state(self, batch->final_slots[i], whole, cuts[i] + count);
  }
  test_tensor_verify(&self->out, self->call.label);
  for (int i = 0; i < TEST_MOST_OPERANDS && inputs[i]; ++i)
    test_tensor_verify(inputs[i], self->call.label);
  destroy_layer(self);
}

void check_pieces(layer_case which, int64_t tokens, int64_t most_requests) {
  layer *whole = run_whole(which, tokens);
  uint64_t random = (uint64_t)whole->channels;
  // Each form is first dense, as the fast paths need, and then in the other placements in turn.
  for (int i = 0; i < (test_on_gpu() ? 40 : 11); ++i) {
    const batch_form form = i % (RAGGED + 1);
    schedule batch = draw_lengths(form, (int32_t)tokens, (int32_t)most_requests, &random);
    draw_slots(&batch, form, &random);
    which.where = i <= RAGGED ? DENSE : i % (PLACEMENTS - 1) + 1;
    check_batch(whole, which, &batch, &random);
  }
  destroy_layer(whole);
}
