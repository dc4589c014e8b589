// Times the cache's ops on 8 heads of 128 in shuffled pages of 16. One round trip checks any of
// them: append, copy the pages, gather the copies, and compare with nbk_quantize on the CPU.
#include "bench/attention/cache_sets.h"

enum { HEADS = 8, Q_HEADS = 32, HEAD_SIZE = 128, PAGE_SIZE = 16 };
typedef enum operation { APPEND, APPEND_WITH_ROPE, APPEND_WITH_NORMS, GATHER, COPY } operation;

typedef struct parameters {
  operation timed;
  nbk_dtype format;  // u4 has f16 scales and zero points per token, and fp8 one scale.
  int64_t tokens;
  uint32_t k_flags;
} parameters;

static const float tensor_scale = 0.011F;
static const float epsilon = 1e-6F;

static bool has_rope(operation timed) {
  return timed == APPEND_WITH_ROPE || timed == APPEND_WITH_NORMS;
}

// The input's heads are those of K, V and, with RoPE, Q.
static void append(void *given, const nbk_exec *exec, int set) {
  const cache_sets *self = given;
  const parameters *which = self->parameters;
  const nbk_view fused = cache_set_view(self, INPUT, set);
  const nbk_view k = nbk_view_range(fused, 1, 0, HEADS);
  const nbk_view v = nbk_view_range(fused, 1, HEADS, HEADS);
  const nbk_view slots = cache_set_view(self, SLOTS, set);
  nbk_rope rope = {sizeof rope, 0, self->tensors[POSITIONS].view, cache_set_view(self, ANGLES, 0),
                   .sin = cache_set_view(self, ANGLES, 1)};
  const bool rotates = has_rope(which->timed);
  if (rotates) rope.q = rope.q_out = nbk_view_range(fused, 1, fused.shape[1] - Q_HEADS, Q_HEADS);
  nbk_cache_append_options options = {sizeof options, NBK_APPEND_CONSTANT_INDICES,
                                      .rope = rotates ? &rope : NULL};
  if (which->timed == APPEND_WITH_NORMS) {
    options.q_norm = options.k_norm = &self->tensors[NORM].view;
    options.epsilon = epsilon;
  }
  require(nbk_cache_append(exec, &self->caches[0], &self->caches[1], &k, &v, &slots, &options));
}

static void copy(void *given, const nbk_exec *exec, int set) {
  const cache_sets *self = given;
  const nbk_view from = cache_set_view(self, PAGES, set);
  const nbk_view to = cache_set_view(self, PAGES, self->count + set);
  for (int i = 0; i < 2; ++i)
    require(nbk_cache_copy_pages(exec, &self->caches[i], &self->caches[i], &to, &from, NULL));
}

static void gather(void *given, const nbk_exec *exec, int set) {
  const cache_sets *self = given;
  const nbk_page_table table = cache_set_table(self, self->count + set);
  for (int i = 0; i < 2; ++i) {
    const nbk_view out = nbk_view_range(cache_set_view(self, OUT, set), 0, i, 1);
    require(nbk_cache_gather(exec, &out, &self->caches[i], &table, NULL));
  }
}

// Replaces a token's K with what the CPU gathers from a rotated u4 cache that has only that token.
static void round_trip_rotated(const nbk_view *k) {
  uint8_t codes[HEADS * HEAD_SIZE / 2];
  uint16_t params[2][HEADS];
  const int32_t numbers[] = {0, 1};
  const int64_t shape[] = {1, 1, HEADS, HEAD_SIZE};
  const int64_t groups[] = {1, 1, HEADS, 1};
  nbk_cache cache = {sizeof cache, .flags = NBK_CACHE_HADAMARD};
  nbk_page_table table = {.struct_size = sizeof table};
  nbk_view out;
  require(nbk_view_init(&cache.data, codes, NBK_U4, nbk_cpu(), 4, shape, NULL));
  require(nbk_view_init(&cache.scales, params[0], NBK_F16, nbk_cpu(), 4, groups, NULL));
  require(nbk_view_init(&cache.zero_points, params[1], NBK_F16, nbk_cpu(), 4, groups, NULL));
  require(nbk_view_init(&table.pages, &numbers[0], NBK_I32, nbk_cpu(), 2, shape, NULL));
  require(nbk_view_init(&table.lengths, &numbers[1], NBK_I32, nbk_cpu(), 1, shape, NULL));
  require(nbk_view_reshape(&out, k, 4, shape));
  const nbk_view in = view_at(&out, 0, 0);
  const nbk_view slots = view_at(&table.pages, 0, 0);
  require(nbk_cache_append(NULL, &cache, NULL, &in, NULL, &slots, NULL));
  require(nbk_cache_gather(NULL, &out, &cache, &table, NULL));
}

// Replaces a token's K with what the CPU's append stores of it in a bf16 cache.
static void normalise(const cache_sets *self, const nbk_view *k) {
  const int32_t slot = 0;
  const int64_t shape[] = {1, 1, HEADS, HEAD_SIZE};
  nbk_tensor weights = copy_to(nbk_cpu(), &self->tensors[NORM].view);
  nbk_tensor given = copy_to(nbk_cpu(), k);
  nbk_cache cache = {.struct_size = sizeof cache};
  nbk_view in;
  nbk_view slots;
  require(nbk_view_reshape(&cache.data, k, 4, shape));
  require(nbk_view_reshape(&in, &given.view, 3, shape + 1));
  require(nbk_view_init(&slots, &slot, NBK_I32, nbk_cpu(), 1, shape, NULL));
  const nbk_cache_append_options options = {sizeof options, .k_norm = &weights.view,
                                            .epsilon = epsilon};
  require(nbk_cache_append(NULL, &cache, NULL, &in, NULL, &slots, &options));
  nbk_tensor_destroy(&given);
  nbk_tensor_destroy(&weights);
}

static bool matches(cache_sets *self, int set, int64_t token) {
  const parameters *which = self->parameters;
  if (which->timed < GATHER) copy(self, NULL, set);
  if (which->timed != GATHER) gather(self, NULL, set);
  const nbk_view fused = nbk_view_range(cache_set_view(self, INPUT, set), 1, 0, INT64_C(2) * HEADS);
  const nbk_view out = cache_set_view(self, OUT, set);
  const nbk_view views[] = {view_at(&fused, 0, token), view_at(&out, 1, token)};
  nbk_tensor wanted = copy_to(nbk_cpu(), &views[0]);
  nbk_tensor got = copy_to(nbk_cpu(), &views[1]);
  const nbk_view k = nbk_view_range(wanted.view, 0, 0, HEADS);
  if (which->timed == APPEND_WITH_NORMS) normalise(self, &k);
  uint8_t codes[2 * HEADS * HEAD_SIZE];
  uint16_t params[2][2 * HEADS];
  const bool is_shifted = which->format == NBK_U4;
  const int64_t groups[] = {is_shifted ? 2 * HEADS : 1, 1};
  nbk_quantized q = {sizeof q, .group = {is_shifted}};
  require(nbk_view_init(&q.codes, codes, which->format, nbk_cpu(), 2, views[0].shape, NULL));
  require(nbk_view_init(&q.scales, &tensor_scale, NBK_F32, nbk_cpu(), 2, groups, NULL));
  if (is_shifted) {
    require(nbk_view_init(&q.scales, params[0], NBK_F16, nbk_cpu(), 2, groups, NULL));
    require(nbk_view_init(&q.zero_points, params[1], NBK_F16, nbk_cpu(), 2, groups, NULL));
  }
  const nbk_quantize_options options = {sizeof options, 0,
                                        is_shifted ? NBK_SCALE_DEFAULT : NBK_SCALE_SUPPLIED};
  require(nbk_quantize(NULL, &q, &wanted.view, &options));
  require(nbk_dequantize(NULL, &wanted.view, &q, NULL));
  if (which->k_flags & NBK_CACHE_HADAMARD) {
    const nbk_view given = nbk_view_range(views[0], 0, 0, HEADS);
    nbk_tensor keys = copy_to(nbk_cpu(), &given);
    round_trip_rotated(&keys.view);
    require(nbk_cast(NULL, &k, &keys.view, NULL));
    nbk_tensor_destroy(&keys);
  }
  bool same = true;
  for (size_t i = 0; i < sizeof codes; ++i) {
    const uint16_t a = ((uint16_t *)wanted.view.data)[i];
    const uint16_t b = ((uint16_t *)got.view.data)[i];
    same &= a == b || ((a | b) & 0x7FFF) == 0;  // A rotation by 0 may change a zero's sign.
  }
  nbk_tensor_destroy(&wanted);
  nbk_tensor_destroy(&got);
  return same;
}

static bool is_correct(void *given) { return samples_match(given, matches); }

static void create_cache(cache_sets *self) {
  const parameters *which = self->parameters;
  int64_t shape[] = {2, self->pages * self->count * 2, PAGE_SIZE, HEADS, HEAD_SIZE};
  const bool is_shifted = which->format == NBK_U4;
  add_to_cache_sets(self, DATA, which->format, 5, shape);
  shape[4] = 1;
  if (is_shifted) {
    add_to_cache_sets(self, SCALES, NBK_F16, 5, shape);
    add_to_cache_sets(self, ZERO_POINTS, NBK_F16, 5, shape);
  } else {
    require(
        nbk_fill_constant(NULL, add_to_cache_sets(self, SCALES, NBK_F32, 1, shape), tensor_scale));
  }
  for (int i = 0; i < 2; ++i) {
    self->caches[i] = (nbk_cache){sizeof(nbk_cache), .data = cache_set_view(self, DATA, i),
                                  .scales = cache_set_view(self, SCALES, i)};
    if (is_shifted) self->caches[i].zero_points = cache_set_view(self, ZERO_POINTS, i);
  }
  self->caches[0].flags = which->k_flags;
}

static bench_job prepare(const bench_case *given) {
  const parameters which = *(const parameters *)given->parameters;
  const int64_t heads = 2 * HEADS + (has_rope(which.timed) ? Q_HEADS : 0);
  const int64_t plain = which.tokens * HEADS * HEAD_SIZE * 4;
  const int64_t stored =
      plain * nbk_dtype_bits(which.format) / 16 + (which.format == NBK_U4 ? plain / 64 : 0);
  // The cache has twice the pages of all sets, to hold the copies.
  cache_sets *self = create_cache_sets(given, (cache_sizes){which.tokens, PAGE_SIZE, 2, HEAD_SIZE,
                                                            which.timed < GATHER ? plain : stored});
  require(
      nbk_fill_normal(NULL,
                      add_to_cache_sets(self, INPUT, NBK_BF16, 4,
                                        (int64_t[]){self->count, which.tokens, heads, HEAD_SIZE}),
                      0, 1, NULL));
  add_to_cache_sets(self, OUT, NBK_BF16, 5,
                    (int64_t[]){self->count, 2, which.tokens, HEADS, HEAD_SIZE});
  require(nbk_fill_uniform(NULL, add_to_cache_sets(self, NORM, NBK_BF16, 1, (int64_t[]){HEAD_SIZE}),
                           1.2, 1.3, NULL));
  create_cache(self);
  for (int set = 0; which.timed >= GATHER && set < self->count; ++set) {
    append(self, NULL, set);
    if (which.timed == GATHER) copy(self, NULL, set);
  }
  bench_job job = {self, self->count, plain + stored, append, is_correct, release_cache_sets, NULL};
  if (has_rope(which.timed)) job.bytes += which.tokens * (Q_HEADS + 1) * HEAD_SIZE * 4;
  if (which.timed == GATHER) job.run = gather;
  if (which.timed == COPY)
    job = (bench_job){self, self->count, 2 * stored, copy, is_correct, release_cache_sets, NULL};
  return job;
}

#define CASE(name, ...)                                                 \
  {                                                                     \
    name, NBK_DEVICE_CUDA, prepare, &(const parameters) { __VA_ARGS__ } \
  }

static const bench_case cases[] = {
    CASE("append/f8_e4m3/t1", APPEND, NBK_F8_E4M3, 1, 0),
    CASE("append/f8_e4m3/t16384", APPEND, NBK_F8_E4M3, 16384, 0),
    CASE("append/f8_e4m3/rope/t1", APPEND_WITH_ROPE, NBK_F8_E4M3, 1, 0),
    CASE("append/f8_e4m3/rope/t16384", APPEND_WITH_ROPE, NBK_F8_E4M3, 16384, 0),
    CASE("append/f8_e4m3/norms/t1", APPEND_WITH_NORMS, NBK_F8_E4M3, 1, 0),
    CASE("append/f8_e4m3/norms/t16384", APPEND_WITH_NORMS, NBK_F8_E4M3, 16384, 0),
    CASE("append/int4/t1", APPEND, NBK_U4, 1, 0),
    CASE("append/int4/t16384", APPEND, NBK_U4, 16384, 0),
    CASE("append/int4/hadamard/t1", APPEND, NBK_U4, 1, NBK_CACHE_HADAMARD),
    CASE("append/int4/hadamard/t16384", APPEND, NBK_U4, 16384, NBK_CACHE_HADAMARD),
    CASE("append/int4/hadamard/rope/t1", APPEND_WITH_ROPE, NBK_U4, 1, NBK_CACHE_HADAMARD),
    CASE("gather/f8_e4m3/t16384", GATHER, NBK_F8_E4M3, 16384, 0),
    CASE("gather/int4/t16384", GATHER, NBK_U4, 16384, 0),
    CASE("gather/int4/hadamard/t16384", GATHER, NBK_U4, 16384, NBK_CACHE_HADAMARD),
    CASE("copy_pages/f8_e4m3/t16384", COPY, NBK_F8_E4M3, 16384, 0),
    {0},
};
BENCH_CASES(cases)
