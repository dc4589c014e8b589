// The program behind the figures of KL divergence and perplexity, on a generated model.
#include <stdio.h>

#include "tests/models/llama_runs.h"
#include "tests/support/random.h"
#include "tests/tools/program.h"

#define SCORE "\"$ROOT/tests/models/score_llama\" --model model --device $DEVICE "

enum { WINDOWS = 3, LENGTH = 20 };

static const tiny_llama model = {"'model_type': 'llama'", .theta = 1e4};

TestSuite(score_llama, .init = set_up_llama, .fini = test_remove_scratch_folder);

static void expect_exact_logits(const char *command, nbk_dtype layer_codes, nbk_dtype head_codes) {
  static double exact[WINDOWS][LENGTH][TINY_VOCABULARY];
  int32_t tokens[WINDOWS][LENGTH];
  uint64_t seed = 1;
  FILE *ids = fopen("ids", "w");
  REQUIRE(ids, "cannot write the ids");
  for (int window = 0; window < WINDOWS; ++window) {
    for (int i = 0; i < LENGTH; ++i) {
      tokens[window][i] = random_int(&seed, 0, TINY_VOCABULARY - 1);
      fprintf(ids, "%d ", tokens[window][i]);
    }
    tiny_llama_logits(*exact[window], &model, tokens[window], LENGTH, layer_codes, head_codes);
  }
  fclose(ids);
  expect_shell(command, 0, "");
  FILE *records = fopen("records", "rb");
  REQUIRE(records, "there are no records");
  struct {
    int32_t window;
    float logits[TINY_VOCABULARY];
  } one;
  int steps[WINDOWS] = {0};
  while (fread(&one, sizeof one, 1, records) == 1) {
    REQUIRE(one.window >= 0 && one.window < WINDOWS && steps[one.window] < LENGTH, "a bad record");
    const double error = relative_error(one.logits, exact[one.window][steps[one.window]++]);
    EXPECT(error < LLAMA_LOGITS_BF16, "window %d: the error is %g", one.window, error);
  }
  fclose(records);
  for (int window = 0; window < WINDOWS; ++window) cr_expect_eq(steps[window], LENGTH - 1);
}

Test(score_llama, logits_are_those_of_the_text) {
  tiny_llama_write(&model);
  expect_exact_logits(SCORE "--tokens-file ids --steps 19 >records", 0, 0);
  expect_exact_logits(SCORE "--tokens-file ids --steps 19 --weights int4 >records", NBK_U4, NBK_I8);
}

Test(score_llama, refuses_bad_input) {
  tiny_llama_write(&model);
  expect_shell(SCORE "--tokens 1,2,3 --steps 1", 1, "not whole");
  expect_shell(SCORE "--tokens 101,1 --steps 1", 1, "a token is 101");
}
