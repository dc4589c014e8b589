// Times nbk_route on f32 logits. The CPU checks the last token.
#include <math.h>

#include "bench/sets.h"

enum { LOGITS, BIAS, IDS, WEIGHTS, TENSORS };

// Many times the error of an f32 weight.
static const double tolerance = 0x1p-16;

typedef struct router {
  int64_t experts;
  int64_t choices;
  bool has_bias;
  nbk_route_options options;
} router;

typedef struct parameters {
  const router *router;
  int64_t tokens;
} parameters;

static void route(const router *how, const nbk_exec *exec, const nbk_view *views) {
  nbk_route_options options = how->options;
  options.struct_size = sizeof options;
  if (how->has_bias) options.selection_bias = &views[BIAS];
  require(nbk_route(exec, &views[IDS], &views[WEIGHTS], &views[LOGITS], &options));
}

static const router *router_of(const tensor_sets *self) {
  return ((const parameters *)self->parameters)->router;
}

static void run(void *given, const nbk_exec *exec, int set) {
  nbk_view views[TENSORS];
  for (int i = 0; i < TENSORS; ++i) views[i] = view_in_set(given, i, set);
  route(router_of(given), exec, views);
}

static bool is_correct(void *given) {
  const tensor_sets *self = given;
  nbk_tensor host[TENSORS];
  nbk_view views[TENSORS];
  for (int i = 0; i < TENSORS; ++i) {
    nbk_view view = view_in_set(self, i, self->count - 1);
    if (i != BIAS) view = nbk_view_range(view, 0, view.shape[0] - 1, 1);
    host[i] = copy_to(nbk_cpu(), &view);
    views[i] = host[i].view;
  }
  route(router_of(self), NULL, views);
  nbk_tensor ids = last_row(self, IDS);
  nbk_tensor weights = last_row(self, WEIGHTS);
  bool correct = true;
  for (int64_t i = 0; i < router_of(self)->choices; ++i) {
    const double wanted = ((const float *)views[WEIGHTS].data)[i];
    correct &= ((const float *)ids.view.data)[i] == (float)((const int32_t *)views[IDS].data)[i] &&
               fabs(((const float *)weights.view.data)[i] - wanted) <= tolerance * wanted;
  }
  nbk_tensor_destroy(&ids);
  nbk_tensor_destroy(&weights);
  for (int i = 0; i < TENSORS; ++i) nbk_tensor_destroy(&host[i]);
  return correct;
}

static bench_job prepare(const bench_case *given) {
  const parameters *which = given->parameters;
  const router *how = which->router;
  const int64_t bytes = which->tokens * (how->experts + 2 * how->choices) * 4;
  tensor_sets *self = create_sets(given, bytes);
  add_to_sets(self, LOGITS, NBK_F32, which->tokens, how->experts);
  add_to_sets(self, BIAS, NBK_F32, how->experts, 0);
  add_to_sets(self, IDS, NBK_I32, which->tokens, how->choices);
  add_to_sets(self, WEIGHTS, NBK_F32, which->tokens, how->choices);
  return (bench_job){self, self->count, bytes, run, is_correct, release_sets, NULL};
}

static const router qwen3 = {128, 8, false, {.flags = NBK_ROUTE_RENORMALIZE}};
static const router gpt_oss = {32, 4, false, {.flags = NBK_ROUTE_RENORMALIZE}};
static const router deepseek = {256,
                                8,
                                true,
                                {.flags = NBK_ROUTE_RENORMALIZE | NBK_ROUTE_GROUP_BEST_TWO,
                                 .score = NBK_ROUTE_SIGMOID,
                                 .scale = 2.5F,
                                 .groups = 8,
                                 .kept_groups = 4}};

static const bench_case cases[] = {
    {"other/route/qwen3/t1", NBK_DEVICE_CUDA, prepare, &(const parameters){&qwen3, 1}},
    {"other/route/qwen3/t2048", NBK_DEVICE_CUDA, prepare, &(const parameters){&qwen3, 2048}},
    {"other/route/gpt-oss/t1", NBK_DEVICE_CUDA, prepare, &(const parameters){&gpt_oss, 1}},
    {"other/route/deepseek/t1", NBK_DEVICE_CUDA, prepare, &(const parameters){&deepseek, 1}},
    {"other/route/deepseek/t2048", NBK_DEVICE_CUDA, prepare, &(const parameters){&deepseek, 2048}},
    {0},
};
BENCH_CASES(cases)
