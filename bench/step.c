// The example engine with random weights, by the host's clock: a whole decode step, and a prompt.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "bench/bench.h"
#include "examples/llama/engine.h"

enum { UNTIMED_STEPS = 32, UNTIMED_PROMPTS = 2, VOCABULARY = 128256 };

#define MODEL(layers_, width_, mlp, head, is_tied) \
  {.layers = (layers_),                            \
   .width = (width_),                              \
   .mlp_width = (mlp),                             \
   .heads = 32,                                    \
   .kv_heads = 8,                                  \
   .head_size = (head),                            \
   .vocabulary = VOCABULARY,                       \
   .max_positions = 1 << 17,                       \
   .dtype = NBK_BF16,                              \
   .epsilon = 1e-5F,                               \
   .rope = {.theta = 5e5},                         \
   .tied = (is_tied)}

static const llama_config model_1b = MODEL(16, 2048, 8192, 64, true);
static const llama_config model_8b = MODEL(32, 4096, 14336, 128, false);

typedef struct parameters {
  const llama_config *config;
  nbk_dtype weights;
  nbk_dtype kv;
  int64_t batch;
  int64_t context;  // Of the last timed step, or the length of a prompt.
} parameters;

typedef struct state {
  parameters which;
  int32_t *tokens;  // [vocabulary]: every request has a run of these.
  float *logits;    // [batch, vocabulary], of the last timed step of the first run.
  bool is_correct;
} state;

static void require_engine(bool ok) {
  if (ok) return;
  fprintf(stderr, "bench: %s\n", llama_error());
  exit(EXIT_FAILURE);
}

static bool load_random(void *seed, nbk_quantized *out, nbk_tensor *backing, const char *name,
                        int32_t rank, const int64_t *shape) {
  (void)name;
  const nbk_fill_options options = {sizeof options, .seed = ++*(uint64_t *)seed};
  require(nbk_tensor_create(backing, NBK_BF16, nbk_cuda(0), rank, shape, NULL));
  require(nbk_fill_normal(NULL, &backing->view, rank == 1, 0.01, &options));
  require(nbk_synchronize(nbk_cuda(0), NULL));
  *out = (nbk_quantized){.struct_size = sizeof *out, .codes = backing->view};
  return true;
}

static llama_engine *open_engine(const parameters *which, uint32_t exec_flags) {
  const llama_options options = {.device = nbk_cuda(0),
                                 .weights = which->weights,
                                 .kv = which->kv,
                                 .max_batch = which->batch,
                                 .max_length = which->context + 2,
                                 .no_overlap = !(exec_flags & NBK_EXEC_OVERLAP),
                                 // The figures are for groups of 128, in the head too.
                                 .head = which->weights,
                                 .symmetric = which->weights == NBK_I4};
  uint64_t seed = 0;
  const llama_source source = {.context = &seed, .load = load_random};
  llama_engine *engine;
  require_engine(llama_open(&engine, which->config, &source, &options));
  return engine;
}

static int64_t submit(llama_engine *engine, const int32_t *prompt, int64_t length, int64_t steps) {
  int64_t id;
  require_engine(llama_submit(engine, &(llama_request){prompt, length, .steps = steps}, &id));
  return id;
}

static int64_t step_until_output(llama_engine *engine, llama_output *outputs) {
  int64_t count = 0;
  while (count == 0) require_engine(llama_step(engine, outputs, &count));
  return count;
}

// Another way to the logits of the last step, which takes other kernels and must give their bits.
static bool matches_rerun(const state *self, llama_engine *engine, int64_t prompt_length) {
  const parameters *which = &self->which;
  const size_t bytes = VOCABULARY * sizeof(float);
  float *logits = allocate(bytes);
  llama_output output;
  const int64_t id =
      submit(engine, self->tokens, prompt_length, which->context - prompt_length + 1);
  step_until_output(engine, &output);
  for (int64_t at = prompt_length; at < which->context; ++at) {
    require_engine(llama_replace_token(engine, id, self->tokens[at]));
    step_until_output(engine, &output);
  }
  require_engine(llama_read_logits(engine, 0, logits));
  bool matches = true;
  for (int64_t i = 0; i < which->batch; ++i) {
    if (memcmp((const void *)(self->logits + i * VOCABULARY), (const void *)logits, bytes) == 0)
      continue;
    fprintf(stderr, "bench: request %d has other logits from a prompt than from a decode step\n",
            (int)i);
    matches = false;
  }
  free(logits);
  return matches;
}

// The second run has no launch overlap, and must give the bits of the first.
static void check_last_step(state *self, llama_engine *engine, const llama_output *outputs,
                            int64_t rerun_prompt_length) {
  const size_t bytes = (size_t)self->which.batch * VOCABULARY * sizeof(float);
  float *logits = allocate(bytes);
  for (int64_t request = 0; request < self->which.batch; ++request) {
    float *row = logits + request * VOCABULARY;
    require_engine(llama_read_logits(engine, request, row));
    for (int i = 0; i < VOCABULARY; ++i) self->is_correct &= row[i] <= row[outputs[request].token];
  }
  if (self->logits) {
    self->is_correct &= memcmp((const void *)logits, (const void *)self->logits, bytes) == 0;
    free(logits);
  } else {
    self->logits = logits;
    self->is_correct &= matches_rerun(self, engine, rerun_prompt_length);
  }
}

static double time_steps(void *context, uint32_t exec_flags) {
  state *self = context;
  const parameters *which = &self->which;
  llama_engine *engine = open_engine(which, exec_flags);
  llama_output *outputs = allocate((size_t)which->batch * sizeof *outputs);
  double times[REPEATS];
  const int64_t first_length = which->context - UNTIMED_STEPS - REPEATS - which->batch + 2;
  for (int64_t length = first_length; length <= which->context; ++length) {
    // A request joins in each step, as long as the others are by then. In a batch of several, its
    // prompt fits in that step.
    if (llama_active(engine) < which->batch)
      submit(engine, self->tokens, length, which->context - length + 1);
    const double start = now_us();
    const int64_t count = step_until_output(engine, outputs);
    const double us = now_us() - start;
    const int64_t left = which->context - length;
    if (left < REPEATS) {
      times[left] = us;
      self->is_correct &= count == which->batch;
    }
    // A random model soon repeats one token, which would hide a stale cache.
    for (int64_t i = 0; i < count && left > 0; ++i)
      require_engine(llama_replace_token(engine, outputs[i].request, self->tokens[length]));
  }
  check_last_step(self, engine, outputs, which->context);
  llama_close(engine);
  free(outputs);
  return median(times, REPEATS);
}

// Each prompt has other tokens than the one before, so that a stale cache would show.
static double time_prompts(void *context, uint32_t exec_flags) {
  state *self = context;
  llama_engine *engine = open_engine(&self->which, exec_flags);
  llama_output output;
  double times[REPEATS];
  for (int left = UNTIMED_PROMPTS + REPEATS - 1; left >= 0; --left) {
    const double start = now_us();
    submit(engine, self->tokens + left, self->which.context, 1);
    step_until_output(engine, &output);
    if (left < REPEATS) times[left] = now_us() - start;
  }
  check_last_step(self, engine, &output, self->which.context - UNTIMED_STEPS);
  llama_close(engine);
  return median(times, REPEATS);
}

static bool is_correct(void *context) { return ((const state *)context)->is_correct; }

static void release(void *context) {
  free(((state *)context)->tokens);
  free(((state *)context)->logits);
  free(context);
}

// The matrices and the cache, with their scales.
static int64_t bytes_read(const parameters *which) {
  const llama_config *config = which->config;
  const int64_t heads = 2 * (config->heads + config->kv_heads);
  const int64_t rows = config->layers * (heads * config->head_size + 3 * config->mlp_width);
  const int64_t weights = (rows + VOCABULARY) * config->width;
  const int64_t param_bytes = which->kv == NBK_BF16 ? 0 : which->kv == NBK_U4 ? 4 : 2;
  const int64_t head_bytes = config->head_size * nbk_dtype_bits(which->kv) / 8 + param_bytes;
  return (which->weights == NBK_I4 ? weights / 2 + weights / 64 : weights * 2) +
         which->batch * which->context * config->layers * 2 * config->kv_heads * head_bytes;
}

static bench_job prepare(const bench_case *which) {
  state *self = allocate(sizeof *self);
  *self = (state){*(const parameters *)which->parameters, .is_correct = true};
  self->tokens = allocate(VOCABULARY * sizeof *self->tokens);
  shuffle(self->tokens, VOCABULARY, 1);
  return (bench_job){.state = self,
                     .bytes = bytes_read(&self->which),
                     .is_correct = is_correct,
                     .release = release,
                     .time = time_steps};
}

static bench_job prepare_prompt(const bench_case *which) {
  bench_job job = prepare(which);
  job.time = time_prompts;
  return job;
}

#define PROMPT_CASE(name, model, weights) \
  {name, NBK_DEVICE_CUDA, prepare_prompt, &(const parameters){model, weights, NBK_BF16, 1, 2048}}
#define CASE(name, ...)                                                 \
  {                                                                     \
    name, NBK_DEVICE_CUDA, prepare, &(const parameters) { __VA_ARGS__ } \
  }
#define OTHER_CASES(name, model, weights)                              \
  CASE("other/step/" name "/b16", model, weights, NBK_BF16, 16, 1024), \
      CASE("other/step/" name "/b64", model, weights, NBK_BF16, 64, 1024)
#define LONG_CASES(name, model)                                                              \
  CASE("other/step/" name "/int4/s32768/bf16", model, NBK_I4, NBK_BF16, 1, 32768),           \
      CASE("other/step/" name "/int4/s32768/f8_e4m3", model, NBK_I4, NBK_F8_E4M3, 1, 32768), \
      CASE("other/step/" name "/int4/s32768/int4", model, NBK_I4, NBK_U4, 1, 32768)

static const bench_case cases[] = {
    CASE("step/1B/bf16", &model_1b, NBK_BF16, NBK_BF16, 1, 1024),
    CASE("step/1B/int4", &model_1b, NBK_I4, NBK_BF16, 1, 1024),
    CASE("step/8B/bf16", &model_8b, NBK_BF16, NBK_BF16, 1, 1024),
    CASE("step/8B/int4", &model_8b, NBK_I4, NBK_BF16, 1, 1024),
    PROMPT_CASE("prompt/1B/bf16", &model_1b, NBK_BF16),
    PROMPT_CASE("prompt/8B/bf16", &model_8b, NBK_BF16),
    PROMPT_CASE("prompt/8B/int4", &model_8b, NBK_I4),
    OTHER_CASES("1B/bf16", &model_1b, NBK_BF16),
    OTHER_CASES("1B/int4", &model_1b, NBK_I4),
    OTHER_CASES("8B/bf16", &model_8b, NBK_BF16),
    CASE("other/step/8B/int4/b16", &model_8b, NBK_I4, NBK_BF16, 16, 1024),
    CASE("step/8B/int4/b64", &model_8b, NBK_I4, NBK_BF16, 64, 1024),
    LONG_CASES("1B", &model_1b),
    LONG_CASES("8B", &model_8b),
    {0},
};
BENCH_CASES(cases)
