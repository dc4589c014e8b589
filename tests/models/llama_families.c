#include "tests/models/llama_families.h"

#include <limits.h>
#include <math.h>
#include <nibkern/io/safetensors.h>
#include <stdio.h>
#include <string.h>

#include "tests/support/tolerances.h"

enum { LENGTH = 40, STEPS = 24, PROMPT = LENGTH - STEPS + 1, VOCABULARY = 48, MOST_CHOICES = 12 };

// Four ranks would cut the output projection through a group of 32.
const family_case family_cases[] = {
    {"mixtral", "stored", .most_ranks = 4},
    {"mixtral", "int4", NBK_I4, .most_ranks = 2},
    {"mixtral", "quantize-fp8", .most_ranks = 1},
    {"mixtral_stacked", "stored", .most_ranks = 4},
    {"mixtral_stacked", "fp8", NBK_F8_E4M3, .most_ranks = 4},
    {"mixtral_stacked", "quantize-int4", .most_ranks = 1},
    {"qwen3", "stored", .most_ranks = 4},
    {"qwen3", "int4", NBK_I4, .most_ranks = 1},
    {"qwen3_moe", "stored", .most_ranks = 4},
    {"qwen3_moe", "int8", NBK_I8, .most_ranks = 4},
    {"qwen3_moe", "quantize-int4", .most_ranks = 1},
    {"qwen3_moe_fp8", "stored", .most_ranks = 2},
    {"gpt_oss", "stored", .most_ranks = 4},
    {"gpt_oss", "int4", NBK_I4, .most_ranks = 2},
    {"gpt_oss", "fp8", NBK_F8_E4M3, .most_ranks = 4},
    {"gpt_oss", "quantize-int8", .most_ranks = 1},
    {"gpt_oss_mxfp4", "stored", .most_ranks = 4},
    {"deepseek_v2", "stored", .most_ranks = 4},
    {"deepseek_v2", "int4", NBK_I4, .most_ranks = 2},
    {"deepseek_v2", "quantize-int8", .most_ranks = 1},
    {"deepseek_v3", "stored", .most_ranks = 4},
    {"deepseek_v3", "fp8", NBK_F8_E4M3, .most_ranks = 2},
    {"deepseek_v3_fp8", "stored", .most_ranks = 2},
    {"deepseek_dense", "latent_fp8", .most_ranks = 1, .kv = NBK_F8_E4M3},
    {"gemma3", "stored", .most_ranks = 4},
    {"gemma3", "fp8", NBK_F8_E4M3, .most_ranks = 2},
    {"gemma3", "quantize-int4", .most_ranks = 1},
    {"gemma4", "stored", .most_ranks = 4},
    {"gemma4", "int4", NBK_I4, .most_ranks = 1},
    {"gemma4_moe", "stored", .most_ranks = 4},
    {"gemma4_moe", "int8", NBK_I8, .most_ranks = 2},
    {"gemma4_moe", "quantize-fp8", .most_ranks = 1},
    {"qwen3_5", "stored", .most_ranks = 4},
    {"qwen3_5", "int4", NBK_I4, .most_ranks = 1},
    {"qwen3_5", "quantize-int8", .most_ranks = 1},
    {"qwen3_5_moe", "stored", .most_ranks = 2},
    {"qwen3_5_moe", "fp8", NBK_F8_E4M3, .most_ranks = 2},
    {"qwen3_5_moe", "quantize-int4", .most_ranks = 1},
    {"qwen3_5_moe_fp8", "stored", .most_ranks = 2},
    {"llama.gguf", "stored", .most_ranks = 2},
    {"llama_plain.gguf", "stored", .most_ranks = 4},
    {"mixtral.gguf", "stored", .most_ranks = 2},
    {"qwen2.gguf", "stored", .most_ranks = 2},
    {"qwen3-00002-of-00002.gguf", "stored", .most_ranks = 2},
    {"qwen3_moe.gguf", "stored", .most_ranks = 2},
    {0}};

// What follows each of the text's last tokens.
typedef struct transcript {
  float logits[STEPS][VOCABULARY];
  int32_t chosen[STEPS];
  int32_t experts[STEPS * MOST_CHOICES];  // [STEPS, layers, top k]
} transcript;

typedef struct reference {
  int32_t tokens[LENGTH];
  transcript exact;
  float bf16_logits[STEPS][VOCABULARY];
} reference;

static bool read_array(void *out, nbk_dtype dtype, int64_t count, const nbk_safetensors *file,
                       const char *run, const char *suffix) {
  char name[64];
  nbk_view stored, wanted;
  snprintf(name, sizeof name, "%s.%s", run, suffix);
  TRY_NBK(nbk_safetensors_view(&stored, file, name));
  if (nbk_view_count(&stored) != count) return FAIL("%s has another size", name);
  TRY_NBK(nbk_view_init(&wanted, out, dtype, nbk_cpu(), stored.rank, stored.shape, NULL));
  return succeeded(nbk_cast(NULL, &wanted, &stored, NULL));
}

static bool read_reference(reference *out, const family_case *which, const char *root,
                           int64_t choices) {
  const int64_t logits = (int64_t)STEPS * VOCABULARY;
  char path[PATH_MAX];
  nbk_safetensors *file;
  if (choices > MOST_CHOICES) return FAIL("the model is too large");
  snprintf(path, sizeof path, "%s/" FAMILIES "/%s.safetensors", root, which->family);
  TRY_NBK(nbk_safetensors_open(&file, path));
  const bool ok =
      read_array(out->tokens, NBK_I32, LENGTH, file, which->run, "tokens") &&
      read_array(out->exact.logits, NBK_F32, logits, file, which->run, "logits") &&
      read_array(out->bf16_logits, NBK_F32, logits, file, which->run, "bf16_logits") &&
      read_array(out->exact.experts, NBK_I32, STEPS * choices, file, which->run, "experts");
  nbk_safetensors_close(file);
  return ok;
}

static bool follow_text(transcript *out, llama_engine *engine, const int32_t *tokens,
                        int64_t choices) {
  int64_t id;
  TRY(llama_submit(engine, &(llama_request){tokens, PROMPT, .steps = STEPS}, &id));
  for (int step = 0; step < STEPS; ++step) {
    llama_output output;
    for (int64_t count = 0; count == 0;) TRY(llama_step(engine, &output, &count));
    out->chosen[step] = output.token;
    TRY(llama_read_logits(engine, 0, out->logits[step]));
    if (choices > 0) TRY(llama_read_experts(engine, 0, out->experts + step * choices));
    if (!output.finished) TRY(llama_replace_token(engine, id, tokens[PROMPT + step]));
  }
  return true;
}

static bool run(transcript *out, const llama_config *config, const char *folder,
                const llama_options *options, const int32_t *tokens) {
  llama_source source = {0};
  llama_engine *engine;
  if (!options->team || options->team->rank == 0) TRY(llama_checkpoint_open(&source, folder));
  const bool ok = llama_open(&engine, config, &source, options) &&
                  follow_text(out, engine, tokens, config->layers * config->experts.top_k);
  llama_close(engine);
  llama_checkpoint_close(&source);
  return ok;
}

// The texts have no near tie for the last place, but may have one for the order.
static bool check_experts(const transcript *got, const transcript *exact,
                          const llama_config *config) {
  const int64_t top_k = config->experts.top_k;
  for (int64_t i = 0; i < STEPS * config->layers * top_k; ++i) {
    const int32_t *row = got->experts + i / top_k * top_k;
    bool found = false;
    for (int64_t j = 0; j < top_k; ++j) found |= row[j] == exact->experts[i];
    if (found) continue;
    return FAIL("step %d, layer %d does not take expert %d", (int)(i / top_k / config->layers),
                (int)(i / top_k % config->layers), exact->experts[i]);
  }
  return true;
}

static family_errors errors_of(const float *got, const float *exact, int count) {
  family_errors errors = {0};
  for (int i = 0; i < count; ++i) {
    const double error = fabs((double)got[i] - exact[i]);
    errors.rms += error * error / count;
    errors.largest = fmax(errors.largest, error);
  }
  errors.rms = sqrt(errors.rms);
  return errors;
}

static bool check_logits(const transcript *got, const reference *wanted, family_errors *errors) {
  const float *exact = (const float *)wanted->exact.logits;
  errors[0] = errors_of((const float *)got->logits, exact, STEPS * VOCABULARY);
  errors[1] = errors_of((const float *)wanted->bf16_logits, exact, STEPS * VOCABULARY);
  if (!(errors[0].rms <= 2 * errors[1].rms && errors[0].largest <= 2 * errors[1].largest)) {
    return FAIL("the RMS error is %g and the largest %g, and bf16 transformers' are %g and %g",
                errors[0].rms, errors[0].largest, errors[1].rms, errors[1].largest);
  }
  for (int step = 0; step < STEPS; ++step) {
    const float *row = wanted->exact.logits[step];
    const double close = 2 * errors_of(wanted->bf16_logits[step], row, VOCABULARY).largest;
    for (int i = 0; i < VOCABULARY; ++i) {
      if (row[i] - row[got->chosen[step]] > close) return FAIL("step %d is not greedy", step);
    }
  }
  return true;
}

static bool check_against_one_rank(const transcript *together, const transcript *alone) {
  static const float zeros[VOCABULARY];
  for (int step = 0; step < STEPS; ++step) {
    const double error = errors_of(together->logits[step], alone->logits[step], VOCABULARY).rms /
                         errors_of(zeros, alone->logits[step], VOCABULARY).rms;
    if (!(error < LLAMA_LOGITS_RANKS)) return FAIL("step %d is %g from one rank's", step, error);
  }
  return true;
}

bool agrees_with_transformers(const family_case *which, const char *root, const char *folder,
                              llama_options options, family_errors *errors) {
  char stored[PATH_MAX];
  llama_config config;
  reference wanted = {0};
  transcript got = {0};
  transcript alone = {0};
  family_errors unwanted[2];
  snprintf(stored, sizeof stored, "%s/" FAMILIES "/%s", root, which->family);
  if (!folder) folder = stored;
  options = (llama_options){.device = options.device,
                            .activations = options.activations,
                            .team = options.team,
                            .weights = which->weights,
                            .kv = which->kv,
                            .max_batch = 1,
                            .max_length = LENGTH + 1,
                            .chunk = 12};
  TRY(llama_read_config(&config, folder));
  TRY(read_reference(&wanted, which, root, config.layers * config.experts.top_k));
  TRY(run(&got, &config, folder, &options, wanted.tokens));
  TRY(check_experts(&got, &wanted.exact, &config));
  TRY(check_logits(&got, &wanted, errors ? errors : unwanted));
  if (!options.team) return true;
  options.team = NULL;
  return run(&alone, &config, folder, &options, wanted.tokens) &&
         check_against_one_rank(&got, &alone);
}
