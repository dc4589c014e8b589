#include "tests/kernels/attention/kv_cache/append_call.h"

#include <float.h>
#include <stdio.h>

#include "tests/kernels/common/quantize_oracle.h"
#include "tests/support/oracle.h"
#include "tests/support/random.h"
#include "tests/support/tolerances.h"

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

static int64_t axes_of(const append *self) { return self->extras.sections[0] ? 3 : 1; }

// Token 1 is zeros, token 2 random bits, and tokens 3 and 8 are padding. Token 0 is text, whose
// positions are equal.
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
  for (int64_t i = TOKENS; i < axes_of(self) * TOKENS; ++i) {
    test_set(&self->positions.expected, i,
             i % TOKENS == 0 ? test_get(&self->positions.expected, 0)
                             : (uint64_t)random_int(random, 0, POSITIONS - 1));
  }
  if (self->which.flags & Q_ALONE) test_set(&self->positions.expected, 8, UINT64_MAX);
  const bool is_wide = self->slots.view.dtype == NBK_I64;
  if (self->which.flags & BAD_SLOT) {
    test_set(&self->slots.expected, 4, (uint64_t)capacity);
    test_set(&self->slots.expected, 5, is_wide ? UINT64_C(1) << 32 : INT32_MAX);
  }
  if (self->which.flags & BAD_POSITION) {
    test_set(&self->positions.expected, (axes_of(self) - 1) * TOKENS + 6, POSITIONS);
    test_set(&self->positions.expected, axes_of(self) / 2 * TOKENS + 7, UINT64_MAX);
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

// Bit for bit, after a check of that against the formula in double precision. It covers as many
// elements as there are weights, or with none all.
static void normalise(const append *self, const nbk_view *whole, const nbk_view *weights) {
  const int64_t size = weights ? weights->shape[0] : whole->shape[1];
  const nbk_view heads = slice(whole, 0, size);
  for (int64_t head = 0; head < heads.shape[0]; ++head) {
    const nbk_view row = test_index(&heads, head);
    const float squares = sum_squares(&row, 0, 1);
    const float inverse = isinf(squares) ? NAN : 1 / sqrtf(squares / (float)size + epsilon);
    double mean = epsilon;
    for (int64_t i = 0; i < size; ++i) mean += pow(value_in(&row, i), 2) / (double)size;
    REQUIRE(isnan(inverse) || fabs(inverse * sqrt(mean) - 1) <= MATMUL_NORM_EPSILONS * FLT_EPSILON,
            "the inverse RMS is %g, not %g", (double)inverse, 1 / sqrt(mean));
    for (int64_t i = 0; i < size; ++i) {
      float weight = weights ? value_in(weights, i) : 1;
      if (weights && self->which.flags & PLUS_ONE) weight += 1;
      test_set_value(&row, i, value_in(&row, i) * inverse * weight);
    }
  }
}

// As transformers slices them.
static int64_t axis_of_pair(const append *self, int64_t pair) {
  const int64_t *sections = self->extras.sections;
  if (axes_of(self) == 1) return 0;
  if (self->which.flags & INTERLEAVED_SECTIONS) return pair < 3 * sections[pair % 3] ? pair % 3 : 0;
  int64_t axis = 0;
  while (pair >= sections[axis]) pair -= sections[axis++];
  return axis;
}

static int64_t position_of(const append *self, int64_t axis, int64_t token) {
  return test_get_index(&self->positions.expected, axis * TOKENS + token);
}

static bool has_good_positions(const append *self, int64_t token) {
  for (int64_t axis = 0; self->which.pairs && axis < axes_of(self); ++axis) {
    if ((uint64_t)position_of(self, axis, token) >= POSITIONS) return false;
  }
  return true;
}

static void rotate(const append *self, const nbk_view *whole, int64_t offset, int64_t token) {
  const int64_t pairs = self->which.pairs;
  const nbk_view heads = slice(whole, offset, 2 * pairs);
  for (int64_t head = 0; head < heads.shape[0]; ++head) {
    const nbk_view row = test_index(&heads, head);
    for (int64_t i = 0; i < pairs; ++i) {
      const int64_t a = self->which.flags & INTERLEAVED ? 2 * i : i;
      const int64_t b = self->which.flags & INTERLEAVED ? a + 1 : a + pairs;
      const float x = value_in(&row, a);
      const float y = value_in(&row, b);
      const nbk_view angles =
          test_index(&self->table.expected, position_of(self, axis_of_pair(self, i), token));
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
    const bool is_alone = self->which.flags & Q_ALONE;
    const int64_t slot =
        is_alone ? nbk_min(position_of(self, 0, t), 0) : test_get_index(&self->slots.expected, t);
    const bool has_angles = has_good_positions(self, t);
    const nbk_view queries = queries_in(self, &self->qkv.expected);
    const nbk_view q = test_index(&queries, t);
    const nbk_view q_out = test_index(&self->q_out.expected, t);
    test_cast(&q_out, &q);
    if (self->which.flags & Q_NORM) normalise(self, &q_out, &self->q_norm.expected);
    const bool is_past_end = slot >= shape.pages * shape.page_size;
    const bool is_poisoned = slot >= 0 && !has_angles && test_poisons();
    if (is_past_end || (slot >= 0 && !has_angles)) test_predict_fault(NBK_FAULT_INDEX);
    if (has_angles) rotate(self, &q_out, self->extras.offset - self->extras.q_skipped, t);
    if (is_poisoned) test_fill(&q_out, NAN);
    if (!(has_angles || is_poisoned) || slot < 0 || is_past_end || is_alone) continue;
    for (int i = 0; i < (self->which.flags & NO_V ? 1 : 2); ++i) {
      const nbk_view all = slice(&self->qkv.expected, Q_HEADS + i * shape.heads, shape.heads);
      const nbk_view given = test_index(&all, t);
      float room[Q_HEADS * LARGEST_HEAD] = {0};
      nbk_view heads;
      REQUIRE_OK(nbk_view_init(&heads, room, given.dtype, nbk_cpu(), 2, given.shape, NULL));
      test_cast(&heads, &given);
      if (i == 0 && self->which.flags & K_NORM) normalise(self, &heads, &self->k_norm.expected);
      if (i == 1 && self->which.flags & V_NORM) normalise(self, &heads, NULL);
      if (i == 0 && has_angles) rotate(self, &heads, self->extras.offset, t);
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
                   (which.flags & INTERLEAVED ? NBK_ROPE_INTERLEAVED : 0) |
                       (which.flags & INTERLEAVED_SECTIONS ? NBK_ROPE_INTERLEAVED_SECTIONS : 0),
                   self->positions.view,
                   slice(&self->table.view, 0, which.pairs),
                   .sin = slice(&self->table.view, which.pairs, which.pairs),
                   .offset = self->extras.offset};
  memcpy(rope.sections, self->extras.sections, sizeof rope.sections);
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
      (which.flags & CONSTANT ? NBK_APPEND_CONSTANT_INDICES : 0) |
          (which.flags & PLUS_ONE ? NBK_APPEND_WEIGHT_PLUS_ONE : 0) |
          (which.flags & V_NORM ? NBK_APPEND_V_NORM : 0),
      which.pairs ? &rope : NULL,
      which.flags & Q_NORM ? &self->q_norm.view : NULL,
      which.flags & K_NORM ? &self->k_norm.view : NULL,
      which.flags & (NORMS | V_NORM) ? epsilon : 0,
      0};
  if (which.flags & Q_ALONE) {
    const nbk_rope_apply_options own = {sizeof own, options.flags, options.q_norm, options.epsilon,
                                        0};
    return nbk_rope_apply(exec, &rope, &own);
  }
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
  if (axes_of(self) > 1)
    indices = (test_layout){
        2, {3, TOKENS}, {INT64_C(3) * TOKENS, indices.strides[0]}, 0, shape.byte_shift};
  self->positions = test_tensor_create(which.scheme % 3 ? NBK_I64 : NBK_I32, indices);
  self->table = test_tensor_create(which.table, CONTIGUOUS(POSITIONS, 2 * which.pairs));
  self->q_out = test_tensor_create(which.plain,
                                   CONTIGUOUS(TOKENS, Q_HEADS, shape.head_size - extras.q_skipped));
  for (int i = 0; i < 2; ++i) {
    test_layout weights = CONTIGUOUS(shape.head_size - (i ? 0 : extras.q_skipped));
    if (i && which.flags & LATENT_NORM) weights.shape[0] = extras.offset;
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

test_call append_create(append *self, append_case which) {
  return create_with(self, which, (append_extras){0});
}

void append_destroy(append *self) {
  test_tensor *tensors[] = {&self->qkv,   &self->slots,  &self->positions, &self->table,
                            &self->q_out, &self->q_norm, &self->k_norm};
  for (int i = 0; i < COUNT_OF(tensors); ++i) test_tensor_destroy(tensors[i]);
  for (int i = 0; i < 2; ++i) test_cache_destroy(&self->caches[i]);
}

void check_append_with(append_case which, append_extras extras) {
  append self;
  const test_call call = create_with(&self, which, extras);
  (which.flags & EVERY_WAY ? test_every_way : test_directly)(&call, 1);
  append_destroy(&self);
}

void check_append(append_case which) { check_append_with(which, (append_extras){0}); }
