#include <stdio.h>

#include "examples/llama/launch.h"
#include "examples/llama/team_nccl.h"
#include "examples/ranks.h"

static llama_team joined;

bool llama_hand_over(int32_t ranks, char **words) {
  (void)ranks, (void)words;
  return true;
}

bool llama_launch(llama_options *options, int32_t ranks) {
  const team self = start_ranks(ranks);
  if (self.shares_gpu && self.rank == 0) {
    fprintf(stderr, "llama: there are fewer GPUs than ranks, so ranks take turns, slowly\n");
  }
  TRY(llama_nccl_open(&joined, self.comm, 0));
  options->device = self.device;
  options->team = &joined;
  return true;
}

bool llama_leave(bool has_failed) {
  if (has_failed) joined.abandon(joined.context);
  return llama_nccl_close(&joined);
}
