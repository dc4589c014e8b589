// A model's whole decode step: the wall-clock time of llama_step, with random weights.
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "bench/bench.h"
#include "examples/llama/engine.h"

enum { UNTIMED_STEPS = 32, STEPS = UNTIMED_STEPS + REPEATS, CHUNK = 1024, VOCABULARY = 128256 };

// A prompt and a decode step add up attention in different orders. Through bf16 activations and a
// few dozen layers of random weights, the logits then differ by about 0.015.
// A quantized cache turns some of those differences into other codes.
#define LARGEST_ERROR 0.03
#define LARGEST_QUANTIZED_ERROR 0.1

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
  int64_t context;  // Of the last timed step.
} parameters;

typedef struct state {
  parameters which;
  int32_t *tokens;  // [context]: those of every request.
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
                                 .chunk = CHUNK,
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

// Prompts and decode steps take turns, so a request gains a token for each one that follows it. A
// batch of several has prompts of one chunk. Returns the length of the first one.
static int64_t submit_batch(const state *self, llama_engine *engine) {
  const parameters *which = &self->which;
  const int64_t first_length = which->context - STEPS - (which->batch - 1) + 1;
  for (int64_t i = 0; i < which->batch; ++i) {
    const llama_request request = {.prompt = self->tokens,
                                   .prompt_length = first_length + i,
                                   .steps = which->context + 2 - (first_length + i)};
    int64_t id;
    require_engine(llama_submit(engine, &request, &id));
  }
  return first_length;
}

// The same tokens as a prompt take other kernels, and no graph.
static bool matches_prompt(const state *self, llama_engine *engine) {
  const parameters *which = &self->which;
  float *logits = allocate(VOCABULARY * sizeof *logits);
  double *wanted = allocate(VOCABULARY * sizeof *wanted);
  for (int64_t id = 0; id < which->batch; ++id) llama_cancel(engine, id);
  const llama_request request = {self->tokens, which->context, .steps = 1};
  llama_output output;
  int64_t ignored;
  require_engine(llama_submit(engine, &request, &ignored));
  while (llama_active(engine) > 0) require_engine(llama_step(engine, &output, &ignored));
  require_engine(llama_read_logits(engine, 0, logits));
  for (int i = 0; i < VOCABULARY; ++i) wanted[i] = logits[i];
  bool matches = true;
  for (int64_t i = 0; i < which->batch; ++i) {
    const double error = relative_error(self->logits + i * VOCABULARY, wanted, VOCABULARY);
    if (error < (which->kv == NBK_BF16 ? LARGEST_ERROR : LARGEST_QUANTIZED_ERROR)) continue;
    fprintf(stderr, "bench: the logits of request %d are off by %g\n", (int)i, error);
    matches = false;
  }
  free(logits);
  free(wanted);
  return matches;
}

// Random weights attend almost evenly, so a stale token would pass for rounding. But the second
// run has no launch overlap, and must give the bits of the first.
static void check_last_step(state *self, llama_engine *engine, const llama_output *outputs) {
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
    self->is_correct &= matches_prompt(self, engine);
  }
}

static double time_steps(void *context, uint32_t exec_flags) {
  state *self = context;
  const parameters *which = &self->which;
  llama_engine *engine = open_engine(which, exec_flags);
  llama_output *outputs = allocate((size_t)which->batch * sizeof *outputs);
  double times[REPEATS];
  for (int64_t length = submit_batch(self, engine); length <= which->context;) {
    int64_t count;
    const double start = now_us();
    require_engine(llama_step(engine, outputs, &count));
    const double us = now_us() - start;
    if (count == 0) continue;
    if (outputs[0].request != 0) {
      require_engine(llama_replace_token(engine, outputs[0].request, self->tokens[length - 1]));
      continue;
    }
    const int64_t left = which->context - length;
    if (left < REPEATS) {
      times[left] = us;
      self->is_correct &= count == which->batch;
    }
    // A random model soon repeats one token, which would hide a stale cache.
    for (int64_t i = 0; i < count && left > 0; ++i)
      require_engine(llama_replace_token(engine, outputs[i].request, self->tokens[length]));
    ++length;
  }
  check_last_step(self, engine, outputs);
  llama_close(engine);
  free(outputs);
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
