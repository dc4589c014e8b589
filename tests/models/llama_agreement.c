#include "tests/models/llama_agreement.h"

#include <string.h>

#include "tests/support/tolerances.h"

enum { REQUESTS = 3, STEPS = 4, LONGEST_PROMPT = 19 };

const ranks_case agreement_cases[] = {
    {"even", 2, 64, 4, 2, .mlp_width = 256},
    {"uneven, as SmolLM2's heads", 2, 64, 9, 3, .mlp_width = 300},
    {"one KV head, and a narrow MLP", 2, 64, 3, 1, .mlp_width = 70},
    {"int4 on loading", 2, 128, 8, 2, 384, .weights = NBK_I4},
    {"fp8 on loading", 2, 64, 4, 2, 384, .weights = NBK_F8_E4M3},
    {"groups, of odd widths", 2, 65, 4, 2, 259, .storage = {NBK_U4, {1, 32}, .zero_points = true}},
    {"act-order", 2, 64, 4, 2, 384,
     .storage = {NBK_U4, {1, 64}, .zero_points = true, .act_order = true}},
    {"blocks", 2, 128, 8, 8, 384, .storage = {NBK_F8_E4M3, .group = {128, 128}}},
    {"NVFP4", 2, 64, 4, 2, 256, .storage = {NBK_F4_E2M1, {1, 16}, .tensor_scale = true}},
    {"act-order experts", 2, 64, 4, 2, 96, .experts = 3,
     .storage = {NBK_U4, {1, 32}, .zero_points = true, .act_order = true}},
    {"NVFP4 experts", 2, 64, 4, 2, 48, .experts = 2,
     .storage = {NBK_F4_E2M1, {1, 16}, .tensor_scale = true}},
    {"five experts among three", 3, 64, 9, 3, 40, .experts = 5,
     .storage = {NBK_F8_E4M3, .group = {0, 0}}},
    {"three ranks", 3, 64, 9, 3, 384, .weights = NBK_I8},
    {"int4 among three", 3, 64, 9, 3, 384, .weights = NBK_I4},
    {"shared KV heads, with uneven query heads", 4, 64, 6, 2, .mlp_width = 384},
    {0}};

bool open_ranks_case(llama_engine **out, const ranks_case *which, nbk_device device,
                     const llama_team *team) {
  llama_config config =
      random_llama_config(which->width, which->heads, which->kv_heads, which->mlp_width);
  config.experts = (llama_expert_config){which->experts, which->experts, .width = which->mlp_width};
  const llama_source source = random_llama_source(&which->storage);
  const llama_options options = {.device = device,
                                 .weights = which->weights,
                                 .max_batch = REQUESTS,
                                 .max_length = LONGEST_PROMPT + STEPS,
                                 .chunk = 12,
                                 .team = team};
  return llama_open(out, &config, team && team->rank != 0 ? NULL : &source, &options);
}

typedef struct transcript {
  int32_t tokens[REQUESTS][STEPS];
  float logits[REQUESTS][STEPS][RANDOM_VOCABULARY];
} transcript;

// With `forced`, each request goes on from those tokens instead of its own.
static bool finish_requests(transcript *out, llama_engine *engine, const transcript *forced) {
  int steps[REQUESTS] = {0};
  while (llama_active(engine) > 0) {
    llama_output outputs[REQUESTS];
    int64_t count;
    TRY(llama_step(engine, outputs, &count));
    for (int i = 0; i < count; ++i) {
      const int64_t id = outputs[i].request;
      const int step = steps[id]++;
      out->tokens[id][step] = outputs[i].token;
      TRY(llama_read_logits(engine, i, out->logits[id][step]));
      if (!forced || outputs[i].finished) continue;
      TRY(llama_replace_token(engine, id, forced->tokens[id][step]));
    }
  }
  return true;
}

// The last request samples.
static bool serve(transcript *out, llama_engine *engine, int64_t seed, const transcript *forced) {
  int32_t prompt[LONGEST_PROMPT + REQUESTS];
  for (int i = 0; i < LONGEST_PROMPT + REQUESTS; ++i) prompt[i] = i * 29 % RANDOM_VOCABULARY;
  for (int i = 0; i < REQUESTS; ++i) {
    const llama_request request = {prompt + i, LONGEST_PROMPT - 9 * i, STEPS,
                                   .temperature = i == REQUESTS - 1 ? 2 : 0, .seed = seed};
    int64_t id;
    TRY(llama_submit(engine, &request, &id));
  }
  return finish_requests(out, engine, forced);
}

static bool run_case(transcript *out, const ranks_case *which, nbk_device device,
                     const llama_team *team, const transcript *forced) {
  llama_engine *engine;
  TRY(open_ranks_case(&engine, which, device, team));
  // Were ranks to keep their own tokens, these seeds would part them, and spoil the sums.
  const bool ok = serve(out, engine, team ? team->rank : 0, forced);
  llama_close(engine);
  return ok;
}

static bool compare_step(const float *together, const float *alone, int32_t greedy_token) {
  for (int i = 0; greedy_token >= 0 && i < RANDOM_VOCABULARY; ++i) {
    if (together[i] > together[greedy_token]) return FAIL("it is not greedy");
  }
  const double error = random_llama_error(together, alone);
  return error < LLAMA_LOGITS_RANKS || FAIL("the error is %g", error);
}

bool agrees_with_one_rank(const ranks_case *which, nbk_device device, const llama_team *team) {
  transcript together = {0};
  transcript alone = {0};
  TRY(run_case(&together, which, device, team, NULL));
  TRY(run_case(&alone, which, device, NULL, &together));
  for (int id = 0; id < REQUESTS; ++id) {
    for (int step = 0; step < STEPS; ++step) {
      const int32_t greedy_token = id < REQUESTS - 1 ? together.tokens[id][step] : -1;
      if (compare_step(together.logits[id][step], alone.logits[id][step], greedy_token)) continue;
      return FAIL("request %d, step %d: %s", id, step, llama_error());
    }
  }
  return true;
}

// Together, the prompts are long enough for the all-reduce to slice them at any chunk_bytes.
enum { BATCH_WIDTH = 832, BATCH_PROMPT = 59, BATCH_TOKENS = REQUESTS * BATCH_PROMPT };

static bool serve_batches(transcript *out, llama_engine *engine, bool together) {
  int32_t prompts[BATCH_TOKENS];
  for (int i = 0; i < BATCH_TOKENS; ++i) prompts[i] = i * 29 % RANDOM_VOCABULARY;
  for (int64_t i = 0; i < REQUESTS; ++i) {
    int64_t id;
    const llama_request request = {prompts + i * BATCH_PROMPT, BATCH_PROMPT - i, .steps = STEPS};
    TRY(llama_submit(engine, &request, &id));
    if (i + 1 == REQUESTS || !together) TRY(finish_requests(out, engine, NULL));
  }
  return true;
}

static bool run_batches(transcript *out, nbk_device device, const llama_team *team, bool together) {
  // f16 rounds away less of a difference between two sums than bf16 does.
  llama_config config = random_llama_config(BATCH_WIDTH, 4, 4, 64);
  config.dtype = NBK_F16;
  const random_storage storage = {0};
  const llama_source source = random_llama_source(&storage);
  const llama_options options = {.device = device,
                                 .max_batch = together ? REQUESTS : 1,
                                 .max_length = BATCH_PROMPT + STEPS,
                                 .chunk = together ? BATCH_TOKENS : 13,
                                 .team = team};
  llama_engine *engine;
  TRY(llama_open(&engine, &config, team->rank == 0 ? &source : NULL, &options));
  const bool ok = serve_batches(out, engine, together);
  llama_close(engine);
  return ok;
}

bool keeps_bits_in_any_batch(nbk_device device, const llama_team *team) {
  transcript together = {0};
  transcript alone = {0};
  TRY(run_batches(&together, device, team, true));
  TRY(run_batches(&alone, device, team, false));
  for (int i = 0; i < REQUESTS * STEPS; ++i) {
    const void *logits = together.logits[i / STEPS][i % STEPS];
    if (memcmp(logits, (const void *)alone.logits[i / STEPS][i % STEPS], sizeof **alone.logits) !=
        0)
      return FAIL("request %d, step %d has other logits in a batch", i / STEPS, i % STEPS);
  }
  return true;
}
