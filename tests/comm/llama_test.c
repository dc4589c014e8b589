// The example engine as several ranks, over real NCCL.
#include <signal.h>
#include <unistd.h>

#include "examples/llama/team_nccl.h"
#include "tests/comm/ranks.h"
#include "tests/models/llama_agreement.h"
#include "tests/models/llama_families.h"
#include "tests/models/tiny_llama.h"
#include "tests/support/files.h"
#include "tests/tools/program.h"

#define REQUIRE_TRUE(call) REQUIRE(call, "%s: %s", #call, llama_error())

TestSuite(comm_llama, .init = require_loopback);

static void join_team(llama_team *team, member *self, int64_t timeout_ms) {
  join(self, 0);
  test_stream_destroy(self->stream);
  REQUIRE_TRUE(llama_nccl_open(team, self->comm, timeout_ms));
}

static void expect_agreement(int32_t ranks) {
  member self;
  llama_team team;
  if (!become_rank(&self, ranks, false)) return;
  join_team(&team, &self, 0);
  for (const ranks_case *which = agreement_cases; which->name; ++which) {
    if (which->ranks != ranks) continue;
    REQUIRE(agrees_with_one_rank(which, self.device, &team), "%s, rank %d: %s", which->name,
            self.rank, llama_error());
  }
  REQUIRE_TRUE(llama_nccl_close(&team));
}

// Ranks that take turns on one GPU are slow, so this has only the models as they are stored.
Test(comm_llama, families_agree_with_one_and_with_transformers) {
  member self;
  llama_team team;
  if (!become_rank(&self, 2, false)) return;
  join_team(&team, &self, 0);
  const llama_options options = {self.device, .team = &team};
  for (const family_case *which = family_cases; which->family; ++which) {
    if (strcmp(which->run, "stored") != 0) continue;
    REQUIRE(agrees_with_transformers(which, ".", NULL, options, NULL), "%s, rank %d: %s",
            which->family, self.rank, llama_error());
  }
  REQUIRE_TRUE(llama_nccl_close(&team));
}

Test(comm_llama, two_ranks_agree_with_one) { expect_agreement(2); }
Test(comm_llama, three_ranks_agree_with_one) { expect_agreement(3); }
Test(comm_llama, four_ranks_agree_with_one) { expect_agreement(4); }

static void expect_the_same_bits(int32_t ranks) {
  member self;
  llama_team team;
  if (!become_rank(&self, ranks, false)) return;
  join_team(&team, &self, 0);
  REQUIRE_TRUE(keeps_bits_in_any_batch(self.device, &team));
  REQUIRE_TRUE(llama_nccl_close(&team));
}

Test(comm_llama, three_ranks_keep_bits_in_any_batch) { expect_the_same_bits(3); }
Test(comm_llama, four_ranks_keep_bits_in_any_batch) { expect_the_same_bits(4); }

// The other rank stalls and then dies, while this one's graph waits for it.
Test(comm_llama, a_lost_rank_fails_the_step) {
  enum { DEADLINE_SECONDS = 3 };
  const llama_request request = {(int32_t[]){1, 2}, 2, .steps = 8};
  member self;
  llama_team team;
  llama_engine *engine;
  llama_output outputs[8];
  int64_t id, count;
  if (!become_rank(&self, 2, true)) return;
  join_team(&team, &self, INT64_C(1000) * DEADLINE_SECONDS);
  REQUIRE_TRUE(open_ranks_case(&engine, &agreement_cases[0], self.device, &team));
  REQUIRE_TRUE(llama_submit(engine, &request, &id));
  for (int step = 0; step < 2; ++step) REQUIRE_TRUE(llama_step(engine, outputs, &count));
  if (self.rank == 1) {
    sleep(DEADLINE_SECONDS + 1);
    raise(SIGKILL);
  }
  cr_expect(!llama_step(engine, outputs, &count) && strstr(llama_error(), "did not answer"), "%s",
            llama_error());
  cr_expect(!llama_step(engine, outputs, &count) && strstr(llama_error(), "an earlier step"));
  llama_close(engine);
  REQUIRE_TRUE(llama_nccl_close(&team));
}

static void set_up_program(void) {
  require_loopback();
  test_enter_scratch_folder();
  tiny_llama_write(&(tiny_llama){"'model_type': 'qwen2'", 1e4, .qkv_bias = true});
}

TestSuite(comm_llama_program, .init = set_up_program, .fini = test_remove_scratch_folder);

#define LLAMA "\"$ROOT/examples/llama/llama\" --tokens 1,2,3 --steps 8 "

Test(comm_llama_program, prints_the_tokens_of_one_rank) {
  expect_shell(NIBKERN "quantize model int4 --scheme int4 && " LLAMA "--model int4 >one && " LLAMA
                       "--model int4 --ranks 2 >two && diff one two",
               0, "decode: 7 tokens");
}

Test(comm_llama_program, reads_ids_from_standard_input) {
  expect_shell(LLAMA
               "--model model --ranks 2 >given && echo 1 2 3 | \"$ROOT/examples/llama/llama\" "
               "--tokens-file - --steps 8 --model model --ranks 2 >piped && diff given piped",
               0, "prefill: 3 tokens");
}

Test(comm_llama_program, ends_when_a_rank_fails) {
  expect_shell("rm model/model.safetensors; timeout 30 " LLAMA "--model model --ranks 2", 1,
               "llama: rank 0: ");
}

// Rank 0 prints its first token to a closed pipe, while the other goes on to the next step.
Test(comm_llama_program, ends_when_a_rank_dies) {
  signal(SIGPIPE, SIG_DFL);
  expect_shell("mkfifo ids; : <ids & timeout 30 " LLAMA "--model model --ranks 2 >ids", 1,
               "rank 0 died: Broken pipe");
}
