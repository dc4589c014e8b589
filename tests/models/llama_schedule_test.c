// What the example engine puts in each step, and that no logit's bits depend on it.
#include <stdlib.h>
#include <string.h>

#include "tests/models/llama_runs.h"
#include "tests/models/random_llama.h"
#include "tests/support/backend.h"
#include "tests/support/random.h"

enum { DECODES = 3, LONGEST_OTHER = 20 };

TestSuite(llama_schedule, .init = test_require_backend);

static bool open_random(llama_engine **out, const llama_config *config, llama_options options) {
  static const random_storage plain = {0};
  const llama_source source = random_llama_source(&plain);
  options.device = test_device();
  options.max_length = config->max_positions;
  return llama_open(out, config, &source, &options);
}

static int64_t submit(llama_engine *engine, const int32_t *prompt, int64_t length, int64_t steps) {
  int64_t id;
  REQUIRE_TRUE(llama_submit(engine, &(llama_request){prompt, length, .steps = steps}, &id));
  return id;
}

// `wanted` has the ids that each step gives a token, as in "0 01 1".
static void expect_steps_with_window(int64_t window, int64_t chunk, const int *prompt_lengths,
                                     const char *wanted) {
  static const int32_t prompt[64] = {1, 2, 3};
  llama_config config = random_llama_config(32, 2, 1, 32);
  config.window = window;
  llama_engine *engine;
  char got[128] = "";
  REQUIRE_TRUE(open_random(&engine, &config, (llama_options){.max_batch = 4, .chunk = chunk}));
  for (; *prompt_lengths; ++prompt_lengths) submit(engine, prompt, *prompt_lengths, 4);
  for (char *end = got; llama_active(engine) > 0;) {
    llama_output outputs[4];
    int64_t count;
    REQUIRE(end < got + sizeof got - 8, "the steps do not end: %s", got);
    REQUIRE_TRUE(llama_step(engine, outputs, &count));
    for (int i = 0; i < count; ++i) *end++ = (char)('0' + outputs[i].request);
    if (count == 0) *end++ = '-';
    if (llama_active(engine) > 0) *end++ = ' ';
  }
  llama_close(engine);
  cr_expect_str_eq(got, wanted);
}

// With the default pages, a window shortens no step.
static void expect_steps(int64_t chunk, const int *prompt_lengths, const char *wanted) {
  expect_steps_with_window(0, chunk, prompt_lengths, wanted);
  expect_steps_with_window(1, chunk, prompt_lengths, wanted);
}

Test(llama_schedule, decodes_come_first_and_prompts_share_the_rest) {
  // Request 2 gets 5 tokens beside two prompts, and then 8 in each step beside their decodes.
  expect_steps(10, (int[]){2, 3, 21, 0}, "01 01 012 012 2 2");
  expect_steps(10, (int[]){2, 3, 22, 0}, "01 01 01 012 2 2 2");
  expect_steps(10, (int[]){25, 5, 1, 0}, "- - 01 012 012 012 2");
}

Test(llama_schedule, a_step_may_hold_more_than_the_longest_request) {
  expect_steps(0, (int[]){60, 60, 60, 60, 0}, "0123 0123 0123 0123");
  expect_steps(INT64_MAX, (int[]){60, 60, 0}, "01 01 01 01");
}

Test(llama_schedule, a_small_chunk_still_holds_the_whole_batch) {
  expect_steps(1, (int[]){1, 1, 1, 3, 0}, "012 012 0123 0123 3 3");
}

Test(llama_schedule, a_negative_chunk_is_refused) {
  const llama_config config = random_llama_config(32, 2, 1, 32);
  llama_engine *engine;
  EXPECT_ERROR(open_random(&engine, &config, (llama_options){.max_batch = 1, .chunk = -1}),
               "chunk is -1");
}

typedef struct text {
  int length;
  int32_t *tokens;
  float (*logits)[RANDOM_VOCABULARY];  // After each token, from decode steps alone.
  uint64_t random;
} text;

// A prompt of a few tokens, which may sample.
static void submit_another(llama_engine *engine, text *self) {
  llama_request request = {.prompt = self->tokens + random_int(&self->random, 1, LONGEST_OTHER)};
  request.prompt_length = random_int(&self->random, 1, LONGEST_OTHER);
  request.steps = random_int(&self->random, 1, 6);
  request.temperature = (float)random_int(&self->random, 0, 1);
  int64_t id;
  if (!llama_must_wait(engine, &request)) REQUIRE_TRUE(llama_submit(engine, &request, &id));
}

// Gives the text's first `prompt` tokens as a prompt and the next `decodes` one by one, and writes
// the 1 + decodes rows of logits. Other requests come before it and after, as many as fit.
static void read_text(float (*logits)[RANDOM_VOCABULARY], llama_engine *engine, text *self,
                      int prompt, int decodes, int others) {
  for (int i = 0; i < others; ++i) submit_another(engine, self);
  const int64_t id = submit(engine, self->tokens, prompt, 1 + decodes);
  for (int done = 0; llama_active(engine) > 0;) {
    llama_output outputs[BATCH];
    int64_t count;
    if (others > 0 && done <= decodes) submit_another(engine, self);
    REQUIRE_TRUE(llama_step(engine, outputs, &count));
    for (int i = 0; i < count; ++i) {
      if (outputs[i].request != id) continue;
      REQUIRE_TRUE(llama_read_logits(engine, i, logits[done]));
      if (done < decodes)
        REQUIRE_TRUE(llama_replace_token(engine, id, self->tokens[prompt + done]));
      ++done;
    }
  }
}

// The longest prompt, and then random ones.
static void expect_the_bits_of_decoding(llama_engine *engine, text *self, int64_t chunk,
                                        int others) {
  for (int trial = 0; trial < (test_on_gpu() ? 12 : 2); ++trial) {
    const int longest = self->length - DECODES;
    const int prompt = trial == 0 ? longest : random_int(&self->random, 2, longest);
    float logits[1 + DECODES][RANDOM_VOCABULARY];
    read_text(logits, engine, self, prompt, DECODES, others);
    EXPECT(memcmp((void *)logits, (void *)self->logits[prompt - 1], sizeof logits) == 0,
           "a prompt of %d differs, in steps of %d tokens among %d other requests", prompt,
           (int)chunk, others);
  }
}

// There are three layers, since the last one attends as a decode does.
static llama_config model_with_heads_of(int64_t head_size) {
  llama_config config =
      test_on_gpu() ? random_llama_config(256, 8, 2, 384) : random_llama_config(64, 2, 1, 64);
  config.layers = 3;
  config.head_size = head_size;
  return config;
}

// On a GPU the text is long enough for the matmul's and attention's kernels for prompts, and for
// attention to split it.
static void expect_the_same_bits(llama_options options, llama_config config) {
  text self = {.length = test_on_gpu() ? 2500 : 150, .random = 1};
  config.max_positions = self.length + 1;
  self.tokens = calloc((size_t)self.length, sizeof *self.tokens);
  self.logits = calloc((size_t)self.length, sizeof *self.logits);
  REQUIRE(self.tokens && self.logits, "out of memory");
  for (int i = 0; i < self.length; ++i)
    self.tokens[i] = random_int(&self.random, 0, RANDOM_VOCABULARY - 1);

  llama_engine *engine;
  options.max_batch = BATCH;
  options.chunk = self.length;
  REQUIRE_TRUE(open_random(&engine, &config, options));
  read_text(self.logits, engine, &self, 1, self.length - 1, 0);
  expect_the_bits_of_decoding(engine, &self, options.chunk, 0);
  llama_close(engine);
  // The other requests take a share of each step, which varies as they come and go.
  const int largest_chunks[] = {16, self.length / 5, self.length * 2 / 3};
  for (int i = 0; i < COUNT_OF(largest_chunks); ++i) {
    options.chunk = random_int(&self.random, largest_chunks[i] * 2 / 3, largest_chunks[i]);
    REQUIRE_TRUE(open_random(&engine, &config, options));
    expect_the_bits_of_decoding(engine, &self, options.chunk, BATCH - 2);
    llama_close(engine);
  }
  free(self.tokens);
  free(self.logits);
}

Test(llama_schedule, same_bits_with_a_bf16_cache) {
  expect_the_same_bits((llama_options){0}, model_with_heads_of(128));
  expect_the_same_bits((llama_options){.weights = NBK_I4}, model_with_heads_of(64));
}

Test(llama_schedule, same_bits_with_an_fp8_cache) {
  expect_the_same_bits((llama_options){.kv = NBK_F8_E4M3}, model_with_heads_of(64));
  expect_the_same_bits((llama_options){.kv = NBK_F8_E4M3, .weights = NBK_I4, .symmetric = true},
                       model_with_heads_of(128));
}

Test(llama_schedule, same_bits_with_an_int4_cache) {
  expect_the_same_bits((llama_options){.kv = NBK_U4}, model_with_heads_of(128));
  expect_the_same_bits((llama_options){.kv = NBK_U4, .weights = NBK_I4}, model_with_heads_of(64));
}

Test(llama_schedule, same_bits_with_a_window) {
  llama_config config = model_with_heads_of(64);
  config.window = test_on_gpu() ? 700 : 50;
  expect_the_same_bits((llama_options){.activations = NBK_F16}, config);
}

// A small decode takes another graph once its longest request passes 1,024, 2,048 or 4,096 tokens.
Test(llama_schedule, same_bits_on_both_sides_of_each_bound) {
  enum { LENGTH = 4097 };
  static int32_t tokens[LENGTH];
  text self = {LENGTH, tokens, .random = 1};
  for (int i = 0; i < LENGTH; ++i) tokens[i] = random_int(&self.random, 0, RANDOM_VOCABULARY - 1);
  // The CPU's prompts are quick, since its one full layer is the last.
  llama_config config = test_on_gpu() ? model_with_heads_of(64) : random_llama_config(32, 1, 1, 32);
  config.window = 4;
  config.full_attention[1] = true;
  config.max_positions = LENGTH + 1;
  llama_engine *engine;
  REQUIRE_TRUE(open_random(&engine, &config, (llama_options){.max_batch = BATCH}));
  for (int bound = 1024; bound < LENGTH; bound *= 2) {
    float wanted[2][RANDOM_VOCABULARY];
    for (int i = 0; i < 2; ++i) read_text(&wanted[i], engine, &self, bound + i, 0, 0);
    // Behind a short request that samples, and on a GPU also alone, in the greedy graphs.
    for (int is_alone = 0; is_alone <= test_on_gpu(); ++is_alone) {
      const llama_request other = {tokens, 3, .steps = 8, .temperature = 1};
      float got[3][RANDOM_VOCABULARY];
      int64_t id;
      if (!is_alone) REQUIRE_TRUE(llama_submit(engine, &other, &id));
      read_text(got, engine, &self, bound - 1, 2, 0);
      EXPECT(memcmp((void *)got[1], (void *)wanted, sizeof wanted) == 0,
             "decoding past %d tokens differs from a prompt, %s", bound,
             is_alone ? "alone" : "in a batch");
    }
  }
  llama_close(engine);
}

// The logits after the text's last tokens.
static void read_end(float logits[1 + DECODES][RANDOM_VOCABULARY], const llama_config *config,
                     llama_options options, text *self, int others) {
  llama_engine *engine;
  options.max_batch = BATCH;
  REQUIRE_TRUE(open_random(&engine, config, options));
  read_text(logits, engine, self, self->length - DECODES, DECODES, others);
  llama_close(engine);
}

// The reference takes the text in one step, so it has given up no page before its prompt ends.
Test(llama_schedule, a_request_may_be_longer_than_the_windows_pages) {
  enum { LENGTH = 195 };
  const struct {
    int window, pages_in_view;
  } cases[] = {{1, 1}, {17, 2}, {18, 3}, {40, 4}};
  int32_t tokens[LENGTH];
  text self = {LENGTH, tokens, .random = 1};
  for (int i = 0; i < LENGTH; ++i) tokens[i] = random_int(&self.random, 0, RANDOM_VOCABULARY - 1);
  llama_config config = model_with_heads_of(64);
  config.max_positions = LENGTH + 1;
  for (int i = 0; i < COUNT_OF(cases); ++i) {
    // No layer, the first or the second is full.
    for (int full = -1; full < 2; ++full) {
      const int64_t least = cases[i].pages_in_view;
      const llama_options tight[] = {{.window_pages = least, .pages = full < 0 ? least : 0},
                                     {.window_pages = least, .chunk = 7},
                                     {.window_pages = BATCH * least + 1}};
      float wanted[1 + DECODES][RANDOM_VOCABULARY];
      float got[1 + DECODES][RANDOM_VOCABULARY];
      config.window = cases[i].window;
      for (int layer = 0; layer < 2; ++layer) config.full_attention[layer] = layer == full;
      read_end(wanted, &config, (llama_options){0}, &self, 0);
      for (int n = 0; n < COUNT_OF(tight); ++n) {
        read_end(got, &config, tight[n], &self, tight[n].window_pages > least ? BATCH - 2 : 0);
        EXPECT(memcmp((void *)got, (void *)wanted, sizeof got) == 0,
               "window %d, full layer %d, options %d", cases[i].window, full, n);
      }
    }
  }
}

Test(llama_schedule, a_request_reserves_the_pages_of_its_window) {
  static const int32_t prompt[60];
  const llama_request request = {prompt, 60, .steps = 4};
  llama_config config = random_llama_config(32, 2, 1, 32);
  llama_options options = {.max_batch = 4, .window_pages = -1};
  llama_engine *engine;
  int64_t id;
  config.window = 18;
  config.full_attention[0] = true;
  EXPECT_ERROR(open_random(&engine, &config, options), "window_pages is -1");
  options.window_pages = 2;
  REQUIRE_TRUE(open_random(&engine, &config, options));
  EXPECT_ERROR(llama_submit(engine, &request, &id), "in the request's window is 3");
  llama_close(engine);
  options.window_pages = 8;
  REQUIRE_TRUE(open_random(&engine, &config, options));
  for (int i = 0; i < 2; ++i) REQUIRE_TRUE(llama_submit(engine, &request, &id));
  cr_expect(llama_must_wait(engine, &request));
  llama_cancel(engine, id);
  cr_expect(!llama_must_wait(engine, &request));
  llama_close(engine);
}

Test(llama_schedule, same_bits_with_experts_as_in_qwen3) {
  llama_config config = model_with_heads_of(128);
  config.qk_norm = true;
  config.experts = (llama_expert_config){test_on_gpu() ? 32 : 6, .top_k = 3,
                                         .width = config.width / 2, .renormalizes = true};
  expect_the_same_bits((llama_options){.weights = NBK_I4, .symmetric = true}, config);
}

Test(llama_schedule, same_bits_with_experts_as_in_gpt_oss) {
  llama_config config = model_with_heads_of(64);
  config.sinks = config.full_attention[1] = true;
  config.window = 24;
  config.experts = (llama_expert_config){5,
                                         .top_k = 2,
                                         .width = config.width * 3 / 4,
                                         .activation = NBK_ACTIVATION_SWIGLU_OAI,
                                         .layout = LLAMA_EXPERTS_INTERLEAVED,
                                         .renormalizes = true,
                                         .has_biases = true};
  expect_the_same_bits((llama_options){0}, config);
}
