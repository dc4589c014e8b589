// Speculation saves steps, and changes no token and no logit.
#include <limits.h>
#include <stdio.h>

#include "examples/llama/lookup.h"
#include "tests/models/llama_families.h"
#include "tests/models/llama_runs.h"
#include "tests/models/random_llama.h"
#include "tests/support/backend.h"
#include "tests/support/random.h"
#include "tests/tools/program.h"

enum { REQUESTS = 9, LONGEST_PROMPT = 60, STEPS = 50, TOP_K = 2, MOST_CHOICES = 6 };

TestSuite(llama_speculation, .init = set_up_llama, .fini = test_remove_scratch_folder);

Test(llama_speculation, the_longest_and_then_the_latest_match_wins) {
  const char *const cases[][2] = {{"a", ""},
                                  {"aa", ""},
                                  {"aaa", "aaa"},
                                  {"abcb", ""},
                                  {"abab", "aba"},
                                  {"ab123ab456ab", "456"},
                                  {"xab123ab456xab", "123"},
                                  {"wxyab123xyab456wxyab", "456"}};
  for (int i = 0; i < COUNT_OF(cases); ++i) {
    const int length = (int)strlen(cases[i][0]);
    int32_t tokens[32];
    char got[4] = "";
    for (int at = 0; at < length; ++at) tokens[at] = (unsigned char)cases[i][0][at];
    if (llama_look_up(tokens, length, 3)) {
      for (int at = 0; at < 3; ++at) got[at] = (char)tokens[length + at];
    }
    cr_expect_str_eq(got, cases[i][1], "%s gives %s", cases[i][0], got);
  }
}

typedef struct answer {
  int32_t count;
  int32_t tokens[STEPS];
  int32_t experts[STEPS][MOST_CHOICES];
  float logits[STEPS][RANDOM_VOCABULARY];
} answer;

// A prompt of few different tokens matches everywhere, so that many of its guesses are wrong.
// Returns its steps, or 0 if it must wait.
static int64_t submit_one(llama_engine *engine, int index, int vocabulary) {
  uint64_t random = (uint64_t)index;
  int32_t prompt[LONGEST_PROMPT];
  for (int i = 0; i < LONGEST_PROMPT; ++i) {
    prompt[i] =
        index % 3 == 0 ? i % 5 : random_int(&random, 0, index % 3 == 1 ? 3 : vocabulary - 1);
  }
  const llama_request request = {prompt,
                                 LONGEST_PROMPT - 7 * index,
                                 index == 4 ? 2 : STEPS - index,
                                 .temperature = (float)(index % 2),
                                 .top_k = 3,
                                 .seed = index};
  int64_t id = -1;
  if (!llama_must_wait(engine, &request)) REQUIRE_TRUE(llama_submit(engine, &request, &id));
  return id < 0 ? 0 : request.steps;
}

// Returns the count of tokens that came from right guesses.
static int answer_all(answer *out, const llama_config *config, const llama_source *source,
                      llama_options options) {
  llama_engine *engine;
  int64_t steps[REQUESTS];
  int right = 0;
  options.device = test_device();
  options.max_length = config->max_positions;
  memset(out, 0, REQUESTS * sizeof *out);
  REQUIRE_TRUE(llama_open(&engine, config, source, &options));
  for (int next = 0; next < REQUESTS || llama_active(engine) > 0;) {
    if (next < REQUESTS) {
      steps[next] = submit_one(engine, next, (int)config->vocabulary);
      next += steps[next] > 0;
    }
    REQUIRE(llama_active(engine) > 0, "an empty engine has no room");
    llama_output outputs[BATCH + LLAMA_MAX_GUESSES];
    int64_t count;
    REQUIRE_TRUE(llama_step(engine, outputs, &count));
    REQUIRE(count <= llama_max_outputs(&options), "%d outputs", (int)count);
    for (int i = 0; i < count; ++i) {
      const int64_t id = outputs[i].request;
      answer *one = &out[id];
      REQUIRE(one->count < steps[id], "request %d passes its limit", (int)id);
      REQUIRE_TRUE(llama_read_logits(engine, i, one->logits[one->count]));
      if (config->experts.count > 0)
        REQUIRE_TRUE(llama_read_experts(engine, i, one->experts[one->count]));
      one->tokens[one->count++] = outputs[i].token;
      REQUIRE(outputs[i].finished == (one->count == steps[id]), "it ended at another step");
      right += i > 0 && outputs[i - 1].request == id;
    }
  }
  llama_close(engine);
  return right;
}

// A setting is a batch, its guesses, a chunk in place of the options', and the fewest guesses that
// must be right. They end at a batch of 0.
static void expect_same_answers(const char *name, llama_config config, const llama_source *source,
                                llama_options options, const int (*settings)[4]) {
  static answer wanted[REQUESTS], got[REQUESTS];
  config.max_positions = LONGEST_PROMPT + STEPS;
  options.max_batch = 1;
  cr_expect_eq(answer_all(wanted, &config, source, options), 0);
  for (; (*settings)[0] > 0; ++settings) {
    options.max_batch = (*settings)[0];
    options.guesses = (*settings)[1];
    if ((*settings)[2] > 0) options.chunk = (*settings)[2];
    const int right = answer_all(got, &config, source, options);
    EXPECT(right >= (*settings)[3], "%s: only %d guesses were right", name, right);
    EXPECT(memcmp((void *)got, (void *)wanted, sizeof got) == 0, "%s: a batch of %d, %d guesses",
           name, (int)options.max_batch, (int)options.guesses);
  }
}

static void expect_no_change(llama_config config, llama_options options) {
  static const random_storage plain = {0};
  static const int settings[][4] = {
      {1, 1, 0, 10}, {1, LLAMA_MAX_GUESSES, 0, 10}, {3, 2, 0, 10}, {BATCH, 11, 0, 10}, {0}};
  const llama_source source = random_llama_source(&plain);
  expect_same_answers("random", config, &source, options, settings);
}

// The first setting makes every token of a prompt a step of its own.
Test(llama_speculation, same_bits_in_each_family_under_any_chunk_and_batch) {
  static const int settings[][4] = {{1, 0, 1}, {3, 0, 7}, {BATCH, 11, 29, 1}, {0}};
  const struct {
    const char *family;
    llama_options options;
  } cases[] = {{"deepseek_v2", {.weights = NBK_I4}}, {"deepseek_v3_fp8", {.kv = NBK_F8_E4M3}},
               {"gemma3", {.kv = NBK_I8}},           {"gemma4_moe", {.kv = NBK_BF16}},
               {"qwen3_5", {.kv = NBK_U4}},          {"qwen3_5_moe", {.weights = NBK_F8_E4M3}}};
  for (int i = 0; i < COUNT_OF(cases); ++i) {
    char folder[PATH_MAX];
    llama_config config;
    llama_source source;
    snprintf(folder, sizeof folder, "%s/" FAMILIES "/%s", test_start_folder(), cases[i].family);
    REQUIRE_TRUE(llama_read_config(&config, folder) && llama_checkpoint_open(&source, folder));
    expect_same_answers(cases[i].family, config, &source, cases[i].options, settings);
    llama_checkpoint_close(&source);
  }
}

Test(llama_speculation, same_bits) {
  expect_no_change(random_llama_config(64, 2, 1, 64), (llama_options){0});
}

Test(llama_speculation, same_bits_with_quantized_experts_and_cache) {
  llama_config config = random_llama_config(64, 2, 1, 0);
  config.experts = (llama_expert_config){5, TOP_K, .width = 32};
  expect_no_change(config, (llama_options){.weights = NBK_I4, .kv = NBK_U4, .chunk = 1});
}

Test(llama_speculation, same_bits_with_few_pages_for_a_window) {
  llama_config config = random_llama_config(64, 2, 1, 64);
  config.window = 17;
  expect_no_change(config, (llama_options){.window_pages = 2});
  config.full_attention[1] = true;
  expect_no_change(config, (llama_options){.window_pages = 7, .chunk = 20});
}

Test(llama_speculation, wrong_guesses_keep_no_page) {
  static const random_storage plain = {0};
  const llama_source source = random_llama_source(&plain);
  const llama_request request = {(int32_t[]){1, 1, 1}, 3, .steps = 60};
  const llama_options options = {test_device(), .max_batch = 2, .max_length = 63, .window_pages = 4,
                                 .guesses = LLAMA_MAX_GUESSES};
  llama_config config = random_llama_config(32, 2, 1, 32);
  llama_output outputs[2 + LLAMA_MAX_GUESSES];
  llama_engine *engine;
  int64_t id, count;
  config.window = 17;
  REQUIRE_TRUE(llama_open(&engine, &config, &source, &options));
  REQUIRE_TRUE(llama_submit(engine, &request, &id));
  REQUIRE_TRUE(llama_step(engine, outputs, &count));
  REQUIRE_TRUE(llama_replace_token(engine, id, 1));
  REQUIRE_TRUE(llama_step(engine, outputs, &count));
  cr_expect(llama_active(engine) == 1 && !llama_must_wait(engine, &request));
  llama_close(engine);
}

// The prompt is the model's own text, and its sequel starts by repeating five of its tokens. So
// these stops and limits fall among right guesses.
Test(llama_speculation, the_program_ends_where_it_would) {
  test_write_text(
      "compare.sh",
      "set -e\n"
      "run() {\n"
      "  " LLAMA "--model \"$ROOT/" FAMILIES
      "/llama.gguf\" --force \\\n"
      "    --tokens 1,2,3,27,27,30,35,41,11,10,16,35,43,31,6,31,13,17,14,1,35,16,31 \"$@\"\n"
      "}\n"
      "run --steps 12 --logits all.f32 >all\n"
      "expect() {\n"
      "  count=$1 && shift\n"
      "  run --speculate 5 --logits got.f32 \"$@\" >got\n"
      "  cut -d, -f1-$count all | cmp - got\n"
      "  head -c $((count * $(wc -c <all.f32) / 12)) all.f32 | cmp - got.f32\n"
      "}\n"
      "expect 12 --steps 12\n"
      "expect 4 --steps 4\n"
      "expect 3 --steps 12 --stop $(cut -d, -f3 all)\n");
  expect_shell("sh compare.sh", 0, "speculation: 2 tokens in 1 step");
  expect_shell(LLAMA "--tokens 1 --steps 1 --speculate 65", 2, "from 0 to 64");
}
