// Times MLA's append: rows of 576 into shuffled pages of 64, with RoPE on the last 64 of each, and
// in some cases a norm of the rest. The check gathers them, and compares with the CPU's ops.
#include "bench/attention/cache_sets.h"

enum {
  LATENT = 512,
  ROTARY = 64,
  HEAD_SIZE = LATENT + ROTARY,
  GROUP = 128,
  GROUPS = LATENT / GROUP
};
enum { FP8_ROW = LATENT + 4 * GROUPS + 2 * ROTARY, PAGE_SIZE = 64 };

typedef struct parameters {
  nbk_dtype format;
  int64_t tokens;
  bool has_norm;
} parameters;

static const float epsilon = 1e-6F;

static void append(void *given, const nbk_exec *exec, int set) {
  const cache_sets *self = given;
  const nbk_view k = cache_set_view(self, INPUT, set);
  const nbk_view slots = cache_set_view(self, SLOTS, set);
  const nbk_rope rope = {sizeof rope,
                         NBK_ROPE_INTERLEAVED,
                         self->tensors[POSITIONS].view,
                         cache_set_view(self, ANGLES, 0),
                         cache_set_view(self, ANGLES, 1),
                         .offset = LATENT};
  nbk_cache_append_options options = {sizeof options, NBK_APPEND_CONSTANT_INDICES, .rope = &rope};
  if (((const parameters *)self->parameters)->has_norm) {
    options.k_norm = &self->tensors[NORM].view;
    options.epsilon = epsilon;
  }
  require(nbk_cache_append(exec, &self->caches[0], NULL, &k, NULL, &slots, &options));
}

// Replaces the latent values with what the CPU's append stores of them alone in a bf16 cache.
static void normalise(const cache_sets *self, const nbk_view *row) {
  const int32_t slot = 0;
  const int64_t shape[] = {1, 1, 1, LATENT};
  uint16_t stored[LATENT];
  nbk_tensor weights = copy_to(nbk_cpu(), &self->tensors[NORM].view);
  nbk_cache cache = {.struct_size = sizeof cache};
  nbk_view latent;
  nbk_view slots;
  require(nbk_view_init(&cache.data, stored, NBK_BF16, nbk_cpu(), 4, shape, NULL));
  require(nbk_view_init(&latent, row->data, NBK_F32, nbk_cpu(), 3, shape + 1, NULL));
  require(nbk_view_init(&slots, &slot, NBK_I32, nbk_cpu(), 1, shape, NULL));
  const nbk_cache_append_options options = {sizeof options, .k_norm = &weights.view,
                                            .epsilon = epsilon};
  require(nbk_cache_append(NULL, &cache, NULL, &latent, NULL, &slots, &options));
  const nbk_view result = view_at(&cache.data, 0, 0);
  require(nbk_cast(NULL, &latent, &result, NULL));
  nbk_tensor_destroy(&weights);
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

static bool matches(cache_sets *self, int set, int64_t token) {
  const parameters *which = self->parameters;
  const nbk_page_table table = cache_set_table(self, set);
  require(nbk_cache_gather(NULL, &self->tensors[OUT].view, &self->caches[0], &table, NULL));
  const nbk_view all[] = {cache_set_view(self, INPUT, set), cache_set_view(self, OUT, 0)};
  const nbk_view rows[] = {view_at(&all[0], 0, token), view_at(&all[1], 0, token)};
  nbk_tensor wanted = floats_on_host(&rows[0]);
  nbk_tensor got = floats_on_host(&rows[1]);
  if (which->has_norm) normalise(self, &wanted.view);
  if (which->format == NBK_F8_E4M3) round_to_fp8(&wanted.view);
  bool same = true;
  for (int i = 0; i < HEAD_SIZE; ++i)
    same &= ((float *)wanted.view.data)[i] == ((float *)got.view.data)[i];
  nbk_tensor_destroy(&wanted);
  nbk_tensor_destroy(&got);
  return same;
}

static bool is_correct(void *given) { return samples_match(given, matches); }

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
  const parameters which = *(const parameters *)given->parameters;
  const bool is_fp8 = which.format == NBK_F8_E4M3;
  const int64_t row = is_fp8 ? FP8_ROW : 2 * HEAD_SIZE;
  const int64_t plain = which.tokens * HEAD_SIZE * 2;
  cache_sets *self =
      create_cache_sets(given, (cache_sizes){which.tokens, PAGE_SIZE, 1, ROTARY, plain});
  require(nbk_fill_normal(NULL,
                          add_to_cache_sets(self, INPUT, NBK_BF16, 4,
                                            (int64_t[]){self->count, which.tokens, 1, HEAD_SIZE}),
                          0, 1, NULL));
  add_to_cache_sets(self, OUT, NBK_F32, 4, (int64_t[]){1, which.tokens, 1, HEAD_SIZE});
  require(nbk_fill_uniform(NULL, add_to_cache_sets(self, NORM, NBK_BF16, 1, (int64_t[]){LATENT}),
                           0.5, 2, NULL));
  const nbk_view *pool = add_to_cache_sets(self, DATA, NBK_U8, 3,
                                           (int64_t[]){self->count * self->pages, PAGE_SIZE, row});
  self->caches[0] = (nbk_cache){
      sizeof(nbk_cache), .data = part_of(pool, 0, which.format, is_fp8 ? LATENT : HEAD_SIZE)};
  if (is_fp8) {
    self->caches[0].group = GROUP;
    self->caches[0].scales = part_of(pool, LATENT, NBK_F32, GROUPS);
    self->caches[0].tail = part_of(pool, LATENT + 4 * GROUPS, NBK_BF16, ROTARY);
  }
  const int64_t bytes = plain + which.tokens * (row + (int64_t)sizeof(float) * ROTARY);
  return (bench_job){self, self->count, bytes, append, is_correct, release_cache_sets, NULL};
}

#define CASE(name, ...)                                                 \
  {                                                                     \
    name, NBK_DEVICE_CUDA, prepare, &(const parameters) { __VA_ARGS__ } \
  }

static const bench_case cases[] = {
    CASE("append/mla/bf16/t1", NBK_BF16, 1, false),
    CASE("append/mla/bf16/t16384", NBK_BF16, 16384, false),
    CASE("append/mla/f8_e4m3/t1", NBK_F8_E4M3, 1, false),
    CASE("append/mla/f8_e4m3/t16384", NBK_F8_E4M3, 16384, false),
    CASE("append/mla/bf16/norm/t1", NBK_BF16, 1, true),
    CASE("append/mla/bf16/norm/t16384", NBK_BF16, 16384, true),
    CASE("append/mla/f8_e4m3/norm/t1", NBK_F8_E4M3, 1, true),
    {0},
};
BENCH_CASES(cases)
