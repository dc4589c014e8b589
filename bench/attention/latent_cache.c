// Times MLA's append: rows of 576 into shuffled pages of 64, with RoPE on the last 64 of each. The
// check gathers them, and compares with nbk_quantize on the CPU.
#include <stdlib.h>

#include "bench/bench.h"

enum {
  LATENT = 512,
  ROTARY = 64,
  HEAD_SIZE = LATENT + ROTARY,
  GROUP = 128,
  GROUPS = LATENT / GROUP
};
enum { FP8_ROW = LATENT + 4 * GROUPS + 2 * ROTARY, PAGE_SIZE = 64, MOST_SETS = 2048, SAMPLES = 17 };
enum { INPUT, POOL, SLOTS, PAGES, LENGTH, ANGLES, POSITIONS, OUT, TENSORS };

typedef struct parameters {
  nbk_dtype format;
  int64_t tokens;
} parameters;

typedef struct state {
  parameters which;
  int sets;
  int64_t pages;  // Of one set.
  nbk_tensor tensors[TENSORS];
  nbk_cache cache;
} state;

static nbk_view of_set(const state *self, int tensor, int set) {
  return view_at(&self->tensors[tensor].view, 0, set);
}

static void append(void *given, const nbk_exec *exec, int set) {
  const state *self = given;
  const nbk_view k = of_set(self, INPUT, set);
  const nbk_view slots = of_set(self, SLOTS, set);
  const nbk_rope rope = {sizeof rope,
                         NBK_ROPE_INTERLEAVED,
                         self->tensors[POSITIONS].view,
                         of_set(self, ANGLES, 0),
                         of_set(self, ANGLES, 1),
                         .offset = LATENT};
  const nbk_cache_append_options options = {sizeof options, NBK_APPEND_CONSTANT_INDICES,
                                            .rope = &rope};
  require(nbk_cache_append(exec, &self->cache, NULL, &k, NULL, &slots, &options));
}

static void round_to_fp8(const nbk_view *row) {
  uint8_t codes[LATENT];
  float scales[GROUPS];
  const nbk_view latent = nbk_view_range(*row, 1, 0, LATENT);
  nbk_quantized q = {sizeof q, .group = {1, GROUP}};
  require(nbk_view_init(&q.codes, codes, NBK_F8_E4M3, nbk_cpu(), 2, latent.shape, NULL));
  require(nbk_view_init(&q.scales, scales, NBK_F32, nbk_cpu(), 2, (int64_t[]){1, GROUPS}, NULL));
  require(nbk_quantize(NULL, &q, &latent, NULL));
  require(nbk_dequantize(NULL, &latent, &q, NULL));
}

static bool matches(const state *self, int set, int64_t token) {
  const nbk_page_table table = {sizeof table, 0,
                                nbk_view_range(self->tensors[PAGES].view, 0, set, 1),
                                .lengths = self->tensors[LENGTH].view};
  require(nbk_cache_gather(NULL, &self->tensors[OUT].view, &self->cache, &table, NULL));
  const nbk_view all[] = {of_set(self, INPUT, set), of_set(self, OUT, 0)};
  const nbk_view rows[] = {view_at(&all[0], 0, token), view_at(&all[1], 0, token)};
  nbk_tensor wanted = floats_on_host(&rows[0]);
  nbk_tensor got = floats_on_host(&rows[1]);
  if (self->which.format == NBK_F8_E4M3) round_to_fp8(&wanted.view);
  bool same = true;
  for (int i = 0; i < HEAD_SIZE; ++i)
    same &= ((float *)wanted.view.data)[i] == ((float *)got.view.data)[i];
  nbk_tensor_destroy(&wanted);
  nbk_tensor_destroy(&got);
  return same;
}

static bool is_correct(void *given) {
  const state *self = given;
  bool correct = true;
  for (int i = 0; i < SAMPLES; ++i) {
    correct &= matches(self, i * (self->sets - 1) / (SAMPLES - 1),
                       i * (self->which.tokens - 1) / (SAMPLES - 1));
  }
  return correct;
}

static void release(void *given) {
  state *self = given;
  for (int i = 0; i < TENSORS; ++i) nbk_tensor_destroy(&self->tensors[i]);
  free(self);
}

static const nbk_view *create(state *self, int tensor, nbk_dtype dtype, int32_t rank,
                              const int64_t *shape) {
  require(nbk_tensor_create(&self->tensors[tensor], dtype, nbk_cuda(0), rank, shape, NULL));
  require(nbk_fill_constant(NULL, &self->tensors[tensor].view, 0));
  return &self->tensors[tensor].view;
}

static void create_indices(state *self) {
  const int64_t tokens = self->which.tokens;
  int32_t *pages = allocate((size_t)(self->sets * self->pages) * sizeof *pages);
  int32_t *slots = allocate((size_t)(self->sets * tokens) * sizeof *slots);
  int32_t *positions = allocate((size_t)tokens * sizeof *positions);
  shuffle(pages, self->sets * self->pages, 1);
  for (int64_t i = 0; i < self->sets * tokens; ++i) {
    const int32_t token = positions[i % tokens] = (int32_t)(i % tokens);
    slots[i] = pages[i / tokens * self->pages + token / PAGE_SIZE] * PAGE_SIZE + token % PAGE_SIZE;
  }
  self->tensors[PAGES] =
      upload_indices(nbk_cuda(0), pages, 2, (int64_t[]){self->sets, self->pages});
  self->tensors[SLOTS] = upload_indices(nbk_cuda(0), slots, 2, (int64_t[]){self->sets, tokens});
  self->tensors[POSITIONS] = upload_indices(nbk_cuda(0), positions, 1, &tokens);
  require(
      nbk_fill_constant(NULL, create(self, LENGTH, NBK_I32, 1, (int64_t[]){1}), (double)tokens));
}

// `count` elements from one byte on, in each row of a pool of bytes.
static nbk_view part_of(const nbk_view *pool, int byte, nbk_dtype dtype, int64_t count) {
  const int64_t row = pool->shape[2] * 8 / nbk_dtype_bits(dtype);
  nbk_view view;
  require(nbk_view_init(&view, (uint8_t *)pool->data + byte, dtype, pool->device, 4,
                        (int64_t[]){pool->shape[0], PAGE_SIZE, 1, count},
                        (int64_t[]){PAGE_SIZE * row, row, row, 1}));
  return view;
}

static bench_job prepare(const bench_case *given) {
  state *self = allocate(sizeof *self);
  const parameters which = self->which = *(const parameters *)given->parameters;
  const bool is_fp8 = which.format == NBK_F8_E4M3;
  const int64_t row = is_fp8 ? FP8_ROW : 2 * HEAD_SIZE;
  const int64_t plain = which.tokens * HEAD_SIZE * 2;
  self->sets = (int)nbk_min(nbk_div_ceil(COLD_BYTES, plain), MOST_SETS);
  self->pages = nbk_div_ceil(which.tokens, PAGE_SIZE);
  require(nbk_fill_normal(
      NULL, create(self, INPUT, NBK_BF16, 4, (int64_t[]){self->sets, which.tokens, 1, HEAD_SIZE}),
      0, 1, NULL));
  create(self, OUT, NBK_F32, 4, (int64_t[]){1, which.tokens, 1, HEAD_SIZE});
  // Every angle is 0, which costs the same.
  const nbk_view cosines =
      view_at(create(self, ANGLES, NBK_F32, 3, (int64_t[]){2, which.tokens, ROTARY / 2}), 0, 0);
  require(nbk_fill_constant(NULL, &cosines, 1));
  create_indices(self);
  const nbk_view *pool =
      create(self, POOL, NBK_U8, 3, (int64_t[]){self->sets * self->pages, PAGE_SIZE, row});
  self->cache = (nbk_cache){sizeof(nbk_cache),
                            .data = part_of(pool, 0, which.format, is_fp8 ? LATENT : HEAD_SIZE)};
  if (is_fp8) {
    self->cache.group = GROUP;
    self->cache.scales = part_of(pool, LATENT, NBK_F32, GROUPS);
    self->cache.tail = part_of(pool, LATENT + 4 * GROUPS, NBK_BF16, ROTARY);
  }
  const int64_t bytes = plain + which.tokens * (row + (int64_t)sizeof(float) * ROTARY);
  return (bench_job){self, self->sets, bytes, append, is_correct, release, NULL};
}

#define CASE(name, ...)                                                 \
  {                                                                     \
    name, NBK_DEVICE_CUDA, prepare, &(const parameters) { __VA_ARGS__ } \
  }

static const bench_case cases[] = {
    CASE("append/mla/bf16/t1", NBK_BF16, 1),
    CASE("append/mla/bf16/t16384", NBK_BF16, 16384),
    CASE("append/mla/f8_e4m3/t1", NBK_F8_E4M3, 1),
    CASE("append/mla/f8_e4m3/t16384", NBK_F8_E4M3, 16384),
    {0},
};
BENCH_CASES(cases)
