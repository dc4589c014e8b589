#include "tests/kernels/recurrent/checks.h"

#include <stddef.h>

schedule mixed_schedule(int64_t prompt) {
  schedule batch = ragged_schedule(7, (int64_t[]){1, 2, prompt, 0, 4, 1, 5}, 2);
  const int64_t *starts = batch.query_starts;
  batch.start_slots[1] = -7;
  // The prompt keeps a state early, one late in its start slot, and two in one slot.
  keep_token(&batch, starts[2] + 1);
  keep_token(&batch, starts[2] + 4);
  batch.kept_slots[starts[3] - 2] = batch.kept_slots[starts[2] + 4];
  batch.kept_slots[starts[3] - 3] = batch.start_slots[2];
  batch.final_slots[2] = batch.start_slots[3];
  // Neither an empty request nor padding looks at its slots.
  batch.start_slots[3] = batch.kept_slots[0] = 1000;
  batch.final_slots[3] = batch.kept_slots[batch.tokens - 1] = 0;
  // Speculation: the first token overwrites the start state.
  batch.kept_slots[starts[4]] = batch.start_slots[4];
  for (int i = 1; i < 4; ++i) keep_token(&batch, starts[4] + i);
  batch.final_slots[4] = -1;
  // Two requests share a prefix.
  batch.start_slots[6] = batch.start_slots[5];
  batch.final_slots[5] = batch.slots++;
  return batch;
}

void check_layer_in_every_way(layer_case which) {
  const schedule batches[] = {mixed_schedule(9), even_schedule(2, 1)};
  for (int i = 0; i < COUNT_OF(batches); ++i) {
    layer *self = create_layer(which, &batches[i]);
    test_every_way(&self->call, 1);
    destroy_layer(self);
  }
  // A call that is repeated must leave its start state alone.
  schedule apart = even_schedule(1, 3);
  apart.final_slots[0] = 0;
  layer *both[] = {create_layer(which, &apart), create_layer(which, &apart)};
  test_in_two_threads(&both[0]->call, &both[1]->call);
  for (int i = 0; i < 2; ++i) destroy_layer(both[i]);
}

void check_empty_layers(layer_case which) {
  schedule batches[] = {even_schedule(0, 0), even_schedule(3, 0), ragged_schedule(0, NULL, 3),
                        ragged_schedule(2, (int64_t[]){0, 0}, 35), even_schedule(1, 6)};
  batches[4].slots = 0;
  batches[4].start_slots[0] = batches[4].final_slots[0] = -1;
  for (int i = 0; i < COUNT_OF(batches); ++i) check_layer(which, &batches[i]);
}

// The harness compares only `out` after a refusal.
static void check_refusal_on_cpu(layer_case which, const schedule *batch, const char *words) {
  if (test_on_gpu()) return;
  layer *self = create_layer(which, batch);
  prepare_layer(self, 1);
  EXPECT_REFUSAL(self->call.run(&self->call, NULL), NBK_INVALID, words);
  test_tensor_verify(which.v_heads ? &self->states : &self->conv_states, words);
  destroy_layer(self);
}

void check_layer_faults(layer_case which) {
  const schedule good = ragged_schedule(4, (int64_t[]){2, 7, 1, 6}, 0);
  const struct {
    const char *words;
    size_t list;
    int64_t index, value;
  } faults[] = {
      {"start_slots[1] is 5, and there are 5 slots", offsetof(schedule, start_slots), 1, 5},
      {"start_slots[2] is 2147483647", offsetof(schedule, start_slots), 2, INT32_MAX},
      {"final_slots[3] is 5", offsetof(schedule, final_slots), 3, 5},
      {"kept_slots[1] is 6", offsetof(schedule, kept_slots), 1, 6},
      {"kept_slots[8] is 5", offsetof(schedule, kept_slots), 8, 5},
      {"request 0 the tokens from -1 up to 2", offsetof(schedule, query_starts), 0, -1},
      {"request 1 the tokens from 2 up to 17", offsetof(schedule, query_starts), 2, 17},
      {"request 2 the tokens from 9 up to -4", offsetof(schedule, query_starts), 3, -4},
      {"request 3 the tokens from 10 up to 3", offsetof(schedule, query_starts), 4, 3},
      {"up to 2147483647", offsetof(schedule, query_starts), 4, INT32_MAX},
  };
  for (int i = 0; i < COUNT_OF(faults); ++i) {
    schedule batch = good;
    batch.has_kept = faults[i].list == offsetof(schedule, kept_slots);
    ((int64_t *)((char *)&batch + faults[i].list))[faults[i].index] = faults[i].value;
    check_layer(which, &batch);
    check_refusal_on_cpu(which, &batch, faults[i].words);
  }
  // Not slot 1, as its low half says.
  schedule wide = even_schedule(1, 2);
  wide.start_slots[0] += (int64_t)1 << 32;
  which.where = PADDED;
  check_layer(which, &wide);
}
