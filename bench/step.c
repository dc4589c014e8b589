// The example engine with random weights, by the host's clock: a whole decode step, and a prompt.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "bench/bench.h"
#include "bench/random_model.h"
#include "examples/llama/engine.h"

enum { UNTIMED_STEPS = 32, UNTIMED_PROMPTS = 2 };

#define MODEL(layers_, width_, mlp, head, is_tied) \
  {.layers = (layers_),                            \
   .width = (width_),                              \
   .mlp_width = (mlp),                             \
   .heads = 32,                                    \
   .kv_heads = 8,                                  \
   .head_size = (head),                            \
   .vocabulary = 128256,                           \
   .max_positions = 1 << 17,                       \
   .dtype = NBK_BF16,                              \
   .epsilon = 1e-5F,                               \
   .rope = {.theta = 5e5},                         \
   .tied = (is_tied)}

static const llama_config model_1b = MODEL(16, 2048, 8192, 64, true);
static const llama_config model_8b = MODEL(32, 4096, 14336, 128, false);
static const llama_config qwen3_30b = {
    .layers = 48,
    .width = 2048,
    .heads = 32,
    .kv_heads = 4,
    .head_size = 128,
    .vocabulary = 151936,
    .max_positions = 40960,
    .dtype = NBK_BF16,
    .epsilon = 1e-6F,
    .rope = {.theta = 1e6},
    .qk_norm = true,
    .experts = {.count = 128, .top_k = 8, .width = 768, .renormalizes = true}};
static const llama_config gpt_oss_20b = {
    .layers = 24,
    .width = 2880,
    .heads = 64,
    .kv_heads = 8,
    .head_size = 64,
    .vocabulary = 201088,
    .max_positions = 1 << 17,
    .window = 128,
    .dtype = NBK_BF16,
    .epsilon = 1e-5F,
    .rope = {.theta = 15e4},
    .qkv_bias = true,
    .output_bias = true,
    .sinks = true,
    .full_attention = {0, 1, 0, 1, 0, 1, 0, 1, 0, 1, 0, 1, 0, 1, 0, 1, 0, 1, 0, 1, 0, 1, 0, 1},
    .experts = {.count = 32,
                .top_k = 4,
                .width = 2880,
                .activation = NBK_ACTIVATION_SWIGLU_OAI,
                .layout = LLAMA_EXPERTS_INTERLEAVED,
                .renormalizes = true,
                .has_biases = true}};

#define TEN_TIMES(...)                                              \
  {__VA_ARGS__, __VA_ARGS__, __VA_ARGS__, __VA_ARGS__, __VA_ARGS__, \
   __VA_ARGS__, __VA_ARGS__, __VA_ARGS__, __VA_ARGS__, __VA_ARGS__}
static const llama_config qwen3_5_35b = {.layers = 40,
                                         .width = 2048,
                                         .heads = 16,
                                         .kv_heads = 2,
                                         .head_size = 256,
                                         .vocabulary = 248320,
                                         .max_positions = 1 << 18,
                                         .dtype = NBK_BF16,
                                         .epsilon = 1e-6F,
                                         .rope = {.theta = 1e7, .size = 64},
                                         .qk_norm = true,
                                         .has = {.norm_offset = true, .attention_gate = true},
                                         .delta = {.k_heads = 16,
                                                   .v_heads = 32,
                                                   .k_size = 128,
                                                   .v_size = 128,
                                                   .taps = 4,
                                                   .layers = TEN_TIMES(1, 1, 1, 0)},
                                         .experts = {.count = 256,
                                                     .top_k = 8,
                                                     .width = 512,
                                                     .renormalizes = true,
                                                     .shared_width = 512,
                                                     .has_shared_gate = true}};

typedef struct parameters {
  const llama_config *config;
  nbk_dtype weights;  // MXFP4's codes are for the experts alone, and the rest is bf16.
  nbk_dtype kv;
  int64_t batch;
  int64_t context;        // Of the last timed step, or the length of a prompt.
  bool has_default_int4;  // Otherwise int4 is symmetric in groups of 128, in the head too.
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

static llama_engine *open_engine(const parameters *which, uint32_t exec_flags) {
  const bool is_mxfp4 = which->weights == NBK_F4_E2M1;
  const nbk_dtype format = is_mxfp4 ? NBK_DTYPE_NONE : which->weights;
  const llama_options options = {.device = nbk_cuda(0),
                                 .weights = format,
                                 .kv = which->kv,
                                 .max_batch = which->batch,
                                 .max_length = which->context + 2,
                                 .no_overlap = !(exec_flags & NBK_EXEC_OVERLAP),
                                 .head = which->has_default_int4 ? NBK_DTYPE_NONE : format,
                                 .symmetric = which->weights == NBK_I4 && !which->has_default_int4};
  random_model model = {options.device, .has_experts = which->config->experts.count > 0,
                        .is_mxfp4 = is_mxfp4, .has_norm_offset = which->config->has.norm_offset};
  const llama_source source = random_model_source(&model);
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
  const int64_t vocabulary = which->config->vocabulary;
  const size_t bytes = (size_t)vocabulary * sizeof(float);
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
    if (memcmp((const void *)(self->logits + i * vocabulary), (const void *)logits, bytes) == 0)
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
  const int64_t vocabulary = self->which.config->vocabulary;
  const size_t bytes = (size_t)(self->which.batch * vocabulary) * sizeof(float);
  float *logits = allocate(bytes);
  for (int64_t request = 0; request < self->which.batch; ++request) {
    float *row = logits + request * vocabulary;
    require_engine(llama_read_logits(engine, request, row));
    for (int i = 0; i < vocabulary; ++i) self->is_correct &= row[i] <= row[outputs[request].token];
  }
  if (self->logits) {
    self->is_correct &= memcmp((const void *)logits, (const void *)self->logits, bytes) == 0;
    free(logits);
  } else {
    self->logits = logits;
    self->is_correct &= matches_rerun(self, engine, rerun_prompt_length);
  }
}

// Of the choices of experts after the first `distance`, in rows of top_k, the share that the row
// `distance` before has too.
static double repeated_share(const int32_t *ids, int64_t count, int64_t top_k, int64_t distance) {
  int64_t repeated = 0;
  for (int64_t i = distance; i < count; ++i) {
    const int32_t *earlier = ids + (i - distance) / top_k * top_k;
    for (int64_t j = 0; j < top_k; ++j) repeated += earlier[j] == ids[i];
  }
  return (double)repeated / (double)(count - distance);
}

// ids[REPEATS, layers, top k] may repeat an expert at most twice as often as chance would.
static bool routing_varies(const llama_config *config, const int32_t *ids) {
  const int64_t top_k = config->experts.top_k;
  const int64_t count = REPEATS * config->layers * top_k;
  const double chance = (double)top_k / (double)config->experts.count;
  const double of_step = repeated_share(ids, count, top_k, config->layers * top_k);
  const double of_layer = repeated_share(ids, count, top_k, top_k);
  if (of_step <= 2 * chance && of_layer <= 2 * chance) return true;
  fprintf(stderr, "bench: %.0f%% of the experts are the last step's, and %.0f%% the last layer's\n",
          100 * of_step, 100 * of_layer);
  return false;
}

static double run_steps(state *self, llama_engine *engine, llama_output *outputs) {
  const parameters *which = &self->which;
  const int64_t choices = which->config->layers * which->config->experts.top_k;
  int32_t *experts = choices > 0 ? allocate((size_t)(REPEATS * choices) * sizeof *experts) : NULL;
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
      if (experts) require_engine(llama_read_experts(engine, 0, experts + left * choices));
    }
    // A random model soon repeats one token, which would hide a stale cache.
    for (int64_t i = 0; i < count && left > 0; ++i)
      require_engine(llama_replace_token(engine, outputs[i].request, self->tokens[length]));
  }
  if (experts) self->is_correct &= routing_varies(which->config, experts);
  free(experts);
  return median(times, REPEATS);
}

static double time_steps(void *context, uint32_t exec_flags) {
  state *self = context;
  llama_engine *engine = open_engine(&self->which, exec_flags);
  llama_output *outputs = allocate((size_t)self->which.batch * sizeof *outputs);
  const double us = run_steps(self, engine, outputs);
  check_last_step(self, engine, outputs, self->which.context);
  llama_close(engine);
  free(outputs);
  return us;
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

// These two count the scales too, but for fp8's one in a row.
static int64_t matrix_bytes(int64_t weights, const parameters *which) {
  if (which->weights == NBK_F8_E4M3) return weights;
  if (which->weights != NBK_I4) return weights * 2;
  return weights / 2 + (which->has_default_int4 ? weights / 32 * 3 : weights / 64);
}

static int64_t expert_bytes(int64_t weights, const parameters *which) {
  return which->weights == NBK_F4_E2M1 ? weights / 2 + weights / 32 : matrix_bytes(weights, which);
}

// A layer's first branch: its projections, and its cache or its state, which is also written.
static int64_t mixer_bytes(const parameters *which, int64_t layer) {
  const llama_config *config = which->config;
  const llama_delta_config *delta = &config->delta;
  if (delta->layers[layer]) {
    const int64_t rows = llama_delta_channels(delta) + 2 * delta->v_heads * (delta->v_size + 1);
    const int64_t kept = delta->v_heads * delta->v_size * delta->k_size * (int64_t)sizeof(float);
    return matrix_bytes(rows * config->width, which) + which->batch * 2 * kept;
  }
  const int64_t heads = (2 + config->has.attention_gate) * config->heads + 2 * config->kv_heads;
  const int64_t param_bytes = which->kv == NBK_BF16 ? 0 : which->kv == NBK_U4 ? 4 : 2;
  const int64_t head_bytes = config->head_size * nbk_dtype_bits(which->kv) / 8 + param_bytes;
  const int64_t tokens =
      config->window && !config->full_attention[layer] ? config->window : which->context;
  return matrix_bytes(heads * config->head_size * config->width, which) +
         which->batch * tokens * 2 * config->kv_heads * head_bytes;
}

// The matrices, with so many of each layer's routed experts, and the cache.
static int64_t bytes_read(const parameters *which, int64_t experts) {
  const llama_config *config = which->config;
  const int64_t rows = config->layers * 3 * config->mlp_width;
  const int64_t head = config->vocabulary * config->width;
  const int64_t expert_rows =
      config->layers * 3 * (experts * config->experts.width + config->experts.shared_width);
  int64_t bytes = matrix_bytes(rows * config->width, which) +
                  expert_bytes(expert_rows * config->width, which) +
                  (which->has_default_int4 ? head : matrix_bytes(head, which)) +
                  config->layers * config->experts.count * config->width * 2;
  for (int64_t i = 0; i < config->layers; ++i) bytes += mixer_bytes(which, i);
  return bytes;
}

static bench_job prepare(const bench_case *which) {
  state *self = allocate(sizeof *self);
  *self = (state){*(const parameters *)which->parameters, .is_correct = true};
  const int64_t vocabulary = self->which.config->vocabulary;
  self->tokens = allocate((size_t)vocabulary * sizeof *self->tokens);
  shuffle(self->tokens, vocabulary, 1);
  return (bench_job){.state = self,
                     .bytes = bytes_read(&self->which, self->which.config->experts.top_k),
                     .is_correct = is_correct,
                     .release = release,
                     .time = time_steps};
}

static bench_job prepare_prompt(const bench_case *which) {
  bench_job job = prepare(which);
  const parameters *prompt = which->parameters;
  job.bytes = bytes_read(prompt, prompt->config->experts.count);
  job.time = time_prompts;
  return job;
}

bool is_decode_step(const bench_case *which) { return which->prepare == prepare; }

static void requeue(const void *engine, void *stream, void (*mark)(void *stream)) {
  require_engine(llama_requeue(engine, stream, mark));
}

static const char *kind_of(const llama_config *config, int64_t layer) {
  if (config->delta.layers[layer]) return "recurrent";
  return config->window && !config->full_attention[layer] ? "sliding window" : "attention";
}

// Of the middle layer, and of the next one of another kind.
bool print_step_timeline(const bench_case *which) {
  state *self = prepare(which).state;
  const llama_config *config = self->which.config;
  llama_engine *engine = open_engine(&self->which, NBK_EXEC_OVERLAP);
  llama_output *outputs = allocate((size_t)self->which.batch * sizeof *outputs);
  const int64_t middle = config->layers / 2;
  bench_step step = {engine,
                     requeue,
                     config->layers,
                     {{middle, kind_of(config, middle)}},
                     run_steps(self, engine, outputs)};
  for (int64_t i = middle + 1; i < config->layers && !step.shown[1].kind; ++i) {
    if (strcmp(kind_of(config, i), step.shown[0].kind) == 0) continue;
    step.shown[1].layer = i;
    step.shown[1].kind = kind_of(config, i);
  }
  print_gpu_timeline(&step);
  llama_close(engine);
  free(outputs);
  const bool passed = self->is_correct;
  release(self);
  return passed;
}

#define PROMPT_CASE(name, model, weights) \
  {name, NBK_DEVICE_CUDA, prepare_prompt, \
   &(const parameters){.config = (model), weights, NBK_BF16, 1, 2048}}
#define CASE(name, ...)                                                           \
  {                                                                               \
    name, NBK_DEVICE_CUDA, prepare, &(const parameters) { .config = __VA_ARGS__ } \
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
    CASE("step/qwen3-30b-a3b/bf16", &qwen3_30b, NBK_BF16, NBK_BF16, 1, 1024),
    CASE("step/qwen3-30b-a3b/int4", &qwen3_30b, NBK_I4, NBK_BF16, 1, 1024),
    CASE("step/gpt-oss-20b/mxfp4", &gpt_oss_20b, NBK_F4_E2M1, NBK_BF16, 1, 1024),
    CASE("step/qwen3.5-35b-a3b/f8_e4m3", &qwen3_5_35b, NBK_F8_E4M3, NBK_BF16, 1, 1024),
    PROMPT_CASE("prompt/1B/bf16", &model_1b, NBK_BF16),
    PROMPT_CASE("prompt/8B/bf16", &model_8b, NBK_BF16),
    PROMPT_CASE("prompt/8B/int4", &model_8b, NBK_I4),
    PROMPT_CASE("other/prompt/qwen3-30b-a3b/bf16", &qwen3_30b, NBK_BF16),
    PROMPT_CASE("other/prompt/qwen3-30b-a3b/int4", &qwen3_30b, NBK_I4),
    PROMPT_CASE("other/prompt/gpt-oss-20b/mxfp4", &gpt_oss_20b, NBK_F4_E2M1),
    PROMPT_CASE("other/prompt/qwen3.5-35b-a3b/f8_e4m3", &qwen3_5_35b, NBK_F8_E4M3),
    CASE("other/step/1B/int4-g32", &model_1b, NBK_I4, NBK_BF16, 1, 1024, true),
    CASE("other/step/8B/int4-g32", &model_8b, NBK_I4, NBK_BF16, 1, 1024, true),
    CASE("other/step/qwen3-30b-a3b/int4-g32", &qwen3_30b, NBK_I4, NBK_BF16, 1, 1024, true),
    CASE("other/step/1B/int4-g32/b16", &model_1b, NBK_I4, NBK_BF16, 16, 1024, true),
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
