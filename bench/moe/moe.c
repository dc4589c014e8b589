// Times nbk_moe from given ids and weights, nbk_routed_moe and its two ops from logits, and
// nbk_stack_pack. Each set has its own routing and output, and takes the next copy of the stacks.
// All share x, as in the matmul's cases.
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "bench/moe/experts.h"

enum { FEWEST_SETS = 8, SAMPLES = 12 };
enum { X, IDS, WEIGHTS, OUT, LOGITS, WORKSPACE, TENSORS };

// Of a row's norm. Rounding it to bf16 costs up to half of that, and so may rounding h.
static const double tolerance = 0x1p-7;

typedef enum routing { GIVEN, APART, FUSED } routing;

typedef struct parameters {
  const expert_sizes *sizes;
  const matrix_scheme *scheme;
  int64_t tokens;
  bool has_hot_expert;  // Every token chooses it.
  routing routing;
} parameters;

typedef struct state {
  parameters which;
  int sets;
  experts experts;
  nbk_tensor tensors[TENSORS];
  nbk_tensor drawn_ids;  // On the host, as f32.
} state;

static nbk_moe_options options_of(const expert_sizes *sizes) {
  return (nbk_moe_options){.struct_size = sizeof(nbk_moe_options),
                           .activation = sizes->activation,
                           .shared_experts = sizes->shared};
}

static nbk_view of_set(const state *self, int tensor, int set) {
  return view_at(&self->tensors[tensor].view, 0, set);
}

static void run(void *given, const nbk_exec *exec, int set) {
  const state *self = given;
  nbk_exec with_workspace = exec ? *exec : nbk_exec_on(NULL);
  with_workspace.workspace = self->tensors[WORKSPACE].view.data;
  with_workspace.workspace_bytes = (uint64_t)self->tensors[WORKSPACE].view.shape[0];
  const expert_stacks *stacks = &self->experts.stacks[set % self->experts.copies];
  const nbk_view out = of_set(self, OUT, set);
  const nbk_view ids = of_set(self, IDS, set);
  const nbk_view weights = of_set(self, WEIGHTS, set);
  const nbk_moe_options options = options_of(self->which.sizes);
  const nbk_view *x = &self->tensors[X].view;
  if (self->which.routing != GIVEN) {
    const nbk_view logits = of_set(self, LOGITS, set);
    const nbk_route_options softmax = {.struct_size = sizeof softmax,
                                       .flags = NBK_ROUTE_RENORMALIZE};
    if (self->which.routing == FUSED) {
      require(nbk_routed_moe(&with_workspace, &out, &ids, &weights, &logits, x, &stacks->up,
                             &stacks->down, &softmax, &options));
      return;
    }
    require(nbk_route(exec, &ids, &weights, &logits, &softmax));
  }
  require(nbk_moe(&with_workspace, &out, x, &ids, &weights, &stacks->up, &stacks->down, &options));
}

// `host` has the ids, the weights and the output, as f32.
static bool is_row_correct(const state *self, const nbk_tensor *host, int set, int64_t token) {
  const expert_sizes *sizes = self->which.sizes;
  const int64_t row = set * self->which.tokens + token;
  const float *ids = (const float *)host[IDS].view.data + row * sizes->choices;
  const float *weights = (const float *)host[WEIGHTS].view.data + row * sizes->choices;
  const nbk_view x = nbk_view_range(self->tensors[X].view, 0, token, 1);
  double *wanted = allocate((size_t)sizes->hidden * sizeof *wanted);
  for (int i = 0; i < sizes->choices; ++i)
    add_expert_output(&self->experts, (int32_t)ids[i], &x, weights[i], wanted);
  for (int i = 0; i < sizes->shared; ++i)
    add_expert_output(&self->experts, sizes->routed + i, &x, 1, wanted);
  const float *got = (const float *)host[OUT].view.data + row * sizes->hidden;
  const double error = relative_error(got, wanted, sizes->hidden);
  free(wanted);
  if (error <= tolerance) return true;
  fprintf(stderr, "bench: token %d of set %d is off by %g of its norm\n", (int)token, set, error);
  return false;
}

// A drawn id's logit. All others are 0.
static double logit_of(const expert_sizes *sizes, int64_t choice) {
  return (double)(sizes->choices - choice) / 4;
}

static bool is_routing_correct(const state *self, const nbk_tensor *host) {
  const expert_sizes *sizes = self->which.sizes;
  double sum = 0;
  for (int i = 0; i < sizes->choices; ++i) sum += exp(logit_of(sizes, i));
  for (int64_t i = 0; i < nbk_view_count(&host[IDS].view); ++i) {
    const double share = exp(logit_of(sizes, i % sizes->choices)) / sum;
    if (((const float *)host[IDS].view.data)[i] == ((const float *)self->drawn_ids.view.data)[i] &&
        fabs(((const float *)host[WEIGHTS].view.data)[i] - share) <= 0x1p-16)
      continue;
    fprintf(stderr, "bench: choice %d of all sets' has the wrong id or weight\n", (int)i);
    return false;
  }
  return true;
}

static bool is_correct(void *given) {
  const state *self = given;
  nbk_tensor host[TENSORS] = {0};
  for (int i = IDS; i <= OUT; ++i) host[i] = floats_on_host(&self->tensors[i].view);
  bool correct = is_finite(&host[OUT].view) &&
                 (self->which.routing == GIVEN || is_routing_correct(self, host));
  for (int i = 0; correct && i < SAMPLES; ++i) {
    correct = is_row_correct(self, host, i * (self->sets - 1) / (SAMPLES - 1),
                             i * (self->which.tokens - 1) / (SAMPLES - 1));
  }
  for (int i = IDS; i <= OUT; ++i) nbk_tensor_destroy(&host[i]);
  return correct;
}

static void release(void *given) {
  state *self = given;
  destroy_experts(&self->experts);
  for (int i = 0; i < TENSORS; ++i) nbk_tensor_destroy(&self->tensors[i]);
  nbk_tensor_destroy(&self->drawn_ids);
  free(self);
}

// A lone token's sets take runs of one order, so that a cycle reads each expert of each copy once.
static void draw_token(const state *self, int set, int64_t token, int32_t *order, int32_t *ids) {
  const expert_sizes *sizes = self->which.sizes;
  const bool is_alone = self->which.tokens == 1;
  const int64_t draw = is_alone ? set % self->experts.copies : set * self->which.tokens + token;
  // Neighbouring seeds would give related orders.
  const uint64_t seed = (uint64_t)(draw + 1) * 0x9E3779B97F4A7C15;
  shuffle(order, sizes->routed, (seed ^ seed >> 32) * 0xBF58476D1CE4E5B9);
  const int first = is_alone ? set / self->experts.copies * sizes->choices : 0;
  memcpy(ids, order + first, (size_t)sizes->choices * sizeof *ids);
  if (!self->which.has_hot_expert) return;
  const int32_t hot = set % sizes->routed;
  for (int i = 1; i < sizes->choices; ++i) ids[i] = ids[i] == hot ? ids[0] : ids[i];
  ids[0] = hot;
}

// Returns how many experts all sets read in all.
static int64_t create_ids(state *self, nbk_device device) {
  const expert_sizes *sizes = self->which.sizes;
  const int64_t per_set = self->which.tokens * sizes->choices;
  int32_t *ids = allocate((size_t)(self->sets * per_set) * sizeof *ids);
  int32_t *order = allocate((size_t)sizes->routed * sizeof *order);
  bool *is_read = allocate((size_t)self->sets * (size_t)sizes->routed);
  int64_t read = (int64_t)self->sets * sizes->shared;
  for (int set = 0; set < self->sets; ++set) {
    int32_t *own = ids + set * per_set;
    for (int64_t token = 0; token < self->which.tokens; ++token)
      draw_token(self, set, token, order, own + token * sizes->choices);
    for (int64_t i = 0; i < per_set; ++i) {
      read += !is_read[set * sizes->routed + own[i]];
      is_read[set * sizes->routed + own[i]] = true;
    }
  }
  free(is_read);
  free(order);
  self->tensors[IDS] =
      upload_indices(device, ids, 3, (int64_t[]){self->sets, self->which.tokens, sizes->choices});
  return read;
}

static const nbk_view *create(state *self, int tensor, nbk_dtype dtype, int32_t rank,
                              const int64_t *shape) {
  require(nbk_tensor_create(&self->tensors[tensor], dtype, self->experts.downs.device, rank, shape,
                            NULL));
  return &self->tensors[tensor].view;
}

// Logits that lead to the drawn ids, which are then wiped.
static void create_logits(state *self) {
  const expert_sizes *sizes = self->which.sizes;
  const nbk_view *ids = &self->tensors[IDS].view;
  self->drawn_ids = floats_on_host(ids);
  nbk_tensor host;
  require(nbk_tensor_create(&host, NBK_F32, nbk_cpu(), 3,
                            (int64_t[]){self->sets, self->which.tokens, sizes->routed}, NULL));
  require(nbk_fill_constant(NULL, &host.view, 0));
  for (int64_t i = 0; i < nbk_view_count(ids); ++i) {
    const int64_t id = (int64_t)((const float *)self->drawn_ids.view.data)[i];
    ((float *)host.view.data)[i / sizes->choices * sizes->routed + id] =
        (float)logit_of(sizes, i % sizes->choices);
  }
  self->tensors[LOGITS] = copy_to(ids->device, &host.view);
  nbk_tensor_destroy(&host);
  require(nbk_fill_constant(NULL, ids, -1));
}

static bench_job prepare_unpacked(const bench_case *given) {
  state *self = allocate(sizeof *self);
  const parameters which = self->which = *(const parameters *)given->parameters;
  const expert_sizes *sizes = which.sizes;
  const nbk_device device = {given->device, 0};
  self->experts = create_experts(sizes, which.scheme, device);
  const int copies = self->experts.copies;
  self->sets = which.tokens == 1 ? sizes->routed / sizes->choices * copies
                                 : (int)nbk_round_up(FEWEST_SETS, copies);
  const int64_t bytes = create_ids(self, device) * self->experts.bytes / self->sets;

  const nbk_fill_options seed = {.struct_size = sizeof seed, .seed = 100};
  const int64_t shape[] = {self->sets, which.tokens, sizes->hidden};
  require(nbk_fill_normal(NULL, create(self, X, NBK_BF16, 2, shape + 1), 0, 1, &seed));
  require(nbk_fill_constant(NULL, create(self, OUT, NBK_BF16, 3, shape), NAN));
  require(nbk_fill_uniform(NULL, create(self, WEIGHTS, NBK_F32, 3, self->tensors[IDS].view.shape),
                           0.1, 0.4, &seed));
  if (which.routing != GIVEN) create_logits(self);
  const nbk_moe_options options = options_of(sizes);
  const expert_stacks *stacks = self->experts.stacks;
  uint64_t workspace;
  require(nbk_moe_workspace(&workspace, which.tokens, sizes->choices, &stacks->up, &stacks->down,
                            &options));
  create(self, WORKSPACE, NBK_U8, 1, (int64_t[]){(int64_t)workspace});
  return (bench_job){self, self->sets, bytes, run, is_correct, release, NULL};
}

static void pack(void *given, const nbk_exec *exec, int copy) {
  pack_experts(&((const state *)given)->experts, exec, copy);
}

static bench_job prepare(const bench_case *given) {
  const bench_job job = prepare_unpacked(given);
  state *self = job.state;
  for (int copy = 0; copy < self->experts.copies; ++copy) pack(self, NULL, copy);
  return job;
}

static bool is_packed(void *given) {
  for (int set = 0; set < ((const state *)given)->sets; ++set) run(given, NULL, set);
  return is_correct(given);
}

static bench_job prepare_pack(const bench_case *given) {
  state *self = prepare_unpacked(given).state;
  const int64_t bytes = 2 * self->experts.bytes * self->experts.downs.count;
  return (bench_job){self, self->experts.copies, bytes, pack, is_packed, release, NULL};
}

static const expert_sizes qwen3 = {128, 0, 8, 2048, 768, NBK_ACTIVATION_SILU};
static const expert_sizes qwen3_5 = {256, 1, 8, 2048, 512, NBK_ACTIVATION_SILU};
static const expert_sizes gpt_oss = {32, 0, 4, 2880, 2880, NBK_ACTIVATION_SWIGLU_OAI};
static const expert_sizes mixtral = {8, 0, 2, 4096, 14336, NBK_ACTIVATION_SILU};
// DeepSeek-V3's, but an eighth as many.
static const expert_sizes deepseek = {32, 1, 8, 7168, 2048, NBK_ACTIVATION_SILU};

static const matrix_scheme bf16 = {.codes = NBK_BF16};
static const matrix_scheme int4 = {NBK_I4, NBK_BF16, .group = {1, 128}};
static const matrix_scheme int4_g32 = {NBK_U4, NBK_BF16, {1, 32}, .zero_points = NBK_U8};
static const matrix_scheme mxfp4 = {NBK_F4_E2M1, NBK_F8_E8M0, .group = {1, 32}};
static const matrix_scheme e4m3_blocks = {NBK_F8_E4M3, NBK_F32, .group = {128, 128}};

// clang-format off
#define CASE(name, how, sizes, scheme, tokens, is_hot, routing) \
  {name, NBK_DEVICE_CUDA, how, &(const parameters){&(sizes), &(scheme), tokens, is_hot, routing}}
#define EVEN(name, t, ...) CASE(name "/t" #t, prepare, __VA_ARGS__, t, false, GIVEN)
#define HOT(name, t, ...) CASE("other/" name "/t" #t "/hot", prepare, __VA_ARGS__, t, true, GIVEN)
#define FROM_16(kind, name, ...)                                \
  kind(name, 16, __VA_ARGS__), kind(name, 64, __VA_ARGS__),     \
  kind(name, 256, __VA_ARGS__), kind(name, 2048, __VA_ARGS__)
#define TARGETS(name, ...)                                                        \
  EVEN("moe/" name, 1, __VA_ARGS__), FROM_16(EVEN, "moe/" name, __VA_ARGS__),     \
  FROM_16(HOT, "moe/" name, __VA_ARGS__)
#define OTHERS(name, ...)                                                         \
  EVEN("other/moe/" name, 1, __VA_ARGS__), EVEN("other/moe/" name, 64, __VA_ARGS__), \
  EVEN("other/moe/" name, 2048, __VA_ARGS__)
#define TWINS(name, t, ...)                                                          \
  CASE("other/routed_moe/" name "/t" #t, prepare, __VA_ARGS__, t, false, FUSED),     \
  CASE("other/routed_moe/" name "/t" #t "/apart", prepare, __VA_ARGS__, t, false, APART)
#define PACK(name, ...) CASE("other/stack_pack/" name, prepare_pack, __VA_ARGS__, 1, false, GIVEN)
// clang-format on

static const bench_case cases[] = {
    TARGETS("qwen3/bf16", qwen3, bf16),
    TARGETS("qwen3/int4", qwen3, int4),
    TARGETS("gpt-oss/mxfp4", gpt_oss, mxfp4),
    OTHERS("mixtral/int4", mixtral, int4),
    OTHERS("deepseek/f8_e4m3", deepseek, e4m3_blocks),
    OTHERS("qwen3/int4-g32", qwen3, int4_g32),
    TWINS("qwen3/int4", 1, qwen3, int4),
    TWINS("qwen3/bf16", 1, qwen3, bf16),
    TWINS("qwen3.5/f8_e4m3", 1, qwen3_5, e4m3_blocks),
    TWINS("gpt-oss/mxfp4", 1, gpt_oss, mxfp4),
    PACK("qwen3/int4", qwen3, int4),
    PACK("gpt-oss/mxfp4", gpt_oss, mxfp4),
    {0},
};
BENCH_CASES(cases)
