// nbk_cache_append against a separate norm and rotation and the quantizer's oracle, bit for bit.
#include <float.h>
#include <stdio.h>

#include "tests/kernels/attention/kv_cache/caches.h"
#include "tests/kernels/common/quantize_oracle.h"
#include "tests/support/oracle.h"
#include "tests/support/random.h"
#include "tests/support/tolerances.h"

TestSuite(cache, .init = test_require_backend);

enum { TOKENS = 9, POSITIONS = 11, Q_HEADS = 5, LARGEST_HEAD = 576 };
enum {
  INTERLEAVED = 1,
  NO_Q = 2,
  IN_PLACE = 4,
  BAD_SLOT = 8,
  BAD_POSITION = 16,
  EVERY_WAY = 32,
  STRIDED = 64,
  CONSTANT = 128,
  NO_V = 256,
  Q_NORM = 512,
  K_NORM = 1024,
  NORMS = Q_NORM | K_NORM
};

typedef struct append_case {
  int scheme;  // Of K. V has the next.
  cache_shape shape;
  nbk_dtype plain;
  int64_t pairs;
  nbk_dtype table;
  unsigned flags;
} append_case;

typedef struct append_extras {
  cache_extras k;
  int64_t offset;
  int64_t q_skipped;  // How much shorter q's heads are than k's.
  nbk_dtype norm;     // The weights' format, if not that of k.
  bool has_strided_norms;
} append_extras;

typedef struct append {
  append_case which;
  append_extras extras;
  test_cache caches[2];
  test_tensor qkv, slots, positions, table, q_out, q_norm, k_norm;
} append;

static const float epsilon = 0.03125F;

static nbk_view slice(const nbk_view *view, int64_t start, int64_t count) {
  nbk_view part;
  REQUIRE_OK(nbk_view_slice(&part, view, 1, start, count, 1));
  return part;
}

static nbk_view queries_in(const append *self, const nbk_view *qkv) {
  const int64_t skipped = self->extras.q_skipped;
  return nbk_view_range(slice(qkv, 0, Q_HEADS), 2, skipped, qkv->shape[2] - skipped);
}

// Token 1 is zeros, token 2 random bits, and tokens 3 and 8 are padding.
static void fill(const test_call *call, uint64_t *random) {
  const append *self = call->parameters;
  const int64_t capacity = self->which.shape.pages * self->which.shape.page_size;
  const int64_t first = random_int(random, 0, 99);
  for (int64_t t = 0; t < TOKENS; ++t) {
    const nbk_view row = test_index(&self->qkv.expected, t);
    for (int64_t i = 0; t != 2 && i < nbk_view_count(&row); ++i)
      test_set(
          &row, i,
          t == 1 ? 0 : oracle_code_near(row.dtype, random_int(random, -4, 5), random_bits(random)));
    test_set(&self->slots.expected, t, (uint64_t)(t % 5 == 3 ? 2 - t : (first + 7 * t) % capacity));
    test_set(&self->positions.expected, t,
             t == 8 ? POSITIONS : (uint64_t)random_int(random, 0, POSITIONS - 1));
  }
  const bool is_wide = self->slots.view.dtype == NBK_I64;
  if (self->which.flags & BAD_SLOT) {
    test_set(&self->slots.expected, 4, (uint64_t)capacity);
    test_set(&self->slots.expected, 5, is_wide ? UINT64_C(1) << 32 : INT32_MAX);
  }
  if (self->which.flags & BAD_POSITION) {
    test_set(&self->positions.expected, 6, POSITIONS);
    test_set(&self->positions.expected, 7, UINT64_MAX);
  }
  for (int64_t i = 0; i < nbk_view_count(&self->table.view); ++i)
    test_set_value(&self->table.expected, i, random_int(random, -999, 999) / 999.0);
  for (int i = 0; self->which.flags & NORMS && i < 2; ++i) {
    const nbk_view *weights = i ? &self->k_norm.expected : &self->q_norm.expected;
    for (int64_t j = 0; j < weights->shape[0]; ++j)
      test_set(weights, j, oracle_code_near(weights->dtype, (int)(j % 3) - 1, random_bits(random)));
  }
  for (int i = 0; i < 2; ++i) test_cache_draw_scales(&self->caches[i], random);
}

static float value_in(const nbk_view *view, int64_t index) {
  return (float)oracle_double(view->dtype, test_get(view, index));
}

// Of the runs of 8 elements whose numbers are `first` modulo `step`, in the op's order.
// NOLINTNEXTLINE(misc-no-recursion): the order is a tree.
static float sum_squares(const nbk_view *row, int first, int step) {
  if (step < 64)
    return sum_squares(row, first, 2 * step) + sum_squares(row, first + step, 2 * step);
  float sum = 0;
  for (int64_t i = 0; i < row->shape[0]; ++i) {
    if (i / 8 % step == first) sum = fmaf(value_in(row, i), value_in(row, i), sum);
  }
  return sum;
}

// Bit for bit, after a check of that against the formula in double precision.
static void normalise(const nbk_view *heads, const nbk_view *weights) {
  const int64_t size = heads->shape[1];
  for (int64_t head = 0; head < heads->shape[0]; ++head) {
    const nbk_view row = test_index(heads, head);
    const float squares = sum_squares(&row, 0, 1);
    const float inverse = isinf(squares) ? NAN : 1 / sqrtf(squares / (float)size + epsilon);
    double mean = epsilon;
    for (int64_t i = 0; i < size; ++i) mean += pow(value_in(&row, i), 2) / (double)size;
    REQUIRE(isnan(inverse) || fabs(inverse * sqrt(mean) - 1) <= MATMUL_NORM_EPSILONS * FLT_EPSILON,
            "the inverse RMS is %g, not %g", (double)inverse, 1 / sqrt(mean));
    for (int64_t i = 0; i < size; ++i)
      test_set_value(&row, i, value_in(&row, i) * inverse * value_in(weights, i));
  }
}

static void rotate(const append *self, const nbk_view *whole, int64_t offset, int64_t position) {
  const int64_t pairs = self->which.pairs;
  const nbk_view angles = test_index(&self->table.expected, position);
  const nbk_view heads = slice(whole, offset, 2 * pairs);
  for (int64_t head = 0; head < heads.shape[0]; ++head) {
    const nbk_view row = test_index(&heads, head);
    for (int64_t i = 0; i < pairs; ++i) {
      const int64_t a = self->which.flags & INTERLEAVED ? 2 * i : i;
      const int64_t b = self->which.flags & INTERLEAVED ? a + 1 : a + pairs;
      const float x = value_in(&row, a);
      const float y = value_in(&row, b);
      const float c = value_in(&angles, i);
      const float s = value_in(&angles, pairs + i);
      const float products[] = {x * c, y * s, y * c, x * s};
      test_set_value(&row, a, products[0] - products[1]);
      test_set_value(&row, b, products[2] + products[3]);
    }
  }
}

static void store(test_cache *cache, int64_t slot, const nbk_view *whole) {
  const nbk_quantized out = test_cache_slot(cache, slot);
  const int64_t data_size = whole->shape[1] - cache->extras.tail;
  nbk_view heads = slice(whole, 0, data_size);
  float room[Q_HEADS * LARGEST_HEAD];
  if (cache->extras.is_rotated) {
    REQUIRE_OK(nbk_view_init(&heads, room, NBK_F32, nbk_cpu(), 2, whole->shape, NULL));
    memset(room, 0, sizeof room);
    test_cast(&heads, whole);
    test_cache_rotate(&heads);
  }
  if (cache->extras.tail) {
    const nbk_view tail = test_cache_tail(cache, slot);
    const nbk_view rest = slice(whole, data_size, cache->extras.tail);
    test_cast(&tail, &rest);
  }
  const nbk_quantize_options options = {
      .rule = cache->scheme.scaling == PER_TOKEN ? NBK_SCALE_DEFAULT : NBK_SCALE_SUPPLIED};
  if (cache->scheme.scaling == UNSCALED) {
    test_cast(&out.codes, &heads);
  } else {
    oracle_quantize(&out, &heads, &options);
  }
  test_cache_mark_written(cache, slot);
}

static void predict(const test_call *call) {
  append *self = (append *)call->parameters;
  const cache_shape shape = self->which.shape;
  for (int i = 0; i < 2; ++i) test_cache_keep_all(&self->caches[i]);
  for (int64_t t = 0; t < TOKENS; ++t) {
    const int64_t slot = test_get_index(&self->slots.expected, t);
    const int64_t position = self->which.pairs ? test_get_index(&self->positions.expected, t) : 0;
    const bool has_angles = position >= 0 && position < POSITIONS;
    const nbk_view queries = queries_in(self, &self->qkv.expected);
    const nbk_view q = test_index(&queries, t);
    const nbk_view q_out = test_index(&self->q_out.expected, t);
    test_cast(&q_out, &q);
    if (self->which.flags & Q_NORM) normalise(&q_out, &self->q_norm.expected);
    const bool is_past_end = slot >= shape.pages * shape.page_size;
    const bool is_poisoned = slot >= 0 && !has_angles && test_poisons();
    if (is_past_end || (slot >= 0 && !has_angles)) test_predict_fault(NBK_FAULT_INDEX);
    if (has_angles) rotate(self, &q_out, self->extras.offset - self->extras.q_skipped, position);
    if (is_poisoned) test_fill(&q_out, NAN);
    if (!(has_angles || is_poisoned) || slot < 0 || is_past_end) continue;
    for (int i = 0; i < (self->which.flags & NO_V ? 1 : 2); ++i) {
      const nbk_view all = slice(&self->qkv.expected, Q_HEADS + i * shape.heads, shape.heads);
      const nbk_view given = test_index(&all, t);
      float room[Q_HEADS * LARGEST_HEAD] = {0};
      nbk_view heads;
      REQUIRE_OK(nbk_view_init(&heads, room, given.dtype, nbk_cpu(), 2, given.shape, NULL));
      test_cast(&heads, &given);
      if (i == 0 && self->which.flags & K_NORM) normalise(&heads, &self->k_norm.expected);
      if (i == 0 && has_angles) rotate(self, &heads, self->extras.offset, position);
      if (i == 0 && is_poisoned) test_fill(&heads, NAN);
      store(&self->caches[i], slot, &heads);
    }
  }
}

static nbk_status run(const test_call *call, const nbk_exec *exec) {
  const append *self = call->parameters;
  const append_case which = self->which;
  const nbk_view k = slice(&self->qkv.view, Q_HEADS, which.shape.heads);
  const nbk_view v = slice(&self->qkv.view, Q_HEADS + which.shape.heads, which.shape.heads);
  nbk_rope rope = {sizeof rope,
                   which.flags & INTERLEAVED ? NBK_ROPE_INTERLEAVED : 0,
                   self->positions.view,
                   slice(&self->table.view, 0, which.pairs),
                   .sin = slice(&self->table.view, which.pairs, which.pairs),
                   .offset = self->extras.offset};
  if (!(which.flags & NO_Q)) {
    rope.q = queries_in(self, &self->qkv.view);
    rope.q_out = self->q_out.view;
  }
  if (which.flags & IN_PLACE) {
    REQUIRE_OK(nbk_cast(exec, &rope.q_out, &rope.q, NULL));
    rope.q = rope.q_out;
  }
  const nbk_cache_append_options options = {
      sizeof options,
      which.flags & CONSTANT ? NBK_APPEND_CONSTANT_INDICES : 0,
      which.pairs ? &rope : NULL,
      which.flags & Q_NORM ? &self->q_norm.view : NULL,
      which.flags & K_NORM ? &self->k_norm.view : NULL,
      which.flags & NORMS ? epsilon : 0,
      0};
  const bool has_v = !(which.flags & NO_V);
  return nbk_cache_append(exec, &self->caches[0].cache, has_v ? &self->caches[1].cache : NULL, &k,
                          has_v ? &v : NULL, &self->slots.view, &options);
}

static test_call create_with(append *self, append_case which, append_extras extras) {
  const cache_shape shape = which.shape;
  *self = (append){.which = which, .extras = extras};
  test_call call = {.parameters = self, .fill = fill, .predict = predict, .run = run};
  snprintf(call.label, sizeof call.label,
           "append: scheme %d, %s heads of %d, %d pairs, flags %u, shift %d, "
           "rotated %d, tail %d, offset %d",
           which.scheme, nbk_dtype_name(which.plain), (int)shape.head_size, (int)which.pairs,
           which.flags, shape.byte_shift, extras.k.is_rotated, (int)extras.k.tail,
           (int)extras.offset);
  test_layout fused = CONTIGUOUS(TOKENS, Q_HEADS + 2 * shape.heads, shape.head_size);
  fused.offset = shape.byte_shift;
  for (int axis = 0; which.flags & STRIDED && axis < 3; ++axis) fused.strides[axis] *= -2;
  test_layout indices = CONTIGUOUS(TOKENS);
  indices.byte_shift = shape.byte_shift;
  indices.strides[0] = 1 + shape.is_head_major;
  self->qkv = test_tensor_create(which.plain, fused);
  self->slots = test_tensor_create(which.scheme % 2 ? NBK_I64 : NBK_I32, indices);
  self->positions = test_tensor_create(which.scheme % 3 ? NBK_I64 : NBK_I32, indices);
  self->table = test_tensor_create(which.table, CONTIGUOUS(POSITIONS, 2 * which.pairs));
  self->q_out = test_tensor_create(which.plain,
                                   CONTIGUOUS(TOKENS, Q_HEADS, shape.head_size - extras.q_skipped));
  for (int i = 0; i < 2; ++i) {
    test_layout weights = CONTIGUOUS(shape.head_size - (i ? 0 : extras.q_skipped));
    if (extras.has_strided_norms) weights.strides[0] = -2;
    test_tensor *norm = i ? &self->k_norm : &self->q_norm;
    *norm = test_tensor_create(extras.norm ? extras.norm : which.plain, weights);
    if (which.flags & (i ? K_NORM : Q_NORM)) test_list(call.inputs, norm);
  }
  self->slots.is_constant = self->positions.is_constant = self->table.is_constant =
      which.flags & CONSTANT;
  test_tensor *tensors[] = {&self->qkv, &self->slots, &self->positions, &self->table};
  for (int i = 0; i < COUNT_OF(tensors); ++i) test_list(call.inputs, tensors[i]);
  for (int i = 0; i < 2; ++i) {
    test_cache *cache = &self->caches[i];
    const int scheme = i ? (which.scheme + 1) % CACHE_SCHEMES : which.scheme;
    *cache = test_cache_create_with(test_device(), cache_schemes[scheme], shape,
                                    i ? (cache_extras){0} : extras.k);
    if (cache->extras.tail) test_list(call.outputs, &cache->tail);
    for (int j = 0; j < cache->present; ++j)
      test_list(j < cache->paged ? call.outputs : call.inputs, &cache->parts[j]);
  }
  if (which.pairs && !(which.flags & NO_Q)) test_list(call.outputs, &self->q_out);
  return call;
}

static test_call create(append *self, append_case which) {
  return create_with(self, which, (append_extras){0});
}

static void destroy(append *self) {
  test_tensor *tensors[] = {&self->qkv,   &self->slots,  &self->positions, &self->table,
                            &self->q_out, &self->q_norm, &self->k_norm};
  for (int i = 0; i < COUNT_OF(tensors); ++i) test_tensor_destroy(tensors[i]);
  for (int i = 0; i < 2; ++i) test_cache_destroy(&self->caches[i]);
}

static void check_with(append_case which, append_extras extras) {
  append self;
  const test_call call = create_with(&self, which, extras);
  (which.flags & EVERY_WAY ? test_every_way : test_directly)(&call, 1);
  destroy(&self);
}

static void check(append_case which) { check_with(which, (append_extras){0}); }

Test(cache, append_of_every_scheme) {
  for (int i = 0; i < CACHE_SCHEMES; ++i) {
    check((append_case){i, {3, 4, 2, 128, false, 0}, NBK_BF16, 0, NBK_F32, 0});
    check((append_case){i, {13, 1, 3, 72, true, 0}, NBK_F16, 0, NBK_F32, BAD_SLOT});
    check((append_case){i, {2, 5, 2, 96, true, 0}, NBK_BF16, 24, NBK_BF16, i % 2});
    check((append_case){i, {1, 10, 2, 66, false, 0}, NBK_F32, 7, NBK_F16, i % 2});
    check((append_case){i, {3, 3, 2, 64, true, 1 + i % 7}, NBK_F16, 32, NBK_F32, 0});
  }
  check((append_case){0, {3, 4, 2, 7, false, 0}, NBK_F16, 2, NBK_F32, IN_PLACE});
  check((append_case){2, {3, 4, 2, 32, false, 0}, NBK_BF16, 16, NBK_F32, STRIDED});
  check((append_case){3, {3, 4, 1, 512, false, 0}, NBK_BF16, 32, NBK_F32, 0});
  check((append_case){2, {3, 4, 1, LARGEST_HEAD, false, 0}, NBK_BF16, 32, NBK_F32, 0});
}

Test(cache, append_with_every_rope) {
  for (unsigned i = 0; i < 2; ++i) {
    for (int32_t shift = 0; shift < 2; ++shift) {
      check((append_case){1, {3, 4, 2, 128, false, shift}, NBK_BF16, 64, NBK_F32, i | IN_PLACE});
      check((append_case){2, {3, 4, 2, 72, false, shift}, NBK_F16, 8, NBK_F16, i | IN_PLACE});
      check((append_case){5, {3, 4, 2, 80, false, shift}, NBK_F16, 40, NBK_F32, i | BAD_POSITION});
      check((append_case){
          3, {3, 4, 1, 256, false, shift}, NBK_BF16, 32, NBK_F32, i | NO_Q | BAD_SLOT});
    }
  }
}

Test(cache, append_in_every_way) {
  check((append_case){1, {3, 4, 2, 64, false, 0}, NBK_BF16, 0, NBK_F32, EVERY_WAY});
  check((append_case){1, {3, 4, 2, 64, false, 0}, NBK_F16, 32, NBK_F32, EVERY_WAY});
  check((append_case){3, {3, 4, 2, 20, true, 0}, NBK_F32, 5, NBK_F32, EVERY_WAY});
}

Test(cache, append_with_constant_indices) {
  const unsigned others[] = {0, INTERLEAVED | BAD_SLOT, IN_PLACE, BAD_POSITION};
  for (int i = 0; i < CACHE_SCHEMES; ++i) {
    const unsigned flags = EVERY_WAY | CONSTANT | others[i % COUNT_OF(others)];
    check((append_case){
        i, {3, 4, 2, 64, false, 0}, NBK_BF16, i % 5 == 4 && i % 4 < 2 ? 0 : 32, NBK_F32, flags});
  }
}

Test(cache, append_in_two_threads) {
  append both[2];
  const test_call calls[] = {
      create(&both[0], (append_case){1, {3, 4, 2, 64, false, 0}, NBK_BF16, 32, NBK_F32, 0}),
      create(&both[1], (append_case){3, {3, 4, 2, 20, true, 0}, NBK_F32, 5, NBK_F16, 0})};
  test_in_two_threads(&calls[0], &calls[1]);
  for (int i = 0; i < 2; ++i) destroy(&both[i]);
}

// Some of these fill several blocks of the GPU's kernels.
Test(cache, append_of_random_shapes) {
  uint64_t random = 5;
  const nbk_dtype plains[] = {NBK_BF16, NBK_F16, NBK_BF16, NBK_F32};
  for (int i = 0; i < 3 * CACHE_SCHEMES; ++i) {
    const int32_t grain = i % 4 ? 8 : 2;
    append_case which = {i % CACHE_SCHEMES, .plain = plains[random_int(&random, 0, 3)]};
    // Slots are 7 apart, so no capacity may be a multiple of 7.
    which.shape.pages = random_int(&random, 3, 6);
    which.shape.page_size = random_int(&random, 3, 6);
    which.shape.heads = random_int(&random, 1, Q_HEADS);
    const int32_t head_size = grain * random_int(&random, 1, 256 / grain);
    which.shape.head_size = head_size;
    which.shape.is_head_major = random_int(&random, 0, 1);
    which.pairs = (int64_t)grain * random_int(&random, 0, head_size / 2 / grain);
    which.table = random_int(&random, 0, 1) ? NBK_F32 : which.plain;
    which.flags = (unsigned)random_int(&random, 0, 1) * INTERLEAVED | (i % 3 ? 0 : BAD_SLOT);
    check(which);
  }
}

// The head sizes have blocks of each size, which groups cut, fill and hold several of.
Test(cache, append_with_hadamard) {
  const append_extras rotated = {.k.is_rotated = true};
  const int64_t sizes[] = {8, 64, 72, 80, 96, 128, 192, 512, LARGEST_HEAD};
  for (int i = 0; i < CACHE_SCHEMES; ++i) {
    if (cache_schemes[i].scaling == UNSCALED) continue;
    for (int j = 0; j < COUNT_OF(sizes); ++j) {
      const cache_shape shape = {3, 4, sizes[j] < 512 ? 3 : 1, sizes[j], j % 2, 0};
      const nbk_dtype plain = (i + j) % 2 ? NBK_F16 : NBK_BF16;
      check_with((append_case){i, shape, plain, j % 3 ? 32 : 0, NBK_F32, i % 2}, rotated);
    }
    check_with((append_case){i, {3, 4, 2, 64, false, 1}, NBK_F32, 7, NBK_F16, BAD_POSITION},
               rotated);
    check_with((append_case){i,
                             {3, 4, 2, 128, false, 0},
                             i % 2 ? NBK_F16 : NBK_BF16,
                             64,
                             NBK_F32,
                             EVERY_WAY | CONSTANT | (i % 3 ? IN_PLACE : BAD_POSITION | BAD_SLOT)},
               rotated);
  }
  check_with((append_case){6, {3, 4, 2, 64, false, 0}, NBK_BF16, 0, NBK_F32, EVERY_WAY | CONSTANT},
             rotated);
}

Test(cache, append_with_a_rope_offset) {
  for (unsigned i = 0; i < 2; ++i) {
    for (int32_t shift = 0; shift < 2; ++shift) {
      const cache_shape shape = {3, 4, 2, 88, false, shift};
      check_with((append_case){0, shape, NBK_BF16, 16, NBK_F32, i | IN_PLACE},
                 (append_extras){.offset = 8});
      check_with((append_case){1, shape, NBK_F16, 8, NBK_F16, i | BAD_POSITION},
                 (append_extras){.offset = 72});
      check_with((append_case){2, shape, NBK_BF16, 24, NBK_F32, i},
                 (append_extras){.k.is_rotated = true, .offset = 40, .q_skipped = 16});
      check_with((append_case){3, shape, NBK_BF16, 8, NBK_F32, i | IN_PLACE},
                 (append_extras){.offset = 3});
      check_with((append_case){4, shape, NBK_BF16, 8, NBK_F32, i | IN_PLACE},
                 (append_extras){.offset = 72, .q_skipped = 5});
    }
  }
}

Test(cache, append_of_mla_rows) {
  const unsigned flags[] = {BAD_SLOT, IN_PLACE, BAD_POSITION, EVERY_WAY | CONSTANT | IN_PLACE};
  // q is absorbed, as in a prefill, or its rotary part alone.
  const int64_t skipped[] = {0, 384, 512, 0};
  for (int i = 0; i < COUNT_OF(flags); ++i) {
    for (int variant = 0; variant < 4; ++variant) {
      append_case which = {0,
                           {3, 4, 1, LARGEST_HEAD, false, variant == 2},
                           variant == 1 ? NBK_F16 : NBK_BF16,
                           32,
                           NBK_F32,
                           flags[i] | NO_V | INTERLEAVED};
      append_extras extras = {.offset = 512, .q_skipped = skipped[i]};
      if (variant == 3) {
        which.pairs = 0;
        which.flags &= ~(unsigned)IN_PLACE;
      }
      check_with(which, extras);
      which.scheme = MLA_SCHEME;
      extras.k.tail = 64;
      check_with(which, extras);
    }
  }
}

// Beside V, with other scales, and with pairs that have an element on each side of its start.
Test(cache, append_with_other_tails) {
  const int schemes[] = {1, 3, MLA_SCHEME};
  const int64_t tails[] = {2, 8, 14, 40};
  for (int i = 0; i < COUNT_OF(schemes) * COUNT_OF(tails); ++i) {
    const int64_t tail = tails[i % COUNT_OF(tails)];
    const cache_shape shape = {3, 4, 2, 192 + tail, i % 2, 0};
    check_with((append_case){schemes[i / COUNT_OF(tails)], shape, NBK_F16, 16, NBK_F32, 0},
               (append_extras){.k.tail = tail, .offset = 160 + tail});
  }
  check_with((append_case){3, {3, 4, 2, 65, false, 0}, NBK_F32, 2, NBK_F32, 0},
             (append_extras){.k.tail = 1, .offset = 61});
}

Test(cache, append_of_long_heads) {
  for (int i = 0; i < CACHE_SCHEMES; ++i) {
    check((append_case){i, {3, 4, 2, 512, false, 0}, NBK_F16, 64, NBK_F32, i % 2 ? NO_V : 0});
    check((append_case){
        i, {3, 4, 2, LARGEST_HEAD, true, 0}, NBK_BF16, 288, NBK_F32, i % 2 ? 0 : NO_V});
  }
}

Test(cache, append_with_norms_in_every_way) {
  check((append_case){
      0, {3, 4, 2, 128, false, 0}, NBK_BF16, 64, NBK_F32, NORMS | EVERY_WAY | CONSTANT | IN_PLACE});
  check_with((append_case){1, {3, 4, 2, 64, false, 0}, NBK_F16, 32, NBK_F32, NORMS | EVERY_WAY},
             (append_extras){.norm = NBK_F32});
  check_with(
      (append_case){
          3, {3, 4, 2, 128, false, 0}, NBK_BF16, 16, NBK_F32, NORMS | EVERY_WAY | CONSTANT},
      (append_extras){.k.is_rotated = true});
  check(
      (append_case){3, {3, 4, 2, 20, true, 0}, NBK_F32, 5, NBK_F32, NORMS | EVERY_WAY | IN_PLACE});
}

// Heads that fill a power of two of lanes, leave some idle, and are too long for a warp.
Test(cache, append_with_norms_of_every_scheme) {
  const int64_t sizes[] = {16, 64, 72, 96, 128, 256, 512, LARGEST_HEAD};
  const unsigned flags[] = {NORMS, NORMS | INTERLEAVED | IN_PLACE, Q_NORM | BAD_SLOT, K_NORM,
                            NORMS | BAD_POSITION};
  const nbk_dtype norms[] = {NBK_BF16, NBK_F32, NBK_F16};
  uint64_t random = 3;
  for (int i = 0; i < CACHE_SCHEMES * COUNT_OF(sizes); ++i) {
    const int scheme = i / COUNT_OF(sizes);
    const int64_t size = sizes[i % COUNT_OF(sizes)];
    const cache_shape shape = {3, 4, size < 512 ? 3 : 1, size, scheme % 2, 0};
    const int64_t pairs = random_int(&random, 0, 1) ? size / 16 * 8 : 8;
    const nbk_dtype plain = random_int(&random, 0, 1) ? NBK_F16 : NBK_BF16;
    const bool is_rotated =
        cache_schemes[scheme].scaling != UNSCALED && random_int(&random, 0, 2) == 0;
    check_with((append_case){scheme, shape, plain, pairs, NBK_F32, flags[i % COUNT_OF(flags)]},
               (append_extras){.k.is_rotated = is_rotated, .norm = norms[i % COUNT_OF(norms)]});
  }
}

Test(cache, append_with_norms_in_less_common_forms) {
  for (int32_t shift = 0; shift < 2; ++shift) {
    const cache_shape shape = {3, 4, 2, 88, false, shift};
    check((append_case){1, shape, NBK_BF16, 0, NBK_F32, K_NORM});
    check((append_case){0, shape, NBK_F16, 16, NBK_F32, K_NORM | NO_Q});
    check((append_case){2, shape, NBK_F32, 7, NBK_F16, NORMS | STRIDED | IN_PLACE});
    check_with((append_case){0, shape, NBK_BF16, 16, NBK_F32, NORMS | IN_PLACE},
               (append_extras){.offset = 8, .has_strided_norms = shift});
    check_with((append_case){2, shape, NBK_BF16, 24, NBK_F32, NORMS | IN_PLACE},
               (append_extras){.k.is_rotated = true, .offset = 40, .q_skipped = 16});
  }
  check_with((append_case){0, {3, 4, 2, 64, false, 0}, NBK_BF16, 32, NBK_F32, NORMS},
             (append_extras){.has_strided_norms = true});
  for (unsigned norms = Q_NORM; norms <= NORMS; norms += Q_NORM) {
    check_with((append_case){MLA_SCHEME,
                             {3, 4, 1, LARGEST_HEAD, false, 0},
                             NBK_BF16,
                             32,
                             NBK_F32,
                             norms | NO_V | INTERLEAVED},
               (append_extras){.k.tail = 64, .offset = 512, .q_skipped = 384});
  }
}
