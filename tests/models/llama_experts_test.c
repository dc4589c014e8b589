// The example engine's experts, on generated models.
#include <math.h>

#include "tests/models/llama_runs.h"
#include "tests/models/random_llama.h"
#include "tests/support/backend.h"

enum { REQUESTS = 3, LONGEST = 9, EXPERTS = 32, TOP_K = 4, LAYERS = 3 };

static const int32_t text[LONGEST] = {5, 60, 17, 3, 44, 21, 8, 66, 30};

TestSuite(llama_experts, .init = test_require_backend);

static llama_engine *open_random(const llama_config *config, const random_storage *storage) {
  const llama_source source = random_llama_source(storage);
  const llama_options options = {test_device(), .max_batch = REQUESTS, .max_length = LONGEST + 1};
  llama_engine *engine;
  REQUIRE_TRUE(llama_open(&engine, config, &source, &options));
  return engine;
}

// One step, with a prompt of each of these lengths.
static void read_prompts(llama_engine *engine, const int *lengths, int count) {
  llama_output outputs[REQUESTS];
  int64_t id, produced;
  for (int i = 0; i < count; ++i)
    REQUIRE_TRUE(llama_submit(engine, &(llama_request){text, lengths[i], .steps = 1}, &id));
  REQUIRE_TRUE(llama_step(engine, outputs, &produced));
  REQUIRE(produced == count, "%d prompts ended", (int)produced);
}

// Every token takes every expert, so that no near tie can part the two models.
Test(llama_experts, published_layouts_give_the_logits_of_their_values) {
  const random_storage storages[] = {{NBK_U4, {1, 32}, .zero_points = true},
                                     {NBK_U4, {1, 32}, .zero_points = true, .act_order = true},
                                     {NBK_I8, .group = {1, 0}},
                                     {NBK_F8_E4M3, .group = {0, 0}},
                                     {NBK_F8_E4M3, .group = {128, 128}},
                                     {NBK_F4_E2M1, {1, 16}, .tensor_scale = true}};
  llama_config config = random_llama_config(160, 2, 1, 0);
  config.experts = (llama_expert_config){.count = 3, .top_k = 3, .width = 192};
  for (int i = 0; i < COUNT_OF(storages); ++i) {
    float logits[2][RANDOM_VOCABULARY];
    for (int side = 0; side < 2; ++side) {
      random_storage storage = storages[i];
      storage.is_dequantized = side;
      llama_engine *engine = open_random(&config, &storage);
      read_prompts(engine, (int[]){LONGEST}, 1);
      REQUIRE_TRUE(llama_read_logits(engine, 0, logits[side]));
      llama_close(engine);
    }
    const double error = random_llama_error(logits[0], logits[1]);
    EXPECT(error > 0 && error < LLAMA_LOGITS_BF16, "case %d: the error is %g", i, error);
  }
}

Test(llama_experts, each_output_has_its_own_tokens_experts) {
  static const random_storage plain = {0};
  const int lengths[REQUESTS] = {4, LONGEST, 1};
  int32_t together[REQUESTS][LAYERS][TOP_K];
  int32_t alone[REQUESTS][LAYERS][TOP_K];
  llama_config config = random_llama_config(32, 2, 1, 32);
  config.layers = LAYERS;
  config.experts = (llama_expert_config){EXPERTS, TOP_K, .width = 32, .dense = {false, true}};
  llama_engine *engine = open_random(&config, &plain);
  EXPECT_ERROR(llama_read_experts(engine, 0, **alone), "the output's index is 0");
  read_prompts(engine, lengths, REQUESTS);
  for (int i = 0; i < REQUESTS; ++i) REQUIRE_TRUE(llama_read_experts(engine, i, *together[i]));
  for (int i = 0; i < REQUESTS; ++i) {
    read_prompts(engine, lengths + i, 1);
    REQUIRE_TRUE(llama_read_experts(engine, 0, *alone[i]));
    cr_expect(alone[i][0][0] >= 0 && alone[i][1][0] == -1 && alone[i][2][1] >= 0);
  }
  cr_expect_arr_eq(together, alone, sizeof alone);
  cr_expect_arr_neq(alone[0], alone[1], sizeof *alone);
  llama_close(engine);

  config.experts.count = 0;
  engine = open_random(&config, &plain);
  EXPECT_ERROR(llama_read_experts(engine, 0, **alone), "the model has no experts");
  llama_close(engine);
}
